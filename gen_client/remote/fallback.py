"""Stands in for the service while no replica answers.

It answers the client's own requests with the engine in this process. So matchers move to it and back in mid-sequence,
as between two replicas, and keep their masks.
"""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Self

from gen_client.embedded import EmbeddedService
from gen_client.matcher import MASK_ID_KEY
from gen_client.remote import _remote
from gen_client.remote.connection import Deadline
from gen_client.remote.io_thread import in_background
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.stream import PendingStep
from maskwire_proto.caching import single_flight
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import CompileRequest, CompileResponse, StepRequest

_PROBE_SECONDS = 1.0
_MAX_SESSION_BYTES = 8 << 20
_log = logging.getLogger("maskwire")


class Fallback:
    """Has the calls of a Channel and of its Connection, so the transport treats it as a replica. Thread-safe.

    `service_answers` is a method, which is held weakly so that probing does not keep the client alive.
    """

    def __init__(
        self, vocabulary: bytes, cache: _remote.Cache, options: ConnectionOptions, service_answers: Callable[[], bool]
    ) -> None:
        self._vocabulary = vocabulary
        self._cache = cache
        self._options = options
        self._service_answers = weakref.WeakMethod(service_answers)
        self._active_process = 0  # A forked child has no thread that probes, so it starts with the service again.
        self._streams = threading.local()
        self.cause: ServiceUnavailable | None = None
        """Why it last took over."""

    @property
    def is_active(self) -> bool:
        return self._active_process != 0 and self._active_process == os.getpid()

    def prepare(self) -> None:
        """Build the engine, which takes most of a second."""
        _ = self._service

    def take_over(self, cause: ServiceUnavailable) -> None:
        def activate() -> None:
            if not self.is_active:
                _log.warning("going on with the embedded engine: %s", cause)
                self.cause = cause
                self.prepare()
                in_background(self._wait_for_service)
                self._active_process = os.getpid()

        single_flight(self, activate)

    def close(self) -> None:
        self._active_process = 0
        if "_service" in vars(self):
            self._service.close()

    def replica(self) -> Self:
        return self

    def compile(self, request: bytes, deadline: Deadline) -> CompileResponse:
        guide_id, warnings = self._service.compile(CompileRequest.FromString(request).guide)
        return CompileResponse(guide_id=guide_id, warnings=warnings)

    def step(
        self, request: _remote.StepRequest, sent: PendingStep | None, deadline: Deadline
    ) -> tuple[dict[int, bytes], Self]:
        # The stream is taken out while it is used, so that an interrupt cannot leave its two ends out of step.
        stream, self._streams.idle = getattr(self._streams, "idle", None), None
        opening = b"" if stream else StepRequest(id_key=MASK_ID_KEY).SerializeToString()
        answer, session = stream or (self._service.new_stream(), _remote.Session(self._cache))
        failed = session.read_step(request, answer(opening + request.message))
        if session.bytes <= _MAX_SESSION_BYTES:
            self._streams.idle = answer, session
        return failed, self

    def failure(self, problem: str) -> ServiceUnavailable:
        return ServiceUnavailable(f"the fallback's max_cache_bytes may be too small for this batch: {problem}")

    @cached_property
    def _service(self) -> EmbeddedService:
        vocabulary = guide_pb2.Vocabulary.FromString(self._vocabulary)
        return EmbeddedService(vocabulary, self._options.max_cache_bytes, self._options.compile_workers)

    def _wait_for_service(self) -> None:
        while not self._is_over():
            pass

    def _is_over(self) -> bool:
        time.sleep(_PROBE_SECONDS)
        if not self.is_active or (service_answers := self._service_answers()) is None:
            return True
        if service_answers():
            self._active_process = 0
            _log.warning("the mask service answers again")
        return not self.is_active
