"""Dialects and references, judged by `jsonschema`."""

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from compiler.texts import accepted

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_6 = {"$schema": "http://json-schema.org/draft-06/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
VALUES = [None, 0, 1, 2, 5, "", "x", [], [1], ["x"], [1, "x"], [1, 1], [[1]], [[]], {}, {"a": 1}, {"a": "x"}]
VALUES += [{"a": 1, "b": 2}, {"b": 2}, {"a": {"a": 1}}, {"a": {"b": 2}}]
INTEGER = {"type": "integer"}
SIBLINGS = {"definitions": {"n": INTEGER}, "$ref": "#/definitions/n", "minimum": 2}
CONDITIONAL = {"type": "integer", "if": {"minimum": 2}, "then": {"multipleOf": 5}}

SCHEMAS = {
    "Boolean bounds": {**DRAFT_4, "minimum": 1, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False},
    "const is unknown in draft 4": {**DRAFT_4, "type": "integer", "const": 1},
    "if is unknown in draft 6": {**DRAFT_6, **CONDITIONAL},
    "if in draft 7": {**DRAFT_7, **CONDITIONAL},
    "$ref hides its siblings": {**DRAFT_7, **SIBLINGS},
    "$ref keeps its siblings": {**DRAFT_2019, **SIBLINGS},
    "items as an array": {**DRAFT_7, "items": [INTEGER], "additionalItems": {"type": "string"}},
    "additionalItems alone": {**DRAFT_7, "type": "array", "additionalItems": False},
    "dependencies": {**DRAFT_7, "dependencies": {"b": ["a"], "a": {"properties": {"a": INTEGER}}}},
    "nullable is unknown in a declared draft": {**DRAFT_2020, **INTEGER, "nullable": True},
    "escaped pointers": {"$defs": {"a/b~c%d": INTEGER}, "items": {"$ref": "#/$defs/a~1b~0c%25d"}},
    "a pointer into an array": {"prefixItems": [INTEGER, {"$ref": "#/prefixItems/0"}]},
    "$anchor": {"$defs": {"n": {"$anchor": "count", **INTEGER}}, "$ref": "#count"},
    "an anchor as an id": {**DRAFT_4, "definitions": {"n": {"id": "#count", **INTEGER}}, "items": {"$ref": "#count"}},
    "a relative $id": {
        "$id": "https://example.com/root.json",
        "$defs": {"n": {"$id": "parts/count.json", **INTEGER}, "m": {"$id": "parts/list", "$ref": "count.json"}},
        "items": {"$ref": "parts/list"},
    },
    "a pointer inside an embedded document": {
        "$defs": {"n": {"type": "string"}},
        "items": {"$id": "urn:example:inner", "$defs": {"n": INTEGER}, "$ref": "#/$defs/n"},
    },
    "recursion": {"anyOf": [INTEGER, {"type": "array", "items": {"$ref": "#"}, "minItems": 1}]},
    "negated recursion": {"type": ["integer", "array"], "items": {"not": {"$ref": "#"}}},
    "$dynamicRef": {"$dynamicAnchor": "node", "type": ["array", "integer"], "items": {"$dynamicRef": "#node"}},
    "$recursiveRef": {**DRAFT_2019, "type": ["object", "integer"], "properties": {"a": {"$recursiveRef": "#"}}},
    "unevaluatedProperties": {"allOf": [{"properties": {"a": True}}], "unevaluatedProperties": False},
}


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_the_guide_agrees_with_jsonschema(schema):
    judge = validator_for(schema, default=Draft202012Validator)(schema)
    assert accepted(schema, VALUES, order="any", extra_keys=True) == list(filter(judge.is_valid, VALUES))


def test_without_a_declared_draft_nullable_and_old_spellings_count():
    assert accepted({**INTEGER, "nullable": True, "minimum": 2, "exclusiveMinimum": True}, VALUES) == [None, 5]
    assert accepted({"type": "array", "items": [INTEGER], "additionalItems": False}, VALUES) == [[], [1]]


def test_a_long_chain_of_references_costs_no_stack():
    links = {f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}, "type": "object"} for n in range(3000)}
    schema = {"$defs": {**links, "d3000": INTEGER}, "$ref": "#/$defs/d0"}
    assert accepted(schema, [{"a": {"a": {}}}, {"a": 1}]) == [{"a": {"a": {}}}]
