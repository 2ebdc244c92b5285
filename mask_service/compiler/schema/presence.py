"""Conditions on which keys are present, as reduced ordered decision diagrams.

{"dependentRequired": {"card": ["address"]}} is two branches: if `card` is absent it holds, and if not, it holds when
`address` is present. Ten such pairs take 20 branches, where a union of shapes would take 1,024 members.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from mask_service.automata.budget import spend

Formula = int
NEVER, ALWAYS = 0, 1
_LEAF = 1 << 62
Name = TypeVar("Name", bound=Hashable)


class Diagrams(Generic[Name]):
    """Keys are ordered by first mention, which keeps the two sides of a dependency close and the diagram small."""

    def __init__(self) -> None:
        self._names: list[Name] = []
        self._levels: dict[Name, int] = {}
        self._branches = [(_LEAF, NEVER, NEVER), (_LEAF, ALWAYS, ALWAYS)]
        self._formulas: dict[tuple[int, Formula, Formula], Formula] = {}
        self._chosen: dict[tuple[Formula, Formula, Formula], Formula] = {}

    def _branch(self, level: int, absent: Formula, present: Formula) -> Formula:
        if absent == present:
            return absent
        key = (level, absent, present)
        if key not in self._formulas:
            self._formulas[key] = len(self._branches)
            self._branches.append(key)
        return self._formulas[key]

    def _level(self, name: Name) -> int:
        if name not in self._levels:
            self._levels[name] = len(self._names)
            self._names.append(name)
        return self._levels[name]

    def all_of(self, names: Iterable[Name]) -> Formula:
        formula = ALWAYS
        for level in sorted({self._level(name) for name in names}, reverse=True):
            formula = self._branch(level, NEVER, formula)
        return formula

    def any_of(self, names: Iterable[Name]) -> Formula:
        formula = NEVER
        for level in sorted({self._level(name) for name in names}, reverse=True):
            formula = self._branch(level, formula, ALWAYS)
        return formula

    def choose(self, condition: Formula, then: Formula, otherwise: Formula) -> Formula:
        if condition <= ALWAYS or then == otherwise:
            return then if condition else otherwise
        if (then, otherwise) == (ALWAYS, NEVER):
            return condition
        key = (condition, then, otherwise)
        if key not in self._chosen:
            spend()
            branches = [self._branches[formula] for formula in key]
            level = min(branches)[0]
            sides = [branch[1:] if branch[0] == level else (f, f) for f, branch in zip(key, branches, strict=True)]
            absent, present = zip(*sides, strict=True)
            self._chosen[key] = self._branch(level, self.choose(*absent), self.choose(*present))
        return self._chosen[key]

    def both(self, first: Formula, second: Formula) -> Formula:
        return self.choose(first, second, NEVER)

    def either(self, first: Formula, second: Formula) -> Formula:
        return self.choose(first, ALWAYS, second)

    def negated(self, formula: Formula) -> Formula:
        return self.choose(formula, NEVER, ALWAYS)

    def copied(self, source: "Diagrams[str]", formula: Formula, renamed: Callable[[str], Name]) -> Formula:
        copies = {NEVER: NEVER, ALWAYS: ALWAYS}
        for one in source._reached(formula):
            level, absent, present = source._branches[one]
            copies[one] = self.choose(self.all_of([renamed(source._names[level])]), copies[present], copies[absent])
        return copies[formula]

    def _reached(self, formula: Formula) -> list[Formula]:
        """Each branch comes after those below it."""
        seen, pending = {NEVER, ALWAYS}, [formula]
        while pending:
            if (one := pending.pop()) not in seen:
                seen.add(one)
                pending += self._branches[one][1:]
        spend(len(seen) // 4)
        return sorted(seen)[2:]

    def given(self, formula: Formula, is_present: Callable[[Name], bool | None]) -> Formula:
        """What is left to decide. `is_present` gives None for a key that may go either way."""
        left = {NEVER: NEVER, ALWAYS: ALWAYS}
        for one in self._reached(formula):
            level, absent, present = self._branches[one]
            known = is_present(self._names[level])
            if known is None:
                left[one] = self._branch(level, left[absent], left[present])
            else:
                left[one] = left[present if known else absent]
        return left[formula]

    def names(self, formula: Formula) -> list[Name]:
        return [self._names[level] for level in sorted({self._branches[one][0] for one in self._reached(formula)})]

    def diagram(self, formula: Formula, tests_all: bool) -> list[tuple[Name, int, int]]:
        """Branches as a program numbers them. With `tests_all`, every path to true tests each of the formula's keys."""
        reached = self._reached(formula)
        levels = sorted({self._branches[one][0] for one in reached})
        ranks = {level: rank for rank, level in enumerate([*levels, _LEAF])}
        numbers: dict[tuple[int, int, int], int] = {}
        placed = {NEVER: NEVER, ALWAYS: ALWAYS}

        def number(level: int, absent: int, present: int) -> int:
            return numbers.setdefault((level, absent, present), len(numbers) + 2)

        def reach(target: Formula, level: int) -> int:
            result = placed[target]
            if tests_all and target != NEVER:
                for skipped in reversed(levels[ranks[level] + 1 : ranks[self._branches[target][0]]]):
                    result = number(skipped, result, result)
            return result

        for one in reached:
            level, absent, present = self._branches[one]
            placed[one] = number(level, reach(absent, level), reach(present, level))
        return [(self._names[level], absent, present) for level, absent, present in numbers]


Presence = Diagrams[str]
