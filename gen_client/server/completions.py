"""The endpoint for chat completions: it admits a request, hands it to the scheduler, and sends what comes back."""

import asyncio
import functools
import json
import logging
import secrets
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from operator import itemgetter

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from gen_client.server.errors import ApiError, reported
from gen_client.server.metrics import Metrics
from gen_client.server.request import ChatRequest, read_request
from gen_client.server.response import Object
from gen_client.server.scheduler import Completion, Scheduler, Update
from gen_client.server.served_model import ServedModel
from gen_client.server.translation import may_need_masks

PREPARING_THREADS = 4
_BODY_SECONDS = 60
_CLIENT_LEFT = 499
"""nginx's status for it."""
_log = logging.getLogger("maskwire")


def error_response(error: ApiError) -> Response:
    headers = {
        HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
        HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    }
    return Response(json.dumps(error.body), error.status, headers.get(error.status), "application/json")


class ChatCompletions:
    """An ASGI application and not a function of a request, since it watches for its client to leave throughout."""

    def __init__(self, model: ServedModel, scheduler: Scheduler, metrics: Metrics) -> None:
        self._model, self._scheduler, self._metrics = model, scheduler, metrics
        self._threads = ThreadPoolExecutor(PREPARING_THREADS, "maskwire-prepare")
        self._guided_threads = ThreadPoolExecutor(PREPARING_THREADS, "maskwire-compile")
        """These may all be waiting for a compile or for the mask service, which must hold up no plain chat."""
        self._admitted = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, head = time.monotonic(), {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        try:
            # A request takes a place only once its body has come, so that a stalled upload keeps no other out.
            self._check_queue()
            body = await self._body(Request(scope, receive))
            self._check_queue()
            status = await self._answer_while_connected(body, head | {"model": self._model.name}, scope, receive, send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            status = (response := error_response(reported(error))).status_code
            await response(scope, receive, send)
        seconds = time.monotonic() - started
        self._metrics.requests.labels(int(status)).inc()
        if status == HTTPStatus.OK:
            self._metrics.seconds.observe(seconds)
        _log.info("%s: %d after %.3f s", head["id"], status, seconds)

    def _check_queue(self) -> None:
        if self._admitted >= self._model.limits.batch_size + self._model.limits.max_queue:
            raise ApiError("the queue is full: try again soon", status=HTTPStatus.TOO_MANY_REQUESTS, code="queue_full")

    async def _body(self, request: Request) -> bytes:
        most, body = self._model.limits.max_request_bytes, bytearray()
        declared = int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                chunks = request.stream()
                while max(declared, len(body)) <= most:
                    if (chunk := await anext(chunks, None)) is None:
                        return bytes(body)
                    body += chunk
        except TimeoutError:
            raise ApiError(f"the body took over {_BODY_SECONDS} s to come", status=HTTPStatus.REQUEST_TIMEOUT) from None
        raise ApiError(f"the body is larger than {most} bytes", status=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    async def _answer_while_connected(
        self, body: bytes, head: Object, scope: Scope, receive: Receive, send: Send
    ) -> int:
        # After the body, all that can be received is that the client has left, or has had the whole response.
        answering, leaving = (
            asyncio.ensure_future(self._answer(body, head, scope, send)),
            asyncio.ensure_future(receive()),
        )
        self._admitted += 1
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            return answering.result() if answering.done() else _CLIENT_LEFT
        finally:
            self._admitted -= 1
            answering.cancel()
            leaving.cancel()

    async def _answer(self, body: bytes, head: Object, scope: Scope, send: Send) -> int:
        loop = asyncio.get_running_loop()
        request = await loop.run_in_executor(self._threads, read_request, body)
        threads = self._guided_threads if may_need_masks(request) else self._threads
        prepared = await loop.run_in_executor(threads, self._model.prepare, request)
        updates: asyncio.Queue[Update | ApiError] = asyncio.Queue()
        completion = Completion(prepared, functools.partial(_post, loop, updates))
        self._scheduler.submit(completion)
        try:
            if request.stream:
                return await _stream(request, head, updates, send)
            choices: list[Object] = []
            while (update := await _next(updates)).usage is None:
                choices += update.choices
            choices = sorted(choices + update.choices, key=itemgetter("index"))
            response = JSONResponse(head | {"object": "chat.completion", "choices": choices, "usage": update.usage})
            await response(scope, Request(scope).receive, send)
            return HTTPStatus.OK
        finally:
            completion.is_wanted = False


def _post(
    loop: asyncio.AbstractEventLoop, updates: asyncio.Queue[Update | ApiError], update: Update | ApiError
) -> None:
    try:
        loop.call_soon_threadsafe(updates.put_nowait, update)
    except RuntimeError:
        return  # The drain has run out of time, and the event loop has closed.


async def _next(updates: asyncio.Queue[Update | ApiError]) -> Update:
    if isinstance(update := await updates.get(), ApiError):
        raise update
    return update


async def _stream(request: ChatRequest, head: Object, updates: asyncio.Queue[Update | ApiError], send: Send) -> int:
    """The response starts with the first update, so that an error before that still has a status of its own."""
    head, status = head | {"object": "chat.completion.chunk"}, HTTPStatus.OK

    async def events(update: Update) -> AsyncIterator[str]:
        nonlocal status
        try:
            while True:
                yield "".join(_event(head | {"choices": [choice]}) for choice in update.choices)
                if update.usage is not None:
                    break
                update = await _next(updates)
            if request.stream_options.include_usage:
                yield _event(head | {"choices": [], "usage": update.usage})
        except ApiError as error:
            status = error.status
            yield _event(error.body)
        yield "data: [DONE]\n\n"

    response = StreamingResponse(events(await _next(updates)), 200, {"Cache-Control": "no-cache"}, "text/event-stream")
    await response.stream_response(send)
    return status


def _event(data: Object) -> str:
    # Escaped to ASCII, since some clients split lines at U+2028 too.
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
