"""Whole masks of real vocabularies against the oracle's, along texts as the tokenizer splits them."""

from random import Random

import pytest

from engine.comparing import check_step
from engine.oracle import Oracle
from gen_client import Concat, GuideError, Json, MaskClient, Regex, Text, vocabulary_of

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 5}, "age": {"type": "integer", "maximum": 120}},
    "additionalProperties": {"type": "array", "items": {"enum": ["né", "no"]}, "uniqueItems": True},
}
EXAMPLES = {
    "schema": (Json(PERSON), '{"name": "Zoë🦜", "age": 34, "nam": ["né", "no"]}'),
    "regex": (Regex(r"[A-Zé][a-z]+ \d{2,4}(, \w{1,3})?"), "Lisbon 1755, né"),
    "parts": (Concat(Text(until="done.", max_tokens=3), Json({"type": "number"})), "well done.-1.5"),
}
MASKS_FOR_EACH = 3


@pytest.fixture(scope="module", params=["gpt2", "sentencepiece", "t5", "tekken"])
def clients(request):
    tokenizer = request.getfixturevalue(f"{request.param}_tokenizer")
    return [MaskClient(tokenizer), MaskClient(tokenizer, max_cache_bytes=0)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_masks(clients, name):
    (guide, text), tokenizer = EXAMPLES[name], clients[0].tokenizer
    vocabulary, random = vocabulary_of(tokenizer), Random(f"{name}{len(tokenizer)}")
    oracle = Oracle(vocabulary, guide)
    if not oracle.spells(text):  # T5 has no braces.
        guide, text = Json({"type": "array", "items": PERSON["properties"]["name"]}), '["Zoé", "é"]'
        oracle = Oracle(vocabulary, guide)
    tokens = tokenizer.encode(text, add_special_tokens=False)
    # A mask takes the oracle up to a second, so each tokenizer gets a few places of its own.
    checked = {0, *random.sample(range(1, len(tokens) + 1), MASKS_FOR_EACH)}
    matchers, place = [client.compile(guide).matcher() for client in clients], oracle.start
    for step, token in enumerate([*tokens, None]):
        for matcher in matchers:
            if step in checked:
                check_step(matcher, oracle.mask(place, step == 0), vocabulary, random, f"{name} at {step}")
            matcher.advance(vocabulary.eos_ids[0] if token is None else token)
        place = place if token is None else oracle.after_token(place, token, step == 0)
    assert oracle.is_complete(place)


def test_a_refusal_names_the_newline_that_t5_lacks(t5_tokenizer):
    with pytest.raises(GuideError, match=r"it has no token for .* newline"):
        MaskClient(t5_tokenizer).compile(Regex("a\nb"))
