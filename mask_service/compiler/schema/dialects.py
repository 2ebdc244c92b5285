"""What each draft makes of a subschema, and what its author meant by it.

Under draft 7, a validator ignores `prefixItems`, and whatever stands beside a `$ref`. The author did not write them to
be ignored, so a subschema has two readings, and output must be valid under both. Mostly the author's is the narrower.
But it lets more through under `not`, so there the document takes both: see `Document._new_term`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from maskwire_proto.keywords import ASSERTIONS, UNEVALUATED

Step = str | int

_STANDARD = ASSERTIONS - {"nullable"}
_2020 = _STANDARD - {"$recursiveRef"}
_2019 = _STANDARD - {"$dynamicRef", "prefixItems"}
_7 = _2019 - UNEVALUATED - {"$recursiveRef", "dependentRequired", "dependentSchemas", "minContains", "maxContains"}
_6 = _7 - {"if", "then", "else"}
_4 = _6 - {"const", "contains", "propertyNames"}

MAY_WIDEN = UNEVALUATED | {"not", "oneOf", "if", "prefixItems", "minContains", "maxContains"}
"""With one of these, enforcing more keywords, here or further in, can let more values through."""

_HOLD_BY_NAME = frozenset(
    {"properties", "patternProperties", "dependencies", "dependentSchemas", "$defs", "definitions"}
)
_HOLD_SCHEMAS = UNEVALUATED | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"}
_HOLD_SCHEMAS |= {"items", "prefixItems", "additionalItems", "additionalProperties"}

BOTH_READINGS, AUTHORS_READING, DRAFTS_READING = range(3)


class Dialect(NamedTuple):
    name: str
    """As the `referencing` library knows it."""
    keywords: frozenset[str]
    ref_hides_siblings: bool = False
    id_keyword: str = "$id"
    reading: int = BOTH_READINGS
    scope: tuple[tuple[str | bool, int], ...] = ()
    """For each dynamic anchor on the way here, the `id` of its outermost subschema."""

    def as_drafted(self, schema: dict[str, Any]) -> dict[str, Any]:
        """The keywords that a validator heeds."""
        if self.ref_hides_siblings and "$ref" in schema:
            return {"$ref": schema["$ref"]}
        return {key: value for key, value in schema.items() if key in self.keywords and not _is_flag(key, value)}

    def as_meant(self, schema: dict[str, Any], may_have_flags: bool) -> dict[str, Any]:
        """With those of later drafts, those beside a `$ref`, and the properties that say `"required": true`."""
        known = ASSERTIONS if self.keywords is ASSERTIONS else _STANDARD
        keywords = {keyword: value for keyword, value in schema.items() if keyword in known}
        if not may_have_flags:
            return keywords
        if _is_flag("required", keywords.get("required")):
            del keywords["required"]
        if type(properties := keywords.get("properties")) is dict:
            flagged = [name for name, one in properties.items() if type(one) is dict and one.get("required") is True]
            if flagged and type(listed := keywords.get("required", [])) is list:
                keywords["required"] = listed + flagged
        return keywords


def _is_flag(keyword: str, value: object) -> bool:
    return keyword == "required" and type(value) is bool


def subschemas(keywords: dict[str, Any]) -> Iterator[tuple[tuple[Step, ...], dict[str, Any]]]:
    """The objects that these keywords hold as schemas, each after the steps to it."""
    for keyword, value in keywords.items():
        if keyword in _HOLD_BY_NAME and type(value) is dict:
            yield from (((keyword, name), one) for name, one in value.items() if type(one) is dict)
        elif keyword in _HOLD_SCHEMAS and type(value) is list:
            yield from (((keyword, index), one) for index, one in enumerate(value) if type(one) is dict)
        elif keyword in _HOLD_SCHEMAS and type(value) is dict:
            yield (keyword,), value


UNDECLARED = Dialect("DRAFT202012", ASSERTIONS)
"""Draft 2020-12, with the older drafts' spellings and OpenAPI's `nullable`."""
DRAFT_2019 = Dialect("DRAFT201909", _2019)

BY_MARKER = {
    "draft-04": Dialect("DRAFT4", _4, True, "id"),
    "draft-06": Dialect("DRAFT6", _6, True),
    "draft-07": Dialect("DRAFT7", _7, True),
    "2019-09": DRAFT_2019,
    "2020-12": Dialect("DRAFT202012", _2020),
}
UNSUPPORTED_MARKERS = ("draft-00", "draft-01", "draft-02", "draft-03")
