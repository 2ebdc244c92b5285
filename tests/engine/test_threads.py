"""Threads that share guides, caches and forks get the masks that one thread does. ThreadSanitizer runs these too."""

import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from engine import samples
from engine.native import GUIDE_ID, Served, engine_of, program_of
from gen_client import Concat, GuideTooLarge, Json, MaskClient, Regex, Repeat
from gen_client.matcher import tokens_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk
from harness.workload import mask_rows
from mask_service import _engine

LETTERS = 'abcdefg ,"[]:{}1'
# Enough tokens that a walk lets go of the GIL.
VOCABULARY = samples.vocabulary([*LETTERS, *map("".join, itertools.product('abcdefg ,"1', repeat=4))])
GUIDES = [
    Json({"type": "array", "uniqueItems": True, "minItems": 3, "items": {"type": "string", "maxLength": 9}}),
    Json({"type": "object", "minProperties": 2, "additionalProperties": {"type": "integer"}}),
    Json({"type": "string", "pattern": "^((ab)*|([a-g]{3})*)$", "minLength": 20, "maxLength": 21}),
    Concat(Repeat(Regex("[a-f]+ ?"), max=9), Regex("[^b]{3,12}1")),
]


def masks_along(matcher, seed):
    random, ids = Random(seed), []

    def choose(allowed):
        ids.append((matcher.keyed_mask_id(0), len(allowed)))
        return random.choice(allowed)

    return walk(matcher, choose, 12), ids


@pytest.fixture
def in_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield lambda work, items: list(pool.map(work, items))
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("max_cache_bytes", [400_000, 1 << 28])
def test_forks_in_threads(in_threads, max_cache_bytes):
    programs, budget = list(map(program_of, GUIDES)), _engine.CacheBudget(max_cache_bytes)

    def starts(engine):
        return [_engine.Matcher(engine.bind(program), b"", tokens) for program in programs for tokens in (None, 14)]

    expected = [masks_along(start, seed) for seed, start in enumerate(starts(engine_of(VOCABULARY, 1 << 28)))]
    shared = in_threads(lambda _: starts(engine_of(VOCABULARY, budget=budget)), range(2))
    jobs = [(seed, start) for forks in shared for seed, start in enumerate(forks) for _ in range(2)]
    found = in_threads(lambda job: masks_along(_engine.Matcher(job[1]), job[0]), jobs)
    assert found == [expected[seed] for seed, _ in jobs]


def test_the_services_workers_beside_eviction(in_threads):
    budget = _engine.CacheBudget(400_000)
    engine = engine_of(VOCABULARY, budget=budget)
    served = [Served(engine, engine.bind(program_of(guide))) for guide in GUIDES]

    def follow(number):
        random, state, states = Random(number), served[number].step(guide_id=GUIDE_ID).states[0], []
        for _ in range(10):
            bits = int.from_bytes(state.bitset, "little")
            token = random.choice([token for token in range(bits.bit_length()) if bits >> token & 1])
            state = served[number].step(state=state.state, tokens=[token]).states[0]
            states.append((state.mask_id, state.bitset))
            budget.tidy()
        return states

    numbers = [number for number in range(len(GUIDES)) for _ in range(3)]
    assert in_threads(follow, numbers) == list(map(follow, numbers))


def test_a_batch_that_runs_ahead_gets_the_same_masks():
    """Its cache is so small that tables are evicted meanwhile, and the last tasks outlive their batch."""
    client, random = MaskClient(VOCABULARY, max_cache_bytes=200_000), Random(0)
    rows = [client.compile(guide).matcher() for guide in GUIDES * 3]
    plain, batch, masks = [row.fork() for row in rows], client.batch(), mask_rows(client, len(rows))
    batch.submit(rows)
    for _ in range(12):
        expected = [row.allowed_tokens() for row in plain]
        batch.collect(masks)
        assert list(map(tokens_in, masks)) == expected
        batch.run_ahead(tokens := list(map(random.choice, expected)))
        for row, token in zip(plain, tokens, strict=True):
            row.advance(token)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_process_that_forks_while_a_batch_runs_ahead_gets_its_masks():
    client = MaskClient(VOCABULARY)
    rows = [client.compile(Regex(f"a([a-e]{{1,{count}}}[c-g]){{1,9}}1")).matcher() for count in range(2, 34)]
    batch, masks = client.batch(), mask_rows(client, len(rows))
    batch.submit(rows)
    batch.collect(masks)
    batch.run_ahead([VOCABULARY.tokens.index(b"a")] * len(rows))
    time.sleep(0.001)  # So that the thread is likely in the middle of a row.
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            batch.collect(masks)
            os._exit(list(map(tokens_in, masks)) != [row.allowed_tokens() for row in rows])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("limit", "value"), [("max_step_work", 300_000), ("max_step_bytes", 100_000)])
def test_a_step_past_its_limit_fails_alone(limit, value):
    """Each letter may end an item or not, and the exact count keeps all the ways apart."""
    compiled = MaskClient(byte_vocabulary(), **{limit: value}).compile(Repeat(Regex("a+|b"), min=9999, max=9999))
    light = compiled.matcher("bb")
    with pytest.raises(GuideTooLarge, match=limit):
        compiled.matcher("a" * 3000)
    assert light.allowed_tokens() == compiled.matcher("ab").allowed_tokens() == list(b"ab")
