r"""A schema's pattern as two kinds of validator read it: by ECMA-262, and with Python's `re.search`.

Both find `^\d+$` in "12". Only Python finds it in "12\n" and in "١٢", and only ECMA-262 finds `^\D+$` in "١٢". So a
pattern has *sure* matches, found by both, and *possible* ones, found by either. A string that must match is a sure
match, and one that must not is no possible match. A pattern that Python cannot read has one reading.

Python's Unicode classes are slow to build. The sure matches of most patterns are ECMA-262's, and the possible ones are
built only on demand.
"""

import functools
import re

from mask_service._automata import Automaton, Expression, characters, choice, repeat, sequence
from mask_service.automata import assertions
from mask_service.automata.counted import ANYTHING, Counted, compile_counted, embedded, loosened, memory_of
from mask_service.automata.ecma_syntax import BoundedPattern, ecma_pattern, ecma_search, searching
from mask_service.automata.memo import memoised
from mask_service.automata.python_syntax import python_search_expression
from mask_service.automata.unicode import ranges_of
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

# These three look at a pattern's text, and may find too much.
_OTHER_SYNTAX = re.compile(r"\{,|\[\^?\]|\\[aBN]|\\u[dD]|\(\?[imsuxU-]")
"""What the dialects may read otherwise even in plain text."""
_PYTHON_MAY_REFUSE = re.compile(r"\\[sS]|\(\?<?!")
_WIDE_CLASS_MAY_REFUSE = re.compile(r"\\[DWbB]|\[\^\]?(?:[^\\\]]|\\[^dw])*+\\[dw]", re.DOTALL)
_MAY_DIFFER = re.compile(r"[.$]|\\[bdswBDSW]")
_UPPER_BOUND = re.compile(r",\d")
_ASSERTS = re.compile(r"\(\?[^:]|\\[bBZz]|\$")

_ASCII = repeat(characters([(0, 127)]), 0, None).compile(1)
_PLAIN = repeat(characters([(9, 9), (32, 127)]), 0, None).compile(1)
"""The texts in which classes and anchors mean the same to both."""
_FINAL_NEWLINE = Automaton.from_words(["", "\n"])
_MOST_UNROLLED = 256
_AGREED_SPACES = repeat(characters(ranges_of("\x1c\x1d\x1e\x1f\x85\ufeff"), negated=True), 0, None).compile(1)
"""The texts without a character that only one dialect takes for a space."""
_MOST_PAIRS = 10_000


def _may_multiply(ecma: Counted, python: Counted) -> bool:
    r"""After one disputed space, `(\S+\s+){200}` is at another count in each reading. Such texts are then given up."""
    return ecma.automaton.state_count * python.automaton.state_count > _MOST_PAIRS


_STRICT_ENDS = (assertions.END, assertions.END_OR_FINAL_NEWLINE)
"""Reads a last `$` as the very end."""


def _python_search(pattern: str, limits: Limits, ascii_words: bool, ends: tuple[Expression, ...]) -> Expression | None:
    """None if Python cannot read the pattern."""
    try:
        return searching(python_search_expression(pattern, limits, ascii_words), ends)
    except GuideTooLarge:
        raise
    except GuideError:
        return None


def _python_reading(
    search: BoundedPattern, limits: Limits, ascii_words: bool, ends: tuple[Expression, ...]
) -> Counted | None:
    found = _python_search(search.pattern, limits, ascii_words, ends)
    return None if found is None else compile_counted(loosened(found, search.longest), limits.max_automaton_states)


def _needs_unicode(pattern: str) -> bool:
    """Whether Python's wider classes may refuse a string that ECMA-262's take."""
    is_negated = "(?!" in pattern or "(?<!" in pattern
    return bool(_WIDE_CLASS_MAY_REFUSE.search(pattern) or (is_negated and re.search(r"\\[dw]", pattern)))


def _python_may_refuse(pattern: str) -> bool:
    return bool(_needs_unicode(pattern) or _PYTHON_MAY_REFUSE.search(pattern) or _OTHER_SYNTAX.search(pattern))


@memoised(memory_of)
def _sure_matches(search: BoundedPattern, limits: Limits) -> Counted:
    pattern, ecma, max_states = search.pattern, ecma_pattern(search, limits), limits.max_automaton_states
    if not _python_may_refuse(pattern):
        return ecma
    ascii_words = not _needs_unicode(pattern) or ecma.automaton.subtract(_ASCII, max_states).is_empty
    python = _python_reading(search, limits, ascii_words, _STRICT_ENDS)
    if python is None or python == ecma:
        return ecma
    if _may_multiply(ecma, python):
        return compile_counted(loosened(sure_expression(pattern, limits), search.longest), max_states)
    return ecma.intersect(python, max_states)


def sure_expression(pattern: str, limits: Limits) -> Expression:
    """The sure matches with their counts still in place: the texts on which the two readings agree part by part."""
    ecma, max_states = ecma_search(pattern, limits), limits.max_automaton_states
    python = _python_search(pattern, limits, False, _STRICT_ENDS) if _python_may_refuse(pattern) else None
    if python is None:
        return ecma
    return _agreed(ecma, python, max_states) or _intersection(ecma, python, max_states)


def _intersection(ecma: Expression, python: Expression, max_states: int) -> Expression:
    return embedded(ecma.compile(max_states).intersect(python.compile(max_states), max_states))


def _agreed(ecma: Expression, python: Expression, max_states: int) -> Expression | None:
    """None if they differ in structure around an assertion, which cannot be compiled without the text around it."""
    if ecma.longest == python.longest == 0:
        return sequence([ecma, python])
    has_assertion = ecma.has_assertion or python.has_assertion
    if has_assertion or ecma.longest != 1:
        if (one := ecma.repetition) and (other := python.repetition) and one[1:] == other[1:]:
            item = _agreed(one[0], other[0], max_states)
            return item and repeat(item, *one[1:])
        for ours, theirs, join in (
            (ecma.sequence_parts, python.sequence_parts, sequence),
            (ecma.choice_parts, python.choice_parts, choice),
        ):
            if len(ours) == len(theirs) > 1:
                parts = [_agreed(*pair, max_states) for pair in zip(ours, theirs, strict=True)]
                return join(filter(None, parts)) if all(parts) else None
    return None if has_assertion else _intersection(ecma, python, max_states)


@memoised(memory_of)
def _possible_matches(search: BoundedPattern, limits: Limits) -> Counted:
    pattern, ecma, max_states = search.pattern, ecma_pattern(search, limits), limits.max_automaton_states
    if not (_MAY_DIFFER.search(pattern) or _OTHER_SYNTAX.search(pattern)):
        return ecma
    # A final newline is a second freedom beside a count. A large count is kept, and one more character let in.
    is_long = max(ecma.min_length, ecma.max_length or 0) > _MOST_UNROLLED and not _ASSERTS.search(pattern[:-1])
    python = _python_reading(search, limits, False, _STRICT_ENDS if is_long else (assertions.END,))
    if python is None:
        return ecma
    if is_long:
        automaton, least, most = python
        python = Counted(automaton.concat(_FINAL_NEWLINE, max_states), least, None if most is None else most + 1)
    elif python[1:] != ecma[1:]:
        ecma, python = (Counted(side.automaton.with_lengths(*side[1:], max_states)) for side in (ecma, python))
    if _may_multiply(ecma, python) and re.search(r"\\[sS]", pattern):
        ecma = ecma._replace(automaton=ecma.automaton.union(_AGREED_SPACES.complement(), max_states))
    most = None if ecma.max_length is None or python.max_length is None else max(ecma.max_length, python.max_length)
    return Counted(ecma.automaton.union(python.automaton, max_states), min(ecma.min_length, python.min_length), most)


class Readings:
    """A set of strings on which validators may disagree."""

    def __init__(self, sure: Counted | None, possible: Counted | None = None) -> None:
        self._sure = sure
        self._possible = possible
        self._failures: list[Readings] = []

    @property
    def sure(self) -> Counted:
        assert self._sure is not None
        return self._sure

    @property
    def possible(self) -> Counted:
        return self._possible or self.sure

    def may_accept(self, text: str) -> bool:
        return self.possible.accepts(text)

    def failures(self) -> list["Readings"]:
        """The ways to have no match: by the characters, by being too short, and by being too long."""
        if not self._failures:
            ways = zip(_outside(self.possible), _outside(self.sure), strict=True)
            self._failures = [Readings(sure, possible) for sure, possible in ways if not possible.is_empty]
        return self._failures


class SchemaPattern(Readings):
    """The strings in which a pattern finds a match. It is right only about those of up to `longest` characters.

    Its automata are built on demand, since a string with large counts is written from `sure_expression` without them.
    """

    def __init__(self, pattern: str, limits: Limits, longest: int | None = None) -> None:
        # Without a count to drop, one automaton serves every length.
        self._search = BoundedPattern(pattern, longest if _UPPER_BOUND.search(pattern) else None)
        super().__init__(None)
        self.text, self.expression = pattern, ecma_search(pattern, limits)
        self._limits = limits
        self._agrees_on_plain = not _OTHER_SYNTAX.search(pattern)

    @functools.cached_property
    def sure(self) -> Counted:
        return _sure_matches(self._search, self._limits)

    @property
    def possible(self) -> Counted:
        if self._possible is None:
            self._possible = _possible_matches(self._search, self._limits)
        return self._possible

    def may_accept(self, text: str) -> bool:
        return (self.sure if self._agrees_on_plain and _PLAIN.accepts(text) else self.possible).accepts(text)

    def possible_among(self, texts: Automaton) -> Counted:
        """Equal to `possible` on these texts, and often cheaper."""
        is_plain = self._agrees_on_plain and texts.subtract(_PLAIN, self._limits.max_automaton_states).is_empty
        return self.sure if is_plain else self.possible


def _outside(counted: Counted) -> tuple[Counted, Counted, Counted]:
    automaton, least, most = counted
    nothing = Counted(ANYTHING, 1, 0)
    return (
        Counted(automaton.complement()),
        Counted(ANYTHING, 0, least - 1) if least else nothing,
        nothing if most is None else Counted(ANYTHING, most + 1),
    )
