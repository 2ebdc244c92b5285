"""Tools and `tool_choice` in the forms that people have them, brought to one: OpenAI's for chats."""

import contextlib
import inspect
import json
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from gen_client.guides.schema_text import schema_text
from maskwire_proto.envelopes import TOOL_LISTS, exact_float, unwrapped
from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import APPLICATORS, ASSERTIONS, OBJECT_KEYWORDS

_DESCRIBE_ONLY = {
    "type",
    "name",
    "description",
    "title",
    "strict",
    "annotations",
    "icons",
    "_meta",
    "meta",
    "execution",
}
_DESCRIBE_ONLY |= {"outputSchema", "output_schema", "response", "responseJsonSchema", "response_json_schema"}
_DESCRIBE_ONLY |= {"behavior", "cache_control", "defer_loading", "input_examples", "return"}
_TYPE_NAMES = {"dict": "object", "list": "array", "tuple": "array", "str": "string", "int": "integer"}
_TYPE_NAMES |= {"float": "number", "double": "number", "bool": "boolean", "none": "null", "nonetype": "null"}
_ANY_TYPE = {"any", "type_unspecified"}
_HOLD_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
_HOLD_SCHEMAS |= {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
_OF_OBJECTS = OBJECT_KEYWORDS | APPLICATORS | {"type", "then", "else", "nullable", "definitions"}
_ANNOTATIONS = {"title", "description", "default", "example", "examples", "deprecated", "strict", "id"}
DECIMALS = "decimals"
_COUNTS = {f"{bound}{what}" for bound in ("min", "max") for what in ("Items", "Length", "Properties")}


def _plain(value: Any) -> Any:
    """The SDKs' own objects are Pydantic models."""
    is_model = hasattr(value, "model_dump") and not isinstance(value, type)
    return value.model_dump(mode="json", by_alias=True, exclude_none=True) if is_model else value


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _listed(tools: Any) -> Iterator[Any]:
    tools = _plain(tools)
    if isinstance(tools, Mapping) and "name" not in tools and (keys := [key for key in TOOL_LISTS if tools.get(key)]):
        tools = [tools[key] for key in keys]
    if isinstance(tools, Mapping | str | type) or not isinstance(tools, Iterable):
        yield tools
    else:
        for tool in tools:
            yield from _listed(tool)


def functions_of(tools: Any) -> dict[str, dict[str, Any]]:
    """By name: each tool's `name`, and its `description` and `parameters` if it has them.

    A Python tool also has its `decimal_places`, under `DECIMALS`.
    """
    functions: dict[str, dict[str, Any]] = {}
    for index, tool in enumerate(_listed(tools)):
        function = _from_python(tool) if callable(tool) else _from_mapping(tool, index)
        if functions.setdefault(name := function["name"], function) is not function:
            raise GuideError(f"two tools are named {name!r}")
    if not functions:
        raise GuideError("Tools needs at least one tool")
    return functions


def _from_mapping(tool: Any, index: int) -> dict[str, Any]:
    function = tool.get("function") or tool.get("toolSpec") or tool if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str) or not name:
        raise GuideError(f'tool {index} is no Python function, and not like {{"name": ..., "parameters": {{...}}}}')
    # What stands beside "function" counts too, so that parameters one level too high are not lost.
    fields = {key: value for key, value in {**tool, **function}.items() if value is not None and value is not function}
    head = {key: fields[key] for key in ("name", "description") if key in fields}
    rest = json.loads(schema_text({key: fields[key] for key in fields if key not in _DESCRIBE_ONLY})[0])
    if not rest:
        if fields.get("type", "function") != "function":
            raise GuideError(f"the tool {name!r} is of type {fields['type']!r}, whose parameters only its API knows")
        return head
    # Under "toolSpec", Bedrock's wrapping of the schema is read too.
    found = [unwrapped({"toolSpec": {"name": name, key: rest[key]}}) for key in rest if key not in ASSERTIONS]
    schemas = [schema for schema, pointer in found if pointer != "/toolSpec"]
    if len(schemas) != 1:
        raise GuideError(
            f"the tool {name!r} has {', '.join(map(repr, rest))}: give its parameters as one JSON Schema, under "
            '"parameters", "input_schema" or "inputSchema"'
        )
    schema = _parameters(name, json.loads(schema_text(schemas[0])[0]))
    # So does a keyword, such as `required`, that stands beside the parameters.
    for key in rest.keys() & ASSERTIONS:
        if schema.setdefault(key, value := _standard({key: rest[key]}).get(key)) != value:
            raise GuideError(f"the tool {name!r} has {key!r} both in its parameters and beside them")
    return head | {"parameters": schema}


def _parameters(name: str, schema: Any) -> dict[str, Any]:
    schema = _standard(schema)
    if not isinstance(schema, dict) or "object" not in schema.get("type", "object"):
        raise GuideError(f'the parameters of the tool {name!r} must be of type "object"')
    for key, value in schema.items():
        if _is_stray(key, value, bool(schema.get("properties"))):
            raise GuideError(f'the tool {name!r} has the parameter {key!r} outside "properties"')
    return schema


def _is_stray(key: str, value: Any, has_properties: bool) -> bool:
    """A parameter in the place of a keyword, where JSON Schema would ignore it and allow any arguments."""
    if key in _OF_OBJECTS or key.startswith(("$", "x-")):
        return False
    if has_properties:
        is_schema = isinstance(value, dict) and not ASSERTIONS.isdisjoint(value)
        return is_schema and key not in ("default", "example")
    if key in _ANNOTATIONS:
        return value in (*_TYPE_NAMES, *_TYPE_NAMES.values()) or (isinstance(value, dict) and bool(value))
    return bool(value != [])


def _enum_option(option: Any) -> Any:
    """Gemini's `enum` holds only strings, whatever the type."""
    if isinstance(option, str):
        with contextlib.suppress(ValueError):
            return json.loads(option, parse_float=exact_float, parse_constant=str)
    return option


def _move_enum_to_items(array: dict[str, Any]) -> None:
    """No array is one of some strings, so whoever lists strings on an array means its items."""
    options, items = array.get("enum"), array.get("items", {})
    if not isinstance(options, list) or not isinstance(items, dict):
        return
    if options and not any(isinstance(_enum_option(option), list) for option in options):
        listed = _standard({"type": items.get("type"), "enum": [one for one in array.pop("enum") if one is not None]})
        array["items"] = items | {"enum": [one for one in listed["enum"] if one in items.get("enum", [one])]}


def _standard(schema: Any) -> Any:
    """Without the nulls, the names of types and the snake case that SDKs and Python put in schemas."""
    if isinstance(schema, list):
        return list(map(_standard, schema))
    if not isinstance(schema, dict):
        return schema
    standard: dict[str, Any] = {}
    for key, value in schema.items():
        key = _camel(key) if _camel(key) in ASSERTIONS else {"ref": "$ref", "defs": "$defs"}.get(key, key)
        if value is None and key not in ("const", "default"):
            continue
        if key in _HOLD_MAPS and isinstance(value, dict):
            value = {name: _standard(inner) for name, inner in value.items()}
        elif key in _HOLD_SCHEMAS:
            value = _standard(value)
        elif key in _COUNTS and isinstance(value, str) and value.isdecimal():
            value = int(value)
        elif key == "$ref" and "ref" in schema and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif key == "type" and isinstance(value, str | list):
            names = [str(name).lower() for name in (value if isinstance(value, list) else [value])]
            if _ANY_TYPE.intersection(names):
                continue
            names = list(dict.fromkeys(_TYPE_NAMES.get(name, name) for name in names))
            value = names if isinstance(value, list) else names[0]
        standard[key] = value
    kinds = standard.get("type", "string")
    if kinds in ("array", ["array"], ["array", "null"], ["null", "array"]):
        _move_enum_to_items(standard)
    if isinstance(kinds, str | list) and "string" not in kinds and isinstance(standard.get("enum"), list):
        standard["enum"] = list(map(_enum_option, standard["enum"]))
    return standard


def _from_python(tool: Any) -> dict[str, Any]:
    from docstring_parser import parse

    from gen_client.guides.pydantic.decimals import decimal_places

    if not isinstance(name := getattr(tool, "__name__", None), str) or not name.isidentifier():
        raise GuideError(f"the tool {tool!r} has no name: define it with `def`")
    docstring = parse(inspect.cleandoc(tool.__doc__ or ""))
    model = tool if isinstance(tool, type) else _model_of(tool, name)
    schema = json.loads(schema_text(model)[0])
    for parameter in docstring.params:
        if parameter.description and isinstance(inner := schema.get("properties", {}).get(parameter.arg_name), dict):
            inner.setdefault("description", parameter.description)
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    head = {"name": name, "description": (docstring.description or "").strip()}
    return head | {"parameters": _parameters(name, schema), DECIMALS: decimal_places(model)}


def _model_of(function: Any, name: str) -> Any:
    from pydantic import ConfigDict, Field, create_model

    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise GuideError(f"an annotation of the tool {name!r} cannot be resolved: {error}") from None
    fields: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise GuideError(f"the tool {name!r} has the parameter `{parameter}`, which a call cannot name")
        default = ... if parameter.default is parameter.empty else parameter.default
        # A parameter may have a name that no field can, such as `schema` or `_id`.
        fields[f"field{len(fields)}"] = (Annotated[hints.get(key, Any), Field(alias=key)], default)
    return create_model(name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


class ToolChoice(NamedTuple):
    mode: str
    """"auto", "required" or "none"."""
    names: tuple[str, ...]
    is_single: bool = False


_MODES = {"auto": "auto", "validated": "auto", "required": "required", "any": "required", "none": "none"}
_CHOICE_KEYS = {"type", "mode", "name", "tools", "allowedFunctionNames", "disableParallelToolUse"}
_HOLD_CHOICES = {"function", "tool", "allowedTools", "functionCallingConfig"}


def tool_choice(choice: Any, names: tuple[str, ...]) -> ToolChoice:
    given, choice = choice, getattr(choice, "__name__", None) or _plain("auto" if choice is None else choice)
    if isinstance(choice, str):
        choice = {"name" if choice in names and choice not in ("auto", "required") else "mode": choice}
    fields = _choice_fields(choice) if isinstance(choice, Mapping) else {"": choice}
    kind = fields.get("type", "auto")
    mode = "required" if "name" in fields else _MODES.get(str(fields.get("mode", kind)).lower())
    listed = [*fields.get("allowedFunctionNames", ()), *([fields["name"]] if "name" in fields else [])]
    listed += [
        _choice_fields(tool).get("name") if isinstance(tool, Mapping) else tool for tool in fields.get("tools", ())
    ]
    if mode is None or fields.keys() - _CHOICE_KEYS or not all(name in names for name in listed):
        raise GuideError(f'choice must be "auto", "required", "none" or name some of the tools, not {given!r}')
    if fields.get("tools") == []:
        raise GuideError('choice allows none of the tools: use "none"')
    is_single = "name" in fields or bool(fields.get("disableParallelToolUse"))
    return ToolChoice(mode, tuple(dict.fromkeys(listed)) or names, is_single)


def _choice_fields(choice: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in choice.items():
        if _camel(key) in _HOLD_CHOICES and isinstance(value, Mapping):
            fields |= _choice_fields(value)
        elif key in _MODES and value == {}:
            fields["mode"] = key
        elif value is not None:
            fields[_camel(key)] = value
    return fields
