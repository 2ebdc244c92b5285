import itertools
import random
import re
import types

import pytest

from gen_client.stops import partial_match
from gen_client.stops.search import Stops, kept_chars


def first_stop(patterns, pieces):
    """(the length of the text when a stop fired, the end of its match), or None."""
    stops, text = Stops(patterns), ""
    state = stops.initial
    for piece in pieces:
        text += piece
        state, end = stops.scan(state, text)
        if end is not None:
            return len(text), end
        match = re.search("|".join(patterns) if isinstance(patterns, list) else patterns, "".join(pieces))
        assert match is None or kept_chars(state, len(text)) <= match.end()
    return None


@pytest.mark.parametrize(
    ("patterns", "text", "fires_after", "kept"),
    [
        (r"\d+\.?\d*", "is 123.45 or", "is 123.45 ", "is 123.45"),
        (r"\d+(\.\d+)?", "1. No", "1. ", "1"),
        (r"Final choice: (Yes|No)", "Final choice: No.", "Final choice: No", "Final choice: No"),
        (r"ab|abcd", "abcd", "ab", "ab"),
        (r"abcd|ab", "abcx", "abcx", "ab"),
        (r"\bcat\b", "cats cat!", "cats cat!", "cats cat"),
        (r"(?=END)", "a ENDs", "a END", "a "),
        (r"(?m)^$", "a\nb\n\nc", "a\nb\n\n", "a\nb\n"),
        (r"(?s)<a>.*?</a>", "<a>" + "x\n" * 900 + "</a>y", "<a>" + "x\n" * 900 + "</a>", "<a>" + "x\n" * 900 + "</a>"),
        (r"<(\w+)>.*?</\1>", "<b>x</b> y", "<b>x</b>", "<b>x</b>"),
        ([r"b", r"abc"], "abcd", "abc", "abc"),
        ([r"a.*z", r"!"], "a" + "b" * 300 + "\n!cd", "a" + "b" * 300 + "\n!", "a" + "b" * 300 + "\n!"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_stop_fires_as_soon_as_its_match_is_certain(patterns, text, fires_after, kept):
    assert first_stop(patterns, list(text)) == (len(fires_after), len(kept))


def random_pattern(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(
            ["a", "b", "ab", ".", r"\s", "[^a]", r"\n", r"\b", r"\B", "$", "^", r"\Z", "(?<=a)", "(?<!b)"]
        )
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    forms = ["{}{}"] * 4 + ["(?:{}|{})", "(?:{})*{}", "(?:{})+?{}", "{}(?:{})?", "(?:{}){{2,3}}{}", "(?={}){}"]
    return rng.choice([*forms, "{}(?!{})", "(?>{}){}", "(?m:{}){}", "(?s:{}){}"]).format(left, right)


def test_no_continuation_changes_a_match_that_fired():
    rng, fired = random.Random(0), 0
    endings = ["".join(letters) for size in range(4) for letters in itertools.product("ab\n", repeat=size)]
    for _ in range(1500):
        pattern = random_pattern(rng)
        if rng.random() < 0.1:
            pattern = rf"(a|b\n?){pattern}\1"
        text = "".join(rng.choices("aab\n", k=8))
        if result := first_stop(pattern, list(text)):
            length, end = result
            assert {re.search(pattern, text[:length] + ending).end() for ending in endings} == {end}, (pattern, text)
            fired += 1
    assert fired > 400


def test_skipping_searches_in_a_long_open_match_changes_nothing(monkeypatch):
    rng = random.Random(1)
    cases = [(random_pattern(rng), rng.choices(["a", "b", "\n", "ab", "bba"], k=12)) for _ in range(800)]
    expected = [first_stop(*case) for case in cases]
    monkeypatch.setattr("gen_client.stops.search._ALWAYS_SEARCH_CHARS", 0)
    assert [first_stop(*case) for case in cases] == expected


def test_a_look_ahead_inside_a_look_behind_is_refused():
    with pytest.raises(ValueError, match="look-behind"):
        Stops(r"(?<=a(?=b))")


def test_a_kind_of_item_that_re_has_gained_is_an_error(monkeypatch):
    Stops("a")
    monkeypatch.setattr(partial_match, "_ATOMS", ())
    with pytest.raises(RuntimeError, match=r"internals of `re`.*unknown item LITERAL"):
        Stops("a")


@pytest.mark.parametrize("name", ["SubPattern", "AT_END"])
def test_a_change_in_the_internals_of_re_is_an_error(monkeypatch, name):
    """One change makes the rewriting fail, and the other makes it wrong."""
    changed = vars(partial_match._parser) | {name: None}
    monkeypatch.setattr(partial_match, "_parser", types.SimpleNamespace(**changed))
    monkeypatch.setattr(partial_match, "_ANCHORS_LOOKING_BACK", (re._parser.AT_END,))
    partial_match._check_re.cache_clear()
    with pytest.raises(RuntimeError, match="internals of `re`"):
        Stops("a")
