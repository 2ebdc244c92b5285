"""Sets of real numbers, as JSON Schema's keywords and their negations describe them."""

import math
from fractions import Fraction
from typing import NamedTuple

Exact = Fraction | int
"""Most bounds are integers, on which a Fraction is many times slower."""
_MOST_CANDIDATES = 1000


class NumberSpec(NamedTuple):
    """An integer is a multiple of 1, and any other number a non-multiple of 1."""

    low: Exact | None = None
    low_open: bool = False
    high: Exact | None = None
    high_open: bool = False
    multiples: tuple[Exact, ...] = ()
    """Positive numbers that each divide the value."""
    non_multiples: tuple[Exact, ...] = ()
    """Positive numbers of which none divides the value."""
    excluded: tuple[Exact, ...] = ()
    canonical: bool = False
    """Each value has one spelling, and no two values round to the same float."""

    def step(self) -> Exact | None:
        """The least common multiple of `multiples`."""
        if len(self.multiples) < 2:
            return self.multiples[0] if self.multiples else None
        numerators, denominators = zip(*(multiple.as_integer_ratio() for multiple in self.multiples), strict=True)
        return Fraction(math.lcm(*numerators), math.gcd(*denominators))


def number_matches(spec: NumberSpec, value: Exact) -> bool:
    return (
        (spec.low is None or (value > spec.low if spec.low_open else value >= spec.low))
        and (spec.high is None or (value < spec.high if spec.high_open else value <= spec.high))
        and all(value % multiple == 0 for multiple in spec.multiples)
        and all(value % multiple != 0 for multiple in spec.non_multiples)
        and value not in spec.excluded
    )


def number_is_empty(spec: NumberSpec) -> bool:
    """True only if no real number satisfies the spec."""
    step = spec.step()
    if step is not None and any(step % multiple == 0 for multiple in spec.non_multiples):
        return True
    if spec.low is None or spec.high is None:
        return False
    if spec.low >= spec.high:
        return not number_matches(spec, spec.low)
    if step is None:
        return False
    first, last = -(-spec.low // step), spec.high // step
    if last - first > _MOST_CANDIDATES:
        return False
    return not any(number_matches(spec, count * step) for count in range(first, last + 1))
