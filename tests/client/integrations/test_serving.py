"""What the plug-ins do without their servers. `make check-serving` has the rest."""

import asyncio
import contextlib
import enum
import importlib.metadata
import json
import logging
import os
import random
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gen_client import GuideError, Json, MaskClient, Regex, ServiceUnavailable
from gen_client.integrations import vllm
from gen_client.integrations.serving.settings import read_settings
from gen_client.integrations.serving.startup import convenience, start_client
from gen_client.integrations.serving.terms import missing_opener
from gen_client.integrations.serving.tools import ToolSchemas
from gen_client.integrations.vllm.manager import ManagerCalls, guide_of
from gen_client.integrations.vllm.routes import refusing_early
from gen_client.matcher import tokens_in
from harness.fleet import PatientService, wait_until
from maskwire_proto.errors import AccessDenied

POEMS = {"type": "array", "items": {"type": "string"}, "minItems": 3}
THINK_END, CALL_START, EOS = 10, 11, 2
"""Special tokens of SmolLM2."""
GUIDE_FIELDS = ("json", "json_object", "regex", "choice", "grammar", "structural_tag", "whitespace_pattern")
Status = enum.Enum("Status", "RUNNING FINISHED_STOPPED FINISHED_LENGTH_CAPPED")


class Manager:
    """What the plug-in reads of vLLM's, with reasoning that ends at THINK_END."""

    grammar_init = grammar_bitmask = accept_tokens = trim_spec_tokens = None
    _use_async_grammar_compilation = False
    reasoner_cls = object

    def __init__(self, tokenizer, drafts=0):
        self.tokenizer, self.requests, self.stride = tokenizer, {}, drafts + 1
        self.vllm_config = SimpleNamespace(
            model_config=SimpleNamespace(
                get_vocab_size=lambda: len(tokenizer) + 64,
                try_get_generation_config=dict,
                max_model_len=1000,
                served_model_name="served",
            ),
            scheduler_config=SimpleNamespace(max_num_seqs=8),
            structured_outputs_config=SimpleNamespace(disable_any_whitespace=False),
            reasoning_config=SimpleNamespace(reasoning_end_token_ids=[THINK_END]),
            num_speculative_tokens=drafts,
        )
        self.calls = ManagerCalls(self, read_settings(os.environ))
        self.calls.take_over()

    def close(self):
        self.calls.client.close()

    def _get_reasoner(self, request):
        return SimpleNamespace(
            implicit_reasoning_end_token_ids={CALL_START},
            reasoning_start_str=request.opener,
            reasoning_end_str=self.tokenizer.decode(THINK_END),
        )

    def _get_constraint_bounds(self, request, tokens, is_committed=False):
        after_end = tokens.index(THINK_END) + 1 if THINK_END in tokens else len(tokens) + 1
        return Bounds([0 if request.structured_output_request.reasoning_ended else after_end] * 2)

    def add(self, *, room=None, reasons=False, stops=(), stop=None, opener=None, **guide):
        params = SimpleNamespace(**dict.fromkeys(GUIDE_FIELDS) | guide, disable_any_whitespace=False)
        request = SimpleNamespace(
            sampling_params=SimpleNamespace(
                structured_outputs=params,
                all_stop_token_ids={EOS, *stops},
                stop=stop,
                extra_args={"maskwire_fit": bool(room)},
            ),
            structured_output_request=(wanted := SimpleNamespace(reasoning_ended=not reasons)),
            request_id=str(len(self.requests)),
            max_tokens=room,
            num_prompt_tokens=5,
            num_output_tokens=0,
            tokens=[],
            prompt_token_ids=[500] * 5,
            opener=opener,
            status=Status.RUNNING,
        )
        self.grammar_init(request)
        wanted._grammar = wanted.grammar.result(0)
        self.requests[str(len(self.requests))] = request
        return request

    def masks(self, drafts=None):
        running = [name for name, request in self.requests.items() if request.tokens[-1:] != [EOS]]
        out = self.grammar_bitmask(self.requests, running, drafts or {})
        return dict(zip(running, np.split(out, len(running)), strict=True)) if running else {}

    def take(self, request, tokens):
        request.tokens += tokens
        request.num_output_tokens += len(tokens)
        request.status = Status.FINISHED_STOPPED if tokens[-1:] == [EOS] else request.status
        return self.accept_tokens(request, tokens)

    def run(self, rng):
        """Samples any allowed token, and now and then drafts the end of reasoning and a list's start."""
        likely = [THINK_END, *self.tokenizer.encode('[""')]
        while masks := self.masks(drafts := {name: likely[: rng.randrange(self.stride)] for name in self.requests}):
            for name, rows in masks.items():
                taken = []
                for mask, drafted in zip(rows, [*drafts[name], None], strict=False):
                    allowed = tokens_in(mask)
                    taken.append(drafted if drafted in allowed and rng.random() < 0.7 else rng.choice(allowed))
                    if taken[-1] != drafted:
                        break
                assert self.take(self.requests[name], taken)


class Bounds(tuple):
    constraint_start = property(lambda self: self[1])


@pytest.fixture(scope="module", params=["embedded", "service"])
def managers(request, smol_tokenizer):
    """By their number of drafts."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv(
            "MASKWIRE", "embedded" if request.param == "embedded" else request.getfixturevalue("service_target")
        )
        patch.setenv("MASKWIRE_COMPILE_WORKERS", "0")
        yield {drafts: stack.enter_context(contextlib.closing(Manager(smol_tokenizer, drafts))) for drafts in (0, 3)}


@pytest.fixture
def manager(managers, request):
    chosen = managers[getattr(request, "param", 0)]
    chosen.requests.clear()
    return chosen


@pytest.mark.parametrize("manager", [0, 3], indirect=True)
def test_every_answer_fits_its_room_after_any_reasoning(manager):
    requests = [manager.add(json=POEMS, room=room, reasons=room % 3 > 0) for room in range(9, 17)]
    manager.run(random.Random(0))
    for request in requests:
        start = request.tokens.index(THINK_END) + 1 if request.max_tokens % 3 else 0
        assert len(json.loads(manager.tokenizer.decode(request.tokens[start:-1]))) >= 3
        assert len(request.tokens) <= request.max_tokens


@pytest.mark.parametrize("manager", [0, 3], indirect=True)
@pytest.mark.parametrize(("room", "status"), [(4, Status.FINISHED_LENGTH_CAPPED), (9, Status.FINISHED_STOPPED)])
def test_an_output_that_its_budget_narrowed_ends_as_cut(manager, room, status):
    request, digit = manager.add(regex="[0-9]{1,7}", room=room), manager.tokenizer.encode("5")
    while digit[0] in tokens_in(manager.masks()["0"][0]):
        assert manager.take(request, list(digit))
    assert manager.take(request, last := [EOS])
    assert (request.status, last) == (status, [EOS] * (status == Status.FINISHED_STOPPED))


@pytest.mark.parametrize("manager", [0, 3], indirect=True)
def test_without_an_open_block_the_output_is_the_opener_or_the_answer(manager):
    """The opener and the answer share their first token."""
    (less, think, more), (one,) = map(manager.tokenizer.encode, ["<think>", "1"])
    skipping, thinking = (manager.add(regex="<1", reasons=True, opener="<think>", room=20) for _ in range(2))
    rows = manager.masks({"0": [less, one][: manager.stride - 1]})["0"]
    assert list(map(tokens_in, rows[:3])) == [[less], sorted([think, one]), [EOS]][: len(rows)]
    assert all(manager.take(request, [less]) for request in (skipping, thinking))
    assert manager.take(skipping, [one]) and manager.take(thinking, [think])
    assert [tokens_in(rows[0]) for rows in manager.masks().values()] == [[EOS], [more]]
    assert manager.take(thinking, [more])
    free = tokens_in(manager.masks()["1"][0])
    assert one in free and EOS not in free
    assert manager.take(thinking, [THINK_END])
    assert tokens_in(manager.masks()["1"][0]) == [less]


@pytest.mark.parametrize(
    ("prompt", "is_open"),
    [
        ("Hi", False),
        ("Hi<think>\n", True),
        ("<think>" + " so" * 200, True),
        ("<think>a</think>" + " so" * 200, False),
        ("What is <think>?<|im_end|>\n", False),
        ("Hi<|im_end|>\n<think>", True),
    ],
    ids=range(6),
)
def test_a_prompt_opens_a_block_by_its_text(manager, prompt, is_open):
    tokens, opener, end = map(manager.tokenizer.encode, [prompt, "<think>", "</think>"])
    found = missing_opener(manager.calls.client.vocabulary, [10**6, *tokens], opener, end)
    assert found == (() if is_open else tuple(opener))


def test_short_reasoning_leaves_the_answer_the_rest(manager):
    request = manager.add(regex="[0-9]*", room=20, reasons=True)
    digit = manager.tokenizer.encode("1")
    assert manager.take(request, [THINK_END])
    assert all(manager.take(request, digit) for _ in range(18))
    assert tokens_in(manager.masks()["0"][0]) == [EOS]


def test_reasoning_cannot_stop_or_start_what_the_guide_refuses(manager):
    manager.add(regex="a", reasons=True, stops=[500])
    allowed = set(tokens_in(manager.masks()["0"][0]))
    assert set(range(len(manager.tokenizer))) - allowed == {EOS, CALL_START, 500}


@pytest.mark.parametrize(
    ("guide", "reason"),
    [
        ({"json": {"properties": {"a": {"type": "text"}}}}, "at #/properties/a/type"),
        ({"json": POEMS, "room": 2}, "shortest known output"),
        ({"json": POEMS, "room": 1, "reasons": True}, "max_tokens is 1, but"),
        ({"regex": "123", "room": 4, "reasons": True}, "max_tokens is 4, but the shortest known output takes 5 "),
        ({"regex": "1?", "room": 1, "reasons": True}, "max_tokens is 1, but the shortest known output takes 2 "),
        ({"regex": "1", "reasons": True, "stops": [THINK_END]}, "ends the reasoning"),
        ({"regex": "a,b", "room": 9, "stop": ["<|im_end|>", ","]}, "stop string ',' could cut"),
        ({"json_object": False}, "json_object"),
    ],
)
def test_a_bad_guide_is_the_exception_of_its_future(manager, guide, reason):
    with pytest.raises(GuideError, match=reason):
        manager.add(**guide)


def test_a_row_without_a_mask_ends_its_own_request_alone(manager):
    (one,), (two,) = map(manager.tokenizer.encode, "12")
    stuck, other = manager.add(regex="12", stops=[two]), manager.add(regex="12")
    manager.masks()
    assert [manager.take(request, [one]) for request in (stuck, other)] == [True, True]
    assert [tokens_in(rows[0]) for rows in manager.masks().values()] == [[EOS], [two]]
    assert [manager.take(stuck, [EOS]), manager.take(other, [two])] == [False, True]
    assert isinstance(cause := manager.failures.pop(stuck.request_id)[1], GuideError) and "stop_token_ids" in str(cause)


def test_masks_that_were_built_ahead_are_those_of_a_plain_matcher(manager, smol_tokenizer):
    """Rows join, leave, change places, sit a step out, offer a forbidden token, and take two tokens at once."""
    rng, plain, stop = random.Random(1), {}, smol_tokenizer.encode(" the")
    guides = [{"json": POEMS}, {"regex": "[a-z ]{3,12}"}, {"json": {"type": "object"}}, {"choice": ["a b", "a c d"]}]
    with MaskClient(smol_tokenizer) as oracle:
        for _ in range(150):
            while len(running := [name for name in plain if not plain[name].is_finished]) < 8:
                stops = stop if rng.random() < 0.1 else ()
                request = manager.add(room=14, stops=stops, **rng.choice(guides))
                guide = guide_of(
                    request.sampling_params.structured_outputs,
                    manager.vllm_config.structured_outputs_config,
                    read_settings({}),
                )
                plain[str(len(plain))] = oracle.compile(guide).matcher(max_tokens=14, stop_token_ids=stops)
            running = rng.sample(running, rng.randint(5, 8)) if rng.random() < 0.2 else running
            masks = manager.grammar_bitmask(manager.requests, running, {})
            assert list(map(tokens_in, masks)) == [plain[name].allowed_tokens() for name in running]
            for name in rng.sample(running, len(running) - (rng.random() < 0.1)):
                assert rng.random() < 0.9 or not manager.take(manager.requests[name], [THINK_END])
                tokens = []
                while not plain[name].is_finished and len(tokens) < 1 + (rng.random() < 0.1):
                    tokens.append(rng.choice(plain[name].allowed_tokens()))
                    plain[name].advance(tokens[-1])
                assert manager.take(manager.requests[name], tokens)
    assert len(plain) > 50


def test_a_row_that_passes_a_limit_while_it_runs_ahead_fails_alone(smol_tokenizer, monkeypatch):
    for name, value in {"": "embedded", "_COMPILE_WORKERS": "0", "_MAX_STATE_BYTES": "64"}.items():
        monkeypatch.setenv(f"MASKWIRE{name}", value)
    (bracket,) = smol_tokenizer.encode("[")
    with contextlib.closing(Manager(smol_tokenizer)) as manager:
        deep, *others = manager.add(json={}), *(manager.add(regex=r"\[+") for _ in range(5))
        while tokens_in(manager.masks()["0"][0]) != [EOS]:
            assert all(manager.take(request, [bracket]) for request in (deep, *others))
            assert len(deep.tokens) < 200
        assert [manager.take(request, [EOS]) for request in (deep, *others)] == [False] + [True] * 5


@pytest.mark.parametrize("fallback", ["embedded", "none"])
def test_a_step_is_one_message_sent_with_the_last_token_and_an_outage_raises_nothing(
    smol_tokenizer, monkeypatch, fallback
):
    with PatientService() as service:
        settings = {"": service.target, "_FALLBACK": fallback, "_COMPILE_WORKERS": "1", "_TIMEOUT_SECONDS": "2"}
        for name, value in settings.items():
            monkeypatch.setenv(f"MASKWIRE{name}", value)
        manager = Manager(smol_tokenizer)
        requests = [manager.add(json={"type": "string", "minLength": 50 + number}) for number in range(4)]
        quote, *words = smol_tokenizer.encode('" one two three')

        def step(token):
            manager.masks()
            return [manager.take(request, [token]) for request in requests]

        def messages():
            return service.metric("maskwire_request_seconds_count", method="Step")

        assert all(step(quote) + step(words[0]))
        manager.masks()
        before = messages()
        assert all(step(words[1]))
        wait_until(lambda: messages() == before + 1)
        manager.masks()
        assert messages() == before + 1
        assert service.metric("maskwire_model_rows_total", model="served")
    transport, fetches = manager.calls.client._transport, []
    fetch = transport.fetch
    monkeypatch.setattr(transport, "fetch", lambda *arguments: fetches.append(arguments) or fetch(*arguments))
    with contextlib.closing(manager):
        assert all(step(words[2]))
        assert step(words[0]) == [fallback == "embedded"] * 4
        assert fallback == "embedded" or len(fetches) == 1, "each would take a whole timeout"


@pytest.mark.parametrize("drafts", [0, 3])
def test_an_outage_is_met_once_whatever_the_requests_are_doing(smol_tokenizer, monkeypatch, drafts):
    with PatientService() as service:
        for name, value in {"": service.target, "_FALLBACK": "none", "_TIMEOUT_SECONDS": "2"}.items():
            monkeypatch.setenv(f"MASKWIRE{name}", value)
        manager = Manager(smol_tokenizer, drafts)
        requests = [manager.add(regex="[a-z ]{40}", room=90 + at, reasons=at > 1) for at in range(6)]
        (word,), fetches = smol_tokenizer.encode(" one"), []

        def fetch(*arguments):
            fetches.append(arguments)
            raise ServiceUnavailable("no replica")

        with contextlib.closing(manager):
            with monkeypatch.context() as outage:
                outage.setattr(manager.calls.client._transport, "fetch", fetch)
                outage.setattr(manager.calls.client._transport, "send_ahead", lambda *_: None)
                for _ in range(3):  # A server that schedules ahead asks again for requests that have failed.
                    manager.masks({name: [THINK_END, word][:drafts] for name in manager.requests})
                    taken = [
                        manager.take(request, [word if at < 2 else THINK_END]) for at, request in enumerate(requests)
                    ]
            assert (len(fetches), taken) == (1, [False] * 6)
            manager.add(regex="1")
            assert [tokens_in(rows[0]) for rows in manager.masks().values()] == [[EOS]] * 6 + [
                smol_tokenizer.encode("1")
            ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"maskwire_fit": True}, {"a": 1, "maskwire_fit": True}),
        ({"custom_params": {"maskwire_fit": 1}}, {"a": 1, "maskwire_fit": True}),
        ({"custom_params": "other"}, {"a": 1}),
        ({"maskwire_fit": "yes"}, 400),
        ({"maskwire_fitt": True}, 400),
        ({"maskwire_fit": True, "custom_params": {"maskwire_fit": False}}, 400),
    ],
)
def test_any_spelling_of_fit_takes_effect_or_is_refused(fields, expected):
    async def create(serving, request, raw_request):
        return request.vllm_xargs

    route = refusing_early(create, lambda refusal: refusal["error"]["code"], ToolSchemas())
    assert asyncio.run(route(None, SimpleNamespace(model_extra=fields, vllm_xargs={"a": 1}))) == expected


def test_beam_search_is_refused_only_with_a_guide():
    async def create(serving, request, raw_request):
        return "served"

    def answer(**fields):
        return asyncio.run(
            refusing_early(create, dict, ToolSchemas())(None, SimpleNamespace(use_beam_search=True, **fields))
        )

    assert answer(response_format=SimpleNamespace(type="text"), tool_choice="auto") == "served"
    assert answer(response_format=SimpleNamespace(type="json_object"))["error"]["code"] == 400
    assert answer(tool_choice="required")["error"]["code"] == 400


def test_variables_become_options():
    variables = {"MASKWIRE": "masks:1", "MASKWIRE_TLS": "True", "MASKWIRE_TOKEN": "7", "MASKWIRE_TIMEOUT_SECONDS": ".5"}
    expected = {"target": "masks:1", "fallback": "embedded", "tls": True, "token": "7", "timeout_seconds": 0.5}
    assert read_settings(variables).client_options == expected | {"compile_workers": 4}
    assert read_settings({"MASKWIRE": "embedded", "MASKWIRE_MAX_NESTING": "9"}).client_options["max_nesting"] == 9


def test_variables_set_the_defaults_of_requests():
    settings = read_settings({"MASKWIRE_FIT": "1", "MASKWIRE_ORDER": "any", "MASKWIRE_EXTRA_KEYS": "true"})
    assert (settings.fit, settings.json(POEMS)) == (True, Json(POEMS, order="any", extra_keys=True))


@pytest.mark.parametrize("name", ["", "_TLS", "_MAX_CACHE_BYTES", "_MAX_NESTING", "_FALBACK", "_ORDER", "_X", "_PORT"])
def test_a_variable_that_cannot_take_effect_is_refused(name):
    with pytest.raises(ValueError, match=f"MASKWIRE{name} "):
        read_settings({"MASKWIRE": "masks:1"} | {f"MASKWIRE{name}": "much"})


def test_the_variables_that_kubernetes_sets_for_a_service_are_no_settings():
    links = {"_PORT": "tcp://10.0.0.1:50051", "_SERVICE_HOST": "10.0.0.1", "_REDIS_PORT_6379_TCP_ADDR": "10.0.0.2"}
    links |= {"_SERVICE_PORT_GRPC": "50051", "_PORT_50051_TCP_PORT": "50051"}
    assert read_settings({f"MASKWIRE{name}": value for name, value in links.items()}) == read_settings({})


def test_a_refused_token_stops_the_start_and_an_outage_does_not(smol_tokenizer):
    with PatientService(env={"MASK_SERVICE_TOKEN": "right"}) as service:
        options = {"target": service.target, "fallback": "embedded", "token": "wrong"}
        with pytest.raises(AccessDenied, match="MASKWIRE_TOKEN"):
            start_client(smol_tokenizer, None, len(smol_tokenizer), options)
        with start_client(smol_tokenizer, None, len(smol_tokenizer), options | {"token": "right"}) as client:
            assert client._transport.status().fallback_cause is None
            assert "_service" in vars(client._transport._fallback), "a step would have to build it"
    with start_client(smol_tokenizer, None, len(smol_tokenizer), options) as client:
        assert client._transport.status().fallback_cause is not None


def test_a_patch_that_is_a_convenience_drops_out_with_a_warning(caplog):
    with convenience("its statuses"):
        json.no_such_method  # noqa: B018
    assert caplog.record_tuples[0][1] == logging.WARNING and "without its statuses" in caplog.text


def test_a_clients_schema_leaves_no_warning_in_the_servers_log(smol_tokenizer, recwarn):
    client = start_client(smol_tokenizer, None, len(smol_tokenizer), {})
    assert client.compile(Json({"type": "string", "max_length": 3})).matcher('"long"').is_complete
    assert not recwarn


def test_masks_fit_a_model_with_fewer_logits_than_tokens(smol_tokenizer):
    with start_client(smol_tokenizer, [0], 3200, {}) as client:
        client.compile(Regex("[a-z]*")).matcher().fill_mask(mask := np.zeros(100, np.int32))
        assert {0, EOS} < set(tokens_in(mask))
        assert client.compile(Json(POEMS)).matcher().allowed_tokens()


@pytest.mark.parametrize("value", ["", "off"])
def test_the_vllm_plug_in_is_off_unless_it_is_asked_for(monkeypatch, value):
    monkeypatch.setenv("MASKWIRE", value)
    vllm.register()
    assert "gen_client.integrations.vllm.attach" not in sys.modules


def test_the_entry_points_load_without_their_servers():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    for group in ("vllm.general_plugins", "sglang.srt.plugins"):
        assert callable(
            importlib.metadata.EntryPoint("maskwire", project["entry-points"][group]["maskwire"], group).load()
        )


def test_a_tools_schema_stays_out_of_the_front_ends_log(recwarn):
    tool = SimpleNamespace(name="f", strict=False, parameters={"properties": {"secret": {"max_length": 3}}})
    asyncio.run(ToolSchemas().prepare([tool]))
    assert not [each for each in recwarn if "secret" in str(each.message)]
