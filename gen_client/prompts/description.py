"""Tells a chat what a `Json` guide will make the model write. Masks alone show it no key before it must choose one.

    total means the amount to pay. The JSON has the keys total. It may have due, but omit any that is not mentioned.

The wording was chosen with benchmarks/extraction. A small model copies a description that stands where a value would,
as in `total: The amount to pay`, and writes every key of a list that does not part the optional ones from the rest.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from gen_client.guides.kinds import AnyOf, Concat, Json, Repeat, Tag, Tagged
from maskwire_proto.envelopes import unwrapped
from maskwire_proto.keywords import DOCUMENTS

_INNER = {"item": ("prefixItems", "items"), "value": ("additionalProperties",)}
_HOLD_VALUES = {"properties", "prefixItems", "items", "additionalProperties"}
_PLAIN_CAPITAL = re.compile(r"\A[A-Z][a-z]+(?= +[^A-Z])")
"""A first word that has its capital only for being first, unlike those of "PO number" and "New York"."""
_SPEAKS_OF_KEYS = re.compile(r"\b(?:json|keys?|fields?)\b", re.IGNORECASE)


class _Outline(NamedTuple):
    text: str
    keys: frozenset[str]
    optional: frozenset[str]
    meanings: Mapping[str, str]
    """Each sentence that tells a description, with that description."""


def description(guide: object, chat_text: str) -> str:
    """A line for each schema that has keys or descriptions. A chat that names its keys is told only what they mean."""
    schemas = [schema for schema in dict.fromkeys(_schemas(guide)) if _outline(schema, "the JSON").text]
    names = [f"JSON {number}" for number in range(1, len(schemas) + 1)] if schemas[1:] else ["the JSON"]
    return "\n".join(filter(None, (_untold(outline, chat_text) for outline in map(_outline, schemas, names))))


def optional_keys(guide: Json[Any]) -> frozenset[str]:
    """Those that some object of the schema may lack."""
    return _outline(guide.text, "the JSON").optional


def _untold(outline: _Outline, chat_text: str) -> str:
    if not _names_keys(chat_text, outline):
        return "" if outline.text in chat_text else outline.text
    told = chat_text.casefold()
    return " ".join(sentence for sentence, given in outline.meanings.items() if given.casefold() not in told)


def _schemas(guide: object) -> Iterator[str]:
    if isinstance(guide, Json):
        yield guide.text
    elif isinstance(guide, AnyOf | Concat | Repeat | Tag | Tagged):
        for part in guide.inner():
            yield from _schemas(part)


def _names_keys(text: str, outline: _Outline) -> bool:
    def has_all(pattern: str) -> bool:
        return all(key in text and re.search(pattern.format(re.escape(key)), text) for key in outline.keys)

    if not outline.keys or not has_all(r"(?<!\w){}(?!\w)"):
        return False
    # "What is the total?" holds the key `total` by chance, and a meaning alone would not say that it is a key.
    return not outline.meanings or bool(_SPEAKS_OF_KEYS.search(text)) or has_all("[\"'`]{}[\"'`]")


class _Place:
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

    def descriptions(self, name: str) -> dict[str, str]:
        sentences = {}
        for part, _ in self.parts:
            if isinstance(text := part.get("description"), str) and (text := text.strip()):
                given = text.rstrip(".")
                subject = json.dumps(part["const"], ensure_ascii=False) if "const" in part else name
                if subject:
                    text = f"{subject} means {_PLAIN_CAPITAL.sub(lambda word: word[0].lower(), text)}"
                sentences[text + "." * (text[-1] not in ".?!。")] = given
        return sentences


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@functools.lru_cache(maxsize=64)
def _outline(schema_text: str, name: str) -> _Outline:
    whole = json.loads(schema_text)
    root = unwrapped(whole)[0]
    root = json.loads(root) if isinstance(root, str) else root
    if not isinstance(root, dict):
        return _Outline("", frozenset(), frozenset(), {})
    documents = {**(whole.get(DOCUMENTS, {}) if isinstance(whole, dict) else {}), "": root}
    resources = [(uri, DRAFT202012.create_resource(one)) for uri, one in documents.items()]
    resolver = Registry().with_resources(resources).resolver()
    outliner = _Outliner(name)
    outliner.add([(root, resolver)], "")
    text = " ".join([*outliner.meanings, *outliner.shapes])
    return _Outline(text, frozenset(outliner.keys), frozenset(outliner.optional), outliner.meanings)


class _Outliner:
    def __init__(self, name: str) -> None:
        self._name = name
        self.keys: set[str] = set()
        self.optional: set[str] = set()
        self.meanings: dict[str, str] = {}
        self.shapes: list[str] = []
        self._told: dict[int, str] = {}
        """Where each object or list was first met. Telling it once ends recursion, and keeps the text linear."""

    def add(self, schemas: Sequence[tuple[Any, Any]], path: str) -> None:
        place, subject = _Place(schemas), path or self._name[0].upper() + self._name[1:]
        self.meanings |= place.descriptions(path)
        holders = [id(part) for part, _ in place.parts if part.keys() & _HOLD_VALUES]
        if holders and all(holder in self._told for holder in holders):
            self.shapes.append(f"{subject} is shaped like {self._told[holders[0]]}.")
            return
        for holder in holders:
            self._told.setdefault(holder, path or self._name)
        properties = place.properties()
        self.keys.update(properties)
        if required := [key for key in properties if key in place.required]:
            self.shapes.append(f"{subject} has the keys {', '.join(required)}.")
        if optional := [key for key in properties if key not in place.required]:
            self.optional.update(optional)
            owner = "It may have" if required else f"{subject} may have the keys"
            self.shapes.append(f"{owner} {', '.join(optional)}, but omit any that is not mentioned.")
        for key, inner in properties.items():
            self.add(inner, f"{path}.{key}" if path else key)
        for member, keywords in _INNER.items():
            if inner := [each for each in place.under(*keywords) if isinstance(each[0], Mapping)]:
                self.add(inner, f"{path}[each {member}]" if path else f"each {member}")
