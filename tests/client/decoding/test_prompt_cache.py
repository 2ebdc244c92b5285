"""No prompt is read twice, and what is reused gives the logits of a full pass."""

import pytest
import torch

from gen_client import Json, PromptCache, Regex, generate, stream

SYSTEM = {"role": "system", "content": "Be brief and be kind. " * 40}
WORDS = Regex("[a-z ]{12}")


@pytest.fixture
def read(tiny_model):
    """The number of tokens in each pass."""
    sizes = []
    with tiny_model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: sizes.append(ids[0].numel())):
        yield sizes


def assert_as_alone(model, client, chats, results, **options):
    for chat, result in zip(chats, results, strict=True):
        alone = generate(model, client, chat, guide=WORDS, **options)
        assert result.token_ids == alone.token_ids and result.logprobs == pytest.approx(alone.logprobs, abs=2e-3)


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"batch_size": 3, "prefill_chunk_size": 64}], ids=str)
def test_a_start_that_prompts_share_is_read_once(tiny_model, embedded, read, options):
    chats = [[SYSTEM, {"role": "user", "content": "Go" + " on" * count}] for count in range(8)]
    results = generate(tiny_model, embedded, chats, guide=WORDS, describe=False, **options)
    assert sum(read) < 2 * len(embedded.tokenizer.encode(SYSTEM["content"]))
    assert_as_alone(tiny_model, embedded, chats, results, describe=False)


def test_prompts_with_several_starts_get_each_its_own(tiny_model, embedded):
    systems = [SYSTEM, SYSTEM | {"content": "Be long. " * 70}]
    chats = [[systems[count % 2], {"role": "user", "content": f"Say {count}"}] for count in range(6)] + ["Hi"]
    results = generate(tiny_model, embedded, chats, guide=WORDS, batch_size=4, min_new_tokens=1)
    assert_as_alone(tiny_model, embedded, chats, results, min_new_tokens=1)


def test_an_agents_chat_is_read_about_once(tiny_model, embedded, read):
    cache, chat, turns = PromptCache(), [SYSTEM], []
    for turn in range(6):
        chat = [*chat, {"role": "user", "content": f"Step {turn}."}]
        pieces = stream(tiny_model, embedded, chat, guide=WORDS, describe=False, cache=cache)
        list(pieces)
        turns.append((chat, pieces.generation))
        chat = [*chat, pieces.generation.message]
    assert sum(read) < 1.2 * len(embedded.tokenizer.apply_chat_template(chat, return_dict=False))
    assert_as_alone(tiny_model, embedded, *zip(*turns, strict=True), describe=False)


def test_it_keeps_to_its_bytes(tiny_model, embedded):
    cache = PromptCache(max_bytes=100_000)
    for start in ("One", "Two", "Three"):
        chat = [SYSTEM | {"content": start + SYSTEM["content"]}, {"role": "user", "content": "Hi"}]
        for _ in range(2):
            assert_as_alone(
                tiny_model, embedded, [chat], [generate(tiny_model, embedded, chat, guide=WORDS, cache=cache)]
            )
            assert 0 < cache.size_bytes <= cache.max_bytes
    cache.clear()
    assert cache.size_bytes == 0


def test_it_keeps_to_its_number_of_sequences(tiny_model, embedded, read):
    cache, firsts = PromptCache(max_sequences=2), []
    for token_id in (50, 51, 50, 52, 50, 51):
        read.clear()
        generate(tiny_model, embedded, [token_id] * 20, cache=cache, max_new_tokens=1)
        firsts.append(read[0])
    assert firsts == [20, 20, 1, 20, 1, 20]


@pytest.mark.parametrize("change", ["another model", "new weights", "a write through data", "an adapter"])
def test_it_is_never_used_with_what_computes_otherwise(make_tiny_model, embedded, change):
    model, cache, chat = make_tiny_model(), PromptCache(), [SYSTEM, {"role": "user", "content": "Hi"}]
    layer = model.model.layers[0].self_attn.v_proj
    layer._active_adapter = "one"
    layer.register_forward_hook(lambda own, _, output: output * (1 if own._active_adapter == "one" else 3))
    generate(model, embedded, chat, guide=WORDS, cache=cache)
    if change == "an adapter":
        layer._active_adapter = "other"
    elif change == "a write through data":
        layer.weight.data.mul_(3)
    else:
        model = make_tiny_model() if change == "another model" else model
        with torch.no_grad():
            model.model.layers[0].self_attn.v_proj.weight.mul_(3)
    assert_as_alone(model, embedded, [chat], [generate(model, embedded, chat, guide=WORDS, cache=cache)])


@pytest.mark.parametrize("change", ["a hook that steers", "a buffer", "dropout"])
def test_it_is_not_used_after_a_change_beside_the_parameters(make_tiny_model, embedded, change):
    model, cache, chat = (
        make_tiny_model(attention_dropout=0.5),
        PromptCache(),
        [SYSTEM, {"role": "user", "content": "Hi"}],
    )
    generate(model.train(change == "dropout"), embedded, chat, guide=WORDS, cache=cache)
    if change == "a hook that steers":
        model.model.layers[0].register_forward_hook(lambda _, __, output: output + torch.arange(32))
    elif change == "a buffer":
        model.model.rotary_emb.inv_freq.mul_(3)
    assert_as_alone(model.eval(), embedded, [chat], [generate(model, embedded, chat, guide=WORDS, cache=cache)])


def test_a_shared_start_is_read_with_the_default_cache_if_the_call_asks_for_that(make_tiny_model, embedded):
    model, chats = make_tiny_model(), [[SYSTEM, {"role": "user", "content": text}] for text in "abcd"]
    model.generation_config.cache_implementation = "quantized"
    results = generate(model, embedded, chats, guide=WORDS, cache_implementation="dynamic")
    assert_as_alone(model, embedded, chats, results, cache_implementation="dynamic")


def test_where_it_could_have_no_effect_it_is_refused(make_tiny_model, tiny_model, embedded):
    with pytest.raises(ValueError, match="sliding window"):
        generate(make_tiny_model("mistral", sliding_window=4), embedded, "Hi", cache=PromptCache())
    with pytest.raises(ValueError, match="beam_search"):
        generate(tiny_model, embedded, "Hi", guide=Json(int), num_beams=2, cache=PromptCache())
    with pytest.raises(ValueError, match="must be a PromptCache"):
        generate(tiny_model, embedded, "Hi", cache={})
