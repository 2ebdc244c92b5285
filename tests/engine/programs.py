"""Reads a program back from its bytes, in the format that mask_service/compiler/program.py gives."""

import io
import struct
from types import SimpleNamespace

from mask_service.compiler.program import LEXEME, OBJECT, REPEAT, UNBOUNDED, WORDS


class _Words(io.BytesIO):
    def word(self):
        return struct.unpack("<I", self.read(4))[0]

    def bound(self):
        return None if (value := self.word()) == UNBOUNDED else value

    def list(self, read):
        return [read() for _ in range(self.word())]

    def texts(self):
        return self.read().split(b"\xff")[:-1]


def read_program(program):
    """The nodes, with the root last. Each has its `kind`, its `children` and the fields of its payload."""
    words = _Words(program)
    words.word()
    return words.list(lambda: _node(words.word(), _Words(words.read(words.word())), words.list(words.word)))


def _node(kind, payload, children):
    node, word = SimpleNamespace(kind=kind, children=children), payload.word
    if kind == LEXEME:
        flags, node.least, node.most, node.token_limit = word(), word(), payload.bound(), payload.bound()
        node.is_literal, node.opens_quote, spelling = bool(flags & 1), bool(flags & 2), word()
        node.is_json, node.is_terse, node.is_quoted = spelling > 0, spelling >= 2, spelling in (1, 2)
        rows = payload.list(lambda: payload.list(lambda: (word(), word(), word())))
        states = payload.list(lambda: (word(), rows[word()], payload.list(word)))
        node.accepting = {state for state, (accepts, _, _) in enumerate(states) if accepts}
        node.edges = [[(first, last, targets[slot]) for first, last, slot in row] for _, row, targets in states]
    elif kind == WORDS:
        word()
        node.words = payload.texts()
    elif kind == REPEAT:
        node.least, node.most, node.distinct, separator = word(), payload.bound(), word(), payload.bound()
        node.separator = None if separator is None else children[separator]
        node.states = payload.list(lambda: (word(), payload.list(lambda: (children[word()], word()))))
    elif kind == OBJECT:
        node.least, node.most, node.ordered, node.gated = word(), payload.bound(), word(), word()
        node.all_marks = (1 << word()) - 1
        node.roles, marks = payload.list(word), payload.list(word)
        node.formula = payload.list(lambda: (word(), word(), word()))
        node.spellings = list(zip(payload.list(word), payload.texts(), strict=True))
        node.empty, node.open, node.colon, node.comma, node.close, *rest = children
        node.values, unnamed = rest[: len(node.roles)], rest[len(node.roles) :]
        node.unnamed = list(zip(unnamed[::2], unnamed[1::2], marks, strict=True))
    return node
