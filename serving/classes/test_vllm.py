import functools
import json
import logging
import os
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY
from vllm import LLM
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser import ParserManager
from vllm.ray.ray_env import get_env_vars_to_copy
from vllm.sampling_params import BeamSearchParams, SamplingParams, StructuredOutputsParams
from vllm.tool_parsers.structural_tag_registry import SUPPORTED_STRUCTURAL_TAG_MODELS, get_model_structural_tag
from vllm.v1.engine.llm_engine import LLMEngine
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from gen_client import GuideError
from gen_client.integrations.serving.tools import ToolSchemas
from gen_client.integrations.vllm import attach
from gen_client.matcher import tokens_in
from serving.classes.common import BACK_REFERENCE, GUESTS, SEVEN, call, edited, save_model, tool

DRAFTS = {"method": "ngram", "num_speculative_tokens": 3}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    os.environ["MASKWIRE_COMPILE_WORKERS"] = "0"
    model = save_model(tmp_path_factory.mktemp("model"))
    arguments = EngineArgs(model=model, max_model_len=1024, enforce_eager=True, speculative_config=DRAFTS)
    return arguments.create_engine_config()


@pytest.fixture(scope="module")
def manager(config):
    return StructuredOutputManager(config)


class Running:
    """One request, with the calls that the scheduler makes for it."""

    def __init__(self, manager, guide, prompt="Go.", **sampling):
        self.manager, config = manager, manager.vllm_config
        self.encode = functools.partial(manager.tokenizer.encode, add_special_tokens=False)
        params = SamplingParams(structured_outputs=guide, **{"max_tokens": 200} | sampling)
        params._validate_structured_outputs(config.model_config, config.structured_outputs_config, manager.tokenizer)
        params.update_from_generation_config(config.model_config.try_get_generation_config(), 2)
        self.request = Request("one", self.encode(prompt), params, None)
        manager.grammar_init(self.request)
        self.request.structured_output_request._grammar.result()
        assert self.request.structured_output_request.is_grammar_ready

    def allowed(self):
        return tokens_in(self.manager.grammar_bitmask({"one": self.request}, ["one"], {})[0])

    def writes(self, text):
        for token in self.encode(text):
            if token not in self.allowed():
                return False
            self.request.append_output_token_ids(token)
            if token in self.request.sampling_params.all_stop_token_ids:
                self.request.status = RequestStatus.FINISHED_STOPPED
            assert self.manager.accept_tokens(self.request, [token])
        return True


def judge(manager, level=None, **fields):
    """Whether the guide that the front end writes for this chat takes a whole text."""
    parser = ParserManager.get_parser("hermes", enable_auto_tools=True, tool_strict_level=level)
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], **fields)
    tools = [each.model_dump() for each in request.tools]
    request = parser(manager.tokenizer, request.tools).adjust_request(request)
    assert [each.model_dump() for each in request.tools] == tools
    guide = request.structured_outputs
    return guide and (lambda text: Running(manager, guide).writes(text + "<|im_end|>"))


def test_the_start_up_check_passes_and_warns_of_a_release_that_was_not_tested(config, monkeypatch, caplog):
    monkeypatch.setattr(attach, "TESTED", ())
    monkeypatch.setattr(logging.getLogger("vllm"), "handlers", [caplog.handler])
    assert "grammar_bitmask" in vars(StructuredOutputManager(config))
    assert "but its start-up check has passed" in caplog.text


def test_the_start_up_check_stops_at_rows_that_are_laid_out_otherwise(config, monkeypatch):
    backwards = "(len(structured_output_request_ids) - 1 - grammar_idx) * mask_stride"
    changed = edited(StructuredOutputManager.grammar_bitmask, "grammar_idx * mask_stride", backwards)
    monkeypatch.setattr(StructuredOutputManager, "grammar_bitmask", changed)
    with pytest.raises(RuntimeError, match="the layout of grammar_bitmask's rows differs"):
        StructuredOutputManager(config)


@pytest.mark.parametrize("name", ["trim_spec_tokens", "_get_constraint_bounds"])
def test_the_start_up_check_names_a_method_that_is_gone(config, monkeypatch, name):
    monkeypatch.delattr(StructuredOutputManager, name)
    with pytest.raises(RuntimeError, match=f"which has changed: .*{name}"):
        StructuredOutputManager(config)


def test_an_output_that_fit_narrowed_ends_as_cut(manager):
    def reason(room, text):
        guide = StructuredOutputsParams(regex="[0-9]{1,7}")
        running = Running(manager, guide, max_tokens=room, extra_args={"maskwire_fit": 1})
        assert running.writes(text + "<|im_end|>")
        return str(running.request.get_finished_reason())

    assert [reason(4, "125"), reason(9, "1250000")] == ["length", "stop"]


def test_a_stop_string_is_refused_beside_fit_and_counted(manager):
    count = functools.partial(REGISTRY.get_sample_value, "maskwire_plugin_refusals_total", {"cause": "option"})
    before = count()
    with pytest.raises(GuideError, match="could cut"):
        Running(manager, StructuredOutputsParams(json=GUESTS), stop=["}"], extra_args={"maskwire_fit": 1})
    assert count() == before + 1


def test_the_servers_defaults_apply_unless_the_request_says_otherwise(config, monkeypatch):
    for name, value in {"FIT": "1", "ORDER": "any", "EXTRA_KEYS": "1"}.items():
        monkeypatch.setenv(f"MASKWIRE_{name}", value)
    manager, guide = StructuredOutputManager(config), StructuredOutputsParams(json=GUESTS)
    assert Running(manager, guide).writes('{"other": 1, "guests": 2}')
    assert Running(manager, guide, max_tokens=2, extra_args={"maskwire_fit": 0}).allowed()
    with pytest.raises(GuideError, match="shortest known output"):
        Running(manager, guide, max_tokens=2)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_tools_without_strict_are_enforced_where_they_can_be(manager, choice):
    takes = judge(manager, tools=[tool("book", GUESTS), tool("echo", BACK_REFERENCE)], tool_choice=choice)
    calls = [("book", '{"guests": 8}'), ("book", '{"guests": 20}'), ("echo", '{"b": 1}'), ("echo", "1")]
    assert [takes(call(*each)) for each in calls] == [True, False, True, False]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_no_format_of_calls_refuses_a_plain_tool(manager, choice):
    """They were free before, so a refusal would be new to the caller."""
    tools, refused = [tool("book", GUESTS, strict=True), tool("now", None, strict=True)], {}
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], tools=tools)
    for model in SUPPORTED_STRUCTURAL_TAG_MODELS:
        tag = get_model_structural_tag(model, request.tools, choice, reasoning=False)
        try:
            Running(manager, StructuredOutputsParams(structural_tag=json.dumps(tag.model_dump())))
        except GuideError as error:
            if error.token_name is None:  # The others need their model's tokenizer.
                refused[model] = str(error)
    assert refused == {}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_tool_without_parameters_takes_no_arguments(manager, choice, strict):
    takes = judge(manager, tools=[tool("now", None, strict=strict)], tool_choice=choice)
    assert [takes(call("now", each)) for each in ("{}", "[]", "1", '{"a": 1}')] == [True, False, False, False]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_no_format_of_calls_refuses_the_schema_for_no_arguments(manager, choice):
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], tools=[tool("now", None)])
    tools = ToolSchemas().as_enforced(request.tools, makes_strict=True)
    for model in SUPPORTED_STRUCTURAL_TAG_MODELS:
        tag = get_model_structural_tag(model, tools, choice, reasoning=False)
        try:
            Running(manager, StructuredOutputsParams(structural_tag=json.dumps(tag.model_dump())))
        except GuideError as error:
            assert error.token_name is not None, model


def test_a_strict_tool_that_cannot_be_enforced_is_refused(manager):
    with pytest.raises(GuideError, match="reference"):
        judge(manager, tools=[tool("echo", BACK_REFERENCE, strict=True)], tool_choice="auto")("")


def test_the_operators_own_level_holds(manager):
    assert judge(manager, "auto", tools=[tool("book", GUESTS)], tool_choice="auto") is None
    assert judge(manager, "function", tools=[tool("book", GUESTS)], tool_choice="auto")(call("book", '{"guests": 20}'))


def test_auto_beside_a_format_that_xgrammar_refuses_keeps_the_tools(manager):
    answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": SEVEN}}
    takes = judge(manager, tools=[tool("book", GUESTS)], tool_choice="auto", response_format=answer)
    assert list(map(takes, ["7", "8", call("book", '{"guests": 8}'), "Hello"])) == [True, False, True, False]


@pytest.mark.parametrize(
    ("parser", "opener", "end"),
    [("qwen3", "<think>", "</think>"), ("deepseek_r1", "<think>", "</think>"), ("gemma4", "<|channel>", "<channel|>")],
)
def test_reasoning_that_the_prompt_has_not_opened_may_be_skipped(manager, monkeypatch, parser, opener, end):
    from vllm.reasoning import ReasoningParserManager

    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    reasoner = functools.partial(ReasoningParserManager.get_reasoning_parser(parser), **thinking)
    monkeypatch.setattr(manager, "reasoner_cls", reasoner)

    def start(prompt="Go."):
        return Running(manager, StructuredOutputsParams(regex="1"), prompt)

    assert start().allowed() == sorted(start().encode(f"1{opener}"))
    assert start().writes("1<|im_end|>")
    assert start().writes(f"{opener}So.{end}1<|im_end|>")
    assert start(f"Go.{opener}").writes(f"So.{end}1<|im_end|>")
    assert not start(f"Go.{opener}").writes("1<|im_end|>")


def test_the_tag_for_the_browser_of_gpt_oss_takes_its_special_tokens(manager):
    from vllm.parser.harmony import get_harmony_structural_tag

    tag = get_harmony_structural_tag([], [SimpleNamespace(type="web_search_preview")], "auto", True)
    running = Running(manager, StructuredOutputsParams(structural_tag=json.dumps(tag.model_dump())))
    assert running.writes('<|channel|>analysis to=browser.search code<|message|>{"query": "a"}<|call|>')


def test_offline_a_bad_guide_raises_and_beam_search_is_refused(manager, config):
    engine = SimpleNamespace(model_config=config.model_config, vllm_config=config, tokenizer=manager.tokenizer)
    guide = StructuredOutputsParams(json=BACK_REFERENCE)
    with pytest.raises(VLLMValidationError, match="at #/properties/a"):
        LLMEngine.add_request(engine, "0", "Go.", SamplingParams(structured_outputs=guide))
    with pytest.raises(VLLMValidationError, match="beam search"):
        LLM.beam_search(None, ["Go."], BeamSearchParams(2, 4, structured_outputs=guide))


def test_rays_engines_get_the_settings(config):
    assert {"MASKWIRE", "MASKWIRE_COMPILE_WORKERS"} <= get_env_vars_to_copy()


def test_an_embedding_model_is_left_alone(config, monkeypatch):
    monkeypatch.setattr(config.model_config, "runner_type", "pooling")
    assert "grammar_bitmask" not in vars(StructuredOutputManager(config))


def test_requests_that_bring_one_new_schema_together_compile_it_once(manager, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from gen_client import embedded

    compiles, stock = [], embedded.compile_guide
    monkeypatch.setattr(embedded, "compile_guide", lambda *given, **named: compiles.append(1) or stock(*given, **named))
    schema = {"properties": {f"key{at}": {"type": "string", "format": "email"} for at in range(30)}}
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(lambda _: Running(manager, StructuredOutputsParams(json=schema)), range(200)))
    assert len(compiles) == 1


def test_the_fastokens_option_gives_the_same_vocabulary(config):
    import fastokens
    from transformers import AutoTokenizer

    from gen_client.tokens.vocabulary import vocabulary_of

    expected = vocabulary_of(AutoTokenizer.from_pretrained(config.model_config.model)).tokens
    fastokens.patch_transformers()
    try:
        assert vocabulary_of(AutoTokenizer.from_pretrained(config.model_config.model)).tokens == expected
    finally:
        fastokens.unpatch_transformers()
