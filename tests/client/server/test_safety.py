"""Who may ask, what is refused, and that one request's trouble is no other's."""

import contextlib
import json
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers

from gen_client.cli.main import main
from gen_client.server.completions import PREPARING_THREADS
from gen_client.server.limits import ServerLimits
from gen_client.server.metrics import Metrics
from gen_client.server.request import ChatRequest
from gen_client.server.scheduler import Completion, Scheduler
from gen_client.server.served_model import ServedModel
from harness.chat_server import ChatServer
from harness.fleet import PatientService, wait_until

SECRET = "Rumpelstiltskin"
SHORT = {"messages": [{"role": "user", "content": f"My name is {SECRET}."}], "max_tokens": 30}
ENDLESS = SHORT | {"max_tokens": 8000, "structured_outputs": {"regex": "[0-9]{7900}"}}
RUNNING, WAITING = "maskwire_server_running_requests", "maskwire_server_waiting_requests"


@pytest.fixture(scope="module")
def service():
    with PatientService() as service:
        yield service


@pytest.fixture(scope="module")
def small(tiny_folder, service):
    """With a key, low limits and a mask service."""
    limits = {"batch_size": 2, "max_queue": 1, "max_batch_tokens": 4000, "max_request_bytes": 10_000}
    env = {"MASKWIRE_API_KEY": "sesame", "OMP_NUM_THREADS": "1"}
    with ChatServer(tiny_folder, target=service.target, env=env, **limits) as server:
        yield server


def test_it_does_not_listen_beyond_loopback_without_a_key(capsys, monkeypatch):
    monkeypatch.delenv("MASKWIRE_API_KEY", raising=False)
    assert main(["serve", "--model", "absent", "--listen", "0.0.0.0:0"]) == 2
    assert "MASKWIRE_API_KEY" in capsys.readouterr().err


def test_with_a_key_only_the_health_page_is_open(small):
    wrong = {"Authorization": "Bearer sésame"}
    assert small.ask(SHORT, headers=wrong)[1]["error"]["code"] == "invalid_api_key"
    statuses = [small.ask(None, path, wrong)[0] for path in ("/v1/models", "/metrics", "/health")]
    assert statuses == [401, 401, 200]
    assert small.ask(SHORT, headers={"Host": "worker:8000"})[0] == 200


def test_without_a_key_web_pages_are_refused(server):
    for headers in {"Origin": "https://example.com"}, {"Origin": "null"}, {"Host": "example.com:8000"}:
        assert server.ask(SHORT, headers=headers)[0] == 403
    assert server.ask(SHORT, headers={"Origin": "http://localhost:3000", "Host": "[::1]:8000"})[0] == 200


def test_other_models_and_routes_are_not_found(server):
    assert server.ask(SHORT | {"model": "gpt"})[1]["error"]["code"] == "model_not_found"
    assert [server.ask(None, path)[0] for path in ("/v1/responses", "/v1/chat/completions")] == [404, 405]


def test_a_large_body_is_refused_before_it_has_come(small):
    assert small.ask(b"", headers={"Content-Length": "10001"})[0] == 413
    assert small.ask(iter([b" " * 6000] * 2))[0] == 413


def test_a_full_queue_is_a_429_until_clients_leave(small):
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.closing(small.send(b"{", headers={"Content-Length": "50"})))
        for body in ENDLESS, ENDLESS | {"stream": True}, ENDLESS:
            stack.enter_context(contextlib.closing(small.send(body)))
        wait_until(lambda: (small.metric(RUNNING), small.metric(WAITING)) == (2, 1))
        response = small.send(SHORT).getresponse()
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
    wait_until(lambda: small.metric("maskwire_server_requests_total", status="499") == 4)
    wait_until(lambda: small.metric(RUNNING) + small.metric(WAITING) == 0, seconds=5)
    assert small.ask(SHORT)[0] == 200


def test_a_long_prompt_waits_for_a_batch_that_it_would_pad(small):
    with contextlib.closing(small.send(ENDLESS)):
        wait_until(lambda: small.metric(RUNNING) == 1)
        long = small.send({"messages": [{"role": "user", "content": " a" * 2100}], "max_tokens": 1})
        wait_until(lambda: small.metric(WAITING) == 1)
    assert long.getresponse().status == 200
    status, answer = small.ask({"messages": [{"role": "user", "content": " a" * 2100}], "n": 2})
    assert (status, answer["error"]["param"]) == (400, "n")


def test_an_outage_of_the_mask_service_ends_only_guided_requests(small, service):
    plain = SHORT | {"max_tokens": 1000, "stream": True}
    guided = small.send(SHORT | {"max_tokens": 8000, "stream": True, "structured_outputs": {"regex": "[0-9]{7901}"}})
    guided, unguided = guided.getresponse(), small.send(plain).getresponse()
    service.kill()
    assert "the mask service is unavailable" in guided.read().decode()
    assert '"finish_reason":"length"' in unguided.read().decode()
    service.start()
    wait_until(lambda: small.ask(SHORT | {"structured_outputs": {"regex": "[a-c]{9}"}})[0] == 200)


def test_an_outage_holds_up_plain_chats_only_once(tiny_folder):
    guided = SHORT | {"response_format": {"type": "json_object"}, "temperature": 2, "seed": 1}
    with PatientService() as service, ChatServer(tiny_folder, target=service.target) as server:
        service.kill()
        assert server.ask(guided)[0] == 503
        waiting = [server.send(guided) for _ in range(2 * PREPARING_THREADS)]
        assert [server.ask(SHORT)[0] for _ in range(2)] == [200, 200]
        assert server.metric("maskwire_server_requests_total", status="503") == 1
        service.start()
        assert [each.getresponse().status for each in waiting][-1] == 200


def test_the_error_of_a_shared_pass_tells_no_client_of_another(tiny_folder, embedded):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)

    def fail(_, arguments):
        if len(arguments[0]) > 1:
            raise ValueError(SECRET)

    model.get_input_embeddings().register_forward_pre_hook(fail)
    served, answers = ServedModel("tiny", model, embedded, ServerLimits()), []
    scheduler = Scheduler(served, Metrics(None))
    for _ in range(2):
        scheduler.submit(Completion(served.prepare(ChatRequest.model_validate(SHORT)), answers.append))
    while len(answers) < 2:
        scheduler.step()
    assert [(error.status, SECRET in str(error)) for error in answers] == [(500, False)] * 2


def test_bad_and_abandoned_requests_fail_no_other_and_no_prompt_is_logged(server):
    good = [SHORT | {"max_tokens": 60 + count} for count in range(6)]
    alone = [server.ask(body)[1]["choices"] for body in good]
    bad = [
        (b"", 400),
        (b"[1]", 400),
        (b'{"messages": "\xff"}', 400),
        (b"[" * 100_000, 400),
        (json.dumps(SHORT).replace("My", "\\ud800"), 400),
        (json.dumps(SHORT | {"temperature": float("nan")}), 400),
        (b" " * (9 << 20), 413),
        (SHORT | {"structured_outputs": {"regex": f"({SECRET}"}}, 400),
        (SHORT | {"stop_regex": r"(?s)(.|.|.){30}(?<=\x00)"}, 400),
        (SHORT | {"ban_regex": r"(?s)(.|.|.)*\x00\x01"}, 400),
    ]

    def abandon(body):
        with contextlib.closing(server.send(body | {"stream": True})) as connection:
            connection.getresponse().readline()

    with ThreadPoolExecutor(32) as pool:
        abandoned = [pool.submit(abandon, ENDLESS) for _ in range(3)]
        refused, served = pool.map(server.ask, [body for body, _ in bad]), pool.map(server.ask, good)
        with socket.create_connection(server.address.split(":")) as raw:
            raw.sendall(f"{SECRET}\r\n\r\n".encode())
        assert [status for status, _ in refused] == [status for _, status in bad]
        assert [answer["choices"] for _, answer in served] == alone
        assert not any(each.exception() for each in abandoned)
    wait_until(lambda: server.metric(RUNNING) == 0, seconds=5)
    assert ": 400 after" in server.output()
    assert SECRET not in server.output()
    assert "Traceback" not in server.output()


def test_no_change_to_a_request_is_a_server_error(server):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    custom = {"name": "g", "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": "a+"}}}
    whole = {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": "Ann"},
            {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "2"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "f", "description": "F", "parameters": schema}},
            {"type": "custom", "custom": custom},
        ],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"name": "f"}]}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}},
        "replace": [{"find": ["a"], "replace": "b"}],
        "reasoning": False,
        "top_k": 5,
        "top_p": 0.5,
        "min_p": 0.1,
        "temperature": 1,
        "seed": 1,
        "stop": "a",
    }
    values = [None, True, 0, -1, 1, 1e-40, 10**30, "", "x", "\0", "<|im_end|>", [], [[]], ["x"], [{}], {}, {"x": 1}]

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    rng, bodies = random.Random(0), []
    for holder, key in list(places(whole)):
        kept = holder[key]
        for holder[key] in rng.sample(values, 4):
            bodies.append(json.dumps(whole | {"max_tokens": 2}))
        holder[key] = kept
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(server.ask, bodies))
    assert [answer for status, answer in answers if status not in (200, 400)] == []
    assert {status for status, _ in answers} == {200, 400}


def test_sigterm_lets_requests_end_for_a_while(tiny_folder):
    with ChatServer(tiny_folder, drain_seconds=5, env={"OMP_NUM_THREADS": "1"}) as server:
        endless = server.send(ENDLESS | {"stream": True, "n": 8}).getresponse()
        short = server.send(SHORT | {"stream": True}).getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert '"finish_reason":"length"' in short.read().decode()
        assert "the server is shutting down" in endless.read().decode().splitlines()[-4]
        assert server.process.wait(30) == 0
