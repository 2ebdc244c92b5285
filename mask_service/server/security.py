"""TLS, the bearer token, and the rule that an open port needs TLS."""

import hmac
import ipaddress
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from mask_service.server import metrics
from mask_service.server.logs import log
from mask_service.server.settings import Settings

# Kubernetes probes cannot send a token, and a health check tells nothing else.
_OPEN_PREFIX = "/grpc.health.v1.Health/"


def check_exposure(settings: Settings) -> None:
    if settings.allow_insecure or settings.tls_cert:
        return
    addresses = socket.getaddrinfo(settings.listen.host, None)
    if not all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses):
        risk = "read the token on its way" if settings.token else "use the service"
        raise ValueError(
            f"others on the network of {settings.listen} could {risk}. "
            "Give --tls-cert and --tls-key, or say --allow-insecure"
        )


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise ValueError("TLS needs both --tls-cert and --tls-key")
    files = _TlsFiles(cert, key, client_ca)
    renewed: Any = files.renewed  # gRPC's stubs leave out that it may return None.
    return grpc.dynamic_ssl_server_credentials(files.load(), renewed, client_ca is not None)


class _TlsFiles:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._last_read: tuple[bytes, bytes, bytes | None] | None = None

    def load(self) -> grpc.ServerCertificateConfiguration:
        key, cert, authorities = self._last_read = self._read()
        try:
            # gRPC would report a bad file as a port that cannot be bound.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
        except ssl.SSLError as error:
            raise ValueError(f"the TLS files are not PEM certificates and their unencrypted key: {error}") from None
        return grpc.ssl_server_certificate_configuration([(key, cert)], authorities)

    def renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake. Given None it keeps what it has, as it must halfway through a renewal."""
        try:
            if self._read() == self._last_read:
                return None
            configuration = self.load()
        except (OSError, ValueError) as error:
            log(logging.WARNING, "tls_not_renewed", error=str(error))
            return None
        log(logging.INFO, "tls_renewed")
        return configuration

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        authorities = self._client_ca.read_bytes() if self._client_ca else None
        return self._key.read_bytes(), self._cert.read_bytes(), authorities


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
