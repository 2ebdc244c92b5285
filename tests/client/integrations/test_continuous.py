import json
import re

import pytest
import transformers

import gen_client
from gen_client import GuideError, Json, Regex

pytest.importorskip("torch")

DATE, WORDS = r"\d{4}-\d\d-\d\d", r"([a-z]{2} ){12}é😀"
LIST = {"type": "array", "items": {"type": "string"}, "minItems": 3}
PROMPTS = [list(range(100 + length, 100 + 2 * length)) for length in (3, 40, 9, 17)]


def configs(batching=(), **options):
    sizes = {"num_blocks": 64, "max_batch_tokens": 16} | dict(batching)
    return {
        "generation_config": transformers.GenerationConfig(**{"max_new_tokens": 48, "eos_token_id": 2} | options),
        "continuous_batching_config": transformers.ContinuousBatchingConfig(**sizes),
    }


def text_of(client, output):
    assert output.error is None and output.generated_tokens[-1] == 2
    return client.tokenizer.decode(output.generated_tokens[:-1])


def test_each_request_has_the_tokens_of_an_ordinary_generate_call(tiny_model, client):
    import torch

    guides = [Regex(DATE), Regex(WORDS), None, Json(LIST)]
    outputs = gen_client.generate_batch(tiny_model, client, PROMPTS, guides, fit=True, **configs(max_new_tokens=32))
    for prompt, guide, output in zip(PROMPTS, guides, outputs, strict=True):
        processors = [client.logits_processor([guide], max_tokens=32)]
        (alone,) = tiny_model.generate(torch.tensor([prompt]), logits_processor=processors, max_new_tokens=32)
        assert output.prompt_ids + output.generated_tokens == alone.tolist()
    assert re.fullmatch(DATE, text_of(client, outputs[0])) and len(json.loads(text_of(client, outputs[3]))) >= 3


def test_sampled_children_follow_the_guide_apart(tiny_model, embedded):
    options = configs(do_sample=True, top_k=5, num_return_sequences=3)
    outputs = gen_client.generate_batch(tiny_model, embedded, PROMPTS[:2], Regex(WORDS), **options)
    texts = [text_of(embedded, output) for output in outputs]
    assert len(set(texts)) == 6 and all(re.fullmatch(WORDS, text) for text in texts)


def test_a_request_that_loses_its_cache_keeps_its_place_in_the_guide(tiny_model, embedded, monkeypatch):
    from transformers.generation.continuous_batching import RequestState

    evicted, evict = [], RequestState.create_equivalent_initial_request
    monkeypatch.setattr(RequestState, "create_equivalent_initial_request", lambda s: evicted.append(s) or evict(s))
    size = "page_size" if hasattr(transformers.ContinuousBatchingConfig, "page_size") else "block_size"
    options = configs({"num_blocks": 8, size: 16}, max_new_tokens=64)
    outputs = gen_client.generate_batch(tiny_model, embedded, [[7], [8], [9], [10]], Regex(r"([0-9],){25}"), **options)
    assert evicted and all(re.fullmatch(r"([0-9],){25}", text_of(embedded, output)) for output in outputs)


def test_a_failing_request_ends_with_its_error_and_harms_no_other(tiny_model, embedded):
    manager = tiny_model.init_continuous_batching(**configs())
    guides = gen_client.ContinuousGuides(manager, embedded)
    manager.start()
    try:
        with pytest.raises(GuideError):
            guides.add_request([7], Regex(DATE), fit=True, max_new_tokens=2)
        with pytest.raises(ValueError, match="new manager"):
            gen_client.ContinuousGuides(manager, embedded)
        guides.add_request([7], Regex(DATE), eos_token_id=embedded.tokenizer.encode("-"), request_id="stuck")
        guides.add_request([8], Regex(DATE), request_id="sound")
        results = {result.request_id: result for result in (manager.get_result(timeout=60) for _ in range(2))}
    finally:
        manager.stop()
    assert "stop_token_ids" in results["stuck"].error
    assert re.fullmatch(DATE, text_of(embedded, results["sound"]))


def test_async_batching_is_refused_and_leaves_the_model_as_it_was(make_tiny_model, embedded):
    tiny_model = make_tiny_model()
    attention = tiny_model.config._attn_implementation
    with pytest.raises(ValueError, match="use_async_batching"):
        gen_client.generate_batch(tiny_model, embedded, PROMPTS, Regex(DATE), **configs({"use_async_batching": True}))
    assert tiny_model.config._attn_implementation == attention
