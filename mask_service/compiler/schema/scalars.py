"""Intersection, union and complement of the shapes of numbers and of strings."""

from collections.abc import Iterable, Iterator

from mask_service.automata import ANYTHING, Counted, NumberSpec, number_is_empty, number_matches
from mask_service.automata.counted import tighter
from mask_service.automata.number_spec import Exact
from mask_service.compiler.schema.shapes import NumberShape, StringShape


def _union(first: tuple[Exact, ...], second: tuple[Exact, ...]) -> tuple[Exact, ...]:
    return tuple(sorted({*first, *second})) if first and second else first or second


def meet_numbers(first: NumberShape, second: NumberShape) -> NumberShape | None:
    a, b = first.spec, second.spec
    lows = [(side.low, side.low_open) for side in (a, b) if side.low is not None]
    highs = [(side.high, not side.high_open) for side in (a, b) if side.high is not None]
    low, is_open = max(lows) if lows else (None, False)
    high, is_closed = min(highs) if highs else (None, True)
    spec = NumberSpec(
        low,
        is_open,
        high,
        not is_closed,
        _union(a.multiples, b.multiples),
        _union(a.non_multiples, b.non_multiples),
        _union(a.excluded, b.excluded),
    )
    if first.values is None and second.values is None:
        return None if number_is_empty(spec) else NumberShape(spec)
    if first.values is not None and second.values is not None:
        values = first.values & second.values
    else:
        listed, other = (first.values, b) if second.values is None else (second.values, a)
        values = frozenset(value for value in listed or () if number_matches(other, value))
    return NumberShape(spec, values, first.has_point or second.has_point) if values else None


def outside_number(shape: NumberShape) -> Iterator[NumberShape]:
    """Of a shape that one subschema's keywords give."""
    spec = shape.spec
    if shape.values is not None:
        yield NumberShape(NumberSpec(excluded=tuple(sorted(shape.values))))
    if spec.low is not None:
        yield NumberShape(NumberSpec(high=spec.low, high_open=not spec.low_open))
    if spec.high is not None:
        yield NumberShape(NumberSpec(low=spec.high, low_open=not spec.high_open))
    for multiple in spec.multiples:
        yield NumberShape(NumberSpec(non_multiples=(multiple,)))


def join_numbers(shapes: Iterable[NumberShape]) -> tuple[NumberShape, ...]:
    ranges: dict[NumberShape, None] = {}
    listed: dict[tuple[tuple[Exact, ...], bool], set[Exact]] = {}
    for shape in shapes:
        if shape.values is None:
            ranges[shape] = None
        else:
            listed.setdefault((shape.spec.multiples, shape.has_point), set()).update(shape.values)
    merged = (NumberShape(NumberSpec(multiples=key[0]), frozenset(values), key[1]) for key, values in listed.items())
    return (*ranges, *merged)


def meet_strings(first: StringShape, second: StringShape, max_states: int) -> StringShape | None:
    formats = first.formats | second.formats
    if any((name, not holds) in formats for name, holds in formats):
        return None
    if second.values is not None:
        first, second = second, first
    patterns = tuple(dict.fromkeys(first.patterns + second.patterns))
    if first.values is not None:
        if second.values is not None:
            values = first.values & second.values
        else:
            values = first.values - second.excluded
            if second.least or second.most is not None:
                values = frozenset(filter(Counted(ANYTHING, second.least, second.most).accepts, values))
        for pattern in patterns:
            values = frozenset(value for value in values if pattern.sure.accepts(value) or pattern.may_accept(value))
        disputed = tuple(pattern for pattern in patterns if not all(map(pattern.sure.accepts, values)))
        return StringShape(values=values, formats=formats, patterns=disputed) if values else None
    least, most = max(first.least, second.least), tighter(first.most, second.most)
    shape = StringShape(least, most, first.excluded | second.excluded, None, formats, patterns)
    if shape in (first, second):
        return shape  # It is no emptier than it was, and a large pattern's automaton need not be built.
    is_empty = matching(shape, max_states).is_empty and matching(shape, max_states, surely=False).is_empty
    return None if is_empty else shape


def matching(shape: StringShape, max_states: int, surely: bool = True) -> Counted:
    """The strings of the shape's lengths that surely, or possibly, meet its patterns."""
    language = Counted(ANYTHING, shape.least, shape.most)
    for pattern in shape.patterns:
        language = language.intersect(pattern.sure if surely else pattern.possible, max_states)
    return language


def outside_string(shape: StringShape) -> Iterator[StringShape]:
    """Of a shape that one subschema's keywords give."""
    if shape.values is not None:
        yield StringShape(excluded=shape.values)
    for pattern in shape.patterns:
        yield from (StringShape(patterns=(failure,)) for failure in pattern.failures())
    if shape.least:
        yield StringShape(most=shape.least - 1)
    if shape.most is not None:
        yield StringShape(least=shape.most + 1)
    for name, _ in shape.formats:
        yield StringShape(formats=frozenset([(name, False)]))


def join_strings(shapes: Iterable[StringShape]) -> tuple[StringShape, ...]:
    languages: dict[StringShape, None] = {}
    listed: dict[StringShape, set[str]] = {}
    for shape in shapes:
        if shape.values is None:
            languages[shape] = None
        else:
            listed.setdefault(shape._replace(values=None), set()).update(shape.values)
    return (*languages, *(key._replace(values=frozenset(values)) for key, values in listed.items()))
