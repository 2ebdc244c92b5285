"""Grammars, structural tags and quotes come out of Redis, and go on from the middle on another replica."""

from random import Random

import lark
import redis as redis_py

from gen_client import Concat, Grammar, MaskClient, Quote, StructuralTag
from harness.fleet import PatientService, Redis, wait_until
from loadtests.failover import busiest

SUMS = """
start: "((" sum "))"
sum: sum "+" atom | atom
atom: INT | "(" sum ")" | "[" sum "," sum "]"
%import common.INT
%ignore " "
"""
LISTS = 'root ::= "[[" item "]]"\nitem ::= [a-z]+ | "[" item ("," item)* "]"'
CALL = {"begin": "<call name=sum>", "content": {"type": "grammar", "grammar": LISTS}, "end": "</call>"}
GUIDES = [
    Grammar(SUMS),
    Grammar(LISTS),
    StructuralTag({"format": {"type": "triggered_tags", "triggers": ["<call"], "tags": [CALL], "at_least_one": True}}),
    Concat(Quote("The lease ends on 31 May."), ": ", Grammar(SUMS)),
]
BUDGET = 24


def test_a_replica_takes_over_with_programs_from_redis(tokenizer):
    random = Random(0)
    with (
        Redis() as redis,
        redis_py.Redis.from_url(redis.url) as cache,
        PatientService(redis=redis.url, stream_seconds=3600) as first,
        PatientService(redis=redis.url, stream_seconds=3600) as second,
        MaskClient(tokenizer, target=f"{first.target},{second.target}") as remote,
    ):
        rows = [
            ([client.compile(guide).matcher(max_tokens=BUDGET) for client in (remote, MaskClient(tokenizer))], [])
            for guide in GUIDES
        ]

        def step():
            for (matcher, embedded), tokens in rows:
                allowed = matcher.allowed_tokens()
                assert allowed == embedded.allowed_tokens()
                tokens.append(random.choice(allowed))
                matcher.advance(tokens[-1])
                embedded.advance(tokens[-1])

        for _ in range(3):
            step()
        assert not any(matcher.is_complete for (matcher, _), _ in rows[:3])
        wait_until(lambda: len(cache.keys("*:program:*")) == len(GUIDES) and cache.keys("*:vocabulary:*"))
        (lost := busiest([first, second])).kill()
        for _ in range(3, BUDGET):
            step()

        assert all(matcher.is_finished for (matcher, _), _ in rows)
        assert lark.Lark(SUMS).parse(tokenizer.decode(rows[0][1], skip_special_tokens=True))
        other = second if lost is first else first
        assert other.metric("maskwire_rows_total") > 0
        assert other.metric("maskwire_compile_seconds_count") == 0
        hits = other.metric("maskwire_cache_lookups_total", tier="redis", item="program", result="hit")
        assert hits == len(GUIDES)
