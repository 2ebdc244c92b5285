"""What a matcher offers, whether the engine is in this process or behind gRPC."""

import operator
import secrets
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
import numpy.typing as npt

from maskwire_proto.errors import GuideError

Bitmask = npt.NDArray[np.int32]
"""Bit `t % 32` of word `t // 32` allows token `t`."""

MASK_ID_KEY = secrets.randbits(64)
"""Mask ids depend on it, so that the author of a guide cannot search for a mask with another's id."""


def mask_words(token_count: int) -> int:
    """The length of a Bitmask for so many tokens."""
    return (token_count + 31) // 32


class Matcher(Protocol):
    """Follows one sequence through a compiled guide. `CompiledGuide.matcher` makes one.

    Use it from one thread at a time, and give each other thread a `fork`. Calls that would disturb each other raise
    RuntimeError.
    """

    def fill_mask(self, out: Bitmask) -> None:
        """Write the allowed tokens, EOS included, into a 1-D int32 array.

        Bit `t % 32` of word `t // 32` allows token `t`, as in vLLM and SGLang. Words past the vocabulary become zero.
        """

    def allowed_tokens(self) -> list[int]:
        """The ids of the tokens that may come next, EOS included."""

    def advance(self, token_id: int) -> None:
        """Take one token. If it is not allowed, raise TokenRejected and change nothing. Only EOS may follow EOS."""

    def rollback(self, count: int) -> None:
        """Take back the last `count` tokens, as speculative decoding needs."""

    def limit(self, max_tokens: int | None) -> None:
        """Finish within this many more tokens, EOS included. None lifts the budget.

        If no ending fits, it raises GuideError and changes nothing. Rolling back past this point brings the earlier
        budget back.
        """

    def fork(self) -> Self:
        """Make an independent copy, in constant time."""

    def forced_text(self) -> bytes:
        """The bytes with which every completion starts."""

    def forced_tokens(self) -> list[int]:
        """The tokens that must come next, as the tokenizer would have split them."""

    def last_tokens(self, count: int) -> list[int]:
        """The last `count` tokens taken, or all of them if there are fewer."""

    def fill_draft_masks(self, draft: Sequence[int], out: Bitmask) -> int:
        """Return how many of the draft's leading tokens are allowed, n, without advancing.

        Row i of `out`, for i from 0 to n, gets the mask after the first i of them.
        """

    @property
    def token_count(self) -> int:
        """How many tokens the matcher has taken."""

    @property
    def mask_id(self) -> int:
        """A 64-bit name of the current mask's content, to use as the key of your own cache.

        Equal masks have one name under all guides of a vocabulary in this process, and a guide's author cannot make two
        names collide.
        """

    @property
    def is_complete(self) -> bool:
        """Whether the text so far satisfies the guide."""

    @property
    def is_finished(self) -> bool:
        """Whether EOS has been taken."""

    @property
    def budget_binds(self) -> bool:
        """Whether the token budget refuses a token here that the guide alone would allow."""


def checked_budget(max_tokens: int | None) -> int | None:
    if max_tokens is not None and operator.index(max_tokens) < 1:
        raise GuideError(f"max_tokens is {max_tokens}, and EOS alone takes 1")
    return None if max_tokens is None else min(operator.index(max_tokens), 1 << 32)


def allow(mask: Bitmask, token_id: int) -> None:
    mask.view(np.uint32)[token_id // 32] |= np.uint32(1 << token_id % 32)


def tokens_in(mask: Bitmask) -> list[int]:
    tokens: list[int] = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()
    return tokens
