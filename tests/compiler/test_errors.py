"""A schema that cannot be enforced is refused, with its place and the cause."""

import json
import os
import random
import subprocess
import sys

import pytest

from compiler.random_schemas import random_schema
from compiler.texts import CLIENT, accepts
from gen_client import AnyOf, GuideError, GuideTooLarge, Json, Tools
from harness.workload import multiplying_schema


def requiring(name, schema):
    return {"type": "object", "properties": {name: schema}, "required": [name]}


@pytest.mark.parametrize(
    ("schema", "pointer", "cause"),
    [
        ({"properties": {"a/b": {"type": "text"}}}, "/properties/a~1b/type", "is not a type"),
        ({"items": 3}, "/items", "must be an object, true or false"),
        ({"minLength": -1}, "/minLength", "whole number"),
        ({"multipleOf": 0}, "/multipleOf", "greater than 0"),
        ({"properties": {"a": {"required": "b"}}}, "/properties/a/required", "must be an array of strings"),
        ({"anyOf": [{"pattern": r"(a)\1"}]}, "/anyOf/0/pattern", "back-reference"),
        ({"$ref": "https://example.com/other.json"}, "/$ref", "never fetched"),
        ({"items": {"$ref": "#/$defs/missing"}}, "/items/$ref", "points to nothing"),
        ({"$ref": "#"}, "", "refers to itself"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "/$schema", "before 4"),
        ({"items": requiring("a", {"type": "boolean"}), "uniqueItems": True, "minItems": 3}, "/uniqueItems", "fewer"),
        (False, "", "no value satisfies"),
        ({"name": {"type": "string"}, "title": {"type": "string"}}, "/name", "map of fields"),
        (requiring("a", False), "/properties/a", "allows none"),
        (requiring("a", {"$ref": "#"}), "", "without end"),
        (
            requiring("n", {"type": "integer", "minimum": 5, "multipleOf": 1, "maximum": 3}),
            "/properties/n",
            '"type": "integer" and "minimum": 5 and "maximum": 3 together',
        ),
        ({"type": "array", "minItems": 3, "items": {"type": "boolean"}, "uniqueItems": True}, "", '"uniqueItems"'),
        ({"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 3}, "", '"pattern"'),
        ({"type": "array", "not": {"uniqueItems": True}}, "", "negated `uniqueItems`"),
    ],
)
def test_refusal(schema, pointer, cause):
    for guide in (Json(schema), AnyOf("none", Json(schema))):
        with pytest.raises(GuideError) as refusal:
            CLIENT.compile(guide)
        assert refusal.value.pointer == pointer
        assert cause in refusal.value.reason.lower() or cause in refusal.value.reason


def test_a_schema_that_multiplies_out_is_refused():
    with pytest.raises(GuideTooLarge, match="multiply out"):
        CLIENT.compile(multiplying_schema([f"k{n}" for n in range(30)]))


@pytest.mark.parametrize("depth", [101, 5000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(GuideTooLarge, match="nested"):
        CLIENT.compile(Json('{"items":' * depth + "true" + "}" * depth))


def test_deeply_nested_guides_are_refused():
    guide = Json({})
    for _ in range(60):
        guide = AnyOf(guide)
    with pytest.raises(GuideTooLarge, match="nested"):
        CLIENT.compile(guide)


def test_a_budget_takes_a_recursion_through_a_negation():
    schema = {"type": "object", "oneOf": [{"maxProperties": 1}, {"additionalProperties": {"$ref": "#"}}]}
    assert CLIENT.compile(Json(schema)).matcher(max_tokens=40).allowed_tokens() == [ord("{")]


def test_a_refusal_names_the_tool():
    with pytest.raises(GuideError, match=r"is not a type.*get_time"):
        CLIENT.compile(Tools([{"name": "get_time", "parameters": {"properties": {"zone": {"type": "text"}}}}]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert accepts(Json('{\r\n  "const": "é"\r\n}\r\n'.encode(encoding)), '"é"')


def test_a_syntax_error_gives_line_and_column():
    with pytest.raises(GuideError, match="line 2, column 10"):
        Json('{\n "type": string}')


@pytest.mark.parametrize("whitespace", [r"\s*", "x", "("])
def test_whitespace_is_only_whitespace(whitespace):
    with pytest.raises(GuideError, match="whitespace"):
        CLIENT.compile(Json({}, whitespace=whitespace))


def test_a_program_is_the_same_in_every_process():
    script = """
import hashlib, json, sys
from gen_client import GuideError, Json
from mask_service.compiler import compile_guide
from mask_service.limits import Limits
for schema in json.load(sys.stdin):
    try:
        print(hashlib.sha256(compile_guide(Json(schema).message(), Limits())).hexdigest())
    except GuideError as error:
        print(error)
"""
    schemas = json.dumps([random_schema(random.Random(seed), with_unique_items=True) for seed in range(300)])
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], input=schemas, text=True, env={**os.environ, "PYTHONHASHSEED": seed}
        ).splitlines()
        for seed in "12"
    )
    assert len(first) == 300
    assert first == second
