"""Splitting a regex around its large counts, so that the engine counts them and they need not be unrolled.

`[a-z]{1,5000}@[0-9]{1,5000}` has two counts, and a `Counted` holds one. So it becomes a `Sequence` whose leaves have a
count each, and the engine's parser joins them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

from mask_service._automata import Automaton, Compiler, Expression, choice, sequence
from mask_service.automata.budget import spend
from mask_service.automata.counted import LARGE_COUNT, NOTHING, Counted, compile_counted, memory_of, without_count
from mask_service.automata.unrolling import Unroller
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge


@dataclass(frozen=True)
class Sequence:
    parts: tuple[RegexTree, ...]


@dataclass(frozen=True)
class Alternatives:
    parts: tuple[RegexTree, ...]


@dataclass(frozen=True)
class Repetition:
    """`part` never matches the empty string."""

    part: RegexTree
    min: int
    max: int | None


RegexTree = Counted | Sequence | Alternatives | Repetition
"""Only a whole tree can be the empty language, and it is then a `Counted`."""

_LONGEST_UNROLLED = 1000
_NOTHING = Counted(NOTHING)
_EMPTY_TEXT = Counted(Automaton.from_words([""]))


def leaves(tree: RegexTree) -> list[Counted]:
    if isinstance(tree, Counted):
        return [tree]
    if isinstance(tree, Repetition):
        return leaves(tree.part)
    return [leaf for part in tree.parts for leaf in leaves(part)]


def memory_of_tree(tree: RegexTree) -> int:
    return sum(256 + memory_of(leaf) for leaf in leaves(tree))


def _sequence(parts: list[RegexTree]) -> RegexTree:
    if _NOTHING in parts:
        return _NOTHING
    return parts[0] if len(parts) == 1 else Sequence(tuple(parts))


def _alternatives(parts: list[RegexTree]) -> RegexTree:
    parts = [part for part in parts if part != _NOTHING] or [_NOTHING]
    return parts[0] if len(parts) == 1 else Alternatives(tuple(parts))


def _inhabited(counted: Counted) -> Counted:
    return _NOTHING if counted.is_empty else counted


def _matches_empty(tree: RegexTree) -> bool:
    if isinstance(tree, Counted):
        return tree.accepts("")
    if isinstance(tree, Repetition):
        return tree.min == 0
    return (all if isinstance(tree, Sequence) else any)(map(_matches_empty, tree.parts))


def _is_small(expression: Expression) -> bool:
    return expression.largest_count <= LARGE_COUNT


def _repeats_long_rows(expression: Expression) -> bool:
    """Its counts may each be small, but they multiply. A row's fixed end keeps the rows apart."""
    if expression.has_assertion or not expression.repetition or (expression.longest or 0) <= _LONGEST_UNROLLED:
        return False
    row, _, most = expression.repetition
    parts = row.sequence_parts
    return most is not None and most > 1 and len(parts) > 1 and 0 < parts[-1].shortest == parts[-1].longest


class Splitter:
    def __init__(self, limits: Limits) -> None:
        self._max_states = limits.max_automaton_states
        self._compiler = Compiler(self._max_states)
        self._unroller = Unroller(self._max_states)
        self._states = 0

    def split(self, expression: Expression) -> RegexTree:
        if (_is_small(expression) and not _repeats_long_rows(expression)) or expression.has_assertion:
            return self._leaf(expression)
        if (starred := without_count(expression)) is not None and _is_small(starred):
            return self._leaf(expression)
        if repetition := expression.repetition:
            return self._repetition(*repetition)

        parts: list[RegexTree] = []
        if len(options := expression.choice_parts) > 1:
            if small := list(filter(_is_small, options)):
                parts.append(self._leaf(choice(small)))
            for option in options:
                if not _is_small(option):
                    parts.append(self.split(option))
            return _alternatives(parts)
        for is_small, group in groupby(expression.sequence_parts, _is_small):
            run = list(group)
            parts.extend([self._leaf(sequence(run))] if is_small else map(self.split, run))
        return _sequence(parts)

    def _leaf(self, expression: Expression) -> Counted:
        leaf = _inhabited(compile_counted(expression, self._compiler))
        self._charge(leaf)
        return leaf

    def _charge(self, tree: RegexTree) -> None:
        found = leaves(tree)
        spend(len(found) / 8)
        self._states += sum(leaf.automaton.state_count for leaf in found)
        if self._states > self._max_states:
            raise GuideTooLarge(
                f"the pattern's parts have more than {self._max_states} states together; "
                "use fewer counted repeats, or raise max_automaton_states"
            )

    def _repetition(self, body: Expression, least: int, most: int | None) -> RegexTree:
        if run := self._unroller.run(body, least, most):
            return _inhabited(run)
        part = self.split(body)
        if _matches_empty(part):
            part, least = self._without_empty(part), 0
        if part == _NOTHING:
            return _NOTHING if least else _EMPTY_TEXT
        return Repetition(part, least, most)

    def _without_empty(self, tree: RegexTree) -> RegexTree:
        if not _matches_empty(tree):
            return tree
        if isinstance(tree, Counted):
            automaton = tree.automaton.subtract(_EMPTY_TEXT.automaton, self._max_states + 1)
            return _inhabited(tree._replace(automaton=automaton))
        if isinstance(tree, Repetition):
            return replace(tree, min=1)
        if isinstance(tree, Alternatives):
            return _alternatives(list(map(self._without_empty, tree.parts)))
        # Some part is the first that is not empty. This copies the parts after it.
        options = []
        for index, part in enumerate(tree.parts):
            options.append(_sequence([self._without_empty(part), *tree.parts[index + 1 :]]))
            self._charge(options[-1])
        return _alternatives(options)
