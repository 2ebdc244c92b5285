from support.serving import cases, decodes_right, service, tokenizer  # noqa: F401
