"""Tells a chat what the masks will demand, since a model cannot see them.

    total means the amount to pay. The JSON has the keys total. It may have due, but omit any that is not mentioned.
    total is a number. due is a date as YYYY-MM-DD.

A small model copies a description that stands where a value would, as in `total: The amount to pay`, and writes every
key of a list that does not part the optional ones from the rest. So each fact is a sentence.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gen_client.guides.base import Guide
from gen_client.guides.kinds import AnyOf, Concat, Json, Repeat, Tag, Tagged
from gen_client.prompts.phrases import guide_phrase, value_phrase
from gen_client.prompts.places import Place, root_place

_INNER = {"item": ("prefixItems", "items"), "value": ("additionalProperties",)}
_HOLD_VALUES = {"properties", "prefixItems", "items", "additionalProperties"}
_PLAIN_CAPITAL = re.compile(r"\A[A-Z][a-z]+(?= +[^A-Z])")
"""A first word that has its capital only for being first, unlike those of "PO number" and "New York"."""
_SPEAKS_OF_KEYS = re.compile(r"\b(?:json|keys?|fields?)\b", re.IGNORECASE)


class _Outline(NamedTuple):
    keys: frozenset[str]
    meanings: Mapping[str, str]
    """Each sentence that tells a description, with that description."""
    shapes: list[str]
    """The sentences that name keys."""
    types: list[str]
    spellings: list[str]
    """The sentences on formats, patterns and null, which a key's name does not let the model guess."""
    has_text: bool
    """Some value is a string with no form of its own."""


def description(guide: Guide | None, chat_text: str) -> str:
    """A line for each schema that has keys or descriptions, and one for the guide's form, less what the chat says."""
    if guide is None:
        return ""
    outlines = {schema: _outline(schema, "the JSON") for schema in _schemas(guide)}
    schemas = [schema for schema, outline in outlines.items() if outline.meanings or outline.shapes]
    names = [f"JSON {number}" for number in range(1, len(schemas) + 1)] if schemas[1:] else ["the JSON"]
    lines = [_untold(outline, chat_text) for outline in map(_outline, schemas, names)]
    named = {schema: name for schema, name in zip(schemas, names, strict=False) if _outline(schema, name).keys}
    is_told = isinstance(guide, Json) and guide.text in named
    if not is_told and (phrase := guide_phrase(guide, named)):
        lines.append(f"Answer with {phrase}" + "." * (isinstance(guide, Json) and phrase[-1].isalnum()))
    # Otherwise a model tends to turn the chat's quotation marks into apostrophes, or to leave them out.
    if '"' in chat_text and any(outline.has_text for outline in outlines.values()) and any(lines):
        lines[max(at for at, line in enumerate(lines) if line)] += " Escape double quotes with a backslash."
    return "\n".join(line for line in lines if line not in chat_text)


def _untold(outline: _Outline, chat_text: str) -> str:
    if not _names_keys(chat_text, outline):
        return " ".join([*outline.meanings, *outline.shapes, *outline.types, *outline.spellings])
    told = chat_text.casefold()
    meanings = [sentence for sentence, given in outline.meanings.items() if given.casefold() not in told]
    return " ".join([*meanings, *(sentence for sentence in outline.spellings if sentence not in chat_text)])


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
    # "What is the total?" holds the key `total` by chance, and a sentence on it alone would not say that it is a key.
    has_more = bool(outline.meanings or outline.spellings)
    return not has_more or bool(_SPEAKS_OF_KEYS.search(text)) or has_all("[\"'`]{}[\"'`]")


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
    sentences = outliner.meanings, outliner.shapes, outliner.types, outliner.spellings
    return _Outline(frozenset(outliner.keys), *sentences, outliner.has_text)


class _Outliner:
    def __init__(self, name: str) -> None:
        self._name = name
        self.keys: set[str] = set()
        self.meanings: dict[str, str] = {}
        self.shapes: list[str] = []
        self.types: list[str] = []
        self.spellings: list[str] = []
        self.has_text = False
        self._told: dict[int, str] = {}
        """Where each object or list was first met. Telling it once ends recursion, and keeps the text linear."""

    def add(self, place: Place, path: str) -> None:
        subject = path or self._name[0].upper() + self._name[1:]
        self.meanings |= _descriptions(place, path)
        self.has_text = self.has_text or ("string" in place.types() and not (value_phrase(place) or place.values()))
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
            owner = "It may have" if required else f"{subject} may have the keys"
            self.shapes.append(f"{owner} {', '.join(optional)}, but omit any that is not mentioned.")
        for key, schemas in properties.items():
            member, inner_path = Place(schemas), f"{path}.{key}" if path else key
            if phrase := value_phrase(member):
                (self.spellings if phrase.is_spelling else self.types).append(f"{inner_path} is {phrase.text}.")
            if key in place.required and member.may_be_null():
                self.spellings.append(f"{inner_path} is null if it is not mentioned.")
            self.add(member, inner_path)
        for kind, keywords in _INNER.items():
            if inner := [each for each in place.under(*keywords) if isinstance(each[0], Mapping)]:
                self.add(Place(inner), f"{path}[each {kind}]" if path else f"each {kind}")
