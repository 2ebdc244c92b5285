import json

from gen_client import Grammar, Json, MaskClient
from gen_client.cli.main import main
from harness.fleet import PatientService

SCHEMA = {"type": "object", "properties": {"größe": {"enum": [1, 2]}}, "required": ["größe"]}
GRAMMAR = 'root ::= "(" root ")" | "x"\n'


def test_traffic_after_warming_compiles_and_binds_nothing(tmp_path, capsys, smol_tokenizer, gpt2_tokenizer):
    files = {"bad.json": '{"type": "size"}', "size.json": json.dumps(SCHEMA, indent=2), "nested.gbnf": GRAMMAR}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    paths = [str(tmp_path / name) for name in ("missing.json", *files)]
    smol_tokenizer.save_pretrained(tmp_path / "alone")
    names = [f"--tokenizer={name}" for name in (tmp_path / "alone", "openai-community/gpt2")]
    with PatientService() as service:
        assert main(["warm", "--target", service.target, *names, *paths]) == 1
        output = capsys.readouterr()
        assert output.out.count("2 of 4 guides are ready") == 2
        assert "missing.json: " in output.err and "bad.json, for " in output.err

        counters = ("maskwire_compile_seconds_count", "maskwire_model_binds_total")
        before = list(map(service.metric, counters))
        for tokenizer in (smol_tokenizer, gpt2_tokenizer):
            with MaskClient(tokenizer, target=service.target) as client:
                for guide in (Json(SCHEMA), Json(json.dumps(SCHEMA)), Grammar(GRAMMAR)):
                    assert client.compile(guide).matcher().allowed_tokens()
        assert list(map(service.metric, counters)) == before
        assert all(
            service.metric("maskwire_model_binds_total", model=name) for name in ("alone", "openai-community/gpt2")
        )
        assert all(event["id"][:12] in output.out for event in service.events("vocabulary_loaded"))
        assert main(["warm", "--target", service.target, names[0], paths[2]]) == 0
