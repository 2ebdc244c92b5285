"""Runs the engine on threads of its own, so that one call's cost is never another's wait.

The event loop waits a moment for a task, which is cheaper than coming back for it. One that takes longer keeps its
thread while the loop serves others on another, and the longer it takes, the further it falls behind them.
"""

import asyncio
import itertools
import socket
import struct
import sys
import time
from collections.abc import Callable
from types import CoroutineType
from typing import Any

from mask_service import _engine
from mask_service.server import metrics
from mask_service.server.priority import put_behind_steps, thread_seconds

_PATIENCE_MICROSECONDS = 400
# After each of these seconds of processor time, a task's thread gets this niceness. By the clock, a short task that a
# busy machine had kept waiting would be put behind all the long ones.
_DEMOTIONS = ((0.002, 5), (0.03, 12))
_LONGEST_PAUSE_SECONDS = 0.05
_MAX_IDLE_THREADS = 4
_TICKET = struct.Struct("=I")


async def _demote_while_running(worker: _engine.Worker, ending: asyncio.Future[None]) -> bool:
    """Says whether the task ran long enough to be demoted."""
    pause = _DEMOTIONS[0][0]
    while not (thread := worker.thread_id):  # It has not had a turn yet.
        await asyncio.wait([ending], timeout=pause)
    began, is_demoted = thread_seconds(thread), False
    for seconds, niceness in _DEMOTIONS:
        while not ending.done() and thread_seconds(thread) - began < seconds:
            await asyncio.wait([ending], timeout=pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
        if ending.done():
            break
        put_behind_steps(thread, niceness)
        is_demoted = True
    return is_demoted


class EngineThreads:
    def __init__(self, budget: _engine.CacheBudget) -> None:
        self._budget = budget
        self._untidy = asyncio.Event()
        self._idle: list[tuple[_engine.Worker, int]] = []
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

    def start(self, method: Callable[..., bool], *arguments: Any) -> Any:
        """Calls a method of Worker. Returns its result, or a coroutine for that if the task has not ended yet.

        Cancelling the coroutine stops the task, whose arguments must not be used again.
        """
        worker, ticket = self._idle.pop() if self._idle else self._new_worker()
        return self._result(worker, ticket) if method(worker, *arguments) else self._later_result(worker, ticket)

    async def run(self, method: Callable[..., bool], *arguments: Any) -> Any:
        result = self.start(method, *arguments)
        return await result if isinstance(result, CoroutineType) else result

    def _result(self, worker: _engine.Worker, ticket: int, is_demoted: bool = False) -> Any:
        if not is_demoted and len(self._idle) < _MAX_IDLE_THREADS:
            self._idle.append((worker, ticket))
        if self._budget.is_untidy:
            self._untidy.set()
        return worker.result()

    def _new_worker(self) -> tuple[_engine.Worker, int]:
        ticket = next(self._tickets) % (1 << 32)
        return _engine.Worker(self._descriptor, ticket, _PATIENCE_MICROSECONDS), ticket

    async def _later_result(self, worker: _engine.Worker, ticket: int) -> Any:
        ending = self._endings[ticket] = asyncio.get_running_loop().create_future()
        started = time.monotonic()
        try:
            is_demoted = sys.platform == "linux" and await _demote_while_running(worker, ending)
            await ending
        except asyncio.CancelledError:
            worker.close()
            raise
        finally:
            del self._endings[ticket]
        if time.monotonic() - started > _DEMOTIONS[0][0]:
            metrics.SLOW_TASKS.inc()
        return self._result(worker, ticket, is_demoted)

    def _hear_endings(self) -> None:
        for (ticket,) in _TICKET.iter_unpack(self._reader.recv(1024 * _TICKET.size)):
            if (ending := self._endings.get(ticket)) and not ending.done():
                ending.set_result(None)
