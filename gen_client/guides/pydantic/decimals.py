"""Keeps the digits of a Decimal that the model wrote as a JSON number.

Pydantic reads a number through a float, so 19.90 becomes Decimal("19.9"), and the 18th digit is lost. It reads a string
exactly, so such numbers are put in quotes first. A number that a union could also give to a float or a str stays.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from pydantic.json_schema import JsonSchemaValue

from gen_client.guides.pydantic.schema import ExactGenerator, adapter_of

_IS_DECIMAL = "isDecimal"
_COMBINERS = ("anyOf", "oneOf", "allOf")


class _DecimalFinder(ExactGenerator):
    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        return super().decimal_schema(schema) | {_IS_DECIMAL: True}


class Digits(str):
    """A number with a fraction or an exponent, as it was written."""


def decimal_places(python_type: Any) -> str:
    """The type's schema with each Decimal marked, as JSON text. Empty if it has none."""
    text = json.dumps(adapter_of(python_type).json_schema(schema_generator=_DecimalFinder), default=str)
    return text if _IS_DECIMAL in text else ""


class DecimalKeeper:
    def __init__(self, places: str) -> None:
        self._schema = json.loads(places or "{}")

    def quoted(self, text: str) -> str:
        if not self._schema:
            return text
        return json.dumps(self._rewritten(json.loads(text, parse_float=Digits), [self._schema], _quoted))

    def with_decimals(self, value: Any) -> Any:
        """Plain data, but for the Decimals. `value` has `Digits` in the place of floats."""
        return self._rewritten(value, [self._schema], _as_decimal)

    def _rewritten(self, value: Any, schemas: Iterable[Any], scalar: Callable[[Any, list[Any]], Any]) -> Any:
        """`schemas` holds each one that may be the value's."""
        branches = list(self._branches(schemas))
        if isinstance(value, list):
            arrays = [branch for branch in branches if branch.get("type") == "array"]
            return [
                self._rewritten(item, [_of_item(array, at) for array in arrays], scalar)
                for at, item in enumerate(value)
            ]
        if isinstance(value, dict):
            objects = [branch for branch in branches if branch.get("type") == "object" and _may_hold(branch, value)]
            return {key: self._rewritten(item, _of_key(objects, key), scalar) for key, item in value.items()}
        return scalar(value, branches)

    def _branches(self, schemas: Iterable[Any]) -> Iterator[JsonSchemaValue]:
        pending, followed = list(schemas), set()
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict):
                yield from [{}] if schema else []
            elif "$ref" in schema:
                if schema["$ref"] not in followed:
                    followed.add(schema["$ref"])
                    pending.append(self._schema.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"), True))
            elif schema.keys().isdisjoint(_COMBINERS) or "type" in schema or _IS_DECIMAL in schema:
                yield schema
            else:
                pending += [branch for keyword in _COMBINERS for branch in schema.get(keyword, ())]


def _quoted(value: Any, branches: list[JsonSchemaValue]) -> Any:
    if not isinstance(value, Digits):
        return value
    takers = [branch for branch in branches if _IS_DECIMAL in branch or _is_rival(branch)]
    return value if takers and all(_IS_DECIMAL in taker for taker in takers) else float(value)


def _as_decimal(value: Any, branches: list[JsonSchemaValue]) -> Any:
    """Unless another branch of a union takes the value as it is."""
    plain = float(value) if isinstance(value, Digits) else value
    kinds = {float: ("number",), int: ("number", "integer"), str: ("string",)}.get(type(plain))
    others = [branch for branch in branches if _IS_DECIMAL not in branch]
    if kinds is None or len(others) == len(branches):
        return plain
    for other in others:
        options = other.get("enum", [other["const"]] if "const" in other else [plain])
        if other.get("type") in (None, *kinds) and plain in options:
            return plain
    return Decimal(value)


def _is_rival(schema: JsonSchemaValue) -> bool:
    """It would take the number, or the same in quotes."""
    if "enum" in schema or "const" in schema:
        return any(isinstance(option, float) for option in schema.get("enum", [schema.get("const")]))
    return schema.get("type") in (None, "number") or (schema["type"] == "string" and "format" not in schema)


def _may_hold(schema: JsonSchemaValue, value: dict[str, Any]) -> bool:
    """Tells the models of a union apart, by their required fields and their tags."""
    fields = {key: field for key, field in schema.get("properties", {}).items() if isinstance(field, dict)}
    tags = {key: field["const"] for key, field in fields.items() if isinstance(field.get("const"), str)}
    return value.keys() >= set(schema.get("required", ())) and all(value.get(k, tag) == tag for k, tag in tags.items())


def _of_item(array: JsonSchemaValue, index: int) -> Any:
    first = array.get("prefixItems", ())
    return first[index] if index < len(first) else array.get("items", False)


def _of_key(objects: list[JsonSchemaValue], key: str) -> Iterator[Any]:
    for schema in objects:
        if key in schema.get("properties", ()):
            yield schema["properties"][key]
        else:
            yield from (*schema.get("patternProperties", {}).values(), schema.get("additionalProperties", False))
