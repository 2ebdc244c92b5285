"""Puts constraints back on their types. Pydantic makes a validator of one that follows a union or another validator."""

import functools
from collections.abc import Mapping
from typing import Any

from maskwire_proto.errors import GuideError

Core = Mapping[str, Any]
"""A pydantic-core schema."""

_BOUNDS = {"ge", "gt", "le", "lt"}
_LENGTHS = {"min_length", "max_length"}
_TAKEN_BY = {
    **dict.fromkeys(("date", "time", "datetime", "timedelta", "fraction"), _BOUNDS),
    **dict.fromkeys(("int", "float"), _BOUNDS | {"multiple_of"}),
    "decimal": _BOUNDS | {"multiple_of", "max_digits", "decimal_places"},
    **dict.fromkeys(("str", "bytes", "list", "tuple", "set", "frozenset", "dict"), _LENGTHS),
}
_KNOWN = _TAKEN_BY["decimal"] | _LENGTHS
_FROM_BELOW = ("ge", "gt", "min_length")
_FUNCTIONS = ("function-after", "function-before", "function-wrap")


def is_built_in(schema: Core) -> bool:
    """Whether this is a validator of Pydantic's own."""
    function = schema["function"]["function"] if schema["type"] in _FUNCTIONS else None
    return (getattr(getattr(function, "func", function), "__module__", None) or "").startswith("pydantic.")


def with_constraints_restored(schema: Core) -> Core | None:
    """None if the validators hold no constraint, or if a custom one may turn the value into another type."""
    constraints: dict[str, Any] = {}
    is_custom = False
    while schema["type"] in _FUNCTIONS and "schema" in schema:
        function = schema["function"]["function"]
        if is_built_in(schema) and isinstance(function, functools.partial):
            constraints = _tightened(constraints, {k: v for k, v in function.keywords.items() if k in _KNOWN})
        else:
            is_custom = True
        schema = schema["schema"]
    if not constraints:
        return None
    restored = _constrained(schema, constraints)
    if restored is None and not is_custom and not constraints.keys() <= _LENGTHS:
        raise GuideError(f"{', '.join(constraints)} cannot be enforced on Pydantic's type {schema['type']!r}")
    return restored


def _tightened(schema: Core, constraints: Core) -> dict[str, Any]:
    result = dict(schema)
    for name, value in constraints.items():
        if result.get(name) is not None and name != "multiple_of":
            value = max(value, result[name]) if name in _FROM_BELOW else min(value, result[name])
        result[name] = value
    return result


def _constrained(schema: Core, constraints: Core) -> Core | None:
    """Without the members of a union that the constraints do not apply to, since Pydantic fails on those."""
    kind = schema["type"]
    if kind == "union":
        members = (choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"])
        choices = [choice for member in members if (choice := _constrained(member, constraints)) is not None]
        return {"type": "union", "choices": choices} if choices else None
    if kind in (*_FUNCTIONS, "nullable") and "schema" in schema:
        inner = _constrained(schema["schema"], constraints)
        return inner if inner is None or kind == "nullable" else {**schema, "schema": inner}
    if kind == "any":
        return _constrained({"type": "str" if constraints.keys() <= _LENGTHS else "float"}, constraints)
    if not constraints.keys() <= _TAKEN_BY.get(kind, set()):
        return None
    return {key: value for key, value in _tightened(schema, constraints).items() if key != "ref"}
