from fractions import Fraction

import pytest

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
