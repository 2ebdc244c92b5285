"""Budgets of memory, and indices that travel between engines."""

import itertools
from random import Random

import pytest

from engine import samples
from engine.native import Served, engine_of, program_of
from gen_client import Concat, GuideTooLarge, Json, MaskClient, Regex
from mask_service import _engine


def test_eviction_keeps_to_the_budget_and_changes_no_mask():
    vocabulary, random, budget = samples.dense_vocabulary(), Random(0), 300_000
    small, large = _engine.CacheBudget(budget), _engine.CacheBudget(1 << 30)
    # Three vocabularies share the small budget.
    engines = [[engine_of(vocabulary, budget=each) for each in (small, large)] for _ in range(3)]
    programs = [program_of(Json(schema)) for schema in samples.SCHEMAS.values()]
    pairs = [
        [_engine.Matcher(engine.bind(program), b"", None) for engine in random.choice(engines)] for program in programs
    ]
    for _ in range(3000):
        pair = random.choice(pairs)
        allowed = pair[1].allowed_tokens()
        assert pair[0].allowed_tokens() == allowed and small.used_bytes <= budget
        token, back = random.choice(allowed), random.randint(0, pair[0].token_count)
        rolls_back = pair[0].is_finished or random.random() < 0.05
        for matcher in pair:
            matcher.rollback(back) if rolls_back else matcher.advance(token)
    assert large.used_bytes > 3 * budget


def test_a_stored_index_gives_the_mask_of_the_walk_that_it_saves():
    letters = "abcdefghijklm,"
    vocabulary = samples.vocabulary([*letters, *map("".join, itertools.product(letters, repeat=4))])
    program = program_of(Concat(Regex("[a-l,]*[a-f][a-l,]{2}[^b]"), Regex("m,?")))
    first, second = engine_of(vocabulary, 1 << 26), engine_of(vocabulary, 1 << 26)
    expected = _engine.Matcher(first.bind(program), b"", None).allowed_tokens()
    (stored,) = first.take_costly_indices()
    second.add_index(*stored)
    assert _engine.Matcher(second.bind(program), b"", None).allowed_tokens() == expected
    assert second.take_costly_indices() == []


def test_ambiguity_does_not_double_a_state_at_each_level():
    client = MaskClient(samples.vocabulary(samples.JSON_LETTERS), max_cache_bytes=0)
    compiled = client.compile(Json(samples.SCHEMAS["ambiguous recursion"]))
    assert compiled.matcher('{"a":' * 3000 + "{}" + ',"b":1}}' * 1500).is_complete


def test_a_state_past_its_limit_is_not_written():
    engine = engine_of(samples.vocabulary(samples.JSON_LETTERS), max_state_bytes=2)
    with pytest.raises(GuideTooLarge, match="max_state_bytes"):
        Served(engine, engine.bind(program_of(Json({})))).walk(1)
