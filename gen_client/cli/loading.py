"""Loads the model that a command names."""

from typing import Any

import torch
import transformers

from gen_client.decoding.model.call import Model


def loaders(name: str, needs_media: bool) -> tuple[Any, Any]:
    """For the model, and for its tokenizer or processor. Text alone loads no more of a model than it needs."""
    config = transformers.AutoConfig.from_pretrained(name)
    kind: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    if needs_media or type(config) not in kind._model_mapping:
        if type(config) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
            return transformers.AutoModelForMultimodalLM, transformers.AutoProcessor
        if type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
            return transformers.AutoModelForSpeechSeq2Seq, transformers.AutoProcessor
    return kind, transformers.AutoTokenizer


def load_model(name: str, kind: Any, device: str | None, dtype: str | None) -> Model:
    try:
        place = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {device!r}: {error}") from error
    # Half precision is several times slower on most CPUs.
    return kind.from_pretrained(name, dtype=dtype or ("float32" if place.type == "cpu" else "auto")).to(place)
