from fractions import Fraction

import pytest

from mask_service.automata.budget import budget_of
from mask_service.automata.memo import CACHE_BYTES, memoised
from mask_service.automata.number_spec import NumberSpec
from mask_service.limits import Limits


@pytest.mark.parametrize(
    ("source", "builds"),
    [
        (("x", 1), 1),
        (("x" * CACHE_BYTES, 1), 2),
        (((frozenset([b"x" * CACHE_BYTES]),), 1), 2),
        (NumberSpec(excluded=(Fraction(1 << 8 * CACHE_BYTES),)), 2),
    ],
    ids=["small", "text", "nested", "numbers"],
)
def test_all_of_a_source_counts_against_the_cache(source, builds):
    built = []
    remembered = memoised(lambda _: 0)(lambda source, limits: built.append(1))
    remembered(source, Limits())
    remembered(source, Limits())
    assert len(built) == builds


def test_a_guide_with_more_parts_than_fit_builds_only_the_excess_again():
    built = []
    remembered = memoised(lambda _: 10_000, max_bytes=100 * 11_200)(lambda source, limits: built.append(source))
    for changed in range(5):
        built.clear()
        with budget_of(1000):
            for part in range(110):
                remembered(f"part {part} of {changed}" if part == 50 else f"part {part}", Limits())
        assert len(built) == 110 if changed == 0 else 10 <= len(built) <= 12
