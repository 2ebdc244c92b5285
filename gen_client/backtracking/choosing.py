"""Picks an option by the scores of all of them, for a whole guide or for one value within it."""

import functools
from collections.abc import Callable

import torch

from gen_client.backtracking.base import Asking, Branches, Lookahead, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.backtracking.options import OptionScorer, OptionSet, Path, Scored, Summary, option_scorer, options_of

_PATHS_A_PASS = 48


def option_start(cursor: Cursor) -> int:
    """Spaces before a value count as part of it, since its first token may hold one."""
    return len(cursor.text[: None if cursor.value.is_item_due else cursor.value.start].rstrip(" "))


class Chooser:
    def __init__(
        self,
        editor: Editor,
        draw: Callable[[torch.Tensor], int] | None,
        is_banned: Callable[[str], bool],
        *,
        reads_trees: bool,
        needs_lead: bool,
    ) -> None:
        """`draw` samples an index from log-probabilities as tokens are sampled, and is None under greedy search.

        With `needs_lead`, the first token must begin with what healing took from the prompt's end.
        """
        self._editor, self._draw, self._reads_trees, self._needs_lead = editor, draw, reads_trees, needs_lead
        self._is_banned = is_banned
        self.samples = draw is not None

    @functools.cached_property
    def _scorer(self) -> OptionScorer:
        """The first for a vocabulary reads every token, so a row that scores no option makes none."""
        return option_scorer(self._editor.vocabulary)

    def score_first(self, options: OptionSet, step: Step, least: float) -> Asking[Scored | None]:
        """At the first step. None, with no pass spent, if the options' first tokens have less than `least` together."""
        editor = self._editor
        leads = (editor.tokens.lead_at(0),) if self._needs_lead else (b"", b" ")
        root = self._scorer.trie(options, leads, editor.tokenizer, editor.vocabulary)
        if float(self._scorer.probabilities(step.scores)[list(root.children)].sum()) < least:
            return None
        return (yield from self._score(options, leads, 0, step.scores))

    def score_at(self, options: OptionSet, cursor: Cursor, step: Step | None) -> Asking[Scored]:
        """From the token in which the open value begins. `step` is the one at the cursor."""
        tokens, offset = self._editor.tokens, max(cursor.offset_of(option_start(cursor)), 0)
        count = tokens.token_at_byte(offset) if offset < cursor.offset else cursor.index
        kept = bytes(tokens.data[tokens.bytes_before(count) : offset])
        root: Step = step if step is not None and count == cursor.index else (yield Lookahead(count, []))
        return (yield from self._score(options, (kept, kept + b" "), count, root.scores))

    def as_option(self, editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
        """For a boolean, an enum or a Choice inside a larger guide."""
        options, offset = options_of(cursor.value.part, cursor.value.pointer), cursor.offset_of(option_start(cursor))
        if options is None or offset <= editor.last_start:
            return None
        begun = cursor.text[option_start(cursor) :].lstrip(" ")
        if (begun in options.texts or f'{begun}"' in options.texts) and not editor.wanted(cursor)[:1].isalnum():
            return None  # The option is the model's own, and only what follows it is refused.
        scored = yield from self.score_at(options, cursor, step)
        # An array may stay empty, so its first item is written only if the model means one.
        if cursor.text.rstrip().endswith("[") and sum(scored.probabilities) <= (step.allowed_probability or 0):
            return None
        return self.written(options, scored, offset, is_whole=False)

    def _score(self, options: OptionSet, leads: tuple[bytes, ...], count: int, scores: torch.Tensor) -> Asking[Scored]:
        def read(paths: list[Path], summary: Summary) -> Asking[list[float]]:
            if self._reads_trees:
                return (yield Branches(count, paths, summary))  # type: ignore[no-any-return]
            step: Step = yield Lookahead(count, list(paths[0]))
            return summary(step.scores[None]).tolist()

        root = self._scorer.trie(options, leads, self._editor.tokenizer, self._editor.vocabulary)
        most_paths = _PATHS_A_PASS if self._reads_trees else 1
        return (yield from self._scorer.score(root, len(options.texts), scores, read, most_paths))

    def written(self, options: OptionSet, scored: Scored, offset: int, *, is_whole: bool) -> Revision | None:
        """The likeliest option that the guide and the bans allow at that byte, or under sampling a drawn one."""
        open_options = [at for at, text in enumerate(options.texts) if not self._is_banned(text)]
        ranked = sorted(open_options, key=lambda at: -scored.probabilities[at])
        if self._draw is not None and any(masses := [scored.probabilities[at] for at in open_options]):
            ranked.insert(0, open_options[self._draw(torch.tensor(masses, dtype=torch.float64).log())])
        for at in ranked:
            text, others = options.texts[at], options.texts[:at] + options.texts[at + 1 :]
            # The model closes a string itself where it can, since the mark and what follows it are often one token.
            if options.is_json and text[0] == '"' and not any(other.startswith(text[:-1]) for other in others):
                text = text[:-1]
            ending = [self._editor.vocabulary.eos_ids[0]] * (is_whole and any(each.startswith(text) for each in others))
            for space in (" ", "") if scored.spaced[at] else ("", " "):
                if (revision := self._after_space(offset, space, text)) is not None:
                    return revision._replace(token_ids=revision.token_ids + ending)
        return None

    def _after_space(self, offset: int, space: str, text: str) -> Revision | None:
        editor = self._editor
        if offset or self._needs_lead:
            return editor.revise(offset, space + text)
        # At the start the space is the optional lead, which the text leaves out.
        token_ids = editor.spelled(space + text)
        return editor.checked(Revision(0, token_ids), 0, text) if token_ids else None
