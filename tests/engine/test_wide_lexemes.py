"""Masks that are settled by slices, against reading each token by itself, and against the `regex` library."""

import contextlib

import pytest
import regex

from engine import samples
from engine.native import work_of_steps
from engine.random_guides import CLASSES, COMMENTS, LITERALS, language_with_comments, random_pattern
from gen_client import Concat, Grammar, GuideError, Json, MaskClient, Regex, TokenRejected, Vocabulary
from harness.walks import walk
from mask_service import _engine
from support.fuzzing import cases


def taken_one_by_one(matcher, count):
    taken = []
    for token in range(count):
        with contextlib.suppress(TokenRejected):
            matcher.fork().advance(token)
            taken.append(token)
    return taken


def compare_along_a_walk(matcher, vocabulary, guide, random, steps, longest_token=99):
    def choose(allowed):
        assert allowed == taken_one_by_one(matcher, len(vocabulary.tokens)), (guide, matcher.last_tokens(9))
        return random.choice([token for token in allowed if len(vocabulary.tokens[token]) <= longest_token] or allowed)

    return len(walk(matcher, choose, steps))


@pytest.mark.parametrize(
    "pattern",
    [
        r"^([^,\n]{1,25},){1,3}\n$",
        r"^(\S{2,60} ){2,4}a$",
        r"^([a-zé]{1,8}[ .]){1,30}$",
        r"^([ab]{2}[mz]){9}$",
        r"^([^a]|a[^b]|ab[^m]){1,100}abm$",
        r'^([^"\\]|\\.){4,55}"$',
        r'^([^"\\]|\\.){1,34}(a|[ ,]z)?"$',
        r"^([a-z ]|éa|\.,){33,36}$",
        r"^(.{1,40}\n?){1,3}$",
        r"^(\w{0,9} ?|,,){2,35}$",
        r"ab+ ?[é中]",
        r"z[^a]{2}m|^é",
        r"^(?!.*(abm|zz,|é中))[^\n]*$",
    ],
)
def test_states_with_similar_indices(pattern):
    """Unrolled counts, runs of short items, and searches in which no text dies."""
    client = MaskClient(vocabulary := samples.wordy_vocabulary())
    for random in cases(1):
        whole = pattern if pattern.endswith("$") else f"(?s:.*)({pattern})(?s:.*)"
        for guide in (Concat(Regex(whole), Regex("[, ]a?")), Json({"type": "string", "pattern": pattern})):
            matcher = client.compile(guide).matcher()
            assert compare_along_a_walk(matcher, vocabulary, guide, random, 14, longest_token=6)


def test_random_counted_runs():
    """Items of one character or a few, whose count a token may take to either bound."""
    client = MaskClient(vocabulary := samples.wordy_vocabulary())
    for random in cases(12):
        item = f"{random.choice(CLASSES)}|{random.choice(['éa', '[ ,][ab]', 'я.', '中[^a]m', 'A+z'])}"
        least = random.choice([0, 1, 2, 33])
        run = f"({item}){{{least},{random.choice([33, 36, 50, ''])}}}"
        guide = Concat(Regex(random.choice(LITERALS)), Regex(run), Regex(random_pattern(random)))
        matcher = client.compile(guide).matcher()
        assert compare_along_a_walk(matcher, vocabulary, guide, random, 6, longest_token=random.choice([9, 35]))


def test_a_long_token_that_starts_inside_a_character_meets_the_bound():
    tokens = [*samples.wordy_vocabulary().tokens[:-1], *(b"\xa9" + b"a" * size for size in range(1, 300))]
    client = MaskClient(Vocabulary([*tokens, b"</s>"], frozenset(), (len(tokens),)))
    matcher = client.compile(Concat(Regex("é"), Regex("[a-z]{1,100}"))).matcher()
    matcher.advance(tokens.index(b"\xc3"))
    assert matcher.allowed_tokens() == taken_one_by_one(matcher, len(tokens))


@pytest.mark.parametrize("drops_first_space", [False, True])
def test_random_patterns(drops_first_space):
    plain = samples.wordy_vocabulary()
    vocabulary = Vocabulary(plain.tokens, plain.special_ids, plain.eos_ids, drops_first_space)
    client, compared = MaskClient(vocabulary), 0
    for random in cases(60):
        parts = [random_pattern(random) for _ in range(3)]
        as_json = Json({"type": "string", "pattern": f"^{parts[0]}$", "maxLength": random.choice([6, 34, 999])})
        guide = random.choice([Concat(*map(Regex, parts))] * 2 + [Regex("".join(parts)), Concat(as_json, Regex(",?"))])
        try:
            matcher = client.compile(guide).matcher()
        except GuideError:
            continue

        compared += compare_along_a_walk(matcher, vocabulary, guide, random, 3)
        with contextlib.suppress(GuideError):
            assert len(walk(client.compile(guide).matcher(max_tokens=9), random.choice)) <= 9
    assert compared > 120


@pytest.mark.parametrize(
    ("pattern", "prefix"),
    [(r"[a-zé]+( [a-zé]+){3,40}\.", "ab"), (r"([^,\n]{1,40},){2}\n", "x" * 33), (r"- ?[A-Z][^.\n]{10,99}\.", "-")],
)
def test_a_real_vocabulary(gpt2_tokenizer, pattern, prefix):
    client, compiled = MaskClient(gpt2_tokenizer), regex.compile(pattern)
    allowed, texts = set(client.compile(Regex(pattern)).matcher(prefix).allowed_tokens()), {}
    for token, data in enumerate(client.vocabulary.tokens):
        with contextlib.suppress(UnicodeDecodeError):
            texts[token] = data.decode()
    del texts[gpt2_tokenizer.eos_token_id]
    expected = {token for token, text in texts.items() if compiled.fullmatch(prefix + text, partial=True)}
    assert allowed & texts.keys() == expected and len(expected) > 10_000


@pytest.mark.parametrize("comment", COMMENTS[:3])
def test_tokens_that_only_a_comment_could_read_are_not_walked(tekken_tokenizer, comment):
    """Each letter of `café` could end a name and begin the next, and the token dies all the same."""
    matcher = MaskClient(tekken_tokenizer).compile(Grammar(language_with_comments(comment))).matcher()
    text = f"a {{\n b = 1\n {comment.split()[0][1:-1]} keep"
    assert max(work_of_steps(matcher, tekken_tokenizer.encode(text, add_special_tokens=False))) < 200_000
    assert not _engine.audit(matcher)


def test_json_in_a_grammar_leaves_the_rest_of_it_as_quick(gpt2_tokenizer):
    grammar = 'start: sum\nsum: atom ("+" atom)*\natom: /[a-z]+/ | "(" sum ")" | "@" value\nvalue: '
    tokens, work = gpt2_tokenizer.encode("(a+" * 60 + "b" + ")+c" * 60), []
    for value in ('"0"', '%json {"type": "object"}'):
        matcher = MaskClient(gpt2_tokenizer).compile(Grammar(grammar + value)).matcher()
        work.append(sum(work_of_steps(matcher, tokens)[30:]))
    assert work[1] < 1.2 * work[0]
