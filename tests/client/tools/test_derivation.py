"""Formats read from client.tools.templates: what the masks allow is valid, and is what the template writes."""

import random

import jsonschema
import pytest

from client.tools.templates import JSON, TAGGED, TEMPLATES, chat, looped, members
from gen_client import GuideError, InvalidOutput, MaskClient, TokenRejected, ToolCall, Tools, Vocabulary
from gen_client.prompts.history import with_calls_as
from gen_client.results.parts import PartReader
from gen_client.results.values import ValueParser
from gen_client.tokens.text import TokenText

PLACE = {"type": "object", "properties": {"x": {"type": "number"}, "x y": {"type": "string"}}, "required": ["x"]}
SCHEMAS = {
    "plan": {
        "properties": {
            "zip": {"type": "string", "pattern": "^[0-9]{5}$"},
            "zipped": {"type": "boolean"},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
            "note": {"type": ["string", "null"]},
            "tags": {"type": "array", "items": {"enum": ["a", "ab", "7"]}, "uniqueItems": True},
            "place": PLACE,
        },
        "required": ["zip", "days"],
        "dependentRequired": {"zipped": ["note"]},
    },
    "log": {"properties": {"a": {"const": 1}}, "additionalProperties": {"type": "array"}, "minProperties": 2},
    "pick": {
        "oneOf": [
            {"properties": {"v": {"type": kind, "maxLength": 2}, "as": {"const": kind}}, "required": ["v", "as"]}
            for kind in ("string", "integer")
        ]
    },
    "wait": {"additionalProperties": False},
}
TOOLS = [{"name": name, "parameters": {"type": "object", **schema}} for name, schema in SCHEMAS.items()]
PLAN = {"zip": "01234", "days": 7, "note": 'it\'s <b>\n"é"', "tags": ["7", "a"], "place": {"x": 1.5, "x y": "True"}}
CALLS = [ToolCall("plan", PLAN), ToolCall("pick", {"v": "12", "as": "string"}), ToolCall("wait", {})]
BYTES = Vocabulary([bytes([byte]) for byte in range(256)] + [b"</s>"], frozenset({256}), (256,))


def calls_in(guide, text):
    return ValueParser(text).tool_calls(PartReader(guide, text).read(TokenText.empty(), 0, is_cut=False))


def rendered(client, calls):
    template = client.conventions({}).template
    message = {"role": "assistant", "tool_calls": [call.as_message() for call in calls]}
    messages = with_calls_as([{"role": "user", "content": "Hi"}, message], template.quirks)
    text = template.apply(messages, template.quirks, tokenize=False)
    return text.partition("assistant\n")[2].removesuffix("<|im_end|>\n")


def walk(compiled, rng):
    """Punctuation is favoured, since it is what could end a value early."""
    matcher, data = compiled.matcher(max_tokens=rng.randrange(220, 400)), bytearray()
    while True:
        allowed = matcher.allowed_tokens()
        marks = [token for token in allowed if token == 256 or chr(token) in "<>/q\"',:[]{}()\\1 \n"]
        token = rng.choice(marks if marks and rng.random() < 0.7 else allowed)
        if token == 256:
            return data.decode()
        matcher.advance(token)
        data.append(token)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_templates_own_calls_are_read_and_wrong_ones_are_masked(chat_client, name):
    client = chat_client(TEMPLATES[name])
    for choice in ("auto", "required"):
        compiled = client.compile(Tools(TOOLS, choice=choice))
        calls = CALLS[: 1 if name == "one bare call" else 3]
        text = rendered(client, calls)
        assert compiled.matcher(prefix=text).is_complete
        assert calls_in(compiled.guide, text) == calls
        for wrong in ({"days": "seven"}, {"days": 10}, {"zip": "1"}, {"tags": ["a", "a"]}, {"zipped": 2}, {"b": 1}):
            with pytest.raises(TokenRejected):
                compiled.matcher(prefix=rendered(client, [ToolCall("plan", PLAN | wrong)]))


@pytest.mark.parametrize("name", TEMPLATES)
def test_random_walks_are_valid_and_render_back(chat_client, name):
    client, rng = chat_client(TEMPLATES[name]), random.Random(name)
    form = client.conventions({}).tool_format
    for tool in TOOLS:
        compiled = MaskClient(BYTES).compile(guide := Tools(TOOLS, format=form, choice=tool["name"]))
        for _ in range(4):
            (call,) = calls_in(guide, walk(compiled, rng))
            jsonschema.validate(call.arguments, tool["parameters"])
            # Python prints these characters with escapes, which a string that has conditions does not take.
            if "\\x" not in (text := rendered(client, [call])) and "\\u" not in text and "\\U" not in text:
                assert calls_in(guide, text) == [call]


@pytest.mark.parametrize(
    "calls",
    [
        looped("<use>" + JSON + "</use>{{ c.type }}"),
        looped("<use {{ f.name }}>" + members("<arg {{ k }}>{{ v | e }}</arg>") + "</use>"),
        looped("{{ f.name }}(" + members("{{ k }}={{ v }}", ", ") + ")"),
    ],
)
def test_a_format_that_cannot_be_derived_is_refused(chat_client, calls):
    client = chat_client(chat(calls))
    with pytest.raises(GuideError, match="give Tools a `format`"):
        client.compile(Tools(TOOLS))
    assert client.compile(Tools(TOOLS, format="hermes")).matcher().is_complete


@pytest.mark.parametrize(
    "template",
    [
        "{{ raise_exception('No.') }}",
        "{% if tools %}{{ raise_exception('No tools.') }}{% endif %}" + chat(""),
        chat("{{ raise_exception('No calls.') }}"),
        chat("{% if shows_calls %}" + TAGGED + "{% endif %}"),
    ],
)
def test_a_template_whose_calls_no_probe_finds_is_refused(chat_client, template):
    with pytest.raises(GuideError, match="give Tools a `format`"):
        chat_client(template).compile(Tools(TOOLS))


def test_a_template_that_insists_on_a_system_message_is_read(chat_client):
    insisting = "{% if messages[0].role != 'system' %}{{ raise_exception('No system.') }}{% endif %}"
    expected = chat_client(chat(TAGGED)).conventions({}).tool_format
    assert chat_client(insisting + chat(TAGGED)).conventions({}).tool_format == expected


def test_calls_that_need_a_null_content_go_back_into_the_chat(chat_client, steer):
    client, asked = chat_client(TEMPLATES["null content"]), {"role": "user", "content": "Hi"}
    text = rendered(client, CALLS[2:])
    result, _ = steer(client, f"One moment.{text}<|done|>", guide=Tools(TOOLS))
    assert result.tool_calls == CALLS[2:]
    history = [asked, result.message, {"role": "tool", "content": "Waited."}]
    assert f"assistant\n{text}<|im_end|>" in steer(client, "Done.", history, guide=Tools(TOOLS))[1]


def test_parameters_have_fields_and_a_cut_one_is_named(chat_client, steer):
    client = chat_client(chat(TAGGED))
    text = rendered(client, CALLS[:1])
    result, _ = steer(client, f"One moment.{text}", guide=Tools(TOOLS))
    assert result.value == CALLS[:1]
    assert result.fields["/0/arguments/days"].text == "7"
    assert result.message["content"] == "One moment."
    cut, _ = steer(client, "", guide=Tools(TOOLS), prefix=text[: text.index("it's")], suppress_tokens=[2])
    with pytest.raises(InvalidOutput, match="/0/arguments/note"):
        _ = cut.tool_calls


def test_delimiters_may_be_special_tokens(chat_client, steer):
    client = chat_client(TEMPLATES["quoted"].replace("<q>", "<|say|>").replace("<|c>", "<|mull|>"))
    assert steer(client, rendered(client, CALLS), guide=Tools(TOOLS))[0].tool_calls == CALLS


def test_a_service_compiles_spellings(chat_client, remote):
    client = chat_client(TEMPLATES["typed"])
    guide = Tools(TOOLS, format=client.conventions({}).tool_format)
    assert remote.compile(guide).matcher(prefix=rendered(client, CALLS)).is_complete


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"properties": {"a": {"const": "</arg>"}}, "required": ["a"]}, "would hold a delimiter"),
        ({"properties": {"a": {"type": "integer", "minimum": 2, "maximum": 1}}, "required": ["a"]}, "/properties/a"),
    ],
)
def test_a_schema_that_cannot_be_written_is_refused(chat_client, parameters, message):
    with pytest.raises(GuideError, match=message):
        chat_client(chat(TAGGED)).compile(Tools([{"name": "f", "parameters": parameters}]))


def test_a_template_may_end_its_turn_only_after_a_second_call(chat_client):
    late = TEMPLATES["null content"].replace("<|done|>", "<|done|><|im_end|>")
    client = chat_client(late.replace("{% endif %}<|im_end|>", "{% else %}<|im_end|>{% endif %}"))
    form = client.conventions({}).tool_format
    assert (form.call, form.turn_end) == ("<|f|>{name}\n{arguments}<|g|>", "<|done|>")
