"""No fast path and no cache changes a mask: each is the set of tokens that the parser can read, one by one.

MASKWIRE_FUZZ_SEED and MASKWIRE_FUZZ_SECONDS give these tests other cases, and more of them.
"""

import functools
import json
from collections import Counter

import jsonschema
import numpy as np
import pytest

from engine import random_guides
from engine.native import engine_of, program_of
from gen_client import GuideError, GuideTooLarge, MaskClient, MaskError
from gen_client.matcher import mask_words, tokens_in
from gen_client.tokens.vocabulary import vocabulary_of
from harness.walks import walk
from mask_service import _engine
from support.fuzzing import cases

LARGE = 1 << 26
PUNCTUATION = frozenset(b'{}[]()",:#/\n')


def start(compile_, random, with_budget):
    """A matcher from `compile_(budget)`, and the budget, which is barely enough. None if the guide is refused."""
    try:
        if not with_budget:
            return compile_(None), None
        compile_(1)
        least = 1
    except GuideError as error:
        least = error.tokens_needed
    if least is None or least > 150:
        return None
    budget = least + random.choice([0, 1, 2, 5, 12, 40])
    return compile_(budget), budget


def chooser(vocabulary):
    """Prefers tokens that change the state, and those that it has taken before, so that values repeat."""
    marks = np.array([not PUNCTUATION.isdisjoint(token) for token in vocabulary.tokens])
    short = np.array([len(token) == 1 for token in vocabulary.tokens])

    def choose(allowed, taken, random):
        allowed = (
            np.setdiff1d(allowed, vocabulary.eos_ids, assume_unique=True) if len(allowed) > 1 else np.array(allowed)
        )
        pools = [allowed, allowed[marks[allowed]], allowed[short[allowed]], allowed[np.isin(allowed, taken)]]
        return int(random.choice(random.choice([pool for pool in pools if len(pool)])))

    return choose


def compare_along_a_walk(matcher, rivals, vocabulary, choose, random, outcomes):
    mask, other = np.empty((2, mask_words(len(vocabulary.tokens))), np.int32)
    while matcher.token_count < 14 and not matcher.is_finished:
        taken = matcher.last_tokens(matcher.token_count)
        where = f"after {[vocabulary.tokens[token] for token in taken]}"
        matcher.fill_mask(mask)
        assert mask.any(), f"a dead end {where}"
        for name, rival in rivals.items():
            rival.fill_mask(other)
            assert not [vocabulary.tokens[token] for token in tokens_in(mask ^ other)], f"{name}, {where}"
        outcomes["masks compared"] += 1
        if random.random() < 0.3:
            assert not [vocabulary.tokens[token] for token in _engine.audit(matcher)], where
            outcomes["masks audited"] += 1
        token = choose(tokens_in(mask), taken, random)
        for each in (matcher, *rivals.values()):
            each.advance(token)


@pytest.mark.parametrize("tokenizer", ["gpt2_tokenizer", "sentencepiece_tokenizer"])
def test_every_engine_gives_the_mask_that_reading_each_token_gives(request, tokenizer):
    vocabulary = vocabulary_of(request.getfixturevalue(tokenizer), None)
    engines = {f"without {name}": engine_of(vocabulary, LARGE, without=[name]) for name in _engine.FAST_PATHS}
    engines["without any fast path"] = engine_of(vocabulary, LARGE, without=_engine.FAST_PATHS)
    usual, evicting = engine_of(vocabulary, LARGE), engine_of(vocabulary, 0)
    choose, outcomes = chooser(vocabulary), Counter()
    for random in cases(24):
        guide = random_guides.any_guide(random)
        try:
            bound = usual.bind(program := program_of(guide))
        except GuideError:
            continue
        # The second walk finds a table that the first has filled, while the other engines start theirs anew.
        for with_budget in random.sample([False, True], 2):
            if not (started := start(functools.partial(_engine.Matcher, bound, b""), random, with_budget)):
                continue
            matcher, budget = started
            others = dict(random.sample(sorted(engines.items()), 3))
            others |= {"after evictions": evicting, "after other guides": usual}
            if random.random() < 0.1:
                others["cold"] = engine_of(vocabulary, LARGE)
            try:
                rivals = {name: _engine.Matcher(engine.bind(program), b"", budget) for name, engine in others.items()}
                rivals["warm"] = _engine.Matcher(bound, b"", budget)
                compare_along_a_walk(matcher, rivals, vocabulary, choose, random, outcomes)
            except GuideTooLarge:
                # A step may need its fast paths to stay within the limits, and a wildly ambiguous one never does.
                outcomes["past a limit"] += 1
            except (AssertionError, MaskError) as error:
                error.add_note(f"{guide} within {budget}: {getattr(guide, 'text', '')}")
                raise
    print(outcomes)
    assert outcomes["masks audited"] > max(50, 20 * outcomes["past a limit"])


@pytest.mark.parametrize("kind", [random_guides.unique_container, random_guides.ambiguous_grammar])
def test_random_walks_never_get_stuck_and_keep_their_budget(gpt2_tokenizer, kind):
    client, outcomes = MaskClient(gpt2_tokenizer, max_step_work=5_000_000), Counter()
    choose = chooser(client.vocabulary)
    for random in cases(60):
        guide = kind(random)
        for with_budget in (False, True, True):
            started = start(lambda most, guide=guide: client.compile(guide).matcher("", most), random, with_budget)
            if not started:
                continue
            matcher, budget = started
            try:
                tokens = walk(matcher, lambda allowed: choose(allowed, matcher.last_tokens(99), random), budget or 30)  # noqa: B023
            except GuideTooLarge:
                # Some of these grammars match a short text in millions of ways, with or without a budget.
                assert kind is random_guides.ambiguous_grammar, (guide, budget, matcher.last_tokens(99))
                outcomes["past a limit"] += 1
                continue
            assert matcher.is_finished or not budget, (guide, budget, tokens)
            outcomes["within a budget" if budget else "without a budget"] += 1
            if matcher.is_finished and kind is random_guides.unique_container:
                text = b"".join(client.vocabulary.tokens[token] for token in tokens[:-1])
                jsonschema.Draft202012Validator(json.loads(guide.text)).validate(json.loads(text))
    print(outcomes)
    assert outcomes["within a budget"] > max(40, 5 * outcomes["past a limit"])
