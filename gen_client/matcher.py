"""What a matcher offers, whether the engine is in this process or behind gRPC."""

import secrets
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
import numpy.typing as npt

Bitmask = npt.NDArray[np.int32]
"""Bit `t % 32` of word `t // 32` allows token `t`."""

MASK_ID_KEY = secrets.randbits(64)
"""Mask ids depend on it, so that the author of a guide cannot search for a mask with another's id."""


def mask_words(token_count: int) -> int:
    """The length of a Bitmask for so many tokens."""
    return (token_count + 31) // 32


class Matcher(Protocol):
    """Follows one sequence through a compiled guide. Use it from one thread at a time."""

    def fill_mask(self, out: Bitmask) -> None:
        """Write the allowed tokens, EOS included. Words past the vocabulary become zero."""

    def allowed_tokens(self) -> list[int]: ...

    def advance(self, token_id: int) -> None:
        """Raise TokenRejected, and change nothing, if the token is not allowed. After EOS only EOS is."""

    def rollback(self, count: int) -> None: ...

    def fork(self) -> Self:
        """An independent copy, in constant time."""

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
    def token_count(self) -> int: ...

    @property
    def mask_id(self) -> int:
        """A 64-bit name of the current mask's content, the same for all guides of one vocabulary in this process."""

    @property
    def is_complete(self) -> bool:
        """The text so far satisfies the guide."""

    @property
    def is_finished(self) -> bool:
        """EOS has been taken."""

    @property
    def budget_binds(self) -> bool:
        """`max_tokens` masks a token here that the guide alone allows."""


class Batch(Protocol):
    """Steps many matchers in one message. Rows may join and leave between steps."""

    def submit(self, matchers: Sequence[Matcher]) -> None:
        """Ask for the matchers' masks without waiting. Call it once the sampled tokens are advanced."""

    def wait(self) -> None:
        """Wait for the answer, after which the submitted matchers need no call for their masks."""

    def collect(self, out: Bitmask) -> None:
        """Wait, and write the mask of the i-th submitted matcher into row i of the 2-D array."""
