"""The spellings of the numbers in a `NumberSpec`.

A spelling must be valid twice: as the exact decimal that it is, and as what `json.loads` makes of it.
0.99999999999999999999 is below 1, but it is read as 1.0, so an exclusive maximum of 1 becomes, for spellings with a
point, an inclusive one of 0.9999999999999999. Integers are read exactly, and keep their own bounds.
"""

import decimal
import math
import sys
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from mask_service._automata import Automaton, Expression, choice, embed, literal, repeat, sequence
from mask_service.automata import digits
from mask_service.automata.budget import constant
from mask_service.automata.counted import NOTHING, Counted, memory_of
from mask_service.automata.digits import DIGITS, ZERO_FRACTION, ZEROS, digit, optional
from mask_service.automata.memo import memoised
from mask_service.automata.number_spec import Exact, NumberSpec
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

MAX_LENGTH = 100
"""Characters in a number, unless its bounds or its step need more."""
EXACT_DIGITS = 15
"""Decimals of this many significant digits stay distinct as floats."""

_SPARE_LENGTH = 25
_MOST_STEP_DIGITS = 400
_MOST_LISTED = 10_000
_UPWARD = decimal.Context(prec=60, rounding=decimal.ROUND_CEILING, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_ZERO, _INFINITY = Decimal(0), Decimal("Infinity")
_SMALLEST, _LARGEST = Decimal(repr(math.ulp(0))), Decimal(repr(sys.float_info.max))
_SMALLEST_EXACT = Decimal("1e-307")  # Smaller floats hold fewer digits.
_MINUS = literal("-")
_SIGN = optional(_MINUS)


class _Interval(NamedTuple):
    """Both ends are included, and may be infinite."""

    low: Decimal
    high: Decimal

    def negated(self) -> "_Interval":
        return _Interval(self.high.copy_negate(), self.low.copy_negate())

    def within(self, low: Decimal, high: Decimal) -> "_Interval":
        return _Interval(max(self.low, low), min(self.high, high))


def _least(bound: Exact | None, is_open: bool) -> tuple[Decimal, Decimal]:
    """The least spelling without a point, and the least with one, that is above a lower bound however both are read.

    `json.loads` reads the bound as a float, or exactly if the schema spells it as an integer.
    """
    if bound is None:
        return -_INFINITY, -_INFINITY
    numerator, denominator = bound.as_integer_ratio()
    exact = _UPWARD.divide(Decimal(numerator), Decimal(denominator))
    if denominator == 1 and not is_open and abs(numerator) <= 2**53:
        return exact, exact
    rounded = float(exact)
    if math.isinf(rounded):
        return (_INFINITY, _INFINITY) if rounded > 0 else (exact.next_plus(_UPWARD), -_INFINITY)
    strictest = max(exact, Decimal.from_float(rounded))
    whole = _UPWARD.create_decimal(math.floor(strictest) + 1 if is_open else math.ceil(strictest))
    if is_open or (denominator == 1 and rounded < numerator):
        return whole, Decimal(repr(math.nextafter(rounded, math.inf)))
    return whole, exact


def _spans(spec: NumberSpec) -> tuple[_Interval, _Interval]:
    """The values of the spellings without a point or exponent, and of those with one."""
    lows = _least(spec.low, spec.low_open)
    highs = _least(None if spec.high is None else -spec.high, spec.high_open)
    return _Interval(lows[0], highs[0].copy_negate()), _Interval(lows[1], highs[1].copy_negate())


def _decimal_step(step: Exact) -> tuple[int, int]:
    """(units, places) such that a decimal is a multiple of `step` just if it is one of `units / 10**places`."""
    if max(step.numerator, step.denominator) > 10**_MOST_STEP_DIGITS:
        raise GuideTooLarge(f"multipleOf may have at most {_MOST_STEP_DIGITS} digits on either side of the point")
    denominator, places = math.gcd(step.denominator, 10 ** step.denominator.bit_length()), 0
    while 10**places % denominator:
        places += 1
    return step.numerator * 10**places // denominator, places


def _max_length(floats: _Interval, step: Exact | None) -> int:
    nearest = max(floats.low, floats.high.copy_negate(), _ZERO)
    farthest = max(floats.high, floats.low.copy_negate())
    needed = max(nearest.adjusted(), -farthest.adjusted() if nearest else 0)
    if step is not None and step != 1:
        units, places = _decimal_step(step)
        needed = max(needed, len(str(units)) + places)
    return max(MAX_LENGTH, needed + _SPARE_LENGTH)


def _reachable(high: Decimal, max_length: int) -> Decimal | None:
    """None for a bound that no spelling is long enough to pass."""
    return None if high.is_infinite() or (high and high.adjusted() >= max_length) else high


def _integers(span: _Interval, least: int, max_length: int) -> Expression:
    low = max(span.low, Decimal(least))
    if low > span.high or low.is_infinite():
        return choice(())
    high = _reachable(span.high, max_length)
    return digits.integers(math.ceil(low), None if high is None else math.floor(high))


def _floats(span: _Interval, max_length: int, exponents: bool) -> Expression:
    """Unsigned spellings with a point or an exponent."""
    low, high = span.within(_ZERO, _LARGEST)
    if low > high:
        return choice(())
    plain = digits.decimals(low, _reachable(high, max_length), max_length)
    return choice((plain, _with_exponent(max(low, _SMALLEST), high))) if exponents and high >= _SMALLEST else plain


def _with_exponent(low: Decimal, high: Decimal) -> Expression:
    # A model that writes 8.5 where 0 to 1 is wanted must be stopped at the 8, not led on to 8.5e-05. So exponents are
    # offered only if 1 to 10 is in range anyway, or if `json.dumps` would write every value with one.
    if low == _SMALLEST and high == _LARGEST:
        return _any_exponent()
    if low <= 1 and high >= 10:
        return digits.decades(min(low.adjusted() + 1, -4), max(high.adjusted() - 1, 15))
    if low.adjusted() > 15 or high.adjusted() < -4:
        return digits.scientific(low, high)
    return choice(())


@constant
def _any_exponent() -> Expression:
    """Every float above zero. With at most MAX_LENGTH digits, an exponent below 100 cannot leave their range."""
    mantissa = choice((digits.integers(1, None), digits.decimals(_SMALLEST, None, MAX_LENGTH)))
    exponent = sequence((choice(map(literal, "eE")), optional(choice(map(literal, "+-"))), repeat(digit(), 1, 2)))
    extremes = (literal("5e-324"), digits.decades(-323, 307), digits.scientific(Decimal("1e308"), _LARGEST))
    return embed(choice((sequence((mantissa, exponent)), *extremes)).compile(10_000))


@constant
def _exact_spellings(canonical: bool) -> Automaton:
    """Integers, and decimals that a float holds without loss."""
    options = [DIGITS]
    for before in range(EXACT_DIGITS + 1):
        start = [repeat(digit(), before - 1, before - 1), literal(".")] if before else [literal("0."), ZEROS]
        if before:
            start.insert(0, digit(1, 9))
        if before < EXACT_DIGITS:
            significant = (repeat(digit(), 0, EXACT_DIGITS - before - 1), digit(1, 9))
            options.append(sequence((*start, *significant, literal("") if canonical else ZEROS)))
        if not canonical:
            options.append(sequence((*start, ZEROS)))
    return sequence((_SIGN, choice(options))).compile(10_000)


def _spellings_of(values: Iterable[Decimal]) -> Expression:
    """Every spelling without an exponent of these values."""
    wholes, fractions = [], []
    for value in values:
        whole, _, fraction = format(value, "f").partition(".")
        if fraction := fraction.rstrip("0"):
            fractions.append(f"{whole}.{fraction}")
        else:
            wholes += [whole] if value else ["0", "-0"]
    whole_words, fraction_words = (embed(Automaton.from_words(words)) for words in (wholes, fractions))
    return choice((sequence((whole_words, optional(ZERO_FRACTION))), sequence((fraction_words, ZEROS))))


def _lookalikes(excluded: Iterable[Exact], max_length: int) -> Iterable[Decimal]:
    """The values, and the integers and short decimals that are read as equal to them."""
    context = decimal.Context(prec=max_length, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    for value in excluded:
        exact = context.divide(Decimal(value.numerator), Decimal(value.denominator))
        rounded = float(exact)
        for lookalike in (exact, Decimal(repr(rounded)), Decimal(int(rounded)) if rounded.is_integer() else exact):
            if lookalike.is_finite() and abs(lookalike.adjusted()) <= max_length:
                yield lookalike


def _multiples_of(step: Exact, spec: NumberSpec, max_states: int) -> Expression:
    units, places = _decimal_step(step)
    if spec.low is not None and spec.high is not None and len(str(units).rstrip("0")) > 3:
        step = Fraction(units, 10**places)
        first, last = -(-spec.low // step), spec.high // step
        if last - first < _MOST_LISTED and max(-first, last) < 10**_MOST_STEP_DIGITS:
            return _spellings_of(Decimal(f"{count * units}e-{places}") for count in range(first, last + 1))
    return sequence((_SIGN, digits.multiples(units, places, max_states)))


@memoised(memory_of)
def number_automaton(spec: NumberSpec, limits: Limits) -> Counted:
    """JSON numbers that satisfy the spec both as exact decimals and as `json.loads` reads them."""
    max_states, step = limits.max_automaton_states, spec.step()
    wholes, floats = _spans(spec)
    if wholes.low == _INFINITY or wholes.high == -_INFINITY:
        return Counted(NOTHING)
    max_length = _max_length(floats, step)
    units, places = (1, 0) if step is None or step == 1 else _decimal_step(step)
    # Rounding must not carry a value onto an excluded one, onto a multiple, or off one.
    exact = bool(spec.canonical or spec.non_multiples or spec.excluded or (places and units > 1))

    signs = [_integers(wholes, 0, max_length)], [_integers(wholes.negated(), 1, max_length)]
    if step is None or places:
        exponents = step is None and not exact
        for options, span in zip(signs, (floats, floats.negated()), strict=True):
            if exact and max_length > MAX_LENGTH:
                span = span.within(_SMALLEST_EXACT, _LARGEST)
            elif options is signs[1] and span.high <= 0:
                continue  # A minus sign would lead only to -0.0.
            options.append(_floats(span, max_length, exponents))
    automaton = choice((choice(signs[0]), sequence((_MINUS, choice(signs[1]))))).compile(max_states)

    if exact:
        automaton = automaton.intersect(_exact_spellings(spec.canonical), max_states)
    if step is not None and step != 1:
        automaton = automaton.intersect(_multiples_of(step, spec, max_states).compile(max_states), max_states)
    for multiple in spec.non_multiples:
        automaton = automaton.subtract(_multiples_of(multiple, spec, max_states).compile(max_states), max_states)
    if spec.excluded:
        excluded = _spellings_of(_lookalikes(spec.excluded, max_length))
        automaton = automaton.subtract(excluded.compile(max_states), max_states)

    longest = automaton.length_range()[1]
    if longest is not None and longest <= max_length:
        return Counted(automaton)
    return Counted(automaton, 0, max_length) if automaton.has_length(0, max_length) else Counted(NOTHING)
