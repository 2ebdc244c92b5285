import itertools
import json
import random
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from compiler.texts import CLIENT, accepted, accepts, random_text
from gen_client import Concat, GuideError, GuideTooLarge, Json, MaskClient, Quote
from harness.walks import walk
from harness.workload import WORDS
from mask_service.automata import Automaton
from mask_service.automata.quotes import quotes_of, runs_of
from mask_service.limits import MIB, Limits


def brute_force(source, unit):
    """For sources of letters, full stops, spaces and newlines."""

    def is_inside(at):
        pair = source[at - 1 : at + 1] if 0 < at < len(source) else ""
        return {"word": pair.isalpha(), "line": pair and "\n" not in pair, "character": False}[unit]

    blanks = {"word": " \n", "line": "\n", "character": ""}[unit]
    return {
        source[start:end]
        for start, end in itertools.combinations(range(len(source) + 1), 2)
        if not (is_inside(start) or is_inside(end) or source[start] in blanks or source[end - 1] in blanks)
    }


@pytest.mark.parametrize("unit", ["word", "character", "line"])
def test_the_automaton_is_that_of_every_run(unit):
    rng = random.Random(unit)
    for _ in range(300):
        source = "a" + "".join(rng.choices("aabé. \n", k=rng.randrange(30)))
        assert quotes_of(source, unit, Limits()).sure.automaton == Automaton.from_words(brute_force(source, unit))


def test_runs_of_any_chunks():
    rng = random.Random(0)
    for _ in range(300):
        chunks = rng.choices(["a", "ab", "b", "ba", "aa", ""], k=rng.randrange(12))
        spans = itertools.pairwise(itertools.accumulate(map(len, chunks), initial=0))
        runs = {"".join(chunks[a:b]) for a, b in itertools.combinations(range(len(chunks) + 1), 2)} - {""}
        assert runs_of("".join(chunks), spans, Limits()) == Automaton.from_words(runs)


def test_what_a_word_is():
    guide = Quote("I can't pay 1,250.50 (net) in Paris. 東京都")
    assert all(accepts(guide, text) for text in ("can't", "1,250.50", "(net", "Paris", "Paris.", "東京"))
    assert not any(accepts(guide, text) for text in ("", "can", "250", " pay", "pay ", "Par", "I pay"))


def test_what_cannot_be_seen_is_no_quote():
    source = "\ufeffOne two\r\n\u200bthree\x00 \u200e"
    assert all(accepts(Quote(source), text) for text in ("One", "three", "two\r\n\u200bthree"))
    assert not any(accepts(Quote(source), text) for text in ("\ufeff", "\u200b", "\x00", "\u200e"))
    assert accepts(Quote(source, unit="line"), "One two")


def test_fields_quote_through_escapes_and_share_their_source():
    source = 'She said "no"\nand left C:\\ for é.'

    class Found(BaseModel):
        long: Annotated[str, Quote(source), Field(min_length=9)]
        maybe: Annotated[str | None, Quote(source)]
        many: list[Annotated[str, Quote(source)]]

    guide, rng = Json(Found), random.Random(0)
    assert guide.text.count("She said") == 1
    assert accepts(guide, json.dumps({"long": 'said "no"\nand', "maybe": None, "many": ["é"]}))
    assert not accepts(guide, json.dumps({"long": "She said yes", "maybe": None, "many": []}))
    found = [guide.parse(text) for _ in range(30) if (text := random_text(CLIENT.compile(guide), rng, 2000))]
    assert len(found) > 20
    assert all(text and text in source for one in found for text in (one.long, one.maybe or "She", *one.many))


def test_the_keyword_combines_with_others():
    quote = {"x-quote": {"source": "red fox 12"}}
    values = ["red", "red fox", "12", "re", "cat", 5]
    assert accepted(quote, values) == ["red", "red fox", "12", 5]
    assert accepted({"not": quote}, values) == ["re", "cat"]
    assert accepted({**quote, "type": "string", "pattern": "^[a-z]+$"}, values) == ["red"]
    assert accepted({**quote, "enum": ["cat", "12"]}, values) == ["12"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Quote(""), "must not be empty"),
        (lambda: Quote(" \n"), "no word"),
        (lambda: Quote("a", unit="page"), "unit must be"),
        (lambda: Json(Annotated[list[str], Quote("a")]), "annotates a str"),
        (lambda: Json({"x-quote": {"source": "a", "units": "line"}}), "#/x-quote"),
        (lambda: Json({"x-quote": {"source": "\ud800"}}), "surrogate"),
    ],
)
def test_errors(make, reason):
    with pytest.raises(GuideError, match=reason):
        CLIENT.compile(make())


def test_the_largest_source_fits_the_default_limits():
    rng = random.Random(0)
    source = " ".join(rng.choices(WORDS, k=MIB // 3))[:MIB]
    with pytest.raises(GuideTooLarge, match="max_quote_bytes"):
        CLIENT.compile(Quote(source + "a"))
    compiled = CLIENT.compile(Json(tuple[(Annotated[str, Quote(source), Field(min_length=5, max_length=200)],) * 5]))
    tokens = walk(compiled.matcher(max_tokens=150), rng.choice)
    assert all(text in source for text in json.loads(bytes(tokens[:-1])))


def test_over_grpc(smol_tokenizer, service_target):
    source, rng = "The cat sat on the mat. It slept.", random.Random(0)
    with MaskClient(smol_tokenizer, target=service_target) as client:
        for guide in (Concat('"', Quote(source), '"'), Json({"type": "string", "x-quote": {"source": source}})):
            tokens = walk(client.compile(guide).matcher(), rng.choice)
            assert json.loads(smol_tokenizer.decode(tokens[:-1])) in brute_force(source, "word")
