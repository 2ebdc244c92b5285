"""The files and types that the command line reads."""

import io
import json

import pytest

from gen_client import read_prompt_lines
from gen_client.cli.main import main

API = """\
openapi: 3.0.3
paths:
  /pets/{id}:
    get: {responses: {200: {schema: {$ref: '#/components/schemas/Pet'}}}}
components:
  schemas:
    Pet:
      type: object
      properties:
        land: {$ref: '#/components/schemas/Land'}
      required: [land]
    Land: {enum: [NO, 2025-01-31, 12:30, 1e3]}
"""


@pytest.mark.parametrize("pointer", ["/components/schemas/Pet", "/paths/~1pets~1{id}/get/responses/200/schema"])
def test_a_schema_within_a_yaml_document(tmp_path, capsys, pointer):
    (path := tmp_path / "api.yaml").write_text(API, encoding="utf-8-sig", newline="\r\n")
    for land, status in [('"NO"', 0), ('"2025-01-31"', 0), ('"12:30"', 0), ("1000", 0), ("false", 1)]:
        assert main(["check", "--schema", f"{path}#{pointer}", f'{{"land": {land}}}']) == status
    for wrong, message in [
        ("", f"{path}#/components/schemas/Pet"),
        ("#/components/schemas", "Land"),
        ("#/x", "no schema"),
    ]:
        capsys.readouterr()
        assert main(["check", "--schema", f"{path}{wrong}"]) == 1
        assert message in capsys.readouterr().out


@pytest.mark.parametrize("draft", [None, "04", "07"])
def test_a_part_is_free_of_its_files_keywords_and_can_refer_to_them(tmp_path, draft):
    schema = {"type": "integer", "definitions": {"many": {"type": "array", "items": {"$ref": "#"}}}}
    schema |= {"$schema": f"http://json-schema.org/draft-{draft}/schema#"} if draft else {}
    (path := tmp_path / "schema.json").write_text(json.dumps(schema))
    statuses = [main(["check", "--schema", f"{path}#/definitions/many", text]) for text in ("[1]", "1", "[[1]]")]
    assert statuses == [0, 1, 1]


@pytest.mark.parametrize("text", ["a: 1\na: 2", "&a [*a]", "maximum: .inf", "", "a: [", "a: !!python/name:os.sep"])
def test_yaml_that_json_cannot_hold_is_refused(tmp_path, capsys, text):
    (path := tmp_path / "schema.yml").write_text(text)
    assert main(["check", "--schema", str(path)]) == 1
    assert "does not compile" in capsys.readouterr().out


def test_a_type_is_found_in_the_working_directory_and_its_validators_run(tmp_path, monkeypatch, capsys):
    source = "from typing import Annotated\nfrom pydantic import AfterValidator\n"
    (tmp_path / "my_types.py").write_text(source + "Age = Annotated[str, AfterValidator(int)]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("elsewhere")
    assert [main(["check", "--type", "my_types:Age", text]) for text in ('"3"', '"x"', "3")] == [0, 1, 1]
    assert main(["check", "--type", "my_types:Aeg"]) == 2
    assert "Aeg" in capsys.readouterr().err


@pytest.mark.parametrize(("pattern", "status"), [(r"a\nb", 0), (r"a\r\nb(\r\n){2}", 0), (r"a\nb\n", 0), (r"a\nc", 1)])
def test_check_reads_standard_input(monkeypatch, pattern, status):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("a\r\nb\r\n\r\n".encode("utf-8-sig"))))
    assert main(["check", "--regex", pattern, "--text-file", "-"]) == status


@pytest.mark.parametrize("delimiter", ",;\t")
def test_prompts_as_csv(delimiter):
    text = 'Export|\n|\nID| Prompt |\n7|"One,\n""two"""\n||\n8|a|b\n9|\n|Three'.replace("|", delimiter)
    read = read_prompt_lines(text.encode("utf-8-sig"), "csv")
    assert [(line.number, line.id, line.prompt) for line in read] == [
        (4, "7", 'One,\n"two"'),
        (7, "8", None),
        (8, "9", None),
        (9, None, "Three"),
    ]


@pytest.mark.parametrize(
    "text", ['"Hi" he said\n\n2\n', 'prompt\n"""Hi"" he said"\n2', '"\\"Hi\\" he said"\n{"prompt": "2"}']
)
def test_the_first_line_tells_the_format(text):
    assert [line.prompt for line in read_prompt_lines(text.encode(), None)] == ['"Hi" he said', "2"]


def test_a_key_takes_effect_or_is_refused():
    told, unknown = read_prompt_lines(b'{"system": "Be brief", "prompt": "Hi"}\n{"prompt": "Hi", "max_tokens": 5}')
    assert [message["content"] for message in told.prompt] == ["Be brief", "Hi"]
    assert unknown.prompt is None and "max_tokens" in unknown.error
    for text, message in [
        ("prompt,a,A\na,b", "named 'a'"),
        ("text\na", "`prompt` column"),
        ('prompt\n"a\nb', "line 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_prompt_lines(text.encode(), "csv")
