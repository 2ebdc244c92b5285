"""Make a language model's output follow a regex or a JSON Schema."""
