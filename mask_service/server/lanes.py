"""Runs the engine for each call on a thread of its own, so that one call's cost is never another's wait.

The event loop waits a moment for a task, which is cheaper than coming back for it. One that takes longer goes on while
the loop serves others, and the longer it takes, the further it falls behind them.
"""

import asyncio
import itertools
import socket
import struct
from collections.abc import Callable
from typing import Any

from mask_service import _engine
from mask_service.server import metrics
from mask_service.server.priority import put_behind_steps

_PATIENCE_MICROSECONDS = 400
# After each of these waits in seconds, a task's thread gets this niceness.
_DEMOTIONS = ((0.002, 5), (0.03, 12))
_TICKET = struct.Struct("=I")


class Lanes:
    def __init__(self, budget: _engine.CacheBudget) -> None:
        self._budget = budget
        self._untidy = asyncio.Event()
        self._endings: dict[int, asyncio.Future[None]] = {}
        self._tickets = itertools.count()
        self._reader, writer = socket.socketpair()
        self._descriptor = writer.detach()  # Never closed, since a thread may outlive everything here.
        asyncio.get_running_loop().add_reader(self._reader, self._hear_endings)

    async def tidy_forever(self) -> None:
        """Evicting takes milliseconds, which no step should wait for."""
        while await self._untidy.wait():
            self._untidy.clear()
            await asyncio.to_thread(self._budget.tidy)

    def new_worker(self) -> tuple[_engine.Worker, int]:
        ticket = next(self._tickets) % (1 << 32)
        return _engine.Worker(self._descriptor, ticket, _PATIENCE_MICROSECONDS), ticket

    def note_work(self) -> None:
        if self._budget.is_untidy:
            self._untidy.set()

    async def wait(self, worker: _engine.Worker, ticket: int) -> bool:
        """Wait for the worker's task to end, and say whether its thread was demoted."""
        ending = self._endings[ticket] = asyncio.get_running_loop().create_future()
        demoted = False
        try:
            for seconds, niceness in _DEMOTIONS:
                if (await asyncio.wait([ending], timeout=seconds))[0] or not worker.thread_id:
                    break
                put_behind_steps(worker.thread_id, niceness)
                demoted = True
            await ending
        except asyncio.CancelledError:
            worker.close()
            raise
        finally:
            del self._endings[ticket]
        return demoted

    def _hear_endings(self) -> None:
        for (ticket,) in _TICKET.iter_unpack(self._reader.recv(1024 * _TICKET.size)):
            if (ending := self._endings.get(ticket)) and not ending.done():
                ending.set_result(None)


class Lane:
    """One call's tasks, one at a time. After a cancellation it takes no more."""

    def __init__(self, lanes: Lanes, lifetime: asyncio.Timeout | None = None) -> None:
        self._lanes = lanes
        self._lifetime = lifetime
        self._worker: tuple[_engine.Worker, int] | None = None

    async def run(self, start: Callable[..., bool], *arguments: Any) -> Any:
        """`start` is a method of Worker."""
        worker, ticket = self._worker = self._worker or self._lanes.new_worker()
        if not start(worker, *arguments):
            await self._wait(worker, ticket)
        self._lanes.note_work()
        return worker.result()

    async def _wait(self, worker: _engine.Worker, ticket: int) -> None:
        # The stream lasts for the answer, or a task that is slower than a stream is long would never end.
        lifetime = self._lifetime
        due = lifetime.when() if lifetime and not lifetime.expired() else None
        if lifetime and due:
            lifetime.reschedule(None)
        if await self._lanes.wait(worker, ticket):
            metrics.SLOW_TASKS.inc()
            self._worker = None
        if lifetime and due and lifetime.when() is None:
            lifetime.reschedule(max(due, asyncio.get_running_loop().time() + 0.1))
