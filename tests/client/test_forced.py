import json

import pytest

from gen_client import Choice, Json, MaskClient, Regex, generate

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


def test_a_token_that_could_grow_is_held_back(client):
    def forced(guide):
        return client.tokenizer.decode(client.compile(guide).matcher().forced_tokens())

    assert forced(Choice(["It is in", "It is inside"])) == "It is"
    assert forced(Regex(r"It is in\d")) == "It is in"
    assert forced(Choice(["yes", "no"])) == ""


def test_forced_tokens_share_a_forward_pass(tiny_model, client, passes):
    widths = passes(tiny_model)
    result = generate(tiny_model, client, "x", raw=True, guide=Regex(r"The answer is:[0-9], and that is all"))
    assert widths == [5, 6]
    assert len(result.token_ids) == 11
