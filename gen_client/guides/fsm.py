"""An interegular FSM as the automaton that the service takes."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Mapping, Set
from typing import Any, Protocol

from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2


class InteregularFsm(Protocol):
    """The parts of `interegular.FSM` that are read, so that interegular need not be installed."""

    alphabet: Mapping[Any, Hashable]
    initial: Hashable
    finals: Set[Hashable]
    map: Mapping[Hashable, Mapping[Hashable, Hashable]]


def _ranges_by_key(alphabet: Mapping[Any, Hashable]) -> dict[Hashable, list[list[int]]]:
    # The one symbol that is not text is `anything_else`. Longer symbols, such as the "SS" of `(?i)ß`, match nothing.
    others = [alphabet[symbol] for symbol in alphabet if not isinstance(symbol, str)]
    if len(others) > 1 or any(isinstance(symbol, int | bytes) for symbol in alphabet):
        raise GuideError("an FSM's alphabet must hold characters and anything_else, not bytes or other values")
    ranges: dict[Hashable, list[list[int]]] = defaultdict(list)

    def add(key: Hashable, first: int, last: int) -> None:
        if ranges[key] and ranges[key][-1][1] + 1 == first:
            ranges[key][-1][1] = last
        else:
            ranges[key].append([first, last])

    start = 0
    named = sorted(ord(symbol) for symbol in alphabet if isinstance(symbol, str) and len(symbol) == 1)
    for code_point in [*named, sys.maxunicode + 1]:
        if others and start < code_point:
            add(others[0], start, code_point - 1)
        if code_point <= sys.maxunicode:
            add(alphabet[chr(code_point)], code_point, code_point)
        start = code_point + 1
    return ranges


def fsm_message(fsm: InteregularFsm) -> guide_pb2.Fsm:
    """The states that can be reached, numbered breadth first."""
    if not all(hasattr(fsm, part) for part in InteregularFsm.__annotations__):
        raise GuideError(f"Fsm takes an interegular.FSM, such as parse_pattern(...).to_fsm(), not {type(fsm).__name__}")
    ranges = _ranges_by_key(fsm.alphabet)
    message, states, numbers = guide_pb2.Fsm(), [fsm.initial], {fsm.initial: 0}
    for state in states:
        edges = message.states.add(accepting=state in fsm.finals).edges
        moves = [(span, target) for key, target in fsm.map.get(state, {}).items() for span in ranges[key]]
        for (first, last), target in sorted(moves, key=lambda move: move[0]):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
            edges.add(first=first, last=last, target=numbers[target])
    return message
