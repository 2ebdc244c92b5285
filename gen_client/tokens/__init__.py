"""From a tokenizer's tokens to bytes and text, and back."""
