"""Schemas as people and their tools write them."""

import base64
import json
import warnings

import pytest
from pydantic import BaseModel

from compiler.texts import CLIENT, accepted, accepts
from gen_client import Concat, Grammar, GuideError, GuideWarning, Json, StructuralTag, Tools
from gen_client.cli.main import main

STRING, NO_LEVEL = {"type": "string"}, {"type": "string", "enum": [1, 2]}
EMPTY = {"type": "object", "properties": {}}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _tag(schema, style="json"):
    return StructuralTag({"format": {"type": "json_schema", "json_schema": schema, "style": style}})


def _tool_takes(parameters, arguments):
    tools = Tools([{"name": "f", "parameters": parameters}], choice="required")
    return accepts(tools, f'<tool_call>\n{{"name": "f", "arguments": {json.dumps(arguments)}}}\n</tool_call>')


def test_empty_properties_are_a_free_map():
    free = {"data": {"age": 34}}
    assert (
        accepted(_object(data=EMPTY), [free])
        and accepted(EMPTY, [free])
        and accepted(EMPTY | {"required": ["data"]}, [free])
    )
    assert _tool_takes(_object(data=EMPTY), free) and accepts(_tag(_object(data=EMPTY)), json.dumps(free))
    assert not accepted(EMPTY | {"additionalProperties": False}, [free])
    assert accepted({"allOf": [EMPTY, _object(a=STRING)]}, [free, {"a": ""}]) == [{"a": ""}]


def test_no_parameters_and_no_fields_stay_empty():
    class Stop(BaseModel):
        pass

    assert _tool_takes(EMPTY, {}) and not _tool_takes(EMPTY | {"required": []}, {"a": 1})
    assert _tool_takes(EMPTY | {"additionalProperties": True}, {"a": 1})
    for guide in (Json(Stop), Json({"name": "f", "input_schema": EMPTY}), _tag(EMPTY)):
        assert accepts(guide, "{}") and not accepts(guide, '{"a": 1}')


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (_object(level=NO_LEVEL) | {"additionalProperties": False}, "/properties/level"),
        ({"additionalProperties": False} | _object(level=NO_LEVEL), "/properties/level"),
        (_object(level=NO_LEVEL) | {"unevaluatedProperties": False}, "/properties/level"),
        (_object(level=NO_LEVEL) | {"additionalProperties": {"not": {}}}, "/properties/level"),
        (_object(other=STRING) | {"additionalProperties": False}, ""),
    ],
)
def test_a_contradiction_in_a_closed_object_is_blamed_on_its_cause(schema, pointer):
    with pytest.raises(GuideError) as caught:
        CLIENT.compile(Json(schema | {"required": ["level"]}))
    assert caught.value.pointer == pointer


def _warned(guide):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CLIENT.compile(guide)
    return [str(warning.message).partition(":")[0] for warning in caught if warning.category is GuideWarning]


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (_object(a=STRING, b=NO_LEVEL), "/properties/b"),
        (_object(b={"type": "array", "items": STRING, "enum": ["x"]}), "/properties/b"),
        (_object(b={"type": "array", "minItems": 3, "maxItems": 2}), "/properties/b"),
        (_object(b=_object(c=NO_LEVEL) | {"required": ["c"]}), "/properties/b"),
        (
            _object(a={"items": _object(b={"type": "integer", "minimum": 2, "maximum": 1})}),
            "/properties/a/items/properties/b",
        ),
        (_object(b={"type": "array", "items": NO_LEVEL, "minItems": 1}), "/properties/b"),
        (_object(b=EMPTY | {"minProperties": 1, "additionalProperties": False}), "/properties/b"),
        (_object(b=_object(c={"$ref": "#/properties/b"}) | {"required": ["c"]}), "/properties/b"),
        ({"allOf": [_object(b=STRING), _object(b={"type": "integer"})]}, "/allOf/1/properties/b"),
        ({"allOf": [_object(a=STRING) | {"additionalProperties": False}, _object(b=STRING)]}, "/allOf/1/properties/b"),
    ],
)
def test_an_optional_property_that_nothing_satisfies_is_named(schema, pointer):
    for guide in (Json(schema), Concat("Here: ", Json(schema)), _tag(schema, "qwen_xml"), _tag(schema, "gemma")):
        assert f"at #{pointer}" in _warned(guide)


@pytest.mark.parametrize(
    "schema",
    [
        _object(a=False, b={"not": {}}, c={"$ref": "#/$defs/never"}) | {"$defs": {"never": False}},
        {"allOf": [_object(a=STRING), _object(a=False)]},
        _object(a=STRING, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"anyOf": [_object(a=False, b=STRING), _object(a=STRING)]},
    ],
)
def test_a_property_that_is_forbidden_on_purpose_is_not(schema):
    assert _warned(Json(schema)) == []


def test_check_names_the_property_and_the_cause(tmp_path, capsys):
    (file := tmp_path / "schema.json").write_text(json.dumps(_object(level=NO_LEVEL)))
    assert main(["check", "--schema", str(file), "{}"]) == 0
    said = capsys.readouterr().out
    assert 'Warning, at #/properties/level: the property "level" is never written' in said and '"enum": [1, 2]' in said


@pytest.mark.parametrize(
    ("array", "good", "bad"),
    [
        ({"type": "array", "items": STRING, "enum": ["a", "1"]}, ["1", "a"], ["b"]),
        ({"type": "ARRAY", "enum": ["a"]}, ["a"], [1]),
        ({"type": ["array", "null"], "items": {"type": "integer"}, "enum": ["1", None]}, [1], [2]),
        ({"type": "array", "items": {"enum": ["a", "b"]}, "enum": ["a", "c"]}, ["a"], ["c"]),
        ({"type": "array", "enum": [["a"]]}, ["a"], ["a", "a"]),
    ],
)
def test_in_a_tool_an_enum_on_an_array_means_its_items(array, good, bad):
    assert _tool_takes(_object(tags=array), {"tags": good}) and not _tool_takes(_object(tags=array), {"tags": bad})


@pytest.mark.parametrize(
    ("options", "count"),
    [({"whitespace_flexible": False}, 1), ({"whitespace_pattern": r"\s{1,2}"}, 3), ({"lenient": True}, 2)],
)
def test_x_guidance_sets_the_whitespace(options, count):
    schema, texts = {"type": "array", "x-guidance": options}, ["[1,2]", "[ 1, 2]", "[1,  2]", "[1,   2]"]
    for guide in (Grammar(f"start: %json {json.dumps(schema)}"), Json(schema)):
        assert [text for text in texts if accepts(guide, text)] == texts[:count]
    assert [text for text in texts if accepts(Json(schema, whitespace=" ?"), text)] == texts[: min(count, 2)]


@pytest.mark.parametrize("options", [{"item_separator": ", "}, {"json_allowed_escapes": "n"}, {"whitespace": ""}])
def test_other_options_of_x_guidance_are_refused(options):
    with pytest.raises(GuideError) as caught:
        CLIENT.compile(Json({"type": "array", "x-guidance": options}))
    assert caught.value.pointer == f"/x-guidance/{next(iter(options))}"


def test_base64url_is_padded_unless_its_pattern_forbids_that():
    padded = [base64.urlsafe_b64encode(b"\xfb\xff\xfe\xfd"[:size]).decode() for size in (1, 2, 4)]
    bare, schema = [text.rstrip("=") for text in padded], STRING | {"format": "base64url"}
    assert accepted(schema, padded + bare) == accepted(schema | {"pattern": "^.{1,9}$"}, padded + bare) == padded
    assert accepted(schema | {"pattern": "^[A-Za-z0-9_-]*$"}, [*padded, *bare, "a", "ab"]) == bare


@pytest.mark.parametrize("style", ["qwen_xml", "glm_xml", "kimi_k3_xml"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING, ["Oslo", "", ' "a"\n'], []),
        ({"enum": ["a", 1]}, ["a", "1"], ['"a"', ""]),
        ({"type": "array", "items": STRING}, ['["a"]'], ["a"]),
        ({"properties": {"a": STRING}, "required": ["a"]}, [], ["Oslo"]),
    ],
)
def test_a_value_that_is_no_object_is_bare_in_an_xml_style(style, schema, good, bad):
    assert [text for text in good + bad if accepts(_tag(schema, style), text)] == good


@pytest.mark.parametrize("extra_keys", [True, False])
def test_extra_keys_opens_the_parameters_of_a_tool_that_names_none(extra_keys):
    tool = {"name": "f", "parameters": {"type": "object", "properties": {}}}
    matcher = CLIENT.compile(Json(tool, extra_keys=extra_keys)).matcher()
    matcher.advance(ord("{"))
    assert (ord('"') in matcher.allowed_tokens()) == extra_keys


def test_a_bare_string_cannot_hold_the_end_of_its_tag():
    content = {"type": "json_schema", "json_schema": STRING, "style": "qwen_xml"}
    guide = StructuralTag({"format": {"type": "tag", "begin": "<f>", "content": content, "end": "</f>"}})
    assert [accepts(guide, text) for text in ("<f>a</g></f>", "<f>a</f>b</f>")] == [True, False]


@pytest.mark.parametrize("inner", [_object(c=NO_LEVEL) | {"required": ["c"]}, {"$ref": "#/$defs/b"}])
def test_one_cause_gives_one_warning(inner):
    definitions = {"$defs": {"b": _object(c=NO_LEVEL) | {"required": ["c"]}}} if "$ref" in inner else {}
    assert _warned(Json(definitions | _object(b=inner))) == ["at #/properties/b"]
