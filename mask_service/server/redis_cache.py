"""The cache that replicas share. Whatever Redis does, a read is a hit or a miss, and a write never waits.

| Key, after `maskwire:VERSION:` | Holds |
|---|---|
| `vocabulary:ID` | A Vocabulary message. |
| `program:GUIDE_ID` | A program. |
| `source:HASH` | The program that a Guide message compiles to. |
| `indices:VOCABULARY_ID:LEXEME` | A Redis hash of that lexeme's indices, by position. |

Each value starts with a checksum that covers its key too, so an entry that is damaged or misplaced is a miss.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from mask_service.server import metrics, version
from mask_service.server.logs import log
from mask_service.server.settings import Settings

_CHECKSUM_BYTES = 16
# For what no step waits on, and for vocabularies, which are large and slow to send again.
_PATIENT_SECONDS = 1.0
# After a failure Redis is left alone for this long, so that an outage delays one request a second and not all.
_REST_SECONDS = 1.0
_MAX_UNWRITTEN_BYTES = 64 << 20


class RedisCache:
    def __init__(self, settings: Settings) -> None:
        assert settings.redis is not None
        self._redis: Any
        try:
            self._redis = redis.asyncio.Redis.from_url(
                settings.redis, password=settings.redis_password, retry=Retry(NoBackoff(), 1), max_connections=64
            )
            self._redis.connection_pool.make_connection()  # Checks the options.
        except (ValueError, TypeError, redis.RedisError):
            # The library's message may quote the password.
            raise ValueError("--redis is not a valid redis://, rediss:// or unix:// URL") from None
        self._prefix = f"maskwire:{version.VERSION}:"
        self._timeout_seconds = settings.redis_timeout_seconds
        self._ttl_seconds = settings.redis_ttl_seconds
        self._resting_until = 0.0
        self._fault: str | None = None
        self._unwritten: list[tuple[str, str | None, bytes]] = []
        self._unwritten_bytes = 0
        self._has_unwritten = asyncio.Event()

    async def get(self, item: str, ids: Sequence[bytes], *, patient: bool = False) -> list[bytes | None]:
        keys = [self._key(item, name) for name in ids]

        def queue(pipeline: Any) -> None:
            for key in keys:
                pipeline.getex(key, ex=self._ttl_seconds)

        replies = await self._execute(queue, _PATIENT_SECONDS if patient else self._timeout_seconds)
        values = [_unseal(key, reply) for key, reply in zip(keys, replies or [None] * len(keys), strict=True)]
        for value in values:
            metrics.count_lookup("redis", item, value is not None)
        return values

    def put(self, item: str, name: bytes, value: bytes) -> None:
        self._write_later(self._key(item, name), None, value)

    async def get_indices(self, vocabulary_id: bytes, lexemes: Sequence[bytes]) -> list[tuple[bytes, int, bytes]]:
        """(lexeme, position, index) for each index that some replica has built for these lexemes."""
        keys = [self._key("indices", vocabulary_id, lexeme) for lexeme in lexemes]

        def queue(pipeline: Any) -> None:
            for key in keys:
                pipeline.hgetall(key)

        found = []
        for lexeme, key, fields in zip(lexemes, keys, await self._execute(queue, _PATIENT_SECONDS), strict=False):
            metrics.count_lookup("redis", "indices", bool(fields) and isinstance(fields, dict))
            for position, sealed in fields.items() if isinstance(fields, dict) else ():
                if position.isdigit() and (index := _unseal(f"{key}:{position.decode()}", sealed)) is not None:
                    found.append((lexeme, int(position), index))
        return found

    def put_index(self, vocabulary_id: bytes, lexeme: bytes, position: int, index: bytes) -> None:
        self._write_later(self._key("indices", vocabulary_id, lexeme), str(position), index)

    async def write_forever(self) -> None:
        # Connect now, so that the first request does not spend its short wait on that.
        await self._execute(lambda pipeline: pipeline.ping(), _PATIENT_SECONDS)
        while True:
            await self._has_unwritten.wait()
            await self._write()

    async def close(self) -> None:
        await self._write()
        await self._redis.aclose()

    def _key(self, item: str, *names: bytes) -> str:
        return self._prefix + ":".join([item, *(name.hex() for name in names)])

    def _write_later(self, key: str, field: str | None, value: bytes) -> None:
        if self._unwritten_bytes + len(value) > _MAX_UNWRITTEN_BYTES:
            metrics.REDIS_FAULTS.labels("dropped_write").inc()
            return
        self._unwritten.append((key, field, value))
        self._unwritten_bytes += len(value)
        self._has_unwritten.set()

    async def _write(self) -> None:
        entries, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
        self._has_unwritten.clear()

        def queue(pipeline: Any) -> None:
            for key, field, value in entries:
                if field is None:
                    pipeline.set(key, _checksum(key, value) + value, ex=self._ttl_seconds)
                else:
                    pipeline.hset(key, field, _checksum(f"{key}:{field}", value) + value)
                    pipeline.expire(key, self._ttl_seconds)

        await self._execute(queue, _PATIENT_SECONDS)

    async def _execute(self, queue: Callable[[Any], object], timeout_seconds: float) -> list[Any]:
        """The replies to the commands that `queue` gives, or none at all. A refused command's reply is an exception."""
        if time.monotonic() < self._resting_until:
            return []
        pipeline = self._redis.pipeline(transaction=False)
        queue(pipeline)
        try:
            async with asyncio.timeout(timeout_seconds):
                replies: list[Any] = await pipeline.execute(raise_on_error=False)
        except Exception as error:  # Also whatever the parser makes of a peer that is not Redis.
            self._resting_until = time.monotonic() + _REST_SECONDS
            self._report(type(error).__name__)
            return []
        for reply in replies:
            if isinstance(reply, Exception):
                metrics.REDIS_FAULTS.labels(type(reply).__name__).inc()
        if replies:
            self._report(None)
        return replies

    def _report(self, fault: str | None) -> None:
        if fault is not None:
            metrics.REDIS_FAULTS.labels(fault).inc()
        if fault != self._fault:
            self._fault = fault
            log(logging.WARNING if fault else logging.INFO, "redis_down" if fault else "redis_up", error=fault)


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\0" + value).digest()[:_CHECKSUM_BYTES]


def _unseal(key: str, sealed: object) -> bytes | None:
    if not isinstance(sealed, bytes):
        return None
    value = sealed[_CHECKSUM_BYTES:]
    if sealed[:_CHECKSUM_BYTES] != _checksum(key, value):
        metrics.REDIS_FAULTS.labels("damaged").inc()
        return None
    return value
