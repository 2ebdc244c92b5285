"""Finds a guide's program: in memory, in Redis, or by compiling it once for all who ask."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from mask_service import version
from mask_service.limits import Limits
from mask_service.server import metrics
from mask_service.server.compile_pool import CompileJob, CompilePool, PoolEvents
from mask_service.server.priority import put_behind_steps
from mask_service.server.redis_cache import RedisCache
from maskwire_proto import rpc
from maskwire_proto.v1.mask_service_pb2 import Error

_MAX_PROGRAMS = 4096


class ServiceEvents(PoolEvents):
    def worker_started(self, process_id: int) -> None:
        put_behind_steps(process_id)  # From its start, since its imports take as long as a slow compile.

    def worker_replaced(self) -> None:
        metrics.WORKER_RESTARTS.inc()

    def compile_ended(self, seconds: float) -> None:
        metrics.COMPILE_SECONDS.observe(seconds)


@dataclass
class _Search:
    task: asyncio.Task[bytes]
    callers: int = 0


class Programs:
    def __init__(self, pool: CompilePool, redis: RedisCache | None, limits: Limits) -> None:
        self._pool = pool
        self._redis = redis
        self._max_queue = limits.max_compile_queue
        max_bytes = limits.max_cache_bytes // 16
        least_bytes = max_bytes // _MAX_PROGRAMS
        self._by_id: LRUCache[bytes, bytes] = LRUCache(max_bytes, lambda program: max(len(program), least_bytes))
        self._ids_by_source: LRUCache[bytes, bytes] = LRUCache(_MAX_PROGRAMS)
        self._searches: dict[bytes, _Search] = {}

    @property
    def size_bytes(self) -> float:
        return self._by_id.currsize

    async def of_guide(self, guide: bytes) -> bytes:
        """The program of a serialized Guide. When its last caller is cancelled, so is the compile."""
        source = hashlib.sha256(guide).digest()
        program = self._by_id.get(self._ids_by_source.get(source, b""))
        metrics.count_lookup("memory", "source", program is not None)
        if program is not None:
            return program

        search = self._searches.get(source)
        if search is None:
            if len(self._searches) >= self._max_queue:
                raise rpc.refusal(Error.OVERLOADED, f"max_compile_queue ({self._max_queue}) guides are waiting")
            search = self._searches[source] = _Search(asyncio.create_task(self._search(source, guide)))
            metrics.COMPILE_QUEUE.inc()
        search.callers += 1
        try:
            return await asyncio.shield(search.task)
        finally:
            search.callers -= 1
            if not search.callers:
                search.task.cancel()
                del self._searches[source]
                metrics.COMPILE_QUEUE.dec()

    async def with_ids(self, guide_ids: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of the programs that memory or Redis has."""
        found = {}
        for guide_id in guide_ids:
            metrics.count_lookup("memory", "program", guide_id in self._by_id)
            if guide_id in self._by_id:
                found[guide_id] = self._by_id[guide_id]
        missing = [guide_id for guide_id in guide_ids if guide_id not in found]
        if missing and self._redis is not None:
            for guide_id, program in zip(missing, await self._redis.get("program", missing), strict=True):
                if program is not None and self._remember(program) == guide_id:
                    found[guide_id] = program
        return found

    async def _search(self, source: bytes, guide: bytes) -> bytes:
        program = (await self._redis.get("source", [source]))[0] if self._redis else None
        compiled = program is None
        if program is None:
            program = await self._compile(guide)
        guide_id = self._ids_by_source[source] = self._remember(program)
        if compiled and self._redis:
            self._redis.put("source", source, program)
            self._redis.put("program", guide_id, program)
        return program

    async def _compile(self, guide: bytes) -> bytes:
        loop = asyncio.get_running_loop()
        outcomes: asyncio.Queue[bytes | Error] = asyncio.Queue()
        self._pool.submit(
            job := CompileJob(guide, lambda outcome: loop.call_soon_threadsafe(outcomes.put_nowait, outcome))
        )
        try:
            outcome = await outcomes.get()
        finally:
            job.is_cancelled = True
        if isinstance(outcome, Error):
            raise rpc.Refusal(outcome)
        return outcome

    def _remember(self, program: bytes) -> bytes:
        guide_id = version.guide_id(program)
        if len(program) <= self._by_id.maxsize:
            self._by_id[guide_id] = program
        return guide_id
