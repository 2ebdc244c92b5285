"""Stands in for the service while no replica answers.

It answers the client's own requests with the engine in this process. So matchers move to it and back in mid-sequence,
as between two replicas, and keep their masks.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable

from gen_client.embedded import EmbeddedService
from gen_client.matcher import MASK_ID_KEY
from gen_client.remote import _remote
from gen_client.remote.options import ConnectionOptions
from maskwire_proto.errors import MaskError
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import CompileRequest, StepRequest

_PROBE_SECONDS = 1.0
_MAX_SESSION_BYTES = 8 << 20
_log = logging.getLogger("maskwire")


class Fallback:
    """`probe` is a method that raises unless the service serves. Thread-safe."""

    def __init__(
        self, vocabulary: bytes, cache: _remote.Cache, options: ConnectionOptions, probe: Callable[[], None]
    ) -> None:
        self.is_active = self._is_closed = False
        self._new_service: Callable[[], EmbeddedService] = lambda: EmbeddedService(
            guide_pb2.Vocabulary.FromString(vocabulary), options.max_cache_bytes, options.compile_workers
        )
        self._service: EmbeddedService | None = None
        self._cache = cache
        self._probe = weakref.WeakMethod(probe)
        self._lock = threading.Lock()
        self._streams = threading.local()

    def take_over(self, cause: MaskError) -> None:
        with self._lock:
            if self._is_closed:
                raise cause
            if not self.is_active:
                _log.warning("going on with the embedded engine: %s", cause)
                self._service = self._service or self._new_service()
                threading.Thread(target=self._wait_for_service, name="maskwire-fallback", daemon=True).start()
                self.is_active = True

    def close(self) -> None:
        self._is_closed, self.is_active = True, False
        if self._service:
            self._service.close()

    def compile(self, request: bytes) -> bytes:
        assert self._service is not None
        return self._service.compile(CompileRequest.FromString(request).guide)

    def answer(self, question: _remote.Question) -> dict[int, bytes]:
        """Read the answer into the cache, and return the serialized Error of each row that failed."""
        assert self._service is not None
        # The stream is taken out while it is used, so that an interrupt cannot leave its two ends out of step.
        stream, self._streams.idle = getattr(self._streams, "idle", None), None
        opening = b"" if stream else StepRequest(id_key=MASK_ID_KEY).SerializeToString()
        answer, session = stream or (self._service.new_stream(), _remote.Session(self._cache))
        failed = session.read_step(question, answer(opening + question.message))
        if session.bytes <= _MAX_SESSION_BYTES:
            self._streams.idle = answer, session
        return failed

    def _wait_for_service(self) -> None:
        while not self._is_over():
            pass

    def _is_over(self) -> bool:
        time.sleep(_PROBE_SECONDS)
        if self._is_closed or (probe := self._probe()) is None:
            return True
        try:
            probe()
        except MaskError:
            return False
        with self._lock:
            self.is_active = False
        _log.warning("the mask service answers again")
        return True
