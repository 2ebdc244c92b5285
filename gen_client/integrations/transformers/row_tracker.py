"""Keeps one follower in step with each row of `input_ids`, however the decoding mode moves the rows.

A row's index and the number of calls say nothing. Beam search permutes and copies rows, and assisted decoding goes
back and forth (lengths 3, 4, 5, 3, 4, ...). So each row is compared with what was seen last, and its follower is
forked, rewound and advanced to fit.
"""

from collections.abc import Callable
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import numpy.typing as npt
import torch

from gen_client._kernels import common_lengths

TokenRows = npt.NDArray[np.int64]


class Follower(Protocol):
    def take(self, token_id: int) -> None: ...

    def rewind(self, count: int) -> None:
        """Keep the first `count` new tokens at most."""

    def fork(self) -> Self: ...


F = TypeVar("F", bound=Follower)


class RowTracker(Generic[F]):
    """`start(group)` makes a follower for a row of that group. The groups are equal runs of adjacent rows."""

    def __init__(self, start: Callable[[int], F], groups: int, prompts: torch.Tensor) -> None:
        rows, self.prompt_length = prompts.shape
        if rows % groups:
            raise ValueError(f"{groups} guides do not fit a batch of {rows} rows: give one, or one for each prompt")
        self._group_size = rows // groups
        self.followers = [start(row // self._group_size) for row in range(rows)]
        # The first `_length` columns of `_seen` are the ids that the followers stand at.
        self._seen: TokenRows = prompts.cpu().numpy().astype(np.int64, order="C")
        self._length = self.prompt_length
        self._seen_on_device: torch.Tensor | None = None

    def follow(self, input_ids: torch.Tensor) -> bool:
        """Bring the followers to these ids. Return False, and change nothing, if they belong to other prompts."""
        rows, length = input_ids.shape
        if rows != len(self.followers) or length < self.prompt_length:
            return False
        if input_ids.is_cpu:
            return self._follow_rows(input_ids.numpy())
        appended = self._read_appended(input_ids)
        if appended is not None:
            self._append(appended)
        elif not self._follow_rows(input_ids.cpu().numpy()):
            return False
        self._seen_on_device = input_ids.clone()
        return True

    def _read_appended(self, input_ids: torch.Tensor) -> TokenRows | None:
        """The new columns, if nothing else changed. The old ones are compared on the device, for one small read."""
        seen = self._seen_on_device
        if seen is None or seen.device != input_ids.device or input_ids.shape[1] < self._length:
            return None
        unchanged = (input_ids[:, : self._length] == seen).all(dim=1, keepdim=True)
        read: TokenRows = torch.cat([unchanged, input_ids[:, self._length :]], dim=1).cpu().numpy()
        return read[:, 1:] if read[:, 0].all() else None

    def _follow_rows(self, ids: TokenRows) -> bool:
        if ids.strides[1] != ids.itemsize:
            ids = np.ascontiguousarray(ids)
        shared = common_lengths(ids, self._seen[:, : self._length])
        kept = min(shared)
        if kept < self.prompt_length:
            return False
        if kept < self._length:
            self._regroup(ids, shared)
        self._append(ids[:, self._length :])
        return True

    def _regroup(self, ids: TokenRows, shared: list[int]) -> None:
        """Bring the followers to the columns of `ids` that were seen before, some of which have changed."""
        length = min(self._length, ids.shape[1])
        parents = {(row // self._group_size, seen[:length].tobytes()): row for row, seen in enumerate(self._seen)}
        followers = list(self.followers)
        for row, count in enumerate(shared):
            parent = parents.get((row // self._group_size, ids[row, :length].tobytes())) if count < length else None
            if parent is not None:
                followers[row], shared[row] = self.followers[parent].fork(), length
        for row, (follower, count) in enumerate(zip(followers, shared, strict=True)):
            follower.rewind(count - self.prompt_length)
            for token_id in ids[row, count:length].tolist():
                follower.take(token_id)
        self.followers = followers
        self._seen[:, :length] = ids[:, :length]
        self._length = length

    def _append(self, columns: TokenRows) -> None:
        end = self._length + columns.shape[1]
        if end > self._seen.shape[1]:
            self._seen = np.pad(self._seen, ((0, 0), (0, end + 64)))
        self._seen[:, self._length : end] = columns
        self._length = end
        for follower, token_ids in zip(self.followers, columns.tolist(), strict=True):
            for token_id in token_ids:
                follower.take(token_id)
