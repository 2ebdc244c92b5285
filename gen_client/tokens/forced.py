"""Turns the text that a guide forces into the tokens that the tokenizer would have made of it.

After `{`, a schema may force `"name":`. Feeding `"`, `name`, `":` would be a mistake if `"Ann"` follows, because the
model has only ever seen that with the token `":"`. So the tokens that a longer allowed token could replace are held
back, and the model chooses there.

Such a token may also begin inside the last one. Tekken splits `":[` as one token, but `":["` as `":` and `["`. Where
that can happen we try it on the tokenizer, and keep what both splits share.
"""

import functools
import itertools
from array import array
from collections.abc import Callable, Container, Sequence
from typing import Protocol, Self

from gen_client.tokens.spelling import spell, token_index
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary
from maskwire_proto.errors import TokenRejected

_CONTEXT_TOKENS = 1
_MOST_BYTES = 1024
"""A call may cost a mask for each token, so a longer text is split over several calls."""
_REMEMBERED = 4096


class ForcingMatcher(Protocol):
    def forced_text(self) -> bytes: ...

    def last_tokens(self, count: int) -> list[int]: ...

    def fork(self) -> Self: ...

    def advance(self, token_id: int) -> None: ...

    def allows_any(self, token_ids: bytes, /) -> bool:
        """The ids are 32-bit words."""

    def look_along(self, draft: Sequence[int]) -> None:
        """Get the masks along the draft in one go, where that is cheaper."""


class ForcedSplitter:
    """Thread-safe."""

    def __init__(self, tokenizer: Tokenizer | None, vocabulary: Vocabulary) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._not_text = vocabulary.special_ids.union(vocabulary.eos_ids)
        remembered = functools.lru_cache(_REMEMBERED)
        self._plan = remembered(self._planned)
        self._spell = remembered(functools.partial(spell, tokenizer, vocabulary))
        self._longer = remembered(functools.partial(_longer_tokens, vocabulary))
        self._continuations = remembered(functools.partial(_continuations, vocabulary))

    def tokens(self, matcher: ForcingMatcher) -> list[int]:
        """It learns what may reach past the text from the masks along it."""
        partly: list[int] = []
        for data, before in self._spellings(matcher):
            token_ids = self._spell(data, before) or []
            matcher.look_along(token_ids)
            places = [matcher]
            try:
                for token_id in token_ids:
                    if token_id in self._vocabulary.eos_ids:
                        raise TokenRejected("EOS may spell the end of a tag, but it is never forced")
                    (place := places[-1].fork()).advance(token_id)
                    places.append(place)
            except TokenRejected:
                partly = partly or token_ids[: len(places) - 1]
                continue
            edges = zip(itertools.accumulate(map(self._size, token_ids), initial=0), places[:-1], strict=False)
            longest = token_index(self._vocabulary).longest
            starts = [
                at for at, place in edges if len(data) - at < longest and place.allows_any(self._longer(data[at:]))
            ]
            certain, inside_last = self._before_any(token_ids, starts)
            rests = {rest for at in inside_last for rest in self._allowed_rests(data[at:], places[-1])}
            return self._shared(certain, data, before, rests)
        return partly

    def tokens_knowing(
        self, matcher: ForcingMatcher, data: bytes, starts: tuple[int, ...], rests_from: Callable[[int], list[bytes]]
    ) -> list[int]:
        """The same without masks, given the offsets of the allowed tokens that reach past the text, and their rests."""
        certain, before, straddling = self._plan(data, starts, *matcher.last_tokens(_CONTEXT_TOKENS))
        if certain is None:
            return self.tokens(matcher)
        if not straddling:
            return certain.copy()
        return self._shared(certain.copy(), data, before, {rest for at in straddling for rest in rests_from(at)})

    def _planned(
        self, data: bytes, starts: tuple[int, ...], *context: int
    ) -> tuple[list[int] | None, bytes, list[int]]:
        """No tokens where only the matcher can say whether it takes them."""
        before = b"".join(map(self._vocabulary.tokens.__getitem__, context))
        token_ids = spell(self._tokenizer, self._vocabulary, data, before) if len(data) <= _MOST_BYTES else None
        if token_ids is None or not self._not_text.isdisjoint(token_ids):
            return None, before, []
        certain, inside_last = self._before_any(token_ids, starts)
        return certain, before, [at for at in starts if at in inside_last]

    def draft(self, matcher: ForcingMatcher) -> list[int]:
        """The tokens whose masks `tokens` will ask about, so that a batch can get them all in one message."""
        return next((self._spell(data, before) or [] for data, before in self._spellings(matcher)), [])

    def _spellings(self, matcher: ForcingMatcher) -> Sequence[tuple[bytes, bytes]]:
        """The bytes that the forced tokens may have, with the bytes before them."""
        if not (text := matcher.forced_text()):
            return ()
        # With a prefix the first token keeps its space, and only the matcher knows whether there was one.
        if self._vocabulary.drops_first_space and not matcher.last_tokens(1):
            return (b" " + text[:_MOST_BYTES], b""), (text[:_MOST_BYTES], b"")
        # Mostly one token can reach past it all, and then the tokenizer need not be asked.
        if matcher.allows_any(self._longer(text := text[:_MOST_BYTES])):
            return ()
        return ((text, b"".join(map(self._vocabulary.tokens.__getitem__, matcher.last_tokens(_CONTEXT_TOKENS)))),)

    def _size(self, token_id: int) -> int:
        return len(self._vocabulary.tokens[token_id])

    def _before_any(self, token_ids: list[int], starts: Container[int]) -> tuple[list[int], range]:
        """The tokens before the first that begins at one of these offsets, and the offsets inside the last of them."""
        texts, last, end = self._vocabulary.tokens, 0, 0
        for count, token_id in enumerate(token_ids):
            if end in starts:
                return token_ids[:count], range(last + 1, end)
            last, end = end, end + len(texts[token_id])
        return token_ids.copy(), range(last + 1, end)

    def _allowed_rests(self, begun: bytes, after: ForcingMatcher) -> list[bytes]:
        firsts, rests = self._continuations(begun)
        return [rest for rest, first in rests if after.allows_any(first)] if rests and after.allows_any(firsts) else []

    def _shared(self, certain: list[int], data: bytes, before: bytes, rests: set[bytes]) -> list[int]:
        """The leading tokens that the tokenizer keeps, whichever of these texts follows."""
        for rest in rests:
            other = self._spell(data + rest, before) or certain
            while certain != other[: len(certain)]:
                certain.pop()
        return certain


def _longer_tokens(vocabulary: Vocabulary, data: bytes) -> bytes:
    return array("I", [token_id for _, token_id in token_index(vocabulary).longer_than(data)]).tobytes()


def _continuations(vocabulary: Vocabulary, data: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """Each with its own first token, which is allowed wherever it is. All those tokens come first."""
    index = token_index(vocabulary)
    firsts = ((rest, index.first_token(rest)) for rest in index.continuations(data))
    rests = [(rest, array("I", [first]).tobytes()) for rest, first in firsts if first is not None]
    return b"".join(first for _, first in rests), rests
