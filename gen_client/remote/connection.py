"""A gRPC channel to one replica, and the calls on it.

Guides and vocabularies must reach the replica that holds the Step stream, and a frozen replica must be left although
its connection looks healthy. gRPC's own balancing offers neither, so a channel here has a single address.
"""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from gen_client.remote.addresses import Address
from gen_client.remote.io_thread import Future, IoThread, in_background
from gen_client.remote.options import ConnectionOptions, TlsFiles
from maskwire_proto import rpc
from maskwire_proto.errors import AccessDenied, ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import CompileResponse, Error

T = TypeVar("T")

# How long an answer may take before the replica is asked whether it is alive, and between two such checks.
_PATIENCE_SECONDS = 0.25
_CHECK_POLL_SECONDS = 0.05
# A request has the time to cross a link this slow, on top of call_timeout_seconds.
_SLOWEST_BYTES_A_SECOND = 8 << 10
# grpc.health.v1.HealthCheckResponse(status=SERVING)
_SERVING = b"\x08\x01"


class CallFailed(Exception):
    """A call has failed in a way that `Channel.retry` may mend. It never reaches a user.

    `connection` is None if no replica is to blame, as when a stream has ended in good order. `error` is the replica's
    own refusal, and None if it gave no usable answer. With `is_outdated`, it is healthy but too old for a guide.
    """

    def __init__(
        self,
        message: str,
        connection: "Connection | None" = None,
        error: Error | None = None,
        is_outdated: bool = False,
    ) -> None:
        super().__init__(message)
        self.connection = connection
        self.error = error
        self.is_outdated = is_outdated


class Deadline:
    """When to give up on a request. Time that a live replica spends on it does not count."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._timeout_seconds = options.patience_seconds
        self._at = time.monotonic() + options.patience_seconds
        self._latest = self._at + options.call_timeout_seconds
        self._transfers_seconds = 0.0
        self.silences: Counter[Address] = Counter()
        """How often each replica has missed a health check during this request."""
        self.outdated: set[Address] = set()
        """The replicas that have proved too old for a guide during this request."""

    def extend(self, transfer_seconds: float = 0.0) -> None:
        """Start the time again, since a replica has shown that it is alive."""
        # A guide may cross the link twice, with the vocabulary in between.
        self._transfers_seconds = max(self._transfers_seconds, 3 * transfer_seconds)
        self._at = min(time.monotonic() + self._timeout_seconds, self._latest + self._transfers_seconds)

    def seconds_left(self) -> float:
        return max(0.0, self._at - time.monotonic())


class Connection:
    """Requests and responses are serialized messages. A connection that is dropped closes when its calls end.

    The I/O thread makes it, and calls `open_steps` and `check_health`. The other methods are for callers' threads.
    """

    def __init__(self, address: Address, tls: TlsFiles | None, options: ConnectionOptions, io: IoThread) -> None:
        self.address = address
        self.tls = tls
        self._options = options
        self.io = io
        self._metadata: list[tuple[str, str | bytes]] = []
        if options.token:
            self._metadata.append(("authorization", f"Bearer {options.token}"))
        if options.model:
            self._metadata.append((rpc.MODEL_KEY, rpc.clip(options.model, rpc.MAX_MODEL_BYTES).encode()))
        arguments = [
            ("grpc.default_authority", options.tls_server_name or address.authority),
            # Otherwise a new channel would share the old one's connection, or its back-off.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.max_receive_message_length", -1),
            # These set TCP_USER_TIMEOUT: the kernel ends a connection on which no byte is acknowledged for so long.
            # The pings themselves would queue behind a slow upload, so they are as good as off.
            ("grpc.keepalive_timeout_ms", 20_000),
            ("grpc.keepalive_time_ms", 1 << 30),
            ("grpc.http2.ping_timeout_ms", 1 << 30),
        ]
        if tls is None:
            self._channel = grpc.insecure_channel(address.target, arguments)
        else:
            self._channel = grpc.secure_channel(address.target, grpc.ssl_channel_credentials(*tls), arguments)
        self._unary: Callable[[str], Any] = functools.cache(self._channel.unary_unary)

    def compile(self, request: bytes, deadline: Deadline) -> CompileResponse:
        return CompileResponse.FromString(self._call("Compile", request, deadline, Error.GUIDE_TOO_LARGE))

    def put_vocabulary(self, vocabulary: bytes, deadline: Deadline) -> None:
        self._call("PutVocabulary", vocabulary, deadline, Error.VOCABULARY_TOO_LARGE)

    def failure(self, problem: str) -> CallFailed:
        """The exception that has the client leave this replica and try another."""
        return CallFailed(f"{self.address.target}: {problem}", self)

    def translate(self, status: grpc.RpcError, too_large: Error.Kind.ValueType) -> Exception:
        """What a failed call means for the client.

        gRPC itself refuses a message past the size limit, with no Error. That becomes one of the kind `too_large`.
        """
        trailing: Any = status.trailing_metadata() or ()
        if serialized := dict(trailing).get(rpc.ERROR_KEY):
            error = Error.FromString(serialized)
        elif status.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            error = Error(kind=too_large, reason=f"past the service's max_message_bytes: {status.details()}")
        elif status.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            return AccessDenied(f"{self.address.authority} refused this client: {status.details()}")
        else:
            return self.failure(f"{status.code().name}: {status.details()}")
        return CallFailed(f"{self.address.target}: {error.reason}", self, error)

    def _call(self, method: str, request: bytes, deadline: Deadline, too_large: Error.Kind.ValueType) -> bytes:
        answer: Future[bytes] = Future()
        futures: list[Any] = []

        def finish(future: Any) -> None:
            if future.code() == grpc.StatusCode.OK:
                answer.set_result(future.result())
            else:
                answer.set_exception(self.translate(future, too_large))

        def start() -> None:
            futures.append(self._unary(f"/{rpc.SERVICE}/{method}").future(request, metadata=self._metadata))
            futures[0].add_done_callback(finish)

        try:
            self.io.run(start)
            return self.wait(answer, len(request), deadline)
        finally:
            # After an interrupt this stops the compile. It also keeps the future's finalizer out of this thread.
            self.io.post(lambda: futures.pop().cancel())

    def open_steps(self, requests: Iterator[bytes]) -> Any:
        stub: Any = self._channel.stream_stream(f"/{rpc.SERVICE}/Step")
        return stub(requests, metadata=self._metadata)

    def stream_masks(self, request: bytes) -> list[bytes]:
        """The responses that arrive in good time. A failure is ignored, since the steps would meet it again."""
        responses: list[bytes] = []
        seconds = self._options.probe_timeout_seconds

        def read() -> None:
            stub: Any = self._channel.unary_stream(f"/{rpc.SERVICE}/StreamMasks")
            with contextlib.suppress(grpc.RpcError):
                for response in stub(request, timeout=seconds, metadata=self._metadata):
                    responses.append(response)

        self.io.run(lambda: in_background(read)).wait(seconds)
        return responses.copy()

    def wait(self, answer: Future[T], request_bytes: int, deadline: Deadline) -> T:
        """Wait for as long as the replica shows that it is alive.

        A short deadline would cut off honest work, and a long one would leave a frozen replica too late.
        """
        if not answer.wait(min(_PATIENCE_SECONDS, deadline.seconds_left())):
            self._wait_while_alive(answer, request_bytes, deadline)
        result = answer.result()
        deadline.extend()
        return result

    def _wait_while_alive(self, answer: Future[T], request_bytes: int, deadline: Deadline) -> None:
        transfer_seconds = request_bytes / _SLOWEST_BYTES_A_SECOND
        give_up = time.monotonic() + self._options.call_timeout_seconds + transfer_seconds
        while True:
            witness = self._check_alive(answer, deadline)
            if answer.done:
                return
            if witness is None or time.monotonic() > give_up:
                break
            deadline.extend(transfer_seconds)
            if answer.wait(_PATIENCE_SECONDS):
                return
        if witness is self:
            # Trying another replica would only keep that one as busy.
            raise ServiceUnavailable(f"{self.address.target} is alive, but took longer than call_timeout_seconds")
        deadline.silences[self.address] += 1
        raise self.failure("it does not answer")

    def check_health(self, timeout_seconds: float) -> Future[bool | None]:
        """Whether the replica serves, or None if it is silent."""
        outcome: Future[bool | None] = Future()

        def finish(future: Any) -> None:
            serving = future.code() == grpc.StatusCode.OK and future.result() == _SERVING
            outcome.set_result(None if future.code() == grpc.StatusCode.DEADLINE_EXCEEDED else serving)

        stub: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        future = stub.future(b"", timeout=timeout_seconds)
        # The closure keeps the future, which would cancel its call if it were collected.
        future.add_done_callback(lambda _: finish(future))
        return outcome

    def _check_alive(self, answer: Future[T], deadline: Deadline) -> "Connection | None":
        """The connection on which the replica answers a health check, unless `answer` comes first.

        On a slow link the check queues behind a large message, so a second one takes a connection of its own. A
        replica that missed one has twice as long for the next, in case it is merely far away.
        """
        seconds = self._options.probe_timeout_seconds * 2 ** deadline.silences[self.address]
        seconds = min(seconds, deadline.seconds_left())
        here = self.io.run(lambda: self.check_health(seconds))
        beside: Future[bool | None] | None = None
        while not answer.wait(_CHECK_POLL_SECONDS):
            if here.done and here.value is not None:
                return self
            if beside is None:
                other = self.io.run(lambda: Connection(self.address, self.tls, self._options, self.io))
                beside = self.io.run(functools.partial(other.check_health, seconds))
            elif beside.done and beside.value:
                return other
            elif here.done and beside.done:
                break
        return None
