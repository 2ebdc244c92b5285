"""What a text that is still being written is in the middle of, by the engine's reading of it."""

from typing import NamedTuple

from gen_client.guides.base import Guide
from gen_client.guides.kinds import Json
from gen_client.results.json_fields import json_fields
from gen_client.results.parts import ParseNode


class OpenValue(NamedTuple):
    """Offsets count characters, the prefix's too."""

    part: Guide
    """The innermost guide that the text has reached."""
    start: int
    """Where the part begins. In JSON, where the last scalar does, or the end if more than a comma follows that."""
    pointer: str = ""
    """In JSON, that of the innermost value that may go on."""
    is_in_string: bool = False
    is_nested: bool = False
    """The scalar is inside an object or an array."""


def open_value(node: ParseNode, text: str) -> OpenValue:
    """`node` is the reading of `text`."""
    while inner := [child for child in node.children if isinstance(child.part, Guide) and child.part is not node.part]:
        node = inner[-1]
    assert isinstance(node.part, Guide)
    if not isinstance(node.part, Json):
        return OpenValue(node.part, node.start)
    ranges, pointer, _, is_in_string = json_fields(text, node.start, node.end)
    last_pointer, (start, end) = next(reversed(ranges.items()), ("", (node.start, node.start)))
    if text[start : start + 1] in "{[" or not (is_in_string or text[end:].strip() in ("", ",")):
        start = len(text)
    return OpenValue(node.part, start, pointer, is_in_string, bool(last_pointer))
