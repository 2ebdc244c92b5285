"""Expressions for the decimal spellings of unsigned numbers. Every range includes both its ends."""

import functools
import math
from decimal import Decimal

from mask_service._automata import Automaton, Expression, characters, choice, embed, literal, repeat, sequence
from mask_service.automata.budget import constant, unpaid
from maskwire_proto.digit_ranges import digit_ranges
from maskwire_proto.errors import GuideTooLarge

_ZERO = ord("0")


@constant
def digit(first: int = 0, last: int = 9) -> Expression:
    return characters([(_ZERO + first, _ZERO + last)])


def optional(*parts: Expression) -> Expression:
    return repeat(sequence(parts), 0, 1)


DIGITS = repeat(digit(), 0, None)
ZEROS = repeat(digit(0, 0), 0, None)
ANY_FRACTION = sequence((literal("."), repeat(digit(), 1, None)))
ZERO_FRACTION = sequence((literal("."), repeat(digit(0, 0), 1, None)))
_NONZERO_FRACTION = sequence((literal("."), ZEROS, digit(1, 9), DIGITS))
_MAX_STATES = 10_000
_BELOW_TEN = Decimal("9." + "9" * 16)


def integers(low: int, high: int | None) -> Expression:
    return choice(
        sequence((literal(prefix), digit(first, last), repeat(digit(), least, most)))
        for prefix, first, last, least, most in digit_ranges(low, high)
    )


def _fraction_at_least(digits: str, max_length: int) -> Expression:
    if not digits:
        return ANY_FRACTION
    if digits.startswith("0" * max_length):  # Any fraction that fits, other than zero, is larger.
        return _NONZERO_FRACTION
    starts = [literal("." + digits)]
    for place, bound in enumerate(map(int, digits)):
        if bound < 9:
            starts.append(sequence((literal("." + digits[:place]), digit(bound + 1, 9))))
    return sequence((choice(starts), DIGITS))


def _fraction_at_most(digits: str, max_length: int) -> Expression:
    if not digits or digits.startswith("0" * max_length):
        return ZERO_FRACTION
    options, starts = [sequence((literal("." + digits), ZEROS))], []
    for place, bound in enumerate(map(int, digits)):
        prefix = literal("." + digits[:place])
        if place:
            options.append(prefix)
        if bound:
            starts.append(sequence((prefix, digit(0, bound - 1))))
    return choice([*options, sequence((choice(starts), DIGITS))])


def _split(number: Decimal) -> tuple[int, str]:
    whole, _, fraction = format(number, "f").partition(".")
    return int(whole), fraction.rstrip("0")


def decimals(low: Decimal, high: Decimal | None, max_length: int) -> Expression:
    """Spellings with a decimal point. Those longer than `max_length` may lie outside the range."""
    first, low_digits = _split(low)
    above = _fraction_at_least(low_digits, max_length)
    options, last = [], None
    if high is not None:
        last, high_digits = _split(high)
        below = _fraction_at_most(high_digits, max_length)
        if first == last:
            both = above.compile(_MAX_STATES).intersect(below.compile(_MAX_STATES), _MAX_STATES)
            return sequence((literal(str(first)), embed(both)))
        options.append(sequence((literal(str(last)), below)))
        last -= 1
    if low_digits:
        options.append(sequence((literal(str(first)), above)))
        first += 1
    return choice([*options, sequence((integers(first, last), ANY_FRACTION))])


def _exponents(first: int, last: int) -> Expression:
    """Those of the range that `json.dumps` writes: below -4 or above 15."""
    leading_zero = optional(literal("0"))
    negative = sequence((literal("-"), leading_zero, integers(max(5, -last), -first)))
    positive = sequence((optional(literal("+")), integers(max(16, first), last)))
    return sequence((choice(map(literal, "eE")), choice((negative, positive))))


@functools.lru_cache(maxsize=64)
@unpaid
def decades(first: int, last: int) -> Expression:
    """Spellings such as 1.5e-07 whose exponent is `first` to `last`."""
    return embed(sequence((digit(1, 9), optional(ANY_FRACTION), _exponents(first, last))).compile(_MAX_STATES))


def scientific(low: Decimal, high: Decimal) -> Expression:
    """The same for any range above zero."""
    first, last = low.adjusted(), high.adjusted()
    options = [decades(first + 1, last - 1)]
    for exponent in sorted({first, last}):
        least = _mantissa(low) if exponent == first else Decimal(1)
        most = _mantissa(high) if exponent == last else max(least, _BELOW_TEN)
        mantissas = choice((integers(math.ceil(least), int(most)), decimals(least, most, _MAX_STATES)))
        options.append(sequence((mantissas, _exponents(exponent, exponent))))
    return choice(options)


def _mantissa(number: Decimal) -> Decimal:
    digits = number.as_tuple().digits
    return Decimal((0, digits, 1 - len(digits)))


def multiples(units: int, places: int, max_states: int) -> Expression:
    """Digits, with or without a point, whose value is a multiple of `units / 10**places`.

    A state is the remainder of the digits so far, and how many of them follow the point.
    """
    zeros = 0
    while units % 10 == 0 and not places:
        units, zeros = units // 10, zeros + 1
    layers = places + 2  # Before the point, just after it, and after each of the places.
    if units * layers > max_states:
        raise GuideTooLarge(
            f"multipleOf needs an automaton of more than {max_states} states; "
            "use one with fewer significant digits, or give a minimum and a maximum"
        )
    states: list[tuple[bool, list[tuple[int, int, int]]]] = []
    for layer in range(layers if places else 1):
        place = max(layer - 1, 0)
        for remainder in range(units):
            accepting = layer != 1 and remainder * pow(10, places - place, units) % units == 0
            if layer == layers - 1:
                edges = [(_ZERO, _ZERO, len(states))]
            else:
                base = (layer + 1) * units if layer else 0
                edges = [(_ZERO + value, _ZERO + value, base + (remainder * 10 + value) % units) for value in range(10)]
            if layer == 0 and places:
                edges.append((ord("."), ord("."), units + remainder))
            states.append((accepting, edges))
    divisible = embed(Automaton.from_edges(states, max_states))
    if places:
        return divisible
    return sequence((choice((literal("0"), sequence((divisible, literal("0" * zeros))))), optional(ZERO_FRACTION)))
