"""Processors and criteria for transformers' own `model.generate()`."""
