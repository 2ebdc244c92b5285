import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gen_client import Choice, Regex, _kernels
from gen_client.integrations.transformers.row_tracker import RowTracker
from gen_client.masking.device import MaskTable


@pytest.mark.parametrize("instruction_set", _kernels.INSTRUCTION_SETS)
@pytest.mark.parametrize("width", [1, 31, 32, 1000])
def test_the_cpu_kernels_equal_numpy(instruction_set, width):
    rng = np.random.default_rng(width)
    allowed = rng.random((5, 1024)) < np.array([[1], [0.5], [0.01], [0.5], [0.5]])
    allowed[:, width - 1] = True
    scores = rng.normal(size=(5, width)).astype(np.float32)
    scores[3], scores[4] = -np.inf, np.finfo(np.float32).min
    expected = np.where(allowed[:, :width], np.where(scores < -1e30, 0, scores), -np.inf)
    out, masks = np.empty_like(scores), np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
    _kernels.apply_masks(scores, masks, out, _kernels.INSTRUCTION_SETS.index(instruction_set))
    assert np.array_equal(out, expected)


def test_the_cpu_kernel_refuses_a_short_mask():
    scores = np.zeros((1, 33), np.float32)
    with pytest.raises(ValueError, match="shapes"):
        _kernels.apply_masks(scores, np.zeros((1, 1), np.int32), scores.copy())


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton runs on Linux only")
def test_the_triton_kernel_equals_torch():
    script = Path(__file__).parents[3] / "benchmarks/gpu_masks.py"
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "equals the reference" in run.stdout, run.stderr


def test_the_table_uploads_only_what_it_lacks_and_stays_bounded():
    table, filled = MaskTable(2, 1, torch.device("cpu"), max_bytes=12), []

    def masks_for(names):
        slots = table.slots(names, lambda row, out: (filled.append(names[row]), out.fill(names[row])))
        return table.masks[slots.long(), 0].tolist()

    for names in ([1, 1], [2, 3], [1, 4], [3, 2], [2, 2]):
        assert masks_for(names) == names
    assert (filled, len(table.masks)) == ([1, 2, 3, 4, 2], 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_processor_allows_what_the_matchers_do_and_leaves_its_input_alone(client, dtype):
    guides = [client.compile(Regex(r"\d+")), None, client.compile(Choice(["yes", "no"]))]
    scores = torch.randn(3, len(client.tokenizer) + 40).to(dtype)
    before = scores.clone()
    masked = client.logits_processor(guides)(torch.tensor([[5], [6], [7]]), scores)
    assert torch.equal(scores, before)
    assert torch.equal(masked[1], scores[1])
    for row in (0, 2):
        allowed = guides[row].matcher().allowed_tokens()
        assert masked[row].isfinite().nonzero()[:, 0].tolist() == allowed
        assert torch.equal(masked[row, allowed], scores[row, allowed])


class Recorder:
    def __init__(self, group, tokens=()):
        self.group, self.tokens = group, list(tokens)

    def take(self, token_id):
        self.tokens.append(token_id)

    def rewind(self, count):
        del self.tokens[count:]

    def fork(self):
        return Recorder(self.group, self.tokens)


class OffCpu(torch.Tensor):
    """Takes the path of a tensor on an accelerator."""

    is_cpu = False


@pytest.mark.parametrize("kind", [torch.Tensor, OffCpu])
def test_followers_keep_up_with_reordered_and_rewound_rows(kind):
    torch.manual_seed(0)
    ids = torch.zeros((6, 2), dtype=torch.long)
    tracker = RowTracker(Recorder, 2, ids)
    for move in torch.randint(5, (400,)).tolist():
        if move == 0:
            ids = ids[torch.cat([torch.randint(3, (3,)), torch.randint(3, 6, (3,))])]
        elif move == 1:
            ids = ids[:, : max(2, ids.shape[1] - 3)]
        ids = torch.cat([ids, torch.randint(2, (6, int(torch.randint(3, ()))))], dim=1)
        assert tracker.follow(ids.as_subclass(kind))
        assert [(row.group, row.tokens) for row in tracker.followers] == [
            (i // 3, ids[i, 2:].tolist()) for i in range(6)
        ]
    assert not tracker.follow((ids + 1).as_subclass(kind))
