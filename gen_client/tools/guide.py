"""Tool calls, written as each model family's chat template writes them."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gen_client.guides.base import Guide, brief
from gen_client.guides.kinds import AnyOf, Concat, Json, KeyOrder, Regex, Repeat, Tag, Tagged, Text
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any


def _text_or_call(trigger: str, rest: Guide) -> Guide:
    return AnyOf(Text(excluding=[trigger]), Concat(Text(until=trigger), rest))


def _hermes(call: Guide, is_optional: bool, parallel: bool) -> Guide:
    tag = Tag("<tool_call>", Concat("\n", call, "}\n"), "</tool_call>")
    if is_optional:
        return Tagged(tag) if parallel else _text_or_call(tag.open, Concat(tag.body, tag.close))
    return Repeat(tag, separator="\n") if parallel else tag


def _llama3(call: Guide, is_optional: bool, parallel: bool) -> Guide:
    # Nothing marks a call but its brace, and the template refuses a turn with more than one.
    whole = Concat(call, "}")
    return AnyOf(whole, Regex(r"(?s)(?:\s*[^\s{].*)?")) if is_optional else whole


def _mistral(call: Guide, is_optional: bool, parallel: bool) -> Guide:
    item = Concat(call, Regex(r'(?:, "id": "[0-9A-Za-z]{9}")?\}'))
    # The SentencePiece models write a space before the list, and the Tekken ones do not.
    calls = Concat(Regex(r" ?\["), Repeat(item, separator=", ") if parallel else item, "]")
    return _text_or_call("[TOOL_CALLS]", calls) if is_optional else Concat("[TOOL_CALLS]", calls)


# Each format's key for the arguments, and how it wraps `{"name": ..., "key": {...}`.
_FORMATS: dict[str, tuple[str, Callable[[Guide, bool, bool], Guide]]] = {
    "hermes": ("arguments", _hermes),
    "llama3": ("parameters", _llama3),
    "mistral": ("arguments", _mistral),
}


@dataclass(frozen=True, init=False, repr=False)
class Tools(Guide[list[ToolCall]]):
    """Calls of OpenAI-style tool definitions, in the format "hermes" (also Qwen's), "llama3" or "mistral".

    `choice` is "auto" (text, calls or both), "required" (calls only) or a tool's name (exactly one call of it).
    `order` is that of `Json`, for the arguments.
    """

    format: str
    choice: str
    parallel: bool
    order: KeyOrder
    _definitions: str
    expansion: Guide = field(repr=False, compare=False)
    """The same texts, in simpler guides."""

    def __init__(
        self,
        tools: Iterable[Mapping[str, Any]],
        *,
        format: str = "hermes",
        choice: str = "auto",
        parallel: bool = True,
        order: KeyOrder = "required",
    ) -> None:
        if format not in _FORMATS:
            raise GuideError(f"the tool format {format!r} is unknown: use one of {', '.join(_FORMATS)}")
        functions = _functions(tools)
        is_named = choice not in ("auto", "required")
        if is_named and not (isinstance(choice, str) and choice in functions):
            raise GuideError(f'choice must be "auto", "required" or the name of one of the tools, not {choice!r}')
        key, wrap = _FORMATS[format]
        calls = [
            Tag(f'{{"name": {json.dumps(name, ensure_ascii=False)}, "{key}": ', _arguments(functions[name], order))
            for name in ([choice] if is_named else functions)
        ]
        definitions = json.dumps([{"type": "function", "function": function} for function in functions.values()])
        expansion = wrap(AnyOf(*calls), choice == "auto", parallel and not is_named)
        vars(self).update(
            format=format, choice=choice, parallel=parallel, order=order, _definitions=definitions, expansion=expansion
        )

    def __repr__(self) -> str:
        names = [tool["function"]["name"] for tool in self.definitions]
        return f"Tools({brief(names)}, format={self.format!r}, choice={brief(self.choice)})"

    def inner(self) -> tuple[Guide | str, ...]:
        return (self.expansion,)

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """As a chat template takes them."""
        definitions: list[dict[str, Any]] = json.loads(self._definitions)
        return definitions

    def message(self) -> guide_pb2.Guide:
        return self.expansion.message()

    @staticmethod
    def name_of(call: Tag) -> str:
        name: str = json.loads(call.open + "0}")["name"]
        return name


def _functions(tools: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    functions: dict[str, dict[str, Any]] = {}
    for index, tool in enumerate([tools] if isinstance(tools, Mapping) else tools):
        function = tool.get("function", tool) if isinstance(tool, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str) or not function["name"]:
            raise GuideError(f'tool {index} is not like {{"type": "function", "function": {{"name": ..., ...}}}}')
        name = function["name"]
        if name in functions:
            raise GuideError(f"two tools are named {name!r}")
        if "input_schema" in function or not isinstance(function.get("parameters") or {}, Mapping):
            raise GuideError(f'the tool {name!r} must give its JSON Schema as a dict, under "parameters"')
        if "object" not in (function.get("parameters") or {}).get("type", "object"):
            raise GuideError(f'the parameters of the tool {name!r} must be of type "object"')
        functions[name] = {key: value for key, value in function.items() if key != "type"}
    if not functions:
        raise GuideError("Tools needs at least one tool")
    return functions


def _arguments(function: Mapping[str, Any], order: KeyOrder) -> Json:
    return Json({"type": "object", **(function.get("parameters") or {"additionalProperties": False})}, order=order)


def tool_definitions(guide: Guide | str) -> list[dict[str, Any]]:
    """The definitions of the tools anywhere in a guide, each once."""
    if isinstance(guide, Tools):
        return guide.definitions
    inner = () if isinstance(guide, str) else guide.inner()
    return list({tool["function"]["name"]: tool for part in inner for tool in tool_definitions(part)}.values())
