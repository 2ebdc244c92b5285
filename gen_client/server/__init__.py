"""`maskwire serve`: OpenAI's chat completions over the decoding loop of `generate`."""
