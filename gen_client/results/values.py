"""What a reading means: its value, its tool calls, and where each JSON value lies."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any

from gen_client.guides.kinds import AnyOf, Choice, Concat, Json, Regex, Repeat, Tag, Tagged, Text
from gen_client.guides.reasoning import Reasoned
from gen_client.results.json_fields import json_fields, pointer_step
from gen_client.results.parts import ParseNode, Part, empty_match
from gen_client.tools.arguments import Member, SpelledJson
from gen_client.tools.custom import INPUT, GrammarInput
from gen_client.tools.functions import Signature
from gen_client.tools.guide import Call, CallId, Calls, ToolCall, Tools, tools_in
from maskwire_proto.errors import InvalidOutput

NO_VALUE_YET = object()
_TOO_DEEP = "the output is nested more deeply than Python's recursion limit lets it be read"


class _Rank(IntEnum):
    """A Concat's value is that of its parts of the highest rank: the answer, and not the reasoning or the glue."""

    GLUE = 0
    FREE_TEXT = 1
    PATTERN = 2
    STRUCTURE = 3


@functools.lru_cache(256)
def _is_blank_pattern(pattern: str) -> bool:
    from gen_client.embedded import matches_only_whitespace

    return matches_only_whitespace(pattern)


def _is_blank(part: Part) -> bool:
    if isinstance(part, str):
        return not part.strip()
    if isinstance(part, Regex):
        return _is_blank_pattern(part.pattern)
    inner = part.options if isinstance(part, Choice) else part.inner()
    return bool(inner) and all(map(_is_blank, inner))


def _rank(part: Part) -> _Rank:
    if isinstance(part, Concat | AnyOf | Tag):
        return max(map(_rank, part.inner()))
    if isinstance(part, str) or _is_blank(part):
        return _Rank.GLUE
    if isinstance(part, Json | SpelledJson | GrammarInput | Repeat | Tagged | Tools):
        return _Rank.STRUCTURE
    return _Rank.FREE_TEXT if isinstance(part, Text) else _Rank.PATTERN


def _calls(match: ParseNode) -> Iterator[ParseNode]:
    return (inner for inner in match.walk() if isinstance(inner.part, Call))


def _settled_calls(match: ParseNode) -> Iterator[ParseNode]:
    """The calls that no later text can extend. Until its closer is read, a call may get another parameter."""
    for group in match.walk():
        if isinstance(group.part, Calls):
            begun = [call for call in _calls(group) if call.end > call.start]
            yield from begun[:-1] if group.is_open else begun


def _can_call(part: Part) -> bool:
    return not isinstance(part, str) and any(tools.allowed.mode != "none" for tools in tools_in(part))


def may_lack_calls(match: ParseNode) -> bool:
    """The text was cut where a call could still have come."""
    part = match.part
    if not (match.is_open and _can_call(part)):
        return False
    if isinstance(part, Tools):
        return part.is_parallel or all(call.is_open for call in _calls(match))
    if isinstance(part, Concat | Tag) and match.children:
        last = match.children[-1]
        return may_lack_calls(last) or any(map(_can_call, part.inner()[int(last.label) + 1 :]))
    return True


class ValueParser:
    """Of the matches in one text, which holds the prefix."""

    def __init__(self, text: str, id_seed: int = 0) -> None:
        self._id_seed = id_seed
        self._text = text
        self._answers: dict[int, list[int]] = {}

    def _answer_labels(self, part: Concat | Tag) -> list[int]:
        if isinstance(part, Reasoned):
            return [part.ANSWER]
        if id(part) not in self._answers:
            ranks = list(map(_rank, part.inner()))
            top = max(ranks)
            self._answers[id(part)] = [label for label, rank in enumerate(ranks) if top and rank == top]
        return self._answers[id(part)]

    def _items(self, match: ParseNode) -> list[ParseNode] | None:
        """The matches of which the value is made, as far as they have begun. None if it is made of text."""
        part, children = match.part, match.children
        if isinstance(part, Repeat):
            items = [child for child in children if child.label == 0]
            if len(items) < part.min and not match.is_open:
                items += [empty_match(part.part, 0, match.end)] * (part.min - len(items))
            return items
        if isinstance(part, Tagged | AnyOf):
            return children
        if isinstance(part, Concat | Tag) and (labels := self._answer_labels(part)):
            found = {child.label: child for child in children}
            reached = [label for label in labels if not match.is_open or any(label <= int(at) for at in found)]
            return [found.get(label) or empty_match(part.inner()[label], label, match.start) for label in reached]
        return None

    def _is_list(self, part: Part) -> bool:
        return isinstance(part, Repeat | Tagged) or (
            isinstance(part, Concat | Tag) and len(self._answer_labels(part)) > 1
        )

    def _source(self, match: ParseNode) -> ParseNode:
        """Goes down through the parts that pass on the value of one inside."""
        while not self._is_list(match.part) and (items := self._items(match)):
            match = items[0]
        return match

    def value(self, match: ParseNode, is_complete: bool = True) -> object:
        self.check_whole(match, is_complete)
        source = self._source(match)
        part = source.part
        if isinstance(part, Repeat | Tagged):
            return [self.value(item) for item in self._items(source) or () if not item.is_open]
        if isinstance(part, Tools):
            return self.tool_calls(source)
        if self._is_list(part):
            return [self.value(item) for item in self._items(source) or ()]
        if isinstance(part, SpelledJson):
            return self._data(source, float)
        piece = self._text[source.start : source.end]
        try:
            return part.parse(piece) if isinstance(part, Json | Choice) else piece
        except ValueError as error:
            raise InvalidOutput(f"the output fails validation ({error})", self._text) from error
        except RecursionError:
            raise InvalidOutput(_TOO_DEEP, self._text) from None

    def _data(self, source: ParseNode, parse_float: Callable[[str], object]) -> object:
        """Of JSON in any spelling."""
        spelling = source.part.spelling if isinstance(source.part, SpelledJson) else None

        def parse(text: str) -> object:
            try:
                return json.loads(spelling.as_json(text) if spelling else text, parse_float=parse_float)
            except ValueError as error:
                raise InvalidOutput(f"the output cannot be read ({error})", self._text) from error
            except RecursionError:
                raise InvalidOutput(_TOO_DEEP, self._text) from None

        if spelling is None or (parameters := spelling.parameters) is None:
            return parse(self._text[source.start : source.end])

        def members(node: ParseNode, start: int) -> dict[str, object]:
            pairs = zip(self._members(node, start), node.children, strict=True)
            return {member.key: element(child) for member, child in pairs}

        def element(node: ParseNode) -> object:
            opening, close = parameters.delimiters(node.label)
            text = self._text[node.start + len(opening) : node.end - len(close)]
            if parameters.nested and node.label == "object":
                return members(node, node.start + len(opening))
            if parameters.nested and node.label == "array" and (node.children or not text):
                return list(map(element, node.children))
            return text if parameters.raw_strings and node.label in ("string", "wrapped") else parse(text)

        try:
            return members(source, source.start)
        except RecursionError:
            raise InvalidOutput(_TOO_DEEP, self._text) from None

    def _arguments(self, call: ParseNode, signature: Signature | None) -> Any:
        """As plain data, but for a Python tool's Decimals."""
        for inner in call.walk():
            if isinstance(inner.part, GrammarInput):
                try:
                    return {INPUT: inner.part.parse(self._text[inner.start : inner.end])}
                except ValueError as error:
                    raise InvalidOutput(f"the output cannot be read ({error})", self._text) from error
        if signature is None or not signature.decimals:
            return self._data(self._source(call), float)
        from gen_client.guides.pydantic.decimals import DecimalKeeper, Digits

        return DecimalKeeper(signature.decimals).with_decimals(self._data(self._source(call), Digits))

    def _tool_call(self, match: ParseNode, call: Call, key: str, is_typed: bool) -> ToolCall:
        signature = call.takes.signature
        written = self._arguments(match, signature)
        if signature is None or not is_typed:
            return ToolCall(call.name, written, key, is_custom=call.takes.is_custom)
        try:
            return ToolCall(call.name, signature.typed(written), key, _written=written)
        except ValueError as error:
            raise InvalidOutput(f"the call of {call.name!r} fails validation ({error})", self._text) from error

    def _members(self, source: ParseNode, start: int) -> Iterator[Member]:
        """Of arguments that are tagged parameters, or of an object that is nested in them from `start` on."""
        values = ((child.label, child.start, child.end) for child in source.children)
        if isinstance(source.part, SpelledJson) and source.children:
            yield from source.part.members(self._text, start, values)

    def check_whole(self, match: ParseNode, is_complete: bool) -> None:
        """A Repeat or Tagged that was cut keeps its completed bodies. Any other value that may be cut raises."""
        source = self._source(match)
        if not isinstance(source.part, Repeat | Tagged) and (not is_complete or self._may_be_cut(source)):
            raise self.cut_short(match)

    def _may_be_cut(self, source: ParseNode) -> bool:
        if isinstance(source.part, Concat | Tag) and self._is_list(source.part):
            items = self._items(source) or ()
            return len(items) < len(self._answer_labels(source.part)) or any(item.is_open for item in items)
        return may_lack_calls(source) if isinstance(source.part, Tools) else source.is_open

    def cut_short(self, match: ParseNode) -> InvalidOutput:
        pointer = self._open_pointer(match, "")
        place = f" in the field {pointer}" if pointer else ""
        reason = f"the output was cut short{place}; raise max_new_tokens, or pass fit=True"
        return InvalidOutput(reason, self._text, pointer)

    def _open_pointer(self, match: ParseNode, pointer: str) -> str:
        source = self._source(match)
        if isinstance(source.part, Json) and source.is_open:
            return json_fields(self._text, source.start, source.end, pointer).open_pointer
        if source.children and source.children[-1].is_open and (members := list(self._members(source, source.start))):
            return f"{pointer}/{pointer_step(members[-1].key)}"
        for inner, item in self._pointed(source, pointer):
            if item.is_open:
                return self._open_pointer(item, inner)
        return pointer

    def _pointed(self, source: ParseNode, pointer: str) -> Iterator[tuple[str, ParseNode]]:
        if isinstance(source.part, Tools):
            return ((f"{pointer}/{index}/arguments", call) for index, call in enumerate(_calls(source)))
        return ((f"{pointer}/{index}", item) for index, item in enumerate(self._items(source) or ()))

    def field_ranges(
        self, match: ParseNode, pointer: str = "", *, keeps_open: bool = False
    ) -> dict[str, tuple[int, int]]:
        """The characters of each JSON value, by its pointer into the match's value. An item that was cut has none."""
        source = self._source(match)
        if isinstance(source.part, Json):
            return json_fields(self._text, source.start, source.end, pointer).ranges
        if not self._is_list(source.part) and not isinstance(source.part, Tools):
            listed = self._members(source, source.start)
            members = {f"{pointer}/{pointer_step(key)}": (start, end) for key, start, end in listed}
            return {pointer: (source.start, source.end), **members}
        items = ((inner, item) for inner, item in self._pointed(source, pointer) if keeps_open or not item.is_open)
        found = (self.field_ranges(item, inner, keeps_open=keeps_open) for inner, item in items)
        return {key: span for ranges in found for key, span in ranges.items()}

    def tool_calls(
        self, match: ParseNode, known: Sequence[ToolCall] = (), *, may_go_on: bool = False, is_typed: bool = True
    ) -> list[ToolCall]:
        """The calls that have ended. The first are `known` from an earlier reading, and are not parsed again.

        A call keeps the id that the model gave it, unless an earlier one has that.
        """
        calls = {call.id: call for call in known}
        for call in list(_settled_calls(match) if may_go_on else _calls(match))[len(known) :]:
            if isinstance(call.part, Call) and not call.is_open:
                written = [self._text[one.start : one.end] for one in call.walk() if isinstance(one.part, CallId)]
                made = hashlib.sha256(f"{self._id_seed} {call.start}".encode()).hexdigest()[:9]
                key = written[0] if written and written[0] not in calls else made
                calls[key] = self._tool_call(call, call.part, key, is_typed)
        return list(calls.values())

    def so_far(self, match: ParseNode) -> object:
        """The value as far as it is written, or NO_VALUE_YET. Open JSON is plain data, without an open number."""
        source = self._source(match)
        part = source.part
        if isinstance(part, Tools):
            return self.tool_calls(source)
        if not source.is_open:
            return self.value(source)
        if self._is_list(part):
            begun = (item for item in self._items(source) or () if item.end > item.start or not item.is_open)
            return [value for value in map(self.so_far, begun) if value is not NO_VALUE_YET]
        if isinstance(part, Json):
            from pydantic_core import from_json

            settled = json_fields(self._text, source.start, source.end).settled
            with contextlib.suppress(ValueError):
                return from_json(self._text[source.start : settled], allow_partial="trailing-strings")
        is_text = not isinstance(part, Json | Choice) and self._items(source) is None
        return self._text[source.start : source.end] if is_text and source.end > source.start else NO_VALUE_YET
