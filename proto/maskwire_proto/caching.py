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


def _holding(lock: "threading.RLock", call: Callable[..., Value], *arguments: Any) -> Value:
    """In Python 3.14, an interrupt just after `with` has taken a lock leaves it held."""
    try:
        lock.acquire()
        return call(*arguments)
    finally:
        try:  # noqa: SIM105  Any call before the release could be interrupted too.
            lock.release()
        except RuntimeError:
            pass  # The interrupt came while it waited.


def single_flight(key: Hashable, build: Callable[[], Value]) -> Value:
    """Call `build`, unless another thread is building under an equal key: then share its value or its MaskError.

    If that thread is interrupted, the next one builds.
    """
    flight = _flights.setdefault(key, _Flight())

    def outcome() -> tuple[Value, MaskError | None]:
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
        return flight.outcome

    value, failure = _holding(flight.lock, outcome)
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
        return _holding(_lock, self._get, key)

    def put(self, key: Key, value: Value) -> None:
        if self._size_of(value) <= self._max_bytes:
            _holding(_lock, self._put, key, value)

    def get_or_build(self, key: Key, build: Callable[[Key], Value]) -> Value:
        """Threads that ask for one key together build its value once."""
        found = self.get(key)
        return found if found is not None else single_flight((self, key), functools.partial(self._fill, key, build))

    def clear(self) -> None:
        _holding(_lock, setattr, self, "_entries", None)

    def _get(self, key: Key) -> Value | None:
        return None if self._entries is None else self._entries.get(key)

    def _put(self, key: Key, value: Value) -> None:
        # The entries are taken out while they change, so an interrupt or a fork loses them and does not tear them.
        entries, self._entries = self._entries or LRUCache(self._max_bytes, self._size_of), None
        entries[key] = value
        self._entries = entries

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
