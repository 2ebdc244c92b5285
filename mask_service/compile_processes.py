"""The service's compile workers for a caller with threads: one that waits here does not hold the GIL."""

import contextlib
import os
import queue
import subprocess
import threading
import weakref

from mask_service.limits import Limits
from mask_service.server import compile_worker
from mask_service.server.compile_worker import HEADER, Flags
from maskwire_proto import rpc
from maskwire_proto.errors import MaskError
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import Error

# One more than ordinary guides need, so that the first heavy one keeps none of them waiting.
_STARTED_AT_ONCE = 2
_WAIT_BEFORE_GROWING_SECONDS = 0.25

_Process = subprocess.Popen[bytes]


class CompileProcesses:
    """Grows to `size` workers while all are busy. Thread-safe."""

    def __init__(self, size: int, limits: Limits) -> None:
        self._limits = limits
        self._places = threading.Semaphore(size)
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        self._workers: set[_Process] = set()
        weakref.finalize(self, _end_all, self._workers)
        for worker in [self._start() for _ in range(min(size, _STARTED_AT_ONCE)) if self._places.acquire()]:
            self._await_start(worker)

    def compile(self, guide: guide_pb2.Guide) -> bytes:
        request = guide.SerializeToString()
        worker = self._take()
        assert worker.stdin is not None
        flags = Flags.LAST
        try:
            worker.stdin.write(HEADER.pack(0, len(request)) + request)
            worker.stdin.flush()
            flags, reply = _read_reply(worker)
        except (BrokenPipeError, EOFError):
            raise _exception(compile_worker.cause_of_death(worker.wait(), self._limits)) from None
        finally:
            if Flags.LAST in flags:
                self._retire(worker)
            else:
                self._idle.put(worker)
        if Flags.ERROR in flags:
            raise _exception(Error.FromString(reply))
        return reply

    def close(self) -> None:
        _end_all(self._workers)

    def _take(self) -> _Process:
        while True:
            try:
                worker = self._idle.get(timeout=_WAIT_BEFORE_GROWING_SECONDS)
            except queue.Empty:
                if self._places.acquire(blocking=False):
                    self._await_start(self._start())
                continue
            if worker.poll() is None:
                return worker
            self._retire(worker)

    def _start(self) -> _Process:
        try:
            worker = subprocess.Popen(
                compile_worker.command(self._limits),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | compile_worker.VARIABLES,
                process_group=0,  # Ctrl-C is for the caller. A worker ends with its input.
            )
        except OSError:
            self._places.release()
            raise
        self._workers.add(worker)
        return worker

    def _await_start(self, worker: _Process) -> None:
        try:
            _read_reply(worker)
        except EOFError:
            self._retire(worker)
            raise MaskError("a compile worker ended as it started; it needs psutil") from None
        self._idle.put(worker)

    def _retire(self, worker: _Process) -> None:
        _end(worker)
        self._workers.discard(worker)
        self._places.release()


def _read_reply(worker: _Process) -> tuple[Flags, bytes]:
    def read(size: int) -> bytes:
        assert worker.stdout is not None
        if len(data := worker.stdout.read(size)) < size:
            raise EOFError
        return data

    flags, size = HEADER.unpack(read(HEADER.size))
    return Flags(flags), read(size)


def _exception(error: Error) -> MaskError:
    is_the_guides = error.kind in (Error.BAD_GUIDE, Error.GUIDE_TOO_LARGE)
    return rpc.to_exception(error) if is_the_guides else MaskError(error.reason)


def _end(worker: _Process) -> None:
    with contextlib.suppress(BrokenPipeError), worker:  # Leaving closes its pipes, and waits for it.
        worker.kill()


def _end_all(workers: set[_Process]) -> None:
    for worker in list(workers):
        _end(worker)
