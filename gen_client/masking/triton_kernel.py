"""Applies packed masks to logits on a GPU."""

# Triton has no types, and is absent off Linux.
# mypy: ignore-errors

import torch
import triton
import triton.language as tl

# Small enough that one row of 131,072 tokens is 128 programs.
_BLOCK = 1024


@triton.jit
def _tokens_and_bits(masks, slots, masks_stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    mask = masks + tl.load(slots + tl.program_id(1)).to(tl.int64) * masks_stride
    tokens = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tokens, ((tl.load(mask + (tokens >> 5), mask=tokens < WIDTH, other=0) >> (tokens & 31)) & 1) != 0


@triton.jit
def _mask_block(
    scores,
    out,
    masks,
    slots,
    usable,
    scores_stride,
    out_stride,
    masks_stride,
    lowest,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(1).to(tl.int64)
    tokens, allowed = _tokens_and_bits(masks, slots, masks_stride, WIDTH, BLOCK)
    values = tl.load(scores + row * scores_stride + tokens, mask=allowed & (tokens < WIDTH), other=-float("inf"))
    tl.store(out + row * out_stride + tokens, values, mask=tokens < WIDTH)
    is_usable = tl.max(tl.where(values.to(tl.float32) <= lowest, 0, 1))
    tl.store(usable + row * tl.num_programs(0) + tl.program_id(0), is_usable)


# Only once every block is done is it known whether a row has any allowed token left.
@triton.jit
def _revive_block(
    out, masks, slots, usable, out_stride, masks_stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BLOCKS: tl.constexpr
):
    row, blocks = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCKS)
    if tl.max(tl.load(usable + row * tl.num_programs(0) + blocks, mask=blocks < tl.num_programs(0), other=0)) == 0:
        tokens, allowed = _tokens_and_bits(masks, slots, masks_stride, WIDTH, BLOCK)
        tl.store(out + row * out_stride + tokens, 0.0, mask=allowed & (tokens < WIDTH))


def apply_with_triton(
    scores: torch.Tensor, masks: torch.Tensor, slots: torch.Tensor, out: torch.Tensor | None = None
) -> torch.Tensor:
    """The scores' rows are contiguous."""
    rows, width = scores.shape
    out = scores.new_empty((rows, width)) if out is None else out
    grid = triton.cdiv(width, _BLOCK), rows
    usable = torch.empty(grid[::-1], dtype=torch.int32, device=scores.device)
    strides, sizes = (out.stride(0), masks.stride(0)), {"WIDTH": width, "BLOCK": _BLOCK}
    _mask_block[grid](
        scores, out, masks, slots, usable, scores.stride(0), *strides, torch.finfo(scores.dtype).min, **sizes
    )
    _revive_block[grid](out, masks, slots, usable, *strides, **sizes, BLOCKS=triton.next_power_of_2(grid[0]))
    return out
