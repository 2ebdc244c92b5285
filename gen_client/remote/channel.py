"""The client's line to the service: one connection, its Step streams, and what to do when a call on them fails.

A stream answers in order, so one thread's slow row would hold up the steps of the others. They share one stream while
answers come quickly, and take more when a request has been unanswered for `_HELD_UP_SECONDS`.
"""

import random
import time
from collections.abc import Callable
from typing import Self, TypeVar

from gen_client.matcher import MASK_ID_KEY
from gen_client.remote import _remote
from gen_client.remote.connection import CallFailed, Connection, Deadline
from gen_client.remote.io_thread import IoThread
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.replicas import Replicas
from gen_client.remote.stream import PendingStep, StepStream
from maskwire_proto import rpc
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import Error, StepRequest

T = TypeVar("T")

_HELD_UP_SECONDS = 0.005
_MAX_STREAMS = 32
# A stream's masks cannot be freed while it is open, so past this much it is replaced by one that starts empty.
_MAX_STREAM_BYTES = 8 << 20
# The service retires a connection after 15 streams' time. From then on, a Compile could reach another of its processes
# than the open stream does.
_STREAMS_A_CONNECTION = 10
_OVERLOADED_SECONDS = 1.0
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0


class Channel:
    """Thread-safe without a lock: callers only read its connection and streams, and the I/O thread changes them."""

    def __init__(self, target: str, vocabulary: bytes, cache: _remote.Cache, options: ConnectionOptions) -> None:
        self.vocabulary_id = rpc.vocabulary_id(vocabulary)
        self.max_rows = 1 << 16
        """The most rows in a request. A replica that takes fewer says so when it refuses one."""
        self._target = target
        self._vocabulary = vocabulary
        self._cache = cache
        self._options = options
        self._replicas = Replicas(target, options)
        self._connection: Connection | None = None
        self._session = _remote.Session(cache)  # The latest, whose bitsets the next stream inherits.
        self._streams: tuple[StepStream, ...] = ()
        self._retired: list[StepStream] = []  # These take no requests, but still owe answers.
        self._streams_ended = 0
        self._no_more_streams_until = 0.0
        self.io = IoThread()

    def replica(self) -> Connection:
        """The connection that steps take now."""
        stream = self._ready_stream()
        return stream.connection if stream else self.io.run(self._connect)

    def stream(self) -> StepStream:
        """The one for the next request."""
        return self._ready_stream() or self.io.run(self._best_stream)

    def step(
        self, request: _remote.StepRequest, sent: PendingStep | None, deadline: Deadline
    ) -> tuple[dict[int, bytes], Connection]:
        """Send the request, unless it is `sent`. Return each failed row's serialized Error, and who answered."""
        # What a parent process sent before a fork is never answered in its child.
        step = sent if sent and sent.stream.connection.io is self.io else self.stream().send(request)
        while not step.wait(_HELD_UP_SECONDS):
            if step.stream.oldest() in (None, step) or (stream := self.io.run(self._idle_stream)) is None:
                break
            step = stream.send(request)  # An earlier request holds it up, so it overtakes on another stream.
        connection = step.stream.connection
        return connection.wait(step, request.size, deadline), connection

    def retry(self, attempt: Callable[[Self, Deadline], T]) -> T:
        """Repeat the attempt, on other replicas if need be, until it succeeds, is refused for good, or time is up."""
        deadline = Deadline(self._options)
        pause, lookup = 0.0, None
        while True:
            try:
                return attempt(self, deadline)
            except CallFailed as failure:
                self._recover(failure, deadline)
                if not pause:
                    lookup = self._replicas.lookup
                # The pause leaves half of the time for another attempt.
                seconds = min(random.uniform(pause / 2, pause), max(deadline.seconds_left() / 2, _FIRST_PAUSE_SECONDS))
                if lookup is None or lookup.done:
                    time.sleep(seconds)
                else:
                    # The resolver may yet name a replica that serves, so its first answer is worth the wait.
                    lookup.wait(seconds)
                    deadline.extend()
                if not deadline.seconds_left():
                    raise ServiceUnavailable(
                        f"no replica of the mask service at {self._target} served the request within "
                        f"{self._options.patience_seconds:g} s. The last failure: {failure}"
                    ) from None
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) or _FIRST_PAUSE_SECONDS

    def close(self) -> None:
        self.io.stop(last_job=self._disconnect)

    def _recover(self, failure: CallFailed, deadline: Deadline) -> None:
        """Put right what the failure shows to be wrong, or raise if no other attempt can succeed."""
        connection, error = failure.connection, failure.error
        if connection is None:
            return
        if error is None:
            self.io.run(lambda: self._leave(connection, failure.is_outdated))
        elif error.kind == Error.UNKNOWN_VOCABULARY:
            try:
                connection.put_vocabulary(self._vocabulary, deadline)
            except CallFailed as upload_failure:
                self._recover(upload_failure, deadline)
        elif error.kind == Error.REQUEST_TOO_LARGE and error.max_rows:
            self.max_rows = error.max_rows
        elif error.kind == Error.OVERLOADED:
            self.io.run(lambda: self._note_overload(connection))
        else:
            raise rpc.to_exception(error) from None

    def _ready_stream(self) -> StepStream | None:
        """A stream on which a request will not wait long, if one is open."""
        streams = self._streams
        for stream in streams:
            if not self._is_usable(stream):
                return None
            if stream.is_idle():
                return stream
        recently = time.monotonic() - _HELD_UP_SECONDS
        return next((stream for stream in streams if stream.busy_since() > recently), None)

    # The methods from here on run on the I/O thread.

    def _best_stream(self) -> StepStream:
        connection = self._connect()
        return self._ready_stream() or self._open(connection) or max(self._streams, key=StepStream.busy_since)

    def _idle_stream(self) -> StepStream | None:
        connection = self._connect()
        return next((stream for stream in self._streams if stream.is_idle()), None) or self._open(connection)

    def _connect(self) -> Connection:
        # After a refusal, the replica is being given what it lacks. After any other end it is time to choose again.
        is_due = any(stream.ended and not stream.was_refused for stream in self._streams[:1])
        self._retire([stream for stream in self._streams if not self._is_usable(stream)])
        if is_due or self._connection is None:
            self._streams_ended += 1
            self._replicas.look_up(self.io, then=self._choose)
            return self._choose()
        return self._connection

    def _leave(self, connection: Connection, is_outdated: bool = False) -> None:
        if connection is self._connection:
            self._replicas.report_failure(connection.address, is_outdated)
            self._retire(list(self._streams))
            self._connection = None
            self._replicas.look_up(self.io, then=self._choose)
        for stream in self._retired:
            if stream.connection is connection:
                stream.cancel()

    def _note_overload(self, connection: Connection) -> None:
        """A full compile queue is no reason to give up a stream that is being served."""
        self._no_more_streams_until = time.monotonic() + _OVERLOADED_SECONDS
        if all(stream.ended for stream in self._streams):
            self._leave(connection)

    def _disconnect(self) -> None:
        for stream in (*self._streams, *self._retired):
            stream.cancel()
        self._connection, self._streams, self._retired = None, (), []

    def _choose(self) -> Connection:
        current = self._connection if self._streams_ended <= _STREAMS_A_CONNECTION else None
        chosen = self._replicas.choose(self.io, current)
        if chosen is not self._connection:
            self._retire(list(self._streams))
            self._connection, self._streams_ended = chosen, 0
        return chosen

    def _open(self, connection: Connection) -> StepStream | None:
        if self._streams and (len(self._streams) >= _MAX_STREAMS or time.monotonic() < self._no_more_streams_until):
            return None
        earlier, session = self._session, _remote.Session(self._cache)
        known = session.inherit(earlier) if earlier.bytes <= self._session_share(len(self._streams) + 1) else []
        opening = StepRequest(vocabulary_id=self.vocabulary_id, known_bitset_ids=known, id_key=MASK_ID_KEY)
        stream = StepStream(connection, session, opening)
        self._session, self._streams = session, (*self._streams, stream)
        return stream

    def _retire(self, streams: list[StepStream]) -> None:
        self._streams = tuple(stream for stream in self._streams if stream not in streams)
        for stream in streams:
            stream.end()
        self._retired = [stream for stream in (*self._retired, *streams) if stream.is_open]

    def _is_usable(self, stream: StepStream) -> bool:
        return not stream.ended and stream.session.bytes <= self._session_share(len(self._streams) or 1)

    def _session_share(self, stream_count: int) -> int:
        return min(_MAX_STREAM_BYTES, self._options.max_cache_bytes // 2 // stream_count)
