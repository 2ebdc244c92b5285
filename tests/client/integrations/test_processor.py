"""The logits processor under transformers' own `generate`."""

import json
import re

import jsonschema
import pytest
import torch
from transformers import StoppingCriteriaList

from gen_client import Choice, Json, MaskClient, Regex, RegexStoppingCriteria, TokenRejected, VocabularyError
from gen_client.masking.masker import Masker

DATE = r"(19|20)\d\d-[01]\d"
SCHEMA = {
    "type": "object",
    "properties": {"age": {"type": "integer", "maximum": 99, "minimum": 0}},
    "required": ["age"],
}
PROMPTS = ['Born 1969-07. {"age": 34} Born', "Born"]


def run(model, tokenizer, prompts, processor, max_new_tokens=16, **options):
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    torch.manual_seed(0)
    sequences = model.generate(**inputs, logits_processor=[processor], max_new_tokens=max_new_tokens, **options)
    start = 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1]
    return tokenizer.batch_decode(sequences[:, start:], skip_special_tokens=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2, "temperature": 1.5},
        {"num_beams": 2, "num_return_sequences": 2},
        {"num_beams": 2, "do_sample": True},
    ],
    ids=["greedy", "sampling", "beams", "sampled beams"],
)
def test_each_row_follows_its_own_guide(smol_model, client, options):
    guides = [client.compile(Json(SCHEMA, whitespace=" ?")), client.compile(Regex(DATE))]
    texts = run(smol_model, client.tokenizer, PROMPTS, client.logits_processor(guides), **options)
    each = options.get("num_return_sequences", 1)
    assert len(texts) == 2 * each
    for text in texts[:each]:
        jsonschema.validate(json.loads(text), SCHEMA)
    assert all(re.fullmatch(DATE, text) for text in texts[each:])


@pytest.mark.parametrize("mode", ["assistant", "lookup"])
def test_speculation_gives_the_greedy_output(smol_model, tiny_model, client, mode):
    options = {"assistant_model": tiny_model} if mode == "assistant" else {"prompt_lookup_num_tokens": 4}
    processor = client.compile(Regex(" " + DATE)).logits_processor()
    (text,) = run(smol_model, client.tokenizer, PROMPTS[:1], processor, **options)
    assert re.fullmatch(" " + DATE, text)
    assert [text] == run(smol_model, client.tokenizer, PROMPTS[:1], processor)


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_encoder_decoder_with_surplus_logits(t5_model, t5_tokenizer, request, is_remote):
    with MaskClient(t5_tokenizer, target=request.getfixturevalue("service_target") if is_remote else None) as client:
        processor = client.compile(Regex(DATE)).logits_processor()
        for options in ({}, {"num_beams": 3}):
            texts = run(t5_model, t5_tokenizer, PROMPTS, processor, **options)
            assert len(texts) == len(PROMPTS) and all(re.fullmatch(DATE, text) for text in texts)


def test_a_row_without_a_guide_is_untouched(tiny_model, embedded):
    guided = run(tiny_model, embedded.tokenizer, PROMPTS, embedded.logits_processor([None, Regex(DATE)]))
    assert guided[0] == run(tiny_model, embedded.tokenizer, PROMPTS, lambda ids, scores: scores)[0]
    assert re.fullmatch(DATE, guided[1])


@pytest.mark.parametrize("options", [{"num_beams": 6}, {"num_beams": 4, "do_sample": True}])
def test_more_beams_than_outputs(tiny_model, client, options):
    processor = client.compile(Choice(["a", "b"])).logits_processor()
    assert set(run(tiny_model, client.tokenizer, PROMPTS, processor, **options)) <= {"a", "b"}


def test_a_second_call_starts_afresh_even_if_it_continues_the_first(tiny_model, embedded):
    processor, ids = embedded.compile(Regex(r"\d{4}")).logits_processor(), torch.tensor([[50, 60]])
    first = tiny_model.generate(ids, logits_processor=[processor], max_new_tokens=9)
    for prompt in (ids, first, first[:, :3], ids + 1):
        output = tiny_model.generate(prompt, logits_processor=[processor], max_new_tokens=9)
        assert re.fullmatch(r"\d{4}<\|im_end\|>", embedded.tokenizer.decode(output[0, prompt.shape[1] :]))


def test_outside_generate_a_forbidden_token_raises(embedded):
    processor, scores = embedded.compile(Regex(r"\d{4}")).logits_processor(), torch.zeros(1, 49152)
    processor(torch.tensor([[50]]), scores)
    with pytest.raises(TokenRejected, match="another generation"):
        processor(torch.tensor([[50, 1000]]), scores)


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("options", [{"min_new_tokens": 12}, {"no_repeat_ngram_size": 1}])
def test_the_guide_wins_when_other_processors_ban_all_it_allows(tiny_model, embedded, options, do_sample):
    processor = embedded.compile(Regex("7777")).logits_processor()
    assert run(tiny_model, embedded.tokenizer, PROMPTS, processor, do_sample=do_sample, **options) == ["7777"] * 2


def test_rows_that_a_criterion_stopped_do_not_disturb_the_others(tiny_model, client):
    tokenizer = client.tokenizer
    processor = client.logits_processor([Regex("1x2345"), Regex("123456")])
    stop = StoppingCriteriaList([RegexStoppingCriteria(tokenizer, "x")])
    assert run(tiny_model, tokenizer, PROMPTS, processor, stopping_criteria=stop, do_sample=True) == ["1x", "123456"]


def test_the_models_own_eos_ends_a_row_too(tiny_model, embedded):
    processor, ids = embedded.compile(Regex("12")).logits_processor(), torch.tensor([[50]])
    for favoured in (0, 2):
        bias = [[[favoured], 100.0]] if favoured else None
        options = {"eos_token_id": 0, "sequence_bias": bias, "suppress_tokens": None if favoured else [2]}
        output = tiny_model.generate(ids, logits_processor=[processor], max_new_tokens=9, **options)
        assert output[0, 1:].tolist() == [*embedded.tokenizer.encode("12"), favoured]
    with pytest.raises(ValueError, match="eos_token_ids"):
        tiny_model.generate(ids, logits_processor=[processor], max_new_tokens=9, eos_token_id=198)


def test_masks_are_requested_before_the_forward_pass(tiny_model, remote, passes, monkeypatch):
    events, request = passes(tiny_model), Masker.request
    monkeypatch.setattr(Masker, "request", lambda *arguments: (events.append("request"), request(*arguments)))
    run(tiny_model, remote.tokenizer, ["a"], remote.compile(Regex("[0-9]{2}")).logits_processor())
    assert events == [1, "request", "request", 1, "request", 1, "request"]


def test_what_cannot_work_is_refused(tiny_model, make_tiny_model, embedded, gpt2_tokenizer):
    guide, tokenizer = embedded.compile(Regex(DATE)), embedded.tokenizer
    with pytest.raises(ValueError, match="3 guides"):
        run(tiny_model, tokenizer, PROMPTS, embedded.logits_processor([guide] * 3))
    with pytest.raises(ValueError, match="continuous batching"):
        guide.logits_processor()(torch.tensor([5]), torch.zeros(1, 49152))
    with pytest.raises(VocabularyError, match="no logits"):
        guide.logits_processor()(torch.tensor([[5]]), torch.zeros(1, 20))
    foreign = {"assistant_model": make_tiny_model(vocab_size=50257), "assistant_tokenizer": gpt2_tokenizer}
    inputs = tokenizer("Born", return_tensors="pt")
    with pytest.raises(ValueError, match="another tokenizer"):
        tiny_model.generate(
            **inputs, logits_processor=[guide.logits_processor()], tokenizer=tokenizer, max_new_tokens=4, **foreign
        )


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 2}], ids=str)
def test_its_place_among_the_callers_processors_does_not_matter(tiny_model, embedded, options):
    def flatten(input_ids, scores):
        return scores.nan_to_num(neginf=50.0)

    inputs, masks = embedded.tokenizer("Hi", return_tensors="pt"), embedded.logits_processor(Regex("[0-9]{6}"))
    last, first = (
        tiny_model.generate(**inputs, logits_processor=order, max_new_tokens=6, **options)[0, 1:].tolist()
        for order in ([flatten, masks], [masks, flatten])
    )
    assert first == last and embedded.tokenizer.decode(first).isdigit()
    with pytest.raises(ValueError, match="put the guide's processor last"):
        tiny_model.generate(**inputs, logits_processor=[masks, flatten], assistant_model=tiny_model, max_new_tokens=6)
