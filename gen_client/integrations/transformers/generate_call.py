"""What the running `model.generate()` call knows and does not tell its processors and criteria.

They get token ids only, and those are ambiguous: a second call whose prompt continues the first one's looks just like
the first call's next step. Our own `generate` hands them a GenerateCall. For a caller's `model.generate()`,
transformers has no public hook, so we read the call's variables from the stack, and raise if it lacks one of them. A
hand-written loop has no such frame, and there they go by the token ids alone.
"""

import functools
import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import transformers
from transformers import GenerationMixin, StoppingCriteriaList

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__
_VARIABLES = {
    "generation_config",
    "input_ids_length",
    "prepared_stopping_criteria",
    "generation_mode_kwargs",
    "logits_processor",
    "prepared_logits_processor",
}


@dataclass(frozen=True)
class GenerateCall:
    config: Any
    """The call's own copy of its GenerationConfig, which therefore identifies it."""
    prompt_length: int
    criteria: StoppingCriteriaList
    """The call's own list, which it consults after each step."""
    has_foreign_assistant: bool = False
    processors: list[Any] = field(default_factory=list)
    """The call's own list, with the caller's processors among those that transformers made of its options."""
    given_processors: Sequence[Any] = ()
    has_assistant: bool = False


@functools.cache
def _check_variables(generate: CodeType) -> None:
    if missing := _VARIABLES.difference(generate.co_varnames, generate.co_cellvars):
        raise RuntimeError(
            f"model.generate() of transformers {transformers.__version__} lacks {', '.join(sorted(missing))}, which "
            "maskwire reads to follow a call: use gen_client.generate(), upgrade maskwire, or pin an older transformers"
        )


def current_call() -> GenerateCall | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code is _GENERATE:
            _check_variables(_GENERATE)
            names = frame.f_locals
            # A `custom_generate` from the Hub starts before the criteria exist. An assistant's drafts are part of the
            # main model's call.
            if "prepared_stopping_criteria" in names and not names["generation_config"].is_assistant:
                return GenerateCall(
                    names["generation_config"],
                    names["input_ids_length"],
                    names["prepared_stopping_criteria"],
                    "assistant_tokenizer" in names["generation_mode_kwargs"],
                    names["prepared_logits_processor"],
                    names["logits_processor"],
                    names["generation_mode_kwargs"].get("assistant_model") is not None,
                )
        frame = frame.f_back
    return None
