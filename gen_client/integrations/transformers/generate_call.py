"""What the running `model.generate()` call knows and does not tell its processors and criteria.

They get token ids only, and those are ambiguous: a second call whose prompt continues the first one's looks just like
the first call's next step. So we read the call's own variables from the stack. A hand-written loop has no such
frame, and its callers then go by the token ids alone.
"""

import inspect
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

from transformers import GenerationMixin, StoppingCriteriaList

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__


@dataclass(frozen=True)
class GenerateCall:
    config: Any
    """The call's own copy of its GenerationConfig, which therefore identifies it."""
    prompt_length: int
    criteria: StoppingCriteriaList
    """The call's own list, which it consults after each step."""
    has_foreign_assistant: bool


def current_call() -> GenerateCall | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code is _GENERATE:
            names = frame.f_locals
            # An assistant's drafts are part of the main model's call.
            if "prepared_stopping_criteria" in names and not names["generation_config"].is_assistant:
                return GenerateCall(
                    names["generation_config"],
                    names["input_ids_length"],
                    names["prepared_stopping_criteria"],
                    "assistant_tokenizer" in names["generation_mode_kwargs"],
                )
        frame = frame.f_back
    return None
