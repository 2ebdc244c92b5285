"""The service, through the .proto alone."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

from gen_client import MaskClient, vocabulary_of
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.protocol import error_of
from maskwire_proto import rpc
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1 import mask_service_pb2 as pb

EOS = 256
ROOT = Path(__file__).parents[2]


def tokens_of(bits):
    return set(np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")).tolist())


class Masks(dict):
    """Sets of tokens by mask id, as the .proto's comments say to build them."""

    def __init__(self):
        self.bitsets = {}

    def read(self, response):
        for bitset in response.bitsets:
            start = self.bitsets[bitset.like_id] if bitset.HasField("like_id") else tokens_of(bitset.bits)
            self.bitsets[bitset.id] = start ^ set(bitset.flips)
        for mask in response.masks:
            self[mask.id] = (self.bitsets[mask.bitset_id] if mask.HasField("bitset_id") else set()) ^ set(mask.flips)
        return response


def regex(pattern):
    return guide_pb2.Guide(regex=pattern)


def test_vocabulary_id_is_the_hash_of_the_message(bytes_id):
    assert bytes_id == hashlib.sha256(byte_vocabulary().message().SerializeToString()).digest()


def test_compact_masks_and_full_bitsets_agree_with_the_embedded_engine(stub, tokenizer, cases):
    vocabulary_id = stub.put_vocabulary(vocabulary_of(tokenizer).message())
    case, masks, sent = cases[0], Masks(), []
    row = pb.Row(guide_id=stub.compile(vocabulary_id, case.guide.message()))
    matcher = MaskClient(tokenizer).compile(case.guide).matcher()
    with stub.steps() as step:
        for token in case.tokens:
            response = masks.read(step(pb.StepRequest(vocabulary_id=vocabulary_id, rows=[row])))
            sent += [mask.id for mask in response.masks]
            [state] = response.rows[0].states
            [full] = step(pb.StepRequest(rows=[row], full_bitsets=True)).rows[0].states
            assert masks[state.mask_id] == tokens_of(full.bitset) == set(matcher.allowed_tokens())
            assert (state.mask_id, state.forced_text) == (matcher.keyed_mask_id(0), matcher.forced_text())
            matcher.advance(token)
            row = pb.Row(state=state.state, tokens=[token])
    assert len(sent) == len(set(sent))


def test_known_bitsets_are_not_sent_again(stub, tokenizer):
    vocabulary_id = stub.put_vocabulary(vocabulary_of(tokenizer).message())
    row = pb.Row(guide_id=stub.compile(vocabulary_id, regex("[a-z ]+")))
    known = [bitset.id for bitset in stub.step(vocabulary_id, row).bitsets]
    again = stub.step(vocabulary_id, row, known_bitset_ids=known)
    assert known
    assert again.masks
    assert not again.bitsets


def test_a_bitset_goes_as_its_difference_from_a_like_one(stub, tokenizer):
    vocabulary_id, masks = stub.put_vocabulary(vocabulary_of(tokenizer).message()), Masks()
    patterns = ["[a-z ]+", "[a-z ]+!?", "[a-y ]+"]
    rows = [pb.Row(guide_id=stub.compile(vocabulary_id, regex(pattern))) for pattern in patterns]
    response = masks.read(stub.step(vocabulary_id, *rows))
    assert sum(bool(bitset.bits) for bitset in response.bitsets) == 1 < len(response.bitsets)
    for result, full in zip(response.rows, stub.step(vocabulary_id, *rows, full_bitsets=True).rows, strict=True):
        assert masks[result.states[0].mask_id] == tokens_of(full.states[0].bitset)


def test_a_bad_row_fails_alone(stub, bytes_id):
    guide_id = stub.compile(bytes_id, regex("ab+"))
    good = pb.Row(guide_id=guide_id, tokens=b"ab")
    state = stub.step(bytes_id, good).rows[0].states[0].state
    bad_rows = [
        (pb.Row(), pb.Error.BAD_REQUEST),
        (pb.Row(state=state + b"\xff"), pb.Error.BAD_REQUEST),
        (pb.Row(state=state, prefix=b"b"), pb.Error.BAD_REQUEST),
        (pb.Row(state=state, tokens=b"a"), pb.Error.TOKEN_REJECTED),
        (pb.Row(state=state, tokens=[10**9]), pb.Error.TOKEN_REJECTED),
        (pb.Row(guide_id=guide_id, prefix=b"b"), pb.Error.TOKEN_REJECTED),
        (pb.Row(guide_id=guide_id, tokens_left=2), pb.Error.BAD_GUIDE),
        (pb.Row(guide_id=bytes(16)), pb.Error.UNKNOWN_GUIDE),
        (pb.Row(state=bytes([state[0] ^ 1]) + state[1:]), pb.Error.OTHER_VERSION),
        (pb.Row(state=state, tokens=b"b" * 4097), pb.Error.REQUEST_TOO_LARGE),
        (pb.Row(state=state, draft=b"b" * 65), pb.Error.REQUEST_TOO_LARGE),
        (pb.Row(guide_id=guide_id, prefix=b"a" + b"b" * (1 << 20)), pb.Error.GUIDE_TOO_LARGE),
    ]
    results = stub.step(bytes_id, *(row for bad, _ in bad_rows for row in (bad, good))).rows
    assert [(result.error.kind, len(result.states)) for result in results[::2]] == [(kind, 0) for _, kind in bad_rows]
    assert all(result.states[0].state == state and result.states[0].complete for result in results[1::2])


def test_draft_is_followed_up_to_its_first_forbidden_token(stub, bytes_id):
    row = pb.Row(guide_id=stub.compile(bytes_id, regex("[ab]c[de]")), draft=b"acxd")
    states = stub.step(bytes_id, row, full_bitsets=True).rows[0].states
    assert [tokens_of(state.bitset) for state in states] == [set(b"ab"), set(b"c"), set(b"de")]
    assert [state.token for state in states[1:]] == list(b"ac")


def test_look_ahead_follows_forced_text(stub, bytes_id):
    row = pb.Row(guide_id=stub.compile(bytes_id, regex("abc[de]")))
    assert [state.forced_text for state in stub.step(bytes_id, row, look_ahead=9).rows[0].states] == [
        *(b"abc", b"bc", b"c", b"")
    ]
    assert len(stub.step(bytes_id, row, look_ahead=1).rows[0].states) == 2


def test_budget_travels_beside_the_state(stub, bytes_id):
    guide_id, masks = stub.compile(bytes_id, regex("a*b")), Masks()
    rows = [pb.Row(guide_id=guide_id, tokens_left=left) for left in (100, 2)]
    ample, tight = (result.states[0] for result in masks.read(stub.step(bytes_id, *rows)).rows)
    assert ample.state == tight.state
    assert 2 < ample.headroom <= 100
    assert masks[ample.mask_id] == masks[tight.unbudgeted_mask_id] == set(b"ab")
    assert masks[tight.mask_id] == set(b"b")


def test_stream_masks_gives_the_whole_of_a_small_guide(stub, bytes_id):
    pattern, masks = "(yes|no)[!?]?", Masks()
    responses = [
        masks.read(response)
        for response in stub.stream_masks(vocabulary_id=bytes_id, guide_id=stub.compile(bytes_id, regex(pattern)))
    ]
    by_state = {response.state.state: response for response in responses}

    def texts(response):
        assert sorted(masks[response.state.mask_id]) == sorted(
            t for e in response.transitions for t in masks[e.mask_id]
        )
        for transition in response.transitions:
            for token in masks[transition.mask_id]:
                yield from [""] if token == EOS else (chr(token) + rest for rest in texts(by_state[transition.target]))

    assert sorted(texts(responses[0])) == ["no", "no!", "no?", "yes", "yes!", "yes?"]


def test_stream_masks_stops_at_its_limits(stub, bytes_id):
    request = {"vocabulary_id": bytes_id, "guide_id": stub.compile(bytes_id, regex("[ab]{5000}"))}
    assert len(stub.stream_masks(**request, max_states=7)) == 7
    assert len(stub.stream_masks(**request, max_bytes=1)) == 1
    assert len(stub.stream_masks(**request, max_states=1025)) == 1024


def test_failed_calls_have_a_status_and_an_error(stub, bytes_id):
    def failure(call):
        with pytest.raises(grpc.RpcError) as raised:
            call()
        return raised.value.code().name, error_of(raised.value)

    bad_schema = guide_pb2.Guide(json=guide_pb2.Json(schema='{"properties": {"a": {"type": "text"}}}'))
    status, error = failure(lambda: stub.compile(bytes_id, bad_schema))
    assert (status, error.kind) == ("INVALID_ARGUMENT", pb.Error.BAD_GUIDE)
    assert error.pointer.startswith("/properties/a")

    for call, status, kind in [
        (lambda: stub.compile(bytes(32), regex("a")), "NOT_FOUND", pb.Error.UNKNOWN_VOCABULARY),
        (lambda: stub.step(bytes(32)), "NOT_FOUND", pb.Error.UNKNOWN_VOCABULARY),
        (lambda: stub.stream_masks(vocabulary_id=bytes_id, guide_id=b"?"), "NOT_FOUND", pb.Error.UNKNOWN_GUIDE),
        (lambda: stub.compile(bytes_id, guide_pb2.Guide()), "INVALID_ARGUMENT", pb.Error.BAD_GUIDE),
        (lambda: stub.put_vocabulary(b"\xff"), "INVALID_ARGUMENT", pb.Error.BAD_REQUEST),
        (lambda: stub.put_vocabulary(guide_pb2.Vocabulary(tokens=[b"a"])), "INVALID_ARGUMENT", pb.Error.BAD_VOCABULARY),
    ]:
        found_status, error = failure(call)
        assert (found_status, error.kind) == (status, kind)


def test_health(stub):
    assert stub.is_serving()
    assert stub.is_serving(rpc.SERVICE)


def test_the_grpcurl_calls_of_the_protocol_page(service):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / "build/tools/bin")])
    if not all(shutil.which(program, path=path) for program in ("grpcurl", "jq")):
        pytest.skip("this needs grpcurl and jq, which `make test` installs if micromamba is there")
    page = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    [script] = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    command = ["bash", "-euo", "pipefail", "-c", script.replace("127.0.0.1:50051", service.target)]
    output = subprocess.check_output(command, env=os.environ | {"PATH": path}, text=True, timeout=60)
    assert f"It prints `{output}`." in page
