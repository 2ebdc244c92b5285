"""What the masks let through, against definitions that know nothing of programs."""

import re

import interegular
import pytest

from automata.sampling import random_regex, texts
from engine import samples
from engine.comparing import satisfiable
from engine.definitions import matches
from gen_client import (
    AnyOf,
    Choice,
    Concat,
    Fsm,
    GuideError,
    Json,
    MaskClient,
    Regex,
    Repeat,
    Tag,
    Tagged,
    Text,
    TokenRejected,
)
from support.fuzzing import cases

LETTERS = "abé"
TEXTS = texts(LETTERS, 5)


@pytest.fixture(scope="module")
def client():
    return MaskClient(samples.vocabulary(LETTERS))


def generated(client, guide, most=5):
    """Every text of up to `most` tokens that the masks let through to EOS."""
    tokens, eos = client.vocabulary.tokens, client.vocabulary.eos_ids[0]

    def below(matcher, text):
        allowed = matcher.allowed_tokens()
        assert allowed, f"{guide} is stuck after {text}"
        for token in allowed:
            if token == eos:
                yield text.decode()
            elif matcher.token_count < most:
                matcher.advance(token)
                yield from below(matcher, text + tokens[token])
                matcher.rollback(1)

    try:
        compiled = client.compile(guide)
    except GuideError as error:
        assert re.search("cannot spell|no text satisfies", error.reason), guide
        return set()
    return set(below(compiled.matcher(), b""))


def test_regexes_match_what_re_matches(client):
    atoms, assertions = [*LETTERS, ".", r"\w", "[^a]", "(?i:É)", "(?a:\\W)"], ["^", "$", r"\b", "(?=", "(?!"]
    counts = ("*", "+", "?", "{2}", "{0,2}", "{2,4}", "{3,}", "{0,40}", "{2,300}")
    for random in cases(300):
        pattern = random_regex(random, atoms, assertions if random.random() < 0.3 else (), counts, depth=2)
        assert generated(client, Regex(pattern)) == set(filter(re.compile(pattern).fullmatch, TEXTS)), pattern


@pytest.mark.parametrize("pattern", ["(a|bé){3,400}b?", "(éb?){2,100}a", "(é+b){50}", "((éb?){40})*a?", "[bé]{99,300}"])
def test_large_counts_are_exact_at_their_bounds(client, pattern):
    compiled, expected = client.compile(Regex(pattern)), re.compile(pattern)
    texts = [unit * count + tail for unit in ("éb", "bé") for count in range(403) for tail in ("", "a", "b")]

    def is_complete(text):
        try:
            return compiled.matcher(text).is_complete
        except TokenRejected:
            return False

    assert list(filter(is_complete, texts)) == list(filter(expected.fullmatch, texts)) != []


def test_fsms_match_what_interegular_matches(client):
    for random in cases(60):
        fsm = interegular.parse_pattern(random_regex(random, [*LETTERS, ".", "[^a]"], depth=2)).to_fsm()
        assert generated(client, Fsm(fsm)) == set(filter(fsm.accepts, TEXTS))


def test_random_guides_match_their_definitions(client):
    compared = 0
    for random in cases(150):
        guide = samples.random_guide(random, letters=(*LETTERS, "a", "b"))
        if satisfiable(guide):
            assert generated(client, guide, 4) == {t for t in TEXTS if len(t) < 5 and matches(guide, t)}, guide
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "guide",
    [
        Concat(Text(until="aa"), "b"),
        Concat(Text(until="aba"), Regex("b?a?")),
        Concat(Text(until="aab", max_tokens=2), Text()),
        Concat(Text(until="ab", excluding=["ba", "é"]), Choice(["", "b"])),
        Repeat(Text(until="aa", max_tokens=1), max=2),
        Repeat(Regex("a?"), min=3, max=4),
        Repeat(Regex("a?"), separator="b", min=3, max=4),
        Repeat(Repeat(Choice(["", "a"]), separator="b", min=0, max=2), min=2, max=2),
        Repeat(Concat(Regex("a*"), "", AnyOf("", "b")), max=2),
        Concat("a", Repeat("b", min=0, max=0)),
        Tagged(Tag("aa", "b")),
        Tagged(Tag("ab", "é"), Tag("b", "a")),
        Tagged(Tag("a", Regex("b*"), "é"), Tag("ab", "a"), Tag("a", "a")),
        Tagged(Tag("aba", ""), Tag("b", "é")),
    ],
    ids=str,
)
def test_overlapping_triggers_and_empty_parts(client, guide):
    assert generated(client, guide) == {text for text in TEXTS if matches(guide, text)} != set()


def test_text_counts_tokens_and_not_characters():
    client = MaskClient(samples.vocabulary(["a", "b", "aa", "ab"]))
    assert generated(client, Text(until="b", max_tokens=2), 9) == {"a" * count + "b" for count in range(5)}


def test_text_finishes_a_character_past_its_last_token():
    client = MaskClient(samples.vocabulary([".", b"\xc3", *samples.CONTINUATIONS]))
    assert generated(client, Text(until=".", max_tokens=1)) == {".", *(chr(code) + "." for code in range(0xC0, 0x100))}


@pytest.mark.parametrize(
    ("guide", "before", "is_allowed"),
    [
        (Concat("<t>"), "", True),
        (Concat("a<t>a"), "a", True),
        (Concat("a<t>a"), "", False),
        (Concat("<", "t>"), "", False),
        (Regex("<t>"), "", False),
        (Choice(["<t>"]), "", False),
        (Json({"type": "string"}), '"', False),
        (Text(), "a", False),
        (Text(until="<t>"), "a<", True),
        (Text(until="a<t>"), "aa", True),
        (Text(until="a<t>"), "t", False),
        (Repeat("a", separator="<t>"), "a", True),
        (Tagged(Tag("<t>", "a")), "t", True),
        (Tagged(Tag("a", Text(), "<t>")), "t", False),
        (Tagged(Tag("a", Text(), "<t>")), "at", True),
    ],
    ids=str,
)
def test_a_special_token_lies_inside_one_literal(guide, before, is_allowed):
    client = MaskClient(samples.vocabulary('a<t>"', ["<t>"]))
    compiled, special = client.compile(guide), client.vocabulary.tokens.index(b"<t>")
    matcher = compiled.matcher(before)
    assert (special in matcher.allowed_tokens()) == is_allowed
    if is_allowed:
        matcher.advance(special)
        assert set() < set(matcher.allowed_tokens()) <= set(compiled.matcher(before + "<t>").allowed_tokens())


@pytest.mark.parametrize("guide", [Repeat("a", separator="\n", endless=True), Repeat("\n", min=0, endless=True)])
def test_an_endless_repeat_that_cannot_go_on_is_refused(client, guide):
    with pytest.raises(GuideError, match="cannot spell"):
        client.compile(guide)
