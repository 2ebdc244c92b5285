import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from random import Random

import pytest

from automata.sampling import sample_words
from mask_service.automata import NumberSpec, number_automaton, number_is_empty, number_matches
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

LIMITS = Limits()
ONE = (Fraction(1),)
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
ORDINARY = ["0", "0", "1", "7", "10", "99", "100", "255", "0.1", "0.105", "0.5", "1.25", "9.99", "65535", "1e-7"]
EXTREME = ["9007199254740993", "9223372036854775807", "1e23", "1e150", "1.7976931348623157e308", "1e400", "5e-324"]
EXTREME += ["1e-400", "2.5e-200", "0.99999999999999999999", "0.30000000000000004", "123456789.123456789123"]
STEPS = ["1", "1", "2", "3", "10", "700", "0.5", "0.25", "0.01", "1e-8", "1.5", "0.07"]


def random_spec(random, magnitudes):
    def value():
        return Fraction(random.choice(magnitudes)) * random.choice([1, 1, -1])

    def some(draw, chance):
        return tuple(draw() for _ in range(2) if random.random() < chance)

    low, high = sorted((value(), value()))
    return NumberSpec(
        low if random.random() < 0.7 else None,
        random.random() < 0.4,
        high if random.random() < 0.7 else None,
        random.random() < 0.4,
        multiples=some(lambda: Fraction(random.choice(STEPS)), 0.2),
        non_multiples=some(lambda: Fraction(random.choice(STEPS)), 0.08),
        excluded=some(value, 0.1),
        canonical=random.random() < 0.15,
    )


def readings(value):
    """What json.loads can make of this number in a schema."""
    return [float(Decimal(value.numerator) / value.denominator), *([int(value)] if value.denominator == 1 else [])]


def assert_valid(spec, word):
    assert JSON_NUMBER.fullmatch(word)
    exact, read = Fraction(word), json.loads(word)
    assert number_matches(spec, exact)
    assert isinstance(read, int) or (math.isfinite(read) and bool(read) == bool(exact))
    for bound in readings(spec.low) if spec.low is not None else ():
        assert read > bound if spec.low_open else read >= bound
    for bound in readings(spec.high) if spec.high is not None else ():
        assert read < bound if spec.high_open else read <= bound
    assert all(read not in readings(value) for value in spec.excluded)
    shortest = Fraction(repr(read))
    assert number_matches(NumberSpec(multiples=spec.multiples, non_multiples=spec.non_multiples), shortest)


@pytest.mark.parametrize("seed", range(4))
def test_every_word_is_valid_exactly_and_as_json_loads_reads_it(seed):
    random, checked = Random(seed), 0
    for _ in range(150):
        spec = random_spec(random, ORDINARY + EXTREME)
        try:
            counted = number_automaton(spec, LIMITS)
        except GuideTooLarge:
            assert spec.multiples or spec.non_multiples
            continue
        words = set(sample_words(counted, random, 40))
        for word in words:
            try:
                assert_valid(spec, word)
            except AssertionError as error:
                raise AssertionError(f"{word} in {spec}") from error
        assert not spec.canonical or len(set(map(json.loads, words))) == len(words)
        assert not (words and number_is_empty(spec))
        checked += len(words)
    assert checked > 2000


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_values_are_accepted_just_if_they_match(seed):
    random = Random(seed)
    values = {
        sign * (Decimal(value) + Decimal(offset))
        for value in ORDINARY + STEPS
        for offset in ("0", "1", "-1", "0.001", "-0.001", "0.25", "2100")
        for sign in (1, -1)
    }
    words = [format(value.normalize() + 0, "f") for value in sorted(values)]
    for _ in range(100):
        spec = random_spec(random, ORDINARY)
        if len(spec.multiples) + len(spec.non_multiples) > 1:
            spec = NumberSpec(spec.low, spec.low_open, spec.high, spec.high_open, ONE, spec.non_multiples[:1])
        counted = number_automaton(spec, LIMITS)
        assert list(filter(counted.accepts, words)) == [w for w in words if number_matches(spec, Fraction(w))], spec


def test_what_json_dumps_writes_is_accepted():
    random = Random(0)
    floats = [random.uniform(1, 10) * 10.0 ** random.randint(-30, 30) for _ in range(300)]
    floats += [5e-324, 1e-5, 1.5e300, 1.7976931348623157e308, 2.0, 0.1 + 0.2]
    for spec in (NumberSpec(), NumberSpec(low=Fraction(0), low_open=True)):
        assert all(number_automaton(spec, LIMITS).accepts(json.dumps(value)) for value in floats)
    assert all(number_automaton(NumberSpec(high=Fraction(0)), LIMITS).accepts(json.dumps(-value)) for value in floats)


@pytest.mark.parametrize(
    ("spec", "accepted", "rejected"),
    [
        (NumberSpec(), "0 -0.0 1E5 12.5e-3", "01 +1 1. .5 1e 1e309 1e-400 NaN " + "1" * 101),
        (NumberSpec(Fraction(6)), "6 6.0 6.25 12.5", "5.75 -6.5"),
        (NumberSpec(Fraction(0), True, Fraction(1), True), "0.5 0.999999", "0.99999999999999999999 1.0 0.0 1e-999"),
        (NumberSpec(Fraction(0), high=Fraction(1)), "0 1 1.00 0.00001", "8.5e-05 -0.0"),
        (NumberSpec(Fraction(-90), high=Fraction(90)), "-90.0 1e-05", "90.00000000000000000001 1e+16"),
        (NumberSpec(Fraction("1e-9"), high=Fraction("2.5e-7")), "1e-09 2.5e-07 0.0000001", "2.6e-07 9e-10"),
        (NumberSpec(Fraction("1e200")), "2e+200 2" + "0" * 200, "9e+199"),
        (NumberSpec(high=Fraction(2**63 - 1), multiples=ONE), f"{2**63 - 1}", f"{2**63} 1.0 1e2 -0"),
        (NumberSpec(non_multiples=ONE), "1.5 1.50", "1 1.0 0.99999999999999999999 15e-1"),
        (NumberSpec(multiples=(Fraction("0.01"),)), "19.99 0.1 3 0.070", "0.015"),
        (NumberSpec(multiples=(Fraction(10**30),)), f"0 {10**31}", f"{10**29}"),
        (NumberSpec(Fraction(0), False, Fraction(1), False, (Fraction("0.123456789"),)), "0.246913578", "0.2"),
        (NumberSpec(excluded=(Fraction(0), Fraction("0.1"))), "0.11", "0 -0.0 0.10 0.10000000000000000001"),
        (NumberSpec(canonical=True), "0 2 -2.5", "-0 2.0 2.50 1e2 0.10000000000000001"),
    ],
)
def test_spellings(spec, accepted, rejected):
    assert list(filter(number_automaton(spec, LIMITS).accepts, f"{accepted} {rejected}".split())) == accepted.split()


def test_powers_of_ten_stay_small():
    for step in ("1e-8", "1e8"):
        assert number_automaton(NumberSpec(multiples=(Fraction(step),)), LIMITS).automaton.state_count < 20


def test_a_step_of_many_digits_is_refused():
    with pytest.raises(GuideTooLarge, match="multipleOf"):
        number_automaton(NumberSpec(multiples=(Fraction(123456789),)), LIMITS)


@pytest.mark.parametrize(
    ("spec", "is_empty"),
    [
        (NumberSpec(Fraction(2), high=Fraction(1)), True),
        (NumberSpec(Fraction(1), True, Fraction(1)), True),
        (NumberSpec(Fraction(1), False, Fraction(1), excluded=ONE), True),
        (NumberSpec(Fraction(1), True, Fraction(2), True, ONE), True),
        (NumberSpec(multiples=(Fraction(2), Fraction(3)), non_multiples=(Fraction(6),)), True),
        (NumberSpec(multiples=(Fraction("0.5"),), non_multiples=ONE), False),
        (NumberSpec(Fraction(0), True, Fraction("1e-999"), True), False),
    ],
)
def test_emptiness(spec, is_empty):
    assert number_is_empty(spec) == is_empty
