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
