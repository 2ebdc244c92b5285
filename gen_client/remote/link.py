"""The client's one line to the service: its current connection and stream, and what to do when they fail."""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.replicas import Replicas
from gen_client.remote.stream import Exchange, StepStream, StreamEnded
from maskwire_proto import rpc
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import Error, StepRequest

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
# A stream's masks cannot be freed while it is open, so past this much it is replaced by one that starts empty.
_MAX_STREAM_BYTES = 8 << 20


class Link:
    """Thread-safe."""

    def __init__(self, target: str, vocabulary: bytes, cache: _remote.Cache, options: ConnectionOptions) -> None:
        self.vocabulary_id = rpc.vocabulary_id(vocabulary)
        self.max_rows = 1 << 16
        self._target = target
        self._vocabulary = vocabulary
        self._cache = cache
        self._options = options
        self._max_stream_bytes = min(_MAX_STREAM_BYTES, options.max_cache_bytes // 2)

        self._lock = threading.Lock()  # Guards the fields below.
        self._replicas = Replicas(target, options)
        self._connection: Connection | None = None
        self._stream: StepStream | None = None
        self._session = _remote.Session(cache)
        self._process_id = os.getpid()
        self._closed = False

    def connection(self) -> Connection:
        with self._lock:
            return self._current()

    def send(self, question: _remote.Question) -> Exchange:
        with self._lock:
            connection = self._current()
            if self._stream is not None and self._session.bytes > self._max_stream_bytes:
                self._stream.end()
                self._stream = None
            if self._stream is None:
                earlier, self._session = self._session, _remote.Session(self._cache)
                known = self._session.inherit(earlier) if earlier.bytes <= self._max_stream_bytes else []
                opening = StepRequest(vocabulary_id=self.vocabulary_id, known_bitset_ids=known)
                self._stream = StepStream(connection, self._session, opening)
            return self._stream.send(question)

    def retry(self, attempt: Callable[[Deadline], T]) -> T:
        """Repeat the attempt, on other replicas if need be, until it succeeds, is refused for good, or time is up.

        The attempt must run its calls under `on`.
        """
        deadline = Deadline(self._options)
        pause = 0.0
        while True:
            try:
                return attempt(deadline)
            except (ReplicaFailed, StreamEnded) as failure:
                time.sleep(min(random.uniform(pause / 2, pause), deadline.seconds_left()))
                if not deadline.seconds_left():
                    raise ServiceUnavailable(
                        f"no replica of the mask service at {self._target} served the request within "
                        f"{self._options.timeout_seconds:g} s. The last failure: {failure}"
                    ) from None
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) or _FIRST_PAUSE_SECONDS

    def on(self, connection: Connection, call: Callable[[], T], deadline: Deadline) -> T:
        """Make a call, and if it fails, put right what can be so that the next attempt may succeed."""
        try:
            result = call()
        except ReplicaFailed:
            self.leave(connection)
            raise
        except rpc.Refusal as refusal:
            error = refusal.error
        else:
            deadline.extend()
            return result

        if error.kind == Error.UNKNOWN_VOCABULARY:
            self.on(connection, lambda: self._upload(connection, deadline), deadline)
        elif error.kind == Error.REQUEST_TOO_LARGE and error.max_rows:
            self.max_rows = error.max_rows
        elif error.kind == Error.OVERLOADED:
            self._leave_unless_stepping(connection)
        else:
            raise rpc.to_exception(error)
        raise ReplicaFailed(f"{connection.address.target}: {error.reason}")

    def leave(self, connection: Connection) -> None:
        with self._lock:
            if connection is self._connection:
                self._replicas.report_failure(connection.address)
                self._drop()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process_id == os.getpid():
                self._drop()

    def _upload(self, connection: Connection, deadline: Deadline) -> None:
        connection.call("PutVocabulary", self._vocabulary, deadline, too_large=Error.VOCABULARY_TOO_LARGE)

    def _leave_unless_stepping(self, connection: Connection) -> None:
        # A full compile queue is no reason to give up a stream that is being served.
        stream = self._stream
        if stream is None or stream.ended:
            self.leave(connection)

    def _current(self) -> Connection:
        if self._closed:
            raise ServiceUnavailable("the client is closed")
        if self._process_id != os.getpid():
            # After a fork the stream's threads are gone.
            self._process_id = os.getpid()
            self._connection = self._stream = None
        if self._stream is not None and self._stream.ended:
            # After a refusal, the replica is being given what it lacks. Otherwise it is time to choose again.
            if not isinstance(self._stream.failure, rpc.Refusal):
                self._connection = None
            self._stream = None
        if self._connection is None:
            self._connection = self._replicas.connect()
        return self._connection

    def _drop(self) -> None:
        if self._stream is not None:
            self._stream.cancel()
        self._connection = self._stream = None
