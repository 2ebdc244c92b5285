"""Takes phrases back as they are generated. Matching is on the text, so no tokenisation of a phrase gets by."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import exp

from gen_client.backtracking.base import Asking, Backtracker, Revision, Step, follower_after, respelled
from gen_client.stops.partial_match import PartialPattern, partial_pattern
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spans import Pattern
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary


@dataclass(frozen=True)
class Replace:
    """Continues from `replace` wherever the model writes `find`, which is literal text or a list of such texts.

    Args:
        max_replacements: The most times that the rule is used in one output.
        skip_tokens: A match counts only if it starts after this many new tokens.
        max_new_tokens_for_replace: A match counts only if it starts within this many new tokens.
        max_prob: A match counts only if the model gave its first token at most this probability.
    """

    find: str | Sequence[str]
    replace: str
    _: KW_ONLY
    max_replacements: int | None = None
    skip_tokens: int = 0
    max_new_tokens_for_replace: int | None = None
    max_prob: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "find", _phrases(self.find))
        if not isinstance(self.replace, str):
            raise TypeError(f"the replacement must be a str, not {type(self.replace).__name__}")
        for name in ("max_replacements", "skip_tokens", "max_new_tokens_for_replace"):
            if (getattr(self, name) or 0) < 0:
                raise ValueError(f"{name} must not be negative")
        if not 0 <= self.max_prob <= 1:
            raise ValueError(f"max_prob is a probability, from 0 to 1, not {self.max_prob}")


@dataclass(frozen=True)
class Ban:
    """Keeps phrases out of the text. At a match, generation goes back to its start and chooses another token.

    A string is literal text, and a compiled pattern is a regex.
    """

    phrases: Pattern | Sequence[Pattern]
    _: KW_ONLY
    ignore_case: bool = False

    def __post_init__(self) -> None:
        listed = (self.phrases,) if isinstance(self.phrases, str | re.Pattern) else tuple(self.phrases)
        object.__setattr__(self, "phrases", listed)
        _phrases(phrase.pattern if isinstance(phrase, re.Pattern) else phrase for phrase in listed)
        for phrase in listed:
            if isinstance(phrase, re.Pattern) and not partial_pattern(phrase).least_width:
                raise ValueError(f"a banned regex must not match the empty text, as {phrase.pattern!r} can")

    def split(self) -> tuple[list[str], list[re.Pattern[str]]]:
        """Into exact phrases and regexes."""
        assert not isinstance(self.phrases, str | re.Pattern)
        texts = [phrase for phrase in self.phrases if isinstance(phrase, str)]
        patterns = [phrase for phrase in self.phrases if not isinstance(phrase, str)]
        if not self.ignore_case:
            return texts, patterns
        patterns += [re.compile("|".join(map(re.escape, texts)))] if texts else []
        return [], [re.compile(pattern.pattern, pattern.flags | re.IGNORECASE) for pattern in patterns]


def _phrases(phrases: str | Iterable[str]) -> tuple[str, ...]:
    listed = (phrases,) if isinstance(phrases, str) else tuple(phrases)
    for phrase in listed:
        if not isinstance(phrase, str) or not phrase:
            raise ValueError(f"a phrase must be a string that is not empty, not {phrase!r}")
    return listed


class Rules:
    """The rules of one call, indexed by their phrases."""

    def __init__(self, rules: Replace | Ban | Iterable[Replace | Ban]) -> None:
        self.rules: list[Replace] = []
        self.by_phrase: dict[bytes, list[int]] = {}
        self.patterns: list[tuple[PartialPattern, int]] = []
        """Each with the number of its rule."""
        for rule in [rules] if isinstance(rules, Replace | Ban) else rules:
            if not isinstance(rule, Replace | Ban):
                raise TypeError(f"rewrite takes Replace and Ban, not {type(rule).__name__}")
            if isinstance(rule, Ban):
                phrases, patterns = rule.split()
                self.patterns += [(partial_pattern(pattern), len(self.rules)) for pattern in patterns]
                # Putting nothing in a phrase's place is a ban: the model would only write it again.
                rule = Replace(phrases, "")
            self.rules.append(rule)
            for phrase in self.rules[-1].find:
                self.by_phrase.setdefault(phrase.encode(), []).append(len(self.rules) - 1)
        self.beginnings = {phrase[:size] for phrase in self.by_phrase for size in range(1, len(phrase))}

    def bans(self, text: str) -> bool:
        """Whether it holds a phrase that is banned wherever it stands."""
        return any(pattern.exact.search(text) for pattern, _ in self.patterns) or any(
            phrase in text for phrase in self._banned_phrases
        )

    @cached_property
    def _banned_phrases(self) -> list[str]:
        return [phrase for rule in self.rules if rule == Replace(rule.find, "") for phrase in rule.find]


class Rewriter(Backtracker):
    """It never goes back into a replacement, so it never has to undo one."""

    def __init__(self, rules: Rules, transcript: Transcript, tokenizer: Tokenizer, vocabulary: Vocabulary) -> None:
        self._rules = rules
        self._transcript = transcript
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._uses: Counter[int] = Counter()
        self._bans: dict[int, set[int]] = {}
        # Where the last replacement ends, in bytes and in characters.
        self._search_from = self._scan_from = 0
        # Before the first token and after each: the byte offsets of the phrases that have begun, in order ...
        self._open: list[list[int]] = [[]]
        # ... for each regex, the first character at which it can still match ...
        self._scans = [[0] * len(rules.patterns)]
        # ... and how many tokens no rewrite can take back. Going back to one phrase can resume an earlier one.
        self._safe = [0]

    @property
    def safe_count(self) -> int:
        return self._safe[-1]

    def safe_count_from(self, count: int) -> int:
        """What `safe_count` would be if only `count` tokens were kept."""
        return self._safe[min(count, len(self._safe) - 1)]

    def rewind(self, count: int) -> None:
        del self._open[count + 1 :], self._scans[count + 1 :], self._safe[count + 1 :]
        self._bans = {at: banned for at, banned in self._bans.items() if self.safe_count <= at <= count}

    def banned_at(self, index: int) -> set[int]:
        return self._bans.get(index, set())

    def review(self, step: Step, logprobs: Sequence[float], is_last: bool) -> Asking[Revision | None]:
        yield from ()
        tokens = self._transcript.tokens
        begun, matches = self._search(tokens.bytes_before(len(tokens) - 1))
        scans = [self._scan(index, is_last, matches) for index in range(len(self._rules.patterns))]
        for start, number, end in sorted(matches):
            rule, first = self._rules.rules[number], tokens.token_at_byte(start)
            if not self._applies(number, first, logprobs[first]):
                continue
            rewrite = self._replace(start, rule.replace) if rule.replace else self._ban(start, end)
            if rewrite is not None:
                self._uses[number] += 1
                self.rewind(rewrite.count)
                return rewrite
        self._open.append(begun)
        self._scans.append(scans)
        firsts = [*map(tokens.token_at_byte, begun[:1]), *(tokens.covering(start, start)[0] for start in scans)]
        first = min(firsts, default=len(tokens))
        self._safe.append(self._safe[first] if first < len(tokens) else len(tokens))
        return None

    def _scan(self, index: int, is_last: bool, matches: list[tuple[int, int, int]]) -> int:
        """Adds the regex's matches that no further text can undo, and returns where it can still match."""
        (pattern, number), tokens = self._rules.patterns[index], self._transcript.tokens
        text = self._transcript.text if is_last else tokens.text
        start = max(self._scans[-1][index], self._scan_from)
        while start < len(text):
            start, end = (start, None) if is_last else pattern.search(text, start)
            if end is None:
                # More text can lengthen a match, but only one that looks around can be undone by it.
                match = pattern.exact.search(text, start) if is_last or not pattern.looks_around else None
                if match is not None:
                    matches.append(self._in_bytes(*match.span(), number))
                break
            matches.append(self._in_bytes(start, end, number))
            start += 1
        return start

    def _in_bytes(self, start: int, end: int, number: int) -> tuple[int, int, int]:
        first, last = map(self._transcript.tokens.bytes_before, self._transcript.tokens.covering(start, end))
        return first, number, last

    def _search(self, offset: int) -> tuple[list[int], list[tuple[int, int, int]]]:
        """The phrases still open at the end of the text, and (start, rule, end) for those that ended past `offset`."""
        data = self._transcript.tokens.data
        begun = [start for start in self._open[-1] if start >= self._search_from]
        matches: list[tuple[int, int, int]] = []
        for end in range(max(offset, self._search_from) + 1, len(data) + 1):
            texts = [(start, bytes(data[start:end])) for start in [*begun, end - 1]]
            matches += [(start, number, end) for start, text in texts for number in self._rules.by_phrase.get(text, ())]
            begun = [start for start, text in texts if text in self._rules.beginnings]
        return begun, matches

    def _applies(self, number: int, first: int, logprob: float) -> bool:
        rule = self._rules.rules[number]
        return (
            (rule.max_replacements is None or self._uses[number] < rule.max_replacements)
            and first >= rule.skip_tokens
            and (rule.max_new_tokens_for_replace is None or first < rule.max_new_tokens_for_replace)
            and not exp(logprob) > rule.max_prob
        )

    def _replace(self, start: int, replacement: str) -> Revision | None:
        text = replacement.encode()
        revision = respelled(self._transcript, self._tokenizer, self._vocabulary, start, text, self._search_from)
        if revision is None:
            raise ValueError(f"the tokenizer cannot spell the replacement {replacement!r}")
        if follower_after(self._transcript, revision.count, revision.token_ids) is None:
            return None
        self._search_from = start + len(text)
        self._scan_from = len((self._transcript.tokens.data[:start] + text).decode(errors="replace"))
        return revision

    def _ban(self, start: int, end: int) -> Revision | None:
        """Ban the match's first token at which the guide leaves the model another choice."""
        tokens = self._transcript.tokens
        for index in range(tokens.token_at_byte(start), tokens.token_at_byte(end - 1) + 1):
            token_id, banned = tokens.token_ids[index], self.banned_at(index)
            if token_id not in banned and any(other not in banned for other in self._other_choices(index)):
                self._bans[index] = banned | {token_id}
                return Revision(index, [])
        return None

    def _other_choices(self, index: int) -> Iterator[int]:
        tokens, trial = self._transcript.tokens, self._transcript.follower.fork()
        trial.rewind(index)
        if trial.matcher is None:
            allowed: Iterable[int] = range(len(self._vocabulary.tokens))
        elif trial.matcher.forced_text().startswith(
            tokens.data[tokens.bytes_before(index) : tokens.bytes_before(index + 1)]
        ):
            allowed = ()  # Other tokens would only spell the same text.
        else:
            allowed = trial.matcher.allowed_tokens()
        return (token_id for token_id in allowed if token_id != tokens.token_ids[index])
