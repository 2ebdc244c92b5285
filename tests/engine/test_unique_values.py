"""`uniqueItems` over arrays and objects, against a list of every valid text and against `jsonschema`."""

import itertools
import json
from random import Random

import jsonschema
import pytest

from engine import samples
from engine.native import GUIDE_ID, Served, engine_of, program_of, work_of_steps
from gen_client import GuideError, Json, MaskClient, TokenRejected
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk
from mask_service import _engine

BOOLEAN = {"type": "boolean"}


def unique(items, **more):
    return {"type": "array", "uniqueItems": True, "items": items, **more}


def record(**members):
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def arrays(items, most):
    return [f"[{','.join(chosen)}]" for size in range(most + 1) for chosen in itertools.product(items, repeat=size)]


FLAGS = ['{"a":true}', '{"a":false}']
PAIRS = [text for a in "12" for b in "12" for text in (f'{{"a":{a},"b":{b}}}', f'{{"b":{b},"a":{a}}}')]
SMALL = {"enum": [1, 2]}
# Each schema with texts among which are all that it allows.
FINITE = {
    "flags": (unique(record(a=BOOLEAN)), arrays(FLAGS, 3)),
    "needed": (unique(record(a=BOOLEAN), minItems=2), arrays(FLAGS, 3)),
    "any order": (unique(record(a=SMALL, b=SMALL)), arrays(PAIRS, 4)),
    "mixed": (
        unique({"anyOf": [{"enum": [1, 12, "a"]}, record(a=BOOLEAN)]}, maxItems=4),
        arrays([*FLAGS, "1", "12", '"a"'], 4),
    ),
    "sets of sets": (unique(unique(SMALL)), arrays([*arrays("12", 1), "[1,2]", "[2,1]"], 5)),
    "nested": (unique(unique(record(a=BOOLEAN)), maxItems=3), arrays(arrays(FLAGS, 2), 3)),
    "either": (
        {"anyOf": [unique(record(a=BOOLEAN)), {"type": "array", "items": record(a={"const": True}), "maxItems": 3}]},
        arrays(FLAGS, 4),
    ),
}
OPEN = {
    "records": unique(record(name={"type": "string", "maxLength": 1, "pattern": "^[ab]*$"}, size={"type": "number"})),
    "strings": unique(record(name={"type": "string"})),
    "anything": {"type": "array", "uniqueItems": True},
    "trees": {"$defs": {"tree": unique({"$ref": "#/$defs/tree"})}, "$ref": "#/$defs/tree"},
    "inside": record(rows=unique({"type": "array", "items": BOOLEAN, "minItems": 2, "maxItems": 2}), end=BOOLEAN),
}


def vocabulary_for(texts, random):
    pieces = {text[at : at + random.randint(2, 14)] for text in texts for at in range(len(text))}
    return samples.vocabulary(
        sorted({*map(chr, range(32, 127)), *random.sample(sorted(pieces), min(len(pieces), 300))})
    )


@pytest.mark.parametrize("name", FINITE)
def test_masks_hold_just_the_tokens_that_lead_to_a_valid_text(connect, name):
    schema, candidates = FINITE[name]
    validator, random = jsonschema.Draft202012Validator(schema), Random(name)
    valid = {text.encode() for text in candidates if validator.is_valid(json.loads(text))}
    starts = {text[:end] for text in valid for end in range(len(text) + 1)}
    vocabulary = vocabulary_for(random.sample(candidates, min(len(candidates), 60)), random)
    compiled = connect(vocabulary).compile(Json(schema, whitespace="", order="any"))
    for target in random.sample(sorted(valid), min(len(valid), 12)):
        matcher, text = compiled.matcher(), b""
        while text != target:
            tokens = [
                (token, piece) for token, piece in enumerate(vocabulary.tokens) if token not in vocabulary.special_ids
            ]
            assert matcher.allowed_tokens() == [token for token, piece in tokens if piece and text + piece in starts], (
                text
            )
            token, piece = random.choice([one for one in tokens if one[1] and target.startswith(text + one[1])])
            matcher.advance(token)
            text += piece
        assert matcher.is_complete


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        ('{"a": 1, "b": "x"}', r'{ "b":"\u0078", "\u0061": 1.0 }', True),
        ('["é😀"]', r'["\u00E9\ud83d\ude00"]', True),
        ("[150, -0]", "[1.5E+2, 0.0]", True),
        ("[0.1]", "[0.10000000000000000001]", True),
        ('[{"a": [{}]}]', '[ {"a":[ { } ]} ]', True),
        ("[1000000000000000000]", "[1e18]", True),
        ("1234567890123456789", "1234567890123456790", False),
        ("[1]", "[true]", False),
        ("[1, 2]", "[2, 1]", False),
        ('{"a": 1, "b": 2}', '{"a": 2, "b": 1}', False),
        ('["1"]', "[1]", False),
        ("[[]]", "[{}]", False),
        ('["],["]', '["], ["]', False),
    ],
)
def test_items_are_compared_by_value(first, second, are_equal):
    schema, text = {"uniqueItems": True}, f"[{first}, 7, {second}]"
    assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)) != are_equal
    compiled = MaskClient(byte_vocabulary()).compile(Json(schema))
    if are_equal:
        with pytest.raises(TokenRejected):
            compiled.matcher(text)
    else:
        assert compiled.matcher(text).is_complete


@pytest.mark.parametrize("max_tokens", [None, 25, 40])
@pytest.mark.parametrize("name", [*OPEN, "flags", "any order", "nested"])
def test_a_model_that_repeats_itself_still_ends_validly(connect, name, max_tokens):
    schema, random = OPEN.get(name) or FINITE[name][0], Random(name)
    liked = ['{"', "name", '":"', '"},{"', '"', "a", "1", "0", ",", "[", "]", "}", "],[", "true", "},", "[]", "{}"]
    vocabulary = samples.vocabulary(sorted({*map(chr, range(32, 127)), *liked}))
    compiled = connect(vocabulary).compile(Json(schema))
    weights = [300 if piece.decode() in liked or not piece else 1 for piece in vocabulary.tokens]
    ended = 0
    for _ in range(12):
        matcher = compiled.matcher(max_tokens=max_tokens)
        tokens = walk(
            matcher, lambda allowed: random.choices(allowed, [weights[t] for t in allowed])[0], max_tokens or 150
        )
        assert matcher.is_finished or max_tokens is None
        if matcher.is_finished:
            ended += 1
            jsonschema.validate(json.loads(b"".join(vocabulary.tokens[token] for token in tokens[:-1])), schema)
    assert ended


def test_a_budget_leaves_room_for_an_item_that_is_not_the_shortest():
    compiled = MaskClient(byte_vocabulary()).compile(Json(unique(record(a=BOOLEAN)), whitespace=""))
    rest = ',{"a":false}]'
    assert ord(",") in compiled.matcher('[{"a":true}', max_tokens=len(rest) + 1).allowed_tokens()
    assert ord(",") not in compiled.matcher('[{"a":true}', max_tokens=len(rest)).allowed_tokens()


def test_untyped_items_keep_a_budget_beside_contains():
    compiled = MaskClient(byte_vocabulary()).compile(Json(unique({}, contains={"const": "a"}), whitespace=""))
    assert compiled.matcher("[", max_tokens=5).allowed_tokens() == [ord('"')]


def test_a_budget_is_refused_where_several_new_items_are_due():
    compiled = MaskClient(byte_vocabulary()).compile(Json(FINITE["needed"][0]))
    with pytest.raises(GuideError, match="uniqueItems"):
        compiled.matcher(max_tokens=100)


def test_another_replica_goes_on_from_any_state_and_survives_a_damaged_one():
    one, other = (
        Served(e, e.bind(program_of(Json(OPEN["anything"])))) for e in map(engine_of, [byte_vocabulary()] * 2)
    )
    text, random = rb'[{"a": [1.5, "\u00e9"], "b": {}}, {"b": {}, "a": [15e-1, "\u00E9"]', Random(0)
    for cut in range(1, len(text)):
        state = one.step(guide_id=GUIDE_ID, prefix=text[:cut]).states[0].state
        assert other.step(state=state, tokens=text[cut:]) == one.step(state=state, tokens=text[cut:])
        assert other.step(state=state, tokens=text[cut:] + b"}").HasField("error")
        assert not other.step(state=state, tokens=text[cut:] + b', "c": 0}').HasField("error")
        for at in random.sample(range(len(state)), 10):
            other.step(state=state[:at] + random.randbytes(1) + state[at + 1 :], tokens=text[cut:])


def grid(size):
    cell = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": size - 1}}
    return cell | {"minItems": 2, "maxItems": 2}, [list(pair) for pair in itertools.product(range(size), repeat=2)]


def rows(names, values=(False, True), schema=BOOLEAN):
    every = [dict(zip(names, row, strict=True)) for row in itertools.product(values, repeat=len(names))]
    return record(**dict.fromkeys(names, schema)), every


EVERY_ITEM = {
    "grid": grid(12),
    "flags": rows("abcdefg"),
    "halves": rows("abc", (0, 0.5, 1), {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5}),
    "letters": rows("ab", ("", "é", "\n", "éé", "\né", "é\n", "\n\n"), {"type": "string", "pattern": "^[é\n]{0,2}$"}),
}


@pytest.mark.parametrize("order", ["required", "any"])
@pytest.mark.parametrize("name", EVERY_ITEM)
def test_every_item_can_be_written_and_then_no_more(name, order):
    item, items = EVERY_ITEM[name]
    schema = unique(item, minItems=8)
    for chosen in (items, Random(name).sample(items, len(items))):
        matcher = MaskClient(byte_vocabulary()).compile(Json(schema, order=order)).matcher()
        for byte in json.dumps(chosen).encode()[:-1]:
            assert byte in matcher.allowed_tokens()
            matcher.advance(byte)
        assert bytes(matcher.allowed_tokens()) == b"\n ]"


def test_the_search_for_a_new_item_ends_where_items_can_grow_for_ever():
    chain = {"anyOf": [record(a={"$ref": "#/$defs/chain"}), record(b={"const": 1})]}
    flags = {"type": "array", "items": BOOLEAN, "contains": {"const": True}}
    for schema, text in [
        (unique(chain) | {"$defs": {"chain": chain}}, '[{"b":1},{"a":{"b":1}},'),
        (unique(record(a=flags)), '[{"a":[true]},{"a":[false,true]},'),
    ]:
        assert ord("{") in MaskClient(byte_vocabulary()).compile(Json(schema)).matcher(text).allowed_tokens()


def test_a_step_does_not_grow_with_the_items_so_far():
    item, items = grid(40)
    matcher = MaskClient(byte_vocabulary()).compile(Json(unique(item))).matcher("[")
    work = [sum(work_of_steps(matcher, f"{cell}, ".encode())) for cell in items[:-1]]
    assert sum(work[-200:]) < 3 * sum(work[200:400])


@pytest.mark.parametrize(
    ("items", "start"), [({"type": "string"}, '["'), (record(a={"type": "string"}), '[{"a":"b"},{"a":"')]
)
def test_a_step_does_not_grow_with_the_string_so_far(gpt2_tokenizer, items, start):
    compiled, rest = MaskClient(gpt2_tokenizer).compile(Json(unique(items))), gpt2_tokenizer.encode(" and so on" * 9)
    early, late = (sum(work_of_steps(compiled.matcher(start + "ab " * size), rest)[1:]) for size in (100, 20_000))
    assert late <= early


@pytest.mark.parametrize("items", [{"type": "string"}, {"type": "array", "items": {"type": "string"}}])
def test_a_long_string_is_still_remembered(items):
    opening, closing = ('["', '"]') if "items" in items else ('"', '"')
    vocabulary, long = samples.vocabulary([*map(chr, range(32, 127)), f"{closing},{opening}"]), "ab" * 3000
    matcher = MaskClient(vocabulary).compile(Json(unique(items, maxItems=3))).matcher(f"[{opening}{long}")
    assert not _engine.audit(matcher)
    for token in [len(vocabulary.tokens) - 2, *(vocabulary.tokens.index(letter.encode()) for letter in long)]:
        matcher.advance(token)
    assert not _engine.audit(matcher) and len(vocabulary.tokens) - 2 not in matcher.allowed_tokens()
