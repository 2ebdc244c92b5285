import re
from random import Random

import pytest

from automata.sampling import random_regex, texts
from mask_service.automata import ecma_pattern
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

LIMITS = Limits()


@pytest.mark.parametrize("seed", range(4))
def test_random_patterns_agree_with_re_search_where_the_dialects_meet(seed):
    random, candidates = Random(seed), texts("aé \n", 4)
    for _ in range(300):
        atoms = ["a", "é", " ", r"\n", ".", r"\w", r"\W", r"\s", "[^a]", "a{2,3}"]
        pattern = random.choice(["", "^"]) + random_regex(random, atoms, ["^", "$", r"\b", "(?=", "(?!"])
        pattern += random.choice(["", "$"])
        counted, expected = ecma_pattern(pattern, LIMITS), re.compile(pattern.replace("$", r"\Z"), re.ASCII)
        assert list(filter(counted.accepts, candidates)) == list(filter(expected.search, candidates)), pattern


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("", ["", "a"], []),
        ("^on$|^off$", ["on", "off"], ["onoff", "", "on\n"]),
        ("^a|b|c$", ["ax", "xbx", "xc"], ["xa", "cx"]),
        (r"^\d\w$", ["1a"], ["৪a", "1é"]),
        (r"^\s$", ["\ufeff", "\xa0", "\u2003", "\v"], ["\x85", "\x1c", "\u200b"]),
        ("^.$", ["😀", "\x85"], ["\r", "\n", "\u2028"]),
        (r"\Bé\B", ["é"], ["aé"]),
        (r"^\B$", [""], ["a"]),
        (r"^\p{Lu}\P{L}$", ["É1"], ["é1", "Éa"]),
        (r"^\u{1F600}\uD83D\uDE00[\uD83D\uDE00-\uD83D\uDE02]$", ["😀😀😁"], ["😀😀😃"]),
        (r"^\cJ\cj\0\x41[\101\b]$", ["\n\n\0AA", "\n\n\0A\b"], []),
        ("^(?<year>a)(?P<month>b)$", ["ab"], ["a"]),
        ("a[]", [], ["a", "a]"]),
        ("^[^]$", ["\n"], [""]),
        ("(?<=^a+)b(?<!ab|x)", [], ["ab", "b"]),
        ("(?<=^a+)b", ["aab"], ["b", "cab"]),
        (r"^[\w-.]+$", ["a-."], [","]),
        (r"^\-\_\e\xZ\u12\c{a}]$", ["-_exZu12\\c{a}]"], []),
        ("^a{,2}$", ["a{,2}"], ["a"]),
        ("(?i)^k[a-z]$", ["KZ", "\u212aſ"], ["kı"]),
        ("^a(?i)b(?-i:c)$", ["aBc"], ["Abc", "abC"]),
        (r"(?sx) \A a . [b c] \z", ["a\nb"], ["a\n ", "a\nb\n"]),
        ("(?m)^a$", ["b\na\nc"], ["ba"]),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", ["12.50", "-3"], ["", "-.", "1,2"]),
    ],
)
def test_the_dialect(pattern, accepted, rejected):
    counted = ecma_pattern(pattern, LIMITS)
    assert list(filter(counted.accepts, accepted + rejected)) == accepted


@pytest.mark.parametrize("pattern", ["^.{1,100000}$", "[a-z]{1,100000}", "^a.{0,100000}", "a|b|c|d|e|f|g|h|i|j|k|^l"])
def test_counts_and_alternatives_stay_small(pattern):
    assert ecma_pattern(pattern, LIMITS).automaton.state_count <= 3


@pytest.mark.parametrize("pattern", [r"(a)\1", r"(?<x>a)\k<x>"])
def test_back_references_are_refused(pattern):
    with pytest.raises(GuideError, match="back-references"):
        ecma_pattern(pattern, LIMITS)
