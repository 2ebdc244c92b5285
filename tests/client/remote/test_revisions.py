"""A replica that is older than its client never gives a wider mask."""

import sys

import pytest

from gen_client import GuideError, Json, MaskClient, Regex, Repeat
from gen_client.matcher import tokens_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService
from harness.protocol import Stub, error_of
from harness.workload import mask_rows
from maskwire_proto.revisions import GUIDE_REVISION, needed_revision
from maskwire_proto.v1 import guide_pb2

# The service as it answered at revision 0 or 1: it states no revision, and at 0 it does not answer `start`.
OLDER = """
import os
from mask_service import cli, version
from mask_service.server.handlers import CompileResponse, MaskService
version.VERSION, compile_ = "older", MaskService._compile
async def older(self, request, context):
    response = CompileResponse.FromString(await compile_(self, request, context))
    for field in ("guide_revision", "start")[: 2 - int(os.environ["REVISION"])]:
        response.ClearField(field)
    return response.SerializeToString()
MaskService._compile = older
cli.main()
"""
SEPARATED = Repeat(Regex("[ab]"), separator=Regex("[,;]"), min=10**5, max=10**6)
PLAIN = Repeat(Regex("[ab]"), min=10**5, max=10**6)


def older_service(revision, **flags):
    command = sys.executable, "-c", OLDER
    return PatientService(command=command, env={"REVISION": str(revision)}, compile_workers=1, **flags)


@pytest.fixture(scope="module")
def oldest():
    with older_service(0) as service:
        yield service


def test_an_old_service_gets_only_the_guides_that_it_reads_whole(oldest):
    with MaskClient(byte_vocabulary(), target=oldest.target) as client:
        for guide, feature in [(SEPARATED, "separator_guide"), (Repeat(Json({"x-quote": {"source": "a"}})), "json")]:
            with pytest.raises(GuideError, match=f"too old.*{feature}` needs revision 1"):
                client.compile(guide)
        assert client.compile(PLAIN).matcher("a").allowed_tokens() == list(b"ab")


def test_a_newer_replica_or_the_fallback_takes_what_an_old_one_cannot(oldest, service):
    for options in [{"target": f"{oldest.target},{service.target}"}] * 8 + [
        {"target": oldest.target, "fallback": "embedded"}
    ]:
        with MaskClient(byte_vocabulary(), **options) as client:
            assert client.compile(SEPARATED).matcher("a").allowed_tokens() == list(b",;")


@pytest.mark.parametrize("revision", [0, 1])
def test_a_rollback_fails_only_the_rows_that_the_old_replica_would_misread(revision):
    with PatientService(compile_workers=1) as new, MaskClient(byte_vocabulary(), target=new.target) as client:
        rows, out = [client.compile(guide).matcher("b") for guide in (SEPARATED, PLAIN)], mask_rows(client, 2)
        new.kill()
        with older_service(revision, listen=new.target):
            rows[0].advance(ord(","))
            rows[1].advance(ord("a"))
            batch = client.batch()
            batch.submit(rows)
            errors = batch.collect(out, raise_errors=False).errors
    assert ["too old" in str(error) for error in errors.values()] == [True] * (1 - revision)
    assert list(map(tokens_in, out)) == [list(b"ab") if revision else [256], list(b"ab")]


def test_the_service_refuses_a_field_of_a_later_revision(service):
    inner = guide_pb2.Guide.FromString(guide_pb2.Guide(regex="a").SerializeToString() + b"\xf8\x07\x01")
    with Stub(service.target) as stub:
        vocabulary_id = stub.put_vocabulary(byte_vocabulary().message())
        failure = stub.compile_later(vocabulary_id, guide_pb2.Guide(concat=guide_pb2.Guides(parts=[inner]))).exception()
    assert "Upgrade the service" in error_of(failure).reason


def test_a_new_field_of_a_guide_comes_with_a_new_revision():
    def count(messages):
        return sum(len(message.fields) + count(message.nested_types) for message in messages)

    assert needed_revision(guide_pb2.Guide(json=guide_pb2.Json(schema='{"x-guidance": {}}'))) == (2, "x-guidance")
    fields = count(guide_pb2.DESCRIPTOR.message_types_by_name.values())
    assert (GUIDE_REVISION, fields) == (2, 74), "enter the field in maskwire_proto/revisions.py, and then here"
