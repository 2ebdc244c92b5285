"""The thread that makes a client's gRPC calls and changes its connections.

Ctrl-C raises in the caller's thread between any two instructions. In gRPC's Python code, or in ours, that could leave
a lock held or two queues out of step. So a caller only puts a job on a queue, which is one instruction, and waits for
its outcome. Wherever it is interrupted, the job is done whole or not at all.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from maskwire_proto.errors import ServiceUnavailable

T = TypeVar("T")

_LOOK_SECONDS = 0.1


class Outcome(Generic[T]):
    """What another thread will give or raise, once. A waiter may leave at any point, and wait again.

    It stands on a bare lock. Futures and Events are not safe from interrupts, and cost microseconds on each step.
    """

    __slots__ = ("_pending", "done", "failure", "value")
    value: T

    def __init__(self) -> None:
        self.done = False
        self.failure: Exception | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def give(self, value: T) -> None:
        self.value, self.done = value, True
        self._pending.release()

    def fail(self, failure: Exception) -> None:
        self.failure, self.done = failure, True
        self._pending.release()

    def wait(self, seconds: float) -> bool:
        """Only one waiter is woken early."""
        return self.done or self._pending.acquire(timeout=seconds) or self.done

    def result(self) -> T:
        if self.failure is not None:
            raise self.failure
        return self.value


class Errand(Outcome[T]):
    """A job for whichever thread comes to it first, so that nobody waits for a thread that has yet to start."""

    __slots__ = ("_unbegun",)

    def __init__(self, job: Callable[[], T]) -> None:
        super().__init__()
        self._unbegun = [job]

    def run(self) -> None:
        try:
            job = self._unbegun.pop()
        except IndexError:
            return
        _do(job, self)

    def finish(self) -> T:
        self.run()
        while not self.wait(_LOOK_SECONDS):
            pass
        return self.result()


class Keeper:
    """Runs jobs in turn. None may wait for the network."""

    def __init__(self) -> None:
        self.process_id = os.getpid()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Outcome[Any]]] = SimpleQueue()
        self._stopped: Outcome[None] = Outcome()
        self._thread = threading.Thread(target=self._work, name="maskwire-keeper", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], T]) -> Outcome[T]:
        outcome: Outcome[T] = Outcome()
        self._jobs.put((job, outcome))
        return outcome

    def run(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:
            return job()
        outcome = self.post(job)
        while not outcome.wait(0 if self._stopped.done else _LOOK_SECONDS):
            if self._stopped.done:
                raise ServiceUnavailable("the client is closed")
        return outcome.result()

    def stop(self, last_job: Callable[[], None]) -> None:
        """The wait is bounded, as the garbage collector may call this from the keeper itself."""
        self._jobs.put((last_job, self._stopped))
        self._stopped.wait(_LOOK_SECONDS)

    def _work(self) -> None:
        while not self._stopped.done:
            _do(*self._jobs.get())


def _do(job: Callable[[], T], outcome: Outcome[T]) -> None:
    try:
        outcome.give(job())
    except Exception as failure:
        outcome.fail(failure)
