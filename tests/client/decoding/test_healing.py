import re

import pytest
import torch

from gen_client import Choice, Json, MaskClient, Regex, Replace, generate, stream

CITIES = Choice(["Madrid", "Paris", "Oslo"])


def test_the_natural_space_and_a_trailing_one_do_no_harm(smol_model, client):
    prompts = ["The capital of France is", "The capital of France is ", "The capital of Norway is "]
    results = generate(smol_model, client, prompts, guide=CITIES, raw=True)
    assert [result.value for result in results] == ["Paris", "Paris", "Oslo"]
    assert results[0].token_ids == results[1].token_ids == [*client.tokenizer.encode(" Paris"), 2]
    assert results[0].logprobs == pytest.approx(results[1].logprobs, abs=1e-3)
    assert [(span.start, span.end) for span in results[1].spans("Paris")] == [(0, 1)]


def test_a_prompt_may_end_inside_a_token(smol_model, embedded):
    prompts = ["The capital of France is Par", "The capital of Norway is Osl", "The capital of Spain is Madr"]
    guides = [Regex("[a-z]{1,2}"), None, Regex("Madrid|Madras")]
    options = {"guide": guides, "prefix": ["", "", "Madr"], "raw": True, "max_new_tokens": 1}
    assert [result.text for result in generate(smol_model, embedded, prompts, **options)] == ["is", "o", "id"]


def test_a_whole_word_is_not_extended(smol_model, embedded):
    options = {"prompts": "Every morning he eats a", "raw": True, "max_new_tokens": 2}
    assert generate(smol_model, embedded, **options) == generate(smol_model, embedded, token_healing=False, **options)


@pytest.mark.parametrize(
    "options", [{"do_sample": True}, {"num_beams": 2}, {"fit": True, "max_new_tokens": 7}], ids=str
)
@pytest.mark.parametrize("name", ["smol_tokenizer", "sentencepiece_tokenizer"])
def test_the_prompt_and_the_text_are_what_the_model_saw(make_tiny_model, request, name, options):
    tokenizer = request.getfixturevalue(name)
    model, client = make_tiny_model(vocab_size=len(tokenizer)), MaskClient(tokenizer)
    prompts, guide = ["Say ", "if x:\n    ", "Say", "Say é "], Regex(r"[a-z]{3,6}é")
    for prompt, result in zip(prompts, generate(model, client, prompts, guide=guide, raw=True, **options), strict=True):
        assert re.fullmatch(guide.pattern, result.value) and result.value == result.text
        written = b"".join(client.vocabulary.tokens[token_id] for token_id in result.token_ids[:-1]).decode()
        lead = written.removesuffix(result.text)
        assert lead != written and (lead == " " or prompt.endswith(lead))


def test_fields_streams_and_rewrites_leave_the_space_out(tiny_model, embedded):
    eager = {"raw": True, "sequence_bias": [[embedded.tokenizer.encode(word), 50.0] for word in (" Paris", " [")]}
    assert "".join(stream(tiny_model, embedded, "It is", guide=CITIES, **eager)) == "Paris"
    assert (
        generate(tiny_model, embedded, "It is ", guide=CITIES, rewrite=Replace("Paris", "Oslo"), **eager).text == "Oslo"
    )
    result = generate(tiny_model, embedded, "It is", guide=Json({"const": [7]}, whitespace=""), **eager)
    assert (result.text, result.fields["/0"].text) == ("[7]", "7")


def test_a_prompt_may_be_token_ids(tiny_model, embedded):
    ids, options = embedded.tokenizer.encode("It is"), {"guide": CITIES, "raw": True}
    expected = generate(tiny_model, embedded, "It is", **options)
    assert generate(tiny_model, embedded, ids, **options) == expected
    assert generate(tiny_model, embedded, torch.tensor([ids]), guide=CITIES) == [expected]
    with pytest.raises(ValueError, match="token id 99999"):
        generate(tiny_model, embedded, [1, 99999])
