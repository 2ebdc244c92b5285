"""Masks that live on an accelerator. Nothing here reads from the device, so nothing waits for it."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from gen_client.matcher import Bitmask, mask_words

MAX_TABLE_BYTES = 32 << 20
_triton_works = True


class MaskTable:
    """The most recently used packed masks, by name: `max_bytes` of them, or one for each row if that is more."""

    def __init__(self, rows: int, words: int, device: torch.device, max_bytes: int = MAX_TABLE_BYTES) -> None:
        self.masks = torch.empty((max(rows, max_bytes // (4 * words)), words), dtype=torch.int32, device=device)
        self._slots: OrderedDict[Hashable, int] = OrderedDict()

    def serves(self, rows: int, words: int, device: torch.device) -> bool:
        return rows <= self.masks.shape[0] and words == self.masks.shape[1] and device == self.masks.device

    def slots(self, names: Sequence[Hashable], fill: Callable[[int, Bitmask], None]) -> torch.Tensor:
        """Each name's row of `masks`. `fill(i, out)` is asked for the i-th mask only if the table lacks it."""
        capacity, words = self.masks.shape
        missing: dict[Hashable, int] = {}
        for index, name in enumerate(names):
            if name in self._slots:
                self._slots.move_to_end(name)
            else:
                missing.setdefault(name, index)

        # One upload holds each row's slot, then the new masks' slots, then the new masks. torch reuses pinned memory
        # only after the copy from it is done.
        sizes = [len(names), len(missing), len(missing) * words]
        upload = torch.empty(sum(sizes), dtype=torch.int32, pin_memory=self.masks.is_cuda)
        row_slots, new_slots, new_masks = (part.numpy() for part in torch.split(upload, sizes))
        for index, mask in zip(missing.values(), new_masks.reshape(-1, words), strict=True):
            fill(index, mask)
        for name in missing:
            is_full = len(self._slots) == capacity
            self._slots[name] = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
        row_slots[:] = [self._slots[name] for name in names]
        new_slots[:] = [self._slots[name] for name in missing]

        slots, targets, masks = torch.split(upload.to(self.masks.device, non_blocking=self.masks.is_cuda), sizes)
        if missing:
            self.masks.index_copy_(0, targets.long(), masks.view(-1, words))
        return slots


def apply_in_place(scores: torch.Tensor, masks: Any) -> None:
    words = torch.as_tensor(masks).view(torch.int32).to(scores.device)
    words = (
        torch.nn.functional.pad(words, (0, missing))
        if (missing := mask_words(scores.shape[1]) - words.shape[1]) > 0
        else words.contiguous()
    )
    apply_on_device(scores, words, torch.arange(len(scores), device=scores.device), out=scores)


def apply_on_device(
    scores: torch.Tensor, masks: torch.Tensor, slots: torch.Tensor, out: torch.Tensor | None = None
) -> torch.Tensor:
    """Row i gets the mask `masks[slots[i]]`. `out` may be the scores."""
    global _triton_works
    if _triton_works and scores.is_cuda and not scores.requires_grad and scores.stride(1) == 1:
        try:
            from gen_client.masking.triton_kernel import apply_with_triton

            with torch.cuda.device(scores.device):
                return apply_with_triton(scores, masks, slots, out)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            # Its first launch needs a C compiler and Python's headers, and what it raises without them varies.
            _triton_works = False
            logging.getLogger("maskwire").warning("masking with torch, since Triton does not work here: %r", error)
    masked = apply_with_torch(scores, masks, slots)
    return masked if out is None else out.copy_(masked)


def apply_with_torch(scores: torch.Tensor, masks: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    bits = torch.arange(8, dtype=torch.uint8, device=scores.device)
    packed = masks.index_select(0, slots).view(torch.uint8)
    allowed = (packed[..., None] >> bits & 1).flatten(1)[:, : scores.shape[1]].bool()
    masked = scores.where(allowed, -torch.inf)
    is_starved = masked.amax(dim=1, keepdim=True) <= torch.finfo(scores.dtype).min
    return masked.masked_fill(is_starved & allowed, 0)
