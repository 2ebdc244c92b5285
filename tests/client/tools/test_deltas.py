"""A stream gives reasoning, content and calls apart, and they add up to the message."""

import pytest

from client.tools.templates import TAGGED, TEMPLATES, chat
from client.tools.test_derivation import CALLS, TOOLS, rendered
from client.tools.test_turns import BLOCKS, PLAIN, USE, WATER
from gen_client import Concat, InvalidOutput, Json, Text, ToolCall, Tools, stream


def streamed(steer, client, text, **options):
    pieces, _ = steer(client, text, call=stream, **options)
    deltas = list(pieces.deltas())
    result = pieces.generation
    assert "".join(delta.content for delta in deltas) == result.message["content"]
    assert "".join(delta.reasoning for delta in deltas) == (result.reasoning or "")
    calls = [call for delta in deltas for call in delta.tool_calls]
    assert [call.as_message() for call in calls] == result.message.get("tool_calls", [])
    return deltas, result


@pytest.mark.parametrize("name", TEMPLATES)
def test_calls_come_whole_in_every_format(chat_client, steer, name):
    client, calls = chat_client(TEMPLATES[name]), CALLS[1 : 2 if name == "one bare call" else 3]
    deltas, result = streamed(steer, client, rendered(client, calls), guide=Tools(TOOLS))
    assert [delta.tool_calls for delta in deltas] == [(call,) for call in calls]
    assert result.message["content"] == ""


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(
    ("answer", "options", "content"),
    [
        (f"A <b> is no <us.\n{USE % 1}\nAnd {USE % 2}", {"guide": Tools([WATER])}, "A <b> is no <us.\nAnd"),
        (f"Let me see. {USE % 1}", {"guide": Tools([WATER], parallel=False)}, "Let me see."),
        ("It ends in <us", {"guide": Tools([WATER])}, "It ends in <us"),
        ("One 🦜 or two.\n", {}, "One 🦜 or two.\n"),
        ("One or two. Three", {"stop": "[.] T"}, "One or two. T"),
        ("[1, 2, 3]", {"guide": Json(list[int]), "reasoning": True}, "[1, 2, 3]"),
    ],
)
def test_reasoning_and_content_come_as_they_are_written(chat_client, steer, name, answer, options, content):
    template, opening, close = BLOCKS[name]
    deltas, result = streamed(steer, chat_client(template), f"{opening}Is 1 < 2? So.{close}{answer}", **options)
    assert (result.reasoning, result.message["content"]) == ("Is 1 < 2? So.", content)
    assert sum(bool(delta.reasoning) for delta in deltas) > 2
    assert sum(bool(delta.content) for delta in deltas) > 2


def test_a_guides_own_reasoning_is_no_content(chat_client, steer):
    guide = Concat(Text(until="</mull>"), Tools([WATER]))
    _, result = streamed(steer, chat_client(chat(TAGGED, PLAIN, "<mull>")), f"Dry.</mull>Now.{USE % 1}", guide=guide)
    assert (result.reasoning, result.message["content"]) == ("Dry.", "Now.")


def test_a_call_that_is_cut_short_is_not_shown_and_raises(chat_client, steer):
    client, text = chat_client(chat(TAGGED)), f"Both.{USE % 1}<use water>\n<arg bed>2</arg>"
    limit, deltas = len(client.tokenizer.encode(text)), []
    pieces, _ = steer(client, text, guide=Tools([WATER]), call=stream, max_new_tokens=limit)
    with pytest.raises(InvalidOutput, match="cut short"):
        deltas.extend(pieces.deltas())
    assert "".join(delta.content for delta in deltas) == "Both."
    assert [call for delta in deltas for call in delta.tool_calls] == [ToolCall("water", {"bed": 1})]
