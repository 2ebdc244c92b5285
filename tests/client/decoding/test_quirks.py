"""Models whose logits depend on the batch or on the length of a pass."""

import pytest
import torch
import transformers

from gen_client import Regex, Replace, generate, score
from gen_client.decoding.model.call import prepare
from gen_client.decoding.model.runner import ModelRunner, Request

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


@pytest.mark.parametrize("start", ["", " a b"])
def test_a_state_outside_the_cache_is_made_anew_after_a_rewrite(make_tiny_model, embedded, start):
    model = make_tiny_model("recurrent_gemma", num_hidden_layers=3, lru_width=32, attention_window_size=9)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    options = {"sequence_bias": [[embedded.tokenizer.encode(" c"), 100.0]], "raw": True}
    guide, rule = Regex(f"{start} (c d e|z y x) w"), Replace(" c d e", " z y")
    result = generate(model, embedded, "Two words", guide=guide, rewrite=rule, **options)
    assert result.text == f"{start} z y x w"
    expected = full_pass_logprobs(model, embedded.tokenizer.encode("Two words"), result.token_ids)
    assert result.logprobs == pytest.approx(expected, abs=1e-3)


def test_scores_are_those_of_a_full_pass(model, embedded):
    options, encode = [" yes", " no, not at all, and I will tell you why not"], embedded.tokenizer.encode
    for prompt, scores in zip(PROMPTS, score(model, embedded, PROMPTS, options, raw=True), strict=True):
        expected = [sum(full_pass_logprobs(model, encode(prompt), encode(option))) for option in options]
        assert [item.logprob for item in scores] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("kind", "rewinds"), [("gemma", False), ("gemma", True), ("gemma2", False), ("gemma2", True)])
def test_a_prompt_that_sees_all_of_itself_is_fed_whole_and_alone(kind, rewinds):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"model_type": kind, "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 100}
    vision = sizes | {"model_type": "siglip_vision_model", "image_size": 28, "patch_size": 14}
    config = transformers.PaliGemmaConfig(
        text_config=text, vision_config=vision, projection_dim=32, hidden_size=32, image_token_index=5, vocab_size=100
    )
    torch.manual_seed(0)
    model = transformers.PaliGemmaForConditionalGeneration(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ids = torch.tensor([[5, 5, 5, 5, 2, 20, 30, 40]])
    inputs = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "pixel_values": torch.randn(1, 3, 28, 28)}
    inputs |= {"attention_mask": torch.ones_like(ids), "max_new_tokens": 3}
    expected = model.generate(**inputs, output_logits=True, return_dict_in_generate=True)
    runner = ModelRunner(model, prepare(model, **inputs), expects_rewinds=rewinds)
    for _ in range(2):
        logits = []
        while len(logits) < 3:
            logits += runner.run([Request(expected.sequences[0, 8:10].tolist(), len(logits))]).values.unbind(1)
        torch.testing.assert_close(logits, list(expected.logits), atol=1e-4, rtol=0)


def test_a_copy_of_a_cache_holds_only_its_windows(make_tiny_model):
    model = make_tiny_model("gemma2", sliding_window=5, head_dim=16)
    call = prepare(model, input_ids=torch.arange(10, 50)[None], max_new_tokens=3)
    runner = ModelRunner(model, call, expects_rewinds=True)
    for position in (0, 1):
        runner.run([Request([7] * position, position)])
    [(window, full)] = [cache.layers for cache in runner._model._rewinding._snapshots[0]._caches.values()]
    assert window.keys.untyped_storage().nbytes() == window.keys.nbytes
    assert full is runner._model.caches["cache"].layers[1]
