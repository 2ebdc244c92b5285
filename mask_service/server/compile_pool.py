"""Runs compiles in warm worker processes, so that no guide can slow, starve or crash the steps."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
from typing import NamedTuple

import psutil

from mask_service.limits import Limits
from mask_service.server import compile_worker, metrics
from mask_service.server.compile_worker import HEADER, Flags
from mask_service.server.logs import describe, log
from mask_service.server.priority import put_behind_steps
from maskwire_proto import rpc
from maskwire_proto.v1.mask_service_pb2 import Error

# Nearly all guides compile well within this much processor time. The others may hold half of the workers.
_QUICK_SECONDS = 0.5
_WATCH_SECONDS = 0.1
# A compile that gets less than this share of a core is given up, for another replica or a quieter time.
_LEAST_CORE_SHARE = 1 / 3
_LEAST_PATIENCE_SECONDS = 30.0


class PoolWorker(NamedTuple):
    process: subprocess.Popen[bytes]
    replies: asyncio.StreamReader
    requests: asyncio.StreamWriter

    async def reply(self) -> tuple[Flags, bytes]:
        """Raises EOFError if the process has ended."""
        try:
            flags, size = HEADER.unpack(await self.replies.readexactly(HEADER.size))
            return Flags(flags), await self.replies.readexactly(size)
        except ConnectionError:
            raise EOFError from None


class CompilePool:
    def __init__(self, size: int, limits: Limits) -> None:
        self._size = size
        self._limits = limits
        self._patience_seconds = max(_LEAST_PATIENCE_SECONDS, limits.max_compile_seconds / _LEAST_CORE_SHARE)
        self._idle: asyncio.Queue[PoolWorker] = asyncio.Queue()
        self._slow_lane = asyncio.Semaphore(max(1, size // 2))
        self._workers: set[PoolWorker] = set()
        self._replacements: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        await asyncio.gather(*(self._add_worker() for _ in range(self._size)))

    async def close(self) -> None:
        for task in self._replacements:
            task.cancel()
        await asyncio.gather(*self._replacements, return_exceptions=True)
        await asyncio.gather(*(self._end(worker) for worker in list(self._workers)))

    async def compile(self, guide: bytes) -> bytes:
        """Turn a serialized Guide into its program. Cancelling this kills the worker."""
        worker = await self._take_worker()
        attempt = asyncio.create_task(self._run(worker, guide))
        try:
            if await _is_quick(attempt, worker):
                return await attempt
            if not self._slow_lane.locked():
                async with self._slow_lane:
                    return await attempt
        finally:
            attempt.cancel()
        async with self._slow_lane:
            return await self._run(await self._take_worker(), guide)

    async def _take_worker(self) -> PoolWorker:
        while (worker := await self._idle.get()).process.poll() is not None:
            self._replace(worker)
        return worker

    async def _run(self, worker: PoolWorker, guide: bytes) -> bytes:
        flags = Flags.LAST
        try:
            with metrics.COMPILE_SECONDS.time():
                async with asyncio.timeout(self._patience_seconds):
                    worker.requests.write(HEADER.pack(0, len(guide)) + guide)
                    flags, reply = await worker.reply()
        except TimeoutError:
            raise rpc.refusal(Error.OVERLOADED, "the replica is too busy to finish the compile") from None
        except EOFError:
            status = await asyncio.to_thread(worker.process.wait)
            raise rpc.Refusal(compile_worker.cause_of_death(status, self._limits)) from None
        finally:
            if Flags.LAST in flags:
                self._replace(worker)
            else:
                self._idle.put_nowait(worker)
        if Flags.ERROR in flags:
            raise rpc.Refusal(Error.FromString(reply))
        return reply

    def _replace(self, worker: PoolWorker) -> None:
        async def replace() -> None:
            await self._end(worker)
            while True:
                try:
                    return await self._add_worker()
                except OSError as error:
                    log(logging.ERROR, "compile_worker_not_started", error=describe(error))
                    await asyncio.sleep(1)

        metrics.WORKER_RESTARTS.inc()
        task = asyncio.create_task(replace())
        self._replacements.add(task)
        task.add_done_callback(self._replacements.discard)

    async def _add_worker(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            replies, requests = await asyncio.open_unix_connection(sock=ours)
            try:
                # The event loop's own way to start a process is a whole fork, which gRPC's threads do not allow.
                process = subprocess.Popen(
                    compile_worker.command(self._limits),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    env=os.environ | compile_worker.VARIABLES,
                    process_group=0,  # Ctrl-C drains the service, and must not reach its workers.
                )
            except OSError:
                requests.close()
                raise
        self._workers.add(worker := PoolWorker(process, replies, requests))
        put_behind_steps(process.pid)  # From its start, since its imports take as long as a slow compile.
        try:
            await worker.reply()
        except EOFError:
            await self._end(worker)
            raise OSError("a compile worker ended as it started") from None
        self._idle.put_nowait(worker)

    async def _end(self, worker: PoolWorker) -> None:
        worker.process.kill()
        worker.requests.close()
        await asyncio.to_thread(worker.process.wait)
        self._workers.discard(worker)


async def _is_quick(attempt: asyncio.Task[bytes], worker: PoolWorker) -> bool:
    """By the worker's own clock, or a busy machine would have ordinary compiles killed and started again."""
    readings: list[float] = []
    with contextlib.suppress(psutil.NoSuchProcess):
        while not (await asyncio.wait([attempt], timeout=_WATCH_SECONDS))[0]:
            readings.append(sum(psutil.Process(worker.process.pid).cpu_times()[:2]))
            if readings[-1] - readings[0] > _QUICK_SECONDS - _WATCH_SECONDS:
                return False
    return True
