"""The client's one line to the service, as callers' threads use it, and what to do when a call on it fails."""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.route import HELD_UP_SECONDS, Route
from gen_client.remote.stream import Exchange, StreamEnded
from maskwire_proto import rpc
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import Error

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0


class Link:
    """Thread-safe, and safe from interrupts: whatever changes the route is a job for its keeper."""

    def __init__(self, target: str, vocabulary: bytes, cache: _remote.Cache, options: ConnectionOptions) -> None:
        self.vocabulary_id = vocabulary_id = rpc.vocabulary_id(vocabulary)
        self.max_rows = 1 << 16
        self._target = target
        self._vocabulary = vocabulary
        self._options = options
        self._new_route: Callable[[], Route] = lambda: Route(target, vocabulary_id, cache, options)
        self._route = self._new_route()
        self._after_fork = threading.Lock()
        self._closed = False

    def connection(self) -> Connection:
        route = self._current()
        stream = route.ready_stream()
        return stream.connection if stream else route.keeper.run(route.connect)

    def send(self, question: _remote.Question) -> Exchange:
        route = self._current()
        return (route.ready_stream() or route.keeper.run(route.stream)).send(question)

    def post(self, job: Callable[[], None]) -> None:
        """For the keeper. A client that is closed drops it."""
        if not self._closed:
            self._current().keeper.post(job)

    def overtake(self, exchange: Exchange) -> Exchange:
        """The exchange to wait for: this one, or its question on another stream if an earlier one holds it up."""
        while not exchange.wait(HELD_UP_SECONDS):
            oldest = exchange.stream.oldest()
            if oldest is None or oldest is exchange:
                break
            route = self._current()
            if (stream := route.keeper.run(route.idle_stream)) is None:
                break
            exchange = stream.send(exchange.question)
        return exchange

    def retry(self, attempt: Callable[[Deadline], T]) -> T:
        """Repeat the attempt, on other replicas if need be, until it succeeds, is refused for good, or time is up.

        The attempt must run its calls under `on`.
        """
        deadline = Deadline(self._options)
        pause, lookup = 0.0, None
        while True:
            try:
                return attempt(deadline)
            except (ReplicaFailed, StreamEnded) as failure:
                if not pause:
                    lookup = self._route.replicas.lookup
                # Half of the time is left for another attempt.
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
            route = self._current()
            route.keeper.run(lambda: route.note_overload(connection))
        else:
            raise rpc.to_exception(error)
        raise ReplicaFailed(f"{connection.address.target}: {error.reason}")

    def leave(self, connection: Connection) -> None:
        route = self._current()
        route.keeper.run(lambda: route.leave(connection))

    def close(self) -> None:
        self._closed = True
        if self._route.keeper.process_id == os.getpid():
            self._route.keeper.stop(last_job=self._route.close)

    def _upload(self, connection: Connection, deadline: Deadline) -> None:
        connection.call("PutVocabulary", self._vocabulary, deadline, too_large=Error.VOCABULARY_TOO_LARGE)

    def _current(self) -> Route:
        if self._closed:
            raise ServiceUnavailable("the client is closed")
        if self._route.keeper.process_id != os.getpid():
            with self._after_fork:  # The route's threads are gone.
                if self._route.keeper.process_id != os.getpid():
                    self._route = self._new_route()
        return self._route
