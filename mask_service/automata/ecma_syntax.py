"""The dialect of JSON Schema's `pattern`: ECMA-262 on code points, matched anywhere in the text.

What ECMA-262 rejects in its Unicode mode is read as Rust's regex crate reads it, because Pydantic passes such patterns
through, and otherwise as browsers do (Annex B).
"""

import re
from typing import NamedTuple

from mask_service._automata import Expression, characters, choice, repeat, sequence
from mask_service.automata import assertions
from mask_service.automata.counted import ANY_TEXT, Counted, compile_counted, loosened, memory_of
from mask_service.automata.memo import memoised
from mask_service.automata.parser import Parser, without_edges
from mask_service.automata.unicode import Cases, Ranges, complement, python_class, ranges_of, unicode_cases
from mask_service.limits import Limits

_LINE_ENDS = ranges_of("\n\r\u2028\u2029")
_SPACES = (*_LINE_ENDS, *ranges_of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff"), (0x2000, 0x200A))
_CLASSES = {"s": _SPACES, "S": complement(_SPACES)} | {letter: python_class(letter, True) for letter in "dwDW"}

_GROUP_NAME = re.compile(r"P?<(?!\d)[\w$]+>")
_FLAGS = re.compile(r"([imsuxU]*)(?:-([imsx]+))?([:)])")
_BRACED_HEX = re.compile(r"\{0*([0-9a-fA-F]{1,8})\}")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_CONTROL = re.compile(r"[A-Za-z]")
_CONTROL_IN_CLASS = re.compile(r"[A-Za-z0-9_]")
_OCTAL = re.compile(r"[0-3][0-7]{0,2}|[4-7][0-7]?")
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_BYTES_PER_PART = 256


class _EcmaParser(Parser):
    COUNT = re.compile(r"([0-9]++)(,?)([0-9]*+)\}")
    DOT = characters(_LINE_ENDS, negated=True)
    DOLLAR = assertions.END
    EMPTY_CLASSES = True

    def cases(self) -> Cases:
        return unicode_cases(but="İı")  # Simple case folding leaves the Turkish i's alone.

    def extension(self) -> None:
        if self.read(_GROUP_NAME):
            self.push(self.group.flags)
            return
        flags = self.read(_FLAGS)
        if not flags or flags[0] == ")":
            self.fail("unknown kind of group; a name is written (?<name>...), and the flags are i, m, s and x")
        combined = self.group.flags.union(flags[1]).difference(flags[2] or "")
        if flags[3] == ":":
            self.push(combined)
        else:
            self.group.flags = combined

    def anchor(self, letter: str) -> Expression | None:
        if letter in "bB":
            return assertions.word_boundary(ascii_only=True, negated=letter == "B")
        return assertions.START if letter == "A" else assertions.END if letter in "Zz" else None

    def escape(self, letter: str, in_class: bool) -> int | Ranges:
        if letter in _CLASSES:
            return _CLASSES[letter]
        if letter in _HEX_DIGITS:
            return self._hex_escape(letter)
        if letter == "c":
            if control := self.read(_CONTROL_IN_CLASS if in_class else _CONTROL):
                return ord(control[0]) % 32
            self.position -= 1
            return ord("\\")
        if not in_class and (letter in "123456789" or (letter == "k" and self.skip("<"))):
            self.refuse_back_reference()
        if letter in "01234567" and (octal := _OCTAL.match(self.pattern, self.position - 1)):
            self.position = octal.end()
            return int(octal[0], 8)
        return ord(letter)

    def _hex_escape(self, letter: str) -> int:
        if braced := self.read(_BRACED_HEX):
            return self.code_point(int(braced[1], 16))
        value = self.read_hex(_HEX_DIGITS[letter])
        if value is None:
            return ord(letter)
        if 0xD800 <= value < 0xDC00 and (low := self.read(_LOW_SURROGATE)):
            return 0x10000 + (value - 0xD800) * 0x400 + int(low[1], 16) - 0xDC00
        return value

    def range_with_class(self) -> None:
        pass

    def skip_class_filler(self) -> None:
        if "x" in self.group.flags:
            self.skip_filler()


def _trimmed(parts: list[Expression]) -> list[Expression]:
    """The parts less what a last repeat has above its minimum, since any text follows."""
    while parts and (repetition := parts[-1].repetition):
        body, least, _ = repetition
        parts.pop()
        if least:
            return [*parts, repeat(body, least, least)]
    return parts


class BoundedPattern(NamedTuple):
    """A pattern whose automaton need be right only about strings of up to `longest` characters."""

    pattern: str
    longest: int | None = None


@memoised(memory_of)
def ecma_pattern(search: str | BoundedPattern, limits: Limits) -> Counted:
    """The strings in which the pattern finds a match."""
    pattern, longest = BoundedPattern(search) if isinstance(search, str) else search
    return compile_counted(loosened(ecma_search(pattern, limits), longest), limits.max_automaton_states)


def _memory_of_expression(expression: Expression) -> int:
    return _BYTES_PER_PART * expression.written_size


@memoised(_memory_of_expression)
def ecma_search(pattern: str, limits: Limits) -> Expression:
    """The same strings, of any length, as an expression."""
    return searching(_EcmaParser(pattern, limits).parse(), (assertions.END,))


def searching(expression: Expression, ends: tuple[Expression, ...]) -> Expression:
    """The strings that hold a match. At the end of an alternative, any of `ends` stands for the end of the text."""
    # Alternatives share the free text around them. Otherwise a state would record which of them have matched.
    by_free_ends: dict[tuple[bool, bool], list[Expression]] = {}
    for option in expression.choice_parts:
        parts = option.sequence_parts
        rest = without_edges(parts, (assertions.START,), ())
        free_start = len(rest) == len(parts)
        parts = without_edges(rest, (), ends)
        free_end = len(parts) == len(rest)
        if free_start:
            parts = _trimmed(parts[::-1])[::-1]
        by_free_ends.setdefault((free_start, free_end), []).append(sequence(_trimmed(parts) if free_end else parts))
    searches = (
        sequence([ANY_TEXT] * free_start + [choice(options)] + [ANY_TEXT] * free_end)
        for (free_start, free_end), options in by_free_ends.items()
    )
    return choice(searches)
