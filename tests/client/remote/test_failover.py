"""Replicas fail under sequences in flight. loadtests/failover.py times the same faults."""

import signal
import socket
import sys
import time

import pytest

from gen_client import Json, MaskClient, Regex, ServiceUnavailable
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, free_port, wait_until
from loadtests import failover

ANOTHER_VERSION = (
    *(sys.executable, "-c"),
    "from mask_service import cli; from mask_service import version; version.VERSION = 'next'; cli.main()",
)


@pytest.mark.parametrize("fault", failover.FAULTS)
def test_a_fault_changes_no_mask(fault, tokenizer, cases):
    assert failover.survive(fault, tokenizer, cases)[0] == failover.decode(MaskClient(tokenizer), cases)[0]


def test_another_version_takes_over(tokenizer, decodes_right):
    with (
        PatientService(command=ANOTHER_VERSION) as old,
        MaskClient(tokenizer, target=old.target) as client,
        MaskClient(byte_vocabulary(), target=old.target) as byte_client,
    ):
        # More tokens than one row can replay.
        long = byte_client.compile(Json({"type": "string", "maxLength": 5001})).matcher(prefix='"')
        for _ in range(5000):
            long.advance(ord("a"))
        old.kill()
        with PatientService(listen=old.target) as new:

            def go_back():
                new.kill()
                old.start()

            long.advance(ord("a"))
            assert long.allowed_tokens() == [ord('"')]
            assert new.metric("maskwire_refusals_total", kind="OTHER_VERSION") == 1
            assert decodes_right(client, go_back)
            assert old.metric("maskwire_refusals_total", kind="OTHER_VERSION") > 0


def test_an_outage_raises_by_the_deadline_and_loses_nothing():
    with PatientService() as service, MaskClient(byte_vocabulary(), target=service.target, timeout_seconds=1) as client:
        matcher = client.compile(Json({"enum": ["ab", "cd"]})).matcher()
        matcher.advance(ord('"'))
        matcher.advance(ord("a"))
        for fail in (service.freeze, service.kill):
            fail()
            started = time.monotonic()
            with pytest.raises(ServiceUnavailable, match="within 1 s"):
                matcher.allowed_tokens()
            assert time.monotonic() - started >= 1
        service.start()
        assert matcher.allowed_tokens() == [ord("b")]


def test_a_peer_that_is_not_the_service_is_passed_over(service):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        target = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{free_port()},{service.target}"
        for _ in range(3):
            with MaskClient(byte_vocabulary(), target=target, probe_timeout_seconds=0.3) as client:
                assert client.compile(Regex("a")).matcher().allowed_tokens() == [ord("a")]


def test_a_new_replica_gets_its_share_of_the_clients():
    second_target = f"127.0.0.1:{free_port()}"
    with PatientService(stream_seconds=0.3) as first:
        clients = [MaskClient(byte_vocabulary(), target=f"{first.target},{second_target}") for _ in range(24)]
        guide = Json({"type": "string", "maxLength": 10**6})
        matchers = [client.compile(guide).matcher(prefix='"') for client in clients]

        def step_all():
            for matcher in matchers:
                matcher.advance(ord("a"))

        with PatientService(listen=second_target, stream_seconds=0.3) as second:
            assert wait_until(lambda: step_all() or second.metric("maskwire_rows_total"))
            before = first.metric("maskwire_rows_total")
            assert wait_until(lambda: step_all() or first.metric("maskwire_rows_total") > before)
        for client in clients:
            client.close()


def test_sigterm_ends_idle_streams_and_every_process():
    with PatientService(drain_seconds=60) as service, MaskClient(byte_vocabulary(), target=service.target) as client:
        client.compile(Json({})).matcher().allowed_tokens()
        workers = service.children()
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(15) == 0
        assert workers
        assert workers and not any(worker.is_running() for worker in workers)
        assert service.output().count("\n") == 3, service.output()
