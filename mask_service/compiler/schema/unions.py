"""Intersection, union and difference of unions of shapes.

A union keeps its shapes by JSON type, so only shapes of one type ever meet. Let A be "an integer or a string" and B be
"a number of at least 5, or null". Their meet is one product, "an integer of at least 5", and their join lists both
sides' shapes, type by type. For A without B, the strings overlap nothing in B and pass as they are. Only the integers
meet B's complement, which leaves "a string, or an integer below 5".

An object can fail in many ways: it is outside {"required": ["a"], "maxProperties": 2} if it lacks `a` or has three
keys. Taking n such shapes away would give 2^n shapes. So `without` may keep the ways on the shape as a clause, of which
one must hold, and `object_cases` multiplies the clauses out once the keys are settled.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from mask_service.automata.budget import spend
from mask_service.compiler.schema import arrays, scalars
from mask_service.compiler.schema.objects import ObjectAlgebra
from mask_service.compiler.schema.presence import Presence
from mask_service.compiler.schema.shapes import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    EVERY_VALUE,
    Condition,
    NumberShape,
    ObjectShape,
    Shapes,
    StringShape,
)
from mask_service.compiler.schema.terms import TRUE, Term
from mask_service.limits import Limits

Shape = TypeVar("Shape")


class UnionAlgebra:
    def __init__(self, presence: Presence, peek: Callable[[Term], Shapes], limits: Limits) -> None:
        self.objects = ObjectAlgebra(presence, peek)
        self._max_states = limits.max_automaton_states
        self._meet_arrays = partial(arrays.meet_arrays, is_empty=lambda term: not any(peek(term)))

    def _meet_numbers(self, first: NumberShape, second: NumberShape) -> NumberShape | None:
        spend(1 + sum(len(shape.values or shape.spec.excluded) for shape in (first, second)) // 8)
        return scalars.meet_numbers(first, second)

    def _meet_strings(self, first: StringShape, second: StringShape) -> StringShape | None:
        met = scalars.meet_strings(first, second, self._max_states)
        listed = sum(len(shape.values or shape.excluded) for shape in (first, second))
        spend(listed // 256)
        return met

    def _products(
        self,
        first: tuple[Shape, ...],
        second: tuple[Shape, ...],
        everything: Shape,
        meet: Callable[[Shape, Shape], Shape | None],
        join: Callable[[Iterable[Shape]], tuple[Shape, ...]],
    ) -> tuple[Shape, ...]:
        if not first or not second:
            return ()
        if first[0] is everything or second[0] is everything:
            return second if first[0] is everything else first
        spend(len(first) * len(second))
        met = [shape for a in first for b in second if (shape := meet(a, b)) is not None]
        return join(met) if len(met) > 1 else tuple(met)

    def meet(self, first: Shapes, second: Shapes) -> Shapes:
        """The first's keys come first."""
        if first is EVERY_VALUE or second is EVERY_VALUE:
            return second if first is EVERY_VALUE else first
        return Shapes(
            first.constants & second.constants,
            self._products(first.numbers, second.numbers, ANY_NUMBER, self._meet_numbers, scalars.join_numbers),
            self._products(first.strings, second.strings, ANY_STRING, self._meet_strings, scalars.join_strings),
            self._products(first.arrays, second.arrays, ANY_ARRAY, self._meet_arrays, _distinct),
            self._products(first.objects, second.objects, ANY_OBJECT, self.objects.meet, self.objects.join),
        )

    def join(self, unions: Sequence[Shapes]) -> Shapes:
        if len(unions) == 1:
            return unions[0]
        constants = 0
        for union in unions:
            constants |= union.constants
        return Shapes(
            constants,
            _joined([shape for union in unions for shape in union.numbers], ANY_NUMBER, scalars.join_numbers),
            _joined([shape for union in unions for shape in union.strings], ANY_STRING, scalars.join_strings),
            _joined([shape for union in unions for shape in union.arrays], ANY_ARRAY, _distinct),
            _joined([shape for union in unions for shape in union.objects], ANY_OBJECT, self.objects.join),
        )

    def without(self, shapes: Shapes, inside: Shapes, outside: Callable[[], Shapes], may_defer: bool) -> Shapes:
        """`shapes` less `inside`, whose complement is `outside()`. That is costly, so only what overlaps meets it."""
        numbers, other_numbers = self._split(shapes.numbers, inside.numbers, _disjoint_by(self._meet_numbers))
        strings, other_strings = self._split(shapes.strings, inside.strings, _disjoint_by(self._meet_strings))
        lists, other_lists = self._split(shapes.arrays, inside.arrays, _disjoint_by(self._meet_arrays))
        objects, other_objects = self._split(shapes.objects, inside.objects, self.objects.are_disjoint)
        apart = Shapes(shapes.constants & ~inside.constants, other_numbers, other_strings, other_lists, other_objects)
        if not (numbers or strings or lists or objects):
            return apart
        complement = outside()
        if may_defer and len(complement.objects) > 1:
            left = [self._deferring(shape, complement.objects) for shape in objects]
            rest = self.meet(Shapes(0, numbers, strings, lists), complement)
            return self.join([apart, rest._replace(objects=tuple(shape for shape in left if shape is not None))])
        return self.join([apart, self.meet(Shapes(0, numbers, strings, lists, objects), complement)])

    def with_condition(self, shapes: Shapes, other: Shapes) -> Shapes | None:
        """Their meet, with no more objects than `shapes` has. None unless the other's objects make a Condition."""
        ways = other.objects
        if len(ways) < 2 or any(way.clauses or way.of_all_keys != ANY_OBJECT.of_all_keys for way in ways):
            return None
        members = {name: TRUE for way in ways for name in way.members}
        declared = tuple(dict.fromkeys(name for way in ways for name in way.declared or ()))
        condition = ObjectShape(members, declared or None, clauses=(Condition(ways),))
        return self.meet(shapes, other._replace(objects=(condition,)))

    def _deferring(self, shape: ObjectShape, clause: tuple[ObjectShape, ...]) -> ObjectShape | None:
        ways = [(way, met) for way in clause if (met := self.objects.meet(shape, way)) is not None]
        joined = self.objects.join(met for _, met in ways)
        if len(joined) > 1:
            return shape._replace(clauses=(*shape.clauses, tuple(way for way, _ in ways)))
        return joined[0] if joined else None

    def _split(
        self, shapes: tuple[Shape, ...], others: tuple[Shape, ...], are_disjoint: Callable[[Shape, Shape], bool]
    ) -> tuple[tuple[Shape, ...], tuple[Shape, ...]]:
        """The shapes that may overlap the others, and those that do not."""
        if not shapes or not others:
            return (), shapes
        spend(len(shapes) * len(others))
        sides: tuple[list[Shape], list[Shape]] = ([], [])
        for shape in shapes:
            sides[all(are_disjoint(shape, other) for other in others)].append(shape)
        return tuple(sides[0]), tuple(sides[1])

    def outside(self, own: Shapes, declared_values: dict[str, Term]) -> Shapes:
        """The complement of what one subschema's own keywords give."""
        return Shapes(
            EVERY_VALUE.constants & ~own.constants,
            tuple(scalars.outside_number(own.numbers[0])) if own.numbers else EVERY_VALUE.numbers,
            tuple(scalars.outside_string(own.strings[0])) if own.strings else EVERY_VALUE.strings,
            tuple(arrays.outside_array(own.arrays[0])) if own.arrays else EVERY_VALUE.arrays,
            tuple(self.objects.outside(own.objects[0], declared_values)) if own.objects else EVERY_VALUE.objects,
        )


def _distinct(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    return tuple(dict.fromkeys(shapes))


def _joined(
    shapes: list[Shape], everything: Shape, join: Callable[[Iterable[Shape]], tuple[Shape, ...]]
) -> tuple[Shape, ...]:
    if len(shapes) < 2:
        return tuple(shapes)
    return (everything,) if any(shape is everything for shape in shapes) else join(shapes)


def _disjoint_by(meet: Callable[[Shape, Shape], Shape | None]) -> Callable[[Shape, Shape], bool]:
    return lambda first, second: meet(first, second) is None
