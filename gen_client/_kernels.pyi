from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

INSTRUCTION_SETS: list[str]
"""Those that this processor has, the fastest first."""

def apply_masks(
    scores: npt.NDArray[np.float32],
    masks: npt.NDArray[np.int32],
    out: npt.NDArray[np.float32],
    instruction_set: int = 0,
) -> None:
    """Write the scores to `out`, with -inf for masked tokens. If a row's allowed tokens are all banned, they get 0."""

def common_lengths(left: npt.NDArray[np.int64], right: npt.NDArray[np.int64]) -> list[int]:
    """For each row, the length of the prefix that the two arrays share."""

class TokenTray:
    """A slot for each row of a step. Rows are known by their identity, and the caller keeps them alive."""

    def open(
        self, rows: list[Any], masks: npt.NDArray[np.int32], places: Sequence[int] | None, ends: Sequence[int], /
    ) -> None:
        """Each row's mask is at its place, or else its index. No slot takes one of `ends`."""

    def offer(self, row: object, token: int, /) -> int:
        """If the row's slot is open and its mask allows the token, hold it and count the rows to come. If not, -1."""

    def withdraw(self, row: object, /) -> int | None:
        """Close the row's slot, and take out its token or -1. None if it has no slot."""

    def skip(self, row: object, /) -> bool:
        """The row has taken its token another way. True if it was the last to come."""

    def take_all(self) -> list[int]:
        """Close every slot, and take out its token or -1."""
