"""Puts a guide, or the schema of one value, into a few English words, such as "an integer from 1 to 5"."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import AnyOf, Choice, Concat, Json, Regex, Repeat, Tag, Tagged, Text
from gen_client.guides.quote import Quote
from gen_client.prompts.places import Place, root_place
from maskwire_proto.keywords import QUOTE

# Past these sizes a note would crowd out the question, and cost more to read than the answer does to write.
MOST_OPTIONS_TOLD = 20
_LONGEST_PATTERN = 120
_LONGEST_PHRASE = 1000

_FORMATS = {
    "date": "a date as YYYY-MM-DD",
    "time": "a time as HH:MM:SSZ",
    "date-time": "a date and time as YYYY-MM-DDTHH:MM:SSZ",
    "duration": "an ISO 8601 duration, such as PT1H30M",
    "email": "an email address",
    "uri": "a URL with its scheme",
}
_TYPES = {"integer": "an integer", "number": "a number"}
_QUOTATION = "an exact quotation from the text"


class Phrase(NamedTuple):
    text: str
    is_spelling: bool = False
    """It says how the value is written, and not only its type."""


def _either(options: Sequence[str]) -> str:
    if len(options) > MOST_OPTIONS_TOLD:
        return ""
    return options[0] if len(options) == 1 else f"{', '.join(options[:-1])} or {options[-1]}"


def value_phrase(place: Place, array: str = "a list") -> Phrase | None:
    """None for an object or a plain string, which is what a model writes unless told otherwise.

    Nor is there one for an enum: a small model takes the first of a list, and its own word for an option is scored.
    """
    types = place.types() - {"null"}
    if place.values() is not None:
        return Phrase("true or false") if types == {"boolean"} else None
    # A Decimal may be a number or a string with a pattern. No one phrase is true of any other union.
    kinds = [part for part, _ in place.parts if part.get("type") not in (None, "null")]
    has_plain_string = any(part["type"] == "string" and not part.keys() & {"format", "pattern"} for part in kinds)
    if len(kinds) > 1 and has_plain_string and not place.said(QUOTE):
        return None
    is_number = types - {"string"} <= {"integer", "number"} and types != {"string"} and bool(types)
    if is_number and ("string" not in types or place.said("pattern")):
        bounds = [f"{word} {bound}" for word, bound in _bounds(place).items()]
        return Phrase(" ".join([_TYPES["number" if "number" in types else "integer"], *bounds]))
    if types == {"array"}:
        item = place.item()
        inner = None if "array" in item.types() else value_phrase(item)
        if inner is None:
            return Phrase(f"{array} of strings" if item.types() == {"string"} else array)
        return inner._replace(text=f"{array} in which each item is {inner.text}")
    if types - {"string"}:
        return None
    if place.said(QUOTE):
        return Phrase(_QUOTATION, is_spelling=True)
    if len(formats := place.said("format")) == 1 and isinstance(formats[0], str):
        return Phrase(_FORMATS.get(formats[0], f"a string in the {formats[0]} format"), is_spelling=True)
    if len(patterns := place.said("pattern")) == 1 and _is_told(str(patterns[0])):
        return Phrase(f"a string that matches {patterns[0]}", is_spelling=True)
    return None


def _is_told(pattern: str) -> bool:
    """Not one that lists words, as `red|blue` does, since a small model would take the first."""
    return len(pattern) <= _LONGEST_PATTERN and not re.search(r"[^\W\d]\|[^\W\d]", pattern)


def _bounds(place: Place) -> dict[str, Any]:
    """Only a whole range is told. A lone bound is mostly 0, which a model would take for a hint."""
    lowest, highest = place.said("minimum"), place.said("maximum")
    return {"from": lowest[0], "to": highest[0]} if len(lowest) == len(highest) == 1 else {}


def guide_phrase(guide: Guide, schema_names: Mapping[str, str]) -> str:
    """Empty if the guide is too large to tell, demands nothing, or has a part that is told elsewhere, as tools are.

    A schema whose keys are told apart goes by its name.
    """
    phrase = "" if isinstance(guide, Text) and guide.until is None else _phrase(guide, schema_names)
    return phrase if len(phrase) <= _LONGEST_PHRASE else ""


def _phrase(part: Guide | str, names: Mapping[str, str]) -> str:
    match part:
        case str():
            return json.dumps(part, ensure_ascii=False)
        case Json():
            root = root_place(part.text)
            if values := root.values():
                return _either([value if isinstance(value, str) else json.dumps(value) for value in values])
            # Nothing else says that the whole answer is JSON, and for "a list" a model writes numbered lines.
            told = value_phrase(root, "a JSON array") or Phrase("a string" if root.types() == {"string"} else "JSON")
            return names.get(part.text, told.text)
        case Choice():
            return _either([option.strip() for option in part.options])
        case Regex():
            return f"text that matches the regex {part.pattern}" if _is_told(part.pattern) else ""
        case Grammar():
            return f"text that follows this grammar:\n{part.text.strip()}"
        case Quote():
            return _QUOTATION
        case Text():
            return "free text" if part.until is None else f"free text that ends in {_phrase(part.until, names)}"
        case Concat() | Tag() | AnyOf() | Repeat() | Tagged():
            inner = [_phrase(each, names) for each in part.inner() if each != ""]
            return _composed(part, inner) if inner and all(inner) else ""
    return ""


def _composed(guide: Guide, inner: list[str]) -> str:
    if isinstance(guide, Repeat):
        count = f"{guide.min} or more" if guide.max is None else f"{guide.min} to {guide.max}"
        return f"{count} of ({inner[0]})" + "".join(f", separated by {separator}" for separator in inner[1:])
    if isinstance(guide, Tagged):
        return "free text that may hold " + " or ".join(f"({tag})" for tag in inner)
    return f"either {', or '.join(inner)}" if isinstance(guide, AnyOf) else ", then ".join(inner)
