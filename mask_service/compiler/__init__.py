"""Compiles a guide into a program for the engine. It knows no tokenizer, and equal guides give equal bytes."""

from mask_service.compiler.guides import compile_guide

__all__ = ["compile_guide"]
