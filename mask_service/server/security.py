"""TLS, the bearer token, and the rule that an open port needs one of them."""

import hmac
import ipaddress
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from mask_service.server import metrics
from mask_service.server.settings import Settings

# Kubernetes probes cannot send a token, and a health check tells nothing else.
_OPEN_PREFIX = "/grpc.health.v1.Health/"


def check_exposure(settings: Settings) -> None:
    if settings.allow_insecure or settings.tls_cert or settings.token:
        return
    addresses = socket.getaddrinfo(settings.listen.host, None)
    if not all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses):
        raise ValueError(
            f"anyone who can reach {settings.listen} could use the service. "
            "Give --tls-cert and --tls-key, or --token, or say --allow-insecure"
        )


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise ValueError("TLS needs both --tls-cert and --tls-key")
    pair = (key.read_bytes(), cert.read_bytes())
    authorities = client_ca.read_bytes() if client_ca else None
    try:
        # gRPC would report a bad file as a port that cannot be bound.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
    except ssl.SSLError as error:
        raise ValueError(f"the TLS files are not PEM certificates and their unencrypted key: {error}") from None
    return grpc.ssl_server_credentials([pair], authorities, require_client_auth=client_ca is not None)


class RequireToken(grpc.aio.ServerInterceptor):
    """Refuses a call without the token before any of its messages is read."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        given = str(dict(handler_call_details.invocation_metadata).get("authorization", "")).encode()
        if handler_call_details.method.startswith(_OPEN_PREFIX) or hmac.compare_digest(given, self._expected):
            return await continuation(handler_call_details)
        metrics.REFUSALS.labels("UNAUTHENTICATED").inc()
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: Any, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong")
