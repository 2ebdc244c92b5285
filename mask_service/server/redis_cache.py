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
import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from mask_service import version
from mask_service.server import metrics
from mask_service.server.logs import log
from mask_service.server.redis_clients import redis_clients
from mask_service.server.settings import Settings

_CHECKSUM_BYTES = 16
# For indices, on which no step waits, and for vocabularies, which are large and slow to send again.
_PATIENT_SECONDS = 1.0
# A request that stops waiting leaves its commands running for this long, so that a slow handshake can finish.
_GIVE_UP_SECONDS = 10.0
# After a failure Redis is left alone for this long, so that an outage delays one request a second and not all.
_REST_SECONDS = 1.0
_MAX_UNWRITTEN_BYTES = 64 << 20


class RedisCache:
    def __init__(self, settings: Settings) -> None:
        assert settings.redis is not None
        self._clients = redis_clients(settings.redis, settings.redis_password)
        self._prefix = f"maskwire:{version.VERSION}:"
        self._timeout_seconds = settings.redis_timeout_seconds
        self._ttl_seconds = settings.redis_ttl_seconds
        self._resting_until = 0.0
        self._overdue: set[asyncio.Task[list[Any]]] = set()  # Reads that nobody waits for. No other starts meanwhile.
        self._troubles: dict[str, str | None] = {}  # What was last logged of the connection, of reads and of writes.
        self._unwritten: list[tuple[str, str | None, bytes]] = []
        self._unwritten_bytes = 0
        self._has_unwritten = asyncio.Event()

    async def get(self, item: str, ids: Sequence[bytes], *, patient: bool = False) -> list[bytes | None]:
        keys = [self._key(item, name) for name in ids]
        replies = await self._read("get", keys, _PATIENT_SECONDS if patient else self._timeout_seconds)
        values = [_unseal(key, reply) for key, reply in zip(keys, replies, strict=True)]
        for value in values:
            metrics.count_lookup("redis", item, value is not None)
        return values

    def put(self, item: str, name: bytes, value: bytes) -> None:
        self._write_later(self._key(item, name), None, value)

    async def get_indices(self, vocabulary_id: bytes, lexemes: Sequence[bytes]) -> list[tuple[bytes, int, bytes]]:
        """(lexeme, position, index) for each index that some replica has built for these lexemes."""
        keys = [self._key("indices", vocabulary_id, lexeme) for lexeme in lexemes]
        found = []
        for lexeme, key, fields in zip(lexemes, keys, await self._read("hgetall", keys, _PATIENT_SECONDS), strict=True):
            metrics.count_lookup("redis", "indices", bool(fields) and isinstance(fields, dict))
            for position, sealed in fields.items() if isinstance(fields, dict) else ():
                if position.isdigit() and (index := _unseal(f"{key}:{position.decode()}", sealed)) is not None:
                    found.append((lexeme, int(position), index))
        return found

    def put_index(self, vocabulary_id: bytes, lexeme: bytes, position: int, index: bytes) -> None:
        self._write_later(self._key("indices", vocabulary_id, lexeme), str(position), index)

    async def write_forever(self) -> None:
        # Connect now, so that the first request does not spend its short wait on that.
        await self._execute("read", lambda pipeline: pipeline.get(self._prefix))
        while True:
            await self._has_unwritten.wait()
            await self._write()

    async def close(self) -> None:
        for read in self._overdue:
            read.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENT_SECONDS):
                await self._write()
                for client in self._clients:
                    await client.aclose()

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

        await self._execute("write", queue)

    async def _read(self, command: str, keys: Sequence[str], timeout_seconds: float) -> list[Any]:
        """A reply for each key, whose time to live starts again. None stands for one that is not in time."""

        def queue(pipeline: Any) -> None:
            for key in keys:
                getattr(pipeline, command)(key)
                pipeline.expire(key, self._ttl_seconds)

        if not self._overdue:
            read = asyncio.create_task(self._execute("read", queue))
            try:
                await asyncio.wait([read], timeout=timeout_seconds)
            finally:
                if not read.done():
                    self._overdue.add(read)
                    read.add_done_callback(self._overdue.discard)
            if not read.done():
                metrics.REDIS_FAULTS.labels("slow").inc()
            elif replies := read.result():
                return replies[::2]
        return [None] * len(keys)

    async def _execute(self, purpose: str, queue: Callable[[Any], object]) -> list[Any]:
        """The replies to the commands that `queue` gives, or none at all. A refused command's reply is an exception."""
        if time.monotonic() < self._resting_until:
            return []
        try:
            async with asyncio.timeout(max(_GIVE_UP_SECONDS, self._timeout_seconds)):
                pipeline = self._clients[0].pipeline(transaction=False)
                queue(pipeline)
                replies: list[Any] = await pipeline.execute(raise_on_error=False)
        except Exception as error:  # Also whatever the parser makes of a peer that is not Redis.
            self._resting_until = time.monotonic() + _REST_SECONDS
            metrics.REDIS_FAULTS.labels("down").inc()
            self._report("connection", error)
            return []
        if replies:
            errors = [reply for reply in replies if isinstance(reply, Exception)]
            metrics.REDIS_FAULTS.labels("error_reply").inc(len(errors))
            self._report(purpose, errors[0] if errors else None)
            if len(errors) < len(replies):
                self._report("connection", None)
        return replies

    def _report(self, subject: str, error: Exception | None) -> None:
        """Log a change. An error's message may quote a command or a password, so only its type is given."""
        trouble = None if error is None else type(error).__name__
        if trouble == self._troubles.get(subject):
            return
        self._troubles[subject] = trouble
        if trouble is None:
            log(logging.INFO, "redis_up", of=subject)
        else:
            log(logging.WARNING, "redis_down" if subject == "connection" else "redis_errors", of=subject, error=trouble)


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
