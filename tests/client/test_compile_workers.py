"""An embedded client that compiles in worker processes."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gen_client import GuideError, GuideTooLarge, Json, MaskClient, Regex
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.workload import multiplying_schema


def children():
    return set(psutil.Process().children())


def test_workers_give_the_same_masks_and_errors_and_end_with_the_client():
    before, guide = children(), Json({"enum": ["a", 1]})
    with MaskClient(byte_vocabulary(), compile_workers=1) as client:
        assert client.compile(guide).matcher().allowed_tokens() == list(b'"1')
        with pytest.raises(GuideError) as refusal:
            client.compile(Json({"items": {"type": "text"}}))
        assert refusal.value.pointer == "/items/type"
        (worker,) = children() - before
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE:
            pass
        assert client.compile(Regex("b")).matcher().allowed_tokens() == list(b"b")
    assert children() == before


@pytest.mark.parametrize(
    ("limit", "cause"), [("max_streams", "mask-service"), ("max_compile_seconds", "compile_workers")]
)
def test_a_limit_that_would_have_no_effect_is_refused(limit, cause):
    with pytest.raises(ValueError, match=f"{limit} .*{cause}"):
        MaskClient(byte_vocabulary(), **{limit: 1})


def test_a_heavy_guide_is_cut_off_and_keeps_no_other_waiting():
    options = {"compile_workers": 2, "max_compile_seconds": 0.5, "max_schema_steps": 10**9}
    with MaskClient(byte_vocabulary(), **options) as client, ThreadPoolExecutor() as threads:
        heavy = threads.submit(client.compile, multiplying_schema([f"key{number}" for number in range(40)]))
        for letter in "abc":
            client.compile(Regex(letter))
        assert not heavy.done()
        with pytest.raises(GuideTooLarge, match="max_compile_seconds"):
            heavy.result()
