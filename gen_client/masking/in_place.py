"""`apply_masks`. Arrays need no torch."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gen_client import _kernels
from gen_client.matcher import mask_words

if TYPE_CHECKING:
    import torch

Logits = TypeVar("Logits", "torch.Tensor", "np.ndarray[Any, Any]")


def apply_masks(logits: Logits, masks: "torch.Tensor | np.ndarray[Any, Any]") -> Logits:
    """Set the logits of masked tokens to -inf, in place, and return them.

    `logits` is a tensor on any device, or a NumPy array. On CUDA it uses Triton, or torch where Triton cannot run. Both
    arguments have one row for each sequence, or are one row. Tokens past the masks' end are masked. If a row's allowed
    tokens are all banned already, they get 0, since greedy search would otherwise take token 0.
    """
    rows, bits = (array[None] if array.ndim == 1 else array for array in (logits, masks))
    if rows.ndim != 2 or bits.ndim != 2 or len(rows) != len(bits) or not str(bits.dtype).endswith("int32"):
        raise ValueError(
            f"masks must be int32 with a row for each of {tuple(logits.shape)}, not {bits.dtype} {tuple(masks.shape)}"
        )
    if not isinstance(rows, np.ndarray):
        from gen_client.masking.device import apply_in_place

        if not (rows.is_cpu and str(rows.dtype) == "torch.float32" and rows.is_contiguous() and not rows.requires_grad):
            apply_in_place(rows, bits)
            return logits
        rows = rows.numpy()
    words = np.ascontiguousarray(bits if isinstance(bits, np.ndarray) else bits.cpu().numpy()).view(np.int32)
    if (missing := mask_words(rows.shape[1]) - words.shape[1]) > 0:
        words = np.pad(words, ((0, 0), (0, missing)))
    scores = np.ascontiguousarray(rows, np.float32)
    _kernels.apply_masks(scores, words, scores)
    if not np.shares_memory(scores, rows):
        # Wider floats keep their digits, unless the row's allowed tokens were banned.
        np.copyto(rows, scores, where=scores != rows.astype(np.float32), casting="same_kind")
    return logits
