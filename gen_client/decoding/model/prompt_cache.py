"""Keeps the keys and values of what a model has read, so that a later prompt that begins alike reads only the rest."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gen_client.decoding.model.call import Model

LayerStates = list[tuple[torch.Tensor, torch.Tensor] | None]
"""For each layer, one row's keys and values [head, token, size]. None for a layer that reads another's."""

_ADAPTER_SETTINGS = ("_active_adapter", "_disable_adapters", "_adapters_disabled", "scaling")
"""Those of PEFT's layers, which change what a model computes and leave its weights as they are."""
_SAMPLES_A_TENSOR = 31


@dataclass(frozen=True)
class ModelVersion:
    """Equal only for the same model with the same weights, adapters, hooks in its layers, mode and autocast."""

    model: "weakref.ref[Any]"
    digest: int

    @classmethod
    def of(cls, model: Model) -> "ModelVersion":
        tensors = [*model.parameters(), *model.buffers()]  # Quantized weights may be buffers.
        weights = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]
        adapters = [own[name] for own in map(vars, model.modules()) for name in _ADAPTER_SETTINGS if name in own]
        device = model.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        precision = torch.get_autocast_dtype(device) if autocast else None
        settings = repr(adapters), _layer_hooks(model), model.training, precision
        return cls(weakref.ref(model), hash((tuple(weights), _sampled_values(tensors), settings)))


def _layer_hooks(model: Model) -> frozenset[int]:
    """Their ids. A hook inside the layers may steer the activations, while one around them usually just watches."""
    layers = (each for stack in model.modules() if isinstance(stack, torch.nn.ModuleList) for each in stack.modules())
    return frozenset(hook for each in layers for hook in (*each._forward_pre_hooks, *each._forward_hooks))


def _sampled_values(tensors: Sequence[torch.Tensor]) -> tuple[bytes, ...]:
    """torch's version counter misses a write through `.data`, by a fused optimizer or in inference mode.

    Training and merging change nearly every value of a tensor, so a few of each show it, in one transfer from a device.
    """
    samples = defaultdict(list)
    for each in (tensor.data for tensor in tensors):
        if type(each) is torch.Tensor and not each.is_meta and each.is_contiguous():
            samples[each.device, each.dtype].append(each.view(-1)[:: each.numel() // _SAMPLES_A_TENSOR + 1])
    return tuple(torch.cat(views).cpu().view(torch.uint8).numpy().tobytes() for views in samples.values())


@dataclass(frozen=True, eq=False)
class Prefix:
    version: ModelVersion
    token_ids: npt.NDArray[np.int64]
    states: LayerStates

    @property
    def size_bytes(self) -> int:
        return sum(tensor.nbytes for pair in self.states if pair is not None for tensor in pair)


def shared_length(one: npt.NDArray[np.int64], other: npt.NDArray[np.int64]) -> int:
    size = min(len(one), len(other))
    differing = np.flatnonzero(one[:size] != other[:size])
    return int(differing[0]) if len(differing) else size


class PromptCache:
    """Keeps the keys and values of what each sequence read and wrote, so that a later prompt reads only what is new.

    Pass it as `cache` to `generate` and `stream`. It lives on the model's device, and is thread-safe. The least
    recently used sequences go once they take more than `max_bytes`, or are more than `max_sequences`. A look-up reads
    every sequence, so that limit suits a cache that lives long.
    """

    def __init__(self, max_bytes: int = 1 << 30, *, max_sequences: int | None = None) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise ValueError(f"max_bytes must be a positive integer, not {max_bytes!r}")
        if max_sequences is not None and (not isinstance(max_sequences, int) or max_sequences < 1):
            raise ValueError(f"max_sequences must be a positive integer or None, not {max_sequences!r}")
        self.max_bytes, self.max_sequences = max_bytes, max_sequences
        self._prefixes: list[Prefix] = []
        """The most recently used last."""
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"PromptCache({len(self._prefixes)} prefixes, {self.size_bytes:,} of {self.max_bytes:,} bytes)"

    @property
    def size_bytes(self) -> int:
        """The memory that the entries take now."""
        return sum(prefix.size_bytes for prefix in self._prefixes)

    def clear(self) -> None:
        """Free every entry."""
        with self._lock:
            self._prefixes = []

    def longest(self, version: ModelVersion, token_ids: npt.NDArray[np.int64]) -> tuple[int, Prefix | None]:
        """The entry that begins with most of these tokens, and with how many."""
        with self._lock:
            own = [
                (shared_length(each.token_ids, token_ids), each) for each in self._prefixes if each.version == version
            ]
            length, found = max(reversed(own), key=lambda entry: entry[0], default=(0, None))
            if not length or found is None:
                return 0, None
            self._prefixes = [*(each for each in self._prefixes if each is not found), found]
            return length, found

    def add(self, prefix: Prefix) -> None:
        """One that is too large is kept as far as it fits."""
        if (count := len(prefix.token_ids) * self.max_bytes // max(prefix.size_bytes, 1)) < len(prefix.token_ids):
            states = [pair and (pair[0][:, :count].clone(), pair[1][:, :count].clone()) for pair in prefix.states]
            prefix = Prefix(prefix.version, prefix.token_ids[:count], states)
        with self._lock:
            if count and not any(_begins(each, prefix) for each in self._prefixes):
                kept = [
                    each for each in self._prefixes if each.version.model() is not None and not _begins(prefix, each)
                ]
                total = prefix.size_bytes + sum(each.size_bytes for each in kept)
                while total > self.max_bytes or len(kept) == self.max_sequences:
                    total -= kept.pop(0).size_bytes
                self._prefixes = [*kept, prefix]

    def keep_only(self, prefixes: Sequence[Prefix | None]) -> None:
        with self._lock:
            self._prefixes = [each for each in self._prefixes if each in prefixes]


def _begins(longer: Prefix, start: Prefix) -> bool:
    is_comparable = longer.version == start.version
    return is_comparable and shared_length(longer.token_ids, start.token_ids) == len(start.token_ids)
