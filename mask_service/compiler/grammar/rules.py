"""A grammar as rules over leaves, whichever syntax it was written in."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mask_service._automata import Automaton, Expression
from mask_service.automata.counted import embedded
from mask_service.compiler.pieces import Piece
from maskwire_proto.errors import GuideError


class GrammarSource:
    """The text, for errors that say where."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.heads: list[tuple[int, str]] = []
        """Where each definition starts, and its name."""
        self.overrun: int | None = None
        """The first literal that holds what looks like a later definition. The error that it causes lies elsewhere."""

    def _place(self, at: int) -> str:
        line, column = self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at)
        return f"line {line}, column {column}"

    def error(self, at: int, reason: str | GuideError) -> GuideError:
        index = bisect_right(self.heads, at, key=lambda head: head[0])
        rule = f", in {self.heads[index - 1][1]}" if index else ""
        kind = type(reason) if isinstance(reason, GuideError) else GuideError
        if self.overrun is not None:
            reason = f"{reason}; the {self.text[self.overrun]} at {self._place(self.overrun)} runs into a later rule"
        return kind(f"{self._place(at)}{rule}: {reason}")


class Body:
    """What a rule matches, or a part of that. Bodies compare by identity."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Word(Body):
    text: str
    """Never empty."""


@dataclass(slots=True, eq=False)
class Terminal(Body):
    """Any other leaf."""

    expression: Expression
    at: int
    weight: int = 1
    """About how many states it adds to a lexeme."""
    automaton: Automaton | None = None
    """Of the expression, if it is known already."""
    forbidden: Automaton | None = None
    """Its words, each with a next character that a look-ahead forbids."""
    is_lazy: bool = False
    build: Callable[[Automaton, int], Piece] | None = None
    """If it is more than one plain lexeme: the piece for some of its words, which leaves the given barrier."""
    piece: Piece | None = None
    """Stands in for the expression, which then tells only how the piece may start."""

    @classmethod
    def of(cls, automaton: Automaton, at: int) -> Terminal:
        return cls(embedded(automaton), at, automaton.state_count, automaton)

    @property
    def is_plain(self) -> bool:
        return self.piece is None and self.build is None

    @property
    def may_be_empty(self) -> bool:
        return self.expression.shortest == 0 if self.piece is None else self.piece.without_empty is not None


@dataclass(slots=True, eq=False)
class Use(Body):
    name: str
    at: int


@dataclass(slots=True, eq=False)
class Series(Body):
    parts: Sequence[Body]


@dataclass(slots=True, eq=False)
class OneOf(Body):
    parts: Sequence[Body]


@dataclass(slots=True, eq=False)
class Loop(Body):
    part: Body
    least: int
    most: int | None


@dataclass(slots=True, eq=False)
class Filled(Body):
    """The part, less the empty text."""

    part: Body


@dataclass(slots=True, eq=False)
class Labelled(Body):
    part: Body
    label: str


NO_TEXT = Series(())


def series(parts: Sequence[Body]) -> Body:
    return parts[0] if len(parts) == 1 else Series(parts) if parts else NO_TEXT


def one_of(parts: Sequence[Body]) -> Body:
    return parts[0] if len(parts) == 1 else OneOf(parts)


def word(text: str) -> Body:
    return Word(text) if text else NO_TEXT


def leaves(body: Body) -> Iterator[Word | Terminal]:
    pending = [body]
    while pending:
        body = pending.pop()
        if isinstance(body, Word | Terminal):
            yield body
        elif isinstance(body, Series | OneOf):
            pending += body.parts
        elif isinstance(body, Loop | Filled | Labelled):
            pending.append(body.part)


@dataclass(slots=True)
class RuleOptions:
    """What stands in brackets after a rule's name."""

    capture: str | None = None
    stop_capture: str | None = None
    is_lazy: bool = False
    stop: Body | None = None
    max_tokens: int | None = None
    max_chars: int | None = None


@dataclass(slots=True)
class GrammarRule:
    body: Body
    at: int
    uses: list[Use] = field(default_factory=list)
    options: RuleOptions | None = None
    may_be_empty: bool = False
    capture: str | None = None
    """Set only in a program for reading."""


Rules = dict[str, GrammarRule]


@dataclass
class ParsedGrammar:
    source: GrammarSource
    rules: Rules
    start: str
    ignored: list[Terminal] = field(default_factory=list)
    looks_ahead: bool = False


class Lowered(NamedTuple):
    """A grammar's piece, and the rules that it was built from."""

    piece: Piece
    rules: Rules
    grammar: ParsedGrammar


def may_be_empty(body: Body, rules: Rules) -> bool:
    if isinstance(body, Use):
        return rules[body.name].may_be_empty
    if isinstance(body, Series):
        return all(may_be_empty(part, rules) for part in body.parts)
    if isinstance(body, OneOf):
        return any(may_be_empty(part, rules) for part in body.parts)
    if isinstance(body, Loop):
        return body.least == 0 or may_be_empty(body.part, rules)
    if isinstance(body, Terminal):
        return body.may_be_empty
    return isinstance(body, Labelled) and may_be_empty(body.part, rules)
