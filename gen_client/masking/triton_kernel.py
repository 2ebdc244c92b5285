"""Applies packed masks to logits on a GPU."""

# Triton has no types, and is absent off Linux.
# mypy: ignore-errors

import torch
import triton
import triton.language as tl

_BLOCK = 8192


# One program does a whole row, because only then does it know whether any allowed token is left.
@triton.jit
def _mask_row(scores, out, masks, slots, scores_stride, masks_stride, lowest, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    scores += row * scores_stride
    out += row * WIDTH
    mask = masks + tl.load(slots + row).to(tl.int64) * masks_stride
    usable = tl.zeros([BLOCK], tl.int32)
    for start in range(0, WIDTH, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        allowed = (tl.load(mask + (tokens >> 5), mask=tokens < WIDTH, other=0) >> (tokens & 31)) & 1
        values = tl.load(scores + tokens, mask=tokens < WIDTH, other=0).to(tl.float32)
        values = tl.where(allowed != 0, values, -float("inf"))
        usable |= tl.where(values <= lowest, 0, 1)
        tl.store(out + tokens, values, mask=tokens < WIDTH)
    if tl.max(usable) == 0:
        for start in range(0, WIDTH, BLOCK):
            tokens = start + tl.arange(0, BLOCK)
            allowed = (tl.load(mask + (tokens >> 5), mask=tokens < WIDTH, other=0) >> (tokens & 31)) & 1
            tl.store(out + tokens, tl.where(allowed != 0, 0.0, -float("inf")), mask=tokens < WIDTH)


def apply_with_triton(scores: torch.Tensor, masks: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    if scores.stride(1) != 1:
        scores = scores.contiguous()
    rows, width = scores.shape
    out = scores.new_empty((rows, width))
    lowest = torch.finfo(scores.dtype).min
    _mask_row[(rows,)](
        scores, out, masks, slots, scores.stride(0), masks.stride(0), lowest, WIDTH=width, BLOCK=_BLOCK, num_warps=16
    )
    return out
