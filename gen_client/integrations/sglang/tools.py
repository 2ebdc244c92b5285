"""How SGLang's front end turns a request's tools into a guide."""

import json
from collections.abc import Callable
from typing import Any

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest, ToolChoice
from sglang.srt.environ import envs
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.runtime_context import get_serving

from gen_client.integrations.serving.startup import wrap
from gen_client.integrations.serving.tools import ToolSchemas

_CALL_LISTS = ("triggered_tags", "token_triggered_tags", "tags_with_separator")
# For these, and for response templates, SGLang frames the answer by itself, which it would not do inside a tag.
_FRAMED = ("inkling", "muse")
_Format = dict[str, Any]


class _OptionalCalls(tuple[str, Any]):
    """The constraint for `auto`. It allows free text, so beside a response format the one for `required` is needed."""

    required: Callable[[], Any]


def enforce_tools(schemas: ToolSchemas) -> None:
    @wrap(FunctionCallParser, "get_structure_constraint")
    def get_structure_constraint(
        stock: Callable[..., Any], parser: Any, tool_choice: Any, *rest: Any, **options: Any
    ) -> Any:
        tools = parser.tools  # The parser is this request's own, and the route may ask it for another tag.
        if isinstance(tool_choice, ToolChoice):  # SGLang's legacy tag lists every tool, whichever is named.
            tools = [tool for tool in tools if tool.function.name == tool_choice.function.name] or tools
        parser.tools = schemas.as_enforced(tools, makes_strict=not envs.SGLANG_TOOL_STRICT_LEVEL.is_set())
        if any(tool.function.strict for tool in parser.tools) and _switch_to_tag(parser.detector):
            # The grammar would have covered the reasoning, which a tag leaves to the reasoning parser.
            options["thinking_mode"] = bool(options.get("thinking_mode")) and not get_serving().reasoning_parser
        try:
            constraint = stock(parser, tool_choice, *rest, **options)
        except ValueError:  # Some formats refuse strict tools, which the caller did not ask for.
            parser.tools = tools
            constraint = stock(parser, tool_choice, *rest, **options)
        if tool_choice != "auto" or constraint is None or constraint[0] != "structural_tag":
            return constraint
        optional = _OptionalCalls(constraint)
        is_framed = get_serving().reasoning_parser in _FRAMED or hasattr(parser.detector, "constrains_every_turn")
        optional.required = lambda: None if is_framed else stock(parser, "required", *rest, **options)
        return optional

    def to_sampling_params(stock: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
        constraint = options.get("tool_call_constraint")
        if isinstance(constraint, _OptionalCalls):
            sampling = stock(request, *arguments, **options | {"tool_call_constraint": None})
            if (answer := _answer_format(sampling)) is not None:
                if (required := constraint.required()) and required[0] == "structural_tag":
                    calls = _calls_format(required[1].model_dump(by_alias=True), request)
                    sampling |= dict.fromkeys(("json_schema", "regex", "ebnf"))
                    sampling["structural_tag"] = _tag({"type": "or", "elements": [calls, answer]})
                return sampling
        sampling = stock(request, *arguments, **options)
        if (
            constraint
            and constraint[0] == "structural_tag"
            and sampling.get("structural_tag")
            and request.parallel_tool_calls is False
        ):
            sampling["structural_tag"] = _tag(_calls_format(json.loads(sampling["structural_tag"]), request))
        return sampling

    for request_class in (ChatCompletionRequest, ResponsesRequest):
        wrap(request_class, "to_sampling_params")(to_sampling_params)


def _switch_to_tag(detector: Any) -> bool:
    """If it was made without a strict tool, GLM's detector writes a grammar that holds no value to its schema."""
    switches = getattr(detector, "use_full_assistant_constraint", False) and detector.supports_structural_tag()
    if switches:
        detector.use_full_assistant_constraint = False
    return bool(switches)


def _tag(format_: _Format) -> str:
    return json.dumps({"type": "structural_tag", "format": format_})


def _answer_format(sampling: dict[str, Any]) -> _Format | None:
    if schema := sampling.get("json_schema"):
        return {"type": "json_schema", "json_schema": json.loads(schema)}
    if pattern := sampling.get("regex"):
        return {"type": "regex", "pattern": pattern}
    if grammar := sampling.get("ebnf"):
        return {"type": "grammar", "grammar": grammar}
    return _format_of(json.loads(tag)) if (tag := sampling.get("structural_tag")) else None


def _format_of(tag: dict[str, Any]) -> _Format:
    if "structures" not in tag:
        return dict(tag["format"])
    tags = [
        {"begin": one["begin"], "content": {"type": "json_schema", "json_schema": one["schema"]}, "end": one["end"]}
        for one in tag["structures"]
    ]
    return {
        "type": "triggered_tags",
        "triggers": tag["triggers"],
        "tags": tags,
        "at_least_one": tag.get("at_least_one"),
    }


def _calls_format(tag: dict[str, Any], request: Any) -> _Format:
    """Most of SGLang's tags allow several calls, whatever `parallel_tool_calls` says."""

    def with_one_call(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(with_one_call, part))
        if not isinstance(part, dict):
            return part
        inner = {name: with_one_call(part[name]) for name in ("elements", "content", "tags") if name in part}
        return part | inner | ({"stop_after_first": True} if part.get("type") in _CALL_LISTS else {})

    calls = _format_of(tag)
    return dict(with_one_call(calls)) if request.parallel_tool_calls is False else calls
