"""Checks that hold however a server is set up. test_plug_ins.py gives each set-up its `server`."""

import contextlib
import json
import re
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from serving.outcomes import count_outcomes, is_valid
from serving.servers import together

POEMS = {"type": "array", "items": {"type": "string"}, "minItems": 3}
CITY = {"type": "object", "properties": {"city": {"enum": ["Lisbon", "Oslo"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]
BACK_REFERENCE = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"(a)\1"}}}
GUESTS = {"type": "object", "properties": {"guests": {"type": "integer", "minimum": 1, "maximum": 8}}}
GUESTS |= {"required": ["guests"]}
FIT = {"maskwire_fit": 1}
UNKNOWN_TYPE = {"properties": {"a": {"type": "text"}}}


class Person(BaseModel):
    name: Literal["Maria", "Tom"]
    age: int = Field(ge=0, le=120)


class RequestForms:
    def test_the_plug_in_says_that_it_is_on(self, server):
        assert "maskwire serves structured outputs" in server.output()

    def test_a_pydantic_model(self, server):
        request = server.request("Maria is 34", response_format=Person, max_tokens=64)
        assert isinstance(server.client.chat.completions.parse(**request).choices[0].message.parsed, Person)

    def test_a_json_object(self, server):
        assert isinstance(json.loads(server.text(response_format={"type": "json_object"}, max_tokens=8)), dict)

    def test_a_schema_that_the_stock_back_ends_refuse(self, server):
        sevens = {"type": "integer", "multipleOf": 7, "minimum": 10, "maximum": 40, "not": {"const": 14}}
        schema = {"type": "array", "items": sevens, "uniqueItems": True, "minItems": 3}
        assert sorted(json.loads(server.text(schema=schema))) == [21, 28, 35]

    def test_a_regex_that_repeats_itself_as_drafts_do(self, server):
        assert server.text("ab ab ab ab", regex="(ab ){6}end", fit=False) == "ab " * 6 + "end"

    def test_a_choice(self, server):
        if server.kind == "sglang":
            pytest.skip("SGLang has no such field")
        assert server.text(choice=["Lisbon", "Oslo"], fit=False) in ("Lisbon", "Oslo")

    @pytest.mark.parametrize("grammar", ['root ::= "(" root ")" | "x"', 'start: "(" start ")" | "x"'])
    def test_a_grammar(self, server, grammar):
        opened, closed = re.fullmatch(r"(\(*)x(\)*)", server.text(grammar=grammar, max_tokens=8)).groups()
        assert len(opened) == len(closed)

    def test_a_structural_tag(self, server):
        tag = {"type": "tag", "begin": "<a>", "content": {"type": "json_schema", "json_schema": CITY}, "end": "</a>"}
        text = server.text(response_format={"type": "structural_tag", "format": tag})
        assert is_valid(re.fullmatch("<a>(.*)</a>", text, re.DOTALL)[1], CITY)

    def test_a_structural_tag_is_judged_by_maskwire_alone(self, server):
        def text(schema):
            content = {"type": "json_schema", "json_schema": schema}
            return server.text(response_format={"type": "structural_tag", "format": content})

        assert text({"type": "integer", "minimum": 0.5, "maximum": 1}) == "1"
        with pytest.raises(openai.BadRequestError, match="/properties/a/type"):
            text(UNKNOWN_TYPE)

    @pytest.mark.parametrize("name", ["weather", "now"])
    def test_a_named_tool_is_the_one_called(self, server, name):
        tools = [*TOOLS, {"type": "function", "function": {"name": "now", "parameters": CITY, "strict": True}}]
        choice = {"type": "function", "function": {"name": name}}
        calls = server.ask("Weather in Oslo?", tools=tools, tool_choice=choice, max_tokens=36).message.tool_calls
        assert {call.function.name for call in calls} == {name}

    @pytest.mark.parametrize("body", [FIT, {"vllm_xargs": FIT}, {"custom_params": FIT}])
    def test_every_route_takes_every_spelling_of_fit(self, server, body):
        chat, schema = server.request(schema=POEMS, max_tokens=2), {"type": "json_schema", "name": "a", "schema": POEMS}
        common = {"model": "model", "extra_body": body}
        completion = common | {"extra_body": body | {"response_format": chat["response_format"]}}
        for ask in (
            lambda: server.client.chat.completions.create(**chat | common),
            lambda: server.client.completions.create(prompt="Go.", max_tokens=2, **completion),
            lambda: server.client.responses.create(input="Go.", text={"format": schema}, max_output_tokens=2, **common),
        ):
            with pytest.raises(openai.BadRequestError, match="shortest known output"):
                ask()

    def test_additional_properties_can_be_disabled(self, server):
        if server.kind == "sglang":
            pytest.skip("SGLang has no such field")
        outputs = {"json": {"properties": {}, "type": "object", "minProperties": 1}}
        assert json.loads(server.text(extra={"structured_outputs": outputs}, max_tokens=8))
        with pytest.raises(openai.BadRequestError):
            server.ask(extra={"structured_outputs": outputs | {"disable_additional_properties": True}})

    def test_an_empty_guide_is_not_free_text(self, server):
        with pytest.raises(openai.BadRequestError):
            server.ask(grammar="")
        with contextlib.suppress(openai.BadRequestError):
            assert not server.text(regex="")

    @pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
    def test_a_forced_tool_call(self, server, choice):
        calls = server.ask(tools=TOOLS, tool_choice=choice, max_tokens=36).message.tool_calls
        assert calls
        assert all(call.function.name == "weather" and is_valid(call.function.arguments, CITY) for call in calls)

    def test_a_forced_call_of_a_tool_without_parameters(self, server):
        tools = [{"type": "function", "function": {"name": "now", "strict": True}}]
        assert (
            server.ask(tools=tools, tool_choice="required", max_tokens=32).message.tool_calls[0].function.name == "now"
        )

    def test_auto_leaves_free_text_as_it_is(self, server):
        free, auto = (server.text(tools=TOOLS, tool_choice=each, max_tokens=6, fit=False) for each in ("none", "auto"))
        assert free and auto == free

    def test_a_tool_without_strict_is_enforced_beside_one_that_cannot_be(self, server):
        schemas = {"book": GUESTS, "echo": BACK_REFERENCE}
        tools = [{"type": "function", "function": {"name": name, "parameters": schemas[name]}} for name in schemas]
        before = server.metric("maskwire_plugin_unenforced_tools_total")
        options = {"tools": tools, "max_tokens": 48, "logit_bias": server.eagerness("book") | server.eagerness("9")}
        call = server.ask("Book for 99", tool_choice="required", **options).message.tool_calls[0].function
        assert call.name == "book" and is_valid(call.arguments, GUESTS)
        assert server.metric("maskwire_plugin_unenforced_tools_total") == before + 1
        assert "lets the tool 'echo' take any object" in server.output()

    def test_auto_beside_a_response_format_allows_a_call_or_the_answer(self, server):
        # XGrammar refuses `not`.
        options = {"tools": TOOLS, "schema": {"enum": [7, 8], "not": {"const": 8}}, "max_tokens": 40}
        assert server.text(logit_bias=server.eagerness("7"), **options) == "7"
        calls = server.ask(logit_bias=server.eagerness("<"), parallel_tool_calls=False, **options).message.tool_calls
        assert [is_valid(call.function.arguments, CITY) for call in calls] == [True]

    def test_parallel_calls_can_be_turned_off(self, server):
        options = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 90, "fit": False}
        eager = server.eagerness("<") | dict.fromkeys(server.eagerness_to_stop(), -100)
        choice = server.ask(logit_bias=eager, parallel_tool_calls=False, **options)
        assert (len(choice.message.tool_calls), choice.finish_reason) == (1, "tool_calls")

    @pytest.mark.parametrize("stream", [False, True])
    def test_an_output_that_fit_narrowed_says_length(self, server, stream):
        def answer(room):
            options = {"regex": "[0-9]{1,7}", "max_tokens": room, "logit_bias": server.eagerness("5")}
            options["extra"] = {"skip_special_tokens": False}
            if not stream:
                return (choice := server.ask(**options)).message.content, choice.finish_reason
            choices = [chunk.choices[0] for chunk in server.create(stream=True, **options) if chunk.choices]
            return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason

        before = server.metric("maskwire_plugin_budgets_bound_total", part="answer")
        assert [answer(4), answer(20)] == [("555", "length"), ("5555555", "stop")]
        assert server.metric("maskwire_plugin_budgets_bound_total", part="answer") == before + 1

    def test_a_stop_string_is_refused_beside_fit_and_cuts_without_it(self, server):
        with pytest.raises(openai.BadRequestError, match="could cut the output"):
            server.ask(regex="a,b", stop=",")
        assert server.text(regex="a,b", stop=",", fit=False) == "a"

    def test_a_refusal_is_logged_and_counted_and_a_compile_is_timed(self, server):
        def counts():
            refusals = server.metric("maskwire_plugin_refusals_total", cause="guide")
            return refusals, server.metric("maskwire_plugin_compile_seconds_count")

        refusals, compiles = counts()
        for _ in range(2):
            with pytest.raises(openai.BadRequestError):
                server.ask(grammar="root ::= not-written-anywhere")
        server.ask(regex="timed")
        assert counts() == (refusals + 2, compiles + 1)
        assert "not-written-anywhere" in server.output()
        assert server.metric("maskwire_plugin_cache_bytes") > 0

    def test_auto_is_guided(self, server):
        tools = [{"type": "function", "function": {"name": "f", "parameters": BACK_REFERENCE, "strict": True}}]
        with pytest.raises(openai.BadRequestError, match="reference"):
            server.ask(tools=tools, tool_choice="auto")

    def test_streaming(self, server):
        pieces = list(server.pieces("Write three poems", schema=POEMS, max_tokens=12))
        assert len(pieces) > 1
        assert is_valid("".join(pieces), POEMS)

    def test_several_samples(self, server):
        choices = server.create(regex=r"[0-9]{4}", n=3, temperature=1).choices
        assert [bool(re.fullmatch(r"[0-9]{4}", choice.message.content)) for choice in choices] == [True] * 3

    def test_each_request_of_a_mixed_batch_fits_its_own_room(self, server):
        def ask(room):
            return server.ask("Write poems", schema=POEMS if room % 4 else None, max_tokens=room, temperature=1)

        guided = [choice for room, choice in enumerate(together(ask, range(9, 17)), 9) if room % 4]
        assert all(is_valid(choice.message.content, POEMS) for choice in guided)

    def test_without_fit_an_output_may_be_cut(self, server):
        assert server.ask(schema=POEMS, max_tokens=2, fit=False).finish_reason == "length"

    def test_a_stop_token_does_not_cut_the_output(self, server):
        words = "( the| and){3}"
        assert re.fullmatch(words, server.text(regex=words, fit=False, extra={"stop_token_ids": server.tokens(" the")}))

    def test_a_stop_token_that_the_guide_needs_is_a_400_and_the_server_goes_on(self, server):
        request = {"regex": "a1", "fit": False, "extra": {"stop_token_ids": server.tokens("1")}}
        with pytest.raises(openai.BadRequestError, match="stop_token_ids"):
            server.ask(**request)
        with pytest.raises(openai.APIError, match="stop_token_ids"):
            list(server.pieces(**request))
        assert server.text(regex="a1") == "a1"

    def test_ignoring_eos_lets_no_free_text_through(self, server):
        assert server.text(regex="Yes|No", max_tokens=6, fit=False, extra={"ignore_eos": True}) in ("Yes", "No")

    @pytest.mark.parametrize("stream", [False, True])
    @pytest.mark.parametrize(
        ("options", "reason"),
        [
            ({"schema": BACK_REFERENCE}, "at #/properties/a"),
            ({"schema": UNKNOWN_TYPE}, "at #/properties/a/type"),
            ({"regex": r"(a)\1"}, "reference"),
            ({"grammar": "root ::= missing"}, "missing"),
            ({"schema": POEMS, "max_tokens": 2}, "shortest known output"),
            ({"regex": "a", "fit": 7}, "maskwire_fit must be"),
        ],
    )
    def test_a_bad_request_is_a_400(self, server, options, reason, stream):
        with pytest.raises(openai.BadRequestError, match=reason):
            list(server.create(**options, stream=stream))

    @pytest.mark.parametrize("stream", [False, True])
    def test_every_route_refuses_before_it_answers(self, server, stream):
        for route in server.routes():
            with pytest.raises(openai.BadRequestError, match="at #/properties/a/type"):
                route(UNKNOWN_TYPE, stream=stream)

    def test_other_routes_stream(self, server):
        events = list(server.respond({"const": "Oslo"}, stream=True))
        assert [events[0].type, events[-1].type] == ["response.created", "response.completed"]
        assert "".join(event.delta for event in events if event.type.endswith("_text.delta")) == '"Oslo"'
        if server.kind == "sglang":
            assert "Oslo" in server.generate({"const": "Oslo"}, stream=True).split("data: ")[-2]

    def test_beam_search_with_a_guide_is_refused(self, server):
        if server.kind == "sglang":
            pytest.skip("SGLang has no such field")
        with pytest.raises(openai.BadRequestError, match="use_beam_search"):
            server.ask(schema=CITY, extra={"use_beam_search": True})

    def test_min_tokens_holds_until_the_guide_ends(self, server):
        if server.kind == "vllm":
            pytest.skip("vLLM's sampler does this, and it is stood in for")
        eager = server.eagerness_to_stop()

        def digits(least):
            return server.text(regex="[0-9]( [a-c]){0,5}", fit=False, logit_bias=eager, extra={"min_tokens": least})

        assert [len(digits(0)), len(digits(20))] == [1, 11]
        assert 1 < len(digits(3)) <= 5


class Reasoning:
    @pytest.mark.parametrize("room", [14, 24])
    def test_reasoning_leaves_room_for_the_answer(self, server, room):
        def ask(temperature):
            return server.create("Tell a story", schema=POEMS, thinks=True, max_tokens=room, temperature=temperature)

        answers = together(ask, [0, 1, 1, 1])
        assert all(is_valid(answer.choices[0].message.content, POEMS) for answer in answers)
        # A model that is biased to open its block writes only openers, which the parser drops.
        thought = any(map(answers[0].choices[0].message.model_extra.get, ["reasoning", "reasoning_content"]))
        assert answers[0].usage.reasoning_tokens > 2 if server.opener == "[THINK]" else thought

    def test_reasoning_never_stops_before_the_answer(self, server):
        eager = server.eagerness_to_stop() | {str(server.tokens(" so")[0]): 50}
        answer = server.create(regex="[0-9]{3}", thinks=True, fit=False, max_tokens=8, logit_bias=eager)
        assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == ("length", 8)

    def test_a_model_that_skips_reasoning_follows_the_guide_and_stops(self, server):
        answer = server.create(regex="5{3}", thinks=True, opens=False, fit=False, logit_bias=server.eagerness("5"))
        assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == ("stop", 4)

    def test_a_model_may_open_its_reasoning_itself(self, server):
        eager = dict.fromkeys(map(str, server.tokens(server.opener)), 100)
        answer = server.create(regex="abc", thinks=True, opens=False, max_tokens=20, logit_bias=eager)
        assert answer.choices[0].message.content == "abc"
        assert answer.usage.completion_tokens > 10

    def test_a_refusal_says_how_much_room_is_enough(self, server):
        with pytest.raises(openai.BadRequestError, match="max_tokens is 2,") as refusal:
            server.ask(regex="abc", thinks=True, max_tokens=2)
        needed = int(re.search(r"takes (\d+)", refusal.value.message)[1])
        assert server.text(regex="abc", thinks=True, max_tokens=needed) == "abc"


class ManySchemas:
    def test_many_schemas(self, server):
        counts = count_outcomes(server, type(self).__name__, fit=True)
        assert set(counts) <= {"valid", "does not fit", "refused"}
        assert counts["valid"] >= 0.8 * counts.total()
        assert counts["refused"] <= 0.03 * counts.total()
