"""Turns the text that a guide forces into the tokens that the tokenizer would have made of it.

After `{`, a schema may force `"name":`. Feeding `"`, `name`, `":` would be a mistake if `"Ann"` follows, because the
model has only ever seen that with the token `":"`. So the tokens that a longer allowed token could replace are held
back, and the model chooses there.

Such a token may also begin inside the last one. Tekken splits `":[` as one token, but `":["` as `":` and `["`. Where
that can happen we try it on the tokenizer, and keep what both splits share.
"""

import functools
from array import array
from collections.abc import Sequence
from typing import Protocol, Self

from gen_client.tokens.spelling import spell, token_index
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary
from maskwire_proto.errors import TokenRejected

_CONTEXT_TOKENS = 4
_MOST_BYTES = 1024
"""A call costs a mask for each token, so a longer text is split over several calls."""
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
        self._vocabulary = vocabulary
        remembered = functools.lru_cache(_REMEMBERED)
        self._spell = remembered(functools.partial(spell, tokenizer, vocabulary))
        self._longer = remembered(functools.partial(_longer_tokens, vocabulary))
        self._continuations = remembered(functools.partial(_continuations, vocabulary))

    def tokens(self, matcher: ForcingMatcher) -> list[int]:
        for data, before in self._spellings(matcher):
            token_ids = self._spell(data, before) or []
            matcher.look_along(token_ids)
            places = [matcher]
            try:
                for token_id in token_ids:
                    (place := places[-1].fork()).advance(token_id)
                    places.append(place)
            except TokenRejected:
                if len(places) > 1:
                    return token_ids[: len(places) - 1]
                continue
            certain = token_ids[: self._certain_count(token_ids, data, places)]
            for rest in self._straddling_rests(certain, data, places[-1]):
                other = self._spell(data + rest, before) or certain
                while certain != other[: len(certain)]:
                    certain.pop()
            return certain
        return []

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

    def _certain_count(self, token_ids: list[int], data: bytes, places: list[ForcingMatcher]) -> int:
        """How many tokens come before the first that an allowed token reaching past the forced text could replace."""
        start, longest = 0, token_index(self._vocabulary).longest
        for at, token_id in enumerate(token_ids):
            if len(data) - start < longest and places[at].allows_any(self._longer(data[start:])):
                return at
            start += len(self._vocabulary.tokens[token_id])
        return len(token_ids)

    def _straddling_rests(self, token_ids: list[int], data: bytes, after: ForcingMatcher) -> set[bytes]:
        """Texts that may follow `data`, each the rest of a token that begins within the last of these tokens."""
        if not token_ids:
            return set()
        sizes = [len(self._vocabulary.tokens[token_id]) for token_id in token_ids]
        found = (self._continuations(data[start:]) for start in range(sum(sizes[:-1]) + 1, sum(sizes)))
        return {
            rest
            for firsts, rests in found
            if rests and after.allows_any(firsts)
            for rest, first in rests
            if after.allows_any(first)
        }


def _longer_tokens(vocabulary: Vocabulary, data: bytes) -> bytes:
    return array("I", [token_id for _, token_id in token_index(vocabulary).longer_than(data)]).tobytes()


def _continuations(vocabulary: Vocabulary, data: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """Each with its own first token, which is allowed wherever it is. All those tokens come first."""
    index = token_index(vocabulary)
    firsts = ((rest, index.first_token(rest)) for rest in index.continuations(data))
    rests = [(rest, array("I", [first]).tobytes()) for rest, first in firsts if first is not None]
    return b"".join(first for _, first in rests), rests
