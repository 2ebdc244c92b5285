"""Automata with bounds on length, which the engine counts instead of unrolling.

`id-[a-z]{3,100000}` has 100,004 states. But its only freedom is the one count, so it is also the words of `id-[a-z]*`,
four states, that have 6 to 100,003 characters.
"""

from typing import NamedTuple

from mask_service._automata import Automaton, Expression, characters, choice, embed, repeat, sequence
from maskwire_proto.errors import GuideTooLarge

LARGE_COUNT = 32
"""Up to this many copies of a repeat's body are cheap enough to unroll."""

_LEAST_LOOSENED = 8

ANY_CHARACTER = characters([], negated=True)
ANY_TEXT = repeat(ANY_CHARACTER, 0, None)
ANYTHING = ANY_TEXT.compile(1)
NOTHING = Automaton.from_words([])


class Counted(NamedTuple):
    """The automaton's words that have `min_length` to `max_length` characters."""

    automaton: Automaton
    min_length: int = 0
    max_length: int | None = None

    def accepts(self, text: str) -> bool:
        fits = self.min_length <= len(text) and (self.max_length is None or len(text) <= self.max_length)
        return fits and self.automaton.accepts(text)

    @property
    def is_empty(self) -> bool:
        automaton, least, most = self
        if not least and most is None:
            return automaton.is_empty
        return (most is not None and most < least) or not automaton.has_length(least, most)

    def intersect(self, other: "Counted", max_states: int) -> "Counted":
        automaton = self.automaton if other.automaton is ANYTHING else other.automaton
        if self.automaton is not ANYTHING and other.automaton is not ANYTHING:
            automaton = self.automaton.intersect(other.automaton, max_states)
        return Counted(automaton, max(self.min_length, other.min_length), tighter(self.max_length, other.max_length))


def tighter(first: int | None, second: int | None) -> int | None:
    """Of two upper bounds, where None is no bound."""
    return second if first is None else first if second is None else min(first, second)


def memory_of(counted: Counted) -> int:
    """Bytes held by the automaton and by its serialised copy."""
    return 2 * len(counted.automaton.to_bytes())


def embedded(automaton: Automaton) -> Expression:
    """Its `shortest` is 0 only if it matches the empty text. That of `embed` is 0 for no text at all, too."""
    return characters([]) if automaton.is_empty else embed(automaton)


def without_count(expression: Expression) -> Expression | None:
    """The expression with a star for the one count that its length fixes, if it has such a count."""
    if expression.largest_count < 2:
        return None
    parts = expression.sequence_parts
    free = [index for index, part in enumerate(parts) if part.shortest != part.longest]
    if len(free) > 1:
        return None
    if not free and len(parts) > 1 and expression.largest_count <= LARGE_COUNT:
        return None
    index = free[0] if free else max(range(len(parts)), key=lambda index: parts[index].largest_count)
    repetition = parts[index].repetition
    if repetition is None:
        return None
    body, least, most = repetition
    if body.shortest != body.longest or (least if most is None else most) < 2:
        return None
    parts[index] = repeat(body, 0, None)
    return sequence(parts)


def loosened(expression: Expression, longest: int | None) -> Expression:
    """Without the upper bounds that no text of up to `longest` characters can pass."""
    if longest is None or expression.largest_count < _LEAST_LOOSENED:
        return expression
    if repetition := expression.repetition:
        body, least, most = repetition
        is_idle = most is not None and most > max(least, 1) and most * max(body.shortest, 1) >= longest
        return repeat(loosened(body, longest), least, None if is_idle else most)
    for parts, join in ((expression.sequence_parts, sequence), (expression.choice_parts, choice)):
        if len(parts) > 1:
            return join([loosened(part, longest) for part in parts])
    return expression


def compile_counted(expression: Expression, max_states: int) -> Counted:
    starred = without_count(expression)
    if starred is not None:
        try:
            return Counted(starred.compile(max_states), expression.shortest, expression.longest)
        except GuideTooLarge:
            pass  # A star can cost more than its count: `[ab]*a[ab]{20}` has two million states.
    return Counted(expression.compile(max_states))
