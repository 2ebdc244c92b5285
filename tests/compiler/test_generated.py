"""Generated schemas, judged both ways by `jsonschema`."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from compiler.random_schemas import random_schema, random_value
from compiler.texts import CLIENT, accepts, random_text
from gen_client import GuideError, Json

SCHEMAS_PER_SEED = 60


def is_unsatisfiable(error):
    return "no value satisfies" in error.reason or "allows none" in error.reason


def check_exact(seed):
    """Whether the schema was judged, and not refused as too large."""
    rng = random.Random(seed)
    schema = random_schema(rng, with_unique_items=False)
    judge = Draft202012Validator(schema)
    values = [random_value(rng) for _ in range(60)]
    try:
        compiled = CLIENT.compile(Json(schema, order="any", extra_keys=True))
    except GuideError as error:
        assert not is_unsatisfiable(error) or not any(map(judge.is_valid, values)), (seed, schema)
        return is_unsatisfiable(error)
    for value in values:
        assert accepts(compiled, json.dumps(value)) == judge.is_valid(value), (seed, schema, value)
    return True


def check_walks(seed):
    """How many walks were judged."""
    rng = random.Random(seed)
    schema = random_schema(rng, with_unique_items=True)
    judge = Draft202012Validator(schema)
    try:
        compiled = CLIENT.compile(
            Json(schema, order=rng.choice(["required", "schema", "any"]), extra_keys=rng.random() < 0.5)
        )
    except GuideError:
        return 0
    texts = [text for _ in range(6) if (text := random_text(compiled, rng)) is not None]
    for text in texts:
        assert judge.is_valid(json.loads(text)), (seed, schema, text)
    return len(texts)


@pytest.mark.parametrize("batch", range(8))
def test_a_guide_accepts_exactly_the_valid_values(batch):
    judged = sum(check_exact(batch * SCHEMAS_PER_SEED + index) for index in range(SCHEMAS_PER_SEED))
    assert judged >= SCHEMAS_PER_SEED * 0.9


@pytest.mark.parametrize("batch", range(8))
def test_random_walks_end_in_valid_values(batch):
    assert sum(check_walks(batch * SCHEMAS_PER_SEED + index) for index in range(SCHEMAS_PER_SEED)) > SCHEMAS_PER_SEED
