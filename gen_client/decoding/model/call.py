"""Has `model.generate()` prepare its inputs, processors and cache, and hand them over without generating."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

Model = Any
"""A transformers model that can generate."""


@dataclass(frozen=True)
class PreparedCall:
    """What `model.generate()` hands to its decoding loop."""

    input_ids: torch.Tensor
    processors: LogitsProcessorList
    criteria: StoppingCriteriaList
    config: Any
    model_kwargs: dict[str, Any]


def padded_inputs(model: Model, prompts: Sequence[Sequence[int]], pad_id: int) -> dict[str, torch.Tensor]:
    """A decoder's prompts are padded on the left, and an encoder's, whose positions may be absolute, on the right."""
    side = "right" if model.config.is_encoder_decoder else "left"

    def pad(rows: Sequence[Sequence[int]], value: int) -> torch.Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side).to(model.device)

    return {"input_ids": pad(prompts, pad_id), "attention_mask": pad([[1] * len(ids) for ids in prompts], 0)}


def transformers_generate(model: Model, **generate_kwargs: Any) -> Any:
    """Whisper's own `generate` is a loop over windows of audio around the usual one."""
    if hasattr(model, "detect_language"):
        return GenerationMixin.generate(model, **generate_kwargs)
    return model.generate(**generate_kwargs)


def prepare(model: Model, **generate_kwargs: Any) -> PreparedCall:
    def loop(
        model: Model,
        input_ids: torch.Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> PreparedCall:
        return PreparedCall(input_ids, logits_processor, stopping_criteria, generation_config, model_kwargs)

    prepared: PreparedCall = transformers_generate(model, custom_generate=loop, **generate_kwargs)
    return prepared


def prepare_for_scoring(model: Model, inputs: Mapping[str, Any], pad_id: int, tokens: int) -> PreparedCall:
    """One row for each prompt, whatever decoding mode the model's own config asks for."""
    return prepare(model, **inputs, max_new_tokens=tokens, pad_token_id=pad_id, num_beams=1, num_return_sequences=1)
