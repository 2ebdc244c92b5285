"""What the remote client remembers, and how little it asks."""

import ctypes
import gc
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gen_client import Concat, Json, MaskClient, Regex, ServiceUnavailable
from harness import workload
from harness.fleet import PatientService, wait_until


@pytest.fixture
def client(service, tokenizer):
    with MaskClient(tokenizer, target=service.target, probe_timeout_seconds=10) as client:
        yield client


@pytest.fixture
def messages(service):
    """The number of Step messages since it was last called."""
    seen = [0]

    def count():
        seen.append(service.metric("maskwire_request_seconds_count", method="Step"))
        return seen[-1] - seen[-2]

    count()
    return count


def test_a_small_regex_needs_no_step(client, tokenizer, messages):
    guide = Regex(r"(Yes|No), [0-9]{1,3}(\.[0-9])?%")
    matcher, reference = client.compile(guide).matcher(), MaskClient(tokenizer).compile(guide).matcher()
    for token in [*tokenizer.encode("Yes, 42.5%"), tokenizer.eos_token_id, tokenizer.eos_token_id]:
        assert matcher.allowed_tokens() == reference.allowed_tokens()
        matcher.advance(token)
        reference.advance(token)
    assert messages() == 0


def test_a_request_leaves_during_submit_though_the_caller_keeps_the_gil(client, service, tokenizer, monkeypatch):
    monkeypatch.setattr("gen_client.remote.stream._HAND_OVER_SECONDS", 30)
    address = service.events("listening")[0]["metrics_address"]

    def arrives(attempt):
        matcher, batch = client.compile(Json({"type": "array", "maxItems": 9 + attempt})).matcher(), client.batch()
        for token in tokenizer.encode("[["):
            matcher.advance(token)
        watch = f"""
import http.client, re, signal, time
signal.alarm(2)
while True:
    (metrics := http.client.HTTPConnection("{address}")).request("GET", "/metrics")
    rows = float(re.search(rb"(?m)^maskwire_rows_total (.*)", metrics.getresponse().read())[1])
    if rows > {service.metric("maskwire_rows_total")}:
        break
    time.sleep(0.05)"""
        # A function of a PyDLL runs with the GIL held.
        system, command = ctypes.PyDLL(None).system, shlex.join([sys.executable, "-c", watch]).encode()
        batch.submit([matcher])
        status = system(command)
        batch.wait()
        return status == 0

    # On a busy machine, gRPC's thread can lose the GIL again just before it sends.
    assert any(map(arrives, range(20)))


def test_a_batch_sends_one_message_a_step_and_none_when_all_is_known(client, cases, messages):
    for most in (1, 0):
        decoder, steps = workload.Decoder(client, cases, len(cases)), 0
        while decoder.refill():
            decoder.step()
            steps += 1
        assert most <= messages() <= most * steps


def test_the_request_leaves_at_submit(client, cases, messages):
    matchers, batch = [client.compile(case.guide).matcher() for case in cases], client.batch()
    # A compile brings the states along forced text, and the first token of each case may be among them.
    for matcher, case in zip(matchers, cases, strict=True):
        for token in case.tokens[:-1]:
            matcher.advance(token)
    messages()
    batch.submit(matchers)
    assert wait_until(messages) == 1
    batch.wait()
    assert all(matcher.allowed_tokens() for matcher in matchers)
    assert messages() == 0


def test_free_text_in_a_string_needs_few_steps(client, tokenizer, messages):
    matcher = client.compile(Json({"type": "string"})).matcher()
    for token in tokenizer.encode('"' + " ".join(workload.WORDS)):
        matcher.advance(token)
    assert messages() <= 3


def test_a_draft_takes_one_message(client, tokenizer, cases, messages):
    draft = [*cases[0].tokens[:20], -1]
    masks, expected = workload.mask_rows(client, 22), workload.mask_rows(client, 22)
    assert client.compile(cases[0].guide).matcher().fill_draft_masks(draft, masks) == 20
    assert messages() == 1
    MaskClient(tokenizer).compile(cases[0].guide).matcher().fill_draft_masks(draft, expected)
    assert (masks == expected).all()


def test_a_budget_that_does_not_bind_adds_no_message(client, cases, messages):
    guide = client.compile(cases[0].guide)
    for max_tokens in (10_000, 9_000):
        messages()
        matcher = guide.matcher(max_tokens=max_tokens)
        for token in cases[0].tokens:
            matcher.advance(token)
    assert messages() == 0


@pytest.mark.parametrize("max_cache_bytes", [0, 100_000])
def test_a_small_cache_changes_no_mask(service, tokenizer, decodes_right, max_cache_bytes):
    with MaskClient(tokenizer, target=service.target, max_cache_bytes=max_cache_bytes) as client:
        assert decodes_right(client)


def test_threads_share_a_client(client, decodes_right):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(decodes_right, [client] * 4))


def test_a_long_sequence_is_freed_without_recursion(client, tokenizer):
    matcher, [token] = client.compile(Regex("a*")).matcher(), tokenizer.encode("a")
    for _ in range(300_000):
        matcher.advance(token)
    matcher.rollback(300_000)
    assert matcher.token_count == 0


def test_streams_that_end_leave_no_thread_or_socket(tokenizer, decodes_right):
    def resources():
        gc.collect()
        return threading.active_count(), len(psutil.Process().net_connections())

    with PatientService(stream_seconds=0.05) as service:
        threads, sockets = resources()
        with MaskClient(tokenizer, target=service.target) as client:
            matcher = client.compile(Json({"type": "string", "maxLength": 10**6})).matcher(prefix='"')
            while service.metric("maskwire_step_bytes_total") < 100_000:
                for token in tokenizer.encode(" a" * 100):
                    matcher.advance(token)
            assert decodes_right(client)
        assert wait_until(lambda: resources()[0] <= threads and resources()[1] <= sockets, 10)


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(ServiceUnavailable, match="closed"):
        client.compile(Regex("a"))


@pytest.mark.parametrize(
    "target", ["masks", "http://masks:1", "masks:port", "a:1,,b:2", "a:65536", "dns://b/a:1", "xds:a:1"]
)
def test_a_malformed_target_is_refused(tokenizer, target):
    with pytest.raises(ValueError, match="HOST:PORT"):
        MaskClient(tokenizer, target=target)


def test_a_remote_client_loads_no_engine_and_exits_cleanly(service):
    script = f"""
import sys
from gen_client import Json, MaskClient
from gen_client.tokens.vocabulary import byte_vocabulary
client = MaskClient(byte_vocabulary(), target={service.target!r})
print(client.compile(Json({{"type": "null"}})).matcher().forced_text(), "mask_service" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "b'null' False\n", "")


def test_a_batchs_forced_tokens_take_one_message(client, messages):
    guides = [Concat(Regex("[ab]"), f" and the {number} forced words that follow", Regex("!+")) for number in range(9)]
    matchers, batch = [client.compile(guide).matcher("a") for guide in guides], client.batch()
    embedded = MaskClient(client.tokenizer)
    messages()
    batch.prepare_forced(matchers)
    expected = [embedded.compile(guide).matcher("a").forced_tokens() for guide in guides]
    assert [matcher.forced_tokens() for matcher in matchers] == expected and all(expected) and messages() <= 1
