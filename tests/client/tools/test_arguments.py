"""Arguments as a tool takes them: in Python's types, or as one text under a grammar."""

import datetime
import enum
import functools
import json
import pickle
import random
from typing import Annotated

import lark
import pytest
from pydantic import AfterValidator, BaseModel, Field

from client.tools.templates import JSON, TAGGED, TEMPLATES, chat, looped
from client.tools.test_derivation import BYTES, calls_in, rendered, walk
from client.tools.test_turns import PAST, WATER
from gen_client import GuideError, InvalidOutput, MaskClient, TokenRejected, ToolCall, Tools, stream

HERMES = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
SUMS = """
start: sum ("\\n" sum)?
sum: term ("+" term)?
term: /[0-9]/ | "(" sum ")" | "\\"" /[a\\\\é]{1,3}/ "\\"" | "\\t"
%ignore " "
"""


class Bed(BaseModel):
    row: int


class Crop(enum.Enum):
    KALE = "kale"


def sow(garden: str, beds: list[Bed], day: datetime.date, crop: Crop, depth: int = Field(3, gt=0), note=None):
    """Sows a bed."""
    return garden, beds[0].row, day.month, crop, depth, note


def custom(syntax, definition):
    grammar = {"syntax": syntax, "definition": definition}
    return {"type": "custom", "custom": {"name": "add", "format": {"type": "grammar", "grammar": grammar}}}


@pytest.mark.parametrize("template", ["header", "tagged", "repr"])
def test_a_function_takes_its_calls_arguments(chat_client, steer, template):
    client, tool = chat_client(TEMPLATES[template]), functools.partial(sow, garden="north")
    plain = {"beds": [{"row": 2}], "day": "2027-03-09", "crop": "kale"}
    guide, text = Tools([tool], choice=tool), rendered(client, [ToolCall("sow", plain)])
    result, prompt = steer(client, text, guide=guide)
    assert "Sows a bed." in prompt and "garden" not in prompt
    pieces, _ = steer(client, text, guide=guide, call=stream)
    streamed = [call for delta in pieces.deltas() for call in delta.tool_calls]
    for (call,) in (result.tool_calls, pickle.loads(pickle.dumps(result)).value, streamed):
        assert tool(**call.arguments) == ("north", 2, 3, Crop.KALE, 3, None)
        assert call.as_message()["function"]["arguments"] == plain
    assert json.loads(json.dumps(result.message))["tool_calls"][0]["function"]["arguments"] == plain


def test_a_call_that_a_validator_refuses_still_has_its_message(embedded, steer):
    def dig(depth: Annotated[str, AfterValidator(int)]):
        """Digs."""

    result, _ = steer(embedded, HERMES % ("dig", '{"depth": "deep"}'), guide=Tools([dig]))
    with pytest.raises(InvalidOutput, match="'dig' fails validation"):
        _ = result.tool_calls
    assert result.message["tool_calls"][0]["function"]["arguments"] == {"depth": "deep"}


@pytest.mark.parametrize("template", ["header", "tagged", "repr", "quoted"])
def test_a_custom_tools_input_follows_its_grammar(chat_client, steer, template):
    client, text = chat_client(TEMPLATES[template]), '(1 + "a\\é")\n\t'
    guide = Tools([custom("lark", SUMS)], choice={"type": "custom", "custom": {"name": "add"}})
    form = client.conventions({}).tool_format
    written = form.write([{"id": "a", "function": {"name": "add", "arguments": {"input": text}}}])
    result, prompt = steer(client, written, guide=guide)
    (call,) = result.message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "add", "input": text})
    assert "Lark grammar" in prompt
    history = [PAST[0], result.message, {"role": "tool", "tool_call_id": call["id"], "content": "2"}]
    assert rendered(client, [ToolCall("add", {"input": text})]) in steer(client, "", history)[1]
    compiled, parser, rng = MaskClient(BYTES).compile(guide.in_format(form)), lark.Lark(SUMS), random.Random(0)
    with pytest.raises(TokenRejected):
        compiled.matcher(prefix=written.replace("+", "-"))
    for _ in range(10):
        parser.parse(calls_in(compiled.guide, walk(compiled, rng))[0].arguments["input"])


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ({"type": "grammar", "syntax": "regex", "definition": r'(?i)a/b\/"\d'}, 'A/b/"1', "a/b"),
        ({"type": "text"}, "any\nthing", 1),
        (None, "", None),
    ],
)
def test_a_custom_tool_may_have_a_regex_or_no_format(embedded, form, good, bad):
    compiled = embedded.compile(Tools([{"type": "custom", "name": "f", "format": form}]))
    (call,) = calls_in(compiled.guide, HERMES % ("f", json.dumps({"input": good})))
    assert call.as_message()["custom"]["input"] == good
    with pytest.raises(TokenRejected):
        compiled.matcher(prefix=HERMES % ("f", json.dumps({"input": bad})))


def test_an_input_cannot_swallow_the_next_call(chat_client, steer):
    call = "<use add>\n<arg input>1</arg>\n</use>"
    result, _ = steer(chat_client(chat(TAGGED)), call * 2, guide=Tools([custom("regex", "(?s).*")], choice="add"))
    with pytest.raises(InvalidOutput, match="'</arg>', which ends it"):
        _ = result.tool_calls


def test_a_service_escapes_a_grammar(remote):
    guide = remote.compile(Tools([custom("lark", SUMS)], format="hermes"))
    assert guide.matcher(prefix=HERMES % ("add", r'{"input": "1\n2"}')).is_complete


@pytest.mark.parametrize(
    "tool",
    [
        {"name": "add", "parameters": {"properties": {"rows": {"type": "bushel"}}}},
        {"name": "add", "parameters": {"properties": {"rows": False}, "required": ["rows"]}},
        custom("lark", "start: missing"),
        custom("lark", 'start: %json {"type": "object"}'),
        custom("ebnf", "root ::= 'a'"),
    ],
)
@pytest.mark.parametrize("form", ["hermes", "harmony"])
def test_an_error_names_the_tool(embedded, tool, form):
    with pytest.raises(GuideError, match="the tool 'add'"):
        embedded.compile(Tools([WATER, tool], format=form))


def test_an_empty_list_allows_any_text_under_any_template(chat_client, steer):
    result, prompt = steer(chat_client(chat("{{ raise_exception('No calls.') }}")), "Hi <b>.", guide=Tools([]))
    assert (result.tool_calls, result.message) == ([], {"role": "assistant", "content": "Hi <b>."})
    assert "tool" not in prompt


@pytest.mark.parametrize("tool", [WATER, {"name": "water"}])
def test_extra_keys_are_allowed_on_request(embedded, tool):
    text = HERMES % ("water", '{"litres": 2}')
    assert calls_in(Tools([tool], extra_keys=True), text) == [ToolCall("water", {"litres": 2})]
    with pytest.raises(TokenRejected):
        embedded.compile(Tools([tool])).matcher(prefix=text)


def test_javas_types_are_read():
    names = ["long", "HashMap", "ArrayList<String>", "double[][]", "Map<String, List<Long>>", "List<Object>"]
    (tool,) = Tools({"name": "f", "parameters": {"properties": {name: {"type": name} for name in names}}}).definitions
    assert list(tool["function"]["parameters"]["properties"].values()) == [
        {"type": "integer"},
        {"type": "object"},
        {"type": "array", "items": {"type": "string"}},
        {"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
        {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "integer"}}},
        {"type": "array", "items": {}},
    ]


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        ("<use>{{ f }}</use>", "{'bed': 4}"),
        ("<use>" + JSON + "</use>", '<use>{"bed": 4}'),
        ("<use {{ f.name }}>{{ f.arguments }}</use>", '>{"bed": 4}<'),
        ("<use>{{ f | tojson }}</use>", '"arguments": {"bed": 4}'),
    ],
)
def test_past_arguments_are_encoded_once(chat_client, steer, call, shown):
    assert shown in steer(chat_client(chat(looped(call))), "", PAST)[1]
