"""How tools, past calls and reasoning reach the template, and come back."""

import json
import pickle
from decimal import Decimal

import pytest

from client.tools.templates import TAGGED, TEMPLATES, chat
from gen_client import Concat, InvalidOutput, Json, Regex, Tag, Tagged, Text, ToolCall, Tools, score, stream

WATER = {"name": "water", "parameters": {"type": "object", "properties": {"bed": {"type": "integer"}}}}
USE = "<use water>\n<arg bed>%s</arg>\n</use>"
PAST = [
    {"role": "user", "content": "Water it."},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "call_1", "type": "function", "function": {"name": "water", "arguments": '{"bed": 4}'}}],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": {"wet": True}},
]
SPECIAL = "{% if m.reasoning_content %}<|mull|>{{ m.reasoning_content }}<|say|>{% endif %}"
PLAIN = "{% if m.reasoning_content %}<mull>\n{{ m.reasoning_content }}\n</mull>\n\n{% endif %}"
BLOCKS = {
    "special, left to the model": (chat(TAGGED, SPECIAL), "<|mull|>", "<|say|>"),
    "special, opened": (chat(TAGGED, SPECIAL, "<|mull|>"), "", "<|say|>"),
    "plain, left to the model": (chat(TAGGED, PLAIN), "<mull>\n", "\n</mull>\n\n"),
    "plain, opened": (chat(TAGGED, PLAIN, "<mull>\n"), "", "\n</mull>\n\n"),
    "words": (chat(TAGGED, "{{ m.reasoning ~ '[SO, THEN]' if m.reasoning else '' }}", "My steps:"), "", "[SO, THEN]"),
    "only in the prompt": (chat(TAGGED, prompt="<think>\n"), "", "\n</think>\n\n"),
}


@pytest.fixture(params=BLOCKS)
def thinker(request, chat_client):
    template, opening, close = BLOCKS[request.param]
    return chat_client(template), lambda thought, answer: opening + thought + close + answer


def test_history_from_an_api_is_rendered(chat_client, steer):
    before = json.dumps(PAST)
    assert (
        f'assistant\n{USE % 4}<|im_end|>\n<|im_start|>tool\n{{"wet": true}}'
        in steer(chat_client(chat(TAGGED)), "", PAST)[1]
    )
    assert '[RUN]water[WITH]{"bed": 4}' in steer(chat_client(TEMPLATES["string arguments"]), "", PAST)[1]
    assert json.dumps(PAST) == before


def test_calls_are_kept_by_a_template_that_writes_them_only_without_content(chat_client, steer):
    client = chat_client(chat("{% if m.content is not defined %}" + TAGGED + "{% endif %}"))
    assert USE % 4 in steer(client, "", [PAST[0], PAST[1] | {"content": "Right."}, PAST[2]])[1]


def test_a_template_with_no_place_for_tools_gets_them_as_text(chat_client, steer):
    refusing = "{% for m in messages if m.role not in ('user', 'assistant') %}{{ 1 / 0 }}{% endfor %}"
    _, prompt = steer(chat_client(chat("", tools=refusing)), "", PAST, guide=Tools([WATER]))
    assert json.dumps(WATER) in prompt
    assert '<tool_call>\n{"name": "water", "arguments": {"bed": 4}}\n</tool_call>' in prompt
    assert 'user\n<tool_response>\n{"wet": true}' in prompt


def test_a_message_goes_back_into_the_chat(chat_client, steer):
    client, text = chat_client(chat(TAGGED, PLAIN)), f"<mull>\nDry.\n</mull>\n\nBoth.{USE % 1}{USE % 2}"
    result, _ = steer(client, text, guide=Tools([WATER]))
    ids = [call.id for call in result.tool_calls]
    assert len(set(ids)) == 2
    assert [call.id for call in pickle.loads(pickle.dumps(result)).value] == ids
    results = [{"role": "tool", "tool_call_id": key, "content": "Done."} for key in ids]
    assert text in steer(client, "", [PAST[0], result.message, *results])[1]


def test_calls_tags_and_stops_count_only_outside_reasoning(thinker, steer):
    client, turn = thinker
    thought = f"Not {USE % 'one'}.\n\nNor {USE % 2} <n>x"
    result, _ = steer(client, turn(thought, USE % 3), guide=Tools([WATER]))
    assert (result.reasoning, result.tool_calls) == (thought, [ToolCall("water", {"bed": 3})])
    assert steer(client, turn(thought, "<n>1."), guide=Tagged(Tag("<n>", Json(int), ".")))[0].value == [1]
    result, _ = steer(client, turn(thought, "Yes.\n\nMore."), stop="\n\n")
    assert (result.reasoning, result.value) == (thought, "Yes.\n\n")
    pieces, _ = steer(client, turn(thought, "Yes.\n\nMore."), stop="\n\n", guide=Text(), call=stream)
    assert "".join(pieces) == turn(thought, "Yes.\n\n")
    assert pieces.generation.value == "Yes.\n\n"


def test_an_answer_is_never_inside_an_open_block(thinker, steer):
    client, turn = thinker
    result, prompt = steer(client, "144", guide=Json(int))
    assert (result.text, result.reasoning) == ("144", None)
    assert prompt.removesuffix("The answer is").rstrip().endswith(("<|say|>", "</mull>", "</think>", "[SO, THEN]"))
    assert steer(client, "144", reasoning=False)[1].rstrip().endswith(turn("\0", "").partition("\0")[2].strip())
    result, _ = steer(client, turn("A gross.", "144"), guide=Json(int), reasoning=True)
    assert (result.reasoning, result.value) == ("A gross.", 144)
    result, _ = steer(client, turn("word " * 20, "1"), guide=Regex("1"), reasoning=4)
    assert 0 < len(result.reasoning.split()) <= 4
    assert result.value == "1"


@pytest.mark.parametrize("guide", [None, Tools([WATER])], ids=repr)
def test_only_reasoning_that_is_cut_is_closed_in_the_templates_layout(chat_client, steer, guide):
    client = chat_client(BLOCKS["plain, opened"][0])
    options = {"guide": guide, "reasoning": 4, "max_new_tokens": 16}
    assert steer(client, "One two three four five", **options)[0].text.startswith("One two three four\n</mull>\n\n")
    for text in ("One two three\n</mull>\n\nYes.", "One</mull>Yes."):
        result, _ = steer(client, text, **options)
        assert (result.text, result.finish_reason) == (text, "complete")


def test_cut_reasoning_ends_as_the_block_that_a_switch_writes(chat_client, steer):
    prompt = "<think>{% if enable_thinking is false %}\n\n</think>\t{% endif %}"
    result, _ = steer(chat_client(chat(TAGGED, prompt=prompt)), "One two three", reasoning=2, max_new_tokens=16)
    assert result.text.startswith("One two\n</think>\t")


def test_a_guide_may_hold_the_reasoning_itself(embedded, steer):
    guide = Concat(Text(until="</think>"), Json(int))
    result, _ = steer(embedded, "A\n\ngross.</think>144", guide=guide, stop="\n\n")
    assert (result.reasoning, result.value) == ("A\n\ngross.", 144)
    with pytest.raises(ValueError, match="no markers"):
        steer(embedded, "1", guide=Json(int), reasoning=True)


def test_a_close_that_also_starts_every_turn_has_closed_nothing(chat_client, steer):
    client = chat_client(
        "{% for m in messages %}{% if m.thinking %}<|from|>assistant<|mull|>{{ m.thinking }}<|over|>{% endif %}"
        "<|from|>{{ m.role }}{% for c in m.tool_calls %}<|to|>{{ c.function | tojson }}"
        "{% else %}<|say|>{{ m.content }}{% endfor %}{% if m.role == 'user' %}<|over|>{% else %}<|im_end|>{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}<|from|>assistant{% endif %}"
    )
    for options in ({}, {"guide": Regex("144"), "reasoning": True}):
        result, _ = steer(client, "<|mull|>A gross.<|over|><|from|>assistant<|say|>144", **options)
        assert (result.reasoning, result.value) == ("A gross.", "144")


def test_a_prefix_and_scored_options_are_answers(chat_client, steer, make_tiny_model):
    client = chat_client(BLOCKS["special, opened"][0])
    result, prompt = steer(client, " there", prefix="Hello")
    assert (result.reasoning, result.message["content"]) == (None, "Hello there")
    model = make_tiny_model(vocab_size=49160)
    scored = score(model, client, "Go on.", ["a", "b"])
    assert scored["a"] == score(model, client, prompt.removesuffix("Hello"), ["a", "b"], raw=True)["a"]
    with pytest.raises(ValueError, match="too late"):
        steer(chat_client(chat(TAGGED, SPECIAL)), "]", guide=Json(list[int]), prefix="[1", reasoning=True)


def test_text_that_is_cut_in_its_reasoning_has_no_value(chat_client, steer):
    result, _ = steer(chat_client(BLOCKS["special, opened"][0]), "Let me see", suppress_tokens=[2])
    with pytest.raises(InvalidOutput, match="in its reasoning"):
        _ = result.value


def test_results_are_put_in_the_order_of_their_calls(chat_client, steer):
    calls = [{"id": key, "function": {"name": "water", "arguments": {}}} for key in "ab"]
    results = [{"role": "tool", "tool_call_id": key, "content": f"Result {key}"} for key in "ba"]
    for template in (chat(TAGGED), chat("", tools="")):
        _, prompt = steer(chat_client(template), "", [PAST[0], {"role": "assistant", "tool_calls": calls}, *results])
        assert prompt.index("Result a") < prompt.index("Result b")


def test_no_message_is_dropped_for_its_role(chat_client, steer):
    client = chat_client(chat("").replace("in messages", "in messages if m.role in ('system', 'user', 'assistant')"))
    assert "system\nBe brief." in steer(client, "", [{"role": "developer", "content": "Be brief."}, PAST[0]])[1]
    with pytest.raises(ValueError, match="no place for a 'User' message"):
        steer(client, "", [{"role": "User", "content": "Hi"}])


def test_a_result_of_no_call_is_refused(chat_client, steer):
    with pytest.raises(ValueError, match="'call_2' is that of no call"):
        steer(chat_client(chat(TAGGED)), "", [*PAST[:2], PAST[2] | {"tool_call_id": "call_2"}])


def test_a_stream_gives_the_ids_that_the_result_has(chat_client, steer):
    pieces, _ = steer(chat_client(chat(TAGGED)), USE % 1 + USE % 2, guide=Tools([WATER]), call=stream)
    ids = [[call.id for call in calls] for calls in pieces.values() if calls]
    first, second = (call.id for call in pieces.generation.tool_calls)
    assert ids == [[first], [first, second]]


@pytest.mark.parametrize(
    ("text", "options", "count"),
    [
        ("Sure <us", {}, None),
        ("Sure", {"parallel": False}, None),
        (USE % 1 + "<us", {}, None),
        (USE % 1, {"choice": "required"}, None),
        (USE % 1, {"parallel": False}, 1),
        ("Sure", {"choice": "none"}, 0),
    ],
)
def test_a_cut_raises_where_a_call_may_be_missing(chat_client, steer, text, options, count):
    client = chat_client(chat(TAGGED, PLAIN))
    limit = len(client.tokenizer.encode(text))
    result, _ = steer(client, text, guide=Tools([WATER], **options), max_new_tokens=limit)
    assert (result.text, result.finish_reason) == (text, "length")
    for name in ("tool_calls", "value", "message"):
        if count is None:
            with pytest.raises(InvalidOutput, match="cut short"):
                getattr(result, name)
        else:
            assert len(result.tool_calls) == len(result.value) == len(result.message.get("tool_calls", ())) == count


@pytest.mark.parametrize("template", ["header", "tagged", "repr", "quoted"])
def test_a_decimal_argument_keeps_its_digits(chat_client, steer, template):
    def pay(amounts: list[Decimal], fee: Decimal | None, rate: float):
        """Pays."""

    client, long = chat_client(TEMPLATES[template]), "12345678901234567890.123"
    guide = pickle.loads(pickle.dumps(Tools([pay])))
    call = {"id": "a", "function": {"name": "pay", "arguments": {"amounts": [1.5, 2.5, 3], "fee": "4.10", "rate": 0.5}}}
    write = client.conventions({}).tool_format.write
    result, _ = steer(client, write([call]).replace("1.5", long), guide=guide)
    expected = {"amounts": [Decimal(long), Decimal("2.5"), Decimal(3)], "fee": Decimal("4.10"), "rate": 0.5}
    assert repr(result.tool_calls[0].arguments) == repr(expected)
    message = json.loads(json.dumps(result.message))
    assert long in steer(client, "", [PAST[0], message, PAST[0]])[1]
    assert repr(steer(client, write(message["tool_calls"]), guide=guide)[0].tool_calls[0].arguments) == repr(expected)


@pytest.mark.parametrize("name", ["plain, left to the model", "plain, opened"])
@pytest.mark.parametrize("reasoning", [None, True])
def test_a_prefix_may_start_the_reasoning(chat_client, steer, name, reasoning):
    client, begun = chat_client(BLOCKS[name][0]), {"role": "assistant", "content": "<mull>\nA"}
    for prompt in ("Go on.", [PAST[0], begun]):
        options = {"guide": Json(int), "prefix": "<mull>\nA", "reasoning": reasoning}
        result, shown = steer(client, " gross.</mull>144", prompt, **options)
        assert (result.reasoning, result.value, shown.count("<mull>")) == ("A gross.", 144, 1)
    with pytest.raises(ValueError, match="holds reasoning"):
        steer(client, "", prefix="<mull>", reasoning=False)


@pytest.mark.parametrize("prompt", ["Twelve dozen? <think>", "Twelve dozen?\n<think>\nHm,"])
def test_a_raw_prompt_may_leave_a_block_open(embedded, steer, prompt):
    options = {"guide": Json(int), "raw": True, "token_healing": False}
    result, shown = steer(embedded, " a gross.</think>144", prompt, **options)
    assert (result.reasoning, result.value, shown) == ("a gross.", 144, prompt)
    assert steer(embedded, "144", "Use no <think> tags. Twelve dozen?", **options)[0].text == "144"
    with pytest.raises(ValueError, match="close it"):
        steer(embedded, "144", prompt, reasoning=False, **options)


def test_after_a_raw_prompt_a_call_in_reasoning_is_no_call(chat_client, steer):
    client, text = chat_client(chat(TAGGED, PLAIN)), f"<mull>{USE % 1}</mull>No."
    assert steer(client, text, "Go on.\n", raw=True, guide=Tools([WATER]))[0].tool_calls == []
    assert "<mull>" not in steer(client, text, "Go on.\n", raw=True, reasoning=False)[0].text


SWITCHED = chat(
    TAGGED, PLAIN, "{% if enable_thinking is false and '/think' not in messages[0].content %}<mull></mull>{% endif %}"
)


@pytest.mark.parametrize("guide", [Json(int), Tools([WATER], choice="required")], ids=repr)
def test_a_model_that_may_not_reason_is_told_so_by_the_templates_switch(chat_client, steer, guide):
    assert steer(chat_client(SWITCHED), "1", guide=guide)[1].count("<mull></mull>") == 1
    assert "mull" not in steer(chat_client(SWITCHED), "1", guide=Tools([WATER]))[1]
    in_words = chat(TAGGED, PLAIN, "{% if thinking %}Think first.{% endif %}")
    assert "mull" not in steer(chat_client(in_words), "1", guide=guide)[1]


@pytest.mark.parametrize(
    ("prompt", "options"),
    [("Go on.", {"enable_thinking": True}), ("Go on.", {"reasoning_effort": "high"}), ("/think Go on.", {})],
    ids=str,
)
def test_thinking_that_is_turned_on_through_the_template_is_let_in(chat_client, steer, prompt, options):
    client = chat_client(SWITCHED)
    result, _ = steer(client, "<mull>A gross.</mull>144", prompt, guide=Json(int), chat_template_kwargs=options)
    assert (result.reasoning, result.value, result.finish_reason) == ("A gross.", 144, "complete")


@pytest.mark.parametrize(("limit", "reason"), [(3, "budget"), (30, "complete")])
def test_reasoning_that_its_limit_cut_is_reported(thinker, steer, limit, reason):
    client, turn = thinker
    result, _ = steer(client, turn("one two three four five six", "1"), guide=Regex("1"), reasoning=limit)
    assert (result.value, result.finish_reason) == ("1", reason)
