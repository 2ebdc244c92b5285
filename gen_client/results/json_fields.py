"""Where each value lies in a JSON text that the masks allowed, and what the text holds if it is cut short."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<closed>")?|[{}\[\]]|[^\s,:{}\[\]"]+')


class JsonFields(NamedTuple):
    ranges: dict[str, tuple[int, int]]
    """The characters of each value, by pointer. A container that is still open reaches to the end."""
    open_pointer: str
    """The innermost value that may go on."""
    settled: int
    """Where a number or a word that may go on begins, or else the end."""
    is_in_string: bool = False
    """The text ends inside a string that is a value."""


def pointer_step(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def json_fields(text: str, start: int, end: int, root: str = "") -> JsonFields:
    ranges: dict[str, tuple[int, int]] = {}
    # For each open container: its pointer, and the next index of an array, or None for an object.
    containers: list[tuple[str, int | None]] = []
    pointer: str | None = root
    for token in _JSON_TOKEN.finditer(text, start, end):
        if token[0] in "}]":
            closed, _ = containers.pop()
            ranges[closed] = (ranges[closed][0], token.end())
            continue
        is_open_string = token[0][0] == '"' and not token["closed"]
        if pointer is None:
            parent, index = containers[-1]
            if index is None:
                if is_open_string:
                    break
                pointer = f"{parent}/{pointer_step(json.loads(token[0]))}"
                continue
            pointer, containers[-1] = f"{parent}/{index}", (parent, index + 1)
        ranges[pointer] = token.span()
        if token[0] in "{[":
            ranges[pointer] = token.start(), end
            containers.append((pointer, None if token[0] == "{" else 0))
        elif is_open_string or (token.end() == end and token[0][0] != '"'):
            return JsonFields(ranges, pointer, end if is_open_string else token.start(), is_open_string)
        pointer = None
    return JsonFields(ranges, pointer or (containers[-1][0] if containers else root), end)


def open_fields(ranges: Mapping[str, tuple[int, int]], text: str, offsets: Sequence[int]) -> Iterator[str | None]:
    """For each of these rising offsets, the innermost member or item that is open there, or None if there is none.

    A value is open from its key's colon on, and a number or a word until something follows it.
    """
    fields = []
    for pointer, (start, end) in ranges.items():
        while start and text[start - 1].isspace():
            start -= 1
        if pointer:
            fields.append((start, end + (text[end - 1 : end] not in '"]}'), pointer))
    fields.sort(key=lambda field: (-field[0], field[1]))
    begun: list[tuple[int, int, str]] = []
    for offset in offsets:
        while fields and fields[-1][0] <= offset:
            begun.append(fields.pop())
        while begun and begun[-1][1] <= offset:
            begun.pop()
        yield begun[-1][2] if begun else None
