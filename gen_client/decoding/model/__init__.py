"""Runs a transformers model for the decoding loop, and keeps its cache."""
