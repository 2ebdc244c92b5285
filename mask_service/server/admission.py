"""Decides whether to take new work. What has been taken is finished, and the excess is refused retryably."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterator

from mask_service.limits import Limits
from mask_service.server import metrics
from maskwire_proto import rpc
from maskwire_proto.v1.mask_service_pb2 import Error

_SAMPLE_SECONDS = 0.05
_RECENT_SAMPLES, _STANDING_SAMPLES = 3, 8
# Long enough to refuse the calls that have piled up.
_DRAIN_SECONDS = 0.15


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._streams = 0
        self._pending_bytes = 0
        self._refusing_until = 0.0
        # As in CoDel, the least of the recent delays tells a standing queue from a burst.
        self._delays = deque([0.0], maxlen=_STANDING_SAMPLES)

    async def watch_forever(self) -> None:
        """Measure how long a ready task waits for the event loop, as a step does."""
        while True:
            due = time.monotonic() + _SAMPLE_SECONDS
            await asyncio.sleep(_SAMPLE_SECONDS)
            self._delays.append(time.monotonic() - due)
            recent, limit = min(list(self._delays)[-_RECENT_SAMPLES:]), self._limits.max_queue_seconds
            metrics.QUEUE_SECONDS.set(recent)
            # gRPC hands over one new call for each turn of the loop. So a loop that is never idle keeps its own delay
            # moderate while calls pile up unseen, and a shorter delay counts too if it lasts.
            if recent > limit or min(self._delays) > limit / 10:
                self._refusing_until = time.monotonic() + _DRAIN_SECONDS

    @contextlib.contextmanager
    def stream(self) -> Iterator[None]:
        self._check_queue()
        if self._streams >= self._limits.max_streams:
            raise rpc.refusal(Error.OVERLOADED, f"max_streams ({self._limits.max_streams}) streams are open")
        self._streams += 1
        try:
            with metrics.STREAMS.track_inprogress():
                yield
        finally:
            self._streams -= 1

    @contextlib.contextmanager
    def request(self, size: int) -> Iterator[None]:
        self._check_queue()
        if self._pending_bytes and self._pending_bytes + size > self._limits.max_pending_bytes:
            raise rpc.refusal(Error.OVERLOADED, "the calls in progress hold max_pending_bytes")
        self._pending_bytes += size
        try:
            yield
        finally:
            self._pending_bytes -= size

    def _check_queue(self) -> None:
        if time.monotonic() < self._refusing_until:
            raise rpc.refusal(Error.OVERLOADED, "steps wait longer than max_queue_seconds")
