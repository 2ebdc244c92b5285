"""Spares a batch the start of its prompts: what a cache has, and what they share with each other or with the next ones.

A batch is padded on the left and read in one pass, so all its rows skip the same number of columns. A row whose cached
prefix reaches further reads the surplus again, which costs what its padding would have.
"""

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gen_client.decoding.model.call import Model, padded_inputs, prepare_for_scoring
from gen_client.decoding.model.cost import pass_cost
from gen_client.decoding.model.prompt_cache import ModelVersion, Prefix, PromptCache, shared_length
from gen_client.decoding.model.runner import ModelRunner, Request


class Prefixes:
    """Serves one call. Without a cache of the caller's, it keeps only what the present batch uses."""

    def __init__(self, model: Model, given: PromptCache | None, chunk_size: int | None) -> None:
        self._model, self._chunk_size, self._is_given = model, chunk_size, given is not None
        self._cache = PromptCache(1 << 62) if given is None else given

    @functools.cached_property
    def _version(self) -> ModelVersion:
        return ModelVersion.of(self._model) if self._is_given else ModelVersion(weakref.ref(self._model), 0)

    def preload(self, runner: ModelRunner, prompts: Sequence[Sequence[int]], upcoming: Sequence[Sequence[int]]) -> int:
        """`prompts` are those of the runner's rows, and `upcoming` those of the next batch.

        Returns how many tokens of the first prompt were in the cache already, and are not read again.
        """
        rows = [np.array(prompt, dtype=np.int64) for prompt in prompts]
        found = [self._cache.longest(self._version, row) for row in rows]
        shared = _shared_lengths([*prompts, *upcoming])
        unread = _unread(rows, [length for length, _ in found])
        sharing = _unread(rows, [max(length, own) for (length, _), own in zip(found, shared, strict=False)])
        starts = {tuple(prompt[: len(prompt) - sharing]) for prompt in prompts if len(prompt) > sharing}
        starts = {start for start in starts if not any(other != start == other[: len(start)] for other in starts)}
        # Each start takes a pass of its own, which must cost less than what it spares this batch and the next.
        spared = (unread - sharing) * (len(prompts) + len(upcoming) - len(starts))
        if spared * pass_cost(self._model).each_token > len(starts):
            for start in starts:
                self._read(start)
            found = [self._cache.longest(self._version, row) for row in rows]
        if not self._is_given:
            self._cache.keep_only([prefix for _, prefix in found])
        runner.preload(
            [prefix.states if prefix else None for _, prefix in found], _unread(rows, [each for each, _ in found])
        )
        return max(len(rows[0]) - unread, 0)

    def keep(self, runner: ModelRunner, row: int) -> None:
        """For a row that has ended."""
        if self._is_given:
            token_ids, states = runner.states_of(row)
            self._cache.add(Prefix(self._version, np.array(token_ids, dtype=np.int64), states))

    def _read(self, token_ids: tuple[int, ...]) -> None:
        row = np.array(token_ids, dtype=np.int64)
        length, prefix = self._cache.longest(self._version, row)
        if length < len(row):
            inputs: dict[str, Any] = padded_inputs(self._model, [token_ids], 0) | {
                "prefill_chunk_size": self._chunk_size,
                # The model's own config may say otherwise, and its stop strings would need a tokenizer.
                "use_cache": True,
                "cache_implementation": "dynamic",
                "stop_strings": None,
            }
            runner = ModelRunner(self._model, prepare_for_scoring(self._model, inputs, 0, 1))
            runner.preload([prefix.states if prefix else None], len(row) - length)
            runner.run([Request([], 0)])
            self._cache.add(Prefix(self._version, row, runner.states_of(0)[1]))


def _unread(rows: Sequence[Any], known: Sequence[int]) -> int:
    """The last token is always read, for its logits."""
    return max(1, *(len(row) - length for row, length in zip(rows, known, strict=True)))


def _shared_lengths(prompts: Sequence[Sequence[int]]) -> list[int]:
    """For each prompt, the longest start that it shares with another, which is its neighbour in sorted order."""
    order, lengths = sorted(range(len(prompts)), key=lambda at: tuple(prompts[at])), [0] * len(prompts)
    for one, other in itertools.pairwise(order):
        length = shared_length(np.array(prompts[one]), np.array(prompts[other]))
        lengths[one], lengths[other] = max(lengths[one], length), max(lengths[other], length)
    return lengths
