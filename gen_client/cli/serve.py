"""`maskwire serve`. The model runs on the main thread, and HTTP on another."""

import argparse
import contextlib
import ipaddress
import logging
import os
import signal
import socket
import ssl
import threading
import time
import warnings
from dataclasses import fields
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import transformers
import uvicorn

from gen_client.cli.loading import load_model, loaders
from gen_client.client import MaskClient
from gen_client.server.app import make_app
from gen_client.server.completions import PREPARING_THREADS
from gen_client.server.errors import ApiError
from gen_client.server.limits import ServerLimits
from gen_client.server.metrics import Metrics
from gen_client.server.request import ChatRequest
from gen_client.server.scheduler import Completion, Scheduler, Update
from gen_client.server.served_model import ServedModel
from maskwire_proto.errors import ignore_guide_warnings

_MOST_PIXELS = 50_000_000
_KEEP_ALIVE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection, so that none sends a request on one that is closing."""
_LAST_ERRORS_SECONDS = 3
"""After the drain, for telling the clients that are left."""
_log = logging.getLogger("maskwire")


def run(args: argparse.Namespace, connection: dict[str, Any]) -> int:
    # Whatever can be refused is refused before the model is loaded.
    limits = ServerLimits(**{each.name: getattr(args, each.name) for each in fields(ServerLimits)})
    api_key = args.api_key or os.environ.get("MASKWIRE_API_KEY", "").strip() or None
    if args.https_cert:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(args.https_cert, args.https_key)
    elif args.https_key:
        raise ValueError("--https-key goes with --https-cert")
    with _bound(args.listen, api_key) as listener:
        _configure_libraries()
        kind, reader = loaders(args.model, needs_media=limits.max_media > 0)
        # In a process of its own, a heavy guide does not take the GIL from the model, and can be ended.
        options = connection or {"compile_workers": PREPARING_THREADS}
        with MaskClient(reader.from_pretrained(args.model), **options) as client:
            loaded = load_model(args.model, kind, args.device, args.dtype)
            model = ServedModel(args.served_model_name or args.model, loaded, client, limits)
            scheduler = Scheduler(model, metrics := Metrics(model.cache))
            _warm_up(model)
            config = uvicorn.Config(
                make_app(model, scheduler, metrics, api_key),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=limits.drain_seconds + _LAST_ERRORS_SECONDS,
                ssl_certfile=args.https_cert,
                ssl_keyfile=args.https_key,
            )
            return _serve(uvicorn.Server(config), listener, scheduler, model)


def _bound(listen: str, api_key: str | None) -> socket.socket:
    """It refuses connections until the model is ready."""
    try:
        address = urlsplit(f"//{listen}")
        host, port = address.hostname, address.port
    except ValueError:
        host = port = None
    if host is None or port is None:
        raise ValueError(f"--listen must be HOST:PORT, not {listen!r}")
    family, kind, protocol, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if api_key is None and not ipaddress.ip_address(place[0]).is_loopback:
        raise ValueError(f"others on the network of {listen} could use the model: set MASKWIRE_API_KEY or --api-key")
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind(place)
    except OSError as error:
        listener.close()
        raise ValueError(f"cannot listen on {listen}: {error.strerror}") from None
    return listener


def _configure_libraries() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _log.setLevel(logging.INFO)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    ignore_guide_warnings()
    with contextlib.suppress(ModuleNotFoundError):
        from PIL import Image

        # A small file can unpack to gigabytes. Pillow warns above its setting, and refuses above twice that.
        Image.MAX_IMAGE_PIXELS = _MOST_PIXELS // 2
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def _warm_up(model: ServedModel) -> None:
    """One guided request, so that a model or a service that does not work stops the start."""
    body = {"messages": [{"role": "user", "content": "Hello"}], "response_format": {"type": "json_object"}}
    request = ChatRequest.model_validate(body | {"max_tokens": 4})
    scheduler = Scheduler(model, Metrics(None))
    updates: list[Update | ApiError] = []
    try:
        scheduler.submit(Completion(model.prepare(request), updates.append))
        while not updates:
            scheduler.step()
        if isinstance(updates[0], ApiError):
            raise updates[0]
    except ApiError as error:
        raise ValueError(f"{model.name} cannot answer a chat: {error}") from None
    if model.cache is not None:
        model.cache.clear()


def _serve(server: uvicorn.Server, listener: socket.socket, scheduler: Scheduler, model: ServedModel) -> int:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, server.handle_exit)
    listener.listen(server.config.backlog)
    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=server.run, args=([listener],), name="maskwire-http", daemon=True)
    thread.start()
    scheme = "https" if server.config.is_ssl else "http"
    _log.info("serving %s at %s://%s:%d/v1", model.name, scheme, f"[{host}]" if ":" in host else host, port)
    while thread.is_alive() and not server.should_exit:
        scheduler.step()
    # uvicorn now takes no new request, and its thread ends once the others have their answers.
    give_up = time.monotonic() + model.limits.drain_seconds
    while thread.is_alive() and time.monotonic() < give_up:
        scheduler.step()
    while thread.is_alive():
        scheduler.refuse_all(ApiError("the server is shutting down", status=HTTPStatus.SERVICE_UNAVAILABLE))
        thread.join(0.1)
    return 0 if server.should_exit else 2
