"""Leaves that both syntaxes have: tokens and substrings."""

import itertools
import re
from collections.abc import Iterable, Sequence

from mask_service._automata import Automaton, literal
from mask_service.automata.budget import spend
from mask_service.compiler import program
from mask_service.compiler.grammar.rules import Terminal
from mask_service.compiler.grammar.syntax.groups import number
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

TOKEN = r"<\[[^\]\n]*+\]>|<[^<>\s]++>"
_RANGE = re.compile(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?")


def token_leaf(ranges: Iterable[tuple[int, int]], names: Sequence[str], negated: bool, at: int) -> Terminal:
    return Terminal(literal("<"), at, piece=Piece(program.tokens(ranges, names, negated)))


def token_reference(text: str, at: int) -> Terminal:
    """`<name>`, `<[1-5,9]>`, `<[^7]>` or `<[*]>`, perhaps after a `!`."""
    negated, text = text.startswith("!"), text.removeprefix("!")
    if not (text.startswith("<[") and text.endswith("]>")):
        return token_leaf([], [text], negated, at)
    if text == "<[*]>":
        return token_leaf([], [], not negated, at)
    ranges = []
    for item in text[2:-2].removeprefix("^").split(","):
        found = _RANGE.fullmatch(item)
        if not found or number(found[1]) > number(found[2] or found[1]):
            raise GuideError("token ids are written <[7]>, <[1-5,9]>, <[^7]> or <[*]>")
        ranges.append((int(found[1]), int(found[2] or found[1])))
    return token_leaf(ranges, [], negated != (text[2] == "^"), at)


def substrings(chunks: Sequence[str], limits: Limits) -> Automaton:
    """Each run of the chunks, and the empty text. A state is the places in the text that a run may have reached."""
    text = "".join(chunks)
    borders = dict.fromkeys(itertools.accumulate(map(len, chunks), initial=0))
    numbers = {tuple(borders): 0}
    pending = list(numbers)
    states = []
    for places in pending:
        spend(0.3 + len(places) / 32)
        steps: dict[str, list[int]] = {}
        for place in places:
            if place < len(text):
                steps.setdefault(text[place], []).append(place + 1)
        edges = []
        for character, after in steps.items():
            if (target := numbers.setdefault(tuple(after), len(pending))) == len(pending):
                pending.append(tuple(after))
            edges.append((ord(character), ord(character), target))
        states.append((any(place in borders for place in places), edges))
    return Automaton.from_edges(states, limits.max_automaton_states)
