"""The thread that starts a client's gRPC calls and changes its connections.

Ctrl-C raises in the caller's thread between any two instructions. In gRPC's Python code, or in ours, that could leave
a lock held or two queues out of step. So a caller only puts a job on a queue, which is one instruction, and waits for
its future. Wherever the caller is interrupted, the job is done whole or not at all.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from maskwire_proto.errors import ServiceUnavailable

T = TypeVar("T")

_POLL_SECONDS = 0.1


class Future(Generic[T]):
    """A value or an exception that another thread will set, once. A waiter may leave at any point, and wait again.

    It stands on a bare lock, because the standard library's futures and events are not safe from interrupts, and cost
    microseconds on each step.
    """

    __slots__ = ("_pending", "done", "exception", "value")
    value: T

    def __init__(self) -> None:
        self.done = False
        self.exception: Exception | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def set_result(self, value: T) -> None:
        self.value, self.done = value, True
        self._pending.release()

    def set_exception(self, exception: Exception) -> None:
        self.exception, self.done = exception, True
        self._pending.release()

    def run(self, job: Callable[[], T]) -> None:
        try:
            self.set_result(job())
        except Exception as exception:
            self.set_exception(exception)

    def wait(self, seconds: float) -> bool:
        """Return whether it is done. Of several waiters, only one is woken before its time is up."""
        return self.done or self._pending.acquire(timeout=seconds) or self.done

    def result(self) -> T:
        if self.exception is not None:
            raise self.exception
        return self.value


def in_background(job: Callable[[], T]) -> Future[T]:
    """Give a thread of its own to a job that blocks, such as reading a stream or resolving a name."""
    future: Future[T] = Future()
    threading.Thread(target=future.run, args=(job,), name="maskwire-blocking", daemon=True).start()
    return future


class IoThread:
    """Runs jobs in turn. A job must not wait for the network, or it would hold up every caller."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(target=self._work, name="maskwire-io", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def run(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is self._thread:
            return job()
        future = self.post(job)
        while not future.wait(0 if self._stopped.done else _POLL_SECONDS):
            if self._stopped.done:
                raise ServiceUnavailable("the client is closed")
        return future.result()

    def stop(self, last_job: Callable[[], None]) -> None:
        """The wait is bounded, because the garbage collector may call this on the I/O thread itself."""
        self._jobs.put((self._stopped, last_job))
        self._stopped.wait(_POLL_SECONDS)

    def _work(self) -> None:
        while not self._stopped.done:
            Future.run(*self._jobs.get())
