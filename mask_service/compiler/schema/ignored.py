"""The keywords and formats of a schema that have no effect, each with the likely cause."""

import contextlib
import difflib
import re
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any

from mask_service.automata import FORMAT_NAMES
from mask_service.automata.budget import budget_of, spend
from mask_service.compiler.schema.dialects import Dialect, subschemas
from mask_service.compiler.schema.document import Document, shown
from mask_service.compiler.schema.terms import Atom
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import (
    ARRAY_KEYWORDS,
    ASSERTIONS,
    DOCUMENTS,
    GUIDANCE,
    NUMBER_KEYWORDS,
    OBJECT_KEYWORDS,
    STRING_KEYWORDS,
)

_ANNOTATIONS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$defs", "definitions"}
    | {"$comment", "title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"}
    | {DOCUMENTS}
)
"""Nobody expects these to restrict a value."""
_OPENAPI_PARTS = frozenset({"openapi", "swagger", "asyncapi", "info", "servers", "paths", "components", "tags"})
_BY_TYPE = {
    "number": NUMBER_KEYWORDS,
    "string": STRING_KEYWORDS,
    "array": ARRAY_KEYWORDS | {"additionalItems", "unevaluatedItems", "minContains", "maxContains"},
    "object": OBJECT_KEYWORDS | {"unevaluatedProperties", "dependentSchemas"},
}
_BOUNDS = {
    "number": ("minimum", "maximum"),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_PARTNERS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains", "nullable": "type"}
_SYNONYMS = {"regex": "pattern", "regexp": "pattern", "choices": "enum", "options": "enum", "values": "enum"}
_SYNONYMS |= {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_SYNONYMS |= {"min": "minimum", "max": "maximum", "unique": "uniqueItems", "divisibleby": "multipleOf"}
_SYNONYMS |= {"url": "uri", "guid": "uuid", "timestamp": "date-time", "ipaddress": "ipv4"}
_SUGGESTION_STEPS = 20
_MOST_WARNINGS = 20
"""They travel with the program, and each holds a whole pointer."""
_MISSPELLED = re.compile(
    r'"((?:min|max|exclusive|multiple|unique|additional)[_-]?(?:length|items|properties|minimum|maximum|of))"\s*:\s*[-\dtf]'
)
"""A constraint in snake case or in lower case, which is how Python's libraries and people often spell it."""


def ignored_keywords(text: str, limits: Limits) -> list[str]:
    """A line for each, which starts with its pointer."""
    with budget_of(limits.max_schema_steps):
        return list(_lines(Document(text, limits), None))


def misspelled_keywords(text: str, limits: Limits) -> list[str]:
    """The first lines that are surely mistakes. A schema is walked only if its text has one, so others pay nothing."""
    if names := set(_MISSPELLED.findall(text)):
        with contextlib.suppress(GuideError), budget_of(limits.max_schema_steps):
            return list(islice(_lines(Document(text, limits), names), _MOST_WARNINGS))
    return []


def _lines(document: Document, only: Container[str] | None) -> Iterator[str]:
    visited = list(document.walk(document.root, document.dialect, with_definitions=True))
    properties = {id(one) for schema, _ in visited for steps, one in subschemas(schema) if steps[0] == "properties"}
    for schema, dialect in visited:
        keywords = [keyword for keyword in schema if only is None or keyword in only]
        for keyword, reason in _ignored(schema, keywords, dialect, id(schema) in properties):
            if not (schema is document.root and (keyword in _OPENAPI_PARTS or keyword == GUIDANCE)):
                yield str(document.error(reason, Atom({}, schema), keyword))


def _likely(word: str, known: Iterable[str]) -> str | None:
    spend(_SUGGESTION_STEPS)
    plain = re.sub("[^a-z0-9]", "", word[:40].lower())
    by_plain = {re.sub("[^a-z0-9]", "", name.lower()): name for name in sorted(known)}
    if _SYNONYMS.get(plain) in by_plain.values():
        return _SYNONYMS[plain]
    return next((by_plain[close] for close in difflib.get_close_matches(plain, by_plain, 1, 0.75)), None)


def _suggesting(reason: str, likely: str | None) -> str:
    return f"{reason}; did you mean `{likely}`?" if likely else reason


def _for_types(keyword: str | None, types: list[str]) -> str | None:
    """The bound on the same side for the schema's own type, if the keyword is a bound."""
    side = next((bounds.index(keyword) for bounds in _BOUNDS.values() if keyword in bounds), None)
    return next((_BOUNDS[name][side] for name in types if name in _BOUNDS), None) if side is not None else None


def _ignored(
    schema: dict[str, Any], keywords: list[str], dialect: Dialect, is_property: bool
) -> Iterator[tuple[str, str]]:
    written = schema.get("type", [])
    types = ["number" if name == "integer" else str(name) for name in (written if type(written) is list else [written])]
    for keyword in keywords:
        value, lead = schema[keyword], f"`{keyword}` has no effect"
        owner = next((name for name, own in _BY_TYPE.items() if keyword in own), None)
        if keyword in _ANNOTATIONS:
            continue
        if keyword not in ASSERTIONS:
            likely = _likely(keyword, ASSERTIONS | _ANNOTATIONS)
            yield keyword, _suggesting(lead, _for_types(likely, types) or likely)
        elif keyword == "required" and type(value) is bool:
            if value and not is_property:
                yield keyword, '`"required": true` has no effect but directly on a property'
        elif keyword == "format" and type(value) is str and value not in FORMAT_NAMES:
            yield keyword, _suggesting(f"the format {shown(value)} has no effect", _likely(value, FORMAT_NAMES))
        elif types and owner is not None and owner not in types:
            yield keyword, _suggesting(f"{lead} on the type {shown(written)}", _for_types(keyword, types))
        elif keyword == "nullable" and keyword not in dialect.keywords:
            yield keyword, f'{lead} under this `$schema`; add "null" to `type`'
        elif keyword == "prefixItems" and keyword not in dialect.keywords and "items" in schema:
            yield keyword, "under this `$schema`, `items` also holds for these items; name draft 2020-12"
        elif keyword in _PARTNERS and _PARTNERS[keyword] not in schema:
            yield keyword, f"{lead} without `{_PARTNERS[keyword]}`"
        elif keyword == "if" and "then" not in schema and "else" not in schema:
            yield keyword, f"{lead} without `then` or `else`"
        elif keyword == "additionalItems" and type(schema.get("items")) is not list:
            yield keyword, f"{lead} unless `items` is an array"
        elif keyword.startswith("exclusive") and value is True and (bound := keyword[9:].lower()) not in schema:
            yield keyword, f"{lead} without `{bound}`"
