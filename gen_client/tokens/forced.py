"""Turns the text that a guide forces into the tokens that the tokenizer would have made of it.

After `{`, a schema may force `"name":`. Feeding `"`, `name`, `":` would be a mistake if `"Ann"` follows, because the
model has only ever seen that with the token `":"`. So the tokens that a longer allowed token could replace are held
back, and the model chooses there.

Such a token may also begin inside the last one. Tekken splits `":[` as one token, but `":["` as `":` and `["`. Where
that can happen we try it on the tokenizer, and keep what both splits share.
"""

import functools
import weakref

import numpy as np
import numpy.typing as npt

from gen_client.matcher import Bitmask, Matcher, mask_words
from gen_client.tokens.spelling import TokenIndex, spell, token_index
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary

_CONTEXT_TOKENS = 4
_MOST_BYTES = 1024
"""A call costs a mask for each token, so a longer text is split over several calls."""


def forced_tokens(tokenizer: Tokenizer | None, vocabulary: Vocabulary, matcher: Matcher) -> list[int]:
    whole = matcher.forced_text()
    if not whole:
        return []
    text = whole[:_MOST_BYTES]
    context = matcher.last_tokens(_CONTEXT_TOKENS)
    before = b"".join(vocabulary.tokens[token_id] for token_id in context)
    # With a prefix the first token keeps its space, and only the matcher knows whether there was one.
    spellings = [b" " + text, text] if vocabulary.drops_first_space and not context else [text]
    for data in spellings:
        token_ids = spell(tokenizer, vocabulary, data, before) or []
        masks = np.empty((len(token_ids) + 1, mask_words(len(vocabulary.tokens))), np.int32)
        allowed = matcher.fill_draft_masks(token_ids, masks)
        if allowed == len(token_ids):
            certain = token_ids[: _certain_count(vocabulary, token_ids, data, masks.view(np.uint32))]
            for rest in _straddling_rests(vocabulary, certain, data, masks[-1]):
                other = spell(tokenizer, vocabulary, data + rest, before) or certain
                while certain != other[: len(certain)]:
                    certain.pop()
            return certain
        if allowed:
            return token_ids[:allowed]
    return []


def _certain_count(vocabulary: Vocabulary, token_ids: list[int], data: bytes, masks: npt.NDArray[np.uint32]) -> int:
    """How many tokens come before the first that an allowed token reaching past the forced text could replace."""
    index = token_index(vocabulary)
    count, size = len(token_ids), 0
    for at in reversed(range(len(token_ids))):
        size += len(vocabulary.tokens[token_ids[at]])
        if size >= index.longest:
            break
        longer = _longer_tokens(weakref.ref(index), data[-size:])
        if (masks[at, longer >> 5] >> (longer & 31) & 1).any():
            count = at
    return count


def _straddling_rests(vocabulary: Vocabulary, token_ids: list[int], data: bytes, mask_after: Bitmask) -> set[bytes]:
    """Texts that may follow `data`, each the rest of a token that begins within the last of these tokens."""
    if not token_ids:
        return set()
    index = token_index(vocabulary)
    end = sum(len(vocabulary.tokens[token_id]) for token_id in token_ids)
    return {
        rest
        for start in range(end - len(vocabulary.tokens[token_ids[-1]]) + 1, end)
        for rest, first in _continuations(weakref.ref(index), data[start:])
        if mask_after[first >> 5] >> (first & 31) & 1
    }


@functools.lru_cache(maxsize=4096)
def _continuations(index: "weakref.ref[TokenIndex]", data: bytes) -> list[tuple[bytes, int]]:
    """Each with its own first token, which is allowed wherever it is."""
    tokens = index()
    assert tokens is not None
    return [(rest, first) for rest in tokens.continuations(data) if (first := tokens.first_token(rest)) is not None]


@functools.lru_cache(maxsize=4096)
def _longer_tokens(index: "weakref.ref[TokenIndex]", data: bytes) -> npt.NDArray[np.uint32]:
    tokens = index()
    assert tokens is not None
    return np.array([token_id for _, token_id in tokens.longer_than(data)], np.uint32)
