import copy
import random
import shutil

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers

from gen_client import VocabularyError, vocabulary_of

FAMILIES = ["gpt2", "smol", "tekken", "sentencepiece", "t5"]


def spell(vocabulary, token_ids):
    data = b"".join(vocabulary.tokens[token_id] for token_id in token_ids)
    return data.removeprefix(b" ") if vocabulary.drops_first_space else data


@pytest.mark.parametrize("family", FAMILIES)
def test_bytes_are_what_the_tokenizer_decodes(family, request):
    tokenizer = request.getfixturevalue(f"{family}_tokenizer")
    vocabulary = vocabulary_of(tokenizer)
    assert len(vocabulary.tokens) == len(tokenizer)
    ordinary = [token_id for token_id in range(len(tokenizer)) if token_id not in vocabulary.special_ids]
    rng = random.Random(0)
    sequences = [rng.choices(ordinary, k=4) for _ in range(2000)]
    sequences.append(tokenizer.encode("naïve  接受 🦜 __x\n", add_special_tokens=False))
    compared = 0
    for token_ids in sequences:
        text = tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)
        if "\ufffd" not in text:
            assert spell(vocabulary, token_ids) == text.encode()
            compared += 1
    assert compared > 1500


def test_every_control_token_is_special(smol_tokenizer, tekken_tokenizer):
    assert vocabulary_of(smol_tokenizer).special_ids == set(range(17))
    assert vocabulary_of(tekken_tokenizer).special_ids == set(range(1000))
    assert vocabulary_of(smol_tokenizer).tokens[2] == b"<|im_end|>"


def test_added_tokens_show_in_a_new_vocabulary(gpt2_tokenizer):
    tokenizer = copy.deepcopy(gpt2_tokenizer)
    before = vocabulary_of(tokenizer)
    assert vocabulary_of(tokenizer) is before
    tokenizer.add_tokens(["cafééé", "é x"])
    tokenizer.add_tokens(["</think>"], special_tokens=True)
    after = vocabulary_of(tokenizer)
    assert after.tokens[len(before.tokens) :] == [b"caf\xe9\xe9\xe9", "é x".encode(), b"</think>"]
    assert after.special_ids - before.special_ids == {len(tokenizer) - 1}


def test_eos_ids(gpt2_tokenizer):
    assert vocabulary_of(gpt2_tokenizer).eos_ids == (50256,)
    several = vocabulary_of(gpt2_tokenizer, [50256, 198])
    assert list(several.message().eos_ids) == [50256, 198]
    with pytest.raises(VocabularyError, match="not among"):
        vocabulary_of(gpt2_tokenizer, 60000)
    with pytest.raises(VocabularyError, match="eos_token_ids"):
        vocabulary_of(gpt2_tokenizer, [])


def test_other_backends_agree_with_the_converted_tokenizers(
    mistral_data, tekken_tokenizer, sentencepiece_tokenizer, tmp_path
):
    shutil.copy(mistral_data / "tokenizer.model.v1", tmp_path / "tokenizer.model")
    specials = {"eos_token": "</s>", "bos_token": "<s>", "unk_token": "<unk>"}
    for backend, converted in [
        (transformers.MistralCommonBackend(tokenizer_path=mistral_data / "tekken_240911.json"), tekken_tokenizer),
        (
            transformers.MistralCommonBackend(tokenizer_path=mistral_data / "tokenizer.model.v1"),
            sentencepiece_tokenizer,
        ),
        (
            transformers.SentencePieceBackend(vocab_file=str(tmp_path / "tokenizer.model"), **specials),
            sentencepiece_tokenizer,
        ),
    ]:
        assert vocabulary_of(backend).message() == vocabulary_of(converted).message()


def test_a_python_backend_of_plain_bytes():
    tokenizer = transformers.ByT5Tokenizer()
    assert spell(vocabulary_of(tokenizer), tokenizer.encode("é🦜", add_special_tokens=False)) == "é🦜".encode()


def test_a_decoder_that_is_not_concatenation_is_refused():
    backend = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##b": 2}))
    backend.decoder = decoders.WordPiece()
    with pytest.raises(VocabularyError, match="WordPiece"):
        vocabulary_of(transformers.TokenizersBackend(tokenizer_object=backend, eos_token="[UNK]"))
    with pytest.raises(VocabularyError, match="not str"):
        vocabulary_of("gpt2")


ADDED = ["kinase", "Two Words", "café", " lead", "trail ", "▁mark", "Ġx", "<0x41>x", "\n\n"]


@pytest.mark.parametrize("family", ["gpt2", "sentencepiece", "t5", "normalizing", "bytes", "bare"])
def test_an_added_token_is_what_it_decodes_to_in_context(family, request, mistral_data):
    if family == "bytes":
        tokenizer = transformers.ByT5Tokenizer()
    elif family == "bare":
        model = str(mistral_data / "tokenizer.model.v1")
        tokenizer = transformers.SentencePieceBackend(vocab_file=model, eos_token="</s>")
    elif family == "normalizing":
        backend = Tokenizer(models.BPE({"</s>": 0, "▁": 1, "a": 2, "b": 3}, []))
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁"), normalizers.Lowercase()]
        backend.normalizer, backend.decoder = normalizers.Sequence(steps), decoders.Metaspace()
        tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, eos_token="</s>")
    else:
        tokenizer = copy.deepcopy(request.getfixturevalue(f"{family}_tokenizer"))
    tokenizer.add_tokens(ADDED)
    vocabulary = vocabulary_of(tokenizer)
    letter, added = tokenizer.convert_tokens_to_ids("b"), tokenizer.convert_tokens_to_ids(ADDED)
    assert all(vocabulary.tokens[token_id] for token_id in added)
    for first in added:
        for token_ids in ([letter, first, second, letter] for second in [letter, *added]):
            text = tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)
            assert spell(vocabulary, token_ids).decode(errors="replace") == text
