"""Both servers answer 200 to a streamed request before they have seen its guide, so a refusal comes too late."""

import contextlib
import functools
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

Events = AsyncGenerator[Any]
_ERROR_EVENT = 'data: {"error"'


async def started(events: Events) -> tuple[Any, Events]:
    """The first event, and all of them. What the stream raises before its first, this raises."""
    first = await anext(events, None)
    return first, _resumed(first, events)


async def peek(events: Events) -> tuple[dict[str, Any] | None, Events]:
    """The body of the error that the server-sent events start with, if they do. If not, all of them."""
    first, resumed = await started(events)
    line = first.decode() if isinstance(first, bytes) else first
    if isinstance(line, str) and line.startswith(_ERROR_EVENT):
        await events.aclose()
        return json.loads(line.partition("\n")[0].removeprefix("data: ")), events
    return None, resumed


def after_first_result(stream: Callable[..., Events], waits: Callable[[Any, Any], bool]) -> Callable[..., Events]:
    """For a method that streams the Responses API, whose first two events come before it asks the engine anything."""

    @functools.wraps(stream)
    async def events(serving: Any, request: Any, sampling: Any, results: Events, *rest: Any, **options: Any) -> Events:
        if waits(request, sampling):
            _, results = await started(results)
        async with contextlib.aclosing(stream(serving, request, sampling, results, *rest, **options)) as stock:
            async for event in stock:
                yield event

    return events


async def _resumed(first: Any, events: Events) -> Events:
    async with contextlib.aclosing(events):
        if first is not None:
            yield first
        async for event in events:
            yield event
