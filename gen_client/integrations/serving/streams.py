"""Both servers answer 200 to a streamed request with a bad guide, and make the refusal its first event."""

import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Any


async def peek(events: AsyncGenerator[Any]) -> tuple[dict[str, Any] | None, AsyncGenerator[Any]]:
    """The body of the 400 that the server-sent events start with, if they do. If not, all of them."""
    first = await anext(events, None)
    if isinstance(first, str) and first.startswith('data: {"error"'):
        body = json.loads(first.removeprefix("data: "))
        if body["error"].get("code") == 400:
            await events.aclose()
            return body, events
    return None, _resumed(first, events)


async def _resumed(first: Any, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async with contextlib.aclosing(events):
        if first is not None:
            yield first
        async for event in events:
            yield event
