"""Token ids that end one sequence, beside the vocabulary's own EOS."""

import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from gen_client.matcher import MASK_ID_KEY, Bitmask, Matcher, mask_words, tokens_in
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import GuideError, TokenRejected

Start = Callable[[int | None, Sequence[int]], Matcher]
"""Starts the sequence with a budget, and with the tokens on which any budget of it must not plan."""


def with_stops(start: Start, max_tokens: int | None, vocabulary: Vocabulary, token_ids: Iterable[int]) -> Matcher:
    stops = frozenset(map(operator.index, token_ids)) - set(vocabulary.eos_ids)
    if outside := [token_id for token_id in stops if not 0 <= token_id < len(vocabulary.tokens)]:
        raise GuideError(f"stop token {outside[0]} is not among the vocabulary's {len(vocabulary.tokens)} tokens")
    return MatcherWithStops(start, max_tokens, vocabulary, stops) if stops else start(max_tokens, ())


def _allows(mask: Bitmask, token_id: int) -> bool:
    return bool(int(mask[token_id // 32]) >> token_id % 32 & 1)


class MatcherWithStops:
    """A stop token is allowed exactly where the text is complete, even if the guide would take its text."""

    def __init__(self, start: Start, max_tokens: int | None, vocabulary: Vocabulary, stops: frozenset[int]) -> None:
        # A budget could plan on a stop token that is ordinary text. Telling the engine of those takes a program of its
        # own, so that waits until there is a budget.
        text_stops = sorted(token for token in stops - vocabulary.special_ids if vocabulary.tokens[token])
        self.inner = start(max_tokens, () if max_tokens is None else text_stops)
        self._restart = functools.partial(start, None, text_stops) if text_stops and max_tokens is None else None
        self._vocabulary = vocabulary
        self._eos_id = vocabulary.eos_ids[0]
        self.stops = stops
        bits = np.zeros(mask_words(len(vocabulary.tokens)), np.uint32)
        for token_id in stops:
            bits[token_id // 32] |= np.uint32(1 << token_id % 32)
        self._words = np.flatnonzero(bits)
        self._bits = bits[self._words].view(np.int32)
        self._taken: tuple[tuple[int, int], ...] = ()
        """The count before each stop token that was taken, and its id."""

    def overlay(self, mask: Bitmask, draft: Sequence[int] = ()) -> None:
        """Turn the inner matcher's mask after the draft into this one's."""
        # EOS may also be allowed as the text that ends a structural tag, for which no other token can stand.
        if _allows(mask, self._eos_id) and self._is_complete_after(draft):
            mask[self._words] |= self._bits
            return
        had_stops = (mask[self._words] & self._bits).any()
        mask[self._words] &= ~self._bits
        if had_stops and not mask.any():
            raise GuideError(
                "the guide can go on here only with one of stop_token_ids, which would cut the output short"
            )

    def fill_mask(self, out: Bitmask) -> None:
        self.inner.fill_mask(out)
        self.overlay(out)

    def fill_draft_masks(self, draft: Sequence[int], out: Bitmask) -> int:
        inner_draft = [self._eos_id if token in self.stops else token for token in draft]
        count = self.inner.fill_draft_masks(inner_draft, out)
        for at, mask in enumerate(out[: count + 1]):
            self.overlay(mask, inner_draft[:at])
            if at < count and not _allows(mask, draft[at]):
                return at
        return count

    def _is_complete_after(self, draft: Sequence[int]) -> bool:
        matcher = self.inner.fork() if draft else self.inner
        for token_id in draft:
            matcher.advance(token_id)
        return matcher.is_complete

    def allowed_tokens(self) -> list[int]:
        mask = np.empty(mask_words(len(self._vocabulary.tokens)), np.int32)
        self.fill_mask(mask)
        return tokens_in(mask)

    def advance(self, token_id: int) -> None:
        if token_id not in self.stops:
            return self.inner.advance(token_id)
        if not self.inner.is_complete:
            raise TokenRejected(f"stop token {token_id} is not allowed after {self.token_count} tokens")
        self.inner.advance(self._eos_id)
        self._taken += ((self.token_count - 1, token_id),)
        return None

    def rollback(self, count: int) -> None:
        self.inner.rollback(count)
        self._taken = tuple(entry for entry in self._taken if entry[0] < self.token_count)

    def limit(self, max_tokens: int | None) -> None:
        if self._restart is None or max_tokens is None:
            return self.inner.limit(max_tokens)
        inner = self._restart()
        for token_id in self.inner.last_tokens(self.token_count):
            inner.advance(token_id)
        inner.limit(max_tokens)
        self.inner, self._restart = inner, None
        return None

    def fork(self) -> Self:
        fork = object.__new__(type(self))
        fork.__dict__ = self.__dict__ | {"inner": self.inner.fork()}
        return fork

    def forced_text(self) -> bytes:
        return self.inner.forced_text()

    def forced_tokens(self) -> list[int]:
        return list(itertools.takewhile(lambda token: token not in self.stops, self.inner.forced_tokens()))

    def last_tokens(self, count: int) -> list[int]:
        tokens, taken = self.inner.last_tokens(count), dict(self._taken)
        return [taken.get(at, token) for at, token in enumerate(tokens, self.token_count - len(tokens))]

    @property
    def token_count(self) -> int:
        return self.inner.token_count

    @property
    def mask_id(self) -> int:
        named = repr((self.inner.mask_id, sorted(self.stops))).encode()
        return int.from_bytes(hashlib.blake2b(named, digest_size=8, key=MASK_ID_KEY.to_bytes(8)).digest())

    @property
    def is_complete(self) -> bool:
        return self.inner.is_complete

    @property
    def is_finished(self) -> bool:
        return self.inner.is_finished

    @property
    def budget_binds(self) -> bool:
        return self.inner.budget_binds
