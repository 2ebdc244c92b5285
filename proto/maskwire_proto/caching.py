"""Caches that many threads may share, and that neither Ctrl-C nor `fork` can leave locked or half changed.

Both packages use these in place of locks of their own. A lock that another thread holds during a `fork` stays locked in
the child, so the few that are left are all here, where the child replaces them.
"""

import copy
import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

from cachetools import LRUCache

from maskwire_proto.errors import MaskError

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class _Flight:
    """One build of a value. The callers that arrive during it wait for the lock, and then find its outcome."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.outcome: tuple[Any, MaskError | None] | None = None


_lock = threading.RLock()
"""Guards every Cache. Nobody waits or builds while holding it."""
_flights: dict[Hashable, _Flight] = {}


def single_flight(key: Hashable, build: Callable[[], Value]) -> Value:
    """Call `build`, unless another thread is building under an equal key: then share its value or its MaskError.

    If that thread is interrupted, the next one builds.
    """
    flight = _flights.setdefault(key, _Flight())
    with flight.lock:
        if flight.outcome is None:
            try:
                try:
                    value = build()
                finally:
                    _flights.pop(key, None)  # Before there is an outcome, so that no later caller gets an old one.
            except MaskError as error:
                flight.outcome = None, copy.copy(error)
                raise
            flight.outcome = value, None
    value, failure = flight.outcome
    if failure is not None:
        raise copy.copy(failure)
    return value


class Cache(Generic[Key, Value]):
    """Keeps the most recently used values within a size in bytes. A value must not be None."""

    def __init__(self, max_bytes: int, size_of: Callable[[Value], int]) -> None:
        self._max_bytes = max_bytes
        self._size_of = size_of
        self._entries: LRUCache[Key, Value] | None = None

    def get(self, key: Key) -> Value | None:
        with _lock:
            return None if self._entries is None else self._entries.get(key)

    def put(self, key: Key, value: Value) -> None:
        if self._size_of(value) > self._max_bytes:
            return
        with _lock:
            # The entries are taken out while they change, so an interrupt or a fork loses them and does not tear them.
            entries, self._entries = self._entries or LRUCache(self._max_bytes, self._size_of), None
            entries[key] = value
            self._entries = entries

    def get_or_build(self, key: Key, build: Callable[[Key], Value]) -> Value:
        """Threads that ask for one key together build its value once."""
        found = self.get(key)
        return found if found is not None else single_flight((self, key), functools.partial(self._fill, key, build))

    def clear(self) -> None:
        with _lock:
            self._entries = None

    def _fill(self, key: Key, build: Callable[[Key], Value]) -> Value:
        if (value := self.get(key)) is None:  # Another thread's build may have ended since the first look.
            self.put(key, value := build(key))
        return value


def _replace_locks() -> None:
    global _lock
    _lock = threading.RLock()
    _flights.clear()
    if sys.version_info < (3, 12):  # Until then, each cached_property computes under a lock that its class holds.
        ours = [module for name, module in sys.modules.items() if name.startswith(("gen_client.", "mask_service."))]
        for kind in {member for module in ours for member in vars(module).values() if isinstance(member, type)}:
            for attribute in vars(kind).values():
                if type(attribute) is functools.cached_property:
                    cast(Any, attribute).lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_locks)
