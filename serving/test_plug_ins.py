"""Each server in three set-ups, which between them pair embedded and service masks with drafts and reasoning."""

import contextlib
import itertools
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from harness.fleet import PatientService, Redis, wait_until
from harness.workload import multiplying_schema
from serving.checks import CITY, UNKNOWN_TYPE, ManySchemas, Reasoning, RequestForms
from serving.outcomes import is_valid, made_up
from serving.servers import DRAFTS, REASONING, InferenceServer, together
from serving.tiny_model import tiny_model

IN_FLIGHT = 32
TOKEN = "only-for-this-test"


@pytest.fixture(scope="module")
def fleet(kind):
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(Redis())
        replicas = [
            stack.enter_context(PatientService(redis=redis.url, env={"MASK_SERVICE_TOKEN": TOKEN})) for _ in range(2)
        ]
        variables = {"masks": ",".join(replica.target for replica in replicas), "MASKWIRE_TOKEN": TOKEN}
        yield SimpleNamespace(redis=redis, replicas=replicas, variables=variables)


@pytest.fixture(scope="module")
def served(kind, fleet):
    with InferenceServer(kind, **fleet.variables) as server:
        yield server


def total(fleet, name):
    return sum(replica.metric(name) for replica in fleet.replicas)


class TestEmbedded(RequestForms, Reasoning, ManySchemas):
    @pytest.fixture(scope="class")
    @staticmethod
    def server(kind):
        drafts = [DRAFTS, "--async-scheduling"] if kind == "vllm" else []
        with InferenceServer(kind, *REASONING[kind], *drafts) as server:
            yield server

    def test_a_stop_token_cannot_be_the_end_of_reasoning(self, server):
        stops = server.tokens("." if server.kind == "vllm" else "</think>")
        with pytest.raises(openai.BadRequestError, match="ends the reasoning"):
            server.ask(regex="a", thinks=True, extra={"stop_token_ids": stops})

    def test_a_heavy_or_malformed_guide_harms_no_other(self, server):
        assert texts_beside_bad_guides(server, "disturbed") == texts(server, "calm")


class TestWithService(RequestForms, ManySchemas):
    @pytest.fixture
    def server(self, served):
        return served

    def test_a_step_is_one_message(self, server, fleet):
        def messages():
            return sum(replica.metric("maskwire_request_seconds_count", method="Step") for replica in fleet.replicas)

        before, steps = messages(), 12
        server.create(schema={"type": "string", "minLength": 600}, n=8, temperature=1, max_tokens=steps, fit=False)
        # The samples need not start in one step.
        assert 0 < messages() - before <= steps + 8


class TestAnotherTokenizer(RequestForms, Reasoning):
    @pytest.fixture(scope="class")
    @staticmethod
    def server(kind, fleet, tmp_path_factory):
        model = tiny_model("openai-community/gpt2", tmp_path_factory.mktemp("model"))
        drafts = [DRAFTS, "--no-async-scheduling"] if kind == "vllm" else []
        reasoning = REASONING[kind] if kind == "vllm" else ["--reasoning-parser=mistral"]
        with InferenceServer(kind, *reasoning, *drafts, MODEL=model, **fleet.variables) as server:
            yield server

    def test_the_second_server_compiles_nothing(self, served, server, fleet):
        def compiles_for(asked):
            before = total(fleet, "maskwire_compile_seconds_count"), total(fleet, "maskwire_rows_total")
            together(lambda schema: asked.ask(schema=schema, max_tokens=4, fit=False), made_up(16, seed=4))
            assert total(fleet, "maskwire_rows_total") > before[1]
            return total(fleet, "maskwire_compile_seconds_count") - before[0]

        assert (compiles_for(served), compiles_for(server)) == (16, 0)


def test_losing_one_replica_then_all_then_redis_changes_no_token(served, fleet):
    calm = texts(served, "calm")
    rows_before = {replica: replica.metric("maskwire_rows_total") for replica in fleet.replicas}
    fallbacks_before = served.output().count("going on with the embedded engine")

    def kill_busiest():
        alive = [replica for replica in fleet.replicas if replica.process.poll() is None]
        busiest = max(alive, key=lambda replica: replica.metric("maskwire_rows_total") - rows_before[replica])
        assert busiest.metric("maskwire_rows_total") > rows_before[busiest]
        busiest.kill()

    assert texts_beside_bad_guides(served, "disturbed", kill_busiest, kill_busiest, fleet.redis.kill) == calm
    assert served.output().count("going on with the embedded engine") > fallbacks_before
    wait_until(lambda: served.metric("maskwire_plugin_fallback_active") == 1)
    if served.kind == "vllm":
        assert re.search(r"WARNING .*\[fallback.py:\d+\] going on with", served.output())


def test_without_a_fallback_an_outage_is_a_503_and_passes(kind, tmp_path):
    model = tiny_model("openai-community/gpt2", tmp_path)
    variables = {"MODEL": model, "MASKWIRE_FALLBACK": "none", "MASKWIRE_TIMEOUT_SECONDS": "1"}
    with PatientService() as service, InferenceServer(kind, masks=service.target, **variables) as server:
        assert service.metric("maskwire_model_rows_total", model="model")
        assert server.metric("maskwire_plugin_fallback_active") == 0
        service.kill()
        for route, stream in itertools.product(server.routes(), [False, True]):
            with pytest.raises(openai.InternalServerError, match="no replica") as failure:
                route(CITY, stream=stream)
            assert failure.value.status_code == 503
        with PatientService(listen=service.target):
            assert is_valid(
                server.client.with_options(max_retries=5)
                .chat.completions.create(**server.request(schema=CITY))
                .choices[0]
                .message.content,
                CITY,
            )


def test_a_bad_setting_stops_the_server(kind):
    with pytest.raises(RuntimeError, match="MASKWIRE_MAX_NESTING must be a whole number"):
        InferenceServer(kind, MASKWIRE_MAX_NESTING="deep").kill()


def texts(server, title, on_piece=lambda: None):
    """Greedy outputs of requests that are in flight together. A new title makes the schemas new to every cache."""

    def text(number):
        name, note = f"note{number}", {"type": "string", "pattern": "^[a-z ]*$", "minLength": 90, "maxLength": 900}
        schema = {"title": title, "type": "object", "properties": {name: note}, "required": [name]}
        pieces = []
        for piece in server.pieces(f"Write note {number}", schema=schema, max_tokens=48):
            pieces.append(piece)
            on_piece()
        assert is_valid("".join(pieces), schema)
        return "".join(pieces)

    return together(text, range(IN_FLIGHT))


def texts_beside_bad_guides(server, title, *faults):
    """Each fault comes once the requests have had some more tokens, and so do a heavy guide and a malformed one."""
    pieces = []
    heavy = (multiplying_schema([f"{random.random()}{key}" for key in range(24)]).schema for _ in range(9))
    has_ended = threading.Event()

    def refused(schema):
        with pytest.raises(openai.BadRequestError, match="at #"):
            server.ask(schema=schema)

    with ThreadPoolExecutor(16) as threads:
        outputs = threads.submit(texts, server, title, lambda: pieces.append(None))
        outputs.add_done_callback(lambda _: has_ended.set())
        refusals = []
        for count, fault in enumerate(faults or [lambda: None], 1):
            wait_until(lambda: len(pieces) >= 6 * IN_FLIGHT * count or has_ended.is_set(), 600)  # noqa: B023
            assert not has_ended.is_set(), outputs.result()
            fault()
            refusals += [threads.submit(refused, schema) for schema in (next(heavy), UNKNOWN_TYPE)]
        for refusal in refusals:
            refusal.result()
        return outputs.result()
