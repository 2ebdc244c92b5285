"""Unique items and unnamed keys: no value comes twice, and the set so far costs a step nothing."""

import json
from random import Random

import jsonschema
import pytest

from engine import samples
from engine.native import GUIDE_ID, Served, engine_of, program_of
from gen_client import GuideError, GuideTooLarge, Json, MaskClient, TokenRejected
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk
from mask_service import _engine
from maskwire_proto.v1 import mask_service_pb2 as pb

UNIQUE = {"type": "array", "uniqueItems": True, "items": {"type": "string"}}


@pytest.fixture(scope="module")
def client(connect):
    return connect(byte_vocabulary())


def takes(client, schema, text):
    try:
        return client.compile(Json(schema)).matcher(text).is_complete
    except TokenRejected:
        return False


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"patternProperties": {"^.": {"type": "integer"}}}])
@pytest.mark.parametrize(
    ("first", "second"), [("a", "a"), ("é", r"\u00E9"), ("/", r"\/"), ("😀", r"\ud83d\uDE00"), (r"a\n", r"a\u000a")]
)
def test_no_key_comes_twice(client, schema, first, second):
    assert takes(client, schema, f'{{"{first}": 1, "b": 2, "{second}c": 3}}')
    assert not takes(client, schema, f'{{"{first}": 1, "b": 2, "{second}": 3}}')


def test_each_object_has_its_own_keys(client):
    assert takes(client, {}, '{"a": {"a": [{"a": 1}, {"a": 2}], "b": 1}, "b": 2}')
    assert not takes(client, {}, '{"a": {"b": 1}, "a": 2}')


def test_an_object_closes_when_its_keys_run_out(client):
    matcher = client.compile(Json({"propertyNames": {"pattern": "^[ab]$"}}, whitespace="")).matcher('{"b":[],"a":[]')
    assert matcher.allowed_tokens() == [ord("}")]


def test_a_long_array_remembers_exactly_its_items(client):
    """Past checkpoints and, over gRPC, through references."""
    random, seen = Random(0), []
    matcher = client.compile(Json(UNIQUE, whitespace="")).matcher('["')
    for _ in range(300):
        item = ""
        while item in seen or random.random() < 0.7:
            assert (ord('"') in matcher.allowed_tokens()) == (item not in seen)
            item += random.choice("ab")
            matcher.advance(ord(item[-1]))
        seen.append(item)
        for byte in b'","':
            matcher.advance(byte)
        if random.random() < 0.1:
            matcher.rollback(len(seen.pop()) + 3)


@pytest.mark.parametrize(
    "schema",
    [
        UNIQUE | {"minItems": 250},
        UNIQUE | {"minItems": 20, "items": {"type": "integer", "minimum": 95}},
        UNIQUE | {"minItems": 20, "prefixItems": [{"type": "string"}], "items": {"pattern": "^[ab]+$"}},
        UNIQUE | {"minItems": 19, "items": {"enum": [f"é{number}" for number in range(20)]}},
        {"type": "object", "minProperties": 20, "additionalProperties": UNIQUE | {"minItems": 2}},
        {"type": "object", "minProperties": 22, "properties": {"a": {}, "b": {}}, "required": ["b"]}
        | {"additionalProperties": True},
    ],
)
def test_many_new_values_fit_their_budget(schema):
    client = MaskClient(samples.vocabulary([*map(chr, range(32, 127)), "é", "ê", '","', '"a"', ",1"]))
    compiled, random, budget = client.compile(Json(schema, whitespace="")), Random(0), 8
    while True:
        try:
            matcher = compiled.matcher(max_tokens=budget)
            break
        except GuideError:
            budget += 1 + budget // 20
    tokens = walk(matcher, random.choice)
    assert len(tokens) <= budget < 3000
    jsonschema.validate(json.loads(b"".join(client.vocabulary.tokens[token] for token in tokens[:-1])), schema)


def test_a_state_is_limited_embedded_too():
    compiled = MaskClient(byte_vocabulary(), max_state_bytes=1000).compile(Json(UNIQUE))
    matcher = compiled.matcher('["')
    with pytest.raises(GuideTooLarge, match="max_state_bytes"):
        walk(matcher, lambda _: ord("a"), 1001)
    assert 950 < matcher.token_count < 1000
    with pytest.raises(GuideTooLarge, match="max_state_bytes"):
        compiled.matcher('["' + "a" * 1000)


def test_a_large_state_travels_as_a_reference_that_only_its_table_follows():
    one, other = (Served(e, e.bind(program_of(Json(UNIQUE)))) for e in map(engine_of, [byte_vocabulary()] * 2))
    start = {"guide_id": GUIDE_ID, "prefix": json.dumps([f"item {n}" for n in range(500)])[:-1].encode()}
    whole = one.step(references=True, checkpoint=True, **start).states[0]
    brief = one.step(references=True, **start).states[0]
    assert brief.is_reference and len(brief.state) < 50 and not whole.is_reference and len(whole.state) > 4000
    assert one.step(**start).states[0] == whole

    tokens = b', "item 49'
    assert one.step(state=brief.state, tokens=tokens) == other.step(state=whole.state, tokens=tokens)
    assert other.step(state=brief.state).error.kind == pb.Error.STATE_FORGOTTEN
    for at in range(19, len(brief.state)):
        forged = brief.state[:at] + bytes([brief.state[at] ^ 1]) + brief.state[at + 1 :]
        assert one.step(state=forged).error.kind == pb.Error.STATE_FORGOTTEN


def test_a_long_prefix_keeps_to_the_budget():
    """The table starts again on the way, with the keys so far."""
    budget = _engine.CacheBudget(1 << 20)
    engine = engine_of(byte_vocabulary(), max_state_bytes=1 << 20, budget=budget)
    text = json.dumps({"first": 0, "list": [{f"{number:032}"[::-1]: 0} for number in range(8000)]})[:-1]
    matcher = _engine.Matcher(engine.bind(program_of(Json({}))), text.encode() + b', "first', None)
    assert budget.used_bytes < 20 << 20 and ord('"') not in matcher.allowed_tokens()
