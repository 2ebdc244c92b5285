"""The `mask-service` command."""

import dataclasses
import importlib.util
import socket
import sys
from collections.abc import Sequence

from mask_service.server import logs
from mask_service.server.settings import Endpoint, Settings, parse_settings

_SERVICE_EXTRA = ("grpc_health", "grpc_reflection", "prometheus_client", "psutil", "redis", "uvloop")


def main(arguments: Sequence[str] | None = None) -> None:
    settings = parse_settings(arguments)
    if missing := [name for name in _SERVICE_EXTRA if importlib.util.find_spec(name) is None]:
        sys.exit(f"mask-service: {missing[0]} is missing. Install maskwire with its `service` extra.")
    logs.configure(settings.log_level)
    try:
        _run(settings)
    except (OSError, ValueError) as error:
        sys.exit(f"mask-service: {error}")


def _run(settings: Settings) -> None:
    from mask_service.server import metrics, security
    from mask_service.server.redis_cache import RedisCache
    from mask_service.server.serve import log_ready, serve
    from mask_service.server.supervisor import supervise

    # Whatever is wrong with the settings is said once, before any process starts.
    security.server_credentials(settings)
    if settings.redis:
        RedisCache(settings)
    security.check_exposure(settings)
    settings = dataclasses.replace(
        settings,
        listen=_claim(settings.listen),
        health_listen=settings.health_listen and _claim(settings.health_listen),
        metrics_listen=settings.metrics_listen and _claim(settings.metrics_listen),
    )

    if settings.processes > 1:
        supervise(settings)
        return
    if settings.metrics_listen is not None:
        metrics.expose(settings.metrics_listen)
    serve(settings, lambda: log_ready(settings))


def _claim(endpoint: Endpoint) -> Endpoint:
    """Check that the port is free, and choose one for port 0. Processes that share a port would join a stranger."""
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        with socket.create_server((endpoint.host, endpoint.port), family=family) as probe:
            return Endpoint(endpoint.host, probe.getsockname()[1])
    except OSError as error:
        raise OSError(f"cannot listen on {endpoint}: {error.strerror}") from None


if __name__ == "__main__":
    main()
