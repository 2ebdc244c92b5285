r"""The dialect of Python's `re`, with `\p{...}` added, matched against the whole text."""

import re
import unicodedata

from mask_service._automata import Expression, characters, choice, sequence
from mask_service.automata import assertions
from mask_service.automata.counted import ANY_CHARACTER, Counted, compile_counted, memory_of
from mask_service.automata.memo import memoised
from mask_service.automata.parser import Parser, without_edges
from mask_service.automata.unicode import ASCII_CASES, Cases, Ranges, python_class, unicode_cases
from mask_service.limits import Limits

_GROUP_NAME = re.compile(r"P<([^>]*)>")
_FLAGS = re.compile(r"([aimsux]+)\)|([aimsux]*)(?:-([imsx]+))?:")
_OCTAL = re.compile(r"0[0-7]{0,2}|[0-7]{3}")
_OCTAL_IN_CLASS = re.compile(r"[0-7]{1,3}")
_CHARACTER_NAME = re.compile(r"\{([ -|]{1,200})\}")
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}

_TRUE_AT_START = (assertions.START, assertions.LINE_START)
_TRUE_AT_END = (assertions.END, assertions.END_OR_FINAL_NEWLINE, assertions.LINE_END)
_NOT_EMPTY = choice(assertions.look_around(ANY_CHARACTER, behind=behind, negated=False) for behind in (False, True))


class _PythonParser(Parser):
    COUNT = re.compile(r"(?!\})([0-9]*+)(,?)([0-9]*+)\}")
    DOT = characters([(10, 10)], negated=True)
    DOLLAR = assertions.END_OR_FINAL_NEWLINE
    EMPTY_CLASSES = False
    ascii_words = False

    def cases(self) -> Cases:
        return ASCII_CASES if "a" in self.group.flags else unicode_cases()

    def extension(self) -> None:
        if name := self.read(_GROUP_NAME):
            if not name[1].isidentifier():
                self.fail("a group's name must be an identifier")
            self.push(self.group.flags)
            return
        flags = self.read(_FLAGS)
        if not flags:
            self.fail("unknown kind of group; a name is written (?P<name>...), and the flags are a, i, m, s, u and x")
        added, removed = set(flags[1] or flags[2]), set(flags[3] or "")
        if {"a", "u"} <= added or added & removed:
            self.fail("these flags contradict each other")
        combined = (self.group.flags | added) - removed - ({"a", "u"} if "u" in added else set())
        if not flags[1]:
            self.push(combined)
        elif self.enclosing or self.group.alternatives or self.group.parts:
            self.fail("flags for the whole pattern must stand at its start; for a part, write (?i:...)")
        else:
            self.group.flags = combined

    def anchor(self, letter: str) -> Expression | None:
        if letter in "bB":
            boundary = assertions.word_boundary(
                ascii_only=self.ascii_words or "a" in self.group.flags, negated=letter == "B"
            )
            # Before Python 3.14, \B does not match in the empty string.
            return sequence((boundary, _NOT_EMPTY)) if letter == "B" and not re.match(r"\B", "") else boundary
        return assertions.START if letter == "A" else assertions.END if letter in "Zz" else None

    def escape(self, letter: str, in_class: bool) -> int | Ranges:
        if letter in "dswDSW":
            return python_class(letter, "a" in self.group.flags or (self.ascii_words and letter not in "sS"))
        if letter == "a":
            return 7
        if letter in _HEX_DIGITS:
            value = self.read_hex(_HEX_DIGITS[letter])
            if value is None:
                self.fail(rf"\{letter} takes {_HEX_DIGITS[letter]} hexadecimal digits")
            return value
        if letter == "N":
            return self._named_character()
        if letter.isdigit():
            self.position -= 1
            if octal := self.read(_OCTAL_IN_CLASS if in_class else _OCTAL):
                if int(octal[0], 8) > 0o377:
                    self.fail(r"an octal escape may be at most \377")
                return int(octal[0], 8)
            if not in_class:
                self.refuse_back_reference()
        return self.fail(rf"unknown escape \{letter}; drop the backslash, or double it for the character")

    def _named_character(self) -> int:
        name = self.read(_CHARACTER_NAME)
        try:
            return ord(unicodedata.lookup(name[1] if name else ""))
        except (KeyError, TypeError):  # A few names stand for several characters.
            self.fail(r"\N takes the name of a character, as in \N{EM DASH}")

    def range_with_class(self) -> None:
        self.fail(r"a class cannot be the end of a range; write \- for a hyphen")

    def look_around(self, body: Expression, behind: bool, negated: bool) -> Expression:
        if behind and body.shortest != body.longest:
            self.fail("in Python a look-behind has one fixed length; write one for each length")
        return super().look_around(body, behind, negated)


def python_search_expression(pattern: str, limits: Limits, ascii_words: bool) -> Expression:
    r"""The pattern with all its anchors. `ascii_words` keeps `\d`, `\w` and `\b` to ASCII."""
    parser = _PythonParser(pattern, limits)
    parser.ascii_words = ascii_words
    return parser.parse()


def python_expression(pattern: str, limits: Limits) -> Expression:
    """The pattern less the outer anchors, which a full match satisfies anyway."""
    return _without_outer_anchors(_PythonParser(pattern, limits).parse())


class _TerminalParser(_PythonParser):
    reach = 1

    def look_around(self, body: Expression, behind: bool, negated: bool) -> Expression:
        # Texts that an automaton tells apart differ within as many characters as it has states.
        self.reach += body.longest or body.compile(self._limits.max_automaton_states).state_count
        return super().look_around(body, behind, negated)


def python_terminal(pattern: str, limits: Limits) -> tuple[Expression, bool, int]:
    """As `python_expression`, with whether a repeat is lazy, and how far beyond a match its assertions may see."""
    parser = _TerminalParser(pattern, limits)
    return _without_outer_anchors(parser.parse()), parser.has_lazy, parser.reach


def _without_outer_anchors(parsed: Expression) -> Expression:
    if not parsed.has_assertion:
        return parsed
    return choice(
        sequence(without_edges(option.sequence_parts, _TRUE_AT_START, _TRUE_AT_END)) for option in parsed.choice_parts
    )


@memoised(memory_of)
def python_regex(pattern: str, limits: Limits) -> Counted:
    """The strings that `re.fullmatch` matches."""
    return compile_counted(python_expression(pattern, limits), limits.max_automaton_states)
