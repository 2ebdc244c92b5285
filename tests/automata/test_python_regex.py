import re
import sys
from random import Random

import interegular
import pytest
import regex

from automata.sampling import random_regex, sample_words, states_of, texts
from gen_client.guides.fsm import fsm_message
from mask_service.automata import Automaton, python_regex
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

LIMITS = Limits()
STATES = LIMITS.max_automaton_states
ASSERTIONS = ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?=", "(?!", "(?<=", "(?<!", "(?m:", "(?s:", "(?a:", "(?i:"]
EVERY_CHARACTER = "".join(chr(c) for c in range(sys.maxunicode + 1) if not 0xD800 <= c <= 0xDFFF)


def unrolled(counted):
    return counted.automaton.with_lengths(counted.min_length, counted.max_length, STATES)


def matched_characters(pattern):
    (_, edges), _ = states_of(python_regex(pattern, LIMITS).automaton)
    return "".join(chr(c) for first, last, _ in edges for c in range(first, last + 1))


@pytest.mark.parametrize("seed", range(6))
def test_random_patterns_agree_with_re(seed):
    random, candidates, inhabited = Random(seed), texts("aé \n", 4), 0
    for _ in range(300):
        pattern = random.choice(["", "", "(?m)", "(?s)", "(?a)"])
        pattern += random_regex(random, ["a", "A", "É", " ", r"\n", ".", r"\w", r"\W", "[^a]", ".*"], ASSERTIONS)
        try:
            expected = re.compile(pattern)
        except re.error:
            with pytest.raises(GuideError, match="look-behind"):
                python_regex(pattern, LIMITS)
            continue
        counted = python_regex(pattern, LIMITS)
        accepted = list(filter(counted.accepts, candidates))
        assert accepted == list(filter(expected.fullmatch, candidates)), pattern
        inhabited += bool(accepted)
    assert inhabited > 150


def test_nested_counts_agree_with_re():
    random, candidates = Random(0), texts("ab", 9)
    for _ in range(150):
        pattern = random_regex(
            random, ["a", "b", "[ab]", "a{1,3}", "[ab]{2,4}"], counts=["{0,3}", "{2,4}", "{3,}"], depth=2
        )
        counted, expected = python_regex(pattern, LIMITS), re.compile(pattern)
        assert list(filter(counted.accepts, candidates)) == list(filter(expected.fullmatch, candidates)), pattern


@pytest.mark.parametrize(
    "pattern", [r"\w", r"\D", r"\s", r"(?a)\W", r"(?i)\W", r"(?i)[^\da-z]", "(?i)[Ā-ῼ]", "(?ai)[Z-é]"]
)
def test_classes_agree_with_re_on_every_character(pattern):
    assert matched_characters(pattern) == "".join(re.findall(pattern, EVERY_CHARACTER))


@pytest.mark.parametrize("pattern", [r"\p{Lu}", r"\pN", r"[\p{Script=Greek}\p{Sc}]", r"[^\P{Han}]", r"\p{^Assigned}"])
def test_properties_agree_with_the_regex_library(pattern):
    assert matched_characters(pattern) == "".join(regex.findall(pattern, EVERY_CHARACTER))


def test_case_is_ignored_as_re_ignores_it():
    cased = "".join(c for c in EVERY_CHARACTER[:0x20000] if c.lower() != c or c.upper() != c)
    for character in cased:
        pattern = f"(?i){character}"
        assert matched_characters(pattern) == "".join(re.findall(pattern, cased)), hex(ord(character))


@pytest.mark.parametrize(
    "pattern",
    [
        "(?x) a b +  # comment \n [ #] \\  c{2} ",
        "ab(?#comment \\))*c",
        r"[]a-][^]a][\]\-\b][--0]",
        r"a{}b{,}c{,2}d{2,}e{1, 2}{",
        r"\0\07\101\x41\u00e9\U0001F600\N{EM DASH}[\1\a]",
        r"(?P<year>\d{4})-(?i:[a-f](?-i:x))",
        r"(?a)\w(?u:\w)\b",
        r"(?=.*\d)(?=.*[a-z])(?!.*  ).{4,8}",
        r"((?!ab).)*(?<!a)(?<=\b.)",
        "(?m)^a$\n^b$\n?",
    ],
)
def test_samples_and_their_mutations_agree_with_re(pattern):
    random, counted = Random(0), python_regex(pattern, LIMITS)
    words = sample_words(counted, random, 200)
    assert words
    for word in words:
        at = random.randrange(len(word))
        for text in (word, word[:at] + word[at + 1 :], word[:at] + random.choice(words)[at:], word.swapcase()):
            assert counted.accepts(text) == bool(re.fullmatch(pattern, text)), text


def from_message(message):
    states = [(state.accepting, [(e.first, e.last, e.target) for e in state.edges]) for state in message.states]
    return Automaton.from_edges(states, STATES)


def test_interegular_builds_the_same_automata():
    random = Random(0)
    for _ in range(150):
        pattern = random_regex(random, ["a", "b", "é", "[a-f]", "[^ab]", ".", "[0-9x]"], depth=2)
        fsm = interegular.parse_pattern(pattern).to_fsm()
        assert from_message(fsm_message(fsm)) == unrolled(python_regex(pattern, LIMITS)), pattern


def test_an_fsm_may_name_its_states_freely():
    alphabet = interegular.fsm.Alphabet({"a": 0, "b": 1})
    moves = {"out": {0: "in"}, "in": {1: "out"}}
    fsm = interegular.FSM(alphabet, states={"in", "out", "far"}, initial="out", finals={"in"}, map=moves)
    assert from_message(fsm_message(fsm)) == python_regex("a(ba)*", LIMITS).automaton
    with pytest.raises(GuideError, match="to_fsm"):
        fsm_message(interegular.parse_pattern("a"))


@pytest.mark.parametrize(
    ("pattern", "states", "least", "most"),
    [
        (".{1,255}", 1, 1, 255),
        ("^id-[a-z]{3,100000}$", 4, 6, 100_003),
        ("(ab|cd){2,}x", 4, 5, None),
        (r"\w{64}", 1, 64, 64),
    ],
)
def test_a_single_count_becomes_lengths(pattern, states, least, most):
    counted = python_regex(pattern, LIMITS)
    assert (counted.automaton.state_count, counted.min_length, counted.max_length) == (states, least, most)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "position 3 .*back-references"),
        ("(?P<x>a)(?P=x)", "position 8 .*back-references"),
        ("(a)?(?(1)b|c)", "position 4 .*conditional"),
        ("x(?>a)", "position 1 .*atomic"),
        ("xa*+", "position 2 .*possessive"),
        ("a(?R)?", "position 1 .*recursive"),
        ("a(b", "position 1 .*never closed"),
        ("a[b", "position 1 .*never closed"),
        ("a)", "position 1 .*no group"),
        ("a**", "position 2 .*nothing to repeat"),
        ("[az-a]", "position 2 .*backwards"),
        ("a{3,2}", "minimum is above"),
        (r"\p{Klingon}", "unknown Unicode property"),
        (r"\q", "unknown escape"),
        ("a(?i)", "at its start"),
        ("(?<name>a)", r"\(\?P<name>"),
    ],
)
def test_refusals_name_the_construct_and_its_place(pattern, message):
    with pytest.raises(GuideError, match=message):
        python_regex(pattern, LIMITS)


@pytest.mark.parametrize(
    "pattern",
    [
        "[ab]*a[ab]{30}",
        "((a{1000}b){1000}c){1000}",
        "(" * 5000 + ")" * 5000,
        "a" * 10_001,
        "a{" + "9" * 5000 + "}",
        "(?=.*a.{9})(?=.*b.{9})" * 200,
        "(?i)" + "[\0-\uffff]" * 1900,
    ],
    ids=range(7),
)
def test_oversized_patterns_are_refused(pattern):
    with pytest.raises(GuideTooLarge):
        python_regex(pattern, Limits(max_automaton_states=5000, max_regex_length=10_000))


def test_a_count_is_unrolled_if_its_star_is_too_large():
    assert python_regex("[ab]{0,2}a[ab]{20}", LIMITS).automaton.state_count < 100


def test_nested_ranges_of_counts_stay_small():
    counted = python_regex(r"(\w{1,20} ?){1,20}", LIMITS)
    assert counted.accepts("é" * 400) and not counted.accepts("é" * 401)
