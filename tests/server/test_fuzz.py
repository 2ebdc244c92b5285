"""Seeded mutations of real messages, for the native readers at both ends. MASKWIRE_FUZZ_SECONDS lengthens each run."""

import contextlib
import itertools
import os
import random
import time

import numpy as np
import pytest

from engine.native import run_task
from gen_client import Json, Regex
from gen_client.remote import _remote
from gen_client.tokens.vocabulary import byte_vocabulary
from mask_service import _engine
from mask_service.compiler import compile_guide
from mask_service.limits import Limits
from maskwire_proto.v1 import mask_service_pb2 as pb

SECONDS = float(os.environ.get("MASKWIRE_FUZZ_SECONDS", "1"))
SEED = int(os.environ.get("MASKWIRE_FUZZ_SEED", "0"))
EXAMPLES = [
    (Regex("(yes|no)[!?]{0,3}[@-m]*![@-mz]*"), b"yes!?a!b"),
    (Json({"type": "array", "uniqueItems": True, "items": {"type": "string", "maxLength": 9}}), b'["ab", "cd"]'),
    (Json({"properties": {"name": {}, "age": {"type": "integer"}}}, order="any"), b'{"age": 3, "name": [{"a": 1}]}'),
]
# Enough tokens for masks that have a bitset.
TOKENS = byte_vocabulary().tokens + [bytes(pair) for pair in itertools.product(range(64, 110), repeat=2)]


ENGINE = _engine.Engine(TOKENS, [256], [256], False, _engine.CacheBudget(8 << 20), Limits(max_state_bytes=1 << 16))


def guide_id(number):
    return bytes([number]) * 16


@pytest.fixture(scope="module")
def table():

    table = _engine.GuideTable(b"v1", 1 << 20, 10)
    for number, (guide, _) in enumerate(EXAMPLES):
        table.add(guide_id(number), ENGINE.bind(compile_guide(guide.message(), Limits())))
    return table


def answer(session, table, request):
    if session.start(request) > 8:
        raise ValueError("too many rows")
    session.find_guides(table, ENGINE)
    return run_task(_engine.Worker.answer, session)


def mutations(seeds):
    """Each seed's index with a damaged copy of it, until time is up."""
    rng, end = random.Random(SEED), time.monotonic() + SECONDS
    for count in itertools.count():
        if count > 1000 and time.monotonic() > end:
            return
        index = rng.randrange(len(seeds))
        data = bytearray(seeds[index])
        for _ in range(rng.choice([1, 1, 2, 5])):
            at, other = rng.randrange(len(data) + 1), rng.choice(seeds)
            match rng.randrange(6):
                case 0:
                    del data[at : at + rng.randint(1, 8)]
                case 1:
                    data[at:at] = other[(start := rng.randrange(len(other))) : start + rng.randint(1, 30)]
                case 2:
                    data[at : at + 1] = rng.choice(
                        [b"\0", b"\x7f", b"\x80", b"\xff" * 4 + b"\x0f", b"\xff" * 9 + b"\1"]
                    )
                case _:
                    data[at : at + 1] = rng.randbytes(1)
        yield index, bytes(data)


def test_the_service_reads_damaged_requests(table):
    session, seeds = _engine.StepSession(8, 1 << 20), []
    for number, (_, text) in enumerate(EXAMPLES):
        for cut in range(len(text)):
            first = pb.Row(guide_id=guide_id(number), prefix=text[: cut // 2], tokens=text[cut // 2 : cut])
            response = pb.StepResponse.FromString(
                answer(session, table, pb.StepRequest(rows=[first]).SerializeToString())
            )
            state = response.rows[0].states[0].state
            rows = [
                first,
                pb.Row(state=state, draft=text[cut:], tokens_left=40),
                pb.Row(state=state, tokens=[text[cut]]),
            ]
            request = pb.StepRequest(rows=rows, look_ahead=3, full_bitsets=cut % 2, known_bitset_ids=[1, 2])
            seeds.append(request.SerializeToString())

    outcomes = set()
    for _, request in mutations(seeds):
        try:
            response = pb.StepResponse.FromString(answer(session, table, request))
        except ValueError:
            outcomes.add("malformed")
            continue
        for row in response.rows:
            assert bool(row.states) != row.HasField("error")
            outcomes.add(row.error.kind)
    assert outcomes >= {"malformed", 0, pb.Error.BAD_REQUEST, pb.Error.TOKEN_REJECTED, pb.Error.UNKNOWN_GUIDE}


def new_client_state(number):
    cache = _remote.Cache(len(TOKENS), [256])
    graph = _remote.Graph(cache, guide_id(number))
    return _remote.Session(cache), graph


def follow(position, text):
    """Use all that is known along the text, and return how many positions that is."""
    mask = np.zeros((len(TOKENS) + 31) // 32, dtype=np.int32)
    for count, token in enumerate(text):
        if position is None or not position.fill(mask):
            return count
        position = position.after(token)
    return len(text)


def test_the_client_reads_damaged_step_responses(table):
    def ask(number):
        session, graph = new_client_state(number)
        start = graph.start(b"", 40)
        return session, start, _remote.step_request([start], [list(EXAMPLES[number][1])], 8, 0)

    seeds = [answer(_engine.StepSession(8, 1 << 20), table, ask(number)[2].message) for number in range(len(EXAMPLES))]
    lengths = set()
    for number, response in mutations(seeds):
        session, start, question = ask(number)
        with contextlib.suppress(ValueError):
            session.read_step(question, response)
        lengths.add(follow(start, EXAMPLES[number][1]))
    assert lengths >= {0, 1, len(EXAMPLES[2][1])}


def test_the_client_reads_damaged_stream_masks_responses(table):
    walk = _engine.StateWalk(table, ENGINE, guide_id(0), 100, False, 0)
    responses = list(iter(lambda: run_task(_engine.Worker.walk_on, walk), None))
    lengths = set()
    for index, damaged in mutations(responses):
        session, graph = new_client_state(0)
        with contextlib.suppress(ValueError):
            session.read_states(graph, [*responses[:index], damaged, *responses[index + 1 :]])
        lengths.add(follow(graph.start(b"", None), EXAMPLES[0][1]))
    assert lengths >= {0, len(EXAMPLES[0][1])}
