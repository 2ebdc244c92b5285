"""Takes images and audio through a processor. They are loaded once to be checked, and again for their batch, so that
a long list of files does not sit in memory."""

import base64
import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.audio_utils import load_audio
from transformers.image_utils import load_image

from gen_client.prompts.content import Processor
from gen_client.prompts.escaping import WEDGE, unescaped
from gen_client.tokens.vocabulary import token_table

_FETCH_SECONDS = 30


@dataclass(frozen=True, eq=False)
class MediaPrompt:
    text: str | None
    """With the template's placeholders, which the processor expands. A speech recogniser has none."""
    sources: Sequence[tuple[str, Any]]
    length: int = 0
    """In tokens, once expanded."""

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(kind for kind, _ in self.sources)


class MediaEncoder:
    """`speech_options` are a speech recogniser's `language` and `task`.

    A chat is often a stranger's, so a path or a URL that is given as a string is opened only if `fetches`.
    """

    def __init__(
        self, model: Any, processor: Processor | None, speech_options: Mapping[str, Any], *, fetches: bool
    ) -> None:
        self._model, self._processor, self._speech_options = model, processor, speech_options
        self._fetches = fetches
        self._audio = getattr(processor, "feature_extractor", None) or getattr(processor, "audio_processor", None)
        self.transcribes = model.config.is_encoder_decoder and model.main_input_name != "input_ids"
        """The encoder reads audio or an image, and there is no place for text."""
        if speech_options and not hasattr(model, "detect_language"):
            raise ValueError(f"{' and '.join(speech_options)} would have no effect: the model is no speech recogniser")

    def checked(self, sources: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """What had to be fetched is kept."""
        for kind, _ in sources:
            if self._processor is None:
                raise ValueError(
                    f"an {kind} part cannot reach the model through a tokenizer: use MaskClient(processor)"
                )
            if (getattr(self._processor, "image_processor", None) if kind == "image" else self._audio) is None:
                raise ValueError(f"an {kind} part cannot reach the model through a {type(self._processor).__name__}")
        return [(kind, self._checked(kind, source)) for kind, source in sources]

    def _checked(self, kind: str, source: Any) -> Any:
        source = source["array"] if isinstance(source, Mapping) and isinstance(source["array"], str) else source
        if not isinstance(source, str):
            return source
        if self._fetches:
            return self._load(kind, source) if source.startswith(("http://", "https://")) else source
        data = source.partition(",")[2] if source.startswith("data:") else source
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise ValueError(
                f"the {kind} {source!r:.80} is not base64. A path or a URL is opened only with fetch_media=True"
            ) from None

    def prompt(self, text: str | None, sources: Sequence[tuple[str, Any]]) -> MediaPrompt:
        """Raises now whatever would fail its batch."""
        processed = self._processed([MediaPrompt(text, sources)])
        return MediaPrompt(text, sources, 0 if text is None else processed["input_ids"].shape[1])

    def inputs(self, prompts: Sequence[MediaPrompt]) -> dict[str, Any]:
        """The arguments of `generate()` for prompts with the same `kinds`."""
        model = self._model
        inputs = dict(self._processed(prompts).to(device=model.device, dtype=model.dtype))
        if hasattr(model, "detect_language"):
            # Whisper's own generate() would choose these, but it takes no loop of ours.
            config, features = copy.deepcopy(model.generation_config), inputs["input_features"]
            vars(config).update(self._speech_options, return_timestamps=False)
            with torch.no_grad():
                start = model._retrieve_init_tokens(
                    features, len(prompts), config, model.config, features.shape[-1], {}
                )
            inputs["decoder_input_ids"] = start.contiguous()
        return inputs

    def _processed(self, prompts: Sequence[MediaPrompt]) -> Any:
        def loaded(wanted: str) -> list[list[Any]]:
            return [[self._load(kind, source) for kind, source in each.sources if kind == wanted] for each in prompts]

        assert self._processor is not None
        options: dict[str, Any] = {"return_tensors": "pt"}
        if "image" in prompts[0].kinds:
            options["images"] = [images[0] for images in loaded("image")] if self.transcribes else loaded("image")
        if "audio" in prompts[0].kinds:
            options |= {"audio": [clip for clips in loaded("audio") for clip in clips], "sampling_rate": self._rate}
        if (text := prompts[0].text) is not None:
            options |= {"text": [each.text for each in prompts], "padding": True}
            options["padding_side"] = "right" if self._model.config.is_encoder_decoder else "left"
            if (bos := self._processor.tokenizer.bos_token) and text.startswith(bos):
                options["add_special_tokens"] = False
        elif "audio" in options and not hasattr(self._audio, "n_samples"):
            options["padding"] = True
        processed = self._processor(**options)
        if any(WEDGE in text for text in options.get("text", ())):
            processed.update(self._unescaped(processed, options["padding_side"]))
        return processed

    def _unescaped(self, processed: Mapping[str, Any], side: str) -> dict[str, torch.Tensor]:
        """Each input that has an entry for every token, padded anew."""
        assert self._processor is not None
        tokenizer, token_ids = self._processor.tokenizer, processed["input_ids"]
        names = [name for name, value in processed.items() if getattr(value, "shape", ())[:2] == token_ids.shape]
        rows: dict[str, list[torch.Tensor]] = {name: [] for name in names}
        for row, is_real in enumerate(processed["attention_mask"].bool()):
            kept = torch.tensor(unescaped(token_ids[row, is_real].tolist(), token_table(tokenizer)))
            for name in names:
                rows[name].append(kept[:, 1] if name == "input_ids" else processed[name][row, is_real][kept[:, 0]])
        fill = {"input_ids": tokenizer.pad_token_id}
        return {name: pad_sequence(rows[name], True, fill.get(name, 0), side) for name in names}

    @property
    def _rate(self) -> int:
        return int(self._audio.sampling_rate)  # type: ignore[union-attr]

    def _load(self, kind: str, source: Any) -> Any:
        given = os.fspath(source) if isinstance(source, os.PathLike) else source
        if isinstance(given, bytes):  # Bare base64 can spell a file's path, which transformers would open.
            given = f"data:{kind}/*;base64,{base64.b64encode(given).decode()}"
        try:
            if kind == "audio":
                return self._clip(given)
            return given if isinstance(given, np.ndarray | torch.Tensor) else load_image(given, _FETCH_SECONDS)
        except ImportError:
            raise
        except Exception as error:  # Decoders and HTTP clients share no narrower base.
            raise ValueError(f"cannot use the {kind} {source!r:.80}: {error!s:.300}") from error

    def _clip(self, source: Any) -> Any:
        if isinstance(source, Mapping):
            if source.get("sampling_rate", self._rate) != self._rate:
                raise ValueError(f"it is sampled at {source['sampling_rate']} Hz, and the model needs {self._rate}")
            source = source["array"]
        clip = load_audio(source, self._rate, _FETCH_SECONDS) if isinstance(source, str) else np.asarray(source)
        if clip.ndim != 1 or not len(clip) or clip.dtype.kind != "f":
            raise ValueError(f"expected one channel of floats, not {clip.dtype} in the shape {clip.shape}")
        if len(clip) > (most := getattr(self._audio, "n_samples", len(clip))):
            raise ValueError(f"it lasts {len(clip) / self._rate:.1f} s, and the model hears {most / self._rate:g} s")
        return clip
