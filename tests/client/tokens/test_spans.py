import random
import re

import pytest
import torch

from gen_client import find_spans, find_token_positions_for_regex, vocabulary_of

WORDS = ["the", " cat", "  ", "\n", "42", "3.14", "é", "naïve", "接受", "🦜", "👩‍👩‍👧", " Yes", "__", "ꙮ", '"', "\t"]
PATTERNS = [r"\d+(\.\d+)?", r"\w+", r"[^\x00-\x7f]", r"(?s)..", r"🦜|受", r"\s+(\S)", r"a(t)?"]


def byte_ranges(vocabulary, token_ids):
    """The whole text, and the bytes of it that each token holds."""
    pieces = [b"" if token_id in vocabulary.special_ids else vocabulary.tokens[token_id] for token_id in token_ids]
    if vocabulary.drops_first_space:
        first = next(index for index, piece in enumerate(pieces) if piece)
        pieces[first] = pieces[first].removeprefix(b" ")
    starts = [len(b"".join(pieces[:index])) for index in range(len(pieces) + 1)]
    return b"".join(pieces).decode(), [range(starts[index], starts[index + 1]) for index in range(len(pieces))]


@pytest.mark.parametrize("family", ["gpt2", "tekken", "sentencepiece"])
def test_spans_cover_their_match_and_are_minimal(family, request):
    tokenizer = request.getfixturevalue(f"{family}_tokenizer")
    vocabulary, rng, checked = vocabulary_of(tokenizer), random.Random(1), 0
    eos = [tokenizer.eos_token_id]
    for _ in range(60):
        token_ids = eos * rng.randrange(3)
        for _ in range(2):
            token_ids += tokenizer.encode("".join(rng.choices(WORDS, k=6)), add_special_tokens=False) + eos
        text, ranges = byte_ranges(vocabulary, token_ids)
        assert text == tokenizer.decode(token_ids, skip_special_tokens=True)
        for pattern in PATTERNS:
            for match, span in zip(re.finditer(pattern, text), find_spans(token_ids, tokenizer, pattern), strict=True):
                for number in range(match.re.groups + 1):
                    group = span.group(number)
                    if match[number] is None:
                        assert group is None
                        continue
                    wanted = set(range(*(len(text[:end].encode()) for end in match.span(number))))
                    touched = [index for index, held in enumerate(ranges) if wanted.intersection(held)]
                    assert (group.start, group.end, group.text) == (touched[0], touched[-1] + 1, match[number])
                    checked += 1
    assert checked > 2000


def test_indices_count_padding_and_special_tokens(t5_tokenizer):
    token_ids = torch.tensor([[0, 0, *t5_tokenizer.encode("about 42")]])
    assert find_token_positions_for_regex(token_ids, t5_tokenizer, r"\w+") == [(2, 3), (3, 4)]


def test_a_special_token_is_found_when_the_pattern_spells_it(smol_tokenizer):
    token_ids = smol_tokenizer.encode("<|im_start|>user\nHi<|im_end|>")
    (span,) = find_spans(token_ids, smol_tokenizer, r"(?P<word>\w+)<\|im_end\|>")
    assert (span.end, span.group("word").text) == (len(token_ids), "Hi")
    assert [span.text for span in find_spans(token_ids, smol_tokenizer, r"\w+")] == ["user", "Hi"]


def test_broken_characters_do_not_shift_later_spans(gpt2_tokenizer):
    parrot = gpt2_tokenizer.encode("🦜")
    token_ids = [*parrot[:-1], *gpt2_tokenizer.encode(" yes"), parrot[-1], *parrot[:1]]
    spans = find_spans(token_ids, gpt2_tokenizer, "\ufffd|yes", logprobs=[-1.0] * len(token_ids))
    assert [(span.start, span.end, span.logprob) for span in spans] == [(0, 2, -2), (2, 3, -1), (3, 4, -1), (4, 5, -1)]


def test_bad_arguments(gpt2_tokenizer):
    with pytest.raises(ValueError, match="batch of 2"):
        find_spans(torch.zeros((2, 3), dtype=torch.long), gpt2_tokenizer, "a")
    with pytest.raises(IndexError, match="no group 'x'"):
        find_spans([64], gpt2_tokenizer, "a")[0].group("x")
