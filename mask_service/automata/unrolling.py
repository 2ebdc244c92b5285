r"""One automaton for a repeat whose items may end at any letter, as in `(.{1,200}\n?){1,10}`.

Counted by the engine, each token would be read in every way that it can be cut into items. Unrolled, this has 2,000
states. It only saves time, so a repeat that would take long to unroll is left to the engine.
"""

from itertools import islice

from mask_service._automata import Expression, repeat
from mask_service.automata.counted import Counted
from maskwire_proto.errors import GuideTooLarge

_MOST_STATES = 25_000
_SPARE_STATES = 1000
_MOST_OPEN_RUNS = 200
"""Items without a count of their own cost the engine less."""
_HIGHEST_MINIMUM = 8
"""Below a minimum no count covers another, so the states multiply."""
_MOST_PARTS_SEEN = 32
"""A grammar's rules share parts, and as a tree those may be exponentially many."""


def _may_be_a_run(expression: Expression) -> bool:
    """Whether it may match nothing but several characters of one class."""
    pending = [expression]
    for part in islice(pending, _MOST_PARTS_SEEN):
        if len(options := part.choice_parts) > 1:
            pending += options
        elif len(parts := part.sequence_parts) > 1:
            needed = [one for one in parts if one.shortest]
            pending += (needed or parts) if len(needed) <= 1 else ()
        elif (found := part.repetition) and found[0].longest == 1 and found[1] <= _HIGHEST_MINIMUM and found[2] != 1:
            return True
    return False


class Unroller:
    """All its repeats share one allowance of states."""

    def __init__(self, max_states: int) -> None:
        self._states_left = min(max_states, _MOST_STATES)

    def run(self, item: Expression, least: int, most: int | None) -> Counted | None:
        copies, inner = max(least, most or 1), max(item.largest_count, 1)
        if most == 1 or least > _HIGHEST_MINIMUM or copies * inner > self._states_left or item.has_assertion:
            return None
        if (inner == 1 and copies > _MOST_OPEN_RUNS) or not _may_be_a_run(item):
            return None
        allowed = min(self._states_left, 4 * copies * inner + _SPARE_STATES)
        try:
            automaton = repeat(item, least, most).compile(allowed)
        except GuideTooLarge:
            self._states_left -= allowed
            return None
        self._states_left -= automaton.state_count
        return Counted(automaton)
