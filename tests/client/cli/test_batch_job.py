"""`maskwire generate` over a file: templates, columns, and going on after an interrupt."""

import functools
import json

import pytest

from client.cli.test_commands import tiny_folder  # noqa: F401
from gen_client import MaskClient, read_prompt_lines
from gen_client.cli.main import main
from gen_client.cli.output_file import locked_for_appending

REVIEWS = 'Reviews;;\n;Review Text;stars\n0;"Good; {very}";5\n1;;3\n;Review Text;stars\n2;Bad;\n3;Fair;3\n'
TOOL = {"name": "rate", "parameters": {"properties": {"stars": {"enum": [1, 5]}}, "required": ["stars"]}}


@pytest.fixture
def generate(tiny_folder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(REVIEWS.replace(";Review Text;stars\n2", "2"), encoding="utf-8-sig")
    return lambda *arguments: main(["generate", "--model", tiny_folder, *arguments])


def test_a_template_makes_prompts_from_columns():
    text = REVIEWS.replace("\n;Review", "\nn;Review")
    read = read_prompt_lines(text.encode(), None, template="{{Rate}}: {review text}")
    assert [line.prompt or line.error for line in read] == [
        "{Rate}: Good; {very}",
        "the prompt is empty",
        "{Rate}: Bad",
        "{Rate}: Fair",
    ]
    assert read[2].columns == {"n": "2", "Review Text": "Bad", "stars": ""}
    good, bad = read_prompt_lines(b'{"a": [1], "id": 7, "seed": "kale"}\n{"b": 1}', template="Is {a} long?")
    assert (good.prompt, good.id, good.columns) == ("Is [1] long?", 7, {"a": [1], "seed": "kale"})
    assert "'a'" in bad.error


def test_a_column_that_the_template_names_is_data():
    linux, other = read_prompt_lines(b"id,system\n,Linux\n2,", "csv", template="{id}: {system}")
    assert (linux.prompt, linux.columns, other.prompt) == (": Linux", {"system": "Linux"}, "2: ")


@pytest.mark.parametrize("template", ["Rate it", 'As {"a": 1}: {stars}', "{stars", "{}", "{review}"])
def test_a_template_that_names_no_column_is_refused(template):
    with pytest.raises(ValueError, match=r"column"):
        read_prompt_lines(REVIEWS.encode(), "csv", template=template)


def test_an_empty_prompt_is_its_lines_error():
    read = read_prompt_lines(b'""\n{"prompt": " ", "city": "Oslo"}\n"Hi"')
    assert [line.error for line in read] == ["the prompt is empty", "the prompt is empty", None]
    assert read[1].columns == {"city": "Oslo"}


def test_a_job_goes_on_where_it_was_cut(generate, tmp_path, capsys):
    job = ["--prompts", "in.csv", "--template", "Rate: {review text}", "--output", "out.jsonl", "--regex", "[a-z]{9}"]
    job += ["--temperature", "1", "--seed", "3"]
    assert generate(*job) == 1
    whole = (output := tmp_path / "out.jsonl").read_bytes()
    records = [json.loads(line) for line in whole.splitlines()]
    assert [(record["columns"]["stars"], "error" in record) for record in records] == [
        ("5", False),
        ("3", True),
        ("", False),
        ("3", False),
    ]
    for size in (3, whole.index(b"Bad"), len(whole) - 1, len(whole)):
        output.write_bytes(whole[:size])
        assert (generate(*job), output.read_bytes()) == (1, whole)
    assert capsys.readouterr().out == ""
    for other in (["--seed", "4"], ["--template", "Judge: {review text}"], ["--output", "in.csv"]):
        assert (generate(*job, *other), output.read_bytes()) == (2, whole)
    for text in "Mine", '{"line": 3, "text": "Mine"}', '{"line": 30, "te':
        (notes := tmp_path / "notes").write_text(text)
        assert (generate(*job, "--output", "notes"), notes.read_text()) == (2, text)


def test_a_file_takes_one_run_at_a_time(generate, tmp_path, capsys):
    with locked_for_appending(output := tmp_path / "out.jsonl"):
        assert generate("--prompts", "in.csv", "--template", "{stars}", "--output", "out.jsonl") == 2
    assert ("another run" in capsys.readouterr().err, output.read_bytes()) == (True, b"")


def test_a_line_that_fails_as_it_is_generated_changes_no_other(generate, tmp_path, monkeypatch):
    monkeypatch.setattr("gen_client.cli.generate.MaskClient", functools.partial(MaskClient, max_state_bytes=64))
    (tmp_path / "nested.gbnf").write_text('root ::= "(" root ")" | "[" root "]" | "x"')
    (tmp_path / "in.txt").write_text("".join(f"Go {count}\n" for count in range(12)))
    job = ["--prompts", "in.txt", "--grammar", "nested.gbnf", "--temperature", "1", "--seed", "1", "--output", "out"]
    assert generate(*job) == 1
    lines = (output := tmp_path / "out").read_text().splitlines(keepends=True)
    failed = [at for at, line in enumerate(lines) if "max_state_bytes" in line]
    assert len(lines) == 12 > len(failed) + failed[0] + 1
    for kept, size in (0, "1"), (failed[0] + 1, "3"):
        output.write_text("".join(lines[:kept]))
        assert (generate(*job, "--batch-size", size), output.read_text()) == (1, "".join(lines))


def test_an_option_that_may_be_cut_is_its_lines_error(generate, capsys):
    job = ["--prompts", "in.csv", "--template", "{stars}", "--max-new-tokens", "1", "--no-weigh"]
    assert generate(*job, "--choice", "7", "--choice", "77") == 1
    assert capsys.readouterr().out.count("cut short") == 3


def test_a_choice_has_its_probabilities(generate, capsys):
    generate("--prompts", "in.csv", "--template", "{stars}", "--choice", "good", "--choice", "bad", "--no-describe")
    record = json.loads(capsys.readouterr().out.splitlines()[0])
    assert record["value"] == max(record["probabilities"], key=record["probabilities"].get)
    assert sum(record["probabilities"].values()) == pytest.approx(1)
    assert generate("--choice", "good,bad", "Hi") == 2


def test_calls_are_printed_as_json(generate, tmp_path, capsys):
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]), encoding="utf-16")
    tools = ["--tools", "tools.json", "--tool-choice", "rate"]
    assert generate(*tools, "Hi") == 0
    assert json.loads(capsys.readouterr().out)["function"]["arguments"]["stars"] in (1, 5)
    generate(*tools, "--prompts", "in.csv", "--template", "{stars}")
    record = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (record["content"], record["tool_calls"][0]["function"]["name"]) == ("", "rate")
    assert generate(*tools, "--max-new-tokens", "3", "Hi") == 1


def test_reasoning_has_its_own_key(tiny_model, smol_tokenizer, tmp_path, capsys):
    tiny_model.save_pretrained(tmp_path)
    smol_tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    (prompts := tmp_path / "prompts.txt").write_text("Hi")
    job = ["generate", "--model", str(tmp_path), "--regex", "[0-9]", "--reasoning", "3"]
    assert main([*job, "--prompts", str(prompts)]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["reasoning"] and record["content"].isdigit()
    assert main([*job, "Hi"]) == 0
    assert capsys.readouterr() == (record["content"] + "\n", record["reasoning"] + "\n")
    assert main([*job[:3], "--reasoning", "on", "--max-new-tokens", "2", "--prompts", str(prompts)]) == 1
    assert "cut short" in json.loads(capsys.readouterr().out)["error"]
