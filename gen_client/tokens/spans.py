"""Finds the tokens of a regex match."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gen_client.tokens.text import TokenText
from gen_client.tokens.vocabulary import Tokenizer, token_table

Pattern = str | re.Pattern[str]


@dataclass(frozen=True)
class Span:
    """The fewest tokens, `start` to `end` exclusive, that cover `text`. The first and last may hold more than that."""

    start: int
    """The index of the first token."""
    end: int
    """The index after the last token."""
    text: str
    """The text that matched."""
    logprob: float | None = None
    """The sum over the tokens, or None where their log-probabilities are unknown."""
    _groups: Mapping[int | str, "Span | None"] = field(default_factory=dict, repr=False, compare=False)

    def group(self, name_or_number: int | str = 0) -> "Span | None":
        """The span of a group of the pattern, or None if it took no part in the match."""
        if name_or_number == 0:
            return self
        if name_or_number not in self._groups:
            raise IndexError(f"the pattern has no group {name_or_number!r}")
        return self._groups[name_or_number]


class SpanFinder:
    """Spans in `text`, which is the tokens' text or the beginning of it."""

    def __init__(self, tokens: TokenText, text: str, logprobs: Sequence[float] | None) -> None:
        self._tokens = tokens
        self._text = text
        self._logprobs = logprobs

    def at(self, start: int, end: int, groups: Mapping[int | str, Span | None] | None = None) -> Span:
        first, last = self._tokens.covering(start, end)
        logprob = None if self._logprobs is None else sum(self._logprobs[first:last], 0.0)
        return Span(first, last, self._text[start:end], logprob, groups or {})

    def matches(self, pattern: Pattern) -> list[Span]:
        compiled = re.compile(pattern)
        spans = []
        for match in compiled.finditer(self._text):
            groups: dict[int | str, Span | None] = {
                number: None if match.start(number) < 0 else self.at(*match.span(number))
                for number in range(1, compiled.groups + 1)
            }
            groups.update({name: groups[number] for name, number in compiled.groupindex.items()})
            spans.append(self.at(*match.span(), groups))
        return spans


def find_spans(
    token_ids: Iterable[int], tokenizer: Tokenizer, pattern: Pattern, *, logprobs: Sequence[float] | None = None
) -> list[Span]:
    """A span for each match in the text of the tokens, with indices into `token_ids` as given.

    A special token has text only if the pattern spells it out, so `</think>` can be found, and `\\w+` finds no padding.
    """
    vocabulary = token_table(tokenizer)
    ids = _flat_ids(token_ids)
    if logprobs is not None and len(logprobs) != len(ids):
        raise ValueError(f"there are {len(ids)} tokens but {len(logprobs)} log-probabilities")
    spelled = re.sub(r"\\(\W)", r"\1", re.compile(pattern).pattern).encode(errors="replace")
    silent = {token_id for token_id in vocabulary.special_ids & set(ids) if vocabulary.tokens[token_id] not in spelled}
    tokens = TokenText(vocabulary, silent)
    for token_id in ids:
        tokens.append(token_id)
    return SpanFinder(tokens, tokens.final_text, logprobs).matches(pattern)


def find_token_positions_for_regex(
    sequence: Iterable[int], tokenizer: Tokenizer, regex_pattern: Pattern
) -> list[tuple[int, int]]:
    """The spans of `find_spans`, as (start, end) pairs."""
    return [(span.start, span.end) for span in find_spans(sequence, tokenizer, regex_pattern)]


def _flat_ids(token_ids: Any) -> list[int]:
    ids = token_ids.tolist() if hasattr(token_ids, "tolist") else list(token_ids)
    if ids and isinstance(ids[0], list):
        if len(ids) > 1:
            raise ValueError(f"expected one sequence of token ids, not a batch of {len(ids)}")
        ids = ids[0]
    return [int(token_id) for token_id in ids]
