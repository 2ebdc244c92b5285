"""A Step stream. Its own thread reads the responses into the cache, while the worker runs its forward pass."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import grpc

from gen_client.remote import _remote
from gen_client.remote.connection import CallFailed, Connection
from gen_client.remote.io_thread import Future, in_background
from maskwire_proto.v1.mask_service_pb2 import Error, StepRequest

_HAND_OVER_SECONDS = 0.001


class PendingStep(Future[dict[int, bytes]]):
    """A request that has been sent. Its result is the serialized Error of each row that failed."""

    __slots__ = ("request", "sent_at", "stream")

    def __init__(self, stream: "StepStream", request: _remote.StepRequest) -> None:
        super().__init__()
        self.stream = stream
        self.request = request
        self.sent_at = time.monotonic()


class StepStream:
    """The I/O thread opens and ends it. Callers' threads only `send` and read its attributes."""

    def __init__(self, connection: Connection, session: _remote.Session, opening: StepRequest) -> None:
        self.connection = connection
        self.session = session
        self.ended = False
        """It takes no more requests, though it may still owe answers."""
        self.failure: Exception = CallFailed("the stream ended")
        """What a request gets if the stream closes before answering it."""
        self._unsent: SimpleQueue[PendingStep | None] = SimpleQueue()
        self._unanswered: deque[PendingStep] = deque()
        self._lock = threading.Lock()  # Keeps a step from becoming unanswered once `is_open` is false.
        self._taken = threading.Lock()  # Released whenever gRPC's thread has taken a request.
        self.is_open = True
        try:
            self._call = connection.open_steps(self._requests(opening.SerializeToString()))
            in_background(self._read)
        except Exception:
            self.end()
            raise

    def send(self, request: _remote.StepRequest) -> PendingStep:
        step = PendingStep(self, request)
        self._unsent.put(step)
        if self.ended:  # The reader may have emptied the queue for the last time, so nobody would answer.
            step = PendingStep(self, request)
            step.set_exception(self.failure)
        return step

    def send_now(self, request: _remote.StepRequest) -> PendingStep:
        """For a caller that will not wait next. gRPC's sending thread needs the GIL, which that caller would keep."""
        is_next = self.is_idle()
        self._taken.acquire(blocking=False)
        step = self.send(request)
        if is_next:
            self._taken.acquire(timeout=_HAND_OVER_SECONDS)
        return step

    def oldest(self) -> PendingStep | None:
        """The request that the service is working on."""
        try:
            return self._unanswered[0] if self._unanswered else None
        except IndexError:
            return None

    @property
    def was_refused(self) -> bool:
        """The replica ended the stream with an Error of its own, so it is alive."""
        return isinstance(self.failure, CallFailed) and self.failure.error is not None

    def busy_since(self) -> float:
        oldest = self.oldest()
        return time.monotonic() if oldest is None else oldest.sent_at

    def is_idle(self) -> bool:
        return not self._unanswered and self._unsent.empty()

    def end(self) -> None:
        """Send nothing more. What has been sent is still answered."""
        self.ended = True
        self._unsent.put(None)

    def cancel(self) -> None:
        """End the stream, and fail the requests that have no answer yet."""
        self.end()
        self._call.cancel()

    def _requests(self, opening: bytes) -> Iterator[bytes]:
        """Runs in a thread of gRPC's, so requests are sent in the order in which they wait for their responses."""
        while step := self._unsent.get():
            with self._lock:
                if not self.is_open:
                    step.set_exception(self.failure)
                    return
                self._unanswered.append(step)
            # The caller then waits for the GIL, which this thread keeps until it is inside gRPC's own code.
            if self._taken.locked():
                self._taken.release()
            # Serialized messages merge when they are joined, so the opening goes in front of the first request.
            yield opening + step.request.message
            opening = b""

    def _read(self) -> None:
        try:
            for response in self._call:
                failed_rows = self.session.read_step(self._unanswered[0].request, response)
                self._unanswered.popleft().set_result(failed_rows)
        except grpc.RpcError as failure:
            self.failure = self.connection.translate(failure, Error.GUIDE_TOO_LARGE)
        except (ValueError, IndexError) as error:
            self.failure = self.connection.failure(f"it sent a malformed response: {error}")
        finally:
            with self._lock:
                self.ended, self.is_open = True, False
            with contextlib.suppress(Empty):
                while True:
                    if step := self._unsent.get_nowait():
                        self._unanswered.append(step)
            while self._unanswered:
                self._unanswered.popleft().set_exception(self.failure)
            self.cancel()
