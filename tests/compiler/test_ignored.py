"""What `maskwire check` says has no effect."""

import json

import pytest

from gen_client.cli.main import main


@pytest.mark.parametrize(
    ("schema", "note"),
    [
        ({"max_length": 3}, "#/max_length: `max_length` has no effect; did you mean `maxLength`?"),
        ({"items": {"requried": []}}, "#/items/requried: `requried` has no effect; did you mean `required`?"),
        ({"type": "array", "min": 1}, "#/min: `min` has no effect; did you mean `minItems`?"),
        ({"format": "datetime"}, '#/format: the format "datetime" has no effect; did you mean `date-time`?'),
        ({"type": "array", "maxLength": 3}, 'on the type "array"; did you mean `maxItems`?'),
        ({"name": "n", "schema": {"then": {}}}, "#/schema/then: `then` has no effect without `if`"),
        ({"openapi": "3.0.3", "$ref": "#/components/a", "components": {"a": {"xml": {}}}}, "#/components/a/xml:"),
        ({"title": "T", "properties": {"typo": {"required": True, "default": {"typo": 1}}}}, None),
    ],
)
def test_each_keyword_without_effect_is_listed(schema, note, tmp_path, capsys):
    (path := tmp_path / "schema.json").write_text(json.dumps(schema))
    assert main(["check", "--schema", str(path)]) == 0
    _, *notes = capsys.readouterr().out.splitlines()
    assert [note in line for line in notes] == ([True] if note else [])
