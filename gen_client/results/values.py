"""What a text means under its guide: its value, its tool calls, and where each JSON value lies."""

import json
import re
from collections.abc import Iterator

from gen_client.guides.kinds import AnyOf, Concat, Json, Repeat, Tag, Tagged, Text
from gen_client.results.reading import Part, Reading
from gen_client.tools.guide import ToolCall, Tools
from maskwire_proto.errors import InvalidOutput

_LISTS = Repeat | Tagged | Tools
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]]|[^\s,:{}\[\]"]+')


def _rank(part: Part) -> int:
    """A Concat's value is that of its parts of the highest rank: the answer, and not the reasoning or the glue."""
    if isinstance(part, Concat | AnyOf):
        return max(map(_rank, part.parts), default=0)
    if isinstance(part, Tag):
        return _rank(part.body)
    return 3 if isinstance(part, Json | _LISTS) else 0 if isinstance(part, str) else 1 if isinstance(part, Text) else 2


def _contents(reading: Reading, text: str) -> Reading | list[Reading]:
    """The leaf whose value this is, or the readings whose values it lists."""
    part, children = reading.part, reading.children
    if isinstance(part, Repeat):
        return [child for child in children[::2] if not child.is_cut]
    if isinstance(part, Tagged):
        return [child for child in children if not child.is_cut]
    if isinstance(part, AnyOf):
        return _contents(children[0], text)
    if isinstance(part, Concat | Tag) and (rank := _rank(part)):
        parts = part.parts if isinstance(part, Concat) else (part.open, part.body, part.close)
        ranked = [index for index, inner in enumerate(parts) if _rank(inner) == rank]
        if len(ranked) == 1 and ranked[0] < len(children):
            inner = _contents(children[ranked[0]], text)
            if not reading.is_cut or isinstance(inner, list):
                return inner
        if not reading.is_cut:
            return [children[index] for index in ranked]
    if reading.is_cut:
        raise InvalidOutput("the output was cut short; raise max_new_tokens, or pass fit=True", text)
    return reading


def value_of(reading: Reading, text: str) -> object:
    contents = _contents(reading, text)
    if isinstance(contents, list):
        return [value_of(item, text) for item in contents]
    if isinstance(contents.part, Tools):
        return tool_calls_of(contents, text)
    piece = text[contents.start : contents.end]
    try:
        return contents.part.parse(piece) if isinstance(contents.part, Json) else piece
    except ValueError as error:
        raise InvalidOutput(f"the output fails validation ({error})", text) from error


def _calls(reading: Reading) -> Iterator[Reading]:
    """The calls in a reading of Tools, each a Tag around its arguments."""
    if isinstance(reading.part, Tag) and isinstance(reading.part.body, Json):
        yield reading
    else:
        for child in reading.children:
            yield from _calls(child)


def tool_calls_of(reading: Reading, text: str) -> list[ToolCall]:
    if not isinstance(reading.part, Tools):
        return [call for child in reading.children for call in tool_calls_of(child, text)]
    return [
        ToolCall(reading.part.name_of(call.part), value_of(call.children[1], text))  # type: ignore[arg-type]
        for call in _calls(reading)
    ]


def field_ranges(reading: Reading, text: str, pointer: str = "") -> dict[str, tuple[int, int]]:
    """The characters of each JSON value, by its pointer into the reading's value."""
    contents = _contents(reading, text)
    if isinstance(contents, list):
        items = {f"{pointer}/{index}": item for index, item in enumerate(contents)}
    elif isinstance(contents.part, Tools):
        items = {f"{pointer}/{index}/arguments": call.children[1] for index, call in enumerate(_calls(contents))}
    elif isinstance(contents.part, Json):
        return _json_ranges(text, contents.start, contents.end, pointer)
    else:
        return {pointer: (contents.start, contents.end)}
    return {key: span for inner, item in items.items() for key, span in field_ranges(item, text, inner).items()}


def _json_ranges(text: str, start: int, end: int, root: str) -> dict[str, tuple[int, int]]:
    ranges: dict[str, tuple[int, int]] = {}
    # For each open container: its pointer, and the next index of an array, or None for an object.
    containers: list[tuple[str, int | None]] = []
    pointer: str | None = root
    for token in _JSON_TOKEN.finditer(text, start, end):
        if token[0] in "}]":
            closed, _ = containers.pop()
            ranges[closed] = (ranges[closed][0], token.end())
            continue
        if pointer is None:
            parent, index = containers[-1]
            if index is None:
                pointer = f"{parent}/{json.loads(token[0]).replace('~', '~0').replace('/', '~1')}"
                continue
            pointer, containers[-1] = f"{parent}/{index}", (parent, index + 1)
        ranges[pointer] = token.span()
        if token[0] in "{[":
            containers.append((pointer, None if token[0] == "{" else 0))
        pointer = None
    return ranges
