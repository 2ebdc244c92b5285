"""`max_tokens`: the output always finishes, and the masks are the ordinary ones until that is at stake."""

import contextlib
import itertools
import json
import re
from random import Random

import pytest

from engine import samples
from engine.comparing import satisfiable
from gen_client import Choice, Grammar, GuideError, Json, MaskClient, Regex, Repeat, TokenRejected
from harness.walks import walk
from support.fuzzing import cases


@pytest.fixture(scope="module")
def client(connect):
    return connect(samples.json_vocabularies()["split characters"])


def least_budget(compiled, most=80):
    for budget in range(1, most):
        with contextlib.suppress(GuideError):
            compiled.matcher(max_tokens=budget)
            return budget
    return None


def longest_walk(compiled, budget, random):
    """Puts off EOS as long as the masks allow. Returns the text, and at how many steps the budget bound."""
    vocabulary, text, bound = compiled.client.vocabulary, b"", 0
    matcher, ordinary = compiled.matcher(max_tokens=budget), compiled.matcher()

    def choose(tokens):
        nonlocal text, bound
        where = f"{compiled.guide} within {budget}, after {text}"
        allowed, free = set(tokens), set(ordinary.allowed_tokens())
        assert allowed <= free and matcher.token_count < budget, where
        assert matcher.budget_binds == (allowed != free), where
        assert (vocabulary.eos_ids[0] in allowed) == ordinary.is_complete, where
        if allowed != free:
            bound += 1
            with pytest.raises(TokenRejected):
                matcher.advance(random.choice(sorted(free - allowed)))
        token = random.choice(sorted(allowed - set(vocabulary.eos_ids) or allowed))
        ordinary.advance(token)
        text += b"" if ordinary.is_finished else vocabulary.tokens[token]
        return token

    walk(matcher, choose)
    return text, bound


@pytest.mark.parametrize("name", samples.SCHEMAS)
def test_json_always_finishes(client, name):
    for random in cases(1):
        for guide in samples.json_guides(name):
            compiled = client.compile(guide)
            least = least_budget(compiled)
            for spare in (0, random.randint(1, 12)):
                json.loads(longest_walk(compiled, least + spare, random)[0])


@pytest.mark.parametrize("lead", ["", '","'])
def test_strings_finish_where_tokens_are_judged_in_groups(connect, lead):
    client = connect(samples.dense_vocabulary(lead))
    for random in cases(1):
        for name in [*samples.STRING_SCHEMAS, "unique short strings"]:
            compiled = client.compile(Json(samples.SCHEMAS[name], whitespace=""))
            json.loads(longest_walk(compiled, least_budget(compiled) + random.randrange(5), random)[0])


def fits_after(matcher, token, tokens_left):
    (fork := matcher.fork()).advance(token)
    with contextlib.suppress(GuideError):
        return fork.is_finished or fork.limit(tokens_left - 1) is None
    return False


OPEN = {"type": "object", "additionalProperties": {"type": "string"}}
GROUPED = {
    "bounded": {"type": "array", "items": {"type": "string", "minLength": 3, "maxLength": 9}, "minItems": 2},
    "unique": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    "one key due": OPEN | {"minProperties": 1},
    "two objects": {"anyOf": [OPEN | {"required": ["a"]}, OPEN | {"required": ["b1"]}]},
}


@pytest.mark.parametrize("name", GROUPED)
def test_a_mask_made_from_groups_holds_just_the_tokens_that_fit(name):
    guide = Json(GROUPED[name], whitespace="", order="any")
    expect_just_the_tokens_that_fit(MaskClient(samples.dense_vocabulary()).compile(guide))


@pytest.mark.parametrize(
    "pattern",
    [r'"([^"\\]|\\.){2,400}",', r"(\S+ +){3,300}\.", r"[^,]{1,500},é", r"(.{1,40}a){2}", r".{0,300}mz.{2,99}"],
)
def test_a_regexs_mask_holds_just_the_tokens_that_fit(pattern):
    expect_just_the_tokens_that_fit(MaskClient(samples.wordy_vocabulary()).compile(Regex(pattern)), 1)


def expect_just_the_tokens_that_fit(compiled, walks=3):
    bound = 0
    for random in cases(walks):
        budget = least_budget(compiled) + random.randint(3, 6)
        matcher, ordinary = compiled.matcher(max_tokens=budget), compiled.matcher()
        while not matcher.is_finished:
            left, allowed = budget - matcher.token_count, matcher.allowed_tokens()
            assert allowed == [token for token in ordinary.allowed_tokens() if fits_after(ordinary, token, left)]
            bound += matcher.budget_binds
            matcher.advance(token := random.choice(allowed))
            ordinary.advance(token)
    assert bound


def test_tokens_that_end_an_escape_count_towards_the_least_length():
    words = ["".join(letters) for size in (2, 3, 4, 5) for letters in itertools.product("abcn/", repeat=size)]
    client = MaskClient(samples.vocabulary([*(bytes([byte]) for byte in range(256)), *words]))
    compiled = client.compile(Json({"type": "string", "minLength": 2, "pattern": "^[^<>]*$"}))
    ordinary = compiled.matcher('"\\')
    fitting = [token for token in ordinary.allowed_tokens() if fits_after(ordinary, token, 4)]
    assert compiled.matcher('"\\', max_tokens=4).allowed_tokens() == fitting
    assert 100 < len(fitting) < len(ordinary.allowed_tokens())


@pytest.mark.parametrize("name", ["dropped space", "whole characters"])
def test_other_guides_always_finish(connect, name):
    client, walked = connect(samples.text_vocabularies()[name]), 0
    for random in cases(40):
        guide = samples.random_guide(random)
        if "endless=True" in repr(guide) or not satisfiable(guide):
            continue
        try:
            compiled = client.compile(guide)
        except GuideError as error:
            assert "cannot spell" in error.reason
            continue
        least = least_budget(compiled, 400)
        assert least, guide
        walked += longest_walk(compiled, least + random.choice([0, 1, 3, 6]), random)[1] > 0
    assert walked > 5


def test_masks_are_ordinary_while_there_is_room(client):
    for name, schema in samples.SCHEMAS.items():
        compiled, random = client.compile(Json(schema)), Random(name)
        matcher, ordinary = compiled.matcher(max_tokens=200), compiled.matcher()
        for _ in range(6):
            assert matcher.allowed_tokens() == ordinary.allowed_tokens() and not matcher.budget_binds, name
            token = random.choice(matcher.allowed_tokens())
            matcher.advance(token)
            ordinary.advance(token)


def test_a_string_closes_at_the_last_moment(connect):
    client = connect(samples.vocabulary(['"', "a"]))
    matcher, masks = client.compile(Json({"type": "string"})).matcher('"', max_tokens=4), []
    for token in (2, 2, 1, 3):
        masks.append(matcher.allowed_tokens())
        matcher.advance(token)
    assert masks == [[1, 2], [1, 2], [1], [3]]
    matcher.rollback(3)
    assert matcher.fork().allowed_tokens() == [1, 2]


def test_the_budget_counts_tokens_and_not_bytes(connect):
    compiled = connect(samples.vocabulary(["a", "b", "aaaa"])).compile(Choice(["aaaaaaaa", "aaaaaaaabb"]))
    assert least_budget(compiled) == 3
    assert compiled.matcher(max_tokens=3).allowed_tokens() == [3]


@pytest.mark.parametrize(("guide", "budget"), [(Regex("a?"), 0), (Regex("ftf"), 3), (Repeat("a", endless=True), 999)])
def test_a_budget_that_cannot_be_met_is_refused_at_the_start(client, guide, budget):
    with pytest.raises(GuideError, match="max_tokens"):
        client.compile(guide).matcher(max_tokens=budget)


def test_json_finishes_with_a_real_tokenizer(connect, gpt2_tokenizer):
    fields = {"name": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}, "minItems": 2}}
    compiled = connect(gpt2_tokenizer).compile(Json({"type": "object", "properties": fields, "required": list(fields)}))
    text, bound = longest_walk(compiled, 16, Random(0))
    assert bound and len(json.loads(text)["tags"]) >= 2


def test_endings_of_equal_cost_are_ranked_alike_whatever_the_table_has_seen():
    grammar = Grammar(
        'root ::= a | "x" b | w b\na ::= w w "1" "q" "3"\nb ::= w? w "x" "y" "z"\nw ::= "x" | w? "(" w ")"'
    )
    vocabulary = samples.vocabulary([*"x()1q3yz", "xyz"])
    masks = set()
    for earlier in ("", "xxx", "(x)(", "x(x(", "(x("):
        compiled = MaskClient(vocabulary).compile(grammar)
        compiled.matcher(earlier, 99).allowed_tokens()
        with pytest.raises(GuideError) as refusal:
            compiled.matcher("(x(", 1)
        masks.add((least := refusal.value.tokens_needed, *compiled.matcher("(x(", least).allowed_tokens()))
    assert len(masks) == 1


CHEAP, SHORT = "international", "1q9z7x"


@pytest.mark.parametrize(
    ("guide", "text"),
    [
        (Choice([SHORT, CHEAP]), CHEAP),
        (Regex(f"({SHORT}|{CHEAP})[a-z]*"), CHEAP),
        (Grammar(f'root ::= "(" root ")" | "{SHORT}" | "{CHEAP}"'), CHEAP),
        (Json({"enum": [SHORT, CHEAP]}), f'"{CHEAP}"'),
        (Json({"type": "string", "pattern": f"^({SHORT}|{CHEAP})$"}), f'"{CHEAP}"'),
        (Json({"anyOf": [{"type": "object", "required": [name]} for name in (SHORT, CHEAP)]}), f'{{"{CHEAP}":0}}'),
    ],
)
def test_the_cheapest_ending_is_that_with_the_fewest_tokens(gpt2_tokenizer, guide, text):
    assert least_budget(MaskClient(gpt2_tokenizer).compile(guide)) <= len(gpt2_tokenizer.encode(text)) + 1


def words_of(tokenizer, count):
    words = sorted(token[1:] for token in tokenizer.get_vocab() if re.fullmatch("Ġ[a-z]{5,}", token))
    return words[:: len(words) // count][:count]


@pytest.mark.parametrize("order", ["required", "any"])
def test_many_required_keys_do_not_take_a_step_past_its_limit(gpt2_tokenizer, order):
    names = words_of(gpt2_tokenizer, 1000)
    schema = {"type": "object", "properties": {name: {"type": ["string", "null"]} for name in names}}
    compiled = MaskClient(gpt2_tokenizer, max_step_work=30_000_000).compile(
        Json(schema | {"required": names[100:]}, order=order)
    )
    with pytest.raises(GuideError, match="max_tokens") as refusal:
        compiled.matcher(max_tokens=2500)
    budget = next(most for most in range(refusal.value.tokens_needed, 9000, 99) if fits(compiled, most))
    assert len(walk(compiled.matcher(max_tokens=budget), Random(0).choice, 12)) == 12


def fits(compiled, budget):
    with contextlib.suppress(GuideError):
        return compiled.matcher(max_tokens=budget) is not None
    return False


def test_the_tightest_budget_for_a_large_unique_enum_is_cheap_to_keep(gpt2_tokenizer):
    schema = {"type": "array", "uniqueItems": True, "minItems": 10, "items": {"enum": words_of(gpt2_tokenizer, 2000)}}
    compiled = MaskClient(gpt2_tokenizer, max_step_work=5_000_000).compile(Json(schema))
    budget = least_budget(compiled)
    assert budget < 40 and len(set(json.loads(longest_walk(compiled, budget, Random(0))[0]))) == 10


@pytest.mark.parametrize("is_set_later", [False, True])
@pytest.mark.parametrize("stop", ['"}', '","', "\n"])
def test_a_budget_does_not_plan_on_a_stop_token(connect, stop, is_set_later):
    vocabulary = samples.vocabulary([*map(chr, range(32, 127)), "\n", '"}', '","', '":"', '"a'])
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in "ab"}, "required": ["a", "b"]}
    compiled, stops = connect(vocabulary).compile(Json(schema)), [vocabulary.tokens.index(stop.encode())]
    with pytest.raises(GuideError) as refusal:
        compiled.matcher("", 1, stop_token_ids=stops)
    for spare in range(6):
        budget = refusal.value.tokens_needed + spare
        matcher = compiled.matcher("", None if is_set_later else budget, stop_token_ids=stops)
        matcher.advance(vocabulary.tokens.index(b"{"))
        if is_set_later:
            matcher.limit(budget - 1)
        tokens = walk(matcher, Random(spare).choice)
        assert len(tokens) < budget and stops[0] not in tokens[:-1]
