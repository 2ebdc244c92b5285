"""Marks: the nodes of a program whose matches a reading reports. The program for the masks has none."""

from typing import NamedTuple

from mask_service._engine import nodes_in_order
from mask_service.compiler import program
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import Node

Label = int | str | None
"""A part's number in the guide around it, or a name. The matches of None are not reported."""


class _Mark(Node):
    __slots__ = ("is_lazy", "label")

    def __init__(self, inner: Node, label: Label, is_lazy: bool) -> None:
        super().__init__(program.SEQUENCE, children=[inner])
        self.label, self.is_lazy = label, is_lazy


def marked(piece: Piece, label: Label, *, is_lazy: bool = False) -> Piece:
    """A marked part takes as much text as it can. A lazy one, which is one lexeme, takes as little."""
    return Piece(
        _Mark(piece.node, label, is_lazy), piece.without_empty and (lambda: _Mark(piece.non_empty(), label, is_lazy))
    )


class ProgramWithMarks(NamedTuple):
    program: bytes
    labels: dict[int, Label]
    """By node."""
    lazy: list[int]


def with_marks(root: Node) -> ProgramWithMarks:
    marks = {index: node for index, node in enumerate(nodes_in_order(root)) if isinstance(node, _Mark)}
    labels = {index: mark.label for index, mark in marks.items()}
    return ProgramWithMarks(program.encode(root), labels, [index for index, mark in marks.items() if mark.is_lazy])
