"""Which keywords assert something in each draft. Any other keyword is an annotation."""

from typing import NamedTuple

NUMBER_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
ARRAY_KEYWORDS = frozenset({"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"})
OBJECT_KEYWORDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "propertyNames", "required"}
    | {"minProperties", "maxProperties", "dependencies", "dependentRequired"}
)
REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
COMBINERS = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas", "enum", "const"})
APPLICATORS = REFERENCES | UNEVALUATED | COMBINERS

_ALL = (
    NUMBER_KEYWORDS
    | STRING_KEYWORDS
    | ARRAY_KEYWORDS
    | OBJECT_KEYWORDS
    | APPLICATORS
    | {"type", "then", "else", "additionalItems", "minContains", "maxContains", "nullable"}
)
_2020 = _ALL - {"nullable", "$recursiveRef"}
_2019 = _ALL - {"nullable", "$dynamicRef", "prefixItems"}
_7 = _2019 - UNEVALUATED - {"$recursiveRef", "dependentRequired", "dependentSchemas", "minContains", "maxContains"}
_6 = _7 - {"if", "then", "else"}
_4 = _6 - {"const", "contains", "propertyNames"}


class Dialect(NamedTuple):
    name: str
    """As the `referencing` library knows it."""
    keywords: frozenset[str]
    ref_hides_siblings: bool = False
    id_keyword: str = "$id"


UNDECLARED = Dialect("DRAFT202012", _ALL)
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
