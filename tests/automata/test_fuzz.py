"""Scraps of regex syntax, joined at random."""

import contextlib
import re
import warnings

from automata.sampling import sample_words
from mask_service.automata import ecma_pattern, python_regex
from mask_service.compiler import counts
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from support.fuzzing import cases

SCRAPS = [
    *"aabbkZ019 \n\0é😀\ud800()()[][]{}\\\\\\|||*+?.^$-,:#<>=!&",
    *("(?", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?P<n>", "(?<n>", "(?#", "(?i)", "(?x)", "(?a:", "(?-i:", "(?ms)"),
    *("[^", "[a-", "[a-z]", "-]", "{2}", "{1,3}", "{,2}", "{40}", "{0,40}", "{4294967294}", "{99999999999}"),
    *(rf"\{letter}" for letter in "bBAZdDwWsSnxuUNpPck0178"),
    *(r"\x41", r"\u00e9", r"\u{110000}", r"\UFFFFFFFF", r"\uD83D", r"\uDE00", r"\N{DIGIT ONE}", r"\p{Lu}", r"\400"),
]
LIMITS = Limits(max_automaton_states=500)
UNSUPPORTED = "back-references|conditional|atomic|possessive|states"


def compare_with_re(pattern, random):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = re.compile(pattern)
    except (re.error, OverflowError):
        expected = None
    try:
        counted = python_regex(pattern, LIMITS)
    except GuideError as error:
        assert expected is None or re.search(UNSUPPORTED, error.reason), pattern
        return 0
    if expected is None:
        # What we read and `re` does not: properties, and a name given to two groups.
        assert re.search(r"\\[pPz]|\(\?P<.*\(\?P<", pattern, re.DOTALL), pattern
        return 0
    if "{4294967294}" in pattern:  # `re` would take the empty match that many times.
        return 0
    for text in [*sample_words(counted, random, 3), "", "a", "ab", pattern[:8]]:
        if len(text) < 20 and "\ud800" not in text:
            assert counted.accepts(text) == bool(expected.fullmatch(text)), (pattern, text)
    return 1


def test_the_parsers_raise_only_guide_errors_and_agree_with_re():
    runs = compared = 0
    for random in cases(4000):
        pattern = "".join(random.choices(SCRAPS, k=random.randint(1, 7)))
        pattern += ")" * (pattern.count("(") - pattern.count(")"))
        for build in (ecma_pattern, counts.regex):
            with contextlib.suppress(GuideError):
                build(pattern, LIMITS)
        compared += compare_with_re(pattern, random)
        runs += 1
    assert compared > runs // 5
