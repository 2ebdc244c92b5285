"""A model of random weights, for where only its tokenizer matters."""

from harness.workload import load_tokenizer, random_model


def tiny_model(tokenizer_name, folder):
    tokenizer = load_tokenizer(tokenizer_name)
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
    tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)  # Mistral's, with which reasoning is optional.
    tokenizer.save_pretrained(folder)
    random_model(tokenizer, width=128).save_pretrained(folder)
    return str(folder)
