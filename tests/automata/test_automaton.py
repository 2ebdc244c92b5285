import itertools
import subprocess
import sys
from random import Random

import pytest

from automata.sampling import random_regex, states_of, texts
from mask_service.automata import ANYTHING, NOTHING, Automaton, python_regex
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

STATES = 10_000
TEXTS = texts("abc", 5)


def regex(pattern):
    automaton, least, most = python_regex(pattern, Limits())
    return automaton.with_lengths(least, most, STATES)


def random_states(random):
    count = random.randint(1, 7)
    return [
        (random.random() < 0.4, [(c, c, random.randrange(count)) for c in b"abc" if random.random() < 0.7])
        for _ in range(count)
    ]


def runs_to_acceptance(states, text, state=0):
    for character in text:
        state = next((target for first, last, target in states[state][1] if first <= ord(character) <= last), None)
        if state is None:
            return False
    return states[state][0]


def language(automaton):
    return set(filter(automaton.accepts, TEXTS))


@pytest.mark.parametrize("seed", range(4))
def test_from_edges_keeps_the_language_in_the_fewest_states(seed):
    random = Random(seed)
    for _ in range(25):
        given = random_states(random)
        automaton = Automaton.from_edges(given, STATES)
        assert language(automaton) == {text for text in TEXTS if runs_to_acceptance(given, text)}
        states = states_of(automaton)
        futures = {
            tuple(runs_to_acceptance(states, text, state) for text in texts("abc", 6)) for state in range(len(states))
        }
        assert len(futures) == automaton.state_count
        assert all(map(any, futures))


@pytest.mark.parametrize("seed", range(4))
def test_operations_agree_with_sets(seed):
    random = Random(seed)
    for _ in range(100):
        first, second = (Automaton.from_edges(random_states(random), STATES) for _ in range(2))
        left, right = language(first), language(second)
        assert language(first.intersect(second, STATES)) == left & right
        assert language(first.union(second, STATES)) == left | right
        assert language(first.subtract(second, STATES)) == left - right
        assert language(first.complement()) == set(TEXTS) - left
        joined = {text for text in TEXTS if any(text[:at] in left and text[at:] in right for at in range(6))}
        assert language(first.concat(second, STATES)) == joined
        least, most = random.randint(0, 4), random.choice([None, 0, 2, 4])
        fitting = {text for text in left if least <= len(text) <= (5 if most is None else most)}
        assert language(first.with_lengths(least, most, STATES)) == fitting


def test_equal_languages_are_equal_automata():
    random = Random(0)
    for _ in range(100):
        first, second = (regex(random_regex(random, ["a", "b", r"\w", ".", "[^a]"])) for _ in range(2))
        union = first.union(second, STATES)
        by_de_morgan = first.complement().intersect(second.complement(), STATES).complement()
        assert union == by_de_morgan == Automaton.from_edges(states_of(union), STATES)
        assert hash(union) == hash(by_de_morgan)
        assert union.to_bytes() == by_de_morgan.to_bytes()
    assert ANYTHING.complement() == NOTHING == regex(r"[^\s\S]")
    assert ANYTHING not in (NOTHING, None)


def test_bytes_are_the_same_in_another_process():
    pattern = r"(?i)\b(?!x)[\w-]+(\.\d{2})?"
    code = "import sys, mask_service.automata as a, mask_service.limits as l\n"
    code += "sys.stdout.buffer.write(a.python_regex(sys.argv[1], l.Limits()).automaton.to_bytes())"
    assert subprocess.check_output([sys.executable, "-c", code, pattern]) == regex(pattern).to_bytes()


def test_states_share_a_wide_class():
    assert len(regex(r"\w{1000}").to_bytes()) < len(regex(r"\w").to_bytes()) + 1000 * 16


def test_lengths_agree_with_counting():
    random = Random(1)
    for _ in range(150):
        cycles = "|".join(
            f"{c}{{{random.randint(0, 4)}}}(z{{{random.randint(1, 9)}}}){random.choice('*?')}" for c in "ab"
        )
        automaton = regex(cycles)
        states, reached, lengths = states_of(automaton), {0}, set()
        for length in range(400):
            if any(states[state][0] for state in reached):
                lengths.add(length)
            reached = {target for state in reached for *_, target in states[state][1]}
        assert automaton.length_range() == (min(lengths), None if reached else max(lengths))
        for _ in range(30):
            least = random.choice([random.randint(0, 20), random.randint(0, 380)])
            most = least + random.randint(0, 4)
            assert automaton.has_length(least, most) == any(least <= length <= most for length in lengths)
            assert automaton.has_length(least, None) == (least <= max(lengths))


def test_has_length_takes_any_size():
    sevens = regex("(abcdefg)*")
    assert [sevens.has_length(7 * 10**15 + extra, 7 * 10**15 + extra) for extra in (0, 1, 7)] == [True, False, True]
    assert sevens.has_length(1, 10**100)
    assert not sevens.has_length(7, 0)
    assert not NOTHING.has_length(0, None)


def test_words_round_trip():
    random = Random(2)
    for count in (0, 1, 2, 10, 3000):
        words = {"".join(random.choices("abc\0é😀", k=random.randint(0, 8))) for _ in range(count)}
        automaton = Automaton.from_words([*words, *words, "lone \ud800"])
        assert automaton.words(len(words)) == sorted(words, key=lambda word: (len(word), word))
        assert not words or automaton.words(len(words) - 1) is None
        assert automaton == Automaton.from_edges(states_of(automaton), 100_000)
    assert regex("a*").words(10**9) is None
    assert regex(".{30}").words(10**30) is None


def test_a_long_word_needs_no_recursion():
    word = "ab" * 100_000
    automaton = Automaton.from_words([word])
    assert automaton.words(1) == [word]
    assert automaton.complement().complement() == automaton


def test_surrogates_are_not_characters():
    assert Automaton.from_edges([(True, [(0, 0x10FFFF, 0)])], 1) == ANYTHING
    assert not ANYTHING.accepts("\ud800")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(98, 97, 0)], "ascending"),
        ([(-1, 97, 0)], "ascending"),
        ([(0, 0x110000, 0)], "ascending"),
        ([(97, 99, 0), (99, 100, 0)], "overlaps"),
        ([(97, 97, 1)], "leads to state 1"),
    ],
)
def test_bad_edges_are_named(edges, message):
    with pytest.raises(GuideError, match=message):
        Automaton.from_edges([(True, edges)], STATES)


def test_operations_stop_at_the_limit():
    first, second = regex("(a{101})*"), regex("(a{103})*")
    for operation in (first.intersect, first.union, first.subtract):
        with pytest.raises(GuideTooLarge, match="10000 states"):
            operation(second, STATES)
    with pytest.raises(GuideTooLarge):
        ANYTHING.with_lengths(0, 10**30, STATES)
    with pytest.raises(GuideTooLarge):
        Automaton.from_edges(list(itertools.repeat((True, []), 3)), 2)
