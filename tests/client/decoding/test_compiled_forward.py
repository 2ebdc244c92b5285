"""Our own decode loop compiles the forward pass where transformers' would."""

import torch
from transformers import AutoModelForCausalLM, CompileConfig, LlamaConfig

from gen_client import MaskClient, Regex, generate


def test_a_static_cache_is_compiled_and_changes_no_token(smol_tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(smol_tokenizer), **sizes)).eval()
    passes = []

    def counting_backend(graph, example_inputs, **options):
        def run(*arguments):
            passes.append(graph)
            return graph(*arguments)

        return run

    config = CompileConfig(backend=counting_backend, mode=None)
    config._compile_all_devices = True
    client, guide = MaskClient(smol_tokenizer), Regex(r"[0-9]{3} and then also [0-9]{3}")
    plain = generate(model, client, "Count.", guide=guide)
    compiled = generate(model, client, "Count.", guide=guide, cache_implementation="static", compile_config=config)
    assert compiled.text == plain.text
    assert len(passes) >= 5
