"""One channel to one replica.

Guides and vocabularies must reach the replica that holds the Step stream, and a frozen replica must be left although
its connection looks healthy. gRPC's own balancing offers neither, so a channel here has a single address.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from gen_client.remote.options import ConnectionOptions
from maskwire_proto import rpc
from maskwire_proto.errors import ServiceUnavailable
from maskwire_proto.v1.mask_service_pb2 import Error

# How long an answer may take before the replica is asked whether it is alive, and between two such checks.
_PATIENCE_SECONDS = 0.25
# grpc.health.v1.HealthCheckResponse(status=SERVING)
_SERVING = b"\x08\x01"


class ReplicaFailed(Exception):
    """The replica did not answer. Another may."""


class Deadline:
    """When to give up on a request. Time that a live replica spends on it does not count."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._timeout_seconds = options.timeout_seconds
        self._at = time.monotonic() + options.timeout_seconds
        self._latest = self._at + options.call_timeout_seconds

    def extend(self) -> None:
        self._at = min(time.monotonic() + self._timeout_seconds, self._latest)

    def seconds_left(self) -> float:
        return max(0.0, self._at - time.monotonic())


@dataclass(frozen=True)
class Address:
    target: str
    """What gRPC dials: one IP address or Unix socket."""
    authority: str
    """The name by which the user knows it, which its certificate must have."""


def channel_credentials(options: ConnectionOptions) -> grpc.ChannelCredentials | None:
    files = (options.tls_ca, options.tls_key, options.tls_cert)
    if not (options.tls or options.tls_server_name or any(files)):
        return None
    return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))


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
    """Requests and responses are serialized messages. A connection that is dropped closes when its calls end."""

    def __init__(
        self, address: Address, credentials: grpc.ChannelCredentials | None, options: ConnectionOptions
    ) -> None:
        self.address = address
        self._options = options
        self._metadata = (("authorization", f"Bearer {options.token}"),) if options.token else ()
        arguments = [
            ("grpc.default_authority", options.tls_server_name or address.authority),
            # Otherwise a new channel would share the old one's connection, or its back-off.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.max_receive_message_length", 256 << 20),
        ]
        if credentials is None:
            self._channel = grpc.insecure_channel(address.target, arguments)
        else:
            self._channel = grpc.secure_channel(address.target, credentials, arguments)

    def call(self, method: str, request: bytes, deadline: Deadline, too_large: Error.Kind.ValueType) -> bytes:
        stub: Any = self._channel.unary_unary(f"/{rpc.SERVICE}/{method}")
        future = stub.future(request, timeout=self._options.call_timeout_seconds, metadata=self._metadata)

        def answered(seconds: float) -> bool:
            try:
                future.exception(seconds)
            except grpc.FutureTimeoutError:
                return False
            return True

        try:
            self.wait(answered, deadline)
            response: bytes = future.result()
        except grpc.RpcError as failure:
            raise translate(failure, self.address, too_large) from None
        finally:
            future.cancel()  # After an interrupt, so that the service stops compiling.
        return response

    def open_steps(self, requests: Any) -> Any:
        # The service ends a stream long before this deadline.
        stub: Any = self._channel.stream_stream(f"/{rpc.SERVICE}/Step")
        return stub(requests, timeout=5 * self._options.call_timeout_seconds, metadata=self._metadata)

    def stream_masks(self, request: bytes) -> list[bytes]:
        """The responses that arrive in good time. Steps fetch the rest, and meet any fault again."""
        stub: Any = self._channel.unary_stream(f"/{rpc.SERVICE}/StreamMasks")
        responses: list[bytes] = []
        try:
            for response in stub(request, timeout=self._options.probe_timeout_seconds, metadata=self._metadata):
                responses.append(response)
        except grpc.RpcError:
            pass
        return responses

    def wait(self, answered: Callable[[float], bool], deadline: Deadline) -> None:
        """Wait, for as long as the replica shows that it is alive, until `answered(seconds)` is true.

        A short deadline would cut off honest work, and a long one would leave a frozen replica too late.
        """
        give_up = time.monotonic() + self._options.call_timeout_seconds
        while not answered(min(_PATIENCE_SECONDS, deadline.seconds_left())):
            check = self.check_health(min(self._options.probe_timeout_seconds, deadline.seconds_left()))
            if check.exception() is not None and check.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                problem = "does not answer"
            elif time.monotonic() > give_up:
                problem = "is alive, but took longer than call_timeout_seconds"
            else:
                deadline.extend()
                continue
            if not answered(0):
                raise ReplicaFailed(f"{self.address.target} {problem}")
            return

    def check_health(self, timeout_seconds: float) -> Any:
        """A future, for `is_serving`."""
        stub: Any = self._channel.unary_unary("/grpc.health.v1.Health/Check")
        return stub.future(b"", timeout=timeout_seconds)


def is_serving(check: Any) -> bool:
    return bool(check.done() and check.code() == grpc.StatusCode.OK and check.result() == _SERVING)
