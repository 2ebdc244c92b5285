"""A Step stream. Its own thread reads the responses into the cache, while the worker runs its forward pass."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import grpc

from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed, translate
from gen_client.remote.keeper import Outcome
from maskwire_proto.v1.mask_service_pb2 import Error, StepRequest


class StreamEnded(Exception):
    """The service ended the stream in good order. Open another."""


class Exchange(Outcome[dict[int, bytes]]):
    """One request and its outcome. One thread waits for it."""

    __slots__ = ("connection", "question", "sent_at", "stream")

    def __init__(self, stream: "StepStream", question: _remote.Question) -> None:
        super().__init__()
        self.stream = stream
        self.connection = stream.connection
        self.question = question
        self.sent_at = time.monotonic()

    def rows(self, deadline: Deadline) -> dict[int, bytes]:
        """Wait, and return the serialized Error of each row that failed."""
        return self.result() if self.done else self.connection.wait(self, len(self.question.message), deadline)


class StepStream:
    """The keeper opens and ends it. Callers only `send` and look."""

    def __init__(self, connection: Connection, session: _remote.Session, opening: StepRequest) -> None:
        self.connection = connection
        self.session = session
        self.ended = False
        self.failure: Exception = StreamEnded("the stream ended")
        self._unsent: SimpleQueue[Exchange | None] = SimpleQueue()
        self._unanswered: deque[Exchange] = deque()
        self._lock = threading.Lock()  # Keeps an exchange from becoming unanswered once `is_open` is false.
        self.is_open = True
        try:
            self._call = connection.open_steps(self._requests(opening.SerializeToString()))
            threading.Thread(target=self._read, name="maskwire-steps", daemon=True).start()
        except Exception:
            self.end()
            raise

    def send(self, question: _remote.Question) -> Exchange:
        exchange = Exchange(self, question)
        self._unsent.put(exchange)
        if self.ended:  # It may have come too late for anyone to take it.
            exchange = Exchange(self, question)
            exchange.fail(self.failure)
        return exchange

    def oldest(self) -> Exchange | None:
        """The request that the service is working on."""
        try:
            return self._unanswered[0] if self._unanswered else None
        except IndexError:
            return None

    def is_idle(self) -> bool:
        return not self._unanswered and self._unsent.empty()

    def end(self) -> None:
        """Send nothing more. What has been sent is still answered."""
        self.ended = True
        self._unsent.put(None)

    def cancel(self) -> None:
        """What has not been answered fails."""
        self.end()
        self._call.cancel()

    def _requests(self, opening: bytes) -> Iterator[bytes]:
        """Runs in a thread of gRPC's, so requests are sent in the order in which they wait for their responses."""
        while exchange := self._unsent.get():
            with self._lock:
                if not self.is_open:
                    exchange.fail(self.failure)
                    return
                self._unanswered.append(exchange)
            # Serialized messages merge when they are joined, so the opening goes in front of the first request.
            yield opening + exchange.question.message
            opening = b""

    def _read(self) -> None:
        try:
            for response in self._call:
                failed_rows = self.session.read_step(self._unanswered[0].question, response)
                self._unanswered.popleft().give(failed_rows)
        except grpc.RpcError as failure:
            self.failure = translate(failure, self.connection.address, Error.GUIDE_TOO_LARGE)
        except (ValueError, IndexError) as error:
            self.failure = ReplicaFailed(f"{self.connection.address.target} sent a malformed response: {error}")
        finally:
            with self._lock:
                self.ended, self.is_open = True, False
            with contextlib.suppress(Empty):
                while True:
                    if exchange := self._unsent.get_nowait():
                        self._unanswered.append(exchange)
            while self._unanswered:
                self._unanswered.popleft().fail(self.failure)
            self.cancel()
