import pytest

from gen_client import GuideWarning, Json, Tools

SCHEMA = {"type": "object", "properties": {"level": {"type": "string", "enum": [1, 2]}}}


@pytest.mark.parametrize("guide", [Json(SCHEMA), Tools([{"name": "f", "parameters": SCHEMA}], format="hermes")])
def test_a_warning_reaches_the_caller_from_every_cache(client, guide):
    for _ in range(2):
        with pytest.warns(GuideWarning, match='at #/properties/level: the property "level" is never') as caught:
            client.compile(guide)
        assert [warning.filename for warning in caught] == [__file__]
