"""Patterns under both their readings, and the escapes that their strings take."""

import itertools
import json
import re
from random import Random

import pytest
from jsonschema import Draft202012Validator, ValidationError, validators

from compiler.texts import CLIENT, accepted, accepts, random_text
from gen_client import GuideError, Json, MaskClient, TokenRejected, Vocabulary
from mask_service.automata import ecma_pattern
from mask_service.limits import Limits

PATTERNS = [r"^.*$", r"^\d+$", r"^\w+$", r"^\W", r"\D$", r"^\s$", r"^\S+$", r"a\b", r"\B", r"^[^\w]*$", r"^(?!a$)"]
PATTERNS += [r"^(\w|\W)$", r"^(?!\d)", r"^a{,2}$", r"^.{2}$", r"(?i)^[h-j]$", r"^[\w\s]{1,2}$", "a"]
TEXTS = ["".join(text) for size in range(3) for text in itertools.product("a1é١ı \n\r\x1c\ufeff", repeat=size)]
INTEGER = {"type": "integer"}


def found(pattern, text):
    """By each reading."""
    return ecma_pattern(pattern, Limits()).accepts(text), bool(re.search(pattern, text))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_string_is_allowed_where_both_readings_allow_it(pattern):
    matches = {"type": ["string", "null"], "pattern": pattern}
    others = {"not": {"type": "string", "pattern": pattern}}
    for schema, wanted in ((matches, (True, True)), (others, (False, False))):
        expected = [text for text in TEXTS if found(pattern, text) == wanted]
        assert accepted(schema, TEXTS) == expected
        assert accepted({**schema, "enum": [None, *TEXTS]}, TEXTS) == expected


@pytest.mark.parametrize(
    "pattern", [r"^a{2,8}b$", r"^(a{1,3}b){1,9}$", r"^(a?b?){0,8}$", r"ba{3,8}$", r"^(ab){2,8}|a{8}"]
)
def test_a_bound_that_max_length_makes_idle_changes_nothing(pattern):
    texts = ["a" * run + "b" * end for run in range(12) for end in (0, 1)]
    texts += [*("ab" * count for count in range(11)), *(text[::-1] for text in texts)]
    for most in (7, 8, 9, 10, 16, 17, 18, 20):
        bounded = {"pattern": pattern, "maxLength": most}
        for schema in (bounded, {"not": bounded}, {"oneOf": [bounded, {"pattern": pattern}, {"const": "c"}]}):
            assert accepted(schema, texts) == list(filter(Draft202012Validator(schema).is_valid, texts)), schema


def test_a_count_past_max_length_is_not_unrolled():
    schema = {"type": "string", "pattern": "^.{0,3000}audit.{0,4000}$", "maxLength": 500}
    assert accepted(schema, ["an audit", "an edit", "audit" * 101]) == ["an audit"]


def test_a_negated_large_count_is_not_unrolled():
    schema = {"type": "string", "not": {"pattern": "^a{2,1000000}$"}}
    assert accepted(schema, ["a", "aa", "aa\n", "ab"]) == ["a", "ab"]


def test_readings_that_count_words_otherwise_do_not_multiply():
    words = {"type": "string", "pattern": r"^(\S+\s+){0,199}\S+$"}
    texts = ["a é", "a " * 200 + "a", "a\x85" * 200 + "a"]
    assert accepted(words, texts) == texts[:1]
    assert accepted({"not": words}, texts) == texts[1:2]


def _ecma_pattern(validator, pattern, instance, schema):
    if isinstance(instance, str) and not found(pattern, instance)[0]:
        yield ValidationError("no match")


def _in_ecma(schema):
    """The schema with each pattern of keys replaced by a list of the texts that ECMA-262 matches."""
    if isinstance(schema, list):
        return list(map(_in_ecma, schema))
    if not isinstance(schema, dict):
        return schema
    rewritten = {keyword: _in_ecma(value) for keyword, value in schema.items()}
    for pattern in schema.get("patternProperties", ()):
        listed = "|".join(re.escape(text) for text in TEXTS if found(pattern, text)[0]) + "|(?!)"
        has_empty = found(pattern, "")[0]
        rewritten["patternProperties"] = {
            rf"\A(?:{listed})\Z" + r"(?<=[\s\S])" * (not has_empty): schema["patternProperties"][pattern]
        }
    return rewritten


@pytest.mark.parametrize("seed", range(3))
def test_keys_are_valid_under_both_readings(seed):
    random, in_ecma = Random(seed), validators.extend(Draft202012Validator, {"pattern": _ecma_pattern})

    def part():
        pattern, closing = random.choice(PATTERNS), random.choice(["additionalProperties", "unevaluatedProperties"])
        return random.choice(
            [
                {"patternProperties": {pattern: INTEGER}},
                {"patternProperties": {pattern: INTEGER}, closing: random.choice([False, {"type": "string"}])},
                {"patternProperties": {pattern: INTEGER}, "properties": {"é": True, "a\n": True, "١": True}},
                {"propertyNames": {"pattern": pattern}},
            ]
        )

    allowed = 0
    for _ in range(20):
        schema = random.choice([part(), {"not": part()}, {"oneOf": [part(), part()]}, {"if": part(), "else": part()}])
        values = [{key: value} for key in TEXTS[:11] + random.sample(TEXTS, 20) + ["a\n"] for value in (1, "x")]
        try:
            taken = accepted(schema, values, extra_keys=True)
        except GuideError as error:
            assert "no value" in str(error)
            continue
        for judge in (Draft202012Validator(schema), in_ecma(_in_ecma(schema))):
            assert list(filter(judge.is_valid, taken)) == taken, schema
        allowed += len(taken)
    assert allowed > 200


@pytest.mark.parametrize(
    ("schema", "frame"),
    [
        ({"type": "string", "pattern": ""}, '"%s"'),
        ({"type": "string", "format": "json-pointer"}, '"/%s"'),
        ({"items": {"type": "string", "pattern": ""}, "uniqueItems": True}, '["%s"]'),
        ({"patternProperties": {"": INTEGER}}, '{"%s": 1}'),
        ({"propertyNames": {"pattern": ""}}, '{"%s": 1}'),
    ],
)
def test_only_what_needs_an_escape_is_written_by_number(schema, frame):
    for code in {*range(0x102)} - {ord("~")}:
        assert accepts(Json(schema), frame % f"\\u{code:04x}") == (json.dumps(chr(code)) != f'"{chr(code)}"'), code
    assert accepts(Json(schema), frame % r"\/")
    assert accepts(Json({"type": "string"}), r'"\u0041"')


@pytest.mark.parametrize(
    ("pattern", "prefix", "following"),
    [
        ("^[a-z]$", '"', b"abcdefghijklmnopqrstuvwxyz"),
        ("^/$", '"\\', b"/"),
        ("^[aĀ]$", r'"\u0', b"1"),
        ("^[aé]$", r'"\u00', b"Ee"),
    ],
)
def test_no_escape_starts_that_cannot_end(pattern, prefix, following):
    matcher = CLIENT.compile(Json({"type": "string", "pattern": pattern})).matcher(prefix)
    assert bytes(matcher.allowed_tokens()) == following


def test_a_character_that_the_vocabulary_lacks_is_escaped():
    tokens = [b"" if byte == ord("{") else bytes([byte]) for byte in range(256)]
    client = MaskClient(Vocabulary([*tokens, b""], frozenset({256}), (256,)))
    compiled = client.compile(Json({"type": "string", "pattern": "^[{z]$"}))
    assert compiled.matcher(r'"\u007b"').is_complete
    with pytest.raises(TokenRejected):
        compiled.matcher(r'"\u007').advance(ord("a"))


def test_walks_under_a_budget_end_in_time():
    schema = {"type": "array", "items": {"type": "string", "pattern": "^[ab/é]$"}, "uniqueItems": True, "minItems": 3}
    compiled, random = CLIENT.compile(Json(schema, whitespace="")), Random(0)
    for most in range(15, 40):
        matcher, text = compiled.matcher(max_tokens=most), b""
        while not matcher.is_complete:
            allowed = matcher.allowed_tokens()
            matcher.advance(token := ord("\\") if ord("\\") in allowed else random.choice(allowed))
            text += bytes([token])
        assert len(text) <= most
        Draft202012Validator(schema).validate(json.loads(text))
        assert random_text(compiled, random)
