"""Tools and `tool_choice` in the forms that people have them, brought to one: OpenAI's for chats."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gen_client.guides.grammar import Grammar
from gen_client.guides.schema_text import schema_text
from gen_client.tools.custom import custom_function
from gen_client.tools.functions import Signature, described, name_of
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
_JAVA_TYPES = {
    "integer": ("long", "short", "byte", "bigint", "biginteger"),
    "number": ("bigdecimal",),
    "string": ("char", "character"),
    "array": ("arraylist", "linkedlist", "set", "hashset", "collection", "queue", "stack"),
    "object": ("map", "hashmap", "treemap", "hashtable"),
}
_GENERIC_TYPE = re.compile(r"(?P<outer>\w+)<(?P<inner>.+)>|(?P<item>.+)\[\]")
_ANY_TYPE = {"any", "type_unspecified"}
_HOLD_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
_HOLD_SCHEMAS |= {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
_OF_OBJECTS = OBJECT_KEYWORDS | APPLICATORS | {"type", "then", "else", "nullable", "definitions"}
_ANNOTATIONS = {"title", "description", "default", "example", "examples", "deprecated", "strict", "id"}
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


class ToolInput(NamedTuple):
    """What is known of a tool's arguments beside their schema."""

    signature: Signature | None = None
    """For a Python tool."""
    is_custom: bool = False
    """It takes one text, which the model writes as the parameter `input`."""
    grammar: Grammar | None = None
    """Of that text."""


def functions_of(tools: Any) -> dict[str, tuple[dict[str, Any], ToolInput]]:
    """By name: each tool's `name`, and its `description` and `parameters` if it has them."""
    functions: dict[str, tuple[dict[str, Any], ToolInput]] = {}
    for index, tool in enumerate(_listed(tools)):
        if callable(tool):
            function, signature = described(tool)
            function["parameters"] = _parameters(function["name"], function["parameters"])
            takes = ToolInput(signature)
        elif isinstance(tool, Mapping) and tool.get("type") == "custom" and "input_schema" not in tool:
            # Anthropic's API has the same name for a tool with a schema.
            function, grammar = custom_function(tool, index)
            takes = ToolInput(is_custom=True, grammar=grammar)
        else:
            function, takes = _from_mapping(tool, index), ToolInput()
        if (name := function["name"]) in functions:
            raise GuideError(f"two tools are named {name!r}")
        functions[name] = function, takes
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
    for key in sorted(rest.keys() & ASSERTIONS):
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


def _type_name(name: str) -> str:
    return next((kind for kind, names in _JAVA_TYPES.items() if name in names), _TYPE_NAMES.get(name, name))


def _generic_type(found: re.Match[str]) -> dict[str, Any]:
    """The schema of `String[]`, `List<String>` or `Map<String, Long>`."""
    kind = "array" if found["item"] else _type_name(found["outer"])
    inner = found["item"] or (found["inner"].partition(",")[2] if kind == "object" else found["inner"])
    # In Java, any value is an Object.
    schema = {} if inner.strip() in ("object", "?", "") else _standard({"type": inner.strip()})
    return {"type": kind, "additionalProperties" if kind == "object" else "items": schema}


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
            if len(names) == 1 and (generic := _GENERIC_TYPE.fullmatch(names[0])):
                standard |= _generic_type(generic) | standard
                continue
            if _ANY_TYPE.intersection(names):
                continue
            names = list(dict.fromkeys(map(_type_name, names)))
            value = names if isinstance(value, list) else names[0]
        standard[key] = value
    kinds = standard.get("type", "string")
    if kinds in ("array", ["array"], ["array", "null"], ["null", "array"]):
        _move_enum_to_items(standard)
    if isinstance(kinds, str | list) and "string" not in kinds and isinstance(standard.get("enum"), list):
        standard["enum"] = list(map(_enum_option, standard["enum"]))
    return standard


class ToolChoice(NamedTuple):
    mode: str
    """"auto", "required" or "none"."""
    names: tuple[str, ...]
    is_single: bool = False


_MODES = {"auto": "auto", "validated": "auto", "required": "required", "any": "required", "none": "none"}
_CHOICE_KEYS = {"type", "mode", "name", "tools", "allowedFunctionNames", "disableParallelToolUse"}
_HOLD_CHOICES = {"function", "custom", "tool", "allowedTools", "functionCallingConfig"}


def tool_choice(choice: Any, names: tuple[str, ...]) -> ToolChoice:
    given, choice = choice, name_of(choice) or _plain("auto" if choice is None else choice)
    if isinstance(choice, str):
        choice = {"name" if choice in names and choice not in _MODES.values() else "mode": choice}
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
    if not names:
        if mode == "required":
            raise GuideError("choice asks for a call, and the list of tools is empty")
        mode = "none"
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
