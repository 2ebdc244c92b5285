import json

import jsonschema
import pytest

from gen_client import Choice, Json, MaskClient, Regex, Vocabulary, generate

RECORDS = [
    {"first_name": "Maria", "age": 34, "is_member": True, "home_address": {"postal_code": "1100-148"}, "tags": ["a"]},
    {"first_name": "", "age": -1, "is_member": False, "home_address": {"postal_code": "接受 🦜"}, "tags": []},
]
SCHEMA = {
    "type": "object",
    "properties": {
        "first_name": {"type": "string"},
        "age": {"type": "integer"},
        "is_member": {"type": "boolean"},
        "home_address": {
            "type": "object",
            "properties": {"postal_code": {"type": "string"}},
            "required": ["postal_code"],
        },
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": list(RECORDS[0]),
}
CASES = [
    *((Json(SCHEMA, whitespace=""), json.dumps(r, separators=(",", ":"), ensure_ascii=False)) for r in RECORDS),
    *((Json(SCHEMA), json.dumps(record, indent=indent)) for record in RECORDS[:1] for indent in (None, 2)),
    *((Choice(words), word) for words in [["It is in", "It is inside", "It is international"]] for word in words),
    (Regex(r"The total of 接受 is \d+ euros\."), "The total of 接受 is 12 euros."),
]


@pytest.mark.parametrize("family", ["gpt2", "smol", "tekken", "sentencepiece"])
def test_forced_tokens_are_the_tokenizers_own_split_of_the_final_text(family, request):
    tokenizer = request.getfixturevalue(f"{family}_tokenizer")
    client, forced_count = MaskClient(tokenizer), 0
    for guide, text in CASES:
        token_ids, matcher = tokenizer.encode(text, add_special_tokens=False), client.compile(guide).matcher()
        for index, token_id in enumerate(token_ids):
            forced = matcher.forced_tokens()
            assert forced == token_ids[index : index + len(forced)], (text, index)
            forced_count += bool(forced)
            matcher.advance(token_id)
    assert forced_count > 50


def test_the_engine_and_the_masks_hold_back_the_same_tokens(gpt2_tokenizer):
    """Under a budget, and over gRPC, only the masks are asked."""
    client = MaskClient(gpt2_tokenizer)
    for guide, text in CASES:
        plain, budgeted = (client.compile(guide).matcher(max_tokens=budget) for budget in (None, 9999))
        for token_id in gpt2_tokenizer.encode(text):
            assert plain.forced_tokens() == budgeted.forced_tokens(), (text, plain.token_count)
            plain.advance(token_id)
            budgeted.advance(token_id)


def test_no_token_is_forced_that_the_vocabulary_cannot_use():
    """It lacks most continuation bytes, so the engine allows no token that splits a character."""
    tokens = [*(letter.encode() for letter in "axé12"), b"a\xc3", b"\xa9", b"</s>"]
    matcher = MaskClient(Vocabulary(tokens, frozenset(), (7,))).compile(Regex("xaé[12]")).matcher()
    assert [tokens[token_id] for token_id in matcher.forced_tokens()] == [b"x"]


def test_after_a_prefix_the_first_token_keeps_its_space(sentencepiece_tokenizer):
    compiled = MaskClient(sentencepiece_tokenizer).compile(Regex("Hello world and all [0-9]"))
    for budget in (None, 99):
        forced = compiled.matcher("Hello", max_tokens=budget).forced_tokens()
        assert sentencepiece_tokenizer.convert_ids_to_tokens(forced)[:3] == ["▁world", "▁and", "▁all"]


def test_a_token_that_could_grow_is_held_back(client):
    def forced(guide):
        return client.tokenizer.decode(client.compile(guide).matcher().forced_tokens())

    assert forced(Choice(["It is in", "It is inside"])) == "It is"
    assert forced(Regex(r"It is in\d")) == "It is in"
    assert forced(Choice(["yes", "no"])) == ""


def test_forced_tokens_share_a_forward_pass(tiny_model, client, passes):
    widths = passes(tiny_model)
    options = {"raw": True, "guide": Regex(r"The answer is:[0-9], and that is all")}
    result = generate(tiny_model, client, "x", token_healing=False, **options)
    assert widths == [5, 6]
    assert len(result.token_ids) == 11
    widths.clear()
    # After a word, it is for the model to say whether a space comes first.
    generate(tiny_model, client, "x", **options)
    assert widths == [1, 4, 6]


def test_jumps_save_a_quarter_of_the_passes_of_a_real_extraction(smol_model, embedded, passes):
    strings = ["first_name", "last_name", "home_city", "home_country", "job_title", "employer"]
    numbers = ["age", "years_employed", "children"]
    properties = {name: {"type": "string", "maxLength": 12} for name in strings}
    properties |= {name: {"type": "integer", "minimum": 0, "maximum": 99} for name in numbers}
    properties |= {"is_married": {"type": "boolean"}}
    guide = Json({"type": "object", "properties": properties, "required": list(properties)}, whitespace="")
    prompt = "Maria Lopez, 34, of Lisbon, Portugal, has been a nurse at Luz for 6 years. She has 2 children."
    widths = passes(smol_model)
    result = generate(smol_model, embedded, prompt, guide=guide)
    jsonschema.validate(result.value, guide.schema)
    assert len(widths) <= 0.75 * len(result.token_ids)
