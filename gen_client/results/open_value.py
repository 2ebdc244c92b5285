"""What a text that is still being written is in the middle of, by the engine's reading of it."""

from typing import NamedTuple

from gen_client.guides.base import Guide
from gen_client.guides.kinds import Json
from gen_client.results.json_fields import Checkpoint, json_fields
from gen_client.results.parts import ParseNode


class OpenValue(NamedTuple):
    """Offsets count characters, the prefix's too."""

    part: Guide
    """The innermost guide that the text has reached."""
    start: int
    """Where the part begins. In JSON, where the last scalar does, or the end if more than a comma follows that."""
    pointer: str = ""
    """In JSON, that of the innermost value that may go on, or of an array's item that is due."""
    is_in_string: bool = False
    is_nested: bool = False
    """The scalar is inside an object or an array."""
    is_in_array: bool = False
    is_item_due: bool = False


class OpenValueFinder:
    """Serves one growing text, and reads each stretch of its JSON once unless the text is taken back."""

    def __init__(self) -> None:
        self._read = 0, ""
        """Where the JSON starts, and the text up to the checkpoint."""
        self._checkpoint: Checkpoint | None = None

    def find(self, node: ParseNode, text: str) -> OpenValue:
        """`node` is the reading of `text`."""
        while inner := [each for each in node.children if isinstance(each.part, Guide) and each.part is not node.part]:
            node = inner[-1]
        assert isinstance(node.part, Guide)
        if not isinstance(node.part, Json):
            return OpenValue(node.part, node.start)
        is_same = self._read[0] == node.start and text.startswith(self._read[1])
        fields = json_fields(text, node.start, node.end, since=self._checkpoint if is_same else None)
        if (checkpoint := fields.checkpoint) is not None:
            self._read, self._checkpoint = (node.start, text[: checkpoint.at + 1]), checkpoint
        last_pointer, (start, end) = next(reversed(fields.ranges.items()), ("", (node.start, node.start)))
        if text[start : start + 1] in "{[" or not (fields.is_in_string or text[end:].strip() in ("", ",")):
            start = len(text)
        is_item_due = fields.is_in_array and not fields.is_in_string and text.rstrip()[-1] in "[,"
        pointer = fields.open_pointer + "/0" * is_item_due
        return OpenValue(
            node.part, start, pointer, fields.is_in_string, bool(last_pointer), fields.is_in_array, is_item_due
        )
