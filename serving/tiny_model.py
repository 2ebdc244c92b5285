"""A model of random weights, for where only its tokenizer matters."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from harness.workload import load_tokenizer


def tiny_model(tokenizer_name, folder):
    tokenizer = load_tokenizer(tokenizer_name)
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
    tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)  # Mistral's, with which reasoning is optional.
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **ends)).save_pretrained(folder)
    return str(folder)
