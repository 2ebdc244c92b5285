"""A Step stream. Its own thread reads the responses into the cache, while the worker runs its forward pass."""

import threading
from collections import deque
from queue import SimpleQueue

import grpc

from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed, translate
from maskwire_proto.v1.mask_service_pb2 import Error, StepRequest


class StreamEnded(Exception):
    """The service ended the stream in good order. Open another."""


class Exchange:
    """One request and its outcome. One thread waits for it."""

    __slots__ = ("_unanswered", "connection", "failed_rows", "failure", "question")

    def __init__(self, connection: Connection, question: _remote.Question) -> None:
        self.connection = connection
        self.question = question
        self.failed_rows: dict[int, bytes] = {}
        self.failure: Exception | None = None
        # A bare lock, because an Event costs several microseconds on each step.
        self._unanswered = threading.Lock()
        self._unanswered.acquire()

    def finish(self, failure: Exception | None = None) -> None:
        self.failure = failure
        self._unanswered.release()

    def result(self, deadline: Deadline) -> dict[int, bytes]:
        """Wait, and return the serialized Error of each row that failed."""
        self.connection.wait(self._answered, deadline)
        if self.failure is not None:
            raise self.failure
        return self.failed_rows

    def _answered(self, seconds: float) -> bool:
        if not self._unanswered.acquire(timeout=seconds):
            return False
        self._unanswered.release()
        return True


class StepStream:
    def __init__(self, connection: Connection, session: _remote.Session, opening: StepRequest) -> None:
        self.connection = connection
        self.session = session
        self.ended = False
        self.failure: Exception = StreamEnded("the stream ended")
        # Serialized messages merge when they are joined, so this goes in front of the first request.
        self._opening = opening.SerializeToString()
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._unanswered: deque[Exchange] = deque()
        self._lock = threading.Lock()  # Keeps the two queues in the same order, and guards `ended`.
        self._call = connection.open_steps(iter(self._requests.get, None))
        threading.Thread(target=self._read, name="maskwire-steps", daemon=True).start()

    def send(self, question: _remote.Question) -> Exchange:
        exchange = Exchange(self.connection, question)
        with self._lock:
            if self.ended:
                exchange.finish(self.failure)
            else:
                self._unanswered.append(exchange)
                self._requests.put(self._opening + question.message)
                self._opening = b""
        return exchange

    def end(self) -> None:
        """Send nothing more. What has been sent is still answered."""
        with self._lock:
            self.ended = True
            self._requests.put(None)

    def cancel(self) -> None:
        """What has not been answered fails."""
        self.end()
        self._call.cancel()

    def _read(self) -> None:
        try:
            for response in self._call:
                exchange = self._unanswered[0]
                exchange.failed_rows = self.session.read_step(exchange.question, response)
                self._unanswered.popleft().finish()
        except grpc.RpcError as failure:
            self.failure = translate(failure, self.connection.address, Error.GUIDE_TOO_LARGE)
        except (ValueError, IndexError) as error:
            self.failure = ReplicaFailed(f"{self.connection.address.target} sent a malformed response: {error}")
        finally:
            self.cancel()
            while self._unanswered:
                self._unanswered.popleft().finish(self.failure)
