"""Other documents and dynamic references, against `jsonschema`."""

import jsonschema
import pytest
import referencing.jsonschema

from compiler.texts import CLIENT, accepted
from gen_client import GuideError, Json

SITE = "https://example.com/"


def items_of(kind):
    return {"$ref": "list.json", "$defs": {"item": {"$dynamicAnchor": "item", "type": kind}}}


DOCUMENTS = {
    SITE + "list.json": {
        "type": "array",
        "items": {"$dynamicRef": "#item"},
        "$defs": {"any": {"$dynamicAnchor": "item"}},
    },
    SITE + "strings.json": items_of("string"),
    SITE + "integers.json": items_of("integer"),
    SITE + "parts/all.json": {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$anchor": "b", "$ref": "../strings.json"}}},
    SITE + "old.json": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "integer",
        "minimum": 1,
        "exclusiveMinimum": True,
    },
    "plain.json": {"type": "null"},
    SITE + "scoped.json": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "definitions": {"v": {"type": "null"}},
        "allOf": [{"id": "in.json", "definitions": {"v": {"type": "integer"}}, "allOf": [{"$ref": "#/definitions/v"}]}],
    },
}
VALUES = [None, 1, 2, [], [1], ["a"], [1, "a"], [[1], ["a"]], [["a"], [1]], [["a"], ["a"]]]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": SITE + "list.json"},
        {
            "$id": SITE + "mine.json",
            "type": "array",
            "prefixItems": [{"$ref": "integers.json"}, {"$ref": "strings.json"}],
        },
        {"$ref": SITE + "parts/all.json#/$defs/a", "$defs": {"b": {"type": "null"}}},
        {"$ref": SITE + "parts/all.json#b"},
        {"not": {"$ref": SITE + "integers.json"}},
        {"$ref": SITE + "old.json"},
        {"$ref": "plain.json"},
        {"$ref": SITE + "scoped.json"},
    ],
)
def test_references_mean_what_they_do_to_a_validator(schema):
    draft = referencing.jsonschema.DRAFT202012
    registry = referencing.Registry().with_contents(DOCUMENTS.items(), default_specification=draft)
    validator = jsonschema.Draft202012Validator(schema, registry=registry)
    expected = [value for value in VALUES if validator.is_valid(value)]
    assert expected and expected != VALUES
    for given in (schema, {"name": "wrapped", "schema": schema}):
        assert accepted(given, VALUES, documents=DOCUMENTS) == expected


def test_errors_name_the_document():
    with pytest.raises(GuideError, match="pass it in `documents`"):
        CLIENT.compile(Json({"$ref": SITE + "missing.json"}, documents=DOCUMENTS))
    with pytest.raises(GuideError, match=r"x-documents/a\.json/type"):
        CLIENT.compile(Json({"$ref": "a.json"}, documents={"a.json": '{"type": "text"}'}))
    with pytest.raises(GuideError, match=r"the document 'a\.json' is not JSON"):
        Json({"$ref": "a.json"}, documents={"a.json": "{"})


@pytest.mark.parametrize("document", [{"name": "n", "schema": {"type": "null"}}, {"id": {"enum": [1]}}])
def test_a_document_that_is_no_schema_is_refused(document):
    with pytest.raises(GuideError, match=r"x-documents/a\.json: this"):
        CLIENT.compile(Json({"$ref": "a.json"}, documents={"a.json": document}))


def test_documents_survive_an_envelope_and_new_names():
    other = {"$id": "d/a.json", "properties": {"p": {"$ref": "b.json"}, "q": {"$ref": "#/properties/p"}}}
    guide = Json({"properties": {"x": {"$ref": "d/a.json"}}}, documents={"d/a.json": other, "d/b.json": {"const": 1}})
    wrapped = {"name": "n", "schema": guide.with_fields(["y"]).schema}
    assert accepted(wrapped, [{"y": {"q": 1}}, {"y": {"q": 2}}]) == [{"y": {"q": 1}}]
    named = Json({"$id": SITE + "r", "properties": {"x": {}, "w": {"$ref": "r#/properties/x"}}})
    with pytest.raises(GuideError, match="by the schema's URI"):
        named.with_fields(["w", "x"])
