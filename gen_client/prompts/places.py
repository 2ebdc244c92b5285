"""The subschemas that apply at each place of a JSON value, through references and the branches of unions."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from maskwire_proto.envelopes import unwrapped
from maskwire_proto.keywords import DOCUMENTS


def _says_null(schema: Any) -> bool | None:
    """Whether its own type and listed values admit null, or None if it has neither."""
    if not isinstance(schema, dict):
        return None
    nulls = {"type": "null", "enum": None}
    verdicts = [null in _listed(schema[keyword]) for keyword, null in nulls.items() if keyword in schema]
    verdicts += [schema["const"] is None] if "const" in schema else []
    return all(verdicts) if verdicts else None


class Place:
    """What all the subschemas that apply to one value say of it."""

    def __init__(self, schemas: Sequence[tuple[Any, Any]]) -> None:
        self.parts: list[tuple[dict[str, Any], Any]] = []
        """Each with the resolver of its references."""
        self.required: set[str] = set()
        seen: set[int] = set()
        waiting = [(schema, resolver, True) for schema, resolver in schemas]
        for schema, resolver, is_certain in waiting:
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            if isinstance(schema.get("$id"), str):
                resolver = resolver.in_subresource(DRAFT202012.create_resource(schema))
            self.parts.append((schema, resolver))
            if isinstance(schema.get("$ref"), str):
                try:
                    resolved = resolver.lookup(schema["$ref"])
                    waiting.append((resolved.contents, resolved.resolver, is_certain))
                except (Unresolvable, AttributeError, TypeError, ValueError):
                    pass  # It is spelled as in an older draft. The compiler has judged it, and it is only not told.
            waiting += [(part, resolver, is_certain) for part in _listed(schema.get("allOf"))]
            for keyword in ("anyOf", "oneOf", "then", "else"):
                options = [part for part in _listed(schema.get(keyword)) if part != {"type": "null"}]
                is_only = keyword.endswith("Of") and len(options) == 1
                waiting += [(part, resolver, is_certain and is_only) for part in options]
            if is_certain:
                self.required.update(name for name in _listed(schema.get("required")) if isinstance(name, str))

    def under(self, *keywords: str) -> list[tuple[Any, Any]]:
        return [(each, at) for part, at in self.parts for key in keywords for each in _listed(part.get(key))]

    def properties(self) -> dict[str, list[tuple[Any, Any]]]:
        found: dict[str, list[tuple[Any, Any]]] = {}
        for properties, resolver in self.under("properties"):
            for name, schema in properties.items():
                if schema is not False:
                    found.setdefault(name, []).append((schema, resolver))
        return found

    def said(self, keyword: str) -> list[Any]:
        return [part[keyword] for part, _ in self.parts if keyword in part]

    def member(self, key: str) -> "Place":
        """Nothing is known of it where patterns may apply."""
        schemas = [
            (named.get(key, part.get("additionalProperties")), resolver) for named, part, resolver in self._objects()
        ]
        return Place([] if self.said("patternProperties") else schemas)

    def item(self) -> "Place":
        """Nothing is known of those of a tuple."""
        is_tuple = self.said("prefixItems") or any(isinstance(items, list) for items in self.said("items"))
        return Place([] if is_tuple else self.under("items"))

    def at(self, pointer: str) -> "Place":
        place = self
        for step in pointer.split("/")[1:]:
            is_index = step.isdigit() and step not in place.properties() and bool(place.said("items"))
            place = place.item() if is_index else place.member(step.replace("~1", "/").replace("~0", "~"))
        return place

    def types(self) -> set[str]:
        return {name for name, _ in self.under("type") if isinstance(name, str)}

    def may_be_null(self) -> bool:
        """Beside some other value."""
        branches = [branch for branch, _ in self.under("anyOf", "oneOf")]
        said = [_says_null(part) for part in [*(part for part, _ in self.parts), *branches]]
        is_ruled_out = any(_says_null(part) is False for part, _ in self.under("allOf"))
        return any(said) and self.types() != {"null"} and not is_ruled_out

    def values(self) -> list[Any] | None:
        """The scalars that are listed for it, or None if it may be any other value but null.

        The guide may refuse some of them, since a keyword elsewhere can rule one out.
        """
        values: list[Any] = []
        for part, _ in self.parts:
            types = _listed(part.get("type"))
            if "const" in part or "enum" in part:
                values += [part["const"]] if "const" in part else _listed(part["enum"])
            elif types and all(name in ("boolean", "null") for name in types):
                values += [True, False] * ("boolean" in types)
            elif types or not part.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
                return None
        if not values or any(isinstance(value, dict | list) for value in values):
            return None
        return list({json.dumps(value): value for value in values}.values())

    def _objects(self) -> list[tuple[dict[str, Any], dict[str, Any], Any]]:
        return [(part.get("properties") or {}, part, resolver) for part, resolver in self.parts]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@functools.lru_cache(maxsize=64)
def root_place(schema_text: str) -> Place:
    whole = json.loads(schema_text)
    root = unwrapped(whole)[0]
    root = json.loads(root) if isinstance(root, str) else root
    if not isinstance(root, dict):
        return Place([])
    documents = {**(whole.get(DOCUMENTS, {}) if isinstance(whole, dict) else {}), "": root}
    resources = [(uri, DRAFT202012.create_resource(one)) for uri, one in documents.items()]
    return Place([(root, Registry().with_resources(resources).resolver())])
