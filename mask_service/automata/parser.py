"""The syntax that both regex dialects share: alternatives, groups, repeats and character classes."""

import functools
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NoReturn

from mask_service._automata import Expression, characters, choice, literal, repeat, sequence
from mask_service.automata import assertions
from mask_service.automata.budget import spend
from mask_service.automata.counted import ANY_CHARACTER
from mask_service.automata.unicode import LAST_CODE_POINT, Cases, Ranges, complement, unicode_property
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_ORDINARY_RUN = re.compile(r"[^\\\[().|^$*+?{]+(?![*+?{]|\(\?#)")
_ORDINARY_ALTERNATIVES = re.compile(r"(?:[^\\\[().|^$*+?{]++\|)++")
_ORDINARY_CLASS = re.compile(r"(\^?+)((?:[^\\\]\s#-](?:-[^\\\]\s#-])?)++-?)\]")
_CLASS_ITEM = re.compile(r"(.)(?:-(.))?")
_LOOK_AROUND = re.compile(r"\?(<?)([=!])")
_COMMENT = re.compile(r"\?#(?:\\.|[^\\)])*+\)", re.DOTALL)
_VERBOSE_FILLER = re.compile(r"(?:[ \t\n\r\v\f]|#(?:\\.|[^\\\n])*+)*+", re.DOTALL)
_PROPERTY = re.compile(r"\{(\^?)([^{}]*)\}|([A-Z])")
_HEX = re.compile(r"[0-9a-fA-F]+")
_CONTROLS = {"f": 12, "n": 10, "r": 13, "t": 9, "v": 11}
_SIMPLE_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_UNSUPPORTED_GROUPS = (
    (re.compile(r"\?P="), "back-references are not regular; write the group's pattern again instead"),
    (re.compile(r"\?\("), "conditional groups are not supported; write the two cases as alternatives"),
    (re.compile(r"\?>"), "atomic groups are not supported; use a plain group, (?:...)"),
    (re.compile(r"\?(R|[0-9&]|P>)"), "recursive groups are not regular; use a JSON Schema for nested text"),
)
_MAX_COUNT = 2**32 - 2
_PROPERTY_COST = 20_000


_named_class = functools.lru_cache(32)(characters)


@dataclass(slots=True)
class Group:
    start: int
    flags: frozenset[str]
    look: tuple[bool, bool] | None = None
    """For a look-around: whether it looks behind, and whether it is negated."""
    alternatives: list[Expression] = field(default_factory=list)
    parts: list[Expression] = field(default_factory=list)

    def body(self) -> Expression:
        return choice([*self.alternatives, sequence(self.parts)])


class Parser(ABC):
    """Reads one pattern from left to right, with the open groups on a stack."""

    COUNT: ClassVar[re.Pattern[str]]
    """What follows `{` in a repeat: the minimum, the comma and the maximum."""
    DOT: ClassVar[Expression]
    DOLLAR: ClassVar[Expression]
    EMPTY_CLASSES: ClassVar[bool]
    """Whether `[]` is a whole class, and not the start of one that holds `]`."""

    def __init__(self, pattern: str, limits: Limits) -> None:
        if len(pattern) > limits.max_regex_length:
            raise GuideTooLarge(
                f"the pattern has {len(pattern)} characters, and max_regex_length is {limits.max_regex_length}"
            )
        spend(len(pattern) / 4)
        self.pattern = pattern
        self.position = 0
        self.start = 0
        """Where the construct being read began."""
        self.group = Group(0, frozenset())
        self.enclosing: list[Group] = []
        self.has_lazy = False
        """Laziness changes which match is found, but not whether there is one."""
        self._limits = limits
        self._repeatable = False
        self._ranges_left = 10 * limits.max_regex_length + 10 * _PROPERTY_COST
        self._properties: dict[str, Ranges | None] = {}

    @abstractmethod
    def cases(self) -> Cases:
        """The characters that match each other when case is ignored."""

    @abstractmethod
    def extension(self) -> None:
        """Reads what follows `(?` in a named group or a group of flags."""

    @abstractmethod
    def anchor(self, letter: str) -> Expression | None:
        """The assertion that a backslash and this letter stand for, if any."""

    @abstractmethod
    def escape(self, letter: str, in_class: bool) -> int | Ranges:
        """Reads the rest of an escape that the dialects do not share."""

    @abstractmethod
    def range_with_class(self) -> None:
        r"""Called on a range such as `[\w-.]`. If it returns, the hyphen stands for itself."""

    def parse(self) -> Expression:
        pattern = self.pattern
        while True:
            if "x" in self.group.flags:
                self.skip_filler()
            if self.position == len(pattern):
                break
            self.start = self.position
            character = pattern[self.position]
            self.position += 1
            if character == "[":
                self._add(self._class())
            elif character == "\\":
                self._escaped()
            elif character in _SIMPLE_COUNTS:
                self._repeat(*_SIMPLE_COUNTS[character])
            elif character == "{" and (count := self.read(self.COUNT)):
                self._repeat(*self._bounds(count))
            elif character == "(":
                self._open()
            elif character == ")":
                self._close()
            elif character == "|":
                self.group.alternatives.append(sequence(self.group.parts))
                if not self.group.flags and (listed := self.read(_ORDINARY_ALTERNATIVES)):
                    self.group.alternatives += map(literal, listed[0].split("|")[:-1])
                self.group.parts, self._repeatable = [], False
            elif character == ".":
                self._add(ANY_CHARACTER if "s" in self.group.flags else self.DOT)
            elif character == "^":
                self._add(assertions.LINE_START if "m" in self.group.flags else assertions.START, repeatable=False)
            elif character == "$":
                self._add(assertions.LINE_END if "m" in self.group.flags else self.DOLLAR, repeatable=False)
            elif not self.group.flags and (run := _ORDINARY_RUN.match(pattern, self.start)):
                self.position = run.end()
                self._add(literal(run[0]))
            else:
                self._add(self._character(ord(character)))
        if self.enclosing:
            self.start = self.group.start
            self.fail(r"this group is never closed; add ), or write \( for the character")
        return self.group.body()

    def fail(self, reason: str, error: type[GuideError] = GuideError) -> NoReturn:
        excerpt = self.pattern[self.start : self.start + 24]
        raise error(f"at position {self.start} of the pattern, {excerpt!r}: {reason}")

    def refuse_back_reference(self) -> NoReturn:
        self.fail(_UNSUPPORTED_GROUPS[0][1])

    def read(self, token: re.Pattern[str]) -> re.Match[str] | None:
        match = token.match(self.pattern, self.position)
        if match:
            self.position = match.end()
        return match

    def skip(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.position)
        if found:
            self.position += len(text)
        return found

    def skip_filler(self) -> None:
        self.read(_VERBOSE_FILLER)

    def skip_class_filler(self) -> None:  # noqa: B027
        """Skips what verbose mode ignores inside a class: by default, nothing."""

    def read_hex(self, digits: int) -> int | None:
        text = self.pattern[self.position : self.position + digits]
        if len(text) < digits or not _HEX.fullmatch(text):
            return None
        self.position += digits
        return self.code_point(int(text, 16))

    def code_point(self, value: int) -> int:
        if value > LAST_CODE_POINT:
            self.fail("the last code point is 10FFFF")
        return value

    def push(self, flags: frozenset[str], look: tuple[bool, bool] | None = None) -> None:
        if len(self.enclosing) >= self._limits.max_nesting:
            self.fail(f"groups are nested more than max_nesting, {self._limits.max_nesting}, deep", GuideTooLarge)
        self.enclosing.append(self.group)
        self.group, self._repeatable = Group(self.start, flags, look), False

    def look_around(self, body: Expression, behind: bool, negated: bool) -> Expression:
        return assertions.look_around(body, behind=behind, negated=negated)

    def with_cases(self, ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
        if "i" not in self.group.flags:
            return ranges
        variants = self.cases().variants(ranges)
        spend(len(variants) / 64)
        return ranges + variants

    def _add(self, part: Expression, repeatable: bool = True) -> None:
        self.group.parts.append(part)
        self._repeatable = repeatable

    def _spend(self, ranges: int) -> None:
        spend(ranges / 16)
        self._ranges_left -= ranges
        if self._ranges_left < 0:
            self.fail("the pattern has too many large character classes; use repeats for them", GuideTooLarge)

    def _characters(self, ranges: list[tuple[int, int]] | Ranges, negated: bool = False) -> Expression:
        self._spend(len(ranges) // 4)
        return _named_class(ranges) if type(ranges) is tuple and not negated else characters(ranges, negated)

    def _character(self, code_point: int) -> Expression:
        return characters(self.with_cases([(code_point, code_point)]))

    def _bounds(self, count: re.Match[str]) -> tuple[int, int | None]:
        least, comma, most = count.groups()
        if any(len(digits) > 100 or int(digits) > _MAX_COUNT for digits in (least, most) if digits):
            self.fail(f"a count may be at most {_MAX_COUNT}", GuideTooLarge)
        if least and most and int(least) > int(most):
            self.fail("the repeat's minimum is above its maximum")
        return int(least or 0), int(most) if most else None if comma else int(least)

    def _repeat(self, least: int, most: int | None) -> None:
        if not self._repeatable:
            self.fail("there is nothing to repeat; group what comes before, or put a backslash before the character")
        if self.skip("+"):
            self.fail("possessive repeats are not supported; drop the last +")
        is_lazy = self.skip("?")
        self.has_lazy |= is_lazy
        self._add(repeat(self.group.parts.pop(), least, most, is_lazy), repeatable=False)

    def _open(self) -> None:
        if not self.pattern.startswith("?", self.position) or self.skip("?:"):
            self.push(self.group.flags)
        elif look := self.read(_LOOK_AROUND):
            self.push(self.group.flags, (look[1] == "<", look[2] == "!"))
        elif not self.read(_COMMENT):
            for opening, reason in _UNSUPPORTED_GROUPS:
                if self.read(opening):
                    self.fail(reason)
            self.position += 1
            self.extension()
            self._repeatable = False

    def _close(self) -> None:
        if not self.enclosing:
            self.fail(r"no group is open; write \) for the character")
        closed, self.group = self.group, self.enclosing.pop()
        self.start = closed.start
        self._add(self.look_around(closed.body(), *closed.look) if closed.look else closed.body())

    def _escaped(self) -> None:
        letter = self._escaped_letter()
        if anchor := self.anchor(letter):
            self._add(anchor, repeatable=False)
        else:
            item = self._escape(letter, in_class=False)
            self._add(self._character(item) if isinstance(item, int) else self._characters(item))

    def _escaped_letter(self) -> str:
        if self.position == len(self.pattern):
            self.fail(r"the pattern ends in a backslash; write \\ for the character")
        self.position += 1
        return self.pattern[self.position - 1]

    def _escape(self, letter: str, in_class: bool) -> int | Ranges:
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter == "b":
            return 8
        if letter in "pP" and (match := self.read(_PROPERTY)):
            return self._property(match[3] or match[2], negated=(letter == "P") != bool(match[1]))
        return self.escape(letter, in_class) if letter.isascii() and letter.isalnum() else ord(letter)

    def _property(self, name: str, negated: bool) -> Ranges:
        if name not in self._properties:
            self._spend(_PROPERTY_COST)
            self._properties[name] = unicode_property(name)
        ranges = self._properties[name]
        if ranges is None:
            self.fail(r"unknown Unicode property; write one such as \p{L}, \p{Lu} or \p{Script=Greek}")
        cased = self.with_cases(list(ranges))
        self._spend(len(cased))
        return complement(cased) if negated else tuple(cased)

    def _class(self) -> Expression:
        if not self.group.flags and (ordinary := _ORDINARY_CLASS.match(self.pattern, self.position)):
            ranges = [(ord(first), ord(last or first)) for first, last in _CLASS_ITEM.findall(ordinary[2])]
            if all(first <= last for first, last in ranges):
                self.position = ordinary.end()
                return characters(ranges, bool(ordinary[1]))

        opening, negated = self.start, self.skip("^")
        spelled: list[tuple[int, int]] = []
        named: list[tuple[int, int]] = []
        while True:
            self.skip_class_filler()
            if (spelled or named or self.EMPTY_CLASSES) and self.skip("]"):
                break
            items = [self._class_item(opening)]
            if not self.pattern.startswith("-]", self.position) and self.skip("-"):
                range_start = self.start
                first, last = items[0], self._class_item(opening)
                self.start = range_start
                if isinstance(first, int) and isinstance(last, int):
                    if first > last:
                        self.fail(r"this range runs backwards; swap its ends, or write \- for a hyphen")
                    spelled.append((first, last))
                    continue
                self.range_with_class()
                items += [ord("-"), last]
            for item in items:
                if isinstance(item, int):
                    spelled.append((item, item))
                else:
                    self._spend(len(item) // 4)
                    named += item
        self.start = opening
        return self._characters(self.with_cases(spelled) + named, negated)

    def _class_item(self, opening: int) -> int | Ranges:
        if self.position == len(self.pattern):
            self.start = opening
            self.fail(r"this class is never closed; add ], or write \[ for the character")
        self.start = self.position
        character = self.pattern[self.position]
        self.position += 1
        return self._escape(self._escaped_letter(), in_class=True) if character == "\\" else ord(character)


def without_edges(
    parts: list[Expression], first: tuple[Expression, ...], last: tuple[Expression, ...]
) -> list[Expression]:
    """The parts less any leading ones among `first` and any trailing ones among `last`."""
    begin, end = 0, len(parts)
    while begin < end and any(map(parts[begin].same_as, first)):
        begin += 1
    while begin < end and any(map(parts[end - 1].same_as, last)):
        end -= 1
    return parts[begin:end]
