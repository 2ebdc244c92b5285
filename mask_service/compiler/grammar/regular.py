"""The parts of a grammar that are regular, as expressions."""

from typing import NamedTuple

from mask_service import _automata as expressions
from mask_service._automata import Expression
from mask_service.compiler.grammar.rules import Body, Loop, OneOf, Rules, Series, Terminal, Use, Word

_DEEPEST = 150


class Regular(NamedTuple):
    expression: Expression
    weight: int
    """About how many states it has."""
    has_class: bool
    """It is more than words."""


class RegularParts:
    """Counts above `most_copies`, and parts above `most_weight`, are treated as if they were not regular."""

    def __init__(self, rules: Rules, most_weight: float, most_copies: float) -> None:
        self._rules = rules
        self._most_weight, self._most_copies = most_weight, most_copies
        self._known: dict[Body, Regular | None] = {}

    def of(self, body: Body, depth: int = 0) -> Regular | None:
        if isinstance(body, Word):
            return Regular(expressions.literal(body.text), len(body.text), False)
        if isinstance(body, Terminal):
            is_small = body.expression.largest_count <= self._most_copies
            return Regular(body.expression, body.weight, True) if body.is_plain and is_small else None
        if body not in self._known:
            self._known[body] = None  # For a recursion that comes back to it.
            found = self._build(body, depth + 1) if depth < _DEEPEST else None
            self._known[body] = found if found and found.weight <= self._most_weight else None
        return self._known[body]

    def _build(self, body: Body, depth: int) -> Regular | None:
        if isinstance(body, Use):
            rule = self._rules[body.name]
            return self.of(rule.body, depth) if rule.capture is None else None
        if isinstance(body, Loop):
            copies = max(body.least, 1) if body.most is None else body.most
            part = self.of(body.part, depth) if copies <= self._most_copies else None
            return part and Regular(
                expressions.repeat(part.expression, body.least, body.most), part.weight * copies, part.has_class
            )
        if not isinstance(body, Series | OneOf):
            return None
        parts, weight, has_class = [], 0, False
        for inner in body.parts:
            part = self.of(inner, depth)
            if part is None or (weight := weight + max(part.weight, 1)) > self._most_weight:
                return None
            parts.append(part.expression)
            has_class |= part.has_class
        return Regular(
            (expressions.sequence if isinstance(body, Series) else expressions.choice)(parts), weight, has_class
        )
