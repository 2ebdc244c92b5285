import copy

import pytest

from gen_client import MaskClient


@pytest.fixture(scope="module")
def chat_client(smol_tokenizer):
    """`chat_client(template)` is a client whose tokenizer has that template, and reasoning markers that are special."""
    tokenizer = copy.deepcopy(smol_tokenizer)
    tokenizer.add_tokens(["<|mull|>", "<|say|>"], special_tokens=True)
    client = MaskClient(tokenizer)

    def with_template(template):
        tokenizer.chat_template = template
        return client

    return with_template


@pytest.fixture(scope="module")
def steer(make_tiny_model):
    """Generates with a model that wants to write `text`, and returns the result and the prompt."""
    from gen_client import generate  # It needs torch, which the newest Python may lack.

    model = make_tiny_model(vocab_size=49184, hidden_size=8, num_hidden_layers=1)

    def run(client, text, chat="Go on.", call=generate, **options):
        wanted, seen = [*client.tokenizer.encode(text), client.tokenizer.eos_token_id], []

        def prefer(input_ids, scores):
            seen.append(input_ids[0])
            scores[:, wanted[min(len(seen), len(wanted)) - 1]] += 1000
            return scores

        options.setdefault("max_new_tokens", len(wanted) + 8)
        result = call(model, client, chat, logits_processor=[prefer], **options)
        return result, client.tokenizer.decode(seen[0]) if seen else ""

    return run
