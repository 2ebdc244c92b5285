import json
import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(smol_model, smol_tokenizer, monkeypatch, capsys):
    """Runs an example as a script, on the model that is already loaded, and returns what it printed."""
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: smol_model)
    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", lambda *_: smol_tokenizer)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_demo(run):
    output = run("demo.py")
    assert re.search(r"Person\(name='.*', age=\d+, city='.*'\)", output)
    assert re.search(r"year +tokens +\d+:\d+ +p=\S+ +\d{4}", output)
    assert output.count("mask latency") == 4


def test_final_choice(run):
    output = run("final_choice.py")
    assert re.search(r"Final choice: (Yes|No)\n'\1' is tokens", output)
    assert sum(map(float, re.findall(r"P\(\w+\) = (.*)", output))) == pytest.approx(1, abs=0.002)


def test_agent_loop(run):
    assert re.match(
        r"get_temperature\(\{'city': '(\w+)'\}\) -> It is \d+ degrees in \1.*Answer: ", run("agent_loop.py"), re.S
    )


def test_think_longer(run):
    assert 1 <= run("think_longer.py").count("\nWait, but") <= 3


def test_ban_phrases(run):
    plain, banned = run("ban_phrases.py").split("With the ban:")
    assert re.search("Once upon a time|In the heart of", plain)
    assert not re.search("Once upon a time|In the heart of", banned)


def test_reward_tags(run):
    assert re.match(r"(接受|拒绝|\d+)</v>.*\nVerdicts: \[.+\]", run("reward_tags.py"), re.DOTALL)


def test_keyword_tree(run):
    assert re.match(r"<e>animal[^<]*<e>(bird[^<]*<e>(owl|gull)|fish[^<]*<e>(cod|eel))", run("keyword_tree.py"))


def test_table_rows(run):
    rows = [json.loads(line) for line in run("table_rows.py").splitlines()]
    assert [list(row) for row in rows] == [["city", "founded", "country"]] * 2 + [["name", "age"]] * 2


def test_extract_records(run):
    records = [json.loads(line) for line in run("extract_records.py").splitlines()]
    assert [record["line"] for record in records] == [1, 2, 3, 4]
    assert "not JSON" in records[2]["error"]
    assert all(0 <= value <= 1 for record in (records[0], records[3]) for value in record["confidence"].values())


def test_continuous_batching(run, service_target):
    output = run("continuous_batching.py", service_target)
    assert output.count(" -> ") == 4
    assert re.search(r"-> '\d{4}-\d\d-\d\d'", output)


def test_sql_query(run):
    assert len(re.findall(r"^SELECT .* FROM (people|books).*; reads \1: \[.*\]$", run("sql_query.py"), re.M)) == 2


def test_quoted_fields(run):
    assert len(re.findall(r"^\w+ = .*, from characters \d+ to \d+$", run("quoted_fields.py"), re.MULTILINE)) == 3
