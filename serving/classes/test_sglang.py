import functools
import json
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.environ import envs
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo

from gen_client import GuideTooLarge, ServiceUnavailable
from gen_client.integrations import sglang
from gen_client.integrations.serving.settings import read_settings
from gen_client.integrations.serving.tools import ToolSchemas
from gen_client.integrations.sglang.grammar import allocate_masks
from gen_client.integrations.sglang.ranks import spare_token
from gen_client.integrations.sglang.tools import enforce_tools
from serving.classes.common import BACK_REFERENCE, GUESTS, SEVEN, call, edited, save_model, tool
from serving.classes.sglang_scheduler import Scheduler, server_settings

FIT = {"maskwire_fit": True}
END = "<|im_end|>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    os.environ["MASKWIRE_COMPILE_WORKERS"] = "0"
    enforce_tools(ToolSchemas())
    with server_settings(reasoning_parser="qwen3"):
        yield save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def scheduler(model):
    return Scheduler(model)


def judge(scheduler, parser="qwen", **fields):
    """Whether the guide that the front end writes for this chat takes a whole text."""
    if parser not in FunctionCallParser.ToolCallParserEnum:
        pytest.skip(f"this release has no {parser}")
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], **fields)
    constraint = FunctionCallParser(request.tools, parser).get_structure_constraint(
        request.tool_choice, parallel_tool_calls=request.parallel_tool_calls
    )
    sampling = request.to_sampling_params(stop=[], model_generation_config={}, tool_call_constraint=constraint)
    guide = {name: sampling.get(name) for name in ("structural_tag", "json_schema")}

    def takes(text):
        return scheduler.writes(req := scheduler.add(**guide), text) and req.finished()

    return takes if any(guide.values()) else None


def break_compiles(patch, scheduler, error=ServiceUnavailable):
    def compile_(guide):
        raise error("made up")

    patch.setattr(scheduler.manager.grammar_backend.maskwire.client, "compile", compile_)


def ending(req):
    reason = req.finished_reason and req.finished_reason.to_json()
    return reason and (reason["type"], reason.get("status_code"))


def test_the_start_up_check_passes_and_warns_of_a_release_that_was_not_tested(model, monkeypatch, caplog):
    monkeypatch.setattr(sglang, "TESTED", ())
    with caplog.at_level(logging.INFO):
        Scheduler(model)
    assert "but its start-up check has passed" in caplog.text and "maskwire serves" in caplog.text


def test_the_start_up_check_stops_at_rows_that_are_laid_out_otherwise(model, monkeypatch):
    owner, name = SamplingBatchInfo, "update_regex_vocab_mask"
    if not hasattr(owner, name):
        from sglang.srt.sampling import grammar_mask

        owner, name = grammar_mask, "build_grammar_mask"
    monkeypatch.setattr(owner, name, edited(getattr(owner, name), "row=row,", "row=2 - row,"))
    with pytest.raises(RuntimeError, match="the layout of the masks' rows differs"):
        Scheduler(model)


def test_the_start_up_check_names_a_method_that_is_gone_or_new(model, monkeypatch):
    def advance(grammar):
        raise NotImplementedError

    monkeypatch.setattr(BaseGrammarObject, "advance", advance, raising=False)
    with pytest.raises(RuntimeError, match="which has changed: a grammar object now needs advance"):
        Scheduler(model)
    monkeypatch.delattr(BaseGrammarObject, "rollback")
    with pytest.raises(RuntimeError, match="has no rollback"):
        Scheduler(model)


def test_off_goes_back_to_xgrammar(model, monkeypatch):
    monkeypatch.setenv("MASKWIRE", "off")
    with server_settings():
        assert type(Scheduler(model).manager.grammar_backend).__name__ == "XGrammarGrammarBackend"


def test_an_output_that_fit_narrowed_ends_as_cut(scheduler):
    def outcome(room, text):
        req = scheduler.add(regex="[0-9]{1,7}", max_new_tokens=room, custom_params=FIT)
        assert scheduler.writes(req, text + END)
        return ending(req)[0], scheduler.tokenizer.decode(list(req.output_ids_through_stop))

    assert [outcome(4, "125"), outcome(9, "1250000")] == [("length", "125"), ("stop", f"1250000{END}")]


@pytest.mark.parametrize("field", ["stop", "stop_regex"])
def test_a_stop_string_is_refused_beside_fit(scheduler, field):
    with pytest.raises(ValueError, match="could cut"):
        scheduler.add(regex="a,b", custom_params=FIT, **{field: ","})


def test_the_servers_defaults_apply_unless_the_request_says_otherwise(model, monkeypatch):
    for name, value in {"FIT": "1", "ORDER": "any", "EXTRA_KEYS": "1"}.items():
        monkeypatch.setenv(f"MASKWIRE_{name}", value)
    scheduler, guide = Scheduler(model), {"json_schema": json.dumps(GUESTS)}
    assert scheduler.writes(scheduler.add(**guide), '{"other": 1, "guests": 2}')
    assert scheduler.allowed(scheduler.add(**guide, max_new_tokens=2, custom_params={"maskwire_fit": False}))
    with pytest.raises(ValueError, match="shortest known output"):
        scheduler.add(**guide, max_new_tokens=2)


def qwen_call(name, arguments):
    return call(name, arguments).replace('"name": ', '"name":').replace('"arguments": ', '"arguments":')


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_tools_without_strict_are_enforced_where_they_can_be(scheduler, choice):
    takes = judge(scheduler, tools=[tool("book", GUESTS), tool("echo", BACK_REFERENCE)], tool_choice=choice)
    calls = [("book", '{"guests": 8}'), ("book", '{"guests": 20}'), ("echo", '{"b": 1}'), ("echo", "1")]
    assert [takes(qwen_call(*each) + END) for each in calls] == [True, False, True, False]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_every_format_holds_a_tool_without_strict_as_it_holds_a_strict_one(model, choice):
    def constraint(parser, **fields):
        tools = ChatCompletionRequest(messages=[], tools=[tool("book", GUESTS, **fields)]).tools
        # The chat route asks GLM's grammar for tools without `strict` to cover the reasoning too.
        thinks = {"thinking_mode": True} if parser == "glm47" and not fields else {}
        return FunctionCallParser(tools, parser).get_structure_constraint(choice, **thinks)

    differing = []
    for parser in FunctionCallParser.ToolCallParserEnum:
        try:
            expected = constraint(parser, strict=True)
        except (TypeError, ValueError):  # It needs its model's tokenizer.
            continue
        if constraint(parser) != expected:
            differing.append(parser)
    assert differing == []


def test_the_operators_own_level_holds(scheduler):
    with envs.SGLANG_TOOL_STRICT_LEVEL.override(0):
        assert judge(scheduler, tools=[tool("book", GUESTS)], tool_choice="auto") is None


def test_auto_beside_a_response_format_keeps_the_tools(scheduler):
    answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": SEVEN}}
    takes = judge(scheduler, tools=[tool("book", GUESTS)], tool_choice="auto", response_format=answer)
    texts = ["7", "8", qwen_call("book", '{"guests": 8}'), "Hello"]
    assert [takes(text + END) for text in texts] == [True, False, True, False]


@pytest.mark.parametrize("is_parallel", [True, False])
def test_parallel_calls_can_be_turned_off(scheduler, is_parallel):
    takes = judge(scheduler, tools=[tool("book", GUESTS)], tool_choice="auto", parallel_tool_calls=is_parallel)
    once = qwen_call("book", '{"guests": 8}')
    assert [takes(once + END), takes(f"{once}\n{once}{END}")] == [True, is_parallel]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_no_format_of_calls_refuses_a_plain_tool(scheduler, choice):
    """They were free before, so a refusal would be new to the caller."""
    refused, guided = {}, 0
    for parser in FunctionCallParser.ToolCallParserEnum:
        try:
            tools = FunctionCallParser([], parser) and [tool("book", GUESTS), tool("now", None)]
        except Exception:  # It needs its model's tokenizer.
            continue
        try:
            if takes := judge(scheduler, parser, tools=tools, tool_choice=choice):
                takes("")
                guided += 1
        except ValueError as error:
            refused[parser] = str(error)
    assert (refused, guided > 10) == ({}, True)


def test_gpt_oss_ends_a_call_with_its_own_token(scheduler):
    takes = judge(scheduler, "gpt-oss", tools=[tool("book", GUESTS)], tool_choice="required")
    head = "<|channel|>commentary to=functions.book<|constrain|>json<|message|>"
    assert [takes(f'{head}{{"guests": {count}}}<|call|>') for count in (8, 20)] == [True, False]


@pytest.mark.parametrize("parser", ["kimi_k3", "beam"])
def test_tags_that_spell_special_tokens_allow_them(scheduler, parser):
    """The shortest output of each is a call, which has special tokens."""
    if parser not in FunctionCallParser.ToolCallParserEnum:
        pytest.skip(f"this release has no {parser}")
    schema = {"type": "object", "properties": {"city": {"type": "string"}, **GUESTS["properties"]}}
    tools = [tool("book", schema | {"required": ["city", "guests"]}, strict=True)]
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go."}], tools=tools, tool_choice="required")
    _, tag = FunctionCallParser(request.tools, parser).get_structure_constraint("required")
    req = scheduler.add(structural_tag=json.dumps(tag.model_dump(by_alias=True)), max_new_tokens=200, custom_params=FIT)
    while not req.finished():
        scheduler.take(req, max(scheduler.allowed(req)))  # The special tokens have the highest ids.
    text = scheduler.tokenizer.decode(list(req.output_ids))
    assert (
        "guests" in text and scheduler.encode("<|sep|>" if parser == "kimi_k3" else "<|channel|>")[0] in req.output_ids
    )


def test_reasoning_that_the_prompt_has_not_opened_may_be_skipped(scheduler):
    start = functools.partial(scheduler.add, regex="1", reasons=True)
    assert scheduler.allowed(start()) == sorted(scheduler.encode("1<think>"))
    assert scheduler.writes(req := start(), f"1{END}") and req.finished()
    assert scheduler.writes(start(), f"<think>So.</think>1{END}")
    assert scheduler.writes(start("Go.<think>"), f"So.</think>1{END}")
    assert not scheduler.writes(start("Go.<think>"), f"1{END}")
    assert scheduler.writes(start(f"What is <think>?{END}"), f"1{END}")


def test_a_draft_that_skips_reasoning_can_be_taken_back(scheduler):
    req = scheduler.add(regex="12", reasons=True)
    first = scheduler.allowed(req)
    for token in scheduler.encode("12"):
        req.grammar.accept_token(token)
    req.grammar.rollback(1)
    assert scheduler.allowed(req) == scheduler.encode("2")
    req.grammar.rollback(1)
    assert scheduler.allowed(req) == first
    assert scheduler.writes(req, f"<think>So.</think>12{END}")


def test_an_answer_frame_holds_the_guide(scheduler, monkeypatch):
    frames = pytest.importorskip("sglang.srt.parser.answer_frame")
    if not hasattr(frames, "MuseAnswerFrame"):
        pytest.skip("this release has no frame for Muse")
    (start,), (message,), (end,), (other,) = map(scheduler.encode, ["<|start|>", "<|message|>", "<|end|>", "<|sep|>"])
    for name, token in {frames.START: start, frames.MESSAGE: message, frames.EOM: end, frames.EOT: other}.items():
        monkeypatch.setitem(frames.MUSE_SPECIAL_TOKEN_IDS, name, token)
    monkeypatch.setattr(scheduler.manager.grammar_backend, "_answer_frame", frames.MuseAnswerFrame())
    turn = " to=self<|message|>So.<|end|><|start|>assistant to=user<|message|>"
    for answer, is_valid in {"7": True, "8": False}.items():
        req = scheduler.add(json_schema=json.dumps(SEVEN), reasons=True)
        assert scheduler.writes(req, turn + answer + END) == is_valid


def test_the_frame_of_inkling_holds_the_guide(scheduler, monkeypatch):
    frames = pytest.importorskip("sglang.srt.parser.answer_frame")
    names = frames.MESSAGE_MODEL, frames.CONTENT_THINKING, frames.CONTENT_TEXT, frames.END_MESSAGE
    for name, token in zip(names, scheduler.encode("<|start|><|channel|><|message|><|end|>"), strict=True):
        monkeypatch.setitem(frames.INKLING_SPECIAL_TOKEN_IDS, name, token)
    monkeypatch.setattr(scheduler.manager.grammar_backend, "_answer_frame", frames.InklingAnswerFrame())
    turn = "<|start|><|channel|>So.<|end|><|start|><|message|>"
    for answer, is_valid in {"5": True, "6": False}.items():
        assert scheduler.writes(scheduler.add(regex="5", reasons=True), f"{turn}{answer}<|end|>{END}") == is_valid


def test_masks_for_an_accelerator_do_not_come_from_the_reused_block(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr("gen_client.integrations.sglang.grammar._memory", None)
    assert allocate_masks(64, 1, "cpu").tolist() == [[-1, -1]]


def test_an_outage_at_a_compile_is_a_503_and_is_not_cached(scheduler, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        break_compiles(patch, scheduler)
        req = scheduler.add(regex="passing")
    scheduler.take(req, scheduler.allowed(req)[0])
    assert ending(req) == ("abort", 503) and "made up" in caplog.text
    assert scheduler.writes(scheduler.add(regex="passing"), "passing")


def run_rank(rank, model, store):
    """Rank 1 alone loses a running request's mask, and then fails to compile, for a while and for good."""
    torch.distributed.init_process_group("gloo", f"file://{store}", timedelta(seconds=60), 2, rank)
    with server_settings(), pytest.MonkeyPatch.context() as patch:
        scheduler, steps = Scheduler(model, torch.distributed.group.WORLD, rank), []

        def step(*reqs):
            tokens = scheduler.logits(*reqs).argmax(1)
            torch.distributed.all_reduce(tokens, torch.distributed.ReduceOp.MIN)  # As SGLang's sampler.
            for req, token in zip(reqs, tokens.tolist(), strict=True):
                scheduler.take(req, token)
            steps.append(list(map(ending, reqs)))

        first, second = scheduler.add(regex="[1-9]{5}"), scheduler.add(regex="[1-9]{9}")
        step(first, second)
        if rank == 1:
            first.grammar.fail(RuntimeError("past a limit"))
            break_compiles(patch, scheduler)
        step(first, second)
        step(second, scheduler.add(regex="1{3}"))
        patch.undo()
        step(second, scheduler.add(regex="1{3}"))
        if rank == 1:
            break_compiles(patch, scheduler, GuideTooLarge)
        for _ in range(2):
            step(second, scheduler.add(regex="1{4}"))
    return steps


def test_two_ranks_end_a_request_together_and_keep_the_others(model, tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as ranks:
        steps = list(ranks.map(run_rank, range(2), [model] * 2, [tmp_path / "store"] * 2))
    expected = [[None, None], [("abort", 500), None], [None, ("abort", 503)], [None, None]]
    assert steps == [expected + [[None, ("abort", 400)]] * 2] * 2


def pipeline(model):
    stages = Scheduler(model), Scheduler(model)
    for stage in stages:
        backend = stage.manager.grammar_backend.maskwire
        backend.ranks.failure_token = spare_token(backend.client.vocabulary, stage.model_config.vocab_size)
    return stages


def test_min_tokens_reaches_the_last_pipeline_stage(model):
    """A stage passes on a request's parameters after it has taken the request in."""
    stages = pipeline(model)
    params = stages[0].params(regex="1*", min_new_tokens=2)
    _, req = (stage.add(params=params) for stage in stages)
    assert not stages[1].writes(req, END)


def test_a_bad_guide_ends_on_all_stages_together_while_one_cannot_reach_the_service(model, monkeypatch):
    _, last = stages = pipeline(model)
    for stage in stages:  # Their clients stay embedded.
        settings = read_settings({"MASKWIRE": "127.0.0.1:50051", "MASKWIRE_FALLBACK": "none"})
        stage.manager.grammar_backend.maskwire.settings = settings
    break_compiles(monkeypatch, last)
    reqs = [stage.add(regex=r"(a)\1") for stage in stages]
    (token,) = last.allowed(reqs[1])
    for stage, req in zip(stages, reqs, strict=True):
        stage.take(req, token)
    assert list(map(ending, reqs)) == [("abort", 400), ("abort", 503)]


def test_pipeline_stages_end_a_request_on_the_same_token(model, monkeypatch):
    first, last = stages = pipeline(model)

    def endings(regex, broken=None):
        """The output is complete from the start, so an EOS would pass for a clean stop."""
        with monkeypatch.context() as patch:
            if broken:
                break_compiles(patch, broken)
            reqs = [stage.add(regex=regex) for stage in stages]
        allowed, (digit,) = last.allowed(reqs[1]), last.encode(regex[0])
        token = digit if digit in allowed else allowed[0]
        for stage, req in zip(stages, reqs, strict=True):
            stage.take(req, token)
        return list(map(ending, reqs))

    assert endings("1*", last) == [("abort", 503)] * 2
    assert endings("1*") == endings("2*", first) == [None] * 2
