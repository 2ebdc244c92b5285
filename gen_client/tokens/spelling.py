"""Splits text that continues other text into tokens."""

import weakref
from bisect import bisect_left
from collections.abc import Iterator

from gen_client.tokens.vocabulary import Tokenizer, Vocabulary
from maskwire_proto.caching import single_flight


class TokenIndex:
    """A vocabulary's ordinary tokens, looked up by their bytes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # Byte-fallback tokens come first in a vocabulary, so the ordinary token for the same byte replaces them.
        self._ids = {
            data: token_id
            for token_id, data in enumerate(vocabulary.tokens)
            if data and token_id not in vocabulary.special_ids
        }
        self._sorted = sorted(self._ids)
        self.longest = max(map(len, self._ids), default=0)

    def first_token(self, data: bytes) -> int | None:
        """The longest token with which `data` starts."""
        for size in range(min(len(data), self.longest), 0, -1):
            if (token_id := self._ids.get(data[:size])) is not None:
                return token_id
        return None

    def longer_than(self, data: bytes) -> Iterator[tuple[bytes, int]]:
        """The tokens that start with `data` and go on, with their ids."""
        for at in range(bisect_left(self._sorted, data + b"\0"), len(self._sorted)):
            token = self._sorted[at]
            if not token.startswith(data):
                return
            yield token, self._ids[token]

    def starting_with(self, data: bytes) -> list[int]:
        exact = [self._ids[data]] if data in self._ids else []
        return exact + [token_id for _, token_id in self.longer_than(data)]

    def continuations(self, data: bytes) -> Iterator[bytes]:
        """For each byte with which a token goes on after `data`, the rest of the first such token."""
        at = bisect_left(self._sorted, data + b"\0")
        while at < len(self._sorted) and self._sorted[at].startswith(data):
            rest = self._sorted[at][len(data) :]
            yield rest
            at = bisect_left(self._sorted, data + rest[:1] + b"\xff" * self.longest, at + 1)


_indices: "weakref.WeakKeyDictionary[Vocabulary, TokenIndex]" = weakref.WeakKeyDictionary()


def token_index(vocabulary: Vocabulary) -> TokenIndex:
    if vocabulary not in _indices:
        single_flight((TokenIndex, id(vocabulary)), lambda: _indices.setdefault(vocabulary, TokenIndex(vocabulary)))
    return _indices[vocabulary]


def _encode(tokenizer: Tokenizer, text: str) -> list[int]:
    # transformers' own layer costs several times what a few tokens do.
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or backend.truncation or backend.padding:
        return list(tokenizer.encode(text, add_special_tokens=False))
    token_ids: list[int] = backend.encode(text, add_special_tokens=False).ids
    return token_ids


def spell(tokenizer: Tokenizer | None, vocabulary: Vocabulary, data: bytes, before: bytes = b"") -> list[int] | None:
    """Tokens whose bytes are exactly `data`, or None if there are none.

    They are the tokenizer's own split after `before`, if it has a boundary there. Encoding `data` alone would not do:
    SentencePiece puts a space in front, and the split of a run of spaces depends on what precedes it.
    """
    if tokenizer is not None:
        for context in (before, b"", b"\n") if before else (b"", b"\n"):
            token_ids = _encode(tokenizer, (context + data).decode(errors="ignore"))
            start, spelled = len(token_ids), b""
            while start and len(spelled) < len(data):
                start -= 1
                spelled = vocabulary.tokens[token_ids[start]] + spelled
            if spelled == data:
                return token_ids[start:]
    index, greedy, at = token_index(vocabulary), [], 0
    while at < len(data):
        token_id = index.first_token(data[at : at + index.longest])
        if token_id is None:
            return None
        greedy.append(token_id)
        at += len(vocabulary.tokens[token_id])
    return greedy
