import itertools
import json

import jsonschema
import pytest
from mistral_common.protocol.instruct.messages import AssistantMessage
from mistral_common.protocol.instruct.tool_calls import FunctionCall
from mistral_common.protocol.instruct.tool_calls import ToolCall as MistralCall
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from transformers import MistralCommonBackend

from gen_client import AnyOf, GuideError, InvalidOutput, Json, MaskClient, TokenRejected, ToolCall, Tools, generate
from gen_client.results.parts import PartReader
from gen_client.results.values import ValueParser
from gen_client.tokens.text import TokenText

CITY = {"type": "object", "properties": {"city": {"enum": ["Lisbon", "Århus"]}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "The weather.", "parameters": CITY}},
    {"type": "function", "function": {"name": "get_time"}},
]
WEATHER, TIME = ToolCall("get_weather", {"city": "Århus"}), ToolCall("get_time", {})

# What the chat templates of Qwen2.5-7B-Instruct, Llama-3.1-8B-Instruct and Mistral-Nemo-Instruct-2407 make of them.
HERMES_WEATHER = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Århus"}}\n</tool_call>'
HERMES_TIME = '<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
LLAMA_WEATHER = '{"name": "get_weather", "parameters": {"city": "Århus"}}'
MISTRAL_TIME = '{"name": "get_time", "arguments": {}, "id": "abcDEF123"}'


@pytest.mark.parametrize(
    ("options", "text", "calls"),
    [
        ({}, f"Let me look.\n{HERMES_WEATHER}\n{HERMES_TIME}", [WEATHER, TIME]),
        ({}, "No tool is needed.", []),
        ({}, HERMES_TIME.replace("get_time", "get_date"), None),
        ({}, HERMES_TIME.replace("{}", '{"city": "Lisbon"}'), None),
        ({"parallel": False}, f"Well.\n{HERMES_TIME}", [TIME]),
        ({"parallel": False}, "No tool is needed.", []),
        ({"parallel": False}, f"{HERMES_WEATHER}\n{HERMES_TIME}", None),
        ({"choice": "required"}, f"{HERMES_WEATHER}\n{HERMES_TIME}", [WEATHER, TIME]),
        ({"choice": "required"}, "No tool is needed.", None),
        ({"choice": "get_time"}, HERMES_TIME, [TIME]),
        ({"choice": "get_time"}, HERMES_WEATHER, None),
        ({"format": "llama3"}, LLAMA_WEATHER, [WEATHER]),
        ({"format": "llama3"}, "<|python_tag|>" + LLAMA_WEATHER, [WEATHER]),
        ({"format": "llama3"}, '{"type": "function", ' + LLAMA_WEATHER[1:], [WEATHER]),
        ({"format": "harmony"}, "<|channel|>commentary to=functions.get_time <|constrain|>json<|message|>{}", [TIME]),
        ({"choice": "none"}, "No tool is needed.", []),
        ({"choice": "none"}, HERMES_TIME, None),
        ({"format": "llama3"}, "It is {sunny}.", []),
        ({"format": "llama3"}, " " + LLAMA_WEATHER.replace("Århus", "Oslo"), None),
        ({"format": "llama3", "choice": "required"}, "It is sunny.", None),
        ({"format": "mistral"}, f"[TOOL_CALLS][{MISTRAL_TIME}, {MISTRAL_TIME}]", [TIME, TIME]),
        ({"format": "mistral"}, "[It is sunny.]", []),
        ({"format": "mistral", "parallel": False}, f"[TOOL_CALLS][{MISTRAL_TIME}, {MISTRAL_TIME}]", None),
        ({"format": "mistral"}, "[TOOL_CALLS][]", None),
    ],
)
def test_the_formats(client, options, text, calls):
    guide = Tools(TOOLS, **options)
    matcher = client.compile(guide).matcher()
    try:
        for token_id in client.tokenizer.encode(text):
            matcher.advance(token_id)
    except TokenRejected:
        assert calls is None
    else:
        assert matcher.is_complete
        assert ValueParser(text).tool_calls(PartReader(guide, text).read(TokenText.empty(), 0, is_cut=False)) == calls


@pytest.mark.parametrize("file", ["mistral_instruct_tokenizer_240323.model.v3", "tekken_240911.json"])
def test_mistrals_own_tokens_for_a_turn_are_allowed(mistral_data, file):
    calls = [
        MistralCall(id="abcDEF123", function=FunctionCall(name=call.name, arguments=json.dumps(call.arguments)))
        for call in (WEATHER, TIME)
    ]
    backend = MistralCommonBackend(tokenizer_path=mistral_data / file)
    assert isinstance(backend.tokenizer, MistralTokenizer)
    token_ids = backend.tokenizer.instruct_tokenizer.encode_assistant_message(AssistantMessage(tool_calls=calls), False)
    client = MaskClient(backend)
    for choice, format in itertools.product(("auto", "required"), ("mistral", None)):
        matcher = client.compile(Tools(TOOLS, format=format, choice=choice)).matcher()
        for token_id in token_ids:
            matcher.advance(token_id)
        assert matcher.is_finished


def test_a_real_model_calls_a_tool(smol_model, embedded):
    guide = Tools(TOOLS, choice="get_weather")
    result = generate(smol_model, embedded, "What is the weather in Lisbon?", guide=guide)
    (call,) = result.tool_calls
    jsonschema.validate(call.arguments, CITY)
    assert (call.name, result.value) == ("get_weather", [call])
    assert json.loads(result.fields["/0/arguments/city"].text) == call.arguments["city"]
    with pytest.raises(InvalidOutput, match="cut short"):
        _ = generate(smol_model, embedded, "Weather?", guide=guide, max_new_tokens=3).tool_calls


def test_tools_combine_with_a_schema_and_reach_the_chat_template(tiny_model, embedded):
    guide, seen = AnyOf(Tools(TOOLS, choice="required", parallel=False), Json(CITY)), []
    template = "{{ tools | tojson }}|{{ messages[0].content }}"
    for prefix, has_call in (("<", True), ("{", False)):
        result = generate(
            tiny_model,
            embedded,
            "Hi",
            guide=guide,
            prefix=prefix,
            describe=False,
            chat_template_kwargs={"chat_template": template},
            logits_processor=[lambda ids, scores: (seen.append(embedded.tokenizer.decode(ids[0])), scores)[1]],
        )
        assert bool(result.tool_calls) == has_call
        assert result.value == (result.tool_calls if has_call else json.loads("{" + result.text))
    assert json.loads(seen[0].removesuffix("|Hi<")) == TOOLS


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        ([], {"choice": "required"}, "list of tools is empty"),
        (TOOLS * 2, {}, "two tools"),
        ([{"type": "function"}], {}, "tool 0"),
        (TOOLS, {"choice": "get_date"}, "get_date"),
        (TOOLS, {"format": "qwen"}, "hermes, llama3, mistral"),
    ],
)
def test_bad_definitions_are_named(tools, options, message):
    with pytest.raises(GuideError, match=message):
        Tools(tools, **options)
