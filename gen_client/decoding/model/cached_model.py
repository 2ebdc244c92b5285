"""A model with the cache of one batch. It feeds the columns that the cache lacks, in whatever way the model needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, StaticLayer
from transformers.generation.utils import ALL_CACHE_NAMES

from gen_client.decoding.model.call import Model, PreparedCall
from gen_client.decoding.model.prompt_cache import LayerStates
from gen_client.decoding.model.quirks import rope_switch
from gen_client.decoding.model.rewinding import Restart, layers_of, rewinding_for

_MOST_LOGITS_A_PASS = 32
"""Each is a row of the vocabulary's size for every sequence."""


class Columns(NamedTuple):
    """All that a batch's model is to have read."""

    ids: torch.Tensor
    mask: torch.Tensor
    needs_mask: bool
    """Some column is hidden. Without a mask, attention has a faster kernel."""
    prompt_width: int
    """How many were laid out as a prompt: the first ones, or all at the last merge."""

    @property
    def width(self) -> int:
        return self.ids.shape[1]


class CachedModel:
    """`moves_rows` says that the model reads positions from its inputs, so that a row can move to other columns."""

    def __init__(
        self, model: Model, call: PreparedCall, *, moves_rows: bool, may_start_over: bool, expects_rewinds: bool
    ) -> None:
        self.model, self._moves_rows = model, moves_rows
        self.caches = {name: value for name, value in call.model_kwargs.items() if name in ALL_CACHE_NAMES}
        self.length = 0
        """The columns that are in the cache."""
        self._chunk_size: int | None = call.config.prefill_chunk_size
        self._kwargs = {name: value for name, value in call.model_kwargs.items() if name not in ALL_CACHE_NAMES}
        self._uses_cache = bool(self._kwargs["use_cache"])
        self._mask_name = "decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask"
        ids, mask = call.input_ids, self._kwargs.pop(self._mask_name, None)
        self.prompt = Columns(ids, torch.ones_like(ids) if mask is None else mask, mask is not None, ids.shape[1])
        kinds = {type(layer) for layer in layers_of(self.caches)} or {object}
        # Recurrent layers need not support several tokens on top of a state.
        self._takes_several = not self._uses_cache or kinds <= {DynamicLayer, DynamicSlidingWindowLayer, StaticLayer}
        self._rewinding = rewinding_for(model, self.caches, uses_cache=self._uses_cache, is_expected=expects_rewinds)
        self._sees_whole_prompt = self._kwargs.get("token_type_ids") is not None
        """As PaliGemma's does, so that new tokens in its pass would count as its own."""
        self._snapshots_prompt = expects_rewinds and self._uses_cache and kinds != {DynamicLayer}
        self._rope_switch = rope_switch(model)
        self._restart = Restart(self.caches if may_start_over or self._rope_switch is not None else {})
        self._is_cache_long = False
        """Its keys were rotated as they are past `_rope_switch`."""
        is_compiled = model._valid_auto_compile_criteria(call.model_kwargs, call.config)
        self._compiled = model.get_compiled_call(call.config.compile_config) if is_compiled else None
        """For passes of one token, as in transformers' own loop. Each other length would be compiled anew."""

    def most_new_columns(self, width: int, offset: int) -> int:
        """For a pass whose first logits are those of the new column at `offset`, where the prompt's last is -1."""
        if offset < 0 and (self._snapshots_prompt or self._sees_whole_prompt):
            return 0
        most = offset + (_MOST_LOGITS_A_PASS if self._takes_several else 1)
        is_before_switch = self._rope_switch is not None and not self._is_long(width + offset + 1)
        return min(most, (self._rope_switch or 0) - width) if is_before_switch else most

    def feed(self, columns: Columns, logit_count: int) -> torch.Tensor:
        """Brings every column into the cache, and returns the logits of the last few."""
        unwanted = columns.width - logit_count
        if self._uses_cache:
            while self._chunk_size and self.length < (end := min(columns.prompt_width - 1, unwanted)):
                self._forward(columns, min(self.length + self._chunk_size, end), 1)
            if not self.length and columns.prompt_width <= unwanted and self._sees_whole_prompt:
                self._forward(columns, columns.prompt_width, 1)
            while not self._takes_several and 0 < self.length < unwanted:
                self._forward(columns, self.length + 1, 1)
        return self._forward(columns, columns.width, logit_count)

    def remember(self, floor: int) -> None:
        """Called between passes. No rewind is expected to go below `floor`."""
        self._rewinding.remember(self.caches, self.length, floor)

    def rewind(self, width: int) -> None:
        """Leaves so many columns in the cache at most."""
        if width < self.length:
            self.caches, self.length = self._rewinding.rewound(self.caches, self.length, width)
            if self.length < width:
                self._is_cache_long = self._is_long(self.length)

    def start_over(self) -> None:
        self.caches, self.length = self._restart.rewound(self.caches, self.length, 0)
        self._rewinding.forget()

    def preload(self, states: Sequence[LayerStates | None], counts: Sequence[int], length: int) -> None:
        """Fills an empty cache to that length. Each row gets so many tokens of its states, in its last columns."""
        known = [(at, own) for at, own in enumerate(states) if own is not None and counts[at]]
        for index, layer in enumerate(layers_of(self.caches) if known else ()):
            if (example := known[0][1][index]) is not None:
                pair = [each.new_zeros((len(states), each.shape[0], length, each.shape[2])) for each in example]
                for at, own in known:
                    for whole, part in zip(pair, own[index] or (), strict=True):
                        whole[at, :, length - counts[at] :] = part[:, : counts[at]]
                layer.update(*pair)
                self.length = length

    def states_of(self, row: int, columns: torch.Tensor) -> LayerStates:
        """A copy of the keys and values in these columns."""
        return [
            (layer.keys[row, :, (at := columns.to(layer.keys.device))], layer.values[row, :, at])
            if layer.is_initialized
            else None
            for layer in layers_of(self.caches)
        ]

    def reorder(self, order: torch.Tensor) -> None:
        """Of each row's columns, under full attention."""
        for layer in layers_of(self.caches):
            if layer.is_initialized:
                at = order.to(layer.keys.device)[:, None, :, None]  # A model may be split over devices.
                layer.keys = layer.keys.take_along_dim(at, dim=2)
                layer.values = layer.values.take_along_dim(at, dim=2)

    def join(self, parts: Sequence[tuple["CachedModel", list[int]]], width: int) -> None:
        """Its cache becomes these rows of each one's, aligned at their ends."""
        rows = [own for _, own in parts]
        for layer, *sources in zip(layers_of(self.caches), *(layers_of(each.caches) for each, _ in parts), strict=True):
            if layer.is_initialized:  # One that reads another's keys has none.
                size = min(width, layer.sliding_window - 1) if layer.is_sliding else width
                layer.keys = joined([each.keys for each in sources], rows, size, -2)
                layer.values = joined([each.values for each in sources], rows, size, -2)
                if layer.is_sliding:
                    layer.cumulative_length = width
        self.length = width
        self._rewinding.forget()

    def _is_long(self, length: int) -> bool:
        return self._rope_switch is not None and length > self._rope_switch

    def _inputs(self, columns: Columns, end: int) -> dict[str, Any]:
        """Those that have a value for each token are continued to this length."""
        kwargs, mask, new = dict(self._kwargs), columns.mask[:, :end], end - columns.prompt_width
        if columns.needs_mask:
            kwargs[self._mask_name] = mask
        if self._moves_rows:
            kwargs["position_ids"] = (mask.cumsum(dim=1) - 1).clamp(min=0)
        elif (positions := kwargs.get("position_ids")) is not None:
            steps = torch.arange(1, max(new, 0) + 1, device=positions.device)
            kwargs["position_ids"] = torch.cat([positions, positions[..., -1:] + steps], dim=-1)[..., :end]
        if (kinds := kwargs.get("mm_token_type_ids")) is not None:
            kwargs["mm_token_type_ids"] = pad(kinds, (0, new))
        for name in ("token_type_ids", "cross_attention_mask"):  # New tokens are like the prompt's last.
            if (per_token := kwargs.get(name)) is not None:
                kwargs[name] = per_token[:, torch.arange(end).clamp(max=columns.prompt_width - 1)]
        return kwargs

    @torch.no_grad()
    def _forward(self, columns: Columns, end: int, logit_count: int) -> torch.Tensor:
        if self.length and self._is_long(end) != self._is_cache_long:
            self.start_over()
        self._is_cache_long = self._is_long(end)
        kwargs = self._inputs(columns, end) | self.caches
        if "logits_to_keep" in kwargs:
            kwargs["logits_to_keep"] = logit_count
        inputs = self.model.prepare_inputs_for_generation(
            columns.ids[:, :end],
            next_sequence_length=end - self.length if self._uses_cache else None,
            is_first_iteration=self.length == 0,
            **kwargs,
        )
        compiled = self._compiled if self.length and end - self.length == 1 else None
        outputs = (compiled or self.model)(**inputs, return_dict=True)
        if self._uses_cache:
            self.caches.update({name: outputs[name] for name in ALL_CACHE_NAMES if name in outputs.keys()})  # noqa: SIM118
        self.length = end
        logits: torch.Tensor = outputs.logits[:, -logit_count:]
        # A CUDA graph writes its next logits in the same place.
        return logits.to(columns.ids.device, copy=compiled is not None)


def joined(tensors: Sequence[Any], rows: Sequence[list[int]], size: int, dim: int = -1) -> torch.Tensor:
    """These rows of each, cut or filled with zeros at the start of that dimension, which counts from the end."""
    fitted = (
        pad(tensor[own], (0, 0) * (-1 - dim) + (size - tensor.shape[dim], 0))
        for tensor, own in zip(tensors, rows, strict=True)
    )
    return torch.cat(list(fitted))
