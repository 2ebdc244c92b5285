"""`make check-llama-cpp` runs these, in an environment that has llama-cpp-python and no torch."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import gen_client
from gen_client import GuideError, Json, Regex

llama_cpp = pytest.importorskip("llama_cpp", reason="run `make check-llama-cpp`")
gguf = pytest.importorskip("gguf")

CHAT = [{"role": "user", "content": "Hello"}]
WORDS = ["▁", "▁a", "ab", '",', '["', '"]', "12", "é", "x" * 50]
LIST = {"type": "array", "items": {"type": "string"}, "minItems": 3}


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """A Llama with random weights and a SentencePiece vocabulary."""
    path, kinds, random = tmp_path_factory.mktemp("llama") / "tiny.gguf", gguf.TokenType, np.random.default_rng(0)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"context_length": 128, "embedding_length": 64, "feed_forward_length": 64, "block_count": 1}
    for name, value in (sizes | {"head_count": 2, "layer_norm_rms_eps": 1e-5, "tokenizer_model": "llama"}).items():
        getattr(writer, f"add_{name}")(value)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(WORDS)])
    writer.add_chat_template("{% for message in messages %}{{ message.content }}{% endfor %}:")
    shapes = {"token_embd": (len(tokens), 64), "output": (len(tokens), 64), "output_norm": (64,)}
    shapes |= {f"blk.0.{name}_norm": (64,) for name in ("attn", "ffn")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (64, 64)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.5, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.fixture
def guided(model_file):
    return gen_client.GuidedLlama(llama_cpp.Llama(model_file, n_ctx=128, n_threads=1, n_threads_batch=1, verbose=False))


@pytest.mark.parametrize("pattern", [r"\d{4}-\d\d", "é😀中", r"( a|ab){3}x{50}", "<s><unk></s>"])
def test_completions_match_whole_and_streamed(guided, pattern):
    for seed in range(5):
        options = {"guide": Regex(pattern), "seed": seed, "temperature": 1}
        (choice,) = guided.create_completion("Hello", **options)["choices"]
        assert re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"
        chunks = guided.create_completion("Hello", stream=True, **options)
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == choice["text"]


def test_only_the_callers_stop_strings_cut_a_chat(guided):
    def text(**options):
        return guided.create_chat_completion(CHAT, guide=Regex("a</s>q"), **options)["choices"][0]["message"]["content"]

    assert [text(), text(stop="q")] == ["a</s>q", "a</s>"]
    chunks = guided.create_chat_completion(CHAT, guide=Regex("a</s>q"), stream=True)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "a</s>q"
    assert "create_completion" not in vars(guided.llm)


@pytest.mark.parametrize("max_tokens", [16, None, 10_000])
def test_a_chat_fits_its_budget_and_its_context(guided, max_tokens):
    for seed in range(5):
        answer = guided.create_chat_completion(CHAT, guide=Json(LIST), fit=True, max_tokens=max_tokens, seed=seed)
        assert len(json.loads(answer["choices"][0]["message"]["content"])) >= 3


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_inside_the_callback_is_raised(guided, stream):
    with pytest.raises(GuideError):
        list(guided.create_chat_completion(CHAT, guide=Regex(r"\d{30}"), fit=True, max_tokens=3, stream=stream))


def test_the_callers_own_changes_to_logits_come_before_the_mask(guided):
    seven, letter = 3 + ord("7"), 3 + ord("q")
    answer = guided.create_completion("Hi", guide=Regex("[0-9]{4}"), logit_bias={seven: 100, letter: 200})
    assert answer["choices"][0]["text"] == "7777"
    with pytest.raises(ZeroDivisionError):
        guided.create_completion("Hi", guide=Regex("a"), logits_processor=[lambda ids, scores: 1 / 0])


def test_what_would_break_the_guide_is_refused(guided):
    with pytest.raises(ValueError, match="fit cannot go with stop"):
        guided.create_completion("Hi", guide=Json(LIST), fit=True, stop=",")
    with pytest.raises(ValueError, match="response_format"):
        guided.create_chat_completion(CHAT, guide=Regex("a"), response_format={"type": "json_object"})
    guided.llm.draft_model = llama_cpp.llama_speculative.LlamaPromptLookupDecoding()
    with pytest.raises(ValueError, match="draft_model"):
        guided.create_completion("Hello", guide=Regex("a"))


def test_neither_torch_nor_transformers_is_needed(model_file):
    code = f"""import sys; sys.modules.update(torch=None, transformers=None)
import llama_cpp; from gen_client import GuidedLlama, Regex
llm = llama_cpp.Llama({model_file!r}, n_ctx=128, n_threads=1, n_threads_batch=1, verbose=False)
print(GuidedLlama(llm).create_completion("Hi", guide=Regex("yes"))["choices"][0]["text"])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "yes\n"
