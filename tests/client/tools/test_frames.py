"""Whole turns: what a template writes, a model may write, and it is read back as it went in."""

import copy

import pytest

from client.tools.frames import FRAMES, NAMED, framed, when
from client.tools.templates import TEMPLATES, looped
from client.tools.test_deltas import streamed
from client.tools.test_derivation import calls_in
from gen_client import AnyOf, Choice, GuideError, Json, MaskClient, Text, TokenRejected, ToolCall, Tools
from gen_client.guides.markup import MARKER

ROWS = {"type": "array", "items": {"type": "object", "properties": {"crop": {"type": "string"}}}}
PROPERTIES = {
    "bed": {"type": "integer"},
    "note": {"type": "string"},
    "rows": ROWS,
    "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    "litres": {"type": "object", "additionalProperties": {"type": "number"}},
}
TOOLS = [{"name": name, "parameters": {"properties": PROPERTIES}} for name in ("water", "rewater")]
CALLS = [
    ToolCall("rewater", {"bed": 12345, "note": "Ann's\n<é>"}),
    ToolCall("water", {"rows": [{"crop": "7"}, {}], "tags": ["1", "b"], "litres": {"am": 1.5}}),
]
ASKED = {"role": "user", "content": "Go on."}
TEXT = "Bed 1 < 2 [or so], for all."


@pytest.fixture(scope="module")
def clients(request, smol_tokenizer):
    """A model's markers may be ordinary text, or special tokens, which free text cannot hold."""
    tokenizer = copy.deepcopy(smol_tokenizer)
    if getattr(request, "param", "plain") == "special":
        markers = {marker for frame in FRAMES.values() for marker in MARKER.findall(frame) if marker[1] in "|<"}
        tokenizer.add_tokens(sorted(markers), special_tokens=True)
    client = MaskClient(tokenizer)

    def with_frame(name):
        tokenizer.chat_template = FRAMES[name]
        return client

    return with_frame


def turn_of(client, content="", calls=(), thought="", **options):
    """What follows the prompt when the template itself writes the turn."""
    message = {"role": "assistant", "content": content, "reasoning_content": thought}
    message["tool_calls"] = [call.as_message() for call in calls]
    render = client.tokenizer.apply_chat_template
    prompt = render([ASKED], tokenize=False, add_generation_prompt=True, **options)
    whole = render([ASKED, message], tokenize=False, **options)
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt).removesuffix("<|im_end|>")


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("clients", ["plain", "special"], indirect=True)
def test_every_kind_of_turn_is_read_back(clients, steer, name):
    client = clients(name)
    for content, calls, thought in [(TEXT, [], ""), (TEXT, [], "Hm."), ("", CALLS, "Hm."), (TEXT, CALLS[:1], "")]:
        text = turn_of(client, content, calls, thought)
        _, result = streamed(steer, client, text, guide=Tools(TOOLS))
        assert (result.text, result.finish_reason) == (text, "complete")
        assert result.tool_calls == [call for call in calls if call.name == "rewater" or "crop" in text]
        shown = [each for each in (thought, content) if each and each in text]
        assert [each for each in (result.reasoning, result.message["content"]) if each] == shown


@pytest.mark.parametrize("name", FRAMES)
def test_no_wrong_call_passes(clients, steer, name):
    client = clients(name)
    for content, thought in [("", ""), ("", "Hm."), (TEXT, "")]:
        text = turn_of(client, content, CALLS[:1], thought).replace("12345", "true")
        assert "true" not in steer(client, text, guide=Tools(TOOLS))[0].text


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("reasoning", [None, False])
def test_an_answer_may_end_as_the_template_ends_it(clients, steer, name, reasoning):
    """The prompt and the output together are the template's own turn, but for an empty block of reasoning."""
    client = clients(name)
    options = {"reasoning": reasoning, "describe": False, "weigh": False}
    lead, _, ending = turn_of(client, "144", thinking=False).partition("144")
    for guide in (Json(int), Text(), None) if reasoning is False else (Json(int),):
        result, prompt = steer(client, "144" + ending, guide=guide, **options)
        assert (result.message["content"], result.finish_reason) == ("144", "complete")
        assert MARKER.findall(prompt)[-1:] == MARKER.findall(lead)[-1:] or not MARKER.search(lead)
        assert result.text == "144" + ending


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("guide", [None, Text()], ids=repr)
def test_free_text_holds_no_markers(clients, steer, name, guide):
    client = clients(name)
    text = turn_of(client, TEXT, thought="Hm.")
    if guide is not None and "Hm." not in text:
        text = TEXT + text.partition(TEXT)[2]
    _, result = streamed(steer, client, text, guide=guide)
    assert result.message["content"].strip() == TEXT


@pytest.mark.parametrize("name", ["recipients", "sections", "blocks with a bare name"])
def test_a_frame_holds_for_a_choice_of_tool_a_prefix_and_other_guides(clients, steer, name):
    client = clients(name)
    call, answer = turn_of(client, calls=CALLS[:1], thinking=False), turn_of(client, "144", thinking=False)
    assert steer(client, call, guide=Tools(TOOLS, choice="rewater"))[0].tool_calls == CALLS[:1]
    either = AnyOf(Tools(TOOLS, choice="required"), Json(int))
    assert [steer(client, text, guide=either)[0].value for text in (call, answer)] == [CALLS[:1], 144]
    rest = turn_of(client, "Well, yes.", CALLS[:1], thinking=False).partition("Well,")[2]
    result, _ = steer(client, rest, guide=Tools(TOOLS), prefix="Well,")
    assert (result.message["content"], result.tool_calls) == ("Well, yes.", CALLS[:1])
    ending = answer.partition("144")[2]
    assert steer(client, "b" + ending, guide=Choice(["a", "b"]), weigh=False)[0].value == "b"


@pytest.mark.parametrize("name", ["sections", "sections, off by default"])
def test_reasoning_may_be_asked_for_in_sections(clients, steer, name):
    client = clients(name)
    text = turn_of(client, "144", thought="Hm.", thinking=True)
    result, _ = steer(client, text, guide=Json(int), reasoning=True)
    assert (result.text, result.reasoning, result.value) == (text, "Hm.", 144)


@pytest.mark.parametrize(
    "turn",
    [
        when("T", "<think>{{ T }}</think>") + "{{ X }}" + looped(when("T", "<|b|>", "<|a|>") + NAMED),
        looped("<|+|>" + NAMED + "<|-|>") + when("each and X", "<|say|>") + "{{ X }}",
    ],
)
def test_a_frame_that_would_lose_a_call_or_show_a_marker_is_refused(chat_client, turn):
    with pytest.raises(GuideError, match="would be read as"):
        chat_client(framed(turn)).compile(Tools(TOOLS))


def test_reasoning_without_markers_is_content_where_text_may_start_the_turn(chat_client, steer):
    client = chat_client(framed(when("T", "Thought: {{ T }}\n") + "{{ X }}" + looped("<|+|>" + NAMED)))
    result, _ = steer(client, turn_of(client, calls=CALLS, thought="Hm."), guide=Tools(TOOLS))
    assert (result.message["content"], result.tool_calls) == ("Thought: Hm.", CALLS)


def test_a_template_may_reject_reasoning(chat_client, steer):
    client = chat_client(framed(when("T", "{{ raise_exception('No.') }}") + "{{ X }}" + looped("<|+|>" + NAMED)))
    assert steer(client, turn_of(client, calls=CALLS), guide=Tools(TOOLS))[0].tool_calls == CALLS


def test_a_frame_whose_own_reasoning_would_be_masked_is_refused(chat_client):
    turn = when("T", "Thought: {{ T }}\n") + when("each", looped("Action: " + NAMED, "\n"), "Answer: {{ X }}")
    with pytest.raises(GuideError, match=r"Thought: .* would be masked"):
        chat_client(framed(turn)).compile(Tools(TOOLS))


@pytest.mark.parametrize("respelling", ["lower", "replace('_', '-')"])
def test_a_template_that_respells_names_is_refused(chat_client, respelling):
    turn = "{{ X }}" + looped("<|+|>" + NAMED.replace("f.name", f"f.name | {respelling}"))
    with pytest.raises(GuideError, match="does not write a call's name"):
        chat_client(framed(turn)).compile(Tools(TOOLS))


@pytest.mark.parametrize("spelling", [r"""'it\'s "C:\dir"\n'""", '"it\'s \\"C:\\dir\\"\n"'])
def test_a_python_string_may_hold_any_character(chat_client, spelling):
    guide = chat_client(FRAMES["unmarked calls after text"]).compile(Tools(TOOLS)).guide
    assert calls_in(guide, f"[water(note={spelling})]") == [ToolCall("water", {"note": 'it\'s "C:\\dir"\n'})]


@pytest.mark.parametrize("template", [*map(TEMPLATES.get, ("repr", "printed", "quoted")), FRAMES["typed elements"]])
def test_unique_objects_are_written_as_json(chat_client, template):
    tool = {"name": "sow", "parameters": {"properties": {"rows": ROWS | {"uniqueItems": True}}}}
    compiled = chat_client(template).compile(Tools([tool]))
    form = compiled.guide.written_as
    text = form.write([ToolCall("sow", {"rows": []}).as_message()]).replace("seq>", "seq>[]")
    rows = [{"crop": "a"}, {"crop": "b"}]
    good = text.replace("[]", '[{"crop":"a"},{"crop":"b"}]')
    assert compiled.matcher(prefix=good).is_complete
    assert calls_in(compiled.guide, good) == [ToolCall("sow", {"rows": rows})]
    with pytest.raises(TokenRejected):
        compiled.matcher(prefix=good.replace('"b"', '"a"'))


def test_calls_may_share_a_block_where_the_template_has_no_format(embedded):
    text = '<tool_call>\n{"name": "water", "arguments": {"bed": 1}}\n{"name": "water", "arguments": {}}\n</tool_call>'
    assert calls_in(embedded.compile(Tools(TOOLS)).guide, text) == [
        ToolCall("water", {"bed": 1}),
        ToolCall("water", {}),
    ]


def test_a_template_that_is_given_for_one_call_decides_its_format(chat_client, steer):
    text = turn_of(chat_client(FRAMES["recipients"]), calls=CALLS)
    options = {"guide": Tools(TOOLS), "chat_template_kwargs": {"chat_template": FRAMES["recipients"]}}
    assert steer(chat_client(TEMPLATES["header"]), text, **options)[0].tool_calls == CALLS
