"""Feeds a batch to a model, several tokens at a time, and takes tokens back out of its cache."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer, StaticLayer
from transformers.generation.utils import ALL_CACHE_NAMES

from gen_client.decoding.quirks import has_chunked_attention, has_state_in_modules, rope_switch

Model = Any
"""A transformers model that can generate."""

_MOST_TOKENS_A_PASS = 32
"""Each takes a row of logits for every sequence."""
_TOKENS_BETWEEN_COPIES = 32
_PER_TOKEN = ("attention_mask", "position_ids")
_PLAIN_INPUTS = {*_PER_TOKEN, "use_cache", "logits_to_keep"}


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


def _last(tensor: torch.Tensor, size: int, dim: int) -> torch.Tensor:
    """Cut, or filled with zeros, at the start of that dimension, which counts from the end."""
    return torch.nn.functional.pad(tensor, (0, 0) * (-1 - dim) + (size - tensor.shape[dim], 0))


def _layers(caches: Mapping[str, Any]) -> list[Any]:
    return [layer for cache in caches.values() for layer in getattr(cache, "self_attention_cache", cache).layers]


class _Snapshot:
    """The caches as they stood. A layer that can be cropped is shared with them, and not copied."""

    def __init__(self, fed: int, caches: dict[str, Any]) -> None:
        self.fed = fed
        self._shared = [(layer, layer.get_seq_length()) for layer in self._of_kind(caches, DynamicLayer)]
        self._caches = self._copied(caches)

    def restored(self) -> dict[str, Any]:
        for layer, length in self._shared:
            layer.crop(length - layer.get_seq_length())
        return self._copied(self._caches)

    def _copied(self, caches: dict[str, Any]) -> dict[str, Any]:
        done = {id(layer): layer for layer, _ in self._shared}
        for layer in self._of_kind(caches, DynamicSlidingWindowLayer):
            if layer.is_initialized:  # A window is a view, and deepcopy would take all that lies behind it.
                done |= {id(tensor): tensor.clone() for tensor in (layer.keys, layer.values)}
        return copy.deepcopy(caches, done)

    @staticmethod
    def _of_kind(caches: Mapping[str, Any], kind: type) -> list[Any]:
        usual = {name: cache for name, cache in caches.items() if isinstance(cache, Cache)}
        return [layer for layer in _layers(usual) if type(layer) is kind]


class ModelRunner:
    """All rows stand at one position, the number of new tokens before the logits that come next.

    Only a cache of plain attention layers can be cropped. A sliding window has dropped what it would need, and a
    recurrent state cannot be run backwards. With `rewinds`, such a cache is copied now and then, and a rewind runs
    forward again from the last copy before it. The first copy is of the whole prompt, whose tokens may attend to those
    after them, so a rewind to position 0 gets the logits of the first pass again.
    """

    def __init__(self, model: Model, call: PreparedCall, *, rewinds: bool = False) -> None:
        self._model = model
        self._chunk_size: int | None = call.config.prefill_chunk_size
        self._kwargs = {name: value for name, value in call.model_kwargs.items() if name not in ALL_CACHE_NAMES}
        self._caches = {name: value for name, value in call.model_kwargs.items() if name in ALL_CACHE_NAMES}
        self._prompt_length = call.input_ids.shape[1]
        self._ids = call.input_ids
        self._fed = 0
        """Tokens in the cache, the prompt's included."""
        kinds = {type(layer) for layer in _layers(self._caches)} or {object}
        # Recurrent layers need not support several tokens on top of a state.
        takes_several = not self._uses_cache or kinds <= {DynamicLayer, DynamicSlidingWindowLayer, StaticLayer}
        self._most_tokens = _MOST_TOKENS_A_PASS if takes_several else 1
        self._starts_over = rewinds and self._uses_cache and has_state_in_modules(model)
        self._keeps_copies = rewinds and self._uses_cache and kinds != {DynamicLayer} and not self._starts_over
        self._copies: list[_Snapshot] = []
        self._first_logits: torch.Tensor | None = None
        self._replays_first = self._is_stale = False
        self._rope_switch = rope_switch(model)
        self._empty_caches = copy.deepcopy(self._caches) if self._rope_switch is not None or self._starts_over else {}
        self._is_cache_long = False
        """Its keys were rotated as they are past `_rope_switch`."""
        is_compiled = model._valid_auto_compile_criteria(call.model_kwargs, call.config)
        self._compiled = model.get_compiled_call(call.config.compile_config) if is_compiled else None
        """For passes of one token, as in transformers' own loop. Each other length would be compiled anew."""

    @property
    def _uses_cache(self) -> bool:
        return bool(self._kwargs["use_cache"])

    @property
    def _cache(self) -> Any:
        """None unless there is exactly one."""
        return next(iter(self._caches.values())) if len(self._caches) == 1 else None

    @property
    def position(self) -> int:
        return 0 if self._replays_first else max(self._fed - self._prompt_length + 1, 0)

    @property
    def can_mix(self) -> bool:
        """After the first pass: a row can move to other columns, as the model reads its positions from its inputs."""
        cache, positions = self._cache, self._kwargs.get("position_ids")
        return (
            self._uses_cache
            and type(cache) is DynamicCache
            and not cache.offloading
            and {type(layer) for layer in cache.layers} <= {DynamicLayer, DynamicSlidingWindowLayer}
            and any(layer.is_initialized for layer in _layers(self._caches))
            and {name for name, value in self._kwargs.items() if value is not None} <= _PLAIN_INPUTS
            and positions is not None
            and positions.ndim == 2
            and self._rope_switch is None
            and not (self._keeps_copies or has_chunked_attention(self._model))
        )

    def take_in(self, kept: list[int], other: "ModelRunner", added: list[int]) -> torch.Tensor:
        """Go on with these rows of each, and return the length of each one's padding.

        Aligned at their ends, all their tokens so far become the prompt.
        """
        parts = [(runner, rows) for runner, rows in ((self, kept), (other, added)) if rows]
        lengths = torch.cat([runner._per_token("attention_mask")[rows].sum(dim=1) for runner, rows in parts])
        width = max(int(lengths.max()), 1)

        def joined(tensors: Iterable[torch.Tensor], size: int = width, dim: int = -1) -> torch.Tensor:
            return torch.cat([_last(each[rows], size, dim) for each, (_, rows) in zip(tensors, parts, strict=True)])

        ids = joined(runner._ids for runner, _ in parts)
        self._kwargs |= {name: joined(runner._per_token(name) for runner, _ in parts) for name in _PER_TOKEN}
        for at, layer in enumerate(self._cache.layers):
            if layer.is_initialized:  # One that reads another's keys has none.
                layers = [runner._cache.layers[at] for runner, _ in parts]
                size = min(width, layer.sliding_window - 1) if layer.is_sliding else width
                layer.keys = joined((each.keys for each in layers), size, -2)
                layer.values = joined((each.values for each in layers), size, -2)
                if layer.is_sliding:
                    layer.cumulative_length = width
        self._ids, self._fed, self._prompt_length = ids, width, width
        return width - lengths

    def take_back(self, position: int, counts: Mapping[int, int]) -> None:
        """Stand at this position, and move each of these rows right until it has lost so many tokens.

        Only if `can_mix`, and `take_in` must follow.
        """
        if position < self.position:
            self.rewind(position)
        self._ids = self._ids[:, : self._fed].clone()
        mask, positions = (self._per_token(name).clone() for name in _PER_TOKEN)
        layers = [layer for layer in self._cache.layers if layer.is_initialized]
        for row, count in counts.items():
            for tensor in (each for layer in layers for each in (layer.keys, layer.values)):
                tensor[row] = tensor[row].roll(count, -2)
            self._ids[row], mask[row] = self._ids[row].roll(count), mask[row].roll(count)
            mask[row, :count] = 0
            positions[row] = (positions[row] - count).clamp(min=0)
        self._kwargs |= dict(zip(_PER_TOKEN, (mask, positions), strict=True))
        self._prompt_length = self._fed

    def input_ids(self, position: int) -> torch.Tensor:
        return self._ids[:, : self._prompt_length + position]

    def run(self, last: int, tokens_of: Callable[[int, int], list[list[int]]]) -> torch.Tensor:
        """The logits [row, position, token] from the current position on, up to and including `last` at most.

        `tokens_of(start, end)` gives that slice of each row's new tokens.
        """
        if self._replays_first and self._first_logits is not None:
            self._replays_first = False
            return self._first_logits
        while self._uses_cache and self._chunk_size and self._fed < self._prompt_length - 1:
            self._forward(min(self._fed + self._chunk_size, self._prompt_length - 1), 1)
        first = self.position
        is_copy_due = not self._copies or self._fed >= self._copies[-1].fed + _TOKENS_BETWEEN_COPIES
        if self._keeps_copies and first and is_copy_due:
            self._copies.append(_Snapshot(self._fed, self._caches))
        # New tokens in the prompt's pass would count as its own, and PaliGemma's prompt sees all of itself.
        is_prompt_alone = not first and (self._keeps_copies or self._kwargs.get("token_type_ids") is not None)
        last = min(last, 0 if is_prompt_alone else first + self._most_tokens - 1)
        if not self._is_long(self._prompt_length + first) and self._rope_switch is not None:
            last = min(last, self._rope_switch - self._prompt_length)
        start = max(first - 1, 0)
        new_ids = torch.tensor(tokens_of(start, last), dtype=torch.long, device=self._ids.device)
        self._ids = torch.cat([self.input_ids(start), new_ids], dim=1)
        logits = self._forward(self._prompt_length + last, last - first + 1)
        if self._keeps_copies and not first:
            self._first_logits = logits.clone()
        return logits

    def rewind(self, position: int) -> None:
        """Go back to this position, or to one before it."""
        fed = self._prompt_length + position - 1
        if self._starts_over:
            self._is_stale = True
        elif self._keeps_copies:
            self._replays_first, fed = not position, max(fed, self._prompt_length)
            if fed < self._fed:
                while self._copies[-1].fed > fed:
                    self._copies.pop()
                fed, self._caches = self._copies[-1].fed, self._copies[-1].restored()
                self._is_cache_long = self._is_long(fed)
        else:
            for cache in self._caches.values():
                cache.crop(fed - self._fed)
        self._fed = fed

    def release(self, position: int) -> None:
        """No rewind will go before this position."""
        while len(self._copies) > 1 and self._copies[1].fed < self._prompt_length + position:
            del self._copies[0]

    def _is_long(self, length: int) -> bool:
        return self._rope_switch is not None and length > self._rope_switch

    def _per_token(self, name: str) -> torch.Tensor:
        """A batch without padding may have no mask."""
        given: torch.Tensor | None = self._grown_inputs(self._fed).get(name)
        return torch.ones_like(self._ids) if given is None else given.expand_as(self._ids)

    def _grown_inputs(self, end: int) -> dict[str, Any]:
        """Those that have a value for each token are continued to this length."""
        kwargs = dict(self._kwargs)
        grown = end - self._prompt_length
        mask_name = "decoder_attention_mask" if self._model.config.is_encoder_decoder else "attention_mask"
        if (mask := kwargs.get(mask_name)) is not None:
            kwargs[mask_name] = torch.nn.functional.pad(mask, (0, grown), value=1)
        if (positions := kwargs.get("position_ids")) is not None:
            steps = torch.arange(1, max(grown, 0) + 1, device=positions.device)
            kwargs["position_ids"] = torch.cat([positions, positions[..., -1:] + steps], dim=-1)[..., :end]
        if (kinds := kwargs.get("mm_token_type_ids")) is not None:
            kwargs["mm_token_type_ids"] = torch.nn.functional.pad(kinds, (0, grown))
        for name in ("token_type_ids", "cross_attention_mask"):  # New tokens are like the prompt's last.
            if (per_token := kwargs.get(name)) is not None:
                kwargs[name] = per_token[:, torch.arange(end).clamp(max=self._prompt_length - 1)]
        return kwargs

    @torch.no_grad()
    def _forward(self, end: int, logit_count: int) -> torch.Tensor:
        if self._is_stale or (self._fed and self._is_long(end) != self._is_cache_long):
            self._fed, self._caches, self._is_stale = 0, copy.deepcopy(self._empty_caches), False
        self._is_cache_long = self._is_long(end)
        kwargs = self._grown_inputs(end) | self._caches
        if "logits_to_keep" in kwargs:
            kwargs["logits_to_keep"] = logit_count
        inputs = self._model.prepare_inputs_for_generation(
            self._ids[:, :end],
            next_sequence_length=end - self._fed if self._uses_cache else None,
            is_first_iteration=self._fed == 0,
            **kwargs,
        )
        compiled = self._compiled if self._fed and end - self._fed == 1 else None
        outputs = (compiled or self._model)(**inputs, return_dict=True)
        if self._uses_cache:
            self._caches.update({name: outputs[name] for name in ALL_CACHE_NAMES if name in outputs.keys()})  # noqa: SIM118
        self._fed = end
        logits: torch.Tensor = outputs.logits[:, -logit_count:]
        # A CUDA graph writes its next logits in the same place.
        return logits.to(self._ids.device, copy=compiled is not None)
