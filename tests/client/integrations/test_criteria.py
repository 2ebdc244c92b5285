import random
import re

import pytest
import torch

from gen_client import Regex, RegexStoppingCriteria

WORDS = ["the", " cat", " ", "\n", "42", ".", "5", "é", "接受", "🦜", " Yes", "No"]
PATTERNS = [r"\d+\.?\d*", r"\bYes\b|No", "🦜+", r"受\s", r"(?m)^\d", r"(?s)cat.*?é", r"t(?=\d)"]


@pytest.mark.parametrize("family", ["gpt2", "tekken", "sentencepiece"])
def test_stops_agree_with_re_on_the_whole_text(family, request):
    tokenizer, rng, fired = request.getfixturevalue(f"{family}_tokenizer"), random.Random(2), 0
    prompt = tokenizer.encode("No 42 cat é🦜")
    for pattern in PATTERNS * 4:
        texts = ["".join(rng.choices(WORDS, k=14)) for _ in range(4)]
        rows = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        width = max(map(len, rows)) + 1
        ids = torch.tensor([prompt + row + [tokenizer.eos_token_id] * (width - len(row)) for row in rows])
        criterion = RegexStoppingCriteria(tokenizer, pattern)
        for length in range(len(prompt) + 1, ids.shape[1] + 1):
            stopped = criterion(ids[:, :length], None)
        for row, sequence, has_stopped in zip(rows, ids, stopped, strict=True):
            text = tokenizer.decode(row)
            match = re.search(pattern, text)
            assert has_stopped == bool(match)
            if match:
                kept = criterion.trim(sequence)[len(prompt) :]
                assert tokenizer.decode(kept).startswith(text[: match.end()])
                assert not tokenizer.decode(kept[:-1]).startswith(text[: match.end()])
                fired += 1
    assert fired > 40


def test_a_match_in_the_first_block_of_a_draft_is_found_and_trimmed(tiny_model, embedded):
    tokenizer, digits = embedded.tokenizer, "123456789"
    inputs, criterion = tokenizer(f"x{digits}x", return_tensors="pt"), RegexStoppingCriteria(tokenizer, "12")
    processor = embedded.compile(Regex(digits)).logits_processor()
    options = {"prompt_lookup_num_tokens": 5, "max_new_tokens": 12}
    (output,) = tiny_model.generate(**inputs, logits_processor=[processor], stopping_criteria=[criterion], **options)
    # Whether the model's own token follows the draft depends on the version of transformers.
    assert tokenizer.decode(output) in (f"x{digits}x12345", f"x{digits}x123456")
    assert tokenizer.decode(criterion.trim(output)) == f"x{digits}x12"
