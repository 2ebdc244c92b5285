import json
import math
import re
import subprocess
import sys

import pytest
import torch
import transformers
from pydantic import BaseModel, Field

from gen_client import (
    Choice,
    Concat,
    GenerationInterrupted,
    GuideError,
    InvalidOutput,
    Json,
    MaskClient,
    Regex,
    Repeat,
    Tag,
    Tagged,
    Text,
    generate,
    score,
    stream,
)
from harness.fleet import Service

PROMPTS = ["One", "A much longer prompt than that", "Two words"]
WORDS = Regex(r"(first|second) item: [a-z]{2,9}, and then \d{1,3}\.")


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


@torch.no_grad()
def own_logprobs(model, prompt_ids, token_ids):
    """From one plain forward pass."""
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([prompt_ids]), labels=torch.tensor([token_ids])).logits[0]
    else:
        logits = model(torch.tensor([prompt_ids + token_ids])).logits[0, len(prompt_ids) - 1 : -1]
    return logits.log_softmax(dim=-1)[range(len(token_ids)), token_ids].tolist()


def test_importing_loads_no_heavy_library():
    code = "import gen_client, sys; print(sorted({'torch', 'transformers', 'grpc', 'redis'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_real_model_gives_a_value_with_fields(smol_model, client):
    result = generate(smol_model, client, "Maria Lopez is 34. Who is she?", guide=Json(Person, whitespace=" ?"))
    assert (result.finish_reason, result.value) == ("complete", Person.model_validate_json(result.text))
    assert client.tokenizer.decode(result.token_ids) == result.text + "<|im_end|>"
    age = result.fields["/age"]
    assert json.loads(age.text) == result.value.age
    assert age.text in client.tokenizer.decode(result.token_ids[age.start : age.end])
    assert age.logprob == pytest.approx(sum(result.logprobs[age.start : age.end]))


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_k": 20}, {"repetition_penalty": 2.0}, {"use_cache": False}]
)
def test_it_samples_exactly_as_transformers_does(tiny_model, embedded, options):
    guide, tokenizer = embedded.compile(Regex("[a-z ]{200}")), embedded.tokenizer
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True, padding_side="left")
    torch.manual_seed(1)
    theirs = tiny_model.generate(**inputs, logits_processor=[guide.logits_processor()], max_new_tokens=9, **options)
    torch.manual_seed(1)
    ours = generate(tiny_model, embedded, PROMPTS, guide=guide, raw=True, max_new_tokens=9, **options)
    assert [result.token_ids for result in ours] == theirs[:, -9:].tolist()
    assert {result.finish_reason for result in ours} == {"length"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "temperature": 3.0, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"prompt_lookup_num_tokens": 3},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 2},
    ],
    ids=str,
)
def test_logprobs_are_the_models_own_in_every_mode(tiny_model, client, options):
    results = generate(tiny_model, client, PROMPTS, guide=WORDS, raw=True, batch_size=2, **options)
    each = options.get("num_return_sequences", 1)
    for prompt, result in zip([prompt for prompt in PROMPTS for _ in range(each)], results, strict=True):
        assert re.fullmatch(WORDS.pattern, result.text)
        expected = own_logprobs(tiny_model, client.tokenizer.encode(prompt), result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "architecture",
    [{"kind": "gpt2"}, {"kind": "bloom"}, {"kind": "mistral", "sliding_window": 4}, {"kind": "mamba"}],
    ids=["absolute positions", "ALiBi", "sliding window", "state space"],
)
def test_padding_and_jumps_change_no_logprob(make_tiny_model, embedded, architecture):
    model = make_tiny_model(**architecture)
    for prompt, result in zip(PROMPTS, generate(model, embedded, PROMPTS, guide=WORDS, raw=True), strict=True):
        expected = own_logprobs(model, embedded.tokenizer.encode(prompt), result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=2e-3)


def test_an_assistant_changes_no_greedy_output(smol_model, tiny_model, client):
    options = {"guide": Regex(r" [A-Z][a-z]{3,8}\."), "raw": True}
    prompts = ["The capital of France is", "Italy's capital is"]
    assisted = generate(smol_model, client, prompts, assistant_model=tiny_model, **options)
    assert [result.text for result in assisted] == [r.text for r in generate(smol_model, client, prompts, **options)]
    assert assisted and all(re.fullmatch(options["guide"].pattern, result.text) for result in assisted)


def test_a_batch_gives_what_its_prompts_give_alone(tiny_model, client):
    guides = [WORDS, None, Json(Person)]
    together = generate(tiny_model, client, PROMPTS, guide=guides, max_new_tokens=30)
    alone = generate(tiny_model, client, PROMPTS, guide=guides, max_new_tokens=30, batch_size=1)
    assert [result.token_ids for result in together] == [result.token_ids for result in alone]


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}])
def test_an_encoder_decoder(t5_model, t5_tokenizer, options):
    prompts, guide = ["Translate to German: the cat", "Yes?"], Regex(r"The answer is [A-Za-z]{2,8}\.")
    results = generate(t5_model, MaskClient(t5_tokenizer), prompts, guide=guide, **options)
    for prompt, result in zip(prompts, results, strict=True):
        assert re.fullmatch(guide.pattern, result.text)
        assert result.text == t5_tokenizer.decode(result.token_ids, skip_special_tokens=True)
        expected = own_logprobs(t5_model, t5_tokenizer.encode(prompt), result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=2e-3)


def test_tokenizers_without_padding_or_with_a_dropped_space(
    make_tiny_model, gpt2_tokenizer, sentencepiece_tokenizer, mistral_data
):
    mistral = transformers.MistralCommonBackend(tokenizer_path=mistral_data / "tokenizer.model.v1")
    for tokenizer in (gpt2_tokenizer, sentencepiece_tokenizer, mistral):
        model = make_tiny_model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, pad_token_id=None)
        client, guide = MaskClient(tokenizer), Regex(r"[a-z]{3} is 🦜 \d")
        for result in generate(model, client, ["", *PROMPTS], guide=guide, raw=True):
            assert re.fullmatch(guide.pattern, result.text)
            assert result.text == tokenizer.decode(result.token_ids, skip_special_tokens=True)
        assert generate(model, client, "Say", guide=Regex("abc is it"), prefix="abc").text == " is it"


def test_more_sequences_than_the_guide_has_outputs_are_all_valid(tiny_model, embedded):
    results = generate(tiny_model, embedded, "x", guide=Choice(["a", "b"]), num_beams=5, num_return_sequences=5)
    assert {(result.text, result.finish_reason) for result in results} == {("a", "complete"), ("b", "complete")}


def test_prompts_go_through_the_chat_template(tiny_model, embedded):
    chat = [{"role": "user", "content": "Hi"}]
    rendered = embedded.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    expected = generate(tiny_model, embedded, rendered, raw=True, max_new_tokens=4)
    assert generate(tiny_model, embedded, chat, max_new_tokens=4) == expected
    assert [r.token_ids for r in generate(tiny_model, embedded, ["Hi", chat], max_new_tokens=4)] == [
        expected.token_ids
    ] * 2
    assert generate(tiny_model, embedded, []) == []


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 6}], ids=str)
def test_the_text_ends_with_the_stops_match(tiny_model, client, options):
    text = "x 123.45 apples and 7"
    guide = Regex("".join(f"(?:{re.escape(letter)}" for letter in text) + ")?" * len(text))
    options |= {"min_new_tokens": 12, "guide": guide, "raw": True, "max_new_tokens": 30}
    result = generate(tiny_model, client, f": {text} :", stop=r"\d+\.?\d*", **options)
    assert (result.text, result.finish_reason) == ("x 123.45", "stop")
    assert client.tokenizer.decode(result.token_ids) == result.text
    assert len(result.logprobs) == len(result.token_ids)


def test_a_stop_waits_for_the_guide(tiny_model, client):
    guide = Repeat(Regex(r"<\d\d>"), min=1)
    result = generate(tiny_model, client, "x", guide=guide, stop=r"<\d", suppress_tokens=[2], sequence_bias=None)
    assert result.finish_reason == "stop"
    assert re.fullmatch(r"(<\d\d>)+", result.text)
    assert result.value == re.findall(r"<\d\d>", result.text)


def test_transformers_own_stops_work(tiny_model, embedded):
    plain = generate(tiny_model, embedded, "x", max_new_tokens=8)
    word = embedded.tokenizer.decode(plain.token_ids[3])
    assert generate(tiny_model, embedded, "x", stop_strings=word).token_ids == plain.token_ids[:4]
    halt = transformers.StoppingCriteriaList([lambda ids, scores: ids[:, -1] == plain.token_ids[5]])
    halted = generate(tiny_model, embedded, "x", stopping_criteria=halt)
    assert (halted.token_ids, halted.finish_reason) == (plain.token_ids[:6], "stop")


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 2}], ids=str)
def test_fit_closes_the_output_in_time(tiny_model, client, options):
    class Note(BaseModel):
        body: str
        tags: list[str]

    options |= {"guide": Json(Note), "max_new_tokens": 24}
    with pytest.raises(InvalidOutput, match="cut short"):
        _ = generate(tiny_model, client, "x", **options).value
    result = generate(tiny_model, client, "x", fit=True, **options)
    assert (result.finish_reason, type(result.value)) == ("budget", Note)
    assert len(result.token_ids) <= 24


def test_a_budget_that_changes_nothing_is_not_reported(smol_model, embedded):
    options = {"guide": Regex(r" [A-Z][a-z]{3,8}| \d{30}"), "raw": True, "fit": True, "max_new_tokens": 6}
    assert generate(smol_model, embedded, "The capital of France is", **options).finish_reason == "complete"
    with pytest.raises(GuideError):
        generate(smol_model, embedded, "x", guide=Regex(r"\d{30}"), fit=True, max_new_tokens=6)


@pytest.mark.parametrize("end", ["</think>", "<|im_start|>"], ids=["ordinary tokens", "a special token"])
def test_reasoning_comes_first_and_the_value_is_the_answer(tiny_model, client, end):
    guide = Concat(Text(until=end, max_tokens=6), Json(Person, whitespace=""))
    eager_to_end = [[list(client.vocabulary.eos_ids), 100.0]]
    result = generate(tiny_model, client, "x", guide=guide, max_new_tokens=80, sequence_bias=eager_to_end)
    assert result.value == Person.model_validate_json(result.text.partition(end)[2])
    assert json.loads(result.fields["/name"].text) == result.value.name


def test_a_token_that_runs_on_from_a_trigger_is_judged_whole(tiny_model, client):
    (runs_on,) = client.tokenizer.encode("><")
    options = {"prefix": "<v", "raw": True, "sequence_bias": [[[runs_on], 100.0]], "max_new_tokens": 1}
    assert generate(tiny_model, client, "<v", guide=Tagged(Tag("<v>", "<1>")), **options).text == "><"
    assert generate(tiny_model, client, "<v", guide=Tagged(Tag("<v>", "1")), **options).text != "><"


def test_a_stream_gives_the_generation_in_pieces(tiny_model, client):
    guide = Regex(r"🦜接受 [a-z ]{60}")
    pieces = stream(tiny_model, client, "x", guide=guide)
    texts = list(pieces)
    assert len(texts) > 3
    assert "".join(texts) == pieces.generation.text == generate(tiny_model, client, "x", guide=guide).text


def test_an_outage_keeps_the_finished_rows(tiny_model, smol_tokenizer):
    with (
        Service() as service,
        MaskClient(smol_tokenizer, target=service.target, timeout_seconds=1, prefetch_states=0) as client,
    ):

        def kill(ids, scores):
            if ids.shape[1] == 5:
                service.kill()
            return scores

        guides = [Regex(r"\d"), Regex(r"\d"), Regex(r"\d"), Regex(r"(\d[a-c]|-[d-f]){20}"), Regex(r"\d")]
        with pytest.raises(GenerationInterrupted) as caught:
            generate(tiny_model, client, ["x"] * 5, guide=guides, raw=True, batch_size=2, logits_processor=[kill])
    assert [result and result.text.isdigit() for result in caught.value.generations] == [True, True, True, None, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_implementation": "paged"}, "ignores guides"),
        ({"streamer": object()}, "use stream"),
        ({"guide": [WORDS, WORDS]}, "1 prompts but 2 guides"),
        ({"attention_mask": torch.ones(1, 2)}, "pads the prompts"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"weigh": "no"}, "True or False"),
        ({"temprature": 1}, "temprature"),
    ],
)
def test_bad_options_are_named(tiny_model, embedded, options, message):
    with pytest.raises(ValueError, match=message):
        generate(tiny_model, embedded, "x", **options)


@pytest.mark.parametrize("prompts", [None, [1.5, 2], {"role": "user", "content": "Hi"}, [{"content": "Hi"}]], ids=str)
def test_what_is_not_a_prompt_is_refused(tiny_model, embedded, prompts):
    with pytest.raises(TypeError, match="a prompt is"):
        generate(tiny_model, embedded, prompts)


def test_eos_may_be_given_as_a_tensor(tiny_model, embedded):
    assert generate(tiny_model, embedded, "x", guide=WORDS, eos_token_id=torch.tensor([2])).finish_reason == "complete"


def test_score_tokenises_prompt_and_option_together(smol_model, embedded):
    options, encode = ["Paris", "Rome", "not known to me"], embedded.tokenizer.encode
    prompts = ["The capital of France is ", "Italy's capital: "]
    for prompt, scores in zip(prompts, score(smol_model, embedded, prompts, options, raw=True), strict=True):
        expected = [sum(own_logprobs(smol_model, encode(prompt.strip()), encode(f" {option}"))) for option in options]
        assert [item.logprob for item in scores] == pytest.approx(expected, abs=2e-3)
        assert scores["Rome"].probability == pytest.approx(
            math.exp(expected[1]) / sum(map(math.exp, expected)), rel=0.01
        )
        assert scores.best.option == ("Paris" if "France" in prompt else "Rome")


def test_score_with_an_encoder_decoder(t5_model, t5_tokenizer):
    prompt, options = "Is ice cold?", ["yes", "not at all"]
    scores = score(t5_model, MaskClient(t5_tokenizer), prompt, options)
    assert sorted(item.option for item in scores) == sorted(options)
    for item in scores:
        expected = own_logprobs(t5_model, t5_tokenizer.encode(prompt), t5_tokenizer.encode(item.option)[:-1])
        assert item.logprob == pytest.approx(sum(expected), abs=2e-3)
