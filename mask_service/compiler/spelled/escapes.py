"""A grammar's texts as they stand inside a JSON string, which is where most models write a custom tool's input."""

import copy

from mask_service._engine import nodes_in_order
from mask_service.compiler import program
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import Node
from maskwire_proto.errors import GuideError

_COMBINERS = (program.SEQUENCE, program.CHOICE, program.REPEAT, program.JUNCTION)


def escaped(piece: Piece) -> Piece:
    without_empty = piece.without_empty and (lambda: _escaped(piece.non_empty()))
    return Piece(_escaped(piece.node), without_empty)


def _escaped(root: Node) -> Node:
    """All nodes are copied before any gets its children, since a grammar's rules are recursive."""
    copies: dict[Node, Node] = {}
    for node in nodes_in_order(root):
        if node.kind in _COMBINERS:
            copies[node] = copy.copy(node)
        elif program.is_bare_text(node):
            copies[node] = program.escaped_leaf(node)
        else:
            raise GuideError("a grammar that holds a JSON Schema or names a token cannot stand inside a JSON string")
    for node in copies.values():
        node.children = [copies[child] for child in node.children]
    return copies[root]
