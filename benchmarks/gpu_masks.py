"""Check the Triton kernel and the device's mask table against plain torch, and time them beside a copy of the logits.

Without a GPU, the checks run in Triton's interpreter and nothing is timed.
"""

import os
import statistics

import numpy as np
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

from gen_client.masking.device import MaskTable, apply_with_torch  # noqa: E402
from gen_client.masking.triton_kernel import apply_with_triton  # noqa: E402

DEVICE = torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def random_masks(count, width):
    """Booleans and their packed form. From the first mask to the last, fewer tokens are allowed."""
    rng = np.random.default_rng(0)
    allowed = rng.random((count, (width + 31) // 32 * 32)) < np.geomspace(1, 1e-3, count)[:, None]
    allowed[:, width - 1] = True
    return torch.from_numpy(allowed[:, :width]), np.packbits(allowed, axis=1, bitorder="little").view(np.int32)


def check(dtype, width):
    allowed, packed = random_masks(6, width)
    table = MaskTable(4, packed.shape[1], DEVICE, max_bytes=0)
    for names in ([0, 1, 2, 1], [3, 0, 4, 5], [1, 5, 2, 2]):
        slots = table.slots(names, lambda row, out, names=names: np.copyto(out, packed[names[row]]))
        scores = torch.randn(4, 2, width).to(dtype)[:, 0]
        scores[3] = -torch.inf
        expected = scores.masked_fill(~allowed[names], -torch.inf)
        expected[3, allowed[names[3]]] = 0
        for apply in (apply_with_triton, apply_with_torch):
            assert torch.equal(apply(scores.to(DEVICE), table.masks, slots).cpu(), expected), (apply, dtype, width)
        in_place = scores.to(DEVICE)
        apply_with_triton(in_place, table.masks, slots, in_place)
        assert torch.equal(in_place.cpu(), expected), ("in place", dtype, width)


def milliseconds(work):
    times = []
    for _ in range(30):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 10)
    return statistics.median(times)


def measure(dtype, rows=256, width=131_072):
    _, packed = random_masks(rows, width)
    table, scores = MaskTable(rows, packed.shape[1], DEVICE), torch.randn(rows, width, device=DEVICE).to(dtype)
    torch.cuda.set_sync_debug_mode("error")
    slots = table.slots(range(rows), lambda row, out: np.copyto(out, packed[row]))
    apply_with_triton(scores, table.masks, slots)
    torch.cuda.set_sync_debug_mode("default")
    masking, copying = milliseconds(lambda: apply_with_triton(scores, table.masks, slots)), milliseconds(scores.clone)
    print(f"{dtype}, {rows} rows: {masking:.3f} ms, {masking / copying:.2f} times a copy (goal: at most 1.2)")


if __name__ == "__main__":
    for dtype in DTYPES:
        for width in (100, 20_001, *([131_072] if HAS_GPU else [])):
            check(dtype, width)
    print(
        f"The kernel equals the reference {f'on {torch.cuda.get_device_name()}' if HAS_GPU else 'in the interpreter'}."
    )
    if HAS_GPU:
        for dtype in DTYPES:
            measure(dtype)
    else:
        print("There is no GPU, so nothing was timed.")
