"""What model APIs wrap around a schema, and documents that only hold schemas."""

import json
import re

import pytest

from compiler.texts import CLIENT, accepted, accepts
from gen_client import GuideError, Json

ORDER = {
    "type": "object",
    "properties": {"id": {"$ref": "#/$defs/id"}},
    "required": ["id"],
    "$defs": {"id": {"type": "integer"}},
}
VALUES = [{"id": 4}, {"id": "4"}, {}, "banana"]
ENVELOPES = {
    "/schema": lambda s: {"name": "order", "strict": True, "schema": s},
    "/json_schema/schema": lambda s: {"type": "json_schema", "json_schema": {"name": "order", "schema": s}},
    "/response_format/json_schema/schema": lambda s: {"model": "m", "response_format": {"json_schema": {"schema": s}}},
    "/text/format/schema": lambda s: {"text": {"format": {"type": "json_schema", "name": "order", "schema": s}}},
    "/function/parameters": lambda s: {"type": "function", "function": {"name": "order", "parameters": s}},
    "/parameters": lambda s: {"type": "function", "name": "order", "parameters": s},
    "/input_schema": lambda s: {"name": "order", "description": "Orders.", "input_schema": s},
    "/inputSchema": lambda s: {"name": "order", "inputSchema": s, "outputSchema": {"type": "string"}},
    "/toolSpec/inputSchema/json": lambda s: {"toolSpec": {"name": "order", "inputSchema": {"json": s}}},
}


@pytest.mark.parametrize(("pointer", "wrap"), ENVELOPES.items(), ids=ENVELOPES)
def test_an_envelope_stands_for_its_schema(pointer, wrap):
    assert accepted(wrap(ORDER), VALUES) == [{"id": 4}]
    for at in ("", pointer):
        assert accepts(Json(wrap(ORDER)).with_fields(["number"], at), '{"number": 4}')
    with pytest.raises(GuideError) as refusal:
        CLIENT.compile(Json(wrap({"items": {"type": "text"}})))
    assert refusal.value.pointer == f"{pointer}/items/type"


def test_envelopes_that_imply_their_schema():
    assert accepted({"type": "json_object"}, VALUES) == VALUES[:3]
    assert accepted({"type": "function", "function": {"name": "now"}}, VALUES) == [{}]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "name": "order", "schema": ORDER},
        {"enum": ["banana"], "openapi": "3.1.0"},
    ],
)
def test_a_schema_is_not_taken_for_an_envelope(schema):
    assert "banana" in accepted(schema, VALUES)


@pytest.mark.parametrize(
    "schema",
    [
        {"$schema": "https://json-schema.org/draft/2020-12/schema", "schema": ORDER},
        {"name": {"type": "string"}, "schema": ORDER},
        {"text": {"type": "string", "format": "date"}},
    ],
)
def test_a_map_of_fields_is_not_taken_for_an_envelope(schema):
    with pytest.raises(GuideError, match="map of fields"):
        accepted(schema, VALUES)


def test_a_content_schema_is_no_field():
    assert accepted({"contentSchema": {"type": "object"}}, ["a", 1]) == ["a", 1]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"type": "json_schema", "json_schema": {"name": "order"}}, "holds no schema"),
        ({"type": "function", "name": "order", "parameters": {}, "required": ["id"]}, "move it into the schema"),
        ({"name": "order", "schema": json.dumps(ORDER)}, "must be an object"),
        ({"tools": [{"name": "order", "parameters": ORDER}]}, "list of tools"),
    ],
)
def test_a_broken_envelope_is_refused(document, cause):
    with pytest.raises(GuideError, match=cause):
        CLIENT.compile(Json(document))


@pytest.mark.parametrize(
    "document",
    [
        {"openapi": "3.0.3", "paths": {}, "components": {"schemas": {"a/b %41": {"type": "string"}}}},
        {"swagger": "2.0", "paths": {}, "definitions": {"Fruit": {"type": "string"}}},
    ],
)
def test_the_advice_for_an_api_document_works(document):
    with pytest.raises(GuideError, match="not a schema") as refusal:
        CLIENT.compile(Json(document))
    advice = json.loads("{" + re.search('add (".*")', str(refusal.value))[1] + "}")
    assert accepted(document | advice, VALUES) == ["banana"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda schema: {"name": "w", "parameters": schema, "required": ["city"]},
        lambda schema: {"type": "function", "function": {"name": "w", "parameters": schema, "required": ["city"]}},
        lambda schema: {"type": "json_schema", "json_schema": {"schema": schema, "additionalProperties": False}},
    ],
)
def test_a_keyword_that_slipped_out_of_the_schema_is_refused(wrap):
    with pytest.raises(GuideError, match="move it into the schema"):
        CLIENT.compile(Json(wrap({"type": "object", "properties": {"city": {"type": "string"}}})))
