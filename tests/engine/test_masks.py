"""Whole masks against the oracle's, with the default cache and with one that keeps nothing."""

from random import Random

import pytest

from automata.sampling import texts
from engine import samples
from engine.comparing import compare_walks, satisfiable
from gen_client import AnyOf, Choice, Concat, Json, MaskClient, Regex, Repeat, Text
from support.fuzzing import cases

TEXT_VOCABULARIES, JSON_VOCABULARIES = samples.text_vocabularies(), samples.json_vocabularies()


def both_caches(vocabulary):
    return [MaskClient(vocabulary), MaskClient(vocabulary, max_cache_bytes=0)]


@pytest.fixture(scope="module", params=JSON_VOCABULARIES)
def json_clients(request):
    return both_caches(JSON_VOCABULARIES[request.param])


@pytest.fixture(scope="module", params=["", '","'])
def dense_clients(request):
    return both_caches(samples.dense_vocabulary(request.param))


@pytest.mark.parametrize("name", TEXT_VOCABULARIES)
def test_random_guides(name):
    clients, compared = both_caches(TEXT_VOCABULARIES[name]), 0
    for random in cases(100):
        if satisfiable(guide := samples.random_guide(random)):
            compared += compare_walks(clients, guide, random, 2, 8)
    assert compared > 500


@pytest.mark.parametrize("name", samples.SCHEMAS)
def test_schemas(json_clients, name):
    # Only this pair has no mask to compare, as the vocabulary cannot spell the schema.
    is_refused = name == "escapes only" and json_clients[0].vocabulary is JSON_VOCABULARIES["no escapes"]
    for random in cases(1):
        for guide in samples.json_guides(name):
            assert (compare_walks(json_clients, guide, random, 2, 20) == 0) == is_refused, guide


def test_nested_schemas(json_clients):
    compared = 0
    for random in cases(15):
        guide = Json(samples.random_schema(random), whitespace="", order=random.choice(["required", "schema", "any"]))
        compared += compare_walks(json_clients, guide, random, 1, 25)
    assert compared > 50


@pytest.mark.parametrize("name", samples.STRING_SCHEMAS)
def test_masks_that_share_a_bitset(dense_clients, name):
    for random in cases(1):
        assert compare_walks(dense_clients, Json(samples.SCHEMAS[name], whitespace=""), random, 2, 6)


def test_a_mask_of_thousands_of_words():
    words = texts("abcd", 6)[1:]
    matcher = MaskClient(samples.vocabulary([*words, "e"])).compile(Choice(words)).matcher()
    assert matcher.allowed_tokens() == list(range(1, len(words) + 1))


def test_patterns_that_take_whole_kinds_of_character():
    clients = both_caches(samples.vocabulary_of_kinds())
    atoms = [".", ".", r"\S", "[a-z]", "[A-Za-z0-9 ]", "[^a]", "[^é]", r"[^\u2028]", "[ -~]", r"[^\x00-\x7f]", "z"]
    for random in cases(100):
        pattern = "".join(random.choice(atoms) + random.choice(["*", "+", "", "{2}", "{0,3}"]) for _ in range(3))
        as_json = Concat(Json({"type": "string", "pattern": f"^{pattern}$"}), Regex("a?"))
        guide = random.choice([Regex(pattern), Concat(Regex(pattern), Regex("[ .]+a?")), as_json])
        assert compare_walks(clients, guide, random, 1, 3)


def test_json_among_other_parts(json_clients):
    number, strings = Json({"type": "integer"}), Json(samples.SCHEMAS["unique strings"])
    for guide in (
        Concat(Text(until='"a'), AnyOf(number, strings), Regex("[0-2a]*")),
        Repeat(number, max=3),
        Repeat(AnyOf(strings, Json({"type": "string"})), separator=",", endless=True),
    ):
        assert compare_walks(json_clients, guide, Random(0), 2, 15)
