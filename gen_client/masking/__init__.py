"""Applies masks to logits, on any device."""
