"""Leaves that both syntaxes have: tokens and substrings."""

import itertools
import re
from collections.abc import Iterable, Sequence

from mask_service._automata import Automaton, literal
from mask_service.automata.quotes import runs_of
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
    """Each run of the chunks, and the empty text."""
    borders = itertools.accumulate(map(len, chunks), initial=0)
    runs = runs_of("".join(chunks), itertools.pairwise(borders), limits)
    return runs.union(Automaton.from_words([""]), runs.state_count + 2)
