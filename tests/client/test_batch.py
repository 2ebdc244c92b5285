"""What serving engines need of matchers and batches, embedded and over gRPC alike."""

import numpy as np
import pytest

from gen_client import Grammar, GuideError, Json, MaskClient, Regex, TokenRejected
from gen_client.matcher import tokens_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, wait_until
from harness.workload import mask_rows

EOS = 256
UNIQUE = Json({"type": "array", "uniqueItems": True, "items": {"type": "string"}})


@pytest.fixture(params=["embedded", "grpc"])
def client(request):
    target = request.getfixturevalue("service_target") if request.param == "grpc" else None
    with MaskClient(byte_vocabulary(), target=target) as client:
        yield client


def test_a_limit_holds_from_where_it_is_set(client):
    matcher = client.compile(Regex("a+bc")).matcher()
    matcher.advance(ord("a"))
    with pytest.raises(GuideError, match="takes 3 tokens") as refusal:
        matcher.limit(2)
    assert refusal.value.tokens_needed == 3
    fork = matcher.fork()
    matcher.limit(4)
    matcher.advance(ord("a"))
    fork.advance(ord("a"))
    assert matcher.allowed_tokens() == [ord("b")] and fork.allowed_tokens() == list(b"ab")
    matcher.rollback(1)
    matcher.advance(ord("a"))
    assert matcher.budget_binds
    matcher.limit(None)
    assert matcher.allowed_tokens() == list(b"ab")


@pytest.mark.parametrize(
    ("make_guide", "field", "value"),
    [
        (lambda: Grammar('lines ::= "a"'), "suggested_start", "lines"),
        (lambda: Grammar("start: <|nothing|>"), "token_name", "<|nothing|>"),
        (lambda: Json({"swagger": "2.0", "definitions": {"Pet": {}}}), "suggested_ref", "#/definitions/Pet"),
    ],
)
def test_a_refusal_says_in_a_field_what_would_mend_it(client, make_guide, field, value):
    with pytest.raises(GuideError) as refusal:
        client.compile(make_guide())
    assert getattr(refusal.value, field) == value


def test_stop_tokens_are_allowed_exactly_where_eos_is(client):
    compiled = client.compile(Regex("[a!]{2,3}"))
    matcher = compiled.matcher(stop_token_ids=[ord("!"), 7, EOS])
    assert matcher.allowed_tokens() == [ord("a")] and matcher.mask_id != compiled.matcher().mask_id
    with pytest.raises(TokenRejected):
        matcher.advance(ord("!"))
    masks = mask_rows(client, 5)
    assert matcher.fill_draft_masks(b"aa!a", masks) == 3
    assert [tokens_in(mask) for mask in masks[2:4]] == [[7, *b"!a", EOS], [7, ord("!"), EOS]]
    for token in b"aa!":
        matcher.advance(token)
    assert matcher.is_finished and matcher.fork().last_tokens(2) == list(b"a!")
    with pytest.raises(GuideError, match="only with one of stop_token_ids"):
        client.compile(Regex("!a")).matcher(stop_token_ids=[ord("!")]).allowed_tokens()
    with pytest.raises(GuideError, match="not among"):
        compiled.matcher(stop_token_ids=[999])


@pytest.mark.parametrize("starts", [None, [0, 4, 8, 12]])
def test_drafts_free_rows_and_a_row_that_fails(client, starts):
    counted, needy = client.compile(Regex("[ab]{99}c")), client.compile(Regex("!"))
    rows = [counted.matcher("a" * 97), None, needy.matcher(stop_token_ids=b"!"), counted.matcher()]
    batch, out = client.batch(), mask_rows(client, 16)
    batch.submit(rows, [b"abc", [5], [], [ord("a"), -1, ord("a")]])
    with pytest.raises(GuideError, match="stop_token_ids"):
        batch.collect(out, starts)
    accepted, errors = batch.collect(out, starts, raise_errors=False)
    assert accepted == [3, 1, 0, 1] and list(errors) == [2]
    lines = [0, 1, 2, 3, 8, 12, 13, 14, 15] if starts else [0, 1, 2, 3, 6, 7, 8, 9, 10]
    either = list(b"ab")
    assert [tokens_in(mask) for mask in out[lines]] == [
        either,
        either,
        [ord("c")],
        [EOS],
        [EOS],
        either,
        either,
        [EOS],
        [EOS],
    ]
    assert (out[4:6] == -1).all() and rows[0].token_count == 0


def test_collect_writes_the_present_masks_whatever_came_since_submit(client):
    rows, other = (
        [client.compile(Regex("[0-9][a-c]x{40}[yz]")).matcher(), None],
        client.compile(Regex("!abc")).matcher(),
    )
    for submitted in (rows[:1], rows):
        batch, out = client.batch(), np.full((2, 9), -1, np.int32)
        batch.submit(submitted)
        batch.wait()
        batch.prepare_forced([other])
        batch.collect(out)
        assert bytes(tokens_in(out[0])) == b"0123456789"
        rows[0].advance(ord("1"))
        batch.collect(out)
        assert bytes(tokens_in(out[0])) == b"abc"
        rows[0].rollback(1)


def test_collect_after_a_refused_submit_is_refused_too(client):
    batch = client.batch()
    batch.submit([client.compile(Regex("a")).matcher()])
    for call, argument in ((batch.submit, [object()]), (batch.collect, mask_rows(client, 1))):
        with pytest.raises(ValueError, match="its own client"):
            call(argument)


@pytest.mark.parametrize("count", [2, 20])
def test_a_row_that_runs_ahead_with_a_wrong_token_fails_alone_until_the_next_submit(client, count):
    rows = [client.compile(Regex("ab")).matcher() for _ in range(count)]
    batch, out = client.batch(), mask_rows(client, count)
    batch.submit(rows)
    batch.collect(out)
    batch.run_ahead([ord("x")] + [ord("a")] * (count - 1))
    assert list(batch.wait()) == [0]
    assert isinstance(batch.collect(out, raise_errors=False).errors[0], TokenRejected)
    assert list(map(tokens_in, out)) == [[EOS]] + [[ord("b")]] * (count - 1)
    batch.submit(rows)
    assert not batch.collect(out).errors and tokens_in(out[0]) == [ord("a")]


def test_a_batch_with_drafts_is_one_message_and_a_new_guide_needs_no_other():
    with PatientService(stream_seconds=3600) as service, MaskClient(byte_vocabulary(), target=service.target) as client:
        rows = [client.compile(Json({"type": "string", "maxLength": size})).matcher() for size in range(5, 9)]
        before = service.metric("maskwire_request_seconds_count", method="Step")
        assert all(row.allowed_tokens() == [ord('"')] for row in rows)
        batch = client.batch()
        batch.submit(rows, [b'"abc'] * 4)
        assert batch.collect(mask_rows(client, 20)).accepted == [4] * 4
        assert service.metric("maskwire_request_seconds_count", method="Step") == before + 1


def test_a_client_goes_on_embedded_and_comes_back():
    text = '["' + '", "'.join(f"item {number}" for number in range(60)) + '", "item 5'
    expected = MaskClient(byte_vocabulary()).compile(UNIQUE).matcher()
    with (
        PatientService() as service,
        MaskClient(byte_vocabulary(), target=service.target, fallback="embedded", timeout_seconds=0.2) as client,
    ):
        matcher, batch, out = client.compile(UNIQUE).matcher(), client.batch(), mask_rows(client, 1)
        for at, byte in enumerate(text.encode()):
            if at == 500:
                service.kill()
            if at == 550:
                assert client.compile(Regex("[xy]z")).matcher().allowed_tokens() == list(b"xy")
                with pytest.raises(GuideError):
                    client.compile(Regex("("))
                service.start()
                wait_until(lambda: not client._transport._fallback.is_active)
                before = service.metric("maskwire_rows_total")
            for each in (matcher, expected):
                each.advance(byte)
            batch.submit([matcher])
            batch.collect(out)
            assert tokens_in(out[0]) == expected.allowed_tokens() and matcher.mask_id == expected.mask_id
        assert service.metric("maskwire_rows_total") > before + 20


@pytest.mark.parametrize("kind", ["float32", "float64", "torch.float32", "torch.bfloat16"])
@pytest.mark.parametrize("is_strided", [False, True])
def test_masks_apply_in_place(kind, is_strided):
    from gen_client import apply_masks

    logits = np.arange(1, 281, dtype=np.float32).reshape(2, 140) / 4
    logits[1] = -np.inf
    if kind.startswith("torch."):
        torch = pytest.importorskip("torch")
        logits = torch.from_numpy(logits).to(getattr(torch, kind.removeprefix("torch.")))
    else:
        logits = logits.astype(kind)
    logits = logits[:, :70] if is_strided else logits
    assert apply_masks(logits, np.array([[0b101, 1], [0b10, 0]], np.int32)) is logits
    kept = [{token: value for token, value in enumerate(row) if value != -np.inf} for row in logits.tolist()]
    assert kept == [{0: 0.25, 2: 0.75, 32: 8.25}, {1: 0}]
