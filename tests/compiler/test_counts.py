"""Every form that a count may take has the same texts, and every front end reaches the same form."""

import itertools
import json
import re
import struct

import pytest

from automata.sampling import texts
from benchmarks import counts as written
from benchmarks.counts import ANY, BLANK, DIGIT, FILLED, LETTER, LOWER, UPPER, Times, maybe
from compiler.texts import CLIENT, accepted, accepts
from gen_client import Concat, Grammar, GuideError, GuideTooLarge, Json, MaskClient, Regex, Repeat, Vocabulary
from mask_service.compiler import compile_guide, counts, is_blank, program
from mask_service.limits import Limits
from support.fuzzing import cases

ALPHABET = "aB1 \n"
TEXTS = texts(ALPHABET, 5)
_LIMITS = itertools.count(50_000)


def random_shape(random, depth):
    def times(part):
        least = random.choice([0, 1, 1, 2, 3])
        return Times(part, least, random.choice([None, max(least, 1), least + 1, least + 2]))

    if depth == 0:
        leaf = random.choice([ANY, LETTER, LOWER, FILLED, UPPER, DIGIT, BLANK, " ", "\n"])
        return random.choice([leaf, maybe(leaf), times(leaf), times(leaf)])
    parts = [random_shape(random, random.randrange(depth)) for _ in range(random.randint(1, 3))]
    group = parts if len(parts) > 1 and random.random() < 0.2 else tuple(parts)
    return times(group) if random.random() < 0.8 else group


def generated(compiled, spell=str, before="", after=""):
    """The texts of up to five characters that the guide takes."""
    found, pending = set(), [("", compiled.matcher(before))]
    while pending:
        text, matcher = pending.pop()
        assert matcher.allowed_tokens(), text
        for character in [None, *ALPHABET] if len(text) < 5 else [None]:
            moved = matcher.fork()
            for byte in (after if character is None else spell(character)).encode():
                if byte not in moved.allowed_tokens():
                    break
                moved.advance(byte)
            else:
                if character is not None:
                    pending.append((text + character, moved))
                elif moved.is_complete:
                    found.add(text)
    return found


@pytest.mark.parametrize("form", ["as decided", "nothing is small", "greedy"])
def test_every_form_and_front_end_agrees_with_re(form, monkeypatch):
    if form != "as decided":
        monkeypatch.setattr(counts, "_SMALL", -1000)
    if form == "greedy":
        unrolled = counts.unrolled

        def only_exact(expression, limits):
            repetition = expression.repetition
            return unrolled(expression, limits) if repetition and repetition[1] == repetition[2] else None

        monkeypatch.setattr(counts, "unrolled", only_exact)
    # Limits of its own keep a client from the pieces that were remembered under another form.
    client = MaskClient(CLIENT.vocabulary, max_automaton_states=next(_LIMITS))
    for random in cases(40):
        shape = random_shape(random, 2)
        way = random.choice(list(written.WAYS))
        expected = set(filter(re.compile(written.as_regex(shape)).fullmatch, TEXTS))
        in_json = (lambda text: json.dumps(text)[1:-1], '"', '"') if way == "pattern" else ()
        assert generated(client.compile(written.WAYS[way](shape)), *in_json) == expected, (way, written.as_regex(shape))


def program_of(guide):
    return compile_guide(guide.message(), Limits())


def kinds_of_nodes(encoded):
    at = 8
    for _ in range(program.node_count(encoded)):
        kind, size = struct.unpack_from("<2I", encoded, at)
        at += 12 + size + 4 * struct.unpack_from("<I", encoded, at + 8 + size)[0]
        yield kind


@pytest.mark.parametrize("size", [(200, 1, 10), (200, 9, 200), (1000, 1, 500)])
@pytest.mark.parametrize("name", ["lines", "long lines", "bullets", "titles", "pairs", "rows"])
def test_the_front_ends_give_one_program(name, size):
    shape = written.shapes(*size)[name]
    programs = {way: program_of(write(shape)) for way, write in written.WAYS.items() if way != "pattern"}
    # A tag's lexemes differ in a flag, since they take special tokens.
    assert len(programs.pop("tag")) == len(programs["Regex"]) and len(set(programs.values())) == 1


@pytest.mark.parametrize("pattern", [r"(.{1,200}\n?){1,10}", r"(.{1,200}\n?){9,200}", r"\w{1,300} ?[a-z]{1,400}"])
def test_parts_that_run_together_are_one_lexeme(pattern):
    assert list(kinds_of_nodes(program_of(Regex(pattern)))) == [program.LEXEME]


@pytest.mark.parametrize(
    "pattern",
    [r"^A: .{1,5000}\nB: [a-z]{1,3000}$", "([a-z]+ ){1,2000}", "(a{0,900}b{0,900}){9,}|c", r"([a-z]+: .+\n?){2,9000}"],
)
def test_a_count_with_cheap_ends_is_not_unrolled(pattern):
    assert len(program_of(Regex(pattern))) < 2000


def test_lines_too_many_to_unroll_keep_their_bounds():
    compiled = CLIENT.compile(Regex(r"(.{1,2000}\n?){3,1000}"))
    lengths = [2, 3, 1000, 1001]
    assert [accepts(compiled, "a\n" * count) for count in lengths] == [False, True, True, False]
    assert accepts(compiled, "abc") and not accepts(compiled, "ab")
    assert accepts(compiled, "a\n" * 998 + "b" * 4000) and not accepts(compiled, "a\n" * 998 + "b" * 4001)


def test_an_exponential_automaton_is_taken_apart():
    for guide in (Regex("[ab]*a[ab]{20}"), Concat(Regex("[ab]*a"), Regex("[ab]{20}"))):
        assert accepts(guide, "bba" + "b" * 20) and not accepts(guide, "aab" + "a" * 20)
    assert accepted({"type": "string", "pattern": "a.{20}$"}, ["a" * 21, "ab" + "a" * 20]) == ["a" * 21]


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        ("^.{0,300}audit.{0,400}$", ['"' * 300 + "audit" + "é" * 400], ["x" * 301 + "audit", "audit" + "\\" * 401]),
        (r"^(- .{1,100}\n?){3,10}$", ["- a\n- b\n- c", "- a- b- c"], ["- a\n- b", "- a\n" * 11]),
        (r"^(\S{1,200}\s){2,900}$", ["a\tb "], ["a\x1cb ", "a\ufeffb ", "a" * 201 + " b "]),
        (r"^\W*(\w+\b\W*){10,200}$", ["a b, " * 100], ["a b " * 4, "a b " * 101, "aéb " * 10]),
        (r"^(\w|\W){1,900}-\S{1,900}$", ["é-é"], ["-"]),
        (r"\w{40,900}@\w{40,900}", [" " + "a" * 40 + "@" + "b" * 1000], ["é" * 40 + "@" + "b" * 40]),
    ],
)
def test_a_pattern_takes_what_a_regex_does(pattern, valid, invalid):
    string = {"type": "string", "pattern": pattern}
    nullable = {"anyOf": [{"allOf": [{"type": "string"}, string]}, {"type": "null"}]}
    for schema in (string, string | {"minLength": 1}, nullable):
        assert accepted(schema, valid + invalid) == valid


def test_many_small_counts_stay_one_lexeme():
    assert list(kinds_of_nodes(program_of(Regex("|".join(f"{n}-[a-f]{{1,30}}" for n in range(200)))))) == [
        program.LEXEME
    ]


def test_a_list_of_words_past_the_limit_is_words_but_never_an_unescaped_string():
    client = MaskClient(CLIENT.vocabulary, max_automaton_states=100)
    listed = "|".join(f'{n**9}"' for n in range(99))
    assert client.compile(Regex(listed)).matcher('512"').is_complete
    with pytest.raises(GuideTooLarge):
        client.compile(Json({"type": "string", "pattern": f"^({listed})$"}))


def test_a_literal_that_a_special_token_may_spell_is_not_fused():
    tokens = [*(bytes([byte]) for byte in range(256)), b"<|sep|>", b""]
    client = MaskClient(Vocabulary(tokens, frozenset({256, 257}), (257,)))
    assert 256 in client.compile(Repeat(Concat(Regex("[a-z]{1,9}"), "<|sep|>"), max=3)).matcher("ab").allowed_tokens()


@pytest.mark.parametrize(
    "guide",
    [
        lambda: Regex("(ab){3000000000}"),
        lambda: Regex("((ab){100000}){100000}"),
        lambda: Regex("(a|bc){3000000000,}"),
        lambda: Regex("((a{4000000000}){4000000000}){4000000000}"),
        lambda: Json({"type": "string", "pattern": "^(ab){3000000000}$"}),
        lambda: Repeat(Regex("ab"), min=2_000_000_000),
        lambda: Grammar('root ::= ("ab"{100000}){100000}'),
        lambda: Grammar('start: A\nA: ("ab"~100000)~100000\n%ignore " "'),
    ],
)
def test_a_huge_count_compiles_or_is_too_large(guide):
    try:
        assert CLIENT.compile(guide()).matcher("a").allowed_tokens()
    except GuideError as error:
        assert isinstance(error, GuideTooLarge)


def test_blank_regexes_are_told_whatever_their_counts():
    assert is_blank(r"( {1,9000}\n){2,9000}|\t*", Limits()) and not is_blank(r"( {1,9000}x?\n){2,9000}", Limits())
