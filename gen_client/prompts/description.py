"""Tells a chat what a `Json` guide will make the model write. Masks alone show it no key before it must choose one.

    total means the amount to pay. The JSON has the keys total. It may have due, but omit any that is not mentioned.

The wording was chosen with benchmarks/extraction. A small model copies a description that stands where a value would,
as in `total: The amount to pay`, and writes every key of a list that does not part the optional ones from the rest.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gen_client.guides.kinds import AnyOf, Concat, Json, Repeat, Tag, Tagged
from gen_client.prompts.places import Place, root_place

_INNER = {"item": ("prefixItems", "items"), "value": ("additionalProperties",)}
_HOLD_VALUES = {"properties", "prefixItems", "items", "additionalProperties"}
_PLAIN_CAPITAL = re.compile(r"\A[A-Z][a-z]+(?= +[^A-Z])")
"""A first word that has its capital only for being first, unlike those of "PO number" and "New York"."""
_SPEAKS_OF_KEYS = re.compile(r"\b(?:json|keys?|fields?)\b", re.IGNORECASE)


class _Outline(NamedTuple):
    text: str
    keys: frozenset[str]
    has_optional: bool
    meanings: Mapping[str, str]
    """Each sentence that tells a description, with that description."""


def description(guide: object, chat_text: str) -> str:
    """A line for each schema that has keys or descriptions. A chat that names its keys is told only what they mean."""
    schemas = [schema for schema in dict.fromkeys(_schemas(guide)) if _outline(schema, "the JSON").text]
    names = [f"JSON {number}" for number in range(1, len(schemas) + 1)] if schemas[1:] else ["the JSON"]
    return "\n".join(filter(None, (_untold(outline, chat_text) for outline in map(_outline, schemas, names))))


def has_optional_keys(guide: Json[Any]) -> bool:
    return _outline(guide.text, "the JSON").has_optional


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


def _descriptions(place: Place, name: str) -> dict[str, str]:
    sentences = {}
    for part, _ in place.parts:
        if isinstance(text := part.get("description"), str) and (text := text.strip()):
            given = text.rstrip(".")
            subject = json.dumps(part["const"], ensure_ascii=False) if "const" in part else name
            if subject:
                text = f"{subject} means {_PLAIN_CAPITAL.sub(lambda word: word[0].lower(), text)}"
            sentences[text + "." * (text[-1] not in ".?!。")] = given
    return sentences


@functools.lru_cache(maxsize=64)
def _outline(schema_text: str, name: str) -> _Outline:
    outliner = _Outliner(name)
    outliner.add(root_place(schema_text), "")
    text = " ".join([*outliner.meanings, *outliner.shapes])
    return _Outline(text, frozenset(outliner.keys), outliner.has_optional, outliner.meanings)


class _Outliner:
    def __init__(self, name: str) -> None:
        self._name = name
        self.keys: set[str] = set()
        self.has_optional = False
        self.meanings: dict[str, str] = {}
        self.shapes: list[str] = []
        self._told: dict[int, str] = {}
        """Where each object or list was first met. Telling it once ends recursion, and keeps the text linear."""

    def add(self, place: Place, path: str) -> None:
        subject = path or self._name[0].upper() + self._name[1:]
        self.meanings |= _descriptions(place, path)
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
            self.has_optional = True
            owner = "It may have" if required else f"{subject} may have the keys"
            self.shapes.append(f"{owner} {', '.join(optional)}, but omit any that is not mentioned.")
        for key, inner in properties.items():
            self.add(Place(inner), f"{path}.{key}" if path else key)
        for member, keywords in _INNER.items():
            if inner := [each for each in place.under(*keywords) if isinstance(each[0], Mapping)]:
                self.add(Place(inner), f"{path}[each {member}]" if path else f"each {member}")
