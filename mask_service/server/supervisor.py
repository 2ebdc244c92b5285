"""Several serving processes on one port. The kernel spreads connections over them."""

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
import time
from multiprocessing.process import BaseProcess

from prometheus_client import CollectorRegistry, multiprocess

from mask_service.server import logs, metrics
from mask_service.server.serve import log_ready, serve
from mask_service.server.settings import Settings

_RESTART_PAUSE_SECONDS = 1.0


def supervise(settings: Settings) -> None:
    """Run the processes, and replace any that dies, until SIGTERM or SIGINT."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="mask-service-") as metrics_folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_folder
        if settings.metrics_listen is not None:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
            metrics.expose(settings.metrics_listen, registry)
        try:
            processes = _start(settings, settings.processes)
            log_ready(settings)
            while True:
                multiprocessing.connection.wait([process.sentinel for process in processes])
                time.sleep(_RESTART_PAUSE_SECONDS)
                for process in [process for process in processes if not process.is_alive()]:
                    logs.log(logging.ERROR, "process_died", pid=process.pid, status=process.exitcode)
                    multiprocess.mark_process_dead(process.pid)  # type: ignore[no-untyped-call]
                    processes.remove(process)
                    processes += _start(settings, 1)
        except KeyboardInterrupt:
            pass
        finally:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_IGN)
            children = multiprocessing.active_children()
            for child in children:
                child.terminate()
            for child in children:
                child.join()


def _start(settings: Settings, count: int) -> list[BaseProcess]:
    """Start the processes, and wait until they serve."""
    context = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork.
    processes: list[BaseProcess] = []
    signals = []
    for _ in range(count):
        ours, theirs = context.Pipe(duplex=False)
        processes.append(context.Process(target=_run, args=(settings, theirs)))
        processes[-1].start()
        theirs.close()
        signals.append(ours)
    try:
        for ready in signals:
            ready.recv_bytes()
    except EOFError:
        raise OSError("a serving process ended as it started") from None
    return processes


def _run(settings: Settings, ready: multiprocessing.connection.Connection) -> None:
    logs.configure(settings.log_level)
    parent = multiprocessing.parent_process()
    assert parent is not None
    serve(settings, lambda: ready.send_bytes(b""), parent.sentinel)
