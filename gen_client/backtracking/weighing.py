"""Goes back where the masks took most of the probability, and writes what the model meant in the guide's spelling.

The engine's reading says which value is open. The model may go on unmasked for a few tokens, to show what it meant:

    the text so far      the model wants    it becomes
    {"text": "The 27"    ` monitor`         {"text": "The 27\\" monitor
    {"miles": 84         `,212.7`           {"miles": 84212.7
    {"due": "23          `/06/2025`         {"due": "2025-06-23
    {"wet":              ` "No"`            {"wet": false
    The answer is 7      ` times 8 is 56.`  that sentence joins the prompt, and the value is asked for again

Where none of these fits, the token that the masks left stands.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from gen_client.backtracking import calls, dates, numbers, quotes, strings
from gen_client.backtracking.base import Asking, Backtracker, Revision, Step
from gen_client.backtracking.choosing import Chooser, option_start
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.backtracking.options import OptionSet, Scored, names_option, options_of
from gen_client.guides.reasoning import Reasoned

_MOST = 0.5
"""The masks took most of the probability if they left less than this."""
_MOST_TALK = 48
_TALK_WITHIN = 8
"""A model that is this many tokens into a value is not about to talk first, and a stream need wait no longer."""
_USUAL_REACH = 64
"""A revision seldom takes back more tokens than this."""
_SENTENCE_END = re.compile(r"(?:(?<!\d)[.!?。]|\S\s*\n)\s*\Z")


@dataclass(frozen=True)
class Question:
    """What a row was asked."""

    prompt: str
    options: OptionSet | None
    """Those of the caller's whole guide."""
    follow_up: str
    """Asks for the value after the model has talked. Empty if the prompt must stay as it is."""


def most_extra_tokens(question: Question) -> int:
    """A bound on what the model reads beyond the row's limit: its talk, the follow-up, and an option or a copy."""
    longest = max((len(text.encode()) for text in question.options.texts), default=0) if question.options else 0
    return _MOST_TALK + _TALK_WITHIN + len(":") + len(question.follow_up.encode()) + longest + _USUAL_REACH


class Weigher(Backtracker):
    def __init__(self, editor: Editor, chooser: Chooser, question: Question) -> None:
        self._editor, self._tokens, self._chooser, self._question = editor, editor.tokens, chooser, question
        self._may_talk = bool(question.follow_up)
        self._has_colon = False
        self._talked = ""
        """What the model said in its own words, before it was asked for the value again."""
        self._mends = (
            self._after_colon,
            calls.as_answer,
            strings.as_string,
            quotes.as_quote,
            chooser.as_option,
            dates.as_date,
            numbers.as_number,
            self._from_talk,
            _in_other_case,
            self._after_talk,
            numbers.as_whole_number,
            self._at_sentence_end,
        )
        """The first that gives a revision counts."""

    @property
    def _is_unscored(self) -> bool:
        return self._question.options is not None and self.probabilities is None

    @property
    def safe_count(self) -> int:
        tokens, count, block = self._tokens, len(self._tokens), self._editor.transcript.block
        if self._is_unscored:
            reasoned = "" if block is None else tokens.text[: block.answer_start(tokens.text) or 0]
            return tokens.covering(start := len(reasoned.rstrip(" ")), start)[0] if reasoned else 0
        if ((self._may_talk or self._talked) and count < _TALK_WITHIN) or tokens.splits_character(count):
            return 0
        cursor = self._editor.cursor(count)
        starts = [
            len(cursor.text) - len(numbers.last_digits(cursor)),
            strings.escape_start(cursor),
            quotes.quote_start(cursor),
        ]
        if options_of(cursor.value.part, cursor.value.pointer) is not None:
            starts.append(option_start(cursor))
        if self._editor.overruled:
            starts.append(strings.copy_start(cursor, self._question.prompt))
        return tokens.token_at_byte(max(cursor.offset_of(min(start for start in starts if start is not None)), 0))

    @property
    def reads_scores(self) -> bool:
        return self._is_unscored and not len(self._tokens)

    @property
    def rewind_floor(self) -> int:
        return max(len(self._tokens) - _USUAL_REACH, 0)

    def banned_at(self, index: int) -> Collection[int]:
        return self._editor.bans.get(self._tokens.bytes_before(index), ())

    def review(self, step: Step, logprobs: Sequence[float], is_last: bool) -> Asking[Revision | None]:
        editor, index = self._editor, len(self._tokens) - 1
        offset, options = self._tokens.bytes_before(index), self._question.options
        is_in_the_way = step.allowed_probability is not None and step.allowed_probability < _MOST
        if is_in_the_way:
            editor.overruled.add(offset)
        if options is not None:
            return (yield from self._choose(options, step, is_in_the_way)) if self._is_unscored else None
        if not editor.overruled or self._tokens.splits_character(index):
            return None
        if is_in_the_way and offset >= editor.settled:
            cursor = editor.cursor(index, step)
            for mend in self._mends:
                if (revision := (yield from mend(editor, cursor, step))) is not None:
                    return revision
        if b'"' in self._tokens.data[offset:] and strings.may_end_copy(self._tokens.data):
            return (yield from strings.with_source_quotes(editor, editor.cursor(index), step, self._question.prompt))
        return None

    def _choose(self, options: OptionSet, step: Step, is_in_the_way: bool) -> Asking[Revision | None]:
        """The whole answer is one option. The model talks first unless its own words would begin with one."""
        editor = self._editor
        assert editor.transcript.guide is not None
        if editor.transcript.guide.guide.inner():
            return (yield from self._choose_after_reasoning(options)) if editor.transcript.has_eos else None
        may_talk = self._may_talk and len(options.texts) > 1
        least = _MOST * step.favourite_probability
        scored = yield from self._chooser.score_first(options, step, least * may_talk)
        if scored is None or (may_talk and not _is_own_answer(scored, least)):
            return (yield from self._talk(editor.cursor(0, step), names_option(options)))
        self._keep_probabilities(options, scored)
        if self._chooser.samples and not is_in_the_way:
            return None
        return self._chooser.written(options, scored, 0, is_whole=True)

    def _choose_after_reasoning(self, options: OptionSet) -> Asking[Revision | None]:
        """Only once the answer has ended is it certain where it began."""
        cursor = self._editor.cursor(len(self._tokens) - 1)
        parts = self._editor.transcript.reading(cursor.index).children
        answer = next(part for part in parts if part.label == Reasoned.ANSWER)
        cursor.value = cursor.value._replace(start=answer.start)
        offset = max(cursor.offset_of(option_start(cursor)), 0)
        scored = yield from self._chooser.score_at(options, cursor, None)
        self._keep_probabilities(options, scored)
        if self._chooser.samples:
            stays = all(at < offset for at in self._editor.overruled)
        else:
            stays = cursor.text[answer.start : answer.end] == options.texts[scored.best]
        return None if stays else self._chooser.written(options, scored, offset, is_whole=True)

    def _keep_probabilities(self, options: OptionSet, scored: Scored) -> None:
        total = sum(scored.probabilities)
        shares = (mass / total if total else 1 / len(options.texts) for mass in scored.probabilities)
        self.probabilities = dict(zip(options.texts, shares, strict=True))

    def _after_colon(self, editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
        """A colon that the model wants after the lead-in joins the prompt, since the value is what it writes next."""
        yield from ()
        if self._has_colon or not self._may_talk or cursor.index or editor.wanted(cursor) != ":":
            return None
        self._has_colon = True
        editor.reset()
        return Revision(0, [], [step.favourite])

    def _after_talk(self, editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
        if not (self._may_talk and _is_talking(editor, cursor)):
            return None
        before = editor.matcher_after_tokens(cursor.index, [])
        if before is not None and before.forced_text():
            return None  # The masks only supplied text that every value has, such as a date's dash.
        return (yield from self._talk(cursor, lambda _: True))

    def _talk(self, cursor: Cursor, has_answer: Callable[[str], object]) -> Asking[Revision | None]:
        """Lets the model answer in its own words, and asks for the value with them in view."""
        editor, self._may_talk = self._editor, False
        _, token_ids = yield from editor.own_words(
            cursor, lambda words: not (_SENTENCE_END.search(words) and has_answer(words)), _MOST_TALK
        )
        token_ids = self._tokens.token_ids[: cursor.index] + token_ids
        said = b"".join(editor.vocabulary.tokens[token_id] for token_id in token_ids)
        gap = "\n" * (2 - said[-2:].count(b"\n"))
        editor.reset()
        self._talked = said.decode(errors="ignore")
        return Revision(0, [], token_ids + editor.spelled(gap + self._question.follow_up, said))

    def _from_talk(self, editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
        """A model that is asked again may start its sentence again. If that held one new value, it is the answer."""
        yield from ()
        if not _is_talking(editor, cursor):
            return None
        asked = self._question.prompt.casefold()
        found: dict[str, str] = {}
        for word in re.findall(r"\w(?:\S*\w)?", self._talked):
            if not re.search(rf"(?<!\w){re.escape(word.casefold())}(?!\w)", asked):
                for spelling in _cases(word):
                    if (after := editor.matcher_after(0, spelling)) and after.is_complete:
                        found.setdefault(word.casefold(), spelling)
        return editor.revise(0, found.popitem()[1]) if len(found) == 1 else None

    def _at_sentence_end(self, editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
        """The lead-in makes the value a sentence, and the model's full stop ends it."""
        yield from ()
        is_ending = re.match(r"[.!\n]", editor.wanted(cursor)) and not editor.transcript.has_eos
        if not (self._question.follow_up and is_ending):
            return None
        return editor.checked(Revision(cursor.index, [editor.vocabulary.eos_ids[0]]), cursor.offset, " ")


def _is_own_answer(scored: Scored, least: float) -> bool:
    """The options have enough probability, and the best is mostly said alone, and not as the start of a sentence."""
    return sum(scored.probabilities) >= least and scored.alone[scored.best] >= _MOST * scored.probabilities[scored.best]


def _is_talking(editor: Editor, cursor: Cursor) -> bool:
    return cursor.index < _TALK_WITHIN and any(map(str.isalnum, editor.wanted(cursor)))


def _cases(text: str) -> list[str]:
    """The text itself comes first."""
    return list(dict.fromkeys([text, text.lower(), text.title(), text.upper()]))


def _in_other_case(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    """Only for a token that alone outweighs all the allowed ones, so that it is clearly the one that was meant."""
    yield from ()
    wanted = editor.wanted(cursor)
    spellings = _cases(wanted)[1:]
    if not spellings or step.favourite_probability <= (step.allowed_probability or 0):
        return None
    return next(filter(None, (editor.revise(cursor.offset, each) for each in spellings)), None)
