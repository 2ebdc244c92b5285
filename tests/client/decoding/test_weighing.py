import contextlib
import json
import math
import random

import pydantic
import pytest
import torch

from gen_client import Choice, Json, generate, score, stream
from gen_client.tokens.spelling import token_index

ASKED = "assistant\n"
KINDS = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 9},
    "ministral": {"sliding_window": 9, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
}


@contextlib.contextmanager
def scripted(model, client, script, null=0.1):
    """The model goes on from the longest end of its text that the script holds, and gives null 10% after each key.

    It is sure of every token but those with a `?` or a `9`. It must be run without a cache.
    """
    index, whole = token_index(client.vocabulary), (ASKED + script).encode()

    def chances(token_ids):
        text = b"".join(client.vocabulary.tokens[token_id] for token_id in token_ids)
        end = next(text[at:] for at in range(max(len(text) - 300, 0), len(text) + 1) if text[at:] in whole)
        token_id = index.first_token(whole[whole.index(end) + len(end) :]) or client.vocabulary.eos_ids[0]
        row = torch.full([model.config.vocab_size], 1e-7)
        row[token_id] = 2e-7 if set(client.vocabulary.tokens[token_id]) & set(b"?9") else 1
        row[index.first_token(b" null")] += null * text.endswith(b'":')
        return row.log()

    def follow(_, __, inputs, output):
        for token_ids, logits in zip(inputs["input_ids"].tolist(), output.logits, strict=True):
            for back in range(len(logits)):
                logits[-1 - back] = chances(token_ids[: len(token_ids) - back])

    with model.register_forward_hook(follow, with_kwargs=True):
        yield


def written(model, client, script, schema, whitespace=None, null=0.1, **options):
    options = {"guide": Json(schema, whitespace=whitespace), "use_cache": False} | options
    with scripted(model, client, script, null):
        pieces = stream(model, client, "Hi", **options)
        assert "".join(pieces) == pieces.generation.text
    return pieces.generation


def object_of(keys, required="", **keywords):
    return {"type": "object", "properties": {key: {} for key in keys}, "required": list(required), **keywords}


def random_object(rng, names, depth=0):
    """A value, its schema, and the value without its doubtful optional members."""
    value, schema, kept = {}, object_of(""), {}
    for key in [next(names) for _ in range(rng.randint(1, 4))]:
        if depth < 2 and rng.random() < 0.3:
            inner, shape, rest = random_object(rng, names, depth + 1)
            if rng.random() < 0.5:
                inner, shape, rest = [inner], {"type": "array", "items": shape}, [rest]
            value[key], schema["properties"][key], kept[key] = inner, shape, rest
            continue
        is_doubtful, is_required = rng.random() < 0.5, rng.random() < 0.25
        value[key] = rng.choice(["a?a", 'b\\"},? é', 19] if is_doubtful else ["ok", '{"🦜', 12, None, True, ["c?", 19]])
        schema["properties"][key] = {}
        schema["required"] += [key] * is_required
        if is_required or not is_doubtful:
            kept[key] = value[key]
    return value, schema, kept


@pytest.mark.parametrize("seed", range(12))
def test_exactly_the_doubtful_optional_members_go(tiny_model, embedded, seed):
    names = (first + second for first in "defghijk" for second in "lmopqrsvwxyz")
    value, schema, kept = random_object(random.Random(seed), names)
    script = json.dumps(value, indent=[None, 1][seed % 2], ensure_ascii=False)
    result = written(tiny_model, embedded, script, schema)
    assert result.value == kept
    assert embedded.tokenizer.decode(result.token_ids[:-1]) == result.text


def test_the_guide_has_the_last_word(tiny_model, client):
    script = '{"a": "x?x", "b": "y?y", "c": "z"}'
    assert written(tiny_model, client, script, object_of("abc")).text == '{ "c": "z"}'
    needed = object_of("abc", dependentRequired={"c": ["b"]})
    assert written(tiny_model, client, script, needed).value == {"b": "y?y", "c": "z"}


def test_a_long_text_stays_and_a_stream_does_not_wait_for_its_end(tiny_model, embedded):
    story = "Why? " + " ".join(map(str, range(100, 128))).replace("9", "")
    with scripted(tiny_model, embedded, json.dumps({"a": "x?x", "b": story})):
        pieces = list(stream(tiny_model, embedded, "Hi", guide=Json(object_of("ab")), use_cache=False))
    assert json.loads("".join(pieces)) == {"b": story}
    assert len(pieces) > 20


def test_a_doubtful_number_that_never_ends_goes(tiny_model, embedded):
    script = '{"a": 1, "b": 19' + "0" * 80
    assert written(tiny_model, embedded, script, object_of("ab"), max_new_tokens=50).value == {"a": 1}


@pytest.mark.parametrize("number", ["1234567890123456789012345678", "0.1234567890123456789012345", "1" * 23 + "9.5"])
def test_a_long_number_stays_where_other_keys_may_follow(tiny_model, embedded, number):
    script = f'{{"b": {number}, "c": "keep"}}'
    assert written(tiny_model, embedded, script, object_of("bc")).text == script


@pytest.mark.parametrize(
    ("said", "shape", "expected"),
    [
        ("euros", {"enum": ["EUR"]}, "EUR"),
        ("x?x", {"enum": ["x?x", "y"]}, "x?x"),
        ("x?x", {"const": "x?x"}, "x?x"),
        ("x?x", {"default": "USD"}, "x?x"),
        (19, {"default": 0}, 19),
        ("e", {"type": "string", "pattern": "^(EUR)$"}, "EUR"),
    ],
    ids=str,
)
def test_a_value_stays_if_the_guide_spells_it_or_a_default_would_replace_it(
    tiny_model, embedded, said, shape, expected
):
    schema = {"type": "object", "properties": {"a": shape}}
    assert written(tiny_model, embedded, json.dumps({"a": said}), schema, whitespace=" ?").value == {"a": expected}


@pytest.mark.parametrize("value", [True, False])
def test_a_boolean_stays_however_likely_null_is(tiny_model, embedded, value):
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"type": "integer"}}}
    assert written(tiny_model, embedded, json.dumps({"a": value, "b": 1}), schema, null=5).value == {"a": value}


def test_of_a_model_only_the_fields_that_default_to_none_go(tiny_model, embedded):
    fields = {"a": (int, pydantic.Field(default_factory=int)), "b": (int | None, None), "c": (int, 1)}
    value = written(tiny_model, embedded, '{"a": 19, "b": 29, "c": 39}', pydantic.create_model("M", **fields)).value
    assert value.model_dump() == {"a": 19, "b": None, "c": 39}


A_MAP = {"type": "object", "additionalProperties": {"type": "integer"}}


@pytest.mark.parametrize(
    ("inner", "stays"),
    [
        (A_MAP, True),
        ({}, True),
        ({"anyOf": [object_of("ab", "ab"), object_of("b", "b")]}, True),
        ({"anyOf": [object_of("ab"), A_MAP]}, True),
        ({"anyOf": [object_of("ab"), {"type": "null"}]}, False),
        ({"$ref": "#"}, False),
    ],
    ids=str,
)
def test_a_key_is_optional_by_its_place_and_not_its_name(tiny_model, embedded, inner, stays):
    schema = {"type": "object", "properties": {"a": {}, "b": {}, "m": {"additionalProperties": {"items": inner}}}}
    value = written(tiny_model, embedded, '{"m": {"k\\":": [{"a": 19, "b": 1}]}}', schema).value
    assert value == {"m": {'k":': [{"a": 19, "b": 1} if stays else {"b": 1}]}}


@pytest.mark.parametrize("fit", [False, True])
def test_a_member_that_goes_gives_its_tokens_back(tiny_model, embedded, fit):
    words = "one two three four five six seven eight nine ten"
    script = json.dumps({"a": "x?x", "b": words})
    result = written(tiny_model, embedded, script, object_of("ab", "b"), fit=fit, max_new_tokens=19)
    assert (result.value, result.finish_reason) == ({"b": words}, "complete")


def test_a_text_that_the_budget_closed_says_so_after_a_member_has_gone(tiny_model, embedded):
    script = json.dumps({"a": "x?x", "b": "one two three four five six seven eight nine ten eleven twelve"})
    result = written(tiny_model, embedded, script, object_of("ab", "b"), fit=True, max_new_tokens=17)
    assert (list(result.value), result.finish_reason) == (["b"], "budget")


def test_a_member_that_the_prefix_began_stays(tiny_model, embedded):
    result = written(tiny_model, embedded, '{"a": "x?x", "b": "y?y"}', object_of("ab"), prefix='{"a":')
    assert result.value == {"a": "x?x"}


@pytest.mark.parametrize(
    "options", [{"weigh": False}, {"describe": False}, {"top_k": 1}, {"suppress_tokens": [5]}], ids=str
)
def test_what_turns_it_off(tiny_model, embedded, options):
    assert written(tiny_model, embedded, '{"a": "x?x"}', object_of("a"), **options).value == {"a": "x?x"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("penalty", [1.0, 1.02])
def test_rows_go_back_on_their_own_and_keep_true_log_probabilities(make_tiny_model, embedded, kind, penalty):
    model = make_tiny_model(kind, **KINDS[kind])
    (null,) = embedded.tokenizer.encode(" null")
    bias = torch.zeros(model.config.vocab_size).index_fill(0, torch.tensor([null]), 30)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + bias)
    words = {key: {"type": "string", "pattern": "^[a-z]{2,6}$"} for key in "abc"}
    schema = {"type": "object", "properties": words, "required": ["c"], "dependentRequired": {"c": ["b"]}}
    guides = [Json(schema, whitespace=" "), Choice(["one thing", "or other", "else", "even so", "odd"])] * 4
    prompts = [f'Write "a", "b" and "c"{" now" * count}' for count in range(len(guides))]
    options = {"repetition_penalty": penalty, "batch_size": 3}
    plain = generate(model, embedded, prompts, guide=guides, weigh=False, **options)
    results = generate(model, embedded, prompts, guide=guides, **options)
    for start in (0, 1):
        assert [each.text for each in results[start::2]] != [each.text for each in plain[start::2]]
    for prompt, guide, result in zip(prompts, guides, results, strict=True):
        assert result.token_ids == generate(model, embedded, prompt, guide=guide, **options).token_ids
        chat = [{"role": "user", "content": prompt}]
        token_ids = embedded.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        logits = model(torch.tensor([token_ids + result.token_ids[:-1]])).logits[0, len(token_ids) - 1 :]
        fresh = logits.log_softmax(dim=-1)[range(len(logits)), result.token_ids]
        assert result.logprobs == pytest.approx(fresh.tolist(), abs=2e-3)


@pytest.mark.parametrize("favourite", ["Yes", "Well"])
def test_a_penalty_counts_under_a_choice(make_tiny_model, embedded, favourite):
    model, logits = make_tiny_model(), torch.zeros(49152)
    for word, logit in {"Yes": 20, "No": 15, favourite: 21}.items():
        logits[embedded.tokenizer.encode(word)] = logit
    model.lm_head.register_forward_hook(lambda _, __, given: logits.expand_as(given))
    guide = Choice(["Yes", "No"])
    texts = [generate(model, embedded, "Yes", guide=guide, repetition_penalty=each).text for each in (1.0, 2.0)]
    assert texts == ["Yes", "No"]


def test_a_model_that_ignores_its_cache_can_go_back(make_tiny_model, embedded):
    model, guide = make_tiny_model("openai-gpt"), Choice(["one thing", "or other", "else", "even so", "odd"])
    bias = torch.zeros(49152).index_fill(0, torch.tensor(embedded.tokenizer.encode(" null")), 20)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + bias)
    prompts = ["Pick", "Pick one", "Pick one now"]
    alone = [generate(model, embedded, prompt, guide=guide).text for prompt in prompts]
    assert [each.text for each in generate(model, embedded, prompts, guide=guide, batch_size=2)] == alone


def test_a_common_first_token_does_not_beat_a_far_likelier_option(smol_model, embedded):
    options = ["billing_refund", "billing_invoice", "shipping_delay", "shipping_damage", "account_login"]
    prompts = [f"Classify the ticket: {text}" for text in ("I forgot my password.", "I want my money back.")]
    results = generate(smol_model, embedded, prompts, guide=Choice(options))
    for result, scores in zip(results, score(smol_model, embedded, prompts, options), strict=True):
        assert sum(result.logprobs[:-1]) > scores.best.logprob - math.log(10)
        assert result.token_ids[:-1] == embedded.tokenizer.encode(result.text)


@pytest.mark.parametrize("fit", [False, True])
@pytest.mark.parametrize("limit", [2, 3, 5])
def test_weighing_options_keeps_to_the_limit(make_tiny_model, embedded, limit, fit):
    model, options = make_tiny_model(), ["a", "a b c d e f", "b c d e", "b c", "c d e f g h i"]
    bias = torch.zeros(49152).index_fill(0, torch.tensor(embedded.tokenizer.encode(" null")), 20)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + bias)
    prompts = [f"Pick {count}" for count in range(6)]
    for result in generate(model, embedded, prompts, guide=Choice(options), max_new_tokens=limit, fit=fit):
        assert len(result.token_ids) == limit if result.finish_reason == "length" else result.text in options
        assert len(result.token_ids) <= limit
        assert not fit or result.finish_reason != "length"


def test_an_overruled_model_gets_the_option_that_score_prefers_among_near_ties(smol_model, client):
    options = ["Happy.", "Sad.", "Angry.", "Afraid."]
    texts = ["I got the job!", "My old dog died today.", "I am sick of your lies.", "Someone is following me."]
    prompts = [f"How does the writer feel?\n\n{text}" for text in texts]
    plain, weighed = (generate(smol_model, client, prompts, guide=Choice(options), weigh=on) for on in (False, True))
    assert [each.text for each in plain] != [each.text for each in weighed]
    for prompt, result in zip(prompts, weighed, strict=True):
        firsts = {option: client.tokenizer.tokenize(option)[0] for option in options}
        first_scores = score(smol_model, client, prompt, firsts.values())
        near = [
            each for each in options if first_scores[firsts[each]].logprob > first_scores.best.logprob - math.log(2)
        ]
        scores, pick = score(smol_model, client, prompt, options), score(smol_model, client, prompt, near).best
        assert result.text == (scores.best if scores.best.logprob > pick.logprob + math.log(10) else pick).option
        assert list(stream(smol_model, client, prompt, guide=Choice(options))) == [result.text]
