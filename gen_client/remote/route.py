"""Where a client's requests go now: one connection, and its Step streams.

A stream answers in order, so one thread's slow row would hold up the steps of the others. They share one stream while
answers come quickly, and take more when a request has been unanswered for `HELD_UP_SECONDS`.
"""

import time

from gen_client.matcher import MASK_ID_KEY
from gen_client.remote import _remote
from gen_client.remote.connection import Connection
from gen_client.remote.keeper import Keeper
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.replicas import Replicas
from gen_client.remote.stream import StepStream
from maskwire_proto import rpc
from maskwire_proto.v1.mask_service_pb2 import StepRequest

HELD_UP_SECONDS = 0.005
_MAX_STREAMS = 32
# A stream's masks cannot be freed while it is open, so past this much it is replaced by one that starts empty.
_MAX_STREAM_BYTES = 8 << 20
# The service retires a connection after 15 streams' time. From then on, a Compile could reach another of its processes
# than the open stream does.
_STREAMS_A_CONNECTION = 10
_OVERLOADED_SECONDS = 1.0


class Route:
    """Callers read `connection` and call `ready_stream`. The keeper calls the other methods, so nothing has a lock."""

    def __init__(self, target: str, vocabulary_id: bytes, cache: _remote.Cache, options: ConnectionOptions) -> None:
        self.replicas = Replicas(target, options)
        self.keeper = Keeper()
        self.connection: Connection | None = None
        self._vocabulary_id = vocabulary_id
        self._cache = cache
        self._max_session_bytes = options.max_cache_bytes // 2
        self._session = _remote.Session(cache)  # The latest, whose bitsets the next stream inherits.
        self._streams: tuple[StepStream, ...] = ()
        self._retired: list[StepStream] = []  # These take no requests, but still owe answers.
        self._streams_ended = 0
        self._no_more_streams_until = 0.0

    def ready_stream(self) -> StepStream | None:
        """A stream on which a request will not wait long, if one is open."""
        streams = self._streams
        for stream in streams:
            if not self._is_usable(stream):
                return None
            if stream.is_idle():
                return stream
        recently = time.monotonic() - HELD_UP_SECONDS
        return next((stream for stream in streams if _busy_since(stream) > recently), None)

    def stream(self) -> StepStream:
        connection = self.connect()
        return self.ready_stream() or self._open(connection) or max(self._streams, key=_busy_since)

    def idle_stream(self) -> StepStream | None:
        connection = self.connect()
        return next((stream for stream in self._streams if stream.is_idle()), None) or self._open(connection)

    def connect(self) -> Connection:
        # After a refusal, the replica is being given what it lacks. After any other end it is time to choose again.
        is_due = any(stream.ended and not isinstance(stream.failure, rpc.Refusal) for stream in self._streams[:1])
        self._retire([stream for stream in self._streams if not self._is_usable(stream)])
        if is_due or self.connection is None:
            self._streams_ended += 1
            self.replicas.look_up(self.keeper, then=self._choose)
            return self._choose()
        return self.connection

    def leave(self, connection: Connection) -> None:
        if connection is self.connection:
            self.replicas.report_failure(connection.address)
            self._retire(list(self._streams))
            self.connection = None
            self.replicas.look_up(self.keeper, then=self._choose)
        for stream in self._retired:
            if stream.connection is connection:
                stream.cancel()

    def note_overload(self, connection: Connection) -> None:
        """A full compile queue is no reason to give up a stream that is being served."""
        self._no_more_streams_until = time.monotonic() + _OVERLOADED_SECONDS
        if all(stream.ended for stream in self._streams):
            self.leave(connection)

    def close(self) -> None:
        for stream in (*self._streams, *self._retired):
            stream.cancel()
        self.connection, self._streams, self._retired = None, (), []

    def _choose(self) -> Connection:
        current = self.connection if self._streams_ended <= _STREAMS_A_CONNECTION else None
        chosen = self.replicas.choose(self.keeper, current)
        if chosen is not self.connection:
            self._retire(list(self._streams))
            self.connection, self._streams_ended = chosen, 0
        return chosen

    def _open(self, connection: Connection) -> StepStream | None:
        if self._streams and (len(self._streams) >= _MAX_STREAMS or time.monotonic() < self._no_more_streams_until):
            return None
        earlier, session = self._session, _remote.Session(self._cache)
        known = session.inherit(earlier) if earlier.bytes <= self._session_share(len(self._streams) + 1) else []
        opening = StepRequest(vocabulary_id=self._vocabulary_id, known_bitset_ids=known, id_key=MASK_ID_KEY)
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
        return min(_MAX_STREAM_BYTES, self._max_session_bytes // stream_count)


def _busy_since(stream: StepStream) -> float:
    oldest = stream.oldest()
    return time.monotonic() if oldest is None else oldest.sent_at
