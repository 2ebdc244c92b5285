"""Reads many continuations of a row in one forward pass.

The nodes of their trie are fed side by side. Each has the position of its depth, and attends only to the row's cache
and to its own ancestors, so it gets the logits that it would get alone (Miao et al., "SpecInfer", 2024).
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from gen_client.decoding.model.call import Model

Path = tuple[int, ...]
"""The tokens from the trie's root to a node."""


@torch.no_grad()
def logits_after_paths(
    model: Model, cache: Any, rows: list[int], visible: torch.Tensor, paths: Sequence[Sequence[Path]]
) -> list[torch.Tensor]:
    """For each of these rows of the cache, [path, token]. `visible` says which of its columns the paths follow."""
    # The paths come first and their other ancestors after them, so that their logits need no copy.
    tries = [list(dict.fromkeys([*own, *(path[:end] for path in own for end in range(1, len(path)))])) for own in paths]
    size = max(map(len, tries))
    ids, depths = torch.zeros((2, len(rows), size), dtype=torch.long)
    sees = torch.eye(size, dtype=torch.bool).repeat(len(rows), 1, 1)
    places = [{node: at for at, node in enumerate(trie)} for trie in tries]
    for row, place in enumerate(places):
        ids[row, : len(place)] = torch.tensor([node[-1] for node in place])
        depths[row, : len(place)] = torch.tensor([len(node) - 1 for node in place])
        for node, at in place.items():
            sees[row, at, [place[node[:end]] for end in range(1, len(node))]] = True
    device = visible.device
    attends = torch.cat([visible[:, None].expand(-1, size, -1), sees.to(device)], dim=2)
    bias = torch.zeros_like(attends, dtype=model.dtype).masked_fill(~attends, torch.finfo(model.dtype).min)
    logits = model(
        input_ids=ids.to(device),
        attention_mask=bias[:, None],
        position_ids=visible.sum(dim=1, keepdim=True) + depths.to(device),
        cache=_rows_of(cache, rows),
        use_cache=True,
        return_dict=True,
    ).logits
    return [each[: len(own)] for each, own in zip(logits, paths, strict=True)]


def _rows_of(cache: Any, rows: list[int]) -> Any:
    """A cache of its own, so that the nodes never enter the batch's."""
    selected = copy.copy(cache)
    selected.layers = list(map(copy.copy, cache.layers))
    selected.batch_select_indices(torch.tensor(rows))
    return selected
