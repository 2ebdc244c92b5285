"""Each way in which a guide is narrower than its schema, and the options that lift them."""

import itertools
import json
import random

import pytest
from jsonschema import Draft202012Validator

from compiler.texts import CLIENT, accepted, accepts, random_text
from gen_client import Json, Repeat

A_AND_B = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


def test_keys_come_in_the_order_of_the_document():
    base = {"properties": {"b": {}}}
    in_order, reversed_order = {"b": 1, "a": 2}, {"a": 2, "b": 1}
    schema = {"allOf": [{"$ref": "#/$defs/base"}], "properties": {"a": {}}, "$defs": {"base": base}}
    assert accepts(Json(schema, order="schema"), json.dumps(in_order))
    assert not accepts(Json(schema, order="schema"), json.dumps(reversed_order))
    assert accepts(Json(schema, order="any"), json.dumps(reversed_order))


@pytest.mark.parametrize("required", ["", "a", "b", "bd", "ac", "abcd"])
@pytest.mark.parametrize("more", [{}, {"minProperties": 3, "maxProperties": 4}, {"dependentRequired": {"a": ["x"]}}])
def test_a_key_may_come_once_the_required_keys_before_it_have(required, more):
    schema = {
        "properties": {key: {} for key in "abcd"},
        "required": list(required),
        "additionalProperties": True,
    } | more
    values = [dict.fromkeys(keys, 1) for size in range(6) for keys in itertools.permutations("abcdx", size)]

    def is_in_order(keys):
        return all(other in keys[:at] for at, key in enumerate(keys) for other in required if other < key)

    expected = [value for value in values if Draft202012Validator(schema).is_valid(value) and is_in_order(list(value))]
    assert list(map(list, accepted(schema, values))) == list(map(list, expected))


def test_any_order_takes_no_key_twice_and_still_requires():
    guide = Json({**A_AND_B, "required": ["a"]}, order="any")
    assert not accepts(guide, '{"a": 1, "b": 2, "a": 3}')
    assert not accepts(guide, '{"b": 2}')


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, []),
        ({"additionalProperties": True}, ["x_1", "z"]),
        ({"patternProperties": {"^x_": {}}}, ["x_1"]),
        ({"required": ["z"]}, ["z"]),
        ({"minProperties": 3}, ["x_1", "z"]),
    ],
)
def test_unnamed_keys_come_only_if_provided_for_or_needed(more, expected):
    values = [{"a": 1, "b": 2, key: 3} for key in ("x_1", "z")]
    assert [list(value)[-1] for value in accepted({**A_AND_B, **more}, values)] == expected


def test_a_branch_does_not_borrow_the_keys_of_another():
    branches = [{"properties": {key: {"type": "integer"}}, "required": [key]} for key in "ab"]
    schema, values = {"type": "object", "oneOf": branches}, [{"a": 1}, {"a": 1, "b": "x"}, {"a": 1, "b": 2}]
    assert accepted(schema, values) == values[:1]
    assert accepted(schema, values, extra_keys=True) == values[:2]


def test_default_whitespace_admits_the_usual_layouts_and_is_bounded():
    value, guide = {"k": [1, {"m": []}, {}]}, Json({})
    for layout in ({}, {"separators": (",", ":")}, {"indent": 4}, {"indent": "\t"}):
        assert accepts(guide, json.dumps(value, **layout))
    for text in (" 1", "1 ", "[  1]", "[\n\n1]", "[\n" + " " * 81 + "1]"):
        assert not accepts(guide, text)


def test_json_lines_keep_to_one_line():
    guide = Repeat(Json({"type": "array"}), separator="\n")
    assert accepts(guide, "[1, 2]\n[3]")
    assert not accepts(guide, "[1,\n2]")


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, ["1", "-20"], ["1.0", "1e2", "01"]),
        ({"const": 1}, ["1"], ["1.0"]),
        ({"enum": [1.0, 0.25, 1e-7]}, ["1", "1.0", "0.25", "1e-07", "0.0000001"], ["0.250"]),
        ({"type": "integer", "enum": [1.0]}, ["1"], ["1.0"]),
        ({"const": 1e23}, ["100000000000000000000000.0", "1e+23"], ["100000000000000000000000"]),
        ({"const": "é\n"}, ['"é\\n"', '"\\u00e9\\n"'], ['"é\\u000a"']),
        ({"type": "number", "multipleOf": 0.01}, ["1.25", "3"], ["1.255"]),
        ({"enum": ["2027-02-29", "2028-02-29"], "format": "date"}, ['"2028-02-29"'], ['"2027-02-29"']),
        ({"type": "string", "not": {"format": "date"}}, ['"x"'], ['"2028-02-29"']),
        ({"uniqueItems": True}, ['[1, "1", true, null, "true", []]'], ["[1, 1.0]", '["a", "\\u0061"]', "[0, -0]"]),
        ({"uniqueItems": True, "minItems": 2}, ['[1, "1"]'], ["[1, 1]", "[1, []]"]),
        ({"uniqueItems": True, "items": {"enum": [[1], {"k": 2}]}}, ['[[1], {"k":2}]'], ["[[1], [1]]"]),
        ({"uniqueItems": True, "items": {"enum": ["a", "1", 1]}}, ['["a", "1", 1]'], ['["\\u0061"]', '["a", "a"]']),
        ({"uniqueItems": True, "items": {"type": "object"}, "maxItems": 1}, ['[{"k": 1}]'], ["[{}, {}]"]),
    ],
)
def test_spellings(schema, good, bad):
    assert [text for text in good + bad if accepts(Json(schema), text)] == good


def test_unique_items_never_run_out_of_values():
    compiled = CLIENT.compile(Json({"type": "array", "items": {"enum": ["a", "ab", 1, 12]}, "uniqueItems": True}))
    rng = random.Random(0)
    arrays = [json.loads(text) for _ in range(200) if (text := random_text(compiled, rng))]
    assert max(map(len, arrays)) == 4
    assert all(len(set(array)) == len(array) for array in arrays)


def test_keys_do_not_run_out_before_one_has_the_value_that_is_needed():
    not_all_null = {"not": {"additionalProperties": {"type": "null"}}}
    schema = {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"enum": [None, 1]}, **not_all_null}
    compiled, rng = CLIENT.compile(Json(schema)), random.Random(0)
    objects = [json.loads(text) for _ in range(100) if (text := random_text(compiled, rng))]
    assert {"a": None, "b": 1} in objects
    assert all(1 in value.values() for value in objects)


def test_large_counts_and_lists_are_not_unrolled():
    assert accepted({"type": "string", "minLength": 3, "maxLength": 10**30}, ["ab", "abc"]) == ["abc"]
    assert accepted({"enum": [f"v{n}" for n in range(50_000)]}, ["v49999", "v50000"]) == ["v49999"]
    assert accepted({"oneOf": [{"const": n, "title": str(n)} for n in range(3000)]}, [2999, 3000]) == [2999]
    tagged = [{"properties": {"kind": {"const": n}}, "required": ["kind"]} for n in range(1000)]
    assert accepted({"type": "object", "oneOf": tagged}, [{"kind": 999}, {"kind": -1}]) == [{"kind": 999}]
    needs = {f"a{n}": [f"b{n}"] for n in range(100)}
    assert accepted({"dependentRequired": needs}, [{"a7": 1}, {"a7": 1, "b7": 1}]) == [{"a7": 1, "b7": 1}]
