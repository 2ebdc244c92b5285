import pytest

from gen_client import GuideWarning, Json, Tools

SCHEMA = {"type": "object", "properties": {"level": {"type": "string", "enum": [1, 2]}}}


@pytest.mark.parametrize("guide", [Json(SCHEMA), Tools([{"name": "f", "parameters": SCHEMA}], format="hermes")])
def test_a_warning_reaches_the_caller_from_every_cache(client, guide):
    for _ in range(2):
        with pytest.warns(GuideWarning, match='at #/properties/level: the property "level" is never') as caught:
            client.compile(guide)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("keyword", ["max_length", "maxlength"])
def test_a_misspelled_constraint_gives_a_warning(client, keyword):
    schema = {"type": "object", "properties": {"a": {"type": "string", keyword: 3}}}
    with pytest.warns(GuideWarning, match=f"#/properties/a/{keyword}: .* did you mean `maxLength`"):
        client.compile(Json(schema))
    assert client.compile(Json(schema)).matcher('{"a": "long"}').is_complete


@pytest.mark.filterwarnings("error")
def test_data_that_looks_like_one_gives_none(client):
    schema = {"properties": {"max_length": True}, "default": {"max_length": 3}}
    assert client.compile(Json(schema)).matcher('{"max_length": 3}').is_complete


def test_a_schema_full_of_misspellings_gives_few_warnings(client):
    schema = {"properties": {f"key{number}": {"max_length": 3} for number in range(500)}}
    with pytest.warns(GuideWarning) as caught:
        client.compile(Json(schema))
    assert len(caught) == 20
