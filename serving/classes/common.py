import inspect
import sys
import textwrap

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"]
KIMI = ["<|open|>", "<|close|>", "<|sep|>"]
GUESTS = {"type": "object", "properties": {"guests": {"type": "integer", "maximum": 8}}, "required": ["guests"]}
BACK_REFERENCE = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"(a)\1"}}}
# XGrammar refuses `not`.
SEVEN = {"enum": [7, 8], "not": {"const": 8}}


def save_model(folder):
    """SmolLM2 without its weights, and with the special tokens of gpt-oss, Kimi K3, Qwen3 and Gemma 4."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    reasoning = ["<think>", "</think>", "<|channel>", "<channel|>"]
    tokenizer.add_tokens([*HARMONY, *KIMI, *reasoning], special_tokens=True)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.save_pretrained(folder)
    eos_ids = [tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(["<|call|>", "<|return|>"])]
    AutoConfig.from_pretrained(SMOL, vocab_size=len(tokenizer) + 64, eos_token_id=eos_ids).save_pretrained(folder)
    GenerationConfig(eos_token_id=eos_ids).save_pretrained(folder)
    return str(folder)


def tool(name, schema, **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


def call(name, arguments):
    """As Hermes and Qwen write one."""
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def edited(function, old, new):
    """The maker's function as a later release might have it."""
    source, names = textwrap.dedent(inspect.getsource(function)), {}
    assert old in source
    exec(
        f"from __future__ import annotations\n{source.replace(old, new)}", vars(sys.modules[function.__module__]), names
    )
    return names[function.__name__]
