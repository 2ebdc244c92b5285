"""One serving process: it builds the parts, serves until it is told to stop, and drains."""

import asyncio
import logging
import signal
from collections.abc import Callable
from typing import Any

import grpc
import psutil
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mask_service import version
from mask_service.server import metrics, security
from mask_service.server.admission import Admission
from mask_service.server.compile_pool import CompilePool
from mask_service.server.engine_threads import EngineThreads
from mask_service.server.handlers import MaskService
from mask_service.server.logs import log
from mask_service.server.programs import Programs, ServiceEvents
from mask_service.server.redis_cache import RedisCache
from mask_service.server.settings import Endpoint, Settings
from mask_service.server.vocabularies import Vocabularies
from maskwire_proto import rpc

_SHARE_SECONDS = 0.1
_MEASURE_SECONDS = 2.0
# gRPC clients look for new replicas only when a connection closes. Ours do at each stream's end, and keep their
# connection, since the next may land on another process. So one lasts for this many streams.
_STREAMS_A_CONNECTION = 15
# After that, calls in progress have this long, which an upload over a slow link may need.
_GRACE_SECONDS = 3600
_LARGEST_OPTION = (1 << 31) - 1


def serve(settings: Settings, on_ready: Callable[[], None], parent: int | None = None) -> None:
    """Serve until SIGTERM or SIGINT, or until the file descriptor `parent` becomes readable."""
    uvloop.run(_serve(settings, on_ready, parent))


async def _serve(settings: Settings, on_ready: Callable[[], None], parent: int | None) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    if parent is not None:
        loop.add_reader(parent, stop.set)

    metrics.start_at_zero()
    redis = RedisCache(settings) if settings.redis else None
    pool = CompilePool(settings.compile_workers, settings.compile_workers, settings.limits, ServiceEvents())
    programs = Programs(pool, redis, settings.limits)
    vocabularies = Vocabularies(redis, settings.limits)
    admission = Admission(settings.limits)
    threads = EngineThreads(vocabularies.budget)
    service = MaskService(vocabularies, programs, admission, threads, settings)
    healthy: Any = health.aio.HealthServicer()

    try:
        servers = _servers(settings, service, healthy)
        await healthy.set(rpc.SERVICE, health_pb2.HealthCheckResponse.SERVING)
        # A task that fails ends the process, which is better than serving without it.
        async with asyncio.TaskGroup() as group:
            chores = [admission.watch_forever(), threads.tidy_forever(), _measure_forever(vocabularies, programs)]
            if redis is not None:
                chores += [redis.write_forever(), _share_forever(vocabularies, redis)]
            tasks = [group.create_task(chore) for chore in chores]
            for server in servers:
                await server.start()
            on_ready()
            await stop.wait()
            if parent is not None:
                loop.remove_reader(parent)

            log(logging.INFO, "draining")
            await healthy.enter_graceful_shutdown()
            stopping = group.create_task(servers[0].stop(settings.drain_seconds))
            while not stopping.done():
                service.end_streams()
                await asyncio.wait([stopping], timeout=0.05)
            for server in servers[1:]:
                await server.stop(None)
            for task in tasks:
                task.cancel()
    finally:
        pool.close()
        if redis is not None:
            await redis.close()


def log_ready(settings: Settings) -> None:
    log(
        logging.INFO,
        "listening",
        address=settings.listen,
        health_address=settings.health_listen,
        metrics_address=settings.metrics_listen,
        processes=settings.processes,
        version=version.VERSION,
    )


def _servers(settings: Settings, service: MaskService, healthy: Any) -> list[grpc.aio.Server]:
    """The service's own, and then one for health checks alone if it has an address."""
    sharing = ("grpc.so_reuseport", int(settings.processes > 1))
    age_ms = int(1000 * _STREAMS_A_CONNECTION * settings.stream_seconds)
    grace_ms = int(1000 * max(_GRACE_SECONDS, 2 * settings.stream_seconds, 4 * settings.limits.max_compile_seconds))
    server = grpc.aio.server(
        handlers=[service.handler()],
        interceptors=[security.RequireToken(settings.token)] if settings.token else [],
        options=[
            sharing,
            ("grpc.max_receive_message_length", min(settings.limits.max_message_bytes, _LARGEST_OPTION)),
            ("grpc.max_connection_age_ms", min(age_ms, _LARGEST_OPTION)),
            ("grpc.max_connection_age_grace_ms", min(grace_ms, _LARGEST_OPTION)),
            ("grpc.http2.min_ping_interval_without_data_ms", 1000),
            # gRPC measures the link with pings, whose answers queue behind a slow upload.
            ("grpc.http2.ping_timeout_ms", 1000 * _GRACE_SECONDS),
        ],
    )
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection.enable_server_reflection([rpc.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    _listen(server, settings.listen, security.server_credentials(settings))
    if settings.health_listen is None:
        return [server]
    for_probes = grpc.aio.server(options=[sharing])
    health_pb2_grpc.add_HealthServicer_to_server(healthy, for_probes)
    _listen(for_probes, settings.health_listen, None)
    return [server, for_probes]


def _listen(server: grpc.aio.Server, endpoint: Endpoint, credentials: grpc.ServerCredentials | None) -> None:
    try:
        if credentials is None:
            server.add_insecure_port(str(endpoint))
        else:
            server.add_secure_port(str(endpoint), credentials)
    except RuntimeError:
        raise OSError(f"cannot listen on {endpoint}") from None


async def _share_forever(vocabularies: Vocabularies, redis: RedisCache) -> None:
    while True:
        await asyncio.sleep(_SHARE_SECONDS)
        for vocabulary in vocabularies:
            await vocabulary.share_indices(redis)


async def _measure_forever(vocabularies: Vocabularies, programs: Programs) -> None:
    process = psutil.Process()
    while True:
        metrics.MEMORY_BYTES.labels("resident").set(process.memory_info().rss)
        metrics.MEMORY_BYTES.labels("programs").set(programs.size_bytes)
        metrics.MEMORY_BYTES.labels("guides").set(vocabularies.guides.size_bytes)
        metrics.MEMORY_BYTES.labels("vocabularies").set(vocabularies.size_bytes)
        metrics.MEMORY_BYTES.labels("engines").set(vocabularies.budget.used_bytes)
        await asyncio.sleep(_MEASURE_SECONDS)
