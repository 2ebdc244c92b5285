"""Adapters for other programs' decode loops, one for each."""
