"""Repeatable sampling that leaves torch's global generators as they were."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch


class Seeds:
    """Each sequence has a generator of its own, so what it samples does not depend on its batch."""

    def __init__(self, seed: int | None) -> None:
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise ValueError(f"seed must be an integer that is not negative, not {seed!r}")
        self._sequence = None if seed is None else np.random.SeedSequence(seed)

    def skip(self, count: int) -> None:
        if (old := self._sequence) is not None:
            self._sequence = np.random.SeedSequence(old.entropy, n_children_spawned=old.n_children_spawned + count)

    def next_generator(self, device: torch.device) -> torch.Generator | None:
        if self._sequence is None:
            return None
        return torch.Generator(device).manual_seed(int(self._sequence.spawn(1)[0].generate_state(1, np.uint64)[0]))

    @contextlib.contextmanager
    def as_global(self, device: torch.device) -> Iterator[None]:
        """For transformers' own loops, which take no generator."""
        if (generator := self.next_generator(device)) is None:
            yield
            return
        is_cpu = device.type == "cpu"
        with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
            if is_cpu:
                torch.set_rng_state(generator.get_state())
            else:
                torch.get_device_module(device).set_rng_state(generator.get_state(), device)
            yield
