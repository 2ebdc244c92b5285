"""Whatever the masks allow has a reading, in which each part has a text that it allows on its own."""

import contextlib
import itertools
import re
from random import Random

import pytest

from engine import samples
from gen_client import (
    AnyOf,
    Choice,
    Concat,
    Generation,
    GuideError,
    InvalidOutput,
    Json,
    MaskClient,
    Regex,
    Repeat,
    Tag,
    Tagged,
    Text,
    TokenRejected,
)
from gen_client.results.parts import PartReader
from gen_client.results.values import ValueParser
from gen_client.tokens.text import TokenText
from gen_client.tokens.vocabulary import Vocabulary, byte_vocabulary
from harness.walks import walk
from support.fuzzing import cases

VOCABULARIES = samples.text_vocabularies()
BYTES = MaskClient(byte_vocabulary())


def tokens_of(vocabulary, token_ids, continues=False):
    tokens = TokenText(vocabulary, continues=continues)
    for token_id in token_ids:
        tokens.append(token_id)
    return tokens


def is_complete(compiled, text):
    try:
        return compiled.matcher(prefix=text).is_complete
    except TokenRejected:
        return False


def composed(random, depth=2):
    def part():
        return composed(random, depth - 1)

    if not depth:
        leaves = [Json(int), Json(list[bool], whitespace=""), Json({}), Choice(["", "a", "ab"]), Regex("a*"), Text()]
        return random.choice([*leaves, Text("b", 2), Text(max_tokens=1), Regex(r"\s?"), "a", ""])
    return random.choice(
        [
            lambda: Concat(part(), part(), part()),
            lambda: AnyOf(part(), part()),
            lambda: Repeat(part(), separator=random.choice(["", ",", part()]), min=random.randrange(3), max=3),
            lambda: Repeat(part(), separator=random.choice([",", part()]), endless=True),
            lambda: Tagged(Tag("a", part(), "b"), Tag("[", part())),
        ]
    )()


def check_match(match, text):
    piece = text[match.start : match.end]
    if isinstance(match.part, str):
        assert piece == match.part
    elif isinstance(match.part, Regex):
        assert re.fullmatch(match.part.pattern, piece)
    else:
        assert BYTES.compile(match.part).matcher(prefix=piece).is_complete
    if match.children and isinstance(match.part, Concat | AnyOf | Tag):
        assert "".join(text[child.start : child.end] for child in match.children) == piece


def check_walks(client, guide, random):
    """Returns how many walks finished."""
    try:
        compiled = client.compile(guide)
    except GuideError:
        return 0
    finished, eos_ids = 0, client.vocabulary.eos_ids
    for steps in (1, 4, 12, 30):
        matcher = compiled.matcher()
        token_ids = walk(matcher, random.choice, steps)
        is_cut = not matcher.is_finished
        tokens = tokens_of(client.vocabulary, [token_id for token_id in token_ids if token_id not in eos_ids])
        text, reason = tokens.final_text, "length" if is_cut else "complete"
        result = Generation(text, token_ids, [0.0] * steps, reason, matcher.is_complete, tokens, guide, "", is_cut)
        match = PartReader(guide).read(tokens, len(tokens.data), is_cut=is_cut)
        assert match is not None, (guide, text)
        for inner in match.walk():
            if not inner.is_open:
                check_match(inner, text)
        ValueParser(text).so_far(match)
        with contextlib.suppress(*[InvalidOutput] * is_cut):
            value, spans = result.value, result.fields.values()
            assert (
                is_cut or not isinstance(value, str) or any(value in span.text or "\\" in span.text for span in spans)
            )
        finished += not is_cut
    return finished


@pytest.mark.parametrize("name", VOCABULARIES)
def test_text_guides_under_special_tokens_and_a_dropped_space(name):
    client = MaskClient(VOCABULARIES[name])
    assert sum(check_walks(client, samples.random_guide(random), random) for random in cases(100)) > 50


def test_guides_with_json_and_guides_as_separators():
    pieces = [*'ab ,[]{}":01', "true", "1,", "]a", "ab", '":', "b["]
    client = MaskClient(Vocabulary([*map(str.encode, pieces), b""], frozenset(), (len(pieces),)))
    assert sum(check_walks(client, composed(random), random) for random in cases(200)) > 100


@pytest.mark.parametrize("separator", [Regex("b*"), Regex("b|,"), Choice(["", ","])], ids=repr)
@pytest.mark.parametrize("part", ["a", "a?", "ab?"])
@pytest.mark.parametrize(("least", "most"), [(0, 0), (0, 1), (0, None), (2, 3)])
def test_a_guide_as_separator_matches_what_re_does(separator, part, least, most):
    between = getattr(separator, "pattern", ",?")
    pattern = (
        f"(?:{part}(?:(?:{between}){part}){{{max(least - 1, 0)},{most - 1 if most else ''}}})" if most != 0 else "()"
    )
    compiled = BYTES.compile(Repeat(Regex(part), separator=separator, min=least, max=most))
    for text in ("".join(letters) for size in range(6) for letters in itertools.product("ab,", repeat=size)):
        assert is_complete(compiled, text) == bool(re.fullmatch(pattern + "?" * (not least), text))


@pytest.mark.parametrize(("pieces", "label"), [([b"<e>"], 1), ([b"<", b"e", b">"], 0)])
def test_a_special_token_is_read_only_in_a_literal(pieces, label):
    vocabulary = Vocabulary([b"<e>", b"<", b"e", b">", b""], frozenset({0, 4}), (4,))
    tokens = tokens_of(vocabulary, map(vocabulary.tokens.index, pieces))
    assert PartReader(AnyOf(Text(), "<e>")).read(tokens, 3, is_cut=False).children[0].label == label


def test_only_an_ordinary_first_token_loses_its_space():
    vocabulary = Vocabulary([b" a", b" a", b""], frozenset({0, 2}), (2,), drops_first_space=True)
    for token_id in (0, 1):
        tokens = tokens_of(vocabulary, [token_id])
        assert PartReader(AnyOf(" a", "a")).read(tokens, len(tokens.data), is_cut=False).children[0].label == token_id


@pytest.mark.parametrize(("prefix", "rest", "label"), [("", b"123", 1), ("12", b"3", 0), ("", b"12", 0)])
def test_a_token_limit_counts_tokens_and_not_the_prefix(prefix, rest, label):
    reader = PartReader(AnyOf(Text(max_tokens=2), Json(int)), prefix)
    assert reader.read(tokens_of(byte_vocabulary(), rest), len(rest), is_cut=False).children[0].label == label


@pytest.mark.parametrize("seed", range(4))
def test_counts_after_free_text_are_read_as_re_reads_them(seed):
    random = Random(seed)
    for _ in range(30):
        least, more = random.choice([1, 1, 3, 6]), random.choice([0, 2, 5, 9])
        first, second = f"[ab]{{{least},{least + more}}}", random.choice(["!", "b[a!]{0,7}", "[a!]{2,6}", "[ab!]{4,}"])
        counted = random.choice([Regex(first), Repeat(Regex("[ab]"), min=least, max=least + more)])
        reader = PartReader(Concat(Text(), counted, Regex(second)))
        text = "".join(random.choices("ab!", [8, 3, 1], k=40))
        tokens = tokens_of(BYTES.vocabulary, list(text.encode()))
        for size in random.sample(range(len(text) + 1), 20):
            match = reader.read(tokens, size, is_cut=False)
            expected = re.fullmatch(f"(.*?)({first})({second})", text[:size])
            assert (match and [(part.start, part.end) for part in match.children]) == (
                expected and list(expected.regs[1:])
            ), (first, second, text[:size])
