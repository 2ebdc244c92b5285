"""Runs compiles in warm worker processes, so that no guide can slow, starve or crash the steps.

The service and an embedded client with `compile_workers` both use this pool. For each worker process, one thread
takes jobs from a queue. A caller only adds to that queue, so an interrupt in the caller cannot harm the pool.

Slow compiles may hold at most half of the workers. One more is stopped as soon as it proves slow, and starts again when
its turn comes.
"""

import contextlib
import logging
import os
import select
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import psutil

from mask_service.limits import Limits
from mask_service.server import compile_worker
from mask_service.server.compile_worker import HEADER, Flags
from mask_service.server.logs import describe, log
from maskwire_proto import rpc
from maskwire_proto.errors import MaskError
from maskwire_proto.v1.mask_service_pb2 import Error

# Nearly all guides compile well within this much processor time.
_QUICK_SECONDS = 0.5
_WATCH_SECONDS = 0.1
_WAIT_BEFORE_GROWING_SECONDS = 0.25
# A compile that gets less than this share of a core is given up, for another replica or a quieter time.
_LEAST_CORE_SHARE = 1 / 3
_LEAST_PATIENCE_SECONDS = 30.0


@dataclass(eq=False)
class CompileJob:
    guide: bytes
    """A serialized Guide."""
    deliver: Callable[[bytes | Error], object]
    """Gets the program or the refusal, on one of the pool's threads."""
    has_begun: bool = False
    is_cancelled: bool = False
    """Setting this ends the compile, and kills its worker."""


class PoolEvents:
    """A pool tells these of its work, on its own threads. The service overrides them for priorities and metrics."""

    def worker_started(self, process_id: int) -> None:
        pass

    def worker_replaced(self) -> None:
        pass

    def compile_ended(self, seconds: float) -> None:
        pass


class _Postponed(Exception):
    """The job is slow, and must wait for a place among the slow ones."""


class _WorkerProcess:
    def __init__(self, limits: Limits) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                compile_worker.command(limits),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=os.environ | compile_worker.VARIABLES,
                process_group=0,  # Ctrl-C is for the pool's owner. A worker ends when its input does.
            )
        self._replies = self.socket.makefile("rb")
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)

    def await_start(self) -> None:
        try:
            self.reply()
        except (EOFError, OSError):
            self.end()
            raise OSError("a compile worker ended as it started") from None

    def has_replied(self, within_seconds: float) -> bool:
        return bool(self._poll.poll(1000 * within_seconds))

    def reply(self) -> tuple[Flags, bytes]:
        """Raises EOFError or ConnectionError if the process has ended."""
        flags, size = HEADER.unpack(self._read(HEADER.size))
        return Flags(flags), self._read(size)

    def processor_seconds(self) -> float:
        with contextlib.suppress(psutil.NoSuchProcess):
            return float(sum(psutil.Process(self.process.pid).cpu_times()[:2]))
        return 0.0

    def end(self) -> None:
        with self.socket, self._replies:
            self.process.kill()
            self.process.wait()

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            raise EOFError
        return data


class CompilePool:
    """Thread-safe. It is made once `warm` workers are ready, and `compile` adds more, up to `size`, as needed."""

    def __init__(self, size: int, warm: int, limits: Limits, events: PoolEvents | None = None) -> None:
        self._limits = limits
        self._events = events or PoolEvents()
        self._patience_seconds = max(_LEAST_PATIENCE_SECONDS, limits.max_compile_seconds / _LEAST_CORE_SHARE)
        self._max_slow_jobs = max(1, size // 2)
        self._jobs: SimpleQueue[CompileJob | None] = SimpleQueue()
        self._unstarted = [
            threading.Thread(target=self._serve, name="maskwire-compile", daemon=True) for _ in range(size)
        ]
        self._threads = self._unstarted.copy()
        self._idle: list[_WorkerProcess] = []  # One for each thread that waits for a job.
        self._is_closed = False
        self._lock = threading.Lock()  # Guards the two below. Only the pool's threads take it.
        self._slow_jobs: set[CompileJob] = set()
        self._postponed: deque[CompileJob] = deque()
        self._warm = [self._new_worker() for _ in range(min(warm, size))]
        for worker in self._warm:
            worker.await_start()
        for _ in range(len(self._warm)):
            self._grow()

    def submit(self, job: CompileJob) -> None:
        self._jobs.put(job)

    def compile(self, guide: bytes) -> bytes:
        """Wait, without the GIL, for the program of a serialized Guide."""
        outcomes: SimpleQueue[bytes | Error] = SimpleQueue()
        job = CompileJob(guide, outcomes.put)
        try:
            self.submit(job)
            while not self._is_closed:
                try:
                    outcome = outcomes.get(timeout=_WAIT_BEFORE_GROWING_SECONDS)
                except Empty:
                    if not job.has_begun:
                        self._grow()
                    continue
                if isinstance(outcome, bytes):
                    return outcome
                is_the_guides_fault = outcome.kind in (Error.BAD_GUIDE, Error.GUIDE_TOO_LARGE)
                raise rpc.to_exception(outcome) if is_the_guides_fault else MaskError(outcome.reason)
        finally:
            job.is_cancelled = True
        raise MaskError("the client was closed during the compile")

    def close(self) -> None:
        self._is_closed = True
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            # The garbage collector may close the pool from one of its own threads.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()
        while self._warm:  # No thread had taken these yet.
            self._warm.pop().end()

    def _grow(self) -> None:
        with contextlib.suppress(IndexError):
            self._unstarted.pop().start()

    def _new_worker(self) -> _WorkerProcess:
        worker = _WorkerProcess(self._limits)
        self._events.worker_started(worker.process.pid)
        return worker

    def _serve(self) -> None:
        while not self._is_closed:
            try:
                worker = self._warm.pop()
            except IndexError:
                try:
                    (worker := self._new_worker()).await_start()
                except OSError as error:
                    log(logging.ERROR, "compile_worker_not_started", error=describe(error))
                    self._refuse_a_job_and_pause()
                    continue
            while True:
                # The worker that became idle last takes the job, so that one worker's caches stay warm.
                self._idle.append(worker)
                job, worker = self._jobs.get(), self._idle.pop()
                if not (job and self._run(worker, job)):
                    break
            worker.end()
            if not self._is_closed:
                self._events.worker_replaced()

    def _refuse_a_job_and_pause(self) -> None:
        """Callers must not wait for good while no worker can start."""
        time.sleep(1)
        with contextlib.suppress(Empty):
            if job := self._jobs.get_nowait():
                job.deliver(Error(kind=Error.OVERLOADED, reason="no compile worker could be started"))
                self._leave_slow_lane(job)

    def _run(self, worker: _WorkerProcess, job: CompileJob) -> bool:
        """Return whether the worker can take another job."""
        if worker.process.poll() is not None:
            self._jobs.put(job)
            return False
        if job.is_cancelled:
            self._leave_slow_lane(job)
            return True
        job.has_begun, started, flags = True, time.monotonic(), Flags.LAST
        try:
            worker.socket.sendall(HEADER.pack(0, len(job.guide)) + job.guide)
            if self._watch(worker, job, started + self._patience_seconds):
                flags, reply = worker.reply()
                job.deliver(Error.FromString(reply) if Flags.ERROR in flags else reply)
        except _Postponed:
            return False
        except TimeoutError:
            job.deliver(Error(kind=Error.OVERLOADED, reason="the machine is too busy to finish the compile"))
        except (EOFError, ConnectionError):
            job.deliver(compile_worker.cause_of_death(worker.process.wait(), self._limits))
        self._events.compile_ended(time.monotonic() - started)
        self._leave_slow_lane(job)
        return Flags.LAST not in flags

    def _watch(self, worker: _WorkerProcess, job: CompileJob, deadline: float) -> bool:
        """Wait for the worker's reply. False if the job is cancelled first."""
        slow_from = None
        while not worker.has_replied(_WATCH_SECONDS):
            if job.is_cancelled or self._is_closed:
                return False
            if time.monotonic() > deadline:
                raise TimeoutError
            # By the worker's own clock, or a busy machine would have ordinary compiles killed and started again.
            used = worker.processor_seconds()
            slow_from = slow_from or used + _QUICK_SECONDS - _WATCH_SECONDS
            if used > slow_from:
                self._enter_slow_lane(job)
        return True

    def _enter_slow_lane(self, job: CompileJob) -> None:
        with self._lock:
            if job not in self._slow_jobs and len(self._slow_jobs) >= self._max_slow_jobs:
                self._postponed.append(job)
                raise _Postponed
            self._slow_jobs.add(job)

    def _leave_slow_lane(self, job: CompileJob) -> None:
        """If the job had a place in the lane, the first postponed job gets it."""
        with self._lock:
            if job in self._slow_jobs:
                self._slow_jobs.remove(job)
                if self._postponed:
                    self._slow_jobs.add(successor := self._postponed.popleft())
                    self._jobs.put(successor)
