"""Compiles a guide into a program for the engine. It knows no tokenizer, and equal guides give equal bytes."""

from mask_service.compiler.guides import compile_for_reading, compile_guide, is_blank
from mask_service.compiler.program import warnings_in
from mask_service.compiler.schema.ignored import ignored_keywords
from mask_service.compiler.warm_up import warm_up, warm_up_indices

__all__ = [
    "compile_for_reading",
    "compile_guide",
    "ignored_keywords",
    "is_blank",
    "warm_up",
    "warm_up_indices",
    "warnings_in",
]
