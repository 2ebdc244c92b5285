"""From rules without left recursion to a program's nodes.

A small regular loop becomes one lexeme, so that a token is read by one index and not a character at a time. Larger
parts stay apart, so that all uses of `identifier` share theirs.
"""

import functools
from collections.abc import Callable

from mask_service._automata import Expression, choice
from mask_service.automata import Counted
from mask_service.automata.budget import spend
from mask_service.compiler import counts, pieces, program
from mask_service.compiler.grammar.lexing import Lexing
from mask_service.compiler.grammar.regular import RegularParts
from mask_service.compiler.grammar.rules import (
    Body,
    Filled,
    GrammarRule,
    Labelled,
    Loop,
    OneOf,
    Rules,
    Series,
    Terminal,
    Use,
    Word,
    may_be_empty,
)
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import Node
from mask_service.limits import Limits
from maskwire_proto import captures
from maskwire_proto.errors import GuideError, GuideTooLarge

_FUSED_WEIGHT = 96
_FUSED_COPIES = 4
_OPTIONS_DEPTH = 2
_DEEPEST = 40
"""Rules that are being built inside each other. Any deeper one waits, so that Python's stack stays small."""


class Lowering:
    def __init__(
        self, rules: Rules, lexing: Lexing | None, limits: Limits, locate: Callable[[int, GuideError], GuideError]
    ) -> None:
        self._rules, self._lexing, self._limits, self._locate = rules, lexing, limits, locate
        self._regular = RegularParts(rules, _FUSED_WEIGHT, _FUSED_COPIES)
        self._built: dict[object, Piece] = {}
        self._open: set[str] = set()
        self._waiting: list[tuple[Node, str, bool]] = []
        """A node that stands for a rule, and whether it does so less the empty text."""
        self._stand_ins: dict[str, Piece] = {}
        self._others: dict[Loop, str] = {}

    def whole(self, start: str) -> Piece:
        piece = self._rule(start)
        if self._lexing:
            piece = pieces.concat([piece, self._lexing.ending()])
        self._finish()

        def without_empty() -> Node:
            node = piece.non_empty()
            self._finish()
            return node

        return Piece(piece.node, piece.without_empty and without_empty, piece.expression)

    def _finish(self) -> None:
        while self._waiting:
            node, name, is_filled = self._waiting.pop()
            piece = self._rule(name)
            node.children = [piece.non_empty() if is_filled else piece.node]

    def _stand_in(self, name: str) -> Piece:
        def later(is_filled: bool) -> Node:
            self._waiting.append((node := Node(program.SEQUENCE), name, is_filled))
            return node

        if name not in self._stand_ins:
            without_empty = functools.cache(lambda: later(True)) if self._rules[name].may_be_empty else None
            self._stand_ins[name] = Piece(later(False), without_empty)
        return self._stand_ins[name]

    def _rule(self, name: str) -> Piece:
        if name in self._built:
            return self._built[name]
        if name in self._open or len(self._open) >= _DEEPEST:
            return self._stand_in(name)
        rule = self._rules[name]
        self._open.add(name)
        piece = (not rule.uses and self._fused(rule.body)) or self._piece(rule.body)
        self._open.remove(name)
        if rule.capture is not None:
            piece = marked(piece, captures.WHOLE + rule.capture)
        self._built[name] = piece
        return piece

    def _piece(self, body: Body) -> Piece:
        if isinstance(body, Use):
            return self._rule(body.name)
        if isinstance(body, Word):
            return self._words([body])
        # Lexing tells the uses of one terminal apart by their places.
        is_shared = isinstance(body, Terminal) and not (self._lexing or body.piece or body.automaton)
        key = body.expression if isinstance(body, Terminal) and is_shared else body
        if (piece := self._built.get(key)) is None:
            piece = self._build(body)
            if piece.without_empty:
                piece = piece._replace(without_empty=_once(piece.without_empty))
            self._built[key] = piece
        return piece

    def _build(self, body: Body) -> Piece:
        if isinstance(body, Series):
            parts = [self._piece(part) for part in body.parts]
            return pieces.concat(parts) if self._lexing else counts.concat(parts, self._limits)
        if isinstance(body, OneOf):
            words = [part for part in body.parts if isinstance(part, Word)]
            others = [self._piece(part) for part in body.parts if not isinstance(part, Word)]
            return pieces.any_of([self._words(words), *others] if words else others)
        if isinstance(body, Loop):
            return self._loop(body)
        if isinstance(body, Terminal):
            try:
                return self._terminal(body)
            except GuideTooLarge as error:
                raise self._locate(body.at, error) from None
        if isinstance(body, Filled):
            return Piece(self._piece(body.part).non_empty())
        assert isinstance(body, Labelled)
        return marked(self._piece(body.part), body.label)

    def _words(self, words: list[Word]) -> Piece:
        if self._lexing:
            return self._lexing.words(words)
        key = tuple([word.text for word in words])
        if (piece := self._built.get(key)) is None:
            piece = self._built[key] = pieces.options(key)
        return piece

    def _terminal(self, terminal: Terminal) -> Piece:
        if self._lexing:
            return self._lexing.terminal(terminal)
        if terminal.piece:
            return terminal.piece
        if automaton := terminal.automaton:
            if terminal.build:
                return terminal.build(automaton, 0)
            return pieces.regular(pieces.language(Counted(automaton)), terminal.expression)
        return counts.regular(terminal.expression, self._limits)

    def _loop(self, loop: Loop) -> Piece:
        if loop.most == 1:
            part = self._piece(loop.part)
            # Not a repeat, so that a rule that ends the part ends the whole, and right recursion needs no stack.
            return part if loop.least else pieces.any_of([part, pieces.EMPTY])
        if not self._lexing:
            small = self._regular.of(loop.part)
            item = small.expression if small else self._piece(loop.part).expression
            if item and (piece := self._repeated((item,), loop.least, loop.most)):
                return piece
            if loop.most is None and loop.least <= 1 and (piece := self._mixed_loop(loop)):
                return piece
        return pieces.repeat(self._piece(loop.part), loop.least, loop.most)

    def _mixed_loop(self, loop: Loop) -> Piece | None:
        """`([^<] | element)*` is `[^<]* (element [^<]*)*`, in which a run of text is one match of one lexeme."""
        texts, others, weight = [], [], 0
        for option in self._options(loop.part):
            found = self._regular.of(option)
            if found and found.has_class and weight + found.weight <= _FUSED_WEIGHT:
                texts.append(found.expression)
                weight += found.weight
            else:
                others.append(option)
        text = self._repeated(tuple(texts), 1, None) if texts and others else None
        if text is None:
            return None
        any_text = pieces.any_of([text, pieces.EMPTY])
        # As a rule of their own, the others may lead back to this loop.
        name = self._others.setdefault(loop, f" others {len(self._others)}")
        self._rules.setdefault(name, GrammarRule(Filled(OneOf(others)), 0))
        item = pieces.concat([self._rule(name), any_text])
        first = pieces.any_of([text, item]) if loop.least and not may_be_empty(loop.part, self._rules) else any_text
        return pieces.concat([first, pieces.repeat(item, 0, None)])

    def _options(self, body: Body) -> list[Body]:
        """Its alternatives, and those of the rules among them that are choices."""
        found, seen, pending = [], set(), [(body, 0)]
        while pending:
            body, depth = pending.pop()
            if body in seen:
                continue
            seen.add(body)
            rule = self._rules[body.name] if isinstance(body, Use) and depth < _OPTIONS_DEPTH else None
            if rule and rule.capture is None and isinstance(rule.body, OneOf | Use):
                pending.append((rule.body, depth + 1))
            elif isinstance(body, OneOf):
                pending += [(part, depth) for part in reversed(body.parts)]
            else:
                found.append(body)
        spend(len(seen) / 8)
        return found

    def _fused(self, body: Body) -> Piece | None:
        found = None if self._lexing or isinstance(body, Terminal) else self._regular.of(body)
        return counts.regular(found.expression, self._limits) if found and found.has_class else None

    def _repeated(self, options: tuple[Expression, ...], least: int, most: int | None) -> Piece | None:
        if (key := (options, least, most)) not in self._built:
            if (piece := counts.regular_repeat(choice(options), least, most, self._limits)) is None:
                return None
            self._built[key] = piece
        return self._built[key]


def _once(build: Callable[[], Node]) -> Callable[[], Node]:
    built: list[Node] = []

    def node() -> Node:
        if not built:
            built.append(build())
        return built[0]

    return node
