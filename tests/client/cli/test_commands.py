import io
import json
import re
import subprocess
import sys

import jsonschema
import pytest

from gen_client.cli.main import main
from gen_client.prompts.file import read_prompt_lines

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEMA = {"type": "object", "properties": {"größe": {"enum": [1, 2]}}, "required": ["größe"]}


@pytest.fixture
def schema(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(SCHEMA, indent=2, ensure_ascii=False), encoding="utf-16", newline="\r\n")
    return str(path)


@pytest.fixture(scope="module")
def tiny_folder(tiny_model, smol_tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_model.save_pretrained(folder)
    smol_tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ([], 0, "The guide compiles."),
        (['{"größe": 1}'], 0, "satisfies"),
        (['{\n  "größe": 3}'], 1, "line 2, column 12: '3' is not allowed"),
        (['{"grö'], 1, "ends too early.\nExpected 'ße\"'"),
    ],
)
def test_check_says_where_a_text_leaves_the_guide(schema, capsys, text, status, message):
    assert main(["check", "--schema", schema, *text]) == status
    assert message in capsys.readouterr().out


def test_check_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from gen_client.cli.main import main; sys.exit(main())"
    run = subprocess.run([sys.executable, "-c", code, "check", "--regex", r"(a)\1"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "")
    assert run.stdout.startswith("The guide does not compile")


def test_generate_prints_the_output_and_reports_on_standard_error(capsys):
    pytest.importorskip("torch")
    arguments = ["--regex", r"It is [A-Z][a-z]{2,8}\.", "--spans", r"[A-Z]\w\w+", "--show-tokens"]
    assert main(["generate", "--model", SMOL, *arguments, "What is the capital of France?"]) == 0
    output = capsys.readouterr()
    assert re.fullmatch(r"It is [A-Z][a-z]{2,8}\.\n", output.out)
    assert re.search(r"tokens 2:\d  p=", output.err)
    assert re.search(r"«It»[\d.]+ « is»[\d.]+ \[ ", output.err)


def test_generate_reads_json_lines_and_a_bad_line_costs_no_other(tiny_folder, schema, service_target, tmp_path, capsys):
    lines = [
        '"One"',
        "",
        "{oops",
        '{"id": "b", "messages": [{"role": "user", "content": "Two"}]}',
        '[{"role": "user", "content": 5}]',
    ]
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    arguments = ["--schema", schema, "--prompts", str(prompts), "--target", service_target, "--spans", r"\b\d\b"]
    assert main(["generate", "--model", tiny_folder, *arguments]) == 1
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(record["line"], record.get("id"), "error" in record) for record in records] == [
        (1, None, False),
        (3, None, True),
        (4, "b", False),
        (5, None, True),
    ]
    for record in records[::2]:
        jsonschema.validate(record["value"], SCHEMA)
        assert [span["text"] for span in record["spans"]] == [str(record["value"]["größe"])]


def test_generate_stops_and_fails_when_cut_short(tiny_folder, capsys):
    assert main(["generate", "--model", tiny_folder, "--stop", "[aeiou]", "x"]) == 0
    assert re.fullmatch("[^aeiou]*[aeiou]\n", capsys.readouterr().out)
    assert main(["generate", "--model", tiny_folder, "--regex", r"\d{9}", "--max-new-tokens", "3", "x"]) == 1
    assert "--fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--schema", "missing.json", "x"], "missing.json"),
        (["--stop", "(", "x"], "not a regex"),
        (["--regex", "a", "--extra-keys", "x"], "go with --schema"),
        (["--device", "toaster", "x"], "toaster"),
    ],
)
def test_bad_arguments_get_one_line(tiny_folder, capsys, arguments, message):
    assert main(["generate", "--model", tiny_folder, *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_prompt_file_reads_the_same_however_it_was_saved(encoding, newline):
    data = newline.join(['"é\u2028x"', "  ", '{"prompt": "b"}', ""]).encode(encoding)
    assert [(line.number, line.prompt) for line in read_prompt_lines(data)] == [(1, "é\u2028x"), (3, "b")]


def test_a_prompt_file_in_a_legacy_encoding_is_refused():
    with pytest.raises(ValueError, match=r"line 2 .* UTF-8"):
        read_prompt_lines('"a"\n"é"'.encode("cp1252"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [{"role": "User", "content": "Hi"}]}', "lower case"),
        ('{"text": "Hi"}', '"prompt" or "messages"'),
        ('{"prompt": null}', "empty"),
        ('{"prompt": 2024}', "in quotes"),
        ("42", "in quotes"),
        ("[" * 1_000_000, "cannot be read"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_prompt_line_says_why(line, message):
    bad, good = read_prompt_lines(f'{line}\n"Hi"'.encode())
    assert message in bad.error
    assert (bad.prompt, good.prompt) == (None, "Hi")


def test_an_array_is_read_like_json_lines():
    chat = [{"role": "user", "content": "Hi"}]
    text = json.dumps(["One, ]", {"prompt": "Two", "messages": None, "stop": None}, chat], indent=2)
    read = read_prompt_lines(text.encode(), None)
    assert [(line.number, line.prompt) for line in read] == [(2, "One, ]"), (3, "Two"), (8, chat)]
    for indent in None, 2:
        assert [line.prompt for line in read_prompt_lines(json.dumps(chat, indent=indent).encode())] == [chat]
    with pytest.raises(ValueError, match="line 13"):
        read_prompt_lines(text[:-2].encode())


def test_output_is_utf8_and_numbers_keep_their_digits(tiny_folder, tmp_path, monkeypatch):
    value = '["接受", 12345678901234567890123]'
    (tmp_path / "schema.json").write_text(f'{{"const": {value}}}', encoding="utf-8")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'"x"')))
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    arguments = ["--schema", str(tmp_path / "schema.json"), "--whitespace", r"\n", "--prompts", "-"]
    assert main(["generate", "--model", tiny_folder, *arguments]) == 0
    (line,) = sys.stdout.buffer.getvalue().decode().splitlines()
    assert json.loads(line)["value"] == json.loads(value)


def test_a_text_past_the_models_context_gets_one_line(make_tiny_model, smol_tokenizer, tmp_path, capsys):
    make_tiny_model("gpt2", n_positions=4).save_pretrained(tmp_path)
    smol_tokenizer.save_pretrained(tmp_path)
    assert main(["generate", "--model", str(tmp_path), "x"]) == 2
    assert "context" in capsys.readouterr().err


def test_a_grammar_file(tmp_path, tiny_folder, capsys):
    path = tmp_path / "sums.gbnf"
    path.write_text('sum ::= sum "+" [0-9] |\n  [0-9]\n', encoding="utf-8-sig", newline="\r\n")
    guide = ["--grammar", str(path), "--start", "sum"]
    assert [main(["check", *guide, text]) for text in ("1+2", "1++")] == [0, 1]
    assert "column 3: '+' is not allowed" in capsys.readouterr().out
    assert main(["generate", "--model", tiny_folder, *guide, "--fit", "--max-new-tokens", "6", "Add."]) == 0
    assert re.fullmatch(r"\d(\+\d)*\n", capsys.readouterr().out)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_grammar_file_means_the_same_with_any_line_ending(tmp_path, capsys, newline):
    (path := tmp_path / "lines.gbnf").write_text('# Two lines\nlines ::= "a\nb"\n', newline=newline)
    assert [main(["check", "--grammar", str(path), *more, "a\nb"]) for more in ([], ["--start", "lines"])] == [1, 0]
    assert "pass --start lines" in capsys.readouterr().out


def test_a_grammar_that_names_a_token(tmp_path, capsys):
    (path := tmp_path / "turn.lark").write_text('start: <|im_start|> "user"')
    assert [main(["check", "--grammar", str(path), *more]) for more in ([], ["--tokenizer", SMOL])] == [1, 0]
    assert "pass --tokenizer" in capsys.readouterr().out


@pytest.mark.parametrize("prompt", ["The capital of France is", "The capital of France is "])
def test_tokens_are_shown_after_healing(capsys, prompt):
    pytest.importorskip("torch")
    assert main(["generate", "--model", SMOL, "--regex", "Paris|Rome", "--raw", "--show-tokens", prompt]) == 0
    output = capsys.readouterr()
    assert output.out == "Paris\n"
    assert "[ Paris]" in output.err


def test_a_seed_gives_the_same_samples_at_any_batch_size(tiny_folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("gen_client.cli.generate._BATCHES_AT_ONCE", 2)
    (prompts := tmp_path / "prompts.txt").write_text("Go\n" * 5)

    def texts(size):
        arguments = ["--regex", "[a-z]{12}", "--temperature", "1", "--seed", "7", "--batch-size", str(size)]
        assert main(["generate", "--model", tiny_folder, "--prompts", str(prompts), *arguments]) == 0
        return [json.loads(line)["text"] for line in capsys.readouterr().out.splitlines()]

    assert len(set(samples := texts(1))) == 5
    assert texts(2) == texts(8) == samples
