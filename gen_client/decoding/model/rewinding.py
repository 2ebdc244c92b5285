"""Three ways to take tokens back out of a model's caches.

Only a cache of plain attention layers can be cropped. A sliding window has dropped what it would need, and a recurrent
state cannot be run backwards, so those go back to an earlier copy, or to the start, and the tokens are fed again.
"""

import copy
from typing import Any, Protocol

from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer, StaticCache

from gen_client.decoding.model.call import Model
from gen_client.decoding.model.quirks import has_state_in_modules

Caches = dict[str, Any]
"""By the name of the model's argument."""

_TOKENS_BETWEEN_SNAPSHOTS = 32


class Rewinding(Protocol):
    """Lengths count the cache's columns, the prompt's included."""

    def remember(self, caches: Caches, length: int, floor: int) -> None:
        """Called between passes. No rewind is expected to go below `floor`."""

    def rewound(self, caches: Caches, length: int, target: int) -> tuple[Caches, int]:
        """The caches and their length, which is `target` or less."""

    def forget(self) -> None:
        """The caches were replaced or rearranged, so nothing that was remembered fits them."""


def layers_of(caches: Caches) -> list[Any]:
    usual = (cache for cache in caches.values() if isinstance(cache, Cache))
    return [layer for cache in usual for layer in getattr(cache, "self_attention_cache", cache).layers]


def rewinding_for(model: Model, caches: Caches, *, uses_cache: bool, is_expected: bool) -> Rewinding:
    """For empty caches. `is_expected` says that rewinds are likely enough to pay for snapshots from the start."""
    if uses_cache and has_state_in_modules(model):
        return Restart(caches)
    if not uses_cache or {type(layer) for layer in layers_of(caches)} == {DynamicLayer}:
        return Crop()
    return Snapshots(caches, is_expected)


class Crop:
    def remember(self, caches: Caches, length: int, floor: int) -> None:
        pass

    def rewound(self, caches: Caches, length: int, target: int) -> tuple[Caches, int]:
        for cache in caches.values():
            cache.crop(target - length)
        return caches, target

    def forget(self) -> None:
        pass


class Restart:
    def __init__(self, empty: Caches) -> None:
        # A static cache may have all its memory already, and is emptied in place.
        self._empty = {name: copy.deepcopy(cache) for name, cache in empty.items() if not _is_static(cache)}

    def remember(self, caches: Caches, length: int, floor: int) -> None:
        pass

    def rewound(self, caches: Caches, length: int, target: int) -> tuple[Caches, int]:
        static = {name: cache for name, cache in caches.items() if _is_static(cache)}
        for cache in static.values():
            cache.reset()
        return static | copy.deepcopy(self._empty), 0

    def forget(self) -> None:
        pass


def _is_static(cache: Any) -> bool:
    return isinstance(getattr(cache, "self_attention_cache", cache), StaticCache)


class Snapshots:
    """Snapshots cost memory, so unless rewinds are expected, the first one restarts and only then are any taken."""

    def __init__(self, empty: Caches, is_expected: bool) -> None:
        self._restart = Restart(empty)
        self._is_expected = is_expected
        self._snapshots: list[_Snapshot] = []

    def remember(self, caches: Caches, length: int, floor: int) -> None:
        snapshots = self._snapshots
        while len(snapshots) > 1 and snapshots[1].length <= floor:
            del snapshots[0]
        is_due = not snapshots or length >= snapshots[-1].length + _TOKENS_BETWEEN_SNAPSHOTS
        if self._is_expected and length and is_due:
            snapshots.append(_Snapshot(caches, length))

    def rewound(self, caches: Caches, length: int, target: int) -> tuple[Caches, int]:
        self._is_expected = True
        self._snapshots = [snapshot for snapshot in self._snapshots if snapshot.length <= target]
        if not self._snapshots:
            return self._restart.rewound(caches, length, target)
        return self._snapshots[-1].restored(), self._snapshots[-1].length

    def forget(self) -> None:
        self._snapshots = []


class _Snapshot:
    """The caches as they stood. A layer that can be cropped is shared with them, and not copied."""

    def __init__(self, caches: Caches, length: int) -> None:
        self.length = length
        self._shared = [(layer, layer.get_seq_length()) for layer in layers_of(caches) if type(layer) is DynamicLayer]
        self._caches = self._copied(caches)

    def restored(self) -> Caches:
        for layer, length in self._shared:
            layer.crop(length - layer.get_seq_length())
        return self._copied(self._caches)

    def _copied(self, caches: Caches) -> Caches:
        done: dict[int, Any] = {id(layer): layer for layer, _ in self._shared}
        for layer in layers_of(caches):
            # A window is a view, and deepcopy would take all that lies behind it.
            if type(layer) is DynamicSlidingWindowLayer and layer.is_initialized:
                done |= {id(tensor): tensor.clone() for tensor in (layer.keys, layer.values) if tensor is not None}
        return copy.deepcopy(caches, done)
