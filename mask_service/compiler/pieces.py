"""Combining guides. The engine repeats only what matches some text, so each piece can drop the empty text.

These functions build just the nodes that they are asked for. `counts.py` first decides which nodes are best.
"""

import os
import re
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mask_service import _automata as expressions
from mask_service._automata import Expression
from mask_service.automata import ANYTHING, Automaton, Counted
from mask_service.compiler import program
from mask_service.compiler.program import DEAD, EMPTY_TEXT, Node

SOME_TEXT = ANYTHING.with_lengths(1, None, 2)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_BEFORE_NAMES = tuple('>]=". \n')
_MAY_HOLD_SPECIAL_TOKEN = re.compile(r"[][<>]|[^\x00-\x7f]{2}|[^\x00-\x7f]\w")
_LONGEST_EXPRESSION = 400
"""In `written_size`. A grammar's rules share their parts, so as one expression they could be exponentially long."""


class Piece(NamedTuple):
    node: Node
    without_empty: Callable[[], Node] | None = None
    """None if the piece never matches the empty text."""
    expression: Expression | None = None
    """The same texts, if the piece is regular and may become part of a larger lexeme."""

    def non_empty(self) -> Node:
        return self.node if self.without_empty is None else self.without_empty()


EMPTY = Piece(EMPTY_TEXT, lambda: DEAD, expressions.sequence([]))


def regular(piece: Piece, expression: Expression) -> Piece:
    """The piece with its expression. One with an assertion is left out, since it would see the text around it."""
    is_kept = expression.written_size <= _LONGEST_EXPRESSION and not expression.has_assertion
    return Piece(piece.node, piece.without_empty, expression if is_kept else None)


def _joined(piece: Piece, parts: Sequence[Piece], join: Callable[[list[Expression]], Expression]) -> Piece:
    found = []
    for part in parts:
        if part.expression is None:
            return piece
        found.append(part.expression)
    return regular(piece, join(found))


def language(counted: Counted, token_limit: int | None = None) -> Piece:
    node = program.lexeme(counted, token_limit=token_limit)
    if not counted.accepts(""):
        return Piece(node)

    def without_empty() -> Node:
        automaton = counted.automaton.intersect(SOME_TEXT, counted.automaton.state_count + 2)
        return program.lexeme(counted._replace(automaton=automaton), token_limit=token_limit)

    return Piece(node, without_empty)


def literal(text: str) -> Piece:
    """Special tokens may spell it. They do so in no other lexeme, so a text that looks like one stays by itself."""
    if not text:
        return EMPTY
    piece = Piece(program.lexeme(Counted(Automaton.from_words([text])), is_literal=True))
    return piece if _MAY_HOLD_SPECIAL_TOKEN.search(text) else regular(piece, expressions.literal(text))


def with_flags(piece: Piece, flags: int) -> Piece:
    """See `program.respelled`."""
    without_empty = piece.without_empty and (lambda: program.respelled(piece.non_empty(), flags))
    return Piece(program.respelled(piece.node, flags), without_empty, piece.expression)


def options(texts: Sequence[str]) -> Piece:
    encoded = [text.encode() for text in texts]
    piece = Piece(program.words(encoded), None if all(encoded) else lambda: program.words(filter(None, encoded)))
    is_short = sum(map(len, texts)) <= _LONGEST_EXPRESSION
    return regular(piece, expressions.choice(map(expressions.literal, texts))) if is_short else piece


def concat(parts: Sequence[Piece]) -> Piece:
    def without_empty() -> Node:
        filled, rest = DEAD, EMPTY_TEXT
        for part in reversed(parts):
            filled = program.choice([program.sequence([part.non_empty(), rest]), filled])
            rest = program.sequence([part.node, rest])
        return filled

    may_be_empty = all(part.without_empty for part in parts)
    piece = Piece(program.sequence([part.node for part in parts]), without_empty if may_be_empty else None)
    return _joined(piece, parts, expressions.sequence)


def any_of(parts: Sequence[Piece]) -> Piece:
    def without_empty() -> Node:
        return program.choice(part.non_empty() for part in parts)

    may_be_empty = any(part.without_empty for part in parts)
    piece = Piece(program.choice(part.node for part in parts), without_empty if may_be_empty else None)
    return _joined(piece, parts, expressions.choice)


def after_literals(options: Sequence[tuple[str, Piece]]) -> Piece:
    """Any one literal, and its piece. What all the literals start with is read once, however many they are.

    A special token must lie inside one literal. So they are cut only where a name starts, as after `<function=`, and
    not where two such tokens part ways, as after `<|`.
    """
    shared = os.path.commonprefix([text for text, _ in options]).rstrip(_NAME_CHARACTERS)  # noqa: RUF071
    cut = len(shared) if len(options) > 1 and shared.endswith(_BEFORE_NAMES) else 0
    return concat([literal(shared[:cut]), any_of([concat([literal(text[cut:]), rest]) for text, rest in options])])


def repeat(part: Piece, least: int, most: int | None, separator: str = "") -> Piece:
    if most == 0:
        return EMPTY

    def repeated(found: list[Expression]) -> Expression:
        item, between = found
        if not separator:
            return expressions.repeat(item, least, most)
        later = expressions.repeat(expressions.sequence([between, item]), max(least - 1, 0), most and most - 1)
        return expressions.repeat(expressions.sequence([item, later]), min(least, 1), 1)

    return _joined(_counted_by_engine(part, least, most, separator), [part, literal(separator)], repeated)


def _counted_by_engine(part: Piece, least: int, most: int | None, separator: str) -> Piece:
    if not separator and part.without_empty:
        part, least = Piece(part.non_empty()), 0
    between = literal(separator).node if separator else None
    node = program.repeat_of(part.node, least, most, between)
    if least > (1 if part.without_empty else 0):
        return Piece(node)

    def without_empty() -> Node:
        several = DEAD if most == 1 else program.repeat_of(part.node, 2, most, between)
        return program.choice([part.non_empty(), several])

    return Piece(node, without_empty if part.without_empty else lambda: program.repeat_of(part.node, 1, most, between))
