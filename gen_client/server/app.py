"""The server's routes, and who may use them."""

import hmac
import ipaddress
import time
from http import HTTPStatus
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gen_client.server.completions import ChatCompletions, error_response
from gen_client.server.errors import ApiError
from gen_client.server.metrics import Metrics
from gen_client.server.scheduler import Scheduler
from gen_client.server.served_model import ServedModel


def make_app(model: ServedModel, scheduler: Scheduler, metrics: Metrics, api_key: str | None) -> Starlette:
    card = {"id": model.name, "object": "model", "created": int(time.time()), "owned_by": "maskwire"}
    card["max_model_len"] = model.context

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        if request.path_params["name"] != model.name:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return JSONResponse(card)

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics_page(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def unrouted(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        return error_response(ApiError(message, status=HTTPStatus(error.status_code)))

    routes = [
        Route("/v1/chat/completions", ChatCompletions(model, scheduler, metrics), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
        Route("/metrics", metrics_page),
    ]
    guard = Middleware(_Guard, api_key=api_key)
    return Starlette(routes=routes, middleware=[guard], exception_handlers={HTTPException: unrouted})


class _Guard:
    """Refuses a request before its body is read. `/health` is open, since a probe has no key."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._api_key = app, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] == "/health" else self._refusal(Headers(scope=scope))
        await (self._app if refusal is None else error_response(refusal))(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        if self._api_key is not None:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(key.encode("latin-1"), self._api_key.encode()):
                return None
            return ApiError("the API key is wrong or missing", status=HTTPStatus.UNAUTHORIZED, code="invalid_api_key")
        # Any web page can make a browser post to loopback, or point a name of its own there to read the answers.
        if _is_local(f"//{headers.get('host', 'localhost')}") and _is_local(headers.get("origin", "//localhost")):
            return None
        message = "without an API key, the server answers only requests whose Host and Origin are loopback"
        return ApiError(message, status=HTTPStatus.FORBIDDEN)


def _is_local(url: str) -> bool:
    try:
        host = urlsplit(url).hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
