"""Each limit at its default, just past it, on a service whose own memory is capped. Every call has a deadline."""

import contextlib
import dataclasses
import itertools
import re
import resource
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
import pytest

from gen_client import Fsm, GuideTooLarge, Json, MaskClient, Regex, Repeat, VocabularyError, vocabulary_of
from gen_client.tokens.vocabulary import Vocabulary, byte_vocabulary
from harness import workload
from harness.fleet import PatientService, wait_until
from harness.protocol import Stub, error_of
from loadtests import failover
from mask_service.limits import MIB, Limits
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1 import mask_service_pb2 as pb

LIMITS = Limits()
# Its state holds the text of its items.
UNIQUE_STRINGS = {"type": "array", "uniqueItems": True, "items": {"type": "string"}}


@pytest.fixture(scope="module")
def service():
    with PatientService(stream_seconds=3600) as service:
        if sys.platform == "linux":
            used = psutil.Process(service.process.pid).memory_info().data
            resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (used + 1024 * MIB,) * 2)
        yield service


@pytest.fixture
def client(service):
    with MaskClient(byte_vocabulary(), target=service.target, probe_timeout_seconds=10) as client:
        yield client


def refusal(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code().name, error_of(raised.value)


def schema_guide(text):
    return guide_pb2.Guide(json=guide_pb2.Json(schema=text))


def test_the_operations_page_lists_every_limit():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text(encoding="utf-8")
    listed = dict(
        re.findall(r"^\| `(max_\w+)` \| ([^|]+) \|", page.partition("## Limits")[2].partition("\n## ")[0], re.M)
    )
    for limit in dataclasses.fields(Limits):
        number, _, unit = listed[limit.name].replace(",", "").partition(" ")
        assert float(number) * (MIB if unit == "MiB" else 1) == limit.default, limit.name


@pytest.mark.parametrize(
    ("limit", "guide_of_size"),
    [
        ("max_schema_bytes", lambda size: schema_guide("{}".ljust(size))),
        ("max_nesting", lambda size: schema_guide('{"items":' * (size - 1) + "{}" + "}" * (size - 1))),
        ("max_regex_length", lambda size: guide_pb2.Guide(regex="[" + "a" * (size - 2) + "]")),
    ],
)
def test_guide_sizes(stub, bytes_id, limit, guide_of_size):
    assert stub.compile(bytes_id, guide_of_size(getattr(LIMITS, limit)))
    status, error = refusal(lambda: stub.compile(bytes_id, guide_of_size(getattr(LIMITS, limit) + 1)))
    assert (status, error.kind) == ("RESOURCE_EXHAUSTED", pb.Error.GUIDE_TOO_LARGE)
    assert limit in error.reason


def test_guides_inside_guides(client):
    guide = Regex("a")
    for _ in range(49):
        guide = Repeat(guide, min=1, max=1)
    assert client.compile(guide).matcher().allowed_tokens() == [ord("a")]
    with pytest.raises(GuideTooLarge, match="nested"):
        client.compile(Repeat(guide, min=1, max=1))


def test_schema_steps():
    """Each key doubles the work. The default limit takes seconds to reach, so this one is lower."""
    with (
        PatientService(max_schema_steps=5000) as service,
        MaskClient(byte_vocabulary(), target=service.target) as client,
        pytest.raises(GuideTooLarge, match="max_schema_steps"),
    ):
        for keys in itertools.count(1):
            client.compile(workload.multiplying_schema([f"k{key}" for key in range(keys)]))
    assert keys > 2


def test_automaton_states(client):
    def chain(count):
        moves = {state: {0: state + 1} for state in range(count - 1)}
        return Fsm(SimpleNamespace(alphabet={"a": 0}, initial=0, finals={count - 1}, map=moves))

    client.compile(chain(LIMITS.max_automaton_states // 2))
    with pytest.raises(GuideTooLarge, match="max_automaton_states"):
        client.compile(chain(LIMITS.max_automaton_states + 1))


def test_vocabulary_tokens(stub):
    def of_size(size):
        return guide_pb2.Vocabulary(tokens=[b"a"] + [b""] * (size - 1), eos_ids=[1])

    assert stub.put_vocabulary(of_size(LIMITS.max_vocabulary_tokens))
    status, error = refusal(lambda: stub.put_vocabulary(of_size(LIMITS.max_vocabulary_tokens + 1)))
    assert (status, error.kind) == ("RESOURCE_EXHAUSTED", pb.Error.VOCABULARY_TOO_LARGE)


def test_vocabularies(stub):
    ids = [
        stub.put_vocabulary(guide_pb2.Vocabulary(tokens=[b"a" * length, b""], eos_ids=[1]))
        for length in range(1, LIMITS.max_vocabularies + 2)
    ]
    assert refusal(lambda: stub.step(ids[0]))[1].kind == pb.Error.UNKNOWN_VOCABULARY
    assert stub.step(ids[1]) == pb.StepResponse()


def test_message_bytes(service, client):
    with pytest.raises(GuideTooLarge, match="max_message_bytes"):
        client.compile(Regex("a" * LIMITS.max_message_bytes))
    huge = Vocabulary([b"a" * 1024] * (LIMITS.max_message_bytes // 1024), frozenset({0}), (0,))
    with MaskClient(huge, target=service.target) as other, pytest.raises(VocabularyError, match="max_message_bytes"):
        other.compile(Regex("a"))


def test_batch_rows(stub, bytes_id, client):
    row = pb.Row(guide_id=stub.compile(bytes_id, guide_pb2.Guide(regex="a")))
    assert len(stub.step(bytes_id, *[row] * LIMITS.max_batch_rows).rows) == LIMITS.max_batch_rows
    status, error = refusal(lambda: stub.step(bytes_id, *[row] * (LIMITS.max_batch_rows + 1)))
    assert (status, error.max_rows) == ("RESOURCE_EXHAUSTED", LIMITS.max_batch_rows)

    guide, batch = client.compile(Json({"type": "null"})), client.batch()
    matchers = [guide.matcher() for _ in range(LIMITS.max_batch_rows + 1)]
    batch.submit(matchers)
    batch.wait()
    assert {tuple(matcher.allowed_tokens()) for matcher in matchers} == {(ord("n"),)}


def test_response_bytes(service, stub, tokenizer):
    vocabulary_id = stub.put_vocabulary(vocabulary_of(tokenizer).message())
    row = pb.Row(guide_id=stub.compile(vocabulary_id, guide_pb2.Guide(regex="a*")), draft=tokenizer.encode("a") * 64)
    with Stub(service.target, [("grpc.max_receive_message_length", -1)]) as hungry:
        response = hungry.step(vocabulary_id, *[row] * 100, full_bitsets=True)
    assert LIMITS.max_response_bytes < response.ByteSize() < LIMITS.max_response_bytes + MIB
    assert response.rows[-1].error.kind == pb.Error.RESPONSE_FULL


def test_state_bytes(client):
    guide = client.compile(Json(UNIQUE_STRINGS))
    size = LIMITS.max_state_bytes - 40
    growing, small = guide.matcher(prefix='["' + "a" * size), guide.matcher()
    with pytest.raises(GuideTooLarge, match="max_state_bytes"):
        growing.fill_draft_masks(list(b"a" * 40), workload.mask_rows(client, 41))
    assert small.allowed_tokens() == [ord("[")]


def test_streams(service, stub, bytes_id):
    request = pb.StepRequest(vocabulary_id=bytes_id)
    wait_until(lambda: service.metric("maskwire_streams") == 0)
    with contextlib.ExitStack() as streams:
        for _ in range(LIMITS.max_streams):
            streams.enter_context(stub.steps())(request)
        status, error = refusal(lambda: stub.step(bytes_id))
        assert (status, error.kind) == ("UNAVAILABLE", pb.Error.OVERLOADED)
    wait_until(lambda: service.metric("maskwire_streams") == 0)
    assert stub.step(bytes_id) == pb.StepResponse()


def test_pending_bytes(service, stub, bytes_id):
    size = LIMITS.max_message_bytes - 100
    workers = service.children()
    for worker in workers:
        worker.suspend()
    calls = [
        stub.compile_later(bytes_id, guide_pb2.Guide(regex="a" * size))
        for _ in range(LIMITS.max_pending_bytes // size + 1)
    ]
    [refused] = wait_until(lambda: [call for call in calls if call.done()])
    for worker in workers:
        worker.resume()
    assert refused.code() == grpc.StatusCode.UNAVAILABLE
    assert "max_pending_bytes" in refused.details()
    assert [call.code() for call in calls].count(grpc.StatusCode.RESOURCE_EXHAUSTED) == len(calls) - 1


def test_a_slow_reader_meets_backpressure(service, stub, tokenizer):
    vocabulary_id = stub.put_vocabulary(vocabulary_of(tokenizer).message())
    row = pb.Row(guide_id=stub.compile(vocabulary_id, guide_pb2.Guide(regex="a*")))
    request = pb.StepRequest(vocabulary_id=vocabulary_id, rows=[row] * 160, full_bitsets=True)  # A megabyte's answer.
    before = service.metric("maskwire_rows_total")
    call = stub.method("stream_stream", "Step")(iter([request] * 300), 60)
    time.sleep(1)
    assert service.metric("maskwire_rows_total") - before < 100 * 160
    assert sum(1 for _ in call) == 300


def test_overload_sheds_new_work_and_recovers():
    with PatientService(max_queue_seconds=0.002) as service, Stub(service.target) as stub:
        vocabulary_id = wait_until(lambda: attempt(lambda: stub.put_vocabulary(byte_vocabulary().message())))
        guide_id = wait_until(lambda: attempt(lambda: stub.compile(vocabulary_id, guide_pb2.Guide(regex="a*"))))
        heavy = pb.StepRequest(vocabulary_id=vocabulary_id, rows=[pb.Row(guide_id=guide_id, tokens=b"a" * 4096)] * 200)
        streams = [stub.method("stream_stream", "Step")(iter([heavy] * 1000), 60) for _ in range(8)]

        wait_until(lambda: attempt(lambda: stub.step(vocabulary_id)) is None)
        assert any(not stream.done() and next(stream) for stream in streams)
        for stream in streams:
            stream.cancel()
        wait_until(lambda: attempt(lambda: stub.step(vocabulary_id)) is not None)


def attempt(call):
    """None if the service is overloaded."""
    try:
        return call()
    except grpc.RpcError as failure:
        assert (failure.code(), error_of(failure).kind) == (grpc.StatusCode.UNAVAILABLE, pb.Error.OVERLOADED)
        return None


def test_a_small_cache_changes_no_mask(tokenizer, cases):
    # No two guides fit, so each row of each step has its guide compiled again.
    few = [workload.Replay(case.schema, case.tokens[:12]) for case in cases[:3]]
    with PatientService(max_cache_bytes="1KiB") as service, MaskClient(tokenizer, target=service.target) as client:
        assert failover.decode(client, few)[0] == failover.decode(MaskClient(tokenizer), few)[0]
        assert service.metric("maskwire_refusals_total", kind="UNKNOWN_GUIDE") > 0
