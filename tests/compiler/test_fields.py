import pytest

from compiler.texts import accepts
from gen_client import GuideError, Json

ROW = {
    "type": "object",
    "properties": {"x": {"type": "string"}, "y": {"type": "integer"}, "z": {"$ref": "#/properties/x"}},
    "required": ["x", "z"],
}


def test_types_and_required_follow_position():
    guide = Json(ROW).with_fields(["y", 'q"é', "x"])
    assert accepts(guide, '{"y": "a", "q\\"é": 1, "x": "b"}')
    assert accepts(guide, '{"y": "a", "x": "b"}')
    assert not accepts(guide, '{"y": "a", "x": 1}')
    assert not accepts(guide, '{"y": "a"}')


def test_fields_past_the_names_are_dropped():
    guide = Json({"type": "array", "items": {**ROW, "properties": {"x": {}, "z": {}}}}).with_fields(["k"], at="/items")
    assert accepts(guide, '[{"k": 1}]')
    assert not accepts(guide, '[{"k": 1, "z": 2}]')


def test_the_original_is_unchanged():
    guide = Json(ROW)
    guide.with_fields(["k"])
    assert guide.schema == ROW


@pytest.mark.parametrize(
    ("names", "at", "cause"),
    [
        (["a", "a"], "", "given twice"),
        (list("abcd"), "", "4 names for 3"),
        (["a"], "/properties/x", "no `properties`"),
        (["a"], "/items", "nothing here"),
        ("abc", "", "list of strings"),
    ],
)
def test_bad_names_are_refused(names, at, cause):
    with pytest.raises(GuideError, match=cause):
        Json(ROW).with_fields(names, at=at)
