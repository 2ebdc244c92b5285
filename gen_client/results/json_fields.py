"""Where each value lies in a JSON text that the masks allowed, and what the text holds if it is cut short."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<closed>")?|[{}\[\]]|[^\s,:{}\[\]"]+')


class _Container(NamedTuple):
    pointer: str
    start: int
    next_index: int | None
    """None for an object."""


class Checkpoint(NamedTuple):
    """Where a scan stood at the start of a value."""

    at: int
    pointer: str
    containers: tuple[_Container, ...]


class JsonFields(NamedTuple):
    ranges: dict[str, tuple[int, int]]
    """The characters of each value, by pointer. A container that is still open reaches to the end."""
    open_pointer: str
    """The innermost value that may go on."""
    settled: int
    """Where a number or a word that may go on begins, or else the end."""
    is_in_string: bool
    """The text ends inside a string that is a value."""
    is_in_array: bool
    checkpoint: Checkpoint | None
    """At the last value."""


def pointer_step(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def json_fields(text: str, start: int, end: int, root: str = "", since: Checkpoint | None = None) -> JsonFields:
    """With `since`, from a scan of the same text so far, `ranges` lacks what ended before that."""
    ranges: dict[str, tuple[int, int]] = {}
    start, pointer, containers = (since.at, since.pointer, since.containers) if since else (start, root, ())
    is_due, is_in_string, settled = True, False, end
    for token in _JSON_TOKEN.finditer(text, start, end):
        if token[0] in "}]":
            ranges[containers[-1].pointer], containers = (containers[-1].start, token.end()), containers[:-1]
            continue
        is_open_string = token[0][0] == '"' and not token["closed"]
        if not is_due:
            parent, index = containers[-1], containers[-1].next_index
            if index is None:
                if is_open_string:
                    break  # All that can follow is the backslash of an unfinished escape.
                pointer, is_due = f"{parent.pointer}/{pointer_step(json.loads(token[0]))}", True
                continue
            pointer, containers = f"{parent.pointer}/{index}", (*containers[:-1], parent._replace(next_index=index + 1))
        since, ranges[pointer] = Checkpoint(token.start(), pointer, containers), token.span()
        if token[0] in "{[":
            ranges[pointer] = token.start(), end
            containers += (_Container(pointer, token.start(), None if token[0] == "{" else 0),)
        elif is_open_string or (token.end() == end and token[0][0] != '"'):
            is_due, is_in_string, settled = True, is_open_string, end if is_open_string else token.start()
            break
        is_due = False
    open_pointer = pointer if is_due else containers[-1].pointer if containers else root
    is_in_array = bool(containers) and containers[-1].next_index is not None
    return JsonFields(ranges, open_pointer, settled, is_in_string, is_in_array, since)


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
