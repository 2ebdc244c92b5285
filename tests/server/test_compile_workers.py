"""Compiles run apart from the steps, once each, and within their limits."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from gen_client import GuideTooLarge, MaskClient, Regex
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, wait_until
from harness.protocol import Stub, error_of
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1 import mask_service_pb2 as pb

# With the limit on states lifted, only the workers' own limits end these.
UNLIMITED = {"max_automaton_states": 2_000_000_000}
numbers = itertools.count()


def explosive():
    return guide_pb2.Guide(regex=f"{next(numbers)}[ab]*a[ab]{{28}}")


def quick():
    return guide_pb2.Guide(regex=f"quick{next(numbers)}")


@pytest.fixture(scope="module")
def service():
    with PatientService(max_compile_seconds=600, max_compile_bytes="2GiB", **UNLIMITED) as service:
        yield service


def ready_workers(service):
    """A worker lowers its priority once it has started."""
    wait_until(lambda: len(service.children()) == 2 and all(worker.nice() > 0 for worker in service.children()))
    return service.children()


@contextlib.contextmanager
def paused_workers(service):
    """Keeps compiles in progress."""
    workers = ready_workers(service)
    for worker in workers:
        worker.suspend()
    try:
        yield
    finally:
        for worker in workers:
            worker.resume()


def test_identical_compiles_run_once(service, stub, bytes_id):
    def misses():
        return service.metric("maskwire_cache_lookups_total", item="source", result="miss")

    guide, misses_before = quick(), misses()
    with paused_workers(service):
        calls = [stub.compile_later(bytes_id, guide) for _ in range(10)]
        wait_until(lambda: misses() == misses_before + 10)
        assert service.metric("maskwire_compile_queue") == 1
        calls.pop(0).cancel()  # The others still want it.
    assert len({call.result().guide_id for call in calls}) == 1


def test_a_full_queue_refuses_retryably():
    with (
        PatientService(max_compile_queue=1) as service,
        Stub(service.target) as stub,
        MaskClient(byte_vocabulary(), target=service.target, timeout_seconds=60) as client,
        ThreadPoolExecutor() as pool,
    ):
        vocabulary_id = stub.put_vocabulary(byte_vocabulary().message())
        with paused_workers(service):
            call = stub.compile_later(vocabulary_id, quick())
            wait_until(lambda: service.metric("maskwire_compile_queue") == 1)
            failure = stub.compile_later(vocabulary_id, quick()).exception()
            assert (failure.code(), error_of(failure).kind) == (grpc.StatusCode.UNAVAILABLE, pb.Error.OVERLOADED)
            retrying = pool.submit(client.compile, Regex("patient"))
            wait_until(lambda: service.metric("maskwire_refusals_total", kind="OVERLOADED") >= 3)
        assert retrying.result().matcher().forced_text() == b"patient"
        assert call.result().guide_id


def test_slow_compiles_leave_a_worker_free_and_die_with_their_callers(service, stub, bytes_id):
    ready_workers(service)
    before = service.metric("maskwire_compile_worker_restarts_total")
    slow = [stub.compile_later(bytes_id, explosive()) for _ in range(2)]
    wait_until(lambda: service.metric("maskwire_compile_worker_restarts_total") == before + 1)
    assert stub.step(bytes_id, pb.Row(guide_id=stub.compile(bytes_id, quick()))).rows[0].states
    assert not any(call.done() for call in slow)

    workers = service.children()
    for call in reversed(slow):
        call.cancel()
    wait_until(lambda: not all(worker.is_running() for worker in workers))
    wait_until(lambda: service.metric("maskwire_compile_queue") == 0)


def test_a_worker_that_dies_is_replaced(service):
    for worker in ready_workers(service):
        worker.kill()
    with MaskClient(byte_vocabulary(), target=service.target) as client:
        assert client.compile(Regex("again")).matcher().forced_text() == b"again"


@pytest.mark.parametrize(("limit", "value"), [("max_compile_seconds", 0.3), ("max_compile_bytes", "32MiB")])
def test_a_compile_past_its_limit_is_refused(limit, value):
    with (
        PatientService(**{limit: value}, **UNLIMITED) as service,
        MaskClient(byte_vocabulary(), target=service.target) as client,
    ):
        with pytest.raises(GuideTooLarge, match=limit):
            client.compile(Regex(explosive().regex))
        assert client.compile(Regex("next")).matcher().forced_text() == b"next"


def test_workers_end_with_a_service_that_is_killed():
    with PatientService() as service:
        workers = service.children()
        assert workers
        service.process.kill()
        wait_until(
            lambda: not any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers)
        )
