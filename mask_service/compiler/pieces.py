"""Combining guides. The engine repeats only what matches some text, so each piece can drop the empty text."""

import os
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mask_service import automata
from mask_service.automata import ANYTHING, Automaton, Counted, RegexTree
from mask_service.compiler import program
from mask_service.compiler.program import DEAD, EMPTY_TEXT, Node

SOME_TEXT = ANYTHING.with_lengths(1, None, 2)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_BEFORE_NAMES = tuple('>]=". \n')


class Piece(NamedTuple):
    node: Node
    without_empty: Callable[[], Node] | None = None
    """None if the piece never matches the empty text."""

    def non_empty(self) -> Node:
        return self.node if self.without_empty is None else self.without_empty()


EMPTY = Piece(EMPTY_TEXT, lambda: DEAD)


def language(counted: Counted, token_limit: int | None = None) -> Piece:
    node = program.lexeme(counted, token_limit=token_limit)
    if not counted.accepts(""):
        return Piece(node)

    def without_empty() -> Node:
        automaton = counted.automaton.intersect(SOME_TEXT, counted.automaton.state_count + 2)
        return program.lexeme(counted._replace(automaton=automaton), token_limit=token_limit)

    return Piece(node, without_empty)


def literal(text: str) -> Piece:
    return Piece(program.lexeme(Counted(Automaton.from_words([text])), is_literal=True)) if text else EMPTY


def options(texts: Sequence[str]) -> Piece:
    encoded = [text.encode() for text in texts]
    return Piece(program.words(encoded), None if all(encoded) else lambda: program.words(filter(None, encoded)))


def concat(parts: Sequence[Piece]) -> Piece:
    def without_empty() -> Node:
        filled, rest = DEAD, EMPTY_TEXT
        for part in reversed(parts):
            filled = program.choice([program.sequence([part.non_empty(), rest]), filled])
            rest = program.sequence([part.node, rest])
        return filled

    may_be_empty = all(part.without_empty for part in parts)
    return Piece(program.sequence([part.node for part in parts]), without_empty if may_be_empty else None)


def any_of(parts: Sequence[Piece]) -> Piece:
    node = program.choice(part.node for part in parts)
    if not any(part.without_empty for part in parts):
        return Piece(node)
    return Piece(node, lambda: program.choice(part.non_empty() for part in parts))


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


def regex(tree: RegexTree) -> Piece:
    if isinstance(tree, Counted):
        return language(tree)
    if isinstance(tree, automata.Repetition):
        return repeat(regex(tree.part), tree.min, tree.max)
    parts = [regex(part) for part in tree.parts]
    return concat(parts) if isinstance(tree, automata.Sequence) else any_of(parts)
