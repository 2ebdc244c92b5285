"""Model-written cases for kinds of fault that users report against other engines."""

import json
from pathlib import Path

import numpy as np
import pytest

from compiler.texts import accepts
from gen_client import Json, MaskClient, Regex

CASES = [json.loads(line) for line in Path(__file__).with_name("reports.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def gpt2_client(gpt2_tokenizer):
    with MaskClient(gpt2_tokenizer) as client:
        yield client


def masks_allow(client, guide, text):
    matcher = client.compile(guide).matcher()
    mask = np.zeros((len(client.vocabulary.tokens) + 31) // 32, np.int32)
    for token in [*client.tokenizer.encode(text), client.tokenizer.eos_token_id]:
        matcher.fill_mask(mask)
        if not mask[token // 32] >> token % 32 & 1:
            return False
        matcher.advance(token)
    return True


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_reported_case(case, gpt2_client):
    given = case["guide"]
    guide = (
        Regex(given["regex"]) if "regex" in given else Json(given["json_schema"], whitespace=given.get("whitespace"))
    )
    texts = case["accept"] + case["reject"]
    assert [text for text in texts if accepts(guide, text)] == case["accept"]
    assert [text for text in texts if masks_allow(gpt2_client, guide, text)] == case["accept"]
