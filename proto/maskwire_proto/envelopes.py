"""The schema inside what model APIs wrap around it: a `response_format`, or the definition of a function or tool.

Read as a schema, {"name": "order", "schema": {...}} has two unknown keywords and allows any JSON. A document that
asserts anything by itself is never taken for an envelope. One that has a name and holds a schema too, and no
properties of its own, is refused.
"""

from decimal import Decimal
from typing import Any

from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import ASSERTIONS, DOCUMENTS

_TYPES = ("json_schema", "json_object", "function", "custom")
"""No schema may have one of these."""
_HOLD_ENVELOPES = ("response_format", "json_schema", "function", "toolSpec", "text", "output_config", "output_format")
_HOLD_SCHEMAS = ["schema", "format", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"]
_HOLD_SCHEMAS += ["responseSchema", "response_schema", "responseJsonSchema", "response_json_schema", "guided_json"]
_HEADED = ("/function", "/json_schema", "/toolSpec", "/format")
HOLD_PARAMETERS = (
    "/parameters",
    "/input_schema",
    "/inputSchema",
    "/json",
    "/parametersJsonSchema",
    "/parameters_json_schema",
)
TOOL_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")
_MARK_SCHEMAS = ("$schema", "$id", "$defs", "definitions")
_NO_FIELDS = ("definitions", "default", "example", "contentSchema")
_API_DOCUMENTS = {"openapi": "an OpenAPI", "swagger": "a Swagger", "asyncapi": "an AsyncAPI"}


def _step(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")


def _assertions(value: dict[str, Any]) -> list[str]:
    return [
        keyword
        for keyword, argument in value.items()
        if keyword in ASSERTIONS
        and not (keyword == "type" and argument in _TYPES)
        and not (keyword == "format" and isinstance(argument, dict))
    ]


def _content_key(value: dict[str, Any]) -> str | None:
    is_named = isinstance(value.get("name"), str) or value.get("type") in _TYPES
    if not is_named and ("name" in value or any(mark in value for mark in _MARK_SCHEMAS)):
        return None
    for key in (*_HOLD_ENVELOPES, *(["parameters"] if is_named else []), *_HOLD_SCHEMAS):
        content = value.get(key)
        if isinstance(content, dict) and (
            key not in ("text", "output_config") or isinstance(content.get("format"), dict)
        ):
            return key
        if is_named and (isinstance(content, bool) or (isinstance(content, str) and content.lstrip()[:1] == "{")):
            return key
    return None


def unwrapped(document: Any) -> tuple[Any, str]:
    """The schema, and the pointer to it. Its references start from it, and not from the envelope."""
    value, pointer, is_function = document, "", False
    while isinstance(value, dict):
        kind, assertions = value.get("type"), _assertions(value)
        is_schema = "properties" in value or kind not in (None, "object")
        is_headed = isinstance(value.get("name"), str) or pointer.endswith(_HEADED)
        if assertions and (kind in _TYPES or (is_headed and not is_schema and _content_key(value))):
            reason = f"`{assertions[0]}` stands in an envelope, where it has no effect; move it into the schema"
            raise GuideError(reason, pointer + _step(assertions[0]))
        if assertions:
            break
        is_function = kind == "function" or (is_function and pointer.endswith("/function"))
        key = "json" if pointer.endswith("/toolSpec/inputSchema") and "json" in value else _content_key(value)
        if key is None:
            if kind == "json_object":
                return {"type": "object"}, pointer
            if (
                is_function
                and value.get("parameters") is None
                and value.keys() <= {"type", "name", "description", "strict", "parameters", DOCUMENTS}
            ):
                return {"type": "object", "properties": {}, "additionalProperties": False}, pointer
            if kind in _TYPES or is_function or (pointer.endswith("/json_schema") and "name" in value):
                raise GuideError(
                    "this envelope holds no schema under `schema`, `parameters` or `input_schema`", pointer
                )
            _refuse_collections(value, pointer)
            break
        value, pointer = value[key], pointer + _step(key)
    return value, pointer


def as_parameters(schema: Any) -> Any:
    """Anywhere else `"properties": {}` is a free map, but APIs write a function without parameters in that way."""
    is_empty = isinstance(schema, dict) and schema.get("properties") == {} and not schema.get("required")
    if is_empty and set(_assertions(schema)) <= {"type", "properties", "required"}:
        return schema | {"additionalProperties": False}
    return schema


def _is_field(key: str, value: Any) -> bool:
    """A subschema under a key that is no keyword for one."""
    if key.startswith(("x-", "$")) or key in _NO_FIELDS or not isinstance(value, dict):
        return False
    return isinstance(value.get("type", value.get("$ref")), str) or isinstance(
        value.get("enum", value.get("anyOf")), list
    )


def _refuse_collections(value: dict[str, Any], pointer: str) -> None:
    components = value.get("components")
    schemas = components.get("schemas") if isinstance(components, dict) else None
    what = next((name for key, name in _API_DOCUMENTS.items() if key in value and not isinstance(value[key], dict)), "")
    if what or isinstance(schemas, dict):
        place = "/components/schemas"
        if schemas is None and "swagger" in value:
            place, schemas = "/definitions", value.get("definitions")
        name = next(iter(schemas), "Name") if isinstance(schemas, dict) else "Name"
        target = place + _step(name).replace("%", "%25")
        raise GuideError(
            f"this is {what or 'an OpenAPI'} document, and not a schema; to choose one of its schemas, "
            f'add "$ref": "#{target}" at its top level',
            pointer,
            suggested_ref=f"#{target}",
        )
    for key in TOOL_LISTS:
        if isinstance(value.get(key), list) and not any(mark in value for mark in _MARK_SCHEMAS):
            raise GuideError("this is a list of tools, and not a schema; give one of them", pointer + _step(key))


def refuse_bare_fields(schema: Any, pointer: str) -> None:
    if not isinstance(schema, dict) or not ASSERTIONS.isdisjoint(schema):
        return
    if fields := [key for key, one in schema.items() if _is_field(key, one)]:
        reason = 'this is a map of fields, which allows any JSON; put it under {"type": "object", "properties": ...}'
        raise GuideError(reason, pointer + _step(fields[0]))


def exact_float(text: str) -> float:
    if Decimal(repr(value := float(text))) != Decimal(text):
        raise GuideError(f"the schema's number {text:.40} would be rounded; give one that a float holds")
    return value
