import math
import random
import re

import pytest
import torch

from gen_client import Ban, Choice, MaskClient, Regex, Replace, generate, stream

PROMPT = "A prompt that is longer than the sliding window"
OPTIONS = {"raw": True, "max_new_tokens": 48}
MODELS = {
    "attention": {},
    "sliding window": {"kind": "mistral", "sliding_window": 4},
    "convolution": {"kind": "lfm2", "layer_types": ["conv", "full_attention"]},
    "state space": {"kind": "mamba2", "num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 8},
}


def continued(model, token_ids, count):
    return model.generate(torch.tensor([token_ids]), max_new_tokens=count)[0, len(token_ids) :].tolist()


@pytest.mark.parametrize("kind", MODELS)
def test_a_rewritten_generation_equals_a_fresh_one_from_the_rewritten_prefix(make_tiny_model, embedded, passes, kind):
    model, tokenizer = make_tiny_model(**MODELS[kind]), embedded.tokenizer
    prompt, wait = tokenizer.encode(PROMPT), tokenizer.encode("\nWait, but")
    first = continued(model, prompt, 48)
    second = first[:36] + wait + continued(model, prompt + first[:36] + wait, 6)
    third = second[:-4] + wait + continued(model, prompt + second[:-4] + wait, 48)
    phrases = [tokenizer.decode(found) for found in (first[36:40], second[-4:])]
    rules = [Replace(phrase, "\nWait, but", max_replacements=1) for phrase in phrases]
    widths = passes(model)
    result = generate(model, embedded, PROMPT, rewrite=rules, raw=True, max_new_tokens=60)
    assert result.token_ids == third[:60]
    assert sum(widths) < 2 * len(prompt) + 60 + (12 if kind == "attention" else 40)


@pytest.mark.parametrize("options", [{"cache_implementation": "static"}, {"use_cache": False}, {}], ids=str)
def test_rows_of_a_batch_go_back_on_their_own(tiny_model, embedded, options):
    prompts, rules = ["One", PROMPT, "Two words"], [Ban(["e", "on"]), Replace("a", "A!", max_replacements=2)]
    together = generate(tiny_model, embedded, prompts, rewrite=rules, max_new_tokens=12, **options)
    for prompt, result in zip(prompts, together, strict=True):
        alone = generate(tiny_model, embedded, prompt, rewrite=rules, max_new_tokens=12)
        assert result.token_ids == alone.token_ids
        assert result.logprobs == pytest.approx(alone.logprobs, abs=2e-3)
        assert not re.search("e|on", result.text)


def test_a_real_model_goes_on_from_the_replacement(smol_model, embedded):
    prompt, encode = "The capital of France is", embedded.tokenizer.encode
    rule = Replace("Paris", "a city called", max_replacements=1)
    result = generate(smol_model, embedded, prompt, rewrite=rule, raw=True, max_new_tokens=8)
    assert result.token_ids == encode(" a city called") + continued(smol_model, encode(prompt + " a city called"), 5)


def test_a_ban_on_a_real_model(smol_model, embedded):
    prompt, options = "The capital of France is", {"raw": True, "max_new_tokens": 4}
    assert "Paris" in generate(smol_model, embedded, prompt, **options).text
    assert "Paris" not in generate(smol_model, embedded, prompt, rewrite=[Ban("Paris")], **options).text


def test_an_encoder_decoder_goes_back_to_its_first_token(t5_model, t5_tokenizer):
    client, prompt = MaskClient(t5_tokenizer), "Translate to German: The house is small."
    word = generate(t5_model, client, prompt).text.split()[0]
    result = generate(t5_model, client, prompt, rewrite=Replace(word, "Mein", max_replacements=1))
    start = torch.tensor([[0, *t5_tokenizer.encode("Mein")[:-1]]])
    fresh = t5_model.generate(**t5_tokenizer(prompt, return_tensors="pt"), decoder_input_ids=start, max_new_tokens=20)
    assert result.token_ids == fresh[0, 1:].tolist()
    assert result.text.startswith("Mein")


def test_eos_can_be_replaced(tiny_model, embedded):
    rule = Replace("<|im_end|>", " more", max_replacements=2)
    result = generate(tiny_model, embedded, "x", rewrite=[rule], sequence_bias=[[[2], 100.0]])
    assert (result.text, result.finish_reason) == (" more more", "complete")


def test_a_match_inside_a_token_or_a_character_keeps_the_text_before_it(tiny_model, client):
    guide = Regex("Unbelievable (🦜|X)(接|Y)受")
    for seed in range(4):
        torch.manual_seed(seed)
        rules = [Replace("🦜", "X"), Replace("接", "Y"), Replace("liev", "liev")]
        assert generate(tiny_model, client, "x", guide=guide, rewrite=rules, do_sample=True).text == "Unbelievable XY受"


def test_the_window_and_the_probability_choose_the_matches(tiny_model, embedded):
    def text(**limits):
        rule, bias = Replace("7", "0", **limits), [[embedded.tokenizer.encode("7"), 100.0]]
        return generate(tiny_model, embedded, "x", rewrite=[rule], sequence_bias=bias, max_new_tokens=6)

    assert text().text == "000000"
    assert text(skip_tokens=2, max_new_tokens_for_replace=4).text == "770077"
    untouched = text(max_replacements=0)
    assert untouched.text == "777777"
    assert text(max_prob=math.exp(untouched.logprobs[0]) * 0.99).text[0] == "7"
    assert text(max_prob=math.exp(untouched.logprobs[0]) * 1.01).text[0] == "0"


def test_the_guide_has_the_last_word(tiny_model, client):
    def text(options, rule):
        return generate(tiny_model, client, "x", guide=Choice(options), rewrite=[rule]).text

    assert text(["very good", "very bad"], Ban("very good")) == "very bad"
    assert text(["very good", "very bad"], Ban("very bad")) == "very good"
    assert text(["very good"], Ban("good")) == "very good"
    assert text(["good", "great"], Ban(["good", "great"])) in ("good", "great")
    assert text(["very good"], Replace("good", "bad")) == "very good"


def test_a_stream_never_takes_text_back(tiny_model, embedded):
    rng, guide = random.Random(0), embedded.compile(Regex(r"[123]*"))
    for seed in range(25):
        phrases = ["".join(rng.choices("123", k=rng.randint(2, 4))) for _ in range(4)]
        rules = [Ban(phrases[:3]), Replace(phrases[3], "3", max_replacements=2)]
        options = {"guide": guide, "rewrite": rules, "stop": "3113(22)?", "do_sample": True, "temperature": 50.0}
        torch.manual_seed(seed)
        pieces = stream(tiny_model, embedded, "x", max_new_tokens=16, min_new_tokens=16, **options)
        assert "".join(pieces) == pieces.generation.text


def test_bad_rules_are_refused(tiny_model, embedded):
    with pytest.raises(ValueError, match="not empty"):
        Ban(["a", ""])
    with pytest.raises(ValueError, match="max_prob"):
        Replace("a", "b", max_prob=50)
    with pytest.raises(ValueError, match="greedy search and sampling"):
        generate(tiny_model, embedded, "x", rewrite=[Ban("a")], num_beams=2)
