"""Models whose logits depend on the batch or on the length of a pass."""

import pytest
import torch

from gen_client import Regex, Replace, generate, score

PROMPTS = ["One", "A much longer prompt than that, which goes on for more than a dozen tokens", "Two words"]
WORDS = Regex(r" (first|second) item of the long list that we made is \d, and then comes \d\.")
ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [5.0] * 8, "factor": 4.0}
ROPE |= {"original_max_position_embeddings": 12, "rope_theta": 100.0}
MODELS = {
    "phi3": {"rope_parameters": ROPE, "original_max_position_embeddings": 12, "max_position_embeddings": 48},
    "llama": {"rope_parameters": ROPE, "max_position_embeddings": 48},
    "rwkv": {"attention_hidden_size": 32},
}


@torch.no_grad()
def full_pass_logprobs(model, prompt_ids, token_ids):
    """Each from a pass of its own over all that precedes it."""
    passes = (model(torch.tensor([prompt_ids + token_ids[:at]]), logits_to_keep=1) for at in range(len(token_ids)))
    return [float(each.logits[0, -1].log_softmax(-1)[token]) for each, token in zip(passes, token_ids, strict=True)]


@pytest.fixture(scope="module", params=MODELS)
def model(request, make_tiny_model):
    model = make_tiny_model(request.param, **MODELS[request.param])
    for parameter in model.parameters():  # RWKV starts with layers that mix nothing.
        torch.nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "num_return_sequences": 2}, {"prefill_chunk_size": 5}],
    ids=str,
)
def test_logprobs_are_those_of_a_full_pass(model, embedded, options):
    results = generate(model, embedded, PROMPTS, guide=WORDS, raw=True, **options)
    prompts = [prompt for prompt in PROMPTS for _ in range(options.get("num_return_sequences", 1))]
    for prompt, result in zip(prompts, results, strict=True):
        expected = full_pass_logprobs(model, embedded.tokenizer.encode(prompt), result.token_ids)
        assert result.logprobs == pytest.approx(expected, abs=1e-3)


def test_a_rewrite_goes_back_across_the_switch(model, embedded):
    guide = Regex(" (a b c d e f g h i j k l m n o|z y x)")
    options = {"sequence_bias": [[embedded.tokenizer.encode(" a"), 100.0]], "raw": True}
    rule = Replace(" a b c d e f g h i j k l m n", " z y")
    result = generate(model, embedded, "Two words", guide=guide, rewrite=rule, **options)
    assert result.text == " z y x"
    expected = full_pass_logprobs(model, embedded.tokenizer.encode("Two words"), result.token_ids)
    assert result.logprobs == pytest.approx(expected, abs=1e-3)


def test_scores_are_those_of_a_full_pass(model, embedded):
    options, encode = [" yes", " no, not at all, and I will tell you why not"], embedded.tokenizer.encode
    for prompt, scores in zip(PROMPTS, score(model, embedded, PROMPTS, options, raw=True), strict=True):
        expected = [sum(full_pass_logprobs(model, encode(prompt), encode(option))) for option in options]
        assert [item.logprob for item in scores] == pytest.approx(expected, abs=2e-3)
