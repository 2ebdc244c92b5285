"""How many values a term is sure to have, up to a cap. Keywords that are hard to count make it count less."""

import math

from mask_service.automata import Counted
from mask_service.automata.budget import spend
from mask_service.compiler.json_text import scalars
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import ArrayShape, ObjectShape
from mask_service.compiler.schema.terms import Term
from mask_service.limits import Limits

_DEEPEST = 6


class ValueCounts:
    def __init__(self, form: NormalForm, cap: int, limits: Limits) -> None:
        self._form = form
        self._cap = cap
        self._limits = limits
        self._known: dict[tuple[Term, int], int] = {}

    def of_language(self, language: Counted) -> int:
        words = scalars.few_words(language, self._cap, self._limits)
        return self._cap if words is None else len(words)

    def at_least(self, term: Term, depth: int = 0) -> int:
        if depth <= _DEEPEST and (term, depth) not in self._known:
            spend()
            shapes, limits = self._form.shapes(term), self._limits
            strings = scalars.united((scalars.string_language(shape, limits) for shape in shapes.strings), limits)
            numbers = scalars.united((scalars.canonical_numbers(shape, limits) for shape in shapes.numbers), limits)
            total = (
                len(scalars.constant_texts(shapes.constants)) + self.of_language(strings) + self.of_language(numbers)
            )
            if total < self._cap:
                # Shapes of one type may overlap.
                total += max((self._arrays(shape, depth + 1) for shape in shapes.arrays), default=0)
                total += max((self._objects(shape, depth + 1) for shape in shapes.objects), default=0)
            self._known[term, depth] = min(total, self._cap)
        return self._known.get((term, depth), 0)

    def _arrays(self, shape: ArrayShape, depth: int) -> int:
        if shape.contains or shape.repeats:
            return 0
        most = max(shape.least, len(shape.prefix)) + self._cap if shape.most is None else shape.most
        total, ways = int(shape.least == 0), 1
        for index in range(most):
            spend()
            count = self.at_least(shape.item(index), depth)
            ways = min(ways * max(count - index if shape.unique else count, 0), self._cap)
            total += ways if index + 1 >= shape.least else 0
            if total >= self._cap or not ways:
                break
        return total

    def _objects(self, shape: ObjectShape, depth: int) -> int:
        shape = shape.under_both_readings()
        if shape != ObjectShape(shape.members, shape.declared, shape.required, rules=shape.rules):
            return 0
        required = math.prod(self.at_least(shape.value(name), depth) for name in shape.required)
        if shape.declared is None and not shape.has_patterns and not shape.members:
            # A map has a value for each key.
            return required * (self._cap if self.at_least(shape.ruled_value(""), depth) else 1)
        optional = set(shape.declared or ()) - shape.required
        return required * math.prod(1 + self.at_least(shape.value(name), depth) for name in optional)
