"""Intersection and complement of the shapes of arrays."""

from collections.abc import Callable, Iterator

from mask_service.automata.counted import tighter
from mask_service.compiler.schema.shapes import ArrayShape, Contains
from mask_service.compiler.schema.terms import FALSE, TRUE, Term, both, negated


def meet_arrays(first: ArrayShape, second: ArrayShape, is_empty: Callable[[Term], bool]) -> ArrayShape | None:
    length = max(len(first.prefix), len(second.prefix))
    shape = ArrayShape(
        tuple(both(first.item(index), second.item(index)) for index in range(length)),
        both(first.rest, second.rest),
        max(first.least, second.least),
        tighter(first.most, second.most),
        tuple(dict.fromkeys(first.contains + second.contains)),
        first.unique or second.unique,
        first.repeats or second.repeats,
    )
    if (shape.most is not None and shape.most < shape.least) or (shape.unique and shape.repeats):
        return None
    if any(is_empty(shape.item(index)) for index in range(min(shape.least, length + 1))):
        return None
    for term, least, _, start in shape.contains:
        if least and all(is_empty(both(item, term)) for item in (*shape.prefix[start:], shape.rest)):
            return None
    return shape


def outside_array(shape: ArrayShape) -> Iterator[ArrayShape]:
    """Of a shape that one subschema's keywords give."""
    for index, term in enumerate(shape.prefix):
        if term:
            yield ArrayShape((*[TRUE] * index, negated(term)), least=index + 1)
    if shape.rest == FALSE:
        yield ArrayShape(least=len(shape.prefix) + 1)
    elif shape.rest:
        yield ArrayShape(contains=(Contains(negated(shape.rest), start=len(shape.prefix)),))
    if shape.least:
        yield ArrayShape(most=shape.least - 1)
    if shape.most is not None:
        yield ArrayShape(least=shape.most + 1)
    for term, least, most, _ in shape.contains:
        if least:
            yield ArrayShape(rest=negated(term)) if least == 1 else ArrayShape(contains=(Contains(term, 0, least - 1),))
        if most is not None:
            yield ArrayShape(contains=(Contains(term, most + 1),))
    if shape.unique:
        yield ArrayShape(least=2, repeats=shape.unique)
