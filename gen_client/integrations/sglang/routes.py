"""What SGLang's front end must do differently with this back end.

A guide's refusal reaches a stream as an output like any other. Here it is raised instead, as it is without a stream,
and each route waits for its first output before it sends a status.
"""

import functools
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_completions import OpenAIServingCompletion
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses

from gen_client.integrations.serving.startup import convenience, wrap
from gen_client.integrations.serving.streams import after_first_result, peek, started
from gen_client.integrations.serving.terms import FIELD_PREFIX, fit_in
from gen_client.integrations.serving.tools import ToolSchemas
from maskwire_proto.errors import GuideError

_GUIDE_FIELDS = ("json_schema", "regex", "ebnf", "structural_tag")
# How the scheduler's and the back end's messages begin when a request has produced nothing.
_REFUSALS = ("Failed to compile", "maskwire")
_Route = Callable[..., Any]
_response_fit: ContextVar[dict[str, bool]] = ContextVar("response_fit")
"""A ResponsesRequest has no field that could hold it."""


def adapt_routes(tokenizer_manager: Any) -> None:
    with convenience("guides for some formats of tool calls"):
        # The chat route leaves those calls unconstrained unless the back end reads XGrammar's structural tags.
        wrap(tokenizer_manager, "config_value")(
            lambda stock, name: "xgrammar" if name == "grammar_backend" else stock(name)
        )
    with convenience("early refusals of streams"):

        @wrap(tokenizer_manager, "_handle_abort_finish_reason")
        def handle_abort(stock: _Route, out: Any, state: Any, is_stream: bool) -> Any:
            is_refusal = str(out["meta_info"]["finish_reason"].get("message")).startswith(_REFUSALS)
            return stock(out, state, is_stream and not is_refusal)

    with convenience("refusing empty guides"):
        tokenizer_manager.sampling_params_class = _refusing_empty_guides(tokenizer_manager.sampling_params_class)
    _wrap_classes()


@functools.cache
def _wrap_classes() -> None:
    """The routes of chats and completions already wait for their first output."""
    schemas = ToolSchemas()
    with convenience("enforcing tools without `strict`, beside a response format or one at a time"):
        from gen_client.integrations.sglang.tools import enforce_tools

        enforce_tools(schemas)
    with convenience("other spellings of maskwire_fit in chats and completions"):
        for serving in (OpenAIServingChat, OpenAIServingCompletion):
            serving.handle_request = _with_fit(serving.handle_request, schemas)
    with convenience("its changes to /generate"):
        http_server.serve_generate_request = _generate(http_server.serve_generate_request)
    with convenience("its changes to /v1/responses"):
        _wrap_responses(OpenAIServingResponses, schemas)


def _wrap_responses(responses: Any, schemas: ToolSchemas) -> None:
    ResponsesRequest.to_sampling_params = _with_response_fit(ResponsesRequest.to_sampling_params)
    responses.create_responses = _responses(responses.create_responses, schemas)
    responses.responses_full_generator = _keeping_status(responses.responses_full_generator)
    for name in ("responses_stream_generator", "responses_stream_generator_non_harmony"):
        setattr(responses, name, after_first_result(getattr(responses, name), lambda _, sampling: _is_guided(sampling)))


def _is_guided(sampling: Any) -> bool:
    """Of one request's sampling parameters, or a batch's."""
    each = sampling if isinstance(sampling, list) else [sampling]
    return any(isinstance(one, dict) and one.get(name) is not None for one in each for name in _GUIDE_FIELDS)


def _refusing_empty_guides(create: _Route) -> _Route:
    """SGLang would take one for none."""

    def create_or_refuse(**sampling: Any) -> Any:
        given = [name for name in _GUIDE_FIELDS if sampling.get(name) is not None]
        if given and not any(map(sampling.get, given)):
            raise ValueError(f"maskwire: {given[0]} is empty; leave it out for free text")
        return create(**sampling)

    return create_or_refuse


async def _fit_of(raw_request: Any) -> dict[str, bool]:
    """From the body, since SGLang drops the fields that it does not know."""
    is_json = raw_request is not None and "json" in raw_request.headers.get("content-type", "").lower()
    return fit_in(await raw_request.json()) if is_json and FIELD_PREFIX.encode() in await raw_request.body() else {}


def _adding(fit: dict[str, bool], sampling: dict[str, Any] | None) -> dict[str, Any]:
    sampling = sampling or {}
    return sampling | {"custom_params": (sampling.get("custom_params") or {}) | fit_in(sampling | fit)}


def _with_fit(handle: _Route, schemas: ToolSchemas) -> _Route:
    @functools.wraps(handle)
    async def handle_or_refuse(serving: Any, request: Any, raw_request: Any) -> Any:
        try:
            if fit := await _fit_of(raw_request):
                request.custom_params = (request.custom_params or {}) | fit
        except GuideError as error:
            return serving.create_error_response(str(error))
        await schemas.prepare(getattr(request, "tools", None))
        return await handle(serving, request, raw_request)

    return handle_or_refuse


def _with_response_fit(convert: _Route) -> _Route:
    @functools.wraps(convert)
    def to_sampling_params(*arguments: Any, **options: Any) -> Any:
        sampling = convert(*arguments, **options)
        return _adding(fit, sampling) if (fit := _response_fit.get({})) else sampling

    return to_sampling_params


def _generate(serve: _Route) -> _Route:
    @functools.wraps(serve)
    async def serve_or_refuse(asked: Any, request: Any) -> Any:
        try:
            if fit := await _fit_of(request):
                given = asked.sampling_params
                asked.sampling_params = (
                    [_adding(fit, one) for one in given] if isinstance(given, list) else _adding(fit, given)
                )
        except (GuideError, TypeError) as error:
            return JSONResponse({"error": {"message": str(error)}}, HTTPStatus.BAD_REQUEST)
        response = await serve(asked, request)
        if isinstance(response, StreamingResponse) and _is_guided(asked.sampling_params):
            stream: Any = response
            refusal, stream.body_iterator = await peek(stream.body_iterator)
            if refusal is not None:
                return JSONResponse(refusal, refusal["error"]["code"])
        return response

    return serve_or_refuse


def _responses(create: _Route, schemas: ToolSchemas) -> _Route:
    @functools.wraps(create)
    async def create_or_refuse(serving: Any, request: Any, raw_request: Any = None) -> Any:
        try:
            _response_fit.set(await _fit_of(raw_request))
        except GuideError as error:
            return serving.create_error_response(str(error))
        await schemas.prepare(request.tools)
        events = await create(serving, request, raw_request)
        try:
            return (await started(events))[1] if isinstance(events, AsyncGenerator) else events
        except ValueError as error:
            return serving.create_error_response(str(error))

    return create_or_refuse


def _keeping_status(respond: _Route) -> _Route:
    """Its caller would answer any exception with a 400."""

    @functools.wraps(respond)
    async def respond_or_fail(serving: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return await respond(serving, *arguments, **options)
        except HTTPException as error:
            return serving.create_error_response(error.detail, "server_error", error.status_code)

    return respond_or_fail
