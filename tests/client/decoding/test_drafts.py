"""Drafts save passes, and change no token."""

import copy
import json

import pytest
import torch

from client.decoding.scripted import Scripted
from gen_client import Choice, Grammar, Json, MaskClient, Quote, Regex, Repeat, Tools, generate, stream
from gen_client.decoding.model.cost import PassCost, Throughput

TEXT = "Maria da Silva of Lisbon (maria@example.org) ordered 12 blue mugs, code AB-1234."
PROMPT = f"Give the name, city, email, count and code.\n\n{TEXT}"
RECORD = {"name": "Maria da Silva", "city": "Lisbon", "email": "maria@example.org", "count": 12, "code": "AB-1234"}
ORDER = {"type": "object", "properties": {key: {"type": ["string", "integer"]} for key in RECORD}, "required": ["name"]}
CALL = f"<tool_call>\n{json.dumps({'name': 'save', 'arguments': RECORD})}\n</tool_call>"
GUIDES = [
    Json(ORDER),
    Tools([{"name": "save", "parameters": ORDER}], choice="required", parallel=False),
    Regex(r"Name: [\w ]{1,30}, code: [A-Z]{2}-\d{4}"),
    Grammar('root ::= "INSERT (" [A-Za-z ]+ ", " [0-9]+ ");"'),
    Quote(TEXT),
    Repeat(Choice(["Lisbon", "blue mugs"]), separator="; ", max=6),
    None,
]


@pytest.fixture
def scripted(make_tiny_model, embedded):
    def make(text):
        model = make_tiny_model(hidden_size=8, intermediate_size=8, num_hidden_layers=1)
        Scripted(model, embedded, {"assistant\n": text})
        return model

    return make


@pytest.mark.parametrize(
    ("guide", "text"),
    [
        (GUIDES[0], json.dumps(RECORD)),
        (GUIDES[0], json.dumps(RECORD, indent=4)),
        (GUIDES[1], CALL),
        (GUIDES[4], TEXT),
        (None, TEXT),
    ],
    ids=["JSON", "indented JSON", "a tool", "a quote", "no guide"],
)
def test_a_copy_in_a_known_layout_takes_under_half_the_passes(scripted, client, guide, text):
    model = scripted(text)
    pieces = stream(model, client, PROMPT, guide=guide, describe=False)
    assert "".join(pieces) == text
    assert model.lm_head.passes < len(pieces.generation.token_ids) / 2


def test_guesses_that_fail_are_given_up(scripted, embedded, passes):
    words = [f"{first}{second}" for first in "bcdfg" for second in ("at", "ig", "op", "un")]
    model = scripted(text := " ".join(f"the {word}" for word in words))
    widths = passes(model)
    assert generate(model, embedded, "Say the words.").text == text
    assert sum(widths[1:]) < 1.1 * len(embedded.tokenizer.encode(text))


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.7, "seed": 1, "repetition_penalty": 1.1}, {"fit": True, "max_new_tokens": 30}],
    ids=str,
)
def test_a_real_model_writes_the_same_with_them(smol_model, client, options, monkeypatch):
    guides = GUIDES[:1] + GUIDES[2:] if "fit" in options else GUIDES

    def results(cost):
        monkeypatch.setattr("gen_client.decoding.model.runner.pass_cost", lambda _: cost)
        return generate(
            smol_model, client, [TEXT] * len(guides), guide=guides, batch_size=4, **{"max_new_tokens": 16} | options
        )

    for drafted, plain in zip(results(PassCost(0.01)), results(PassCost(100)), strict=True):
        assert drafted.token_ids == plain.token_ids
        assert drafted.logprobs == pytest.approx(plain.logprobs, abs=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_refused_drafts_leave_no_trace_in_a_long_batch(make_tiny_model, embedded, kind, monkeypatch):
    monkeypatch.setattr("gen_client.decoding.model.runner.pass_cost", lambda _: PassCost(0.0001))
    model, tokenizer = make_tiny_model(kind), embedded.tokenizer
    guides = [Regex(rf"((red|green|blue) (mug|cup)s?, ){{{count}}}") for count in (30, 4, 22, 9)]
    prompts = [f"red mugs, green cups, {'blue mug, ' * count}" for count in range(4)]
    results = generate(model, embedded, prompts, guide=guides, raw=True, token_healing=False, batch_size=3)
    for prompt, result in zip(prompts, results, strict=True):
        shown = tokenizer.encode(prompt)
        logits = model(torch.tensor([shown + result.token_ids[:-1]])).logits[0, len(shown) - 1 :]
        fresh = logits.log_softmax(dim=-1)[range(len(logits)), result.token_ids]
        assert result.is_complete and result.logprobs == pytest.approx(fresh.tolist(), abs=2e-3)


def test_the_width_of_a_pass_goes_by_its_cost_and_its_rows():
    likely, nothing = [1, 0.9, 0.6, 0.3, 0.1], [1]
    assert Throughput(PassCost(0.005)).columns([likely]) == 5
    assert Throughput(PassCost(0.2)).columns([likely]) == 4
    assert Throughput(PassCost(0.1, several=0.7)).columns([[1, 0.5]]) == 1
    assert Throughput(PassCost(0.04)).columns([likely, *[nothing] * 9]) == 1


def test_no_draft_goes_past_the_models_context(make_tiny_model, embedded, monkeypatch):
    monkeypatch.setattr("gen_client.decoding.model.runner.pass_cost", lambda _: PassCost(0.0001))
    prompt = "Count: 1 2 3 4 5 6 7 8 9"
    model = make_tiny_model("gpt2", n_positions=len(embedded.tokenizer.encode(prompt)) + 8)
    options = {"raw": True, "token_healing": False, "stop": "1 2"}
    assert generate(model, embedded, prompt, guide=Regex("1 2( [3-9])*"), **options).text == "1 2"


@pytest.mark.parametrize("seed", range(3))
def test_a_forced_token_leaves_later_seeded_samples_as_they_are(make_tiny_model, embedded, seed):
    model, options = make_tiny_model("llama"), {"raw": True, "seed": seed, "temperature": 1.0, "max_new_tokens": 8}
    guide = Regex("[0-9]7[0-9]{4}")
    one, other = (
        generate(model, embedded, "N:", guide=guide, jump_forward=jumps, **options) for jumps in (True, False)
    )
    assert one.text == other.text


def test_a_guess_that_meets_a_limit_ends_only_the_drafting(make_tiny_model, embedded, monkeypatch):
    monkeypatch.setattr("gen_client.decoding.model.runner.pass_cost", lambda _: PassCost(0.005))
    client, model = MaskClient(embedded.tokenizer, max_step_work=5_000_000), make_tiny_model("llama")
    Scripted(model, client, {"assistant\n": "alpha."})
    guide = Grammar('root ::= "alpha" ("." | " " e "!")\ne ::= e e | e e e | [a-z ] | "(" e ")"')
    prompt = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma tau"
    assert generate(model, client, prompt, guide=guide, describe=False).text == "alpha."


def test_a_token_that_the_model_lacks_is_neither_forced_nor_drafted(tiny_model, embedded, monkeypatch):
    monkeypatch.setattr("gen_client.decoding.model.runner.pass_cost", lambda _: PassCost(0.0001))
    tokenizer = copy.deepcopy(embedded.tokenizer)
    tokenizer.add_tokens(["order_id"])
    with MaskClient(tokenizer) as client:
        result = generate(tiny_model, client, "Hi", guide=Regex("The order_id is 7[.]"), raw=True, token_healing=False)
    assert result.text == "The order_id is 7."


def test_a_minimum_of_no_tokens_changes_nothing(tiny_model, embedded):
    plain, given = (
        generate(tiny_model, embedded, TEXT, guide=GUIDES[5], **each) for each in ({}, {"min_new_tokens": 0})
    )
    assert given.token_ids == plain.token_ids
