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
