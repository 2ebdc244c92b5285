"""vLLM answers 200 to a streamed request before it has seen the guide, and drops fields that it does not know."""

import functools
from collections.abc import AsyncGenerator, Callable
from typing import Any

from gen_client.integrations.serving.streams import after_first_result, peek, started
from gen_client.integrations.serving.terms import fit_in
from gen_client.integrations.serving.tools import ToolSchemas
from maskwire_proto.errors import GuideError


def refusing_early(
    create: Callable[..., Any], error_response: Callable[[Any], Any], schemas: ToolSchemas
) -> Callable[..., Any]:
    """A guided stream's status waits for its first event, so that a bad guide is a 400 and an outage a 503."""

    @functools.wraps(create)
    async def create_or_refuse(serving: Any, request: Any, raw_request: Any = None) -> Any:
        if getattr(request, "use_beam_search", False) and _needs_guide(request):
            message = "use_beam_search cannot go with structured outputs, since vLLM's beam search applies no mask"
            return error_response(_refusal(message))
        if (refusal := _pass_on_fit(request)) is not None:
            return error_response(refusal)
        await schemas.prepare(getattr(request, "tools", None))
        events = await create(serving, request, raw_request)
        is_guided = any(getattr(request, name, None) for name in ("response_format", "structured_outputs", "tools"))
        if not (is_guided and isinstance(events, AsyncGenerator)) or _keeps_alive(raw_request):
            return events
        refusal, events = await peek(events)
        return events if refusal is None else error_response(refusal)

    return create_or_refuse


def refusing_responses_early(serving_class: Any, error_response: Callable[[Any], Any], schemas: ToolSchemas) -> None:
    """The Responses API raises a refusal, and the app answers it as it does without a stream."""
    create = serving_class.create_responses

    @functools.wraps(create)
    async def create_or_refuse(serving: Any, request: Any, raw_request: Any = None) -> Any:
        if (refusal := _pass_on_fit(request)) is not None:
            return error_response(refusal)
        await schemas.prepare(getattr(request, "tools", None))
        events = await create(serving, request, raw_request)
        return (await started(events))[1] if isinstance(events, AsyncGenerator) else events

    serving_class.create_responses = create_or_refuse
    serving_class.responses_stream_generator = after_first_result(
        serving_class.responses_stream_generator,
        lambda request, sampling: sampling.structured_outputs is not None and not request.background,
    )


def _refusal(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "BadRequestError", "code": 400}}


def _pass_on_fit(request: Any) -> dict[str, Any] | None:
    """Put it where the engine sees it, or return the refusal."""
    if unknown_fields := getattr(request, "model_extra", None):
        try:
            if fit := fit_in(unknown_fields | {"vllm_xargs": request.vllm_xargs}):
                request.vllm_xargs = (request.vllm_xargs or {}) | fit
        except GuideError as error:
            return _refusal(str(error))
    return None


def _needs_guide(request: Any) -> bool:
    has_format = getattr(getattr(request, "response_format", None), "type", "text") != "text"
    forces_call = getattr(request, "tool_choice", None) not in (None, "none", "auto")
    return has_format or forces_call or getattr(request, "structured_outputs", None) is not None


def _keeps_alive(raw_request: Any) -> bool:
    """The operator wants bytes to flow while a request waits, and they cannot before the status."""
    arguments = None if raw_request is None else getattr(raw_request.app.state, "args", None)
    return bool(getattr(arguments, "sse_keep_alive_interval", 0))
