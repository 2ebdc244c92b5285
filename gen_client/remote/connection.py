"""One channel to one replica.

Guides and vocabularies must reach the replica that holds the Step stream, and a frozen replica must be left although
its connection looks healthy. gRPC's own balancing offers neither, so a channel here has a single address.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from gen_client.remote.addresses import Address
from gen_client.remote.keeper import Keeper, Outcome
from gen_client.remote.options import ConnectionOptions, TlsFiles
from maskwire_proto import rpc
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import Error

T = TypeVar("T")

# How long an answer may take before the replica is asked whether it is alive, and between two such checks.
_PATIENCE_SECONDS = 0.25
_CHECK_POLL_SECONDS = 0.05
# A request has the time to cross a link this slow, on top of call_timeout_seconds.
_SLOWEST_BYTES_A_SECOND = 8 << 10
# grpc.health.v1.HealthCheckResponse(status=SERVING)
_SERVING = b"\x08\x01"


class ReplicaFailed(Exception):
    """The replica did not answer. Another may."""


class Deadline:
    """When to give up on a request. Time that a live replica spends on it does not count."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._timeout_seconds = options.patience_seconds
        self._at = time.monotonic() + options.patience_seconds
        self._latest = self._at + options.call_timeout_seconds
        self._transfers_seconds = 0.0
        self.silences: dict[Address, int] = {}
        """How often each replica has missed a health check during this request."""

    def extend(self, transfer_seconds: float = 0.0) -> None:
        # A guide may cross the link twice, with the vocabulary in between.
        self._transfers_seconds = max(self._transfers_seconds, 3 * transfer_seconds)
        self._at = min(time.monotonic() + self._timeout_seconds, self._latest + self._transfers_seconds)

    def seconds_left(self) -> float:
        return max(0.0, self._at - time.monotonic())


def translate(failure: grpc.RpcError, address: Address, too_large: Error.Kind.ValueType) -> Exception:
    """A Refusal if the service gave a reason, and otherwise what the status means for the client.

    gRPC itself refuses a message past the size limit, with no Error. That becomes one of the kind `too_large`.
    """
    trailing: Any = failure.trailing_metadata() or ()
    if error := dict(trailing).get(rpc.ERROR_KEY):
        return rpc.Refusal(Error.FromString(error))
    if failure.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return ServiceUnavailable(f"{address.authority} refused this client: {failure.details()}")
    if failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return rpc.refusal(too_large, f"past the service's max_message_bytes: {failure.details()}")
    return ReplicaFailed(f"{address.target}: {failure.code().name}: {failure.details()}")


class Connection:
    """Requests and responses are serialized messages. A connection that is dropped closes when its calls end.

    The keeper makes it, and calls `open_steps` and `check_health`. The other methods are for callers' threads.
    """

    def __init__(self, address: Address, tls: TlsFiles | None, options: ConnectionOptions, keeper: Keeper) -> None:
        self.address = address
        self.tls = tls
        self._options = options
        self._keeper = keeper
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

    def call(self, method: str, request: bytes, deadline: Deadline, too_large: Error.Kind.ValueType) -> bytes:
        answer: Outcome[bytes] = Outcome()
        futures: list[Any] = []

        def finish(future: Any) -> None:
            if future.code() == grpc.StatusCode.OK:
                answer.give(future.result())
            else:
                answer.fail(translate(future, self.address, too_large))

        def start() -> None:
            futures.append(self._unary(f"/{rpc.SERVICE}/{method}").future(request, metadata=self._metadata))
            futures[0].add_done_callback(finish)

        try:
            self._keeper.run(start)
            return self.wait(answer, len(request), deadline)
        finally:
            # After an interrupt this stops the compile. It also keeps the future's finalizer out of this thread.
            self._keeper.post(lambda: futures.pop().cancel())

    def open_steps(self, requests: Iterator[bytes]) -> Any:
        stub: Any = self._channel.stream_stream(f"/{rpc.SERVICE}/Step")
        return stub(requests, metadata=self._metadata)

    def stream_masks(self, request: bytes) -> list[bytes]:
        """The responses that arrive in good time. Steps fetch the rest, and meet any fault again."""
        responses: list[bytes] = []
        ended: Outcome[None] = Outcome()
        seconds = self._options.probe_timeout_seconds

        def read() -> None:
            stub: Any = self._channel.unary_stream(f"/{rpc.SERVICE}/StreamMasks")
            with contextlib.suppress(grpc.RpcError):
                for response in stub(request, timeout=seconds, metadata=self._metadata):
                    responses.append(response)
            ended.give(None)

        self._keeper.run(lambda: threading.Thread(target=read, name="maskwire-states", daemon=True).start())
        ended.wait(seconds)
        return responses.copy()

    def wait(self, answer: Outcome[T], request_bytes: int, deadline: Deadline) -> T:
        """Wait for as long as the replica shows that it is alive.

        A short deadline would cut off honest work, and a long one would leave a frozen replica too late.
        """
        if answer.wait(min(_PATIENCE_SECONDS, deadline.seconds_left())):
            return answer.result()
        transfer_seconds = request_bytes / _SLOWEST_BYTES_A_SECOND
        give_up = time.monotonic() + self._options.call_timeout_seconds + transfer_seconds
        while True:
            witness = self._find_life(answer, deadline)
            if answer.done:
                return answer.result()
            if witness is None or time.monotonic() > give_up:
                break
            deadline.extend(transfer_seconds)
            if answer.wait(_PATIENCE_SECONDS):
                return answer.result()
        if witness is self:
            # The request would keep the next replica as busy.
            raise ServiceUnavailable(f"{self.address.target} is alive, but took longer than call_timeout_seconds")
        deadline.silences[self.address] = deadline.silences.get(self.address, 0) + 1
        raise ReplicaFailed(f"{self.address.target} does not answer")

    def check_health(self, timeout_seconds: float) -> Outcome[bool | None]:
        """Whether the replica serves, or None if it is silent."""
        outcome: Outcome[bool | None] = Outcome()

        def finish(future: Any) -> None:
            serving = future.code() == grpc.StatusCode.OK and future.result() == _SERVING
            outcome.give(None if future.code() == grpc.StatusCode.DEADLINE_EXCEEDED else serving)

        stub: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        future = stub.future(b"", timeout=timeout_seconds)
        # The closure keeps the future, which would cancel its call if it were collected.
        future.add_done_callback(lambda _: finish(future))
        return outcome

    def _find_life(self, answer: Outcome[T], deadline: Deadline) -> "Connection | None":
        """The connection on which the replica answers a health check, unless `answer` comes first.

        On a slow link the check queues behind a large message, so a second one takes a connection of its own. A
        replica that missed one has twice as long for the next, in case it is merely far away.
        """
        seconds = self._options.probe_timeout_seconds * 2 ** deadline.silences.get(self.address, 0)
        seconds = min(seconds, deadline.seconds_left())
        here = self._keeper.run(lambda: self.check_health(seconds))
        beside: Outcome[bool | None] | None = None
        while not answer.wait(_CHECK_POLL_SECONDS):
            if here.done and here.value is not None:
                return self
            if beside is None:
                other = self._keeper.run(lambda: Connection(self.address, self.tls, self._options, self._keeper))
                beside = self._keeper.run(functools.partial(other.check_health, seconds))
            elif beside.done and beside.value:
                return other
            elif here.done and beside.done:
                break
        return None
