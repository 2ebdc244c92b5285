"""Finds which part of a composite guide produced which part of a text.

The engine only says that a text is allowed. To learn that in `<think>..</think>{"a": 1}` the JSON starts at the brace,
we search the ways of dividing the text, asking an engine over plain bytes where each JSON value or regex can end.
That engine is in this process, so a result can still be read after its client is closed.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gen_client.client import CompiledGuide, MaskClient
from gen_client.guides.kinds import AnyOf, Concat, Guide, Repeat, Tag, Tagged, Text
from gen_client.tokens.vocabulary import byte_vocabulary
from gen_client.tools.guide import Tools
from maskwire_proto.errors import TokenRejected

Part = Guide | str


@dataclass(frozen=True)
class Reading:
    """`part` produced the characters from `start` to `end`."""

    part: Part
    start: int
    end: int
    children: tuple["Reading", ...] = ()
    is_cut: bool = False
    """The text ran out before the part was certainly over."""


def read(guide: Guide, text: str, *, is_cut: bool) -> Reading | None:
    """The first division of the text, in which free text is as short, and any other part as long, as it can be.

    With `is_cut`, generation was interrupted, so the text may end inside a part.
    """
    readings = _Reader(text, is_cut).readings(guide, 0)
    return next((reading for reading in readings if reading.end == len(text) and reading.is_cut <= is_cut), None)


@functools.cache
def _byte_client() -> MaskClient:
    return MaskClient(byte_vocabulary())


_Trail = tuple[Reading, "_Trail"] | None
"""The readings so far, the last first."""


class _Reader:
    def __init__(self, text: str, is_cut: bool) -> None:
        self._text = text
        self._is_cut = is_cut
        self._compiled: dict[int, CompiledGuide] = {}

    def readings(self, part: Part, start: int) -> Iterator[Reading]:
        """The ways in which `part` can begin at `start`, in order of preference."""
        if isinstance(part, str):
            return self._literal(part, start)
        if isinstance(part, Text):
            return self._free_text(part, start)
        if isinstance(part, AnyOf | Tools):
            options = part.parts if isinstance(part, AnyOf) else [part.expansion]
            inner = itertools.chain.from_iterable(self.readings(option, start) for option in options)
            return (Reading(part, start, child.end, (child,), child.is_cut) for child in inner)
        if isinstance(part, Concat):
            return self._in_turn(part, part.parts, start)
        if isinstance(part, Tag):
            return self._in_turn(part, (part.open, part.body, part.close), start)
        if isinstance(part, Repeat):
            return self._repeat(part, start)
        if isinstance(part, Tagged):
            return self._tagged(part, start)
        return self._leaf(part, start)

    def _cut(self, part: Part, start: int) -> Iterator[Reading]:
        if self._is_cut:
            yield Reading(part, start, len(self._text), is_cut=True)

    def _literal(self, literal: str, start: int) -> Iterator[Reading]:
        if self._text.startswith(literal, start):
            yield Reading(literal, start, start + len(literal))
        elif literal.startswith(self._text[start : start + len(literal)].removesuffix("\ufffd")):
            yield from self._cut(literal, start)

    def _first(self, markers: Iterable[str], start: int) -> int:
        """Where the first of the markers to be complete ends, or one past the text."""
        end = len(self._text) + 1
        for marker in markers:
            if (at := self._text.find(marker, start, end)) >= 0:
                end = at + len(marker)
        return end

    def _free_text(self, text: Text, start: int) -> Iterator[Reading]:
        excluded = self._first(text.excluding, start)
        if text.until is None:
            yield from (Reading(text, start, end) for end in range(start, excluded))
        elif (end := self._first([text.until], start)) <= len(self._text):
            yield Reading(text, start, end)
            return
        if excluded > len(self._text):
            yield from self._cut(text, start)

    def _leaf(self, guide: Guide, start: int) -> Iterator[Reading]:
        if id(guide) not in self._compiled:
            self._compiled[id(guide)] = _byte_client().compile(guide)
        matcher = self._compiled[id(guide)].matcher()
        ends = [start] if matcher.is_complete else []
        # A character that was cut short reads as U+FFFD, which the guide need not allow.
        last = len(self._text) - (self._is_cut and self._text.endswith("\ufffd"))
        try:
            for at in range(start, last):
                for byte in self._text[at].encode():
                    matcher.advance(byte)
                if matcher.is_complete:
                    ends.append(at + 1)
        except TokenRejected:
            pass
        else:
            if matcher.allowed_tokens() != list(_byte_client().vocabulary.eos_ids):
                yield from self._cut(guide, start)
        yield from (Reading(guide, start, end) for end in reversed(ends))

    def _in_turn(self, guide: Guide, parts: tuple[Part, ...], start: int) -> Iterator[Reading]:
        return self._chain(
            guide,
            start,
            nexts=lambda count, at: self.readings(parts[count], at) if count < len(parts) else (),
            ends=lambda count, at: [at] if count == len(parts) else [],
            counts_matter=len(parts),
        )

    def _repeat(self, repeat: Repeat, start: int) -> Iterator[Reading]:
        """The children are the bodies, with a separator between each two."""

        def nexts(count: int, at: int) -> Iterable[Reading]:
            if repeat.max is not None and (count + 1) // 2 >= repeat.max:
                return ()
            return self.readings(repeat.separator if count % 2 else repeat.part, at)

        def ends(count: int, at: int) -> list[int]:
            return [at] if (count % 2 or not count) and (count + 1) // 2 >= repeat.min else []

        return self._chain(repeat, start, nexts, ends, counts_matter=2 * max(repeat.max or repeat.min, 1))

    def _tagged(self, tagged: Tagged, start: int) -> Iterator[Reading]:
        opens = [tag.open for tag in tagged.tags]

        def nexts(_count: int, at: int) -> Iterator[Reading]:
            end = self._first(opens, at)
            for tag in tagged.tags:
                # It begins before any `open` is complete, and may be longer than the first that is.
                begin = self._text.find(tag.open, at, end - 1 + len(tag.open))
                if begin >= 0:
                    yield from self.readings(tag, begin)

        return self._chain(tagged, start, nexts, lambda _count, at: range(at, self._first(opens, at)), counts_matter=0)

    def _chain(
        self,
        guide: Guide,
        start: int,
        nexts: Callable[[int, int], Iterable[Reading]],
        ends: Callable[[int, int], Iterable[int]],
        counts_matter: int,
    ) -> Iterator[Reading]:
        """Depth-first search over runs of children, with a stack of its own, since a run can be thousands long.

        After `count` children that end at `at`, `nexts` gives those that can follow, and `ends` where the guide can
        end. Past `counts_matter`, only the count's parity changes either.
        """
        stack: list[tuple[int, _Trail, Iterator[Reading]]] = [(start, None, iter(nexts(0, start)))]
        seen = set()
        while stack:
            at, trail, children = stack[-1]
            child, count = next(children, None), len(stack)
            if child is None:
                stack.pop()
                for end in ends(count - 1, at):
                    yield Reading(guide, start, end, _unwind(trail))
            elif child.is_cut:
                yield Reading(guide, start, child.end, _unwind((child, trail)), is_cut=True)
            elif (key := (child.end, min(count, counts_matter + 1), count % 2)) not in seen:
                seen.add(key)
                stack.append((child.end, (child, trail), iter(nexts(count, child.end))))


def _unwind(trail: _Trail) -> tuple[Reading, ...]:
    children = []
    while trail is not None:
        child, trail = trail
        children.append(child)
    return tuple(reversed(children))
