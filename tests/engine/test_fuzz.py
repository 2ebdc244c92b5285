"""Damaged programs, indices and states. A reader may refuse them; what it takes must be safe to run."""

import contextlib
import itertools
import struct
from collections import Counter
from random import Random

import pytest

from engine import samples
from engine.comparing import satisfiable
from engine.native import GUIDE_ID, Served, engine_of, program_of
from gen_client import Concat, Grammar, Json, MaskError, Regex
from harness.corpus import own_grammars
from mask_service import _engine
from maskwire_proto.errors import MalformedData
from maskwire_proto.v1 import mask_service_pb2 as pb
from support.fuzzing import cases, damage_bytes, damage_words

VOCABULARIES = [*samples.json_vocabularies().values(), samples.text_vocabularies()["dropped space"]]


@pytest.fixture(scope="module")
def programs():
    random = Random(0)
    guides = [guide for name in samples.SCHEMAS for guide in samples.json_guides(name)]
    guides += filter(satisfiable, (samples.random_guide(random) for _ in range(30)))
    guides += (entry.schema for entry in own_grammars())
    guides.append(Grammar('root ::= "a" root <[1]> | !<[2-3]>'))
    return [program_of(guide) for guide in guides]


def run(engine, guide, random):
    """Uses a guide in each way that a client or the service would."""
    with contextlib.suppress(MaskError):
        matcher = _engine.Matcher(guide, b"", random.choice([None, None, None, 12, 40]))
        for _ in range(16):
            if not (allowed := matcher.allowed_tokens()) or matcher.is_finished:
                break
            matcher.advance(random.choice(allowed))
        matcher.forced_text()
        if random.random() < 0.2:
            Served(engine, guide).walk(6)


def test_the_program_reader(programs):
    # With no cache, each step also replays its tokens.
    engines = [engine_of(vocabulary, size) for vocabulary in VOCABULARIES for size in (1 << 22, 0)]
    mutants, outcomes = list(programs), Counter()
    for random in cases(3000):
        program = random.choice(random.choice([programs, mutants]))
        for _ in range(random.choice([1, 1, 2, 4])):
            by_word = random.random() < 0.8
            program = damage_words(random, program) if by_word else damage_bytes(random, program, programs)
        with contextlib.suppress(MaskError):
            _engine.dead_nodes(program)
        try:
            guide = (engine := random.choice(engines)).bind(program)
        except MaskError as error:
            outcomes[type(error)] += 1
            continue
        run(engine, guide, random)
        outcomes["ran"] += 1
        # Damage that passes is damaged further.
        mutants[random.randrange(len(mutants))] = program
    assert outcomes["ran"] > 200 and outcomes[MalformedData] > 200


def test_the_index_reader():
    vocabularies = [samples.dense_vocabulary(), *VOCABULARIES[:3]]
    engines, outcomes = [engine_of(vocabulary, 1 << 20) for vocabulary in vocabularies], Counter()
    for random in cases(1000):
        vocabulary, engine = random.choice(list(zip(vocabularies, engines, strict=True)))
        # An index that the engine has is not read, so each case has a lexeme of its own.
        pattern = f"[ab1 ,:é{chr(random.randrange(0x100, 0xD800))}]{random.choice(['*', '{2,5}', '+b'])}"
        strings = Json({"type": "array", "uniqueItems": True, "items": {"type": "string", "pattern": f"^{pattern}$"}})
        guide = engine.bind(program_of(strings if random.random() < 0.1 else Concat(Regex(pattern), Regex("a?,?"))))
        ordinary = [token for token, text in enumerate(vocabulary.tokens) if text.isascii() and text]
        bits = sum(1 << token for token in ordinary[: random.randrange(len(ordinary) - 4)])
        exits = [random.randrange(1, 100) for _ in range(random.randrange(12))]
        # What may follow the first lexeme: "a" or ",".
        follows = sum(1 << byte for byte in b"a,")
        index = (
            struct.pack("<I", 0)
            + follows.to_bytes(32, "little")
            + b"\xff" * 64
            + struct.pack("<I", 2)
            + follows.to_bytes(16, "little")
        )
        index += bits.to_bytes((len(vocabulary.tokens) + 31) // 32 * 4, "little")
        index += struct.pack(f"<{len(exits) + 1}I", len(exits), *exits)
        parts = [max(guide.lexemes(), key=lambda key: (key[0], len(key))), bytes(8), index]
        for part in random.choices(range(3), [1, 1, 3], k=random.randrange(3)):
            parts[part] = random.choice([damage_words(random, parts[part]), damage_bytes(random, parts[part], parts)])
        try:
            engine.add_index(parts[0], int.from_bytes(parts[1][:8], "little"), parts[2])
        except MalformedData:
            outcomes["refused"] += 1
            continue
        run(engine, guide, random)
        outcomes["ran"] += 1
    assert outcomes["ran"] > 100 and outcomes["refused"] > 100


def allowed_in(state):
    bits = int.from_bytes(state.bitset, "little")
    return [token for token in range(bits.bit_length()) if bits >> token & 1]


def states_along_a_walk(served, state, random, steps, **budget):
    for _ in range(steps):
        if not (allowed := allowed_in(state)):
            return
        if not (states := served.step(state=state.state, tokens=[random.choice(allowed)], **budget).states):
            return
        yield (state := states[0]).state


def test_the_state_reader(programs):
    random, seeds, outcomes = Random(0), [], Counter()
    for engine, program in itertools.product(map(engine_of, VOCABULARIES[:2]), programs):
        with contextlib.suppress(MaskError):
            served = Served(engine, engine.bind(program))
            start = served.step(guide_id=GUIDE_ID).states[0]
            seeds.append((served, [start.state, *dict.fromkeys(states_along_a_walk(served, start, random, 30))]))
    assert len(seeds) >= len(programs)
    header = b"v1" + GUIDE_ID
    for random in cases(20_000):
        served, states = random.choice(seeds)
        body = random.choice(states).removeprefix(header)
        for _ in range(random.choice([1, 1, 2, 3])):
            body = damage_bytes(random, body, [random.choice(states).removeprefix(header)])
        budget = {"tokens_left": random.randrange(40)} if random.random() < 0.3 else {}
        result = served.step(state=header + body, **budget)
        outcomes[result.error.kind] += 1
        assert result.error.kind in (
            0,
            pb.Error.BAD_REQUEST,
            pb.Error.BAD_GUIDE,
            pb.Error.GUIDE_TOO_LARGE,
            pb.Error.STATE_FORGOTTEN,
        )
        if result.states:
            reached = [result.states[0].state, *states_along_a_walk(served, result.states[0], random, 5, **budget)]
            # The latest states that pass are damaged further.
            states.append(random.choice(reached))
            del states[31:-30]
    assert outcomes[0] > 300 and outcomes[pb.Error.BAD_REQUEST] > 300


def test_a_state_inside_a_character_holds_no_more_bits_than_were_read():
    engine = engine_of(VOCABULARIES[0])
    served = Served(engine, engine.bind(program_of(Regex("😀"))))
    state = served.step(guide_id=GUIDE_ID, prefix=b"\xf0").states[0].state
    # The varint of the decoder's phase, whose second byte holds bits 7 to 13.
    phase, forged = b"\xb1\x80\x80\x0c", b"\xb1\xff\x80\x0c"
    assert phase in state
    assert served.step(state=state.replace(phase, forged)).error.kind == pb.Error.BAD_REQUEST
