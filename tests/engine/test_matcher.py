"""How matchers behave, embedded and over gRPC alike."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

from engine import samples
from engine.comparing import compare_walks, satisfiable
from gen_client import (
    Choice,
    GuideError,
    GuideTooLarge,
    Json,
    MaskClient,
    Regex,
    TokenRejected,
    Vocabulary,
    VocabularyError,
)
from gen_client.matcher import tokens_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.walks import walk
from harness.workload import mask_rows

VOCABULARY = samples.json_vocabularies()["split characters"]
EOS, OTHER_EOS = VOCABULARY.eos_ids
WORDS = (len(VOCABULARY.tokens) + 31) // 32
UNIQUE = Json(samples.SCHEMAS["unique strings"])
TEXT = '["a", "b", "ab"]'


@pytest.fixture(scope="module")
def client(connect):
    return connect(VOCABULARY)


def ids(text):
    return [VOCABULARY.tokens.index(letter.encode()) for letter in text]


def after(compiled, text):
    matcher = compiled.matcher()
    for token in ids(text):
        matcher.advance(token)
    return matcher


def tokens_of(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def dirty(*shape):
    return np.full(shape, -1, np.int32)


def test_masks_are_the_oracles(client, connect):
    random = Random(1)
    for name in samples.SCHEMAS:
        assert compare_walks([client], samples.json_guides(name)[random.randrange(2)], random, 1, 10)
    dense = connect(samples.dense_vocabulary())
    for name in ("counted string", "open object"):
        assert compare_walks([dense], Json(samples.SCHEMAS[name], whitespace=""), random, 2, 6)
    spaced = connect(samples.text_vocabularies()["dropped space"])
    guides = filter(satisfiable, (samples.random_guide(random) for _ in range(30)))
    assert sum(compare_walks([spaced], guide, random, 1, 8) for guide in guides) > 50


def test_fill_mask_clears_the_words_past_the_vocabulary(client):
    matcher, out = after(client.compile(UNIQUE), '["'), dirty(WORDS + 3)
    matcher.fill_mask(out)
    assert tokens_of(out) == matcher.allowed_tokens() != []


@pytest.mark.parametrize(
    "out", [dirty(WORDS - 1), dirty(2, WORDS), dirty(2 * WORDS)[::2], np.zeros(WORDS), np.zeros(WORDS, np.float32)]
)
def test_fill_mask_refuses_an_array_that_does_not_fit(client, out):
    with pytest.raises(ValueError, match="int32 array"):
        client.compile(UNIQUE).matcher().fill_mask(out)


@pytest.mark.parametrize("token", [*ids('"'), 0, EOS, -1, len(VOCABULARY.tokens), 2**32 + ids("b")[0]])
def test_a_rejected_token_changes_nothing(client, token):
    matcher = after(client.compile(UNIQUE), '["a", "a')
    before = matcher.allowed_tokens()
    with pytest.raises(TokenRejected):
        matcher.advance(token)
    assert (matcher.allowed_tokens(), matcher.token_count) == (before, 8)


def test_numpy_integers_are_token_ids(client):
    matcher = client.compile(Regex("ab")).matcher()
    matcher.advance(np.int64(ids("a")[0]))
    assert matcher.fill_draft_masks(np.array(ids("b")), dirty(2, WORDS)) == 1


def test_only_eos_follows_eos(client):
    matcher = after(client.compile(Regex("a+")), "a")
    assert matcher.is_complete and not matcher.is_finished
    matcher.advance(OTHER_EOS)
    matcher.advance(EOS)
    assert matcher.is_complete and matcher.is_finished
    assert (matcher.allowed_tokens(), matcher.forced_text()) == ([EOS, OTHER_EOS], b"")
    with pytest.raises(TokenRejected):
        matcher.advance(*ids("a"))
    matcher.rollback(2)
    assert not matcher.is_finished and ids("a")[0] in matcher.allowed_tokens()


def test_rollback_returns_to_each_earlier_mask(client):
    compiled = client.compile(UNIQUE)
    for count in range(len(TEXT) + 1):
        matcher, kept = after(compiled, TEXT), TEXT[: len(TEXT) - count]
        matcher.rollback(count)
        assert matcher.allowed_tokens() == after(compiled, kept).allowed_tokens()
        assert (matcher.token_count, matcher.last_tokens(3)) == (len(kept), ids(kept[-3:]))


@pytest.mark.parametrize("count", [-1, 3])
def test_rollback_stays_within_the_tokens_taken(client, count):
    matcher = after(client.compile(UNIQUE), '["')
    with pytest.raises(ValueError, match="cannot roll back"):
        matcher.rollback(count)
    assert matcher.token_count == 2


def test_forks_go_their_own_ways(client):
    compiled = client.compile(UNIQUE)
    matcher = after(compiled, '["')
    fork = matcher.fork()
    for one, rest in ((matcher, 'a","a'), (fork, 'b","a')):
        for token in ids(rest):
            one.advance(token)
    assert [ids('"')[0] in one.allowed_tokens() for one in (matcher, fork)] == [False, True]
    fork.rollback(7)
    assert (fork.allowed_tokens(), matcher.last_tokens(9)) == (compiled.matcher().allowed_tokens(), ids('["a","a'))


def test_a_prefix_counts_as_generated_text(client):
    compiled = client.compile(UNIQUE)
    for cut in range(len(TEXT)):
        matcher, expected = compiled.matcher(TEXT[:cut]), after(compiled, TEXT[:cut]).allowed_tokens()
        assert (matcher.allowed_tokens(), matcher.token_count) == (expected, 0)
        matcher.advance(*ids(TEXT[cut]))
        matcher.rollback(1)
        assert matcher.allowed_tokens() == expected
    with pytest.raises(TokenRejected):
        compiled.matcher('["a", "a"')


def test_only_the_first_token_of_the_text_drops_its_space(connect):
    compiled = connect(samples.vocabulary(["a", " a", " "], drops_first_space=True)).compile(Regex("aaa"))
    assert (compiled.matcher().allowed_tokens(), compiled.matcher("a").allowed_tokens()) == ([1, 2, 3], [1])
    matcher = compiled.matcher()
    matcher.advance(3)
    assert matcher.allowed_tokens() == [1]


def test_mask_ids_name_content_across_guides(client):
    same = [client.compile(guide).matcher() for guide in (Regex("true|false"), Choice(["true", "false"]))]
    assert same[0].mask_id == same[1].mask_id != client.compile(Regex("true")).matcher().mask_id


def test_forced_text_stops_where_the_model_has_a_choice(client):
    schema = {"type": "object", "properties": {"ab": {"type": "boolean"}}, "required": ["ab"]}
    compiled = client.compile(Json(schema, whitespace=""))
    forced = [compiled.matcher(text).forced_text() for text in ("", '{"ab":', '{"ab":t', '{"ab":true}')]
    assert forced == [b'{"ab":', b"", b"rue}", b""]


@pytest.mark.parametrize(
    ("draft", "count"), [("", 0), ("]", 0), ('["a","a"]', 7), (TEXT, len(TEXT)), ('["' + "a" * 90, 92)]
)
def test_draft_masks_are_those_of_each_step(client, draft, count):
    compiled, out = client.compile(UNIQUE), dirty(len(draft) + 1, WORDS)
    matcher = compiled.matcher()
    assert (matcher.fill_draft_masks(ids(draft), out), matcher.token_count) == (count, 0)
    expected = MaskClient(VOCABULARY).compile(UNIQUE)
    for row in range(count + 1):
        assert tokens_of(out[row]) == after(expected, draft[:row]).allowed_tokens()


def test_a_draft_may_hold_eos_and_ids_outside_the_vocabulary(client):
    matcher, out = client.compile(Regex("ab")).matcher(), dirty(5, WORDS)
    assert matcher.fill_draft_masks([*ids("ab"), EOS, *ids("a")], out) == 3
    assert tokens_of(out[3]) == [EOS, OTHER_EOS]
    assert matcher.fill_draft_masks([*ids("a"), -1], out) == 1
    with pytest.raises(ValueError):
        matcher.fill_draft_masks(ids("ab"), dirty(2, WORDS))


def test_rows_join_and_leave_a_batch(client):
    random, batch, rows, local = Random(0), client.batch(), [], MaskClient(VOCABULARY)
    for _ in range(40):
        guide = Json(random.choice(list(samples.SCHEMAS.values())))
        rows = [row for row in rows if random.random() < 0.9]
        rows.append((client.compile(guide).matcher(), local.compile(guide).matcher()))
        out = dirty(len(rows), WORDS + 1)
        batch.submit([matcher for matcher, _ in rows])
        batch.collect(out)
        for mask, (matcher, alone) in zip(out, rows, strict=True):
            assert tokens_of(mask) == alone.allowed_tokens()
            token = random.choice(tokens_of(mask))
            matcher.advance(token)
            alone.advance(token)


def test_a_batch_checks_its_rows_and_its_array(client, connect):
    batch, matcher = client.batch(), client.compile(UNIQUE).matcher()
    batch.submit([])
    batch.collect(dirty(0, WORDS))
    for rows, out in (([matcher] * 2, 1), ([matcher, connect(VOCABULARY).compile(UNIQUE).matcher()], 2)):
        with pytest.raises(ValueError):
            batch.submit(rows)
            batch.collect(dirty(out, WORDS))


def test_threads_share_a_client(connect):
    def masks_of(client, seed):
        random, masks = Random(seed), []

        def choose(allowed):
            masks.append(allowed)
            return random.choice(allowed)

        walk(client.compile(Json(random.choice(list(samples.SCHEMAS.values())))).matcher(), choose, 20)
        return masks

    vocabulary = samples.dense_vocabulary()
    shared, alone = connect(vocabulary), MaskClient(vocabulary)
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda seed: masks_of(shared, seed), range(36)))
    assert together == [masks_of(alone, seed) for seed in range(36)]


@pytest.mark.parametrize(
    ("guide", "error", "reason", "pointer"),
    [
        (Regex("(a"), GuideError, "", None),
        (Regex(r"(a)\1"), GuideError, "back-reference", None),
        (Regex("z"), GuideError, "cannot spell", None),
        (Regex("a" * 100_001), GuideTooLarge, "", None),
        (Json({"properties": {"a": {"minimum": "1"}}}), GuideError, "", "/properties/a/minimum"),
        (Json(False), GuideError, "", ""),
    ],
    ids=["malformed", "unsupported", "unspellable", "too large", "malformed schema", "unsatisfiable"],
)
def test_guide_errors(client, guide, error, reason, pointer):
    with pytest.raises(GuideError) as raised:
        client.compile(guide)
    assert (type(raised.value), raised.value.pointer) == (error, pointer) and reason in raised.value.reason


@pytest.mark.parametrize(("tokens", "eos_ids"), [([b"a"], ()), ([b"a"], (1,)), ([b"a" * 1025, b""], (1,))])
def test_vocabulary_errors(connect, tokens, eos_ids):
    with pytest.raises(VocabularyError):
        connect(Vocabulary(tokens, frozenset(), eos_ids)).compile(Regex("a"))


def test_a_real_tokenizer_keeps_to_one_gap_at_any_depth(connect, sentencepiece_tokenizer):
    guide = Json({"type": "object", "additionalProperties": True}, whitespace=r"[\n ]?")
    matcher = connect(sentencepiece_tokenizer).compile(guide).matcher()
    piece = sentencepiece_tokenizer.convert_tokens_to_ids
    matcher.advance(piece("{"))
    assert [piece(text) in matcher.allowed_tokens() for text in ("▁▁", '▁"')] == [False, True]
    depth = 150
    for token in piece(['▁"', "a", '":', "[", "{"] * depth + ["}", "]"] * depth):
        matcher.advance(token)
        assert not matcher.is_complete
    matcher.advance(piece("}"))
    assert matcher.allowed_tokens() == [sentencepiece_tokenizer.eos_token_id]


def test_a_wide_batch_runs_ahead_with_or_without_a_pause(connect):
    client, random = connect(byte_vocabulary()), Random(0)
    rows = [client.compile(Regex(f"([a-c]{{{size}}}[0-9])*")).matcher() for size in range(1, 21)]
    plain, batch, masks = [row.fork() for row in rows], client.batch(), mask_rows(client, len(rows))
    batch.submit(rows)
    for step in range(12):
        batch.collect(masks)
        assert list(map(tokens_in, masks)) == [row.allowed_tokens() for row in plain]
        tokens = [random.choice(tokens_in(mask)) for mask in masks]
        batch.run_ahead(tokens)
        time.sleep(0.002 * (step % 2))
        for row, token in zip(plain, tokens, strict=True):
            row.advance(token)
    batch.collect(masks)
    batch.run_ahead([ord("!")] * len(rows))
    with pytest.raises(TokenRejected):
        batch.collect(masks)
