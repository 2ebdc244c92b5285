"""One row's cost is never another's wait. loadtests/isolation.py times the same."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gen_client import Json, MaskClient, Regex, Vocabulary
from gen_client.tokens.vocabulary import byte_vocabulary
from harness import stall
from harness.fleet import PatientService, wait_until
from mask_service.limits import MIB


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_a_call_that_stalls_inside_the_engine_holds_up_no_other(tmp_path):
    """Not even a row of the same guide, or a new guide. The stalled row outlasts its stream's time, and still ends."""
    stalling = stall.Stall(tmp_path)
    stalling.hold()
    with PatientService(env=stalling.env, stream_seconds=0.2) as service, ThreadPoolExecutor(1) as pool:
        heavy, light = (MaskClient(byte_vocabulary(), target=service.target) for _ in range(2))
        try:
            stalled = pool.submit(lambda: heavy.compile(stall.GUIDE).matcher("b").allowed_tokens())
            wait_until(stalling.is_reached)
            matcher, before = light.compile(stall.GUIDE).matcher("a"), service.metric("maskwire_rows_total")
            for _ in range(500):
                matcher.advance(ord("a"))
                assert matcher.allowed_tokens() == [ord("a"), 256]
            assert light.compile(Regex("[xy]")).matcher().allowed_tokens() == list(b"xy")
            assert service.metric("maskwire_rows_total") - before >= 500 and not stalled.done()
        finally:
            stalling.release()
        assert stalled.result() == list(b"d\x7f")
        assert service.metric("maskwire_slow_tasks_total") >= 1


def test_a_large_state_costs_a_step_few_bytes_and_outlives_its_replica():
    guide = Json({"type": "array", "uniqueItems": True, "items": {"type": "string"}})
    text = json.dumps([f"item {number}" for number in range(3000)])[:-1]
    with PatientService() as service, MaskClient(byte_vocabulary(), target=service.target) as client:
        matcher = client.compile(guide).matcher(text)
        before, rest = service.metric("maskwire_step_bytes_total"), b', "' + b"x" * 300 + b'", "item 299'
        for byte in rest[:-1]:
            matcher.advance(byte)
        assert service.metric("maskwire_step_bytes_total") - before < len(text) + 200 * len(rest)
        service.kill()
        service.start()
        matcher.advance(rest[-1])
        assert ord('"') not in matcher.allowed_tokens()
        for byte in b'99"]':
            matcher.advance(byte)
        assert matcher.is_complete


@pytest.mark.parametrize(("max_vocabulary_bytes", "loads"), [(1024 * MIB, 12), (1, 24)])
def test_vocabularies_stay_while_they_fit(max_vocabulary_bytes, loads):
    with PatientService(max_vocabulary_bytes=max_vocabulary_bytes) as service:
        vocabularies = [Vocabulary([b"a", b"b" * size, b"</s>"], frozenset({2}), (2,)) for size in range(1, 13)]
        for pattern in ("a", "a+"):
            for vocabulary in vocabularies:
                with MaskClient(vocabulary, target=service.target) as client:
                    assert client.compile(Regex(pattern)).matcher().allowed_tokens() == [0]
        assert len(service.events("vocabulary_loaded")) == loads
