"""Holds something that has threads, connections or worker processes, none of which a forked child can use."""

import os
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from maskwire_proto.caching import single_flight


class Closable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=Closable)


class PerProcess(Generic[Resource]):
    """Makes one resource for each process that asks. A child never touches its parent's, not even to free it."""

    def __init__(self, make: Callable[[], Resource]) -> None:
        self._make = make
        self._by_process: dict[int, Resource] = {}

    def get(self) -> Resource:
        return self._by_process.get(os.getpid()) or single_flight(self, self._add)

    def close(self) -> None:
        """Close this process's resource. A later `get` makes another."""
        if resource := self._by_process.pop(os.getpid(), None):
            resource.close()

    def _add(self) -> Resource:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._make()
        return self._by_process[os.getpid()]
