"""What SGLang's front end must do differently with this back end.

A guide's refusal reaches a stream as an output like any other. Here it is raised instead, as it is without a stream,
and each route waits for its first output before it sends a status.
"""

import functools
from collections.abc import AsyncGenerator, Callable
from typing import Any

from fastapi import HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses

from gen_client.integrations.serving.streams import after_first_result, peek, started

_GUIDE_FIELDS = ("json_schema", "regex", "ebnf", "structural_tag")
# How the scheduler's and the back end's messages begin when a request has produced nothing.
_REFUSALS = ("Failed to compile", "maskwire")
_Route = Callable[..., Any]


def adapt_routes(tokenizer_manager: Any) -> None:
    # The chat route leaves some tool calls unconstrained unless the back end reads XGrammar's structural tags.
    stock_value, stock_abort = tokenizer_manager.config_value, tokenizer_manager._handle_abort_finish_reason

    def handle_abort(out: Any, state: Any, is_stream: bool) -> Any:
        is_refusal = str(out["meta_info"]["finish_reason"].get("message")).startswith(_REFUSALS)
        return stock_abort(out, state, is_stream and not is_refusal)

    tokenizer_manager.config_value = lambda name: "xgrammar" if name == "grammar_backend" else stock_value(name)
    tokenizer_manager._handle_abort_finish_reason = handle_abort
    _refuse_before_streaming()


@functools.cache
def _refuse_before_streaming() -> None:
    """The routes of chats and completions already wait."""
    http_server.serve_generate_request = _generate(http_server.serve_generate_request)
    responses = OpenAIServingResponses
    responses.create_responses = _responses(responses.create_responses)
    responses.responses_full_generator = _keeping_status(responses.responses_full_generator)
    for name in ("responses_stream_generator", "responses_stream_generator_non_harmony"):
        setattr(responses, name, after_first_result(getattr(responses, name), lambda _, sampling: _is_guided(sampling)))


def _is_guided(sampling: Any) -> bool:
    """Of one request's sampling parameters, or a batch's."""
    each = sampling if isinstance(sampling, list) else [sampling]
    return any(isinstance(one, dict) and one.get(name) is not None for one in each for name in _GUIDE_FIELDS)


def _generate(serve: _Route) -> _Route:
    @functools.wraps(serve)
    async def serve_or_refuse(asked: Any, request: Any) -> Any:
        response = await serve(asked, request)
        if isinstance(response, StreamingResponse) and _is_guided(asked.sampling_params):
            stream: Any = response
            refusal, stream.body_iterator = await peek(stream.body_iterator)
            if refusal is not None:
                return JSONResponse(refusal, refusal["error"]["code"])
        return response

    return serve_or_refuse


def _responses(create: _Route) -> _Route:
    @functools.wraps(create)
    async def create_or_refuse(serving: Any, *arguments: Any, **options: Any) -> Any:
        events = await create(serving, *arguments, **options)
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
