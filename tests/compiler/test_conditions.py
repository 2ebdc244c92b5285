"""Many conditions on one object, against `jsonschema`."""

import json
from random import Random

import jsonschema
import pytest

from compiler.texts import CLIENT, accepted
from gen_client import GuideError, Json
from harness.walks import walk

VALUES = [0, 1, 7, "a", "b", True, None]
TESTS = [{"const": 1}, {"const": "a"}, {"type": "string"}, {"enum": [0, 7, None]}, {"minimum": 1}, {"const": True}]


def random_schema(random, names):
    def part(name):
        ways = [{"required": [name]}, {"properties": {name: random.choice(TESTS)}}, {"not": {"required": [name]}}]
        return random.choice([*ways, ways[0] | ways[1], ways[0] | ways[1]])

    conditions = [
        {"if": {"properties": {name: random.choice(TESTS)}, "required": [name]}, "then": part(random.choice(names))}
        | ({"else": part(random.choice(names))} if random.random() < 0.15 else {})
        for name in random.choices(names, k=3) + names[:6]
    ]
    counts = random.choice([{}, {}, {"maxProperties": 4}, {"minProperties": 3}])
    members = {name: {"enum": VALUES} for name in names}
    return {"type": "object", "properties": members, "required": random.sample(names, 1), "allOf": conditions} | counts


@pytest.mark.parametrize("seed", range(30))
def test_just_the_valid_objects_are_allowed_and_every_walk_ends_in_one(seed):
    random, names = Random(seed), list("abcdefghi")
    schema, order = random_schema(random, names), ["any", "schema", "required"][seed % 3]
    validator = jsonschema.Draft202012Validator(schema)
    samples = [{name: random.choice(VALUES) for name in names if random.random() < 0.55} for _ in range(150)]
    try:
        compiled = CLIENT.compile(Json(schema, order=order))
    except GuideError as error:
        assert "no value satisfies" in str(error) and not any(map(validator.is_valid, samples))
        return
    assert accepted(schema, samples, order=order) == [*filter(validator.is_valid, samples)]
    for max_tokens in [None, None, 80, 80, 100]:
        tokens = walk(compiled.matcher(max_tokens=max_tokens), random.choice)
        assert len(tokens) <= (max_tokens or len(tokens))
        validator.validate(json.loads(bytes(tokens[:-1])))


def test_sixty_independent_conditions():
    numbers = range(60)
    schema = {
        "type": "object",
        "properties": {f"has{n}": {"type": "boolean"} for n in numbers}
        | {f"why{n}": {"type": "string"} for n in numbers},
        "required": [f"has{n}" for n in numbers],
        "allOf": [
            {"if": {"properties": {f"has{n}": {"const": True}}}, "then": {"required": [f"why{n}"]}} for n in numbers
        ],
    }
    value = {f"has{n}": n in (3, 41) for n in numbers} | {"why3": ""}
    whole = value | {"why41": ""}
    assert accepted(schema, [value, whole]) == [whole]


def test_thirty_conditions_keep_a_tight_budget():
    members, rules = {}, []
    for n in range(30):
        members |= {f"q{n}": {"type": "boolean"}, f"d{n}": {"type": "string"}}
        then = {"required": [f"d{n}"], "properties": {f"d{n}": {"minLength": 2}}}
        rules.append({"if": {"properties": {f"q{n}": {"const": True}}}, "then": then})
    schema = {"type": "object", "properties": members, "required": [f"q{n}" for n in range(30)], "allOf": rules}
    tokens = walk(CLIENT.compile(Json(schema)).matcher(max_tokens=400), Random(0).choice)
    assert len(tokens) <= 400
    jsonschema.validate(json.loads(bytes(tokens[:-1])), schema)
