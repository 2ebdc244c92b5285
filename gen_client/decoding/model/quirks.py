"""The ways in which a token's logits can depend on more than the tokens before it in its own row."""

import sys
import weakref
from typing import Any

import torch

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_ignores_padding: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


def rope_switch(model: Any) -> int | None:
    """The length past which a pass rotates all its positions, in all its rows, by other frequencies ("longrope")."""
    rope = _rope_of_type(model, "longrope")
    return None if rope is None else int(rope["original_max_position_embeddings"])


def has_dynamic_rope(model: Any) -> bool:
    """Whether the frequencies follow the length of each pass, so that keys from one do not fit another."""
    return _rope_of_type(model, "dynamic") is not None


def _rope_of_type(model: Any, rope_type: str) -> dict[str, Any] | None:
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    ropes = (each for each in [rope, *rope.values()] if isinstance(each, dict))
    return next((each for each in ropes if each.get("rope_type") == rope_type), None)


def context_length(model: Any) -> int:
    """Past it, a model with learned positions raises."""
    return getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None) or sys.maxsize


def embedding_count(model: Any) -> int:
    """A token id past these makes the model raise."""
    return getattr(model.config.get_text_config(decoder=True), "vocab_size", None) or sys.maxsize


def has_chunked_attention(model: Any) -> bool:
    """Its chunks, and what it scales by, are counted in the cache's columns."""
    return getattr(model.config.get_text_config(decoder=True), "attention_chunk_size", None) is not None


def has_state_in_modules(model: Any) -> bool:
    """As RecurrentGemma has: no copy of its cache holds that state, and only a pass from the first token resets it."""
    return hasattr(model, "_setup_cache")


def needs_rows_apart(model: Any, lengths: set[int], new_tokens: int) -> bool:
    """In one batch, prompts of these lengths would change each other's logits."""
    if (switch := rope_switch(model)) is not None and len(lengths) > 1 and max(lengths) + new_tokens > switch:
        return True
    # Attention can always be masked. A recurrent state may take the padding in, as RWKV's does.
    layer_types = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
    has_state = not model._supports_default_dynamic_cache() or not set(layer_types) <= _ATTENTION
    if model.config.is_encoder_decoder or not has_state:
        return False
    if model not in _ignores_padding:
        _ignores_padding[model] = _is_blind_to_padding(model)
    return not _ignores_padding[model]


@torch.no_grad()
def _is_blind_to_padding(model: Any) -> bool:
    mask = torch.tensor([[0, 0, 1]], device=model.device)
    first, second = (
        model(input_ids=torch.tensor([[pad, pad, 9]], device=model.device), attention_mask=mask).logits[0, -1]
        for pad in (7, 8)
    )
    return torch.allclose(first, second, rtol=0, atol=1e-5)
