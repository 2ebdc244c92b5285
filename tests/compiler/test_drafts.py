"""Dialects and references, judged by `jsonschema`."""

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from compiler.texts import accepted
from gen_client import GuideError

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
    "if in draft 7": {**DRAFT_7, **CONDITIONAL},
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


ONE = {"const": 1}
TWO_READINGS = {
    "const": (DRAFT_4, {"type": "integer", **ONE}),
    "if": (DRAFT_6, CONDITIONAL),
    "siblings": (DRAFT_7, SIBLINGS),
    "unevaluatedProperties": (DRAFT_7, {"allOf": [{"properties": {"a": True}}], "unevaluatedProperties": False}),
    "under not": (DRAFT_4, {"not": {**INTEGER, **ONE}}),
    "under not, by reference": (
        DRAFT_4,
        {"definitions": {"n": {**INTEGER, **ONE}}, "not": {"$ref": "#/definitions/n"}},
    ),
    "under oneOf": (DRAFT_4, {"oneOf": [{"type": ["integer", "null"], **ONE}, {"type": ["integer", "string"]}]}),
    "under if": (DRAFT_7, {"if": {"prefixItems": [INTEGER]}, "then": {"maxItems": 1}, "else": {"minItems": 1}}),
    "prefixItems beside items": (DRAFT_7, {"prefixItems": [INTEGER], "items": {"type": "string"}}),
    "minContains": (DRAFT_7, {"contains": INTEGER, "minContains": 0, "maxContains": 1}),
    "evaluated by a later keyword": (DRAFT_2019, {"allOf": [{"prefixItems": [True]}], "unevaluatedItems": False}),
    "recursion": (DRAFT_4, {"items": {"not": {"$ref": "#"}}, "contains": INTEGER, "type": ["array", "integer"]}),
}


@pytest.mark.parametrize(("draft", "schema"), TWO_READINGS.values(), ids=TWO_READINGS)
def test_output_is_valid_under_the_named_draft_and_the_latest(draft, schema):
    judges = validator_for(draft)(schema), Draft202012Validator(schema)
    valid = [value for value in VALUES if all(judge.is_valid(value) for judge in judges)]
    assert accepted(draft | schema, VALUES, order="any", extra_keys=True) == valid


def test_readings_that_share_no_value_are_refused():
    with pytest.raises(GuideError, match="name a later draft"):
        accepted({**DRAFT_4, "oneOf": [ONE, {"const": 2}]}, VALUES)


def test_a_property_may_say_that_it_is_required():
    schema = {"type": "object", "properties": {"a": {"required": True}, "b": {"required": False}}}
    assert accepted(schema, [{}, {"a": {}}, {"b": 1}]) == [{"a": {}}]
    assert accepted({"not": schema}, [{}, 1]) == [1]


def test_without_a_declared_draft_nullable_and_old_spellings_count():
    assert accepted({**INTEGER, "nullable": True, "minimum": 2, "exclusiveMinimum": True}, VALUES) == [None, 5]
    assert accepted({"type": "array", "items": [INTEGER], "additionalItems": False}, VALUES) == [[], [1]]


def test_a_long_chain_of_references_costs_no_stack():
    links = {f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}, "type": "object"} for n in range(3000)}
    schema = {"$defs": {**links, "d3000": INTEGER}, "$ref": "#/$defs/d0"}
    assert accepted(schema, [{"a": {"a": {}}}, {"a": 1}]) == [{"a": {"a": {}}}]
