"""The reader on recursive programs with marks, as a grammar's would be."""

import pytest

from mask_service import _engine
from mask_service.compiler import pieces, program
from mask_service.compiler.marks import marked, with_marks
from mask_service.compiler.pieces import Piece


def rule(name, body):
    node = program.Node()
    whole = marked(Piece(node), name)
    node.become(program.Node(program.SEQUENCE, children=[body(whole).node]))
    return whole


def texts_of(piece, text):
    encoded, labels, lazy = with_marks(piece.node)
    reader = _engine.SequenceReader(_engine.MarkedProgram(encoded, list(labels), lazy))
    found = reader.matches(reader.after_text(0, text.encode()), False)
    return found and [text[start:end] for _, start, end, _ in found]


def in_turn(*parts):
    return pieces.concat([pieces.literal(part) if isinstance(part, str) else part for part in parts])


def test_an_ambiguous_recursion_does_not_double_at_each_level():
    tree = rule("t", lambda t: pieces.any_of([in_turn("(", t, ")"), in_turn("(", t, "]"), in_turn("x")]))
    text = "(" * 200 + "x" + "])" * 100
    assert texts_of(tree, text) == [text[level : len(text) - level] for level in range(201)]
    assert texts_of(tree, "(x") is None


@pytest.mark.parametrize(("text", "expected"), [("", [""]), ("abab", ["abab", "", "ab", "", ""])])
def test_a_recursion_that_may_be_empty(text, expected):
    assert texts_of(rule("s", lambda s: pieces.any_of([in_turn("a", s, "b", s), pieces.EMPTY])), text) == expected


def test_left_recursion():
    total = rule("e", lambda e: pieces.any_of([in_turn(e, "+1"), in_turn("1")]))
    assert texts_of(total, "1+1+1") == ["1+1+1", "1+1", "1"]
