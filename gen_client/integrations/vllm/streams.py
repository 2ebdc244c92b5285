"""vLLM answers 200 to a streamed request before it has seen the guide, and puts a refusal into the stream."""

import contextlib
import functools
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any


def refusing_early(create: Callable[..., Any], error_response: Callable[[Any], Any]) -> Callable[..., Any]:
    """A guided stream's status waits for its first event, so that a bad guide is a 400."""

    @functools.wraps(create)
    async def create_or_refuse(serving: Any, request: Any, raw_request: Any = None) -> Any:
        events = await create(serving, request, raw_request)
        is_guided = any(getattr(request, name, None) for name in ("response_format", "structured_outputs", "tools"))
        if not (is_guided and isinstance(events, AsyncGenerator)) or _keeps_alive(raw_request):
            return events
        first = await anext(events, None)
        if isinstance(first, str) and first.startswith('data: {"error"'):
            await events.aclose()
            return error_response(json.loads(first.removeprefix("data: ")))
        return _resumed(first, events)

    return create_or_refuse


def _keeps_alive(raw_request: Any) -> bool:
    """The operator wants bytes to flow while a request waits, and they cannot before the status."""
    arguments = None if raw_request is None else getattr(raw_request.app.state, "args", None)
    return bool(getattr(arguments, "sse_keep_alive_interval", 0))


async def _resumed(first: Any, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async with contextlib.aclosing(events):
        if first is not None:
            yield first
        async for event in events:
            yield event
