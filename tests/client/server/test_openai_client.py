"""OpenAI's own client, unchanged, with a model that can use tools."""

import json
import re
from pathlib import Path

import openai
import pytest
from pydantic import BaseModel

from harness.chat_server import ChatServer

MODEL = "ibm-granite/granite-4.0-350m"
WHO = [{"role": "user", "content": "Maria Lopez is 34 and lives in Lisbon. Who is she?"}]
WEATHER = [{"role": "user", "content": "What is the weather in Lisbon?"}]


class Person(BaseModel):
    name: str
    age: int
    city: str


class FindCity(BaseModel):
    """Find the city in which a person lives."""

    person: str


class GetWeather(BaseModel):
    """Get the weather in a city."""

    city: str


MARIA = Person(name="Maria Lopez", age=34, city="Lisbon")
TOOLS = [
    openai.pydantic_function_tool(FindCity, name="find_city"),
    openai.pydantic_function_tool(GetWeather, name="get_weather"),
]


@pytest.fixture(scope="module")
def granite():
    pytest.importorskip("torch")
    with ChatServer(MODEL) as server:
        yield server


@pytest.fixture
def chats(granite):
    with openai.OpenAI(base_url=granite.url, api_key="none", max_retries=0) as client:
        assert [model.id for model in client.models.list()] == [client.models.retrieve(MODEL).id] == [MODEL]
        yield client.chat.completions


def test_the_manuals_examples_print_what_it_shows(granite, capsys):
    page = (Path(__file__).parents[3] / "docs/server.md").read_text(encoding="utf-8")
    examples, namespace = re.findall(r"^```python\n(.*?)^```\n\n```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL), {}
    assert len(examples) == page.count("```python")
    for code, printed in examples:
        exec(code.replace("127.0.0.1:8000", granite.address), namespace)
        assert capsys.readouterr().out.strip() == printed.strip()
    body, printed = re.search(r"-d '(.*?)'.*?```text\n(.*?)```", page, re.DOTALL).groups()
    assert granite.ask(body)[1]["choices"][0]["message"] == json.loads(printed)


def test_a_custom_tool_follows_its_grammar(chats):
    form = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "weather [A-Z][a-z]+"}}
    tools = [{"type": "custom", "custom": {"name": "shell", "description": "Run: weather CITY", "format": form}}]
    message = chats.create(model=MODEL, messages=WEATHER, tools=tools, tool_choice="required").choices[0].message
    (call,) = message.tool_calls
    assert (call.custom.name, call.custom.input) == ("shell", "weather Lisbon")
    messages = [*WEATHER, message, {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}]
    assert "21" in chats.create(model=MODEL, messages=messages, tools=tools).choices[0].message.content


def test_a_typed_value_whole_and_streamed(chats):
    assert chats.parse(model=MODEL, messages=WHO, response_format=Person).choices[0].message.parsed == MARIA
    with chats.stream(model=MODEL, messages=WHO, response_format=Person) as stream:
        assert sum(event.type == "content.delta" for event in stream) > 2
        assert stream.get_final_completion().choices[0].message.parsed == MARIA


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_loop_of_two_tools(chats, is_streamed):
    question = "Find the city in which Maria lives. Then get the weather in that city."
    messages, calls = [{"role": "user", "content": question}], []
    for turn in range(4):
        if is_streamed:
            with chats.stream(model=MODEL, messages=messages, tools=TOOLS, parallel_tool_calls=False) as stream:
                (choice,) = stream.get_final_completion().choices
        else:
            completion = chats.parse(model=MODEL, messages=messages, tools=TOOLS, parallel_tool_calls=False)
            assert not turn or completion.usage.prompt_tokens_details.cached_tokens > completion.usage.prompt_tokens / 2
            (choice,) = completion.choices
        if choice.finish_reason != "tool_calls":
            break
        (call,) = choice.message.tool_calls
        calls.append(call.function.parsed_arguments)
        result = {"find_city": {"city": "Lisbon"}, "get_weather": {"celsius": 21}}[call.function.name]
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
    assert calls == [FindCity(person="Maria"), GetWeather(city="Lisbon")]
    assert choice.finish_reason == "stop"
    assert "21" in choice.message.content


FIND_CITY = {"type": "function", "function": {"name": "find_city"}}


@pytest.mark.parametrize(
    ("tool_choice", "called"),
    [
        ("auto", {"get_weather"}),
        ("required", {"get_weather"}),
        ("none", set()),
        (FIND_CITY, {"find_city"}),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [FIND_CITY]}}, {"find_city"}),
    ],
    ids=str,
)
def test_each_tool_choice(chats, tool_choice, called):
    answer = chats.create(model=MODEL, messages=WEATHER, tools=TOOLS, tool_choice=tool_choice, max_tokens=30)
    message = answer.choices[0].message
    assert {call.function.name for call in message.tool_calls or ()} == called
    assert "<tool_call>" not in (message.content or "")


def test_beside_tools_the_format_is_that_of_the_answer(chats):
    class Weather(BaseModel):
        celsius: int

    first = chats.parse(model=MODEL, messages=WEATHER, tools=TOOLS, response_format=Weather).choices[0].message
    (call,) = first.tool_calls
    messages = [*WEATHER, first, {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}]
    second = chats.parse(model=MODEL, messages=messages, tools=TOOLS, response_format=Weather).choices[0].message
    assert second.parsed == Weather(celsius=21)
