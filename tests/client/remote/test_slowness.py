"""Slow links, resolvers and rows, and DNS that is out of date."""

import contextlib
import random
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gen_client import Choice, MaskClient, Regex, Repeat, ServiceUnavailable, Vocabulary
from gen_client.remote.addresses import names_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, SlowLink, wait_until

# A row whose prefix says so is answered only once the file named by $GATE exists.
WITH_SLOW_ROWS = """
import asyncio, os
from mask_service import cli
from mask_service.server.handlers import MaskService
read, slow_sessions = MaskService._read, []
def note_slow(self, session, request):
    if b"slowly" in request:
        slow_sessions.append(session)
    return read(self, session, request)
async def slowly(self, session, model):
    while session in slow_sessions and not os.path.exists(os.environ["GATE"]):
        await asyncio.sleep(0.01)
    return await self._restore_and_answer(session, model)
MaskService._read, MaskService._answer = note_slow, slowly
cli.main()
"""


def port_of(service):
    return int(service.target.rpartition(":")[2])


def stepper(client):
    """A function that takes a step which needs the service."""
    matcher = client.compile(Repeat(Regex("[ab]"), min=10**5, max=10**6)).matcher()

    def step():
        matcher.advance(ord("a"))
        assert bytes(matcher.allowed_tokens()) == b"ab"

    return step


@pytest.fixture
def dns(monkeypatch):
    """`dns(find)` has the name `masks` resolve to the services that `find()` returns."""
    real = socket.getaddrinfo

    def install(find):
        def getaddrinfo(host, *arguments, **options):
            if host != "masks":
                return real(host, *arguments, **options)
            return [real("127.0.0.1", port_of(service), **options)[0] for service in find()]

        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)

    return install


def test_large_messages_cross_a_slow_link(service):
    """The upload, the Compile and the response each take longer than a health check and `timeout_seconds` together."""
    generator, impatient = random.Random(0), {"timeout_seconds": 1, "probe_timeout_seconds": 0.5}
    words = [generator.randbytes(4).hex() for _ in range(15_000)]
    vocabulary = Vocabulary(
        [*(bytes([byte]) for byte in range(256)), b"", *map(str.encode, words)], frozenset({256}), (256,)
    )
    with (
        SlowLink(port_of(service), bytes_a_second=100_000) as link,
        MaskClient(vocabulary, target=link.target, prefetch_states=0, **impatient) as client,
    ):
        uploads = service.metric("maskwire_request_seconds_count", method="PutVocabulary")
        assert client.compile(Choice(words)).matcher(words[0][:7]).allowed_tokens() == [ord(words[0][7])]
        assert service.metric("maskwire_request_seconds_count", method="PutVocabulary") == uploads + 1

        batch, guide = client.batch(), client.compile(Choice(["".join(words[:30])]))
        matchers = [guide.matcher() for _ in range(1000)]
        batch.submit(matchers)
        batch.wait()
        assert all(matcher.forced_text().startswith(words[0].encode()) for matcher in matchers)


def test_a_slow_resolver_fails_nothing_and_holds_up_no_step(dns):
    lookups, release = [], threading.Event()

    def find():
        lookups.append(None)
        release.wait(1 if len(lookups) == 1 else 60)
        return [service]

    dns(find)
    with (
        PatientService(stream_seconds=0.1) as service,
        MaskClient(byte_vocabulary(), target="dns:masks:1", timeout_seconds=0.5) as client,
    ):
        step = stepper(client)
        wait_until(lambda: step() or len(lookups) == 2)
        for _ in range(30):
            step()
            time.sleep(0.01)
        assert len(lookups) == 2
        release.set()


def test_a_client_keeps_its_connection_and_so_its_process_when_a_stream_ends():
    with (
        PatientService(stream_seconds=0.5) as service,
        SlowLink(port_of(service)) as link,
        MaskClient(byte_vocabulary(), target=link.target) as client,
    ):
        step = stepper(client)
        step()
        connections = link.connections
        for _ in range(2):
            wait_until(lambda: service.metric("maskwire_streams") == 0)
            step()
        assert link.connections == connections


def test_a_slow_row_holds_up_no_other_thread_and_moves_no_client(tmp_path):
    flags = {"command": (sys.executable, "-c", WITH_SLOW_ROWS), "env": {"GATE": str(tmp_path / "gate")}}
    with PatientService(**flags) as one, PatientService(**flags) as two, ThreadPoolExecutor(3) as pool:
        options = {"target": f"{one.target},{two.target}", "timeout_seconds": 1, "call_timeout_seconds": 2}
        with MaskClient(byte_vocabulary(), **options) as client:
            step, guide = stepper(client), client.compile(Regex("slowly[a-z]"))
            step()
            slow = [pool.submit(guide.matcher, "slowly") for _ in range(3)]
            for _ in range(50):
                step()
            assert not any(row.done() for row in slow)
            for row in slow:
                with pytest.raises(ServiceUnavailable, match="is alive"):
                    row.result()
            step()
            (tmp_path / "gate").touch()
            assert len(guide.matcher("slowly").allowed_tokens()) == 26
        assert sorted(len(service.events("vocabulary_loaded")) for service in (one, two)) == [0, 1]


def test_a_rolling_update_under_stale_dns_loses_no_step(dns):
    """The chart's order of events, with a cache of 1 s for 30. It outlasts `timeout_seconds`, as the real one does."""
    cache_seconds, history = 1.0, []

    def publish(*services):
        history.append((time.monotonic(), services))

    dns(lambda: next(found for when, found in reversed(history) if when < time.monotonic() - cache_seconds))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        old, new = (stack.enter_context(PatientService(compile_workers=1)) for _ in range(2))
        history.append((0, [old]))

        def roll():
            publish(old, new)
            time.sleep(cache_seconds * 7 / 6)  # minReadySeconds
            publish(new)
            time.sleep(cache_seconds * 7 / 6)  # preStop
            old.process.send_signal(signal.SIGTERM)
            old.process.wait(30)

        options = {"target": "masks:1", "timeout_seconds": 0.7}
        busy, idle = (stepper(stack.enter_context(MaskClient(byte_vocabulary(), **options))) for _ in range(2))
        busy(), idle()
        rolling = pool.submit(roll)
        wait_until(lambda: busy() or rolling.done())
        rolling.result()
        busy(), idle()
        assert new.metric("maskwire_rows_total") >= 2


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("dns:masks:1, dns:///b:2", ["masks:1", "b:2"]),
        ("dns:1", ["dns:1"]),
        ("ipv4:127.0.0.1:1,127.0.0.2:2", ["127.0.0.1:1", "127.0.0.2:2"]),
        ("ipv6:[::1]:1,unix:/a:b", ["[::1]:1", "unix:/a:b"]),
    ],
)
def test_grpcs_spellings_of_a_target_are_read(target, names):
    assert names_in(target) == names
