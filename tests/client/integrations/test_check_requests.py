import json

from gen_client.cli.main import main

BAD = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"(a)\1"}}}
POEMS = {"type": "array", "items": {"type": "string"}, "minItems": 3}


def chat(schema=None, **fields):
    form = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    return {"messages": [{"role": "user", "content": "Go."}]} | (form if schema else {}) | fields


def check(tmp_path, capsys, requests, *options):
    lines = [request if isinstance(request, str) else json.dumps(request) for request in requests]
    (log := tmp_path / "log.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return main(["check", "--requests", str(log), *options]), capsys.readouterr().out.splitlines()


def test_each_refusal_is_named_with_its_line(tmp_path, capsys):
    tool = {"name": "echo", "parameters": BAD}
    requests = [
        chat(POEMS, stop="x"),
        {"custom_id": "a", "body": chat(BAD)},
        "",
        chat(tools=[{"type": "function", "function": tool}]),
        {"input": "Go.", "tools": [{"type": "function", "strict": True, **tool}, {"type": "web_search"}]},
        {"text": "Go.", "sampling_params": {"ebnf": "root ::= missing"}},
        chat(structured_outputs={"regex": "a"}, stop=["a"], vllm_xargs={"maskwire_fit": 1}),
        {"input": "Go.", "text": {"format": {"type": "json_schema", "schema": BAD}}},
        chat(POEMS, use_beam_search=True),
        chat(),
    ]
    code, (*found, total) = check(tmp_path, capsys, requests)
    assert (code, total) == (1, "6 of 9 requests would be refused.")
    expected = ["2: 400: at #/properties/a", "4: note: the tool 'echo', at #/properties/a", "5: 400: the tool 'echo'"]
    expected += ["6: 400: ", "7: 400: the stop string 'a'", "8: 400: at #/properties/a", "9: 400: use_beam_search"]
    assert [line.removeprefix("line ")[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


def test_the_servers_settings_apply_and_a_budget_needs_the_tokenizer(tmp_path, capsys, monkeypatch, smol_tokenizer):
    requests, tokenizer = [chat(POEMS, max_tokens=2)], f"--tokenizer={smol_tokenizer.name_or_path}"
    assert check(tmp_path, capsys, requests, tokenizer) == (0, ["0 of 1 requests would be refused."])
    monkeypatch.setenv("MASKWIRE_FIT", "true")
    assert "pass --tokenizer" in check(tmp_path, capsys, requests)[1][0]
    code, lines = check(tmp_path, capsys, requests, tokenizer)
    assert code == 1 and "shortest known output" in lines[0]


def test_a_log_may_be_one_array(tmp_path, capsys):
    code, lines = check(tmp_path, capsys, ["[", json.dumps(chat(POEMS)) + ",", chat(BAD), "]"])
    assert (code, lines[0][:11], lines[1]) == (1, "line 3: 400", "1 of 2 requests would be refused.")


def test_a_line_that_is_no_request_does_not_pass_for_a_good_one(tmp_path, capsys):
    code, lines = check(tmp_path, capsys, ["INFO started", {"request": chat(BAD)}, chat(tools=[1]), chat(POEMS)])
    assert (code, ["not checked" in line for line in lines]) == (2, [True, True, True, False])


def test_only_what_the_server_would_compile_counts(tmp_path, capsys):
    tools = [{"type": "function", "function": {"name": name, "strict": True, "parameters": BAD}} for name in "ab"]
    tools[0]["function"]["parameters"] = {"type": "object"}
    requests = [chat(tools=tools, tool_choice={"type": "function", "function": {"name": name}}) for name in "ab"]
    requests += [
        chat(structured_outputs={"json_object": True}, stop="}", maskwire_fit=True),
        chat(POEMS, structured_outputs={"whitespace_pattern": r"( )\1"}),
        chat(regex=""),
    ]
    _, (*found, _) = check(tmp_path, capsys, requests)
    assert [line[:11] for line in found] == [f"line {number}: 400" for number in (2, 3, 4, 5)]


def test_a_budget_that_the_body_does_not_show_is_not_passed_in_silence(tmp_path, capsys, smol_tokenizer):
    completion = {"prompt": "Go.", "regex": "[0-9]{20}", "maskwire_fit": True}
    tools = [{"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}}]
    requests = [completion, completion | {"max_tokens": None}, completion | {"max_tokens": 30}]
    requests += [chat(tools=tools, tool_choice=way, max_tokens=5, maskwire_fit=True) for way in ("required", "auto")]
    _, (refusal, note, _) = check(tmp_path, capsys, requests, f"--tokenizer={smol_tokenizer.name_or_path}")
    assert refusal.startswith("line 1: 400: max_tokens is 16,")
    assert note.startswith("line 4: note: whether the call fits max_tokens is not checked")
