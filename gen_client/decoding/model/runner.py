"""Gives each row of a batch the logits that it asks for, and keeps the model's cache in step with its tokens.

A row says which tokens it now has. The runner takes back those in the cache that differ, and feeds the rest, several in
a pass. Where the model allows it, the batch is ragged: the attention mask hides the columns that a row does not use.

    row 0    prompt  a  b  c  d         b and c came in one pass
    row 1    prompt  x  y  .  z         "." is padding, or a token that was taken back

Otherwise the rows move in lockstep: a pass feeds as many tokens as every row has, and when one goes back, all do.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, StaticLayer
from transformers.generation.utils import ALL_CACHE_NAMES

from gen_client.decoding.model.call import Model, PreparedCall
from gen_client.decoding.model.cost import Throughput, pass_cost
from gen_client.decoding.model.prompt_cache import LayerStates
from gen_client.decoding.model.quirks import rope_switch
from gen_client.decoding.model.rewinding import Restart, layers_of, rewinding_for
from gen_client.decoding.model.tree_attention import Path, logits_after_paths

_MOST_LOGITS_A_PASS = 32
"""Each is a row of the vocabulary's size for every sequence."""
_MOST_HIDDEN_SHARE, _HIDDEN_ALLOWANCE = 0.25, 64
"""Past so many hidden columns, closing them up costs less than attending over them."""


class Request(NamedTuple):
    """Position n is where the model has read the prompt and n more tokens."""

    token_ids: list[int]
    first: int
    """Logits are wanted from this position to the one after the last token."""
    safe: int = 0
    """No later request is expected to start before this position."""
    chances: Sequence[float] = ()
    """For each of the last tokens, which are a draft, that the row takes it."""


class Logits(NamedTuple):
    values: torch.Tensor
    """[row, position, token]"""
    positions: list[range]
    """For each row, those that its first entries are for. It may have to ask again for the rest."""


@dataclass
class _FedRow:
    prompt_length: int
    prompt_end: int
    """The column after the prompt's last."""
    token_ids: list[int] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)

    def keep(self, count: int) -> None:
        del self.token_ids[count:], self.columns[count:]


class ModelRunner:
    """`moves_rows` says that the model reads positions from its inputs, so that a row can move to other columns."""

    def __init__(
        self,
        model: Model,
        call: PreparedCall,
        *,
        moves_rows: bool = False,
        is_ragged: bool = False,
        expects_rewinds: bool = False,
    ) -> None:
        self._model, self._moves_rows, self._is_ragged = model, moves_rows, is_ragged
        self.throughput = Throughput(pass_cost(model))
        self._pad_id: int = call.config.pad_token_id or 0
        self._chunk_size: int | None = call.config.prefill_chunk_size
        self._kwargs = {name: value for name, value in call.model_kwargs.items() if name not in ALL_CACHE_NAMES}
        self._caches = {name: value for name, value in call.model_kwargs.items() if name in ALL_CACHE_NAMES}
        self._uses_cache = bool(self._kwargs["use_cache"])
        self._mask_name = "decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask"
        given_mask = self._kwargs.pop(self._mask_name, None)
        self._ids = call.input_ids
        self._mask: torch.Tensor = torch.ones_like(self._ids) if given_mask is None else given_mask
        self._needs_mask = given_mask is not None
        """Without one, attention has a faster kernel."""
        self._prompt_width = self._ids.shape[1]
        """The columns that were laid out as a prompt: the first ones, or all at the last merge."""
        self._rows = [_FedRow(length, self._prompt_width) for length in self._mask.sum(dim=1).tolist()]
        self._fed = 0
        """The columns that are in the cache."""
        self.fed_tokens = 0
        """Those of the last pass, unless that read the prompt."""
        self._first_logits: torch.Tensor | None = None
        """Kept, since a prompt's tokens may attend to those after them, and its last cannot be fed again alone."""
        kinds = {type(layer) for layer in layers_of(self._caches)} or {object}
        # Recurrent layers need not support several tokens on top of a state.
        self._takes_several = not self._uses_cache or kinds <= {DynamicLayer, DynamicSlidingWindowLayer, StaticLayer}
        self._rewinding = rewinding_for(model, self._caches, uses_cache=self._uses_cache, is_expected=expects_rewinds)
        self._snapshots_prompt = expects_rewinds and self._uses_cache and kinds != {DynamicLayer}
        self._rope_switch = rope_switch(model)
        may_restart = self._rope_switch is not None or (moves_rows and not is_ragged)
        self._restart = Restart(self._caches if may_restart else {})
        self._is_cache_long = False
        """Its keys were rotated as they are past `_rope_switch`."""
        is_compiled = model._valid_auto_compile_criteria(call.model_kwargs, call.config)
        self._compiled = model.get_compiled_call(call.config.compile_config) if is_compiled else None
        """For passes of one token, as in transformers' own loop. Each other length would be compiled anew."""

    @property
    def _width(self) -> int:
        return self._ids.shape[1]

    def run(self, requests: Sequence[Request | None]) -> Logits:
        """One forward pass at most, unless the cache must catch up. None stands for a row that has ended."""
        self._take_back(requests)
        self.fed_tokens = 0
        asking = [(row, request) for row, request in zip(self._rows, requests, strict=True) if request is not None]
        is_prompt_due = self._first_logits is None
        if self._first_logits is not None and any(request.first == 0 for _, request in asking):
            return Logits(self._first_logits[:, None], [range(1)] * len(self._rows))
        if not is_prompt_due:
            floor = self._width - max(len(row.token_ids) + 1 - request.safe for row, request in asking)
            self._rewinding.remember(self._caches, self._fed, floor)
        # Counted from the pass's first new column, the first whose logits some row wants. The prompt's last is -1.
        offset = min(request.first - 1 - len(row.token_ids) for row, request in asking)
        count = self._new_columns([_unfed_chances(row, request) for row, request in asking], offset)
        starts = [len(row.token_ids) + 1 + offset for row in self._rows]
        self._append(requests, count)
        values = self._feed(count - offset)
        self.fed_tokens = 0 if is_prompt_due else count * len(self._rows)
        if is_prompt_due:
            self._first_logits = values[:, 0].clone()
        return Logits(values, [range(at, len(row.token_ids) + 1) for at, row in zip(starts, self._rows, strict=True)])

    def run_trees(self, trees: Mapping[int, tuple[int, Sequence[Path]]]) -> list[torch.Tensor]:
        """For each of these rows, the logits after each path from a position that it has had. Only if ragged."""
        visible = self._mask[list(trees)].bool()
        for mask, (at, (position, _)) in zip(visible, trees.items(), strict=True):
            if columns := self._rows[at].columns[position:]:
                mask[columns[0] :] = False
        (cache,) = self._caches.values()
        return logits_after_paths(self._model, cache, list(trees), visible, [paths for _, paths in trees.values()])

    def preload(self, states: Sequence[LayerStates | None], unread: int) -> None:
        """Before the first pass: fills all but the prompts' last columns from each row's keys and values."""
        counts = [max(row.prompt_length - unread, 0) for row in self._rows]
        known = [(at, own) for at, own in enumerate(states) if own is not None and counts[at]]
        if not known:
            return
        self._fed = self._width - unread
        for index, layer in enumerate(layers_of(self._caches)):
            if (example := known[0][1][index]) is not None:
                pair = [each.new_zeros((len(states), each.shape[0], self._fed, each.shape[2])) for each in example]
                for at, own in known:
                    for whole, part in zip(pair, own[index] or (), strict=True):
                        whole[at, :, self._fed - counts[at] :] = part[:, : counts[at]]
                layer.update(*pair)

    def states_of(self, at: int) -> tuple[list[int], LayerStates]:
        """The tokens of a row that are in the cache, with a copy of their keys and values."""
        columns = self._mask[at, : self._fed].nonzero()[:, 0]
        states: LayerStates = [
            (layer.keys[at, :, columns], layer.values[at, :, columns]) if layer.is_initialized else None
            for layer in layers_of(self._caches)
        ]
        return self._ids[at, columns].tolist(), states

    def input_ids(self, unread: int, *, fills_hidden: bool) -> torch.Tensor:
        """All columns but the last few. With `fills_hidden`, a hidden one repeats the last token of its prompt."""
        ids, mask = self._ids[:, : self._width - unread], self._mask[:, : self._width - unread]
        if not (fills_hidden and self._needs_mask):
            return ids
        ends = torch.tensor([[row.prompt_end - 1] for row in self._rows], device=ids.device)
        return ids.where(mask.bool(), self._ids.gather(1, ends))

    def merge_rows(self, kept: list[int], other: "ModelRunner", added: list[int]) -> None:
        """Go on with these rows of each, aligned at their ends. Both have had a pass, and `moves_rows`."""
        parts = [(runner, rows) for runner, rows in ((self, kept), (other, added)) if rows]
        for runner, _ in parts:
            runner._close_up()
        fed_rows = [runner._rows[at] for runner, rows in parts for at in rows]
        lengths = [row.prompt_length + len(row.token_ids) for row in fed_rows]
        width = max(lengths)

        def joined(tensors: Iterable[Any], size: int = width, dim: int = -1) -> torch.Tensor:
            return torch.cat([_last(each[rows], size, dim) for each, (_, rows) in zip(tensors, parts, strict=True)])

        for layer, *sources in zip(*(layers_of(runner._caches) for runner, _ in [(self, kept), *parts]), strict=True):
            if layer.is_initialized:  # One that reads another's keys has none.
                size = min(width, layer.sliding_window - 1) if layer.is_sliding else width
                layer.keys = joined((each.keys for each in sources), size, -2)
                layer.values = joined((each.values for each in sources), size, -2)
                if layer.is_sliding:
                    layer.cumulative_length = width
        self._ids, self._mask = joined(runner._ids for runner, _ in parts), joined(runner._mask for runner, _ in parts)
        first_logits: Any = [runner._first_logits for runner, _ in parts]
        self._first_logits = joined(first_logits, first_logits[0].shape[1])
        self._rows = [_aligned(row, width) for row in fed_rows]
        self._fed = self._prompt_width = width
        self._needs_mask = min(lengths) < width
        self._rewinding.forget()

    def _close_up(self) -> None:
        """Brings every column into the cache, and moves the hidden ones in front of their row's tokens."""
        if self._fed < self._width:
            self._feed(1)
        if any(row.prompt_end + len(row.columns) < self._width for row in self._rows) and self._is_ragged:
            order = self._move_hidden_columns()
            for layer in layers_of(self._caches):
                if layer.is_initialized:
                    layer.keys = layer.keys.take_along_dim(order[:, None, :, None], dim=2)
                    layer.values = layer.values.take_along_dim(order[:, None, :, None], dim=2)

    def _move_hidden_columns(self) -> torch.Tensor:
        order = self._mask.argsort(dim=1, stable=True)
        self._ids, self._mask = self._ids.gather(1, order), self._mask.gather(1, order)
        self._rows = [_aligned(row, self._width) for row in self._rows]
        return order

    def _take_back(self, requests: Sequence[Request | None]) -> None:
        """Leaves each row with the tokens that it still has, and none from before its first position."""
        counts = {}
        for at, (row, request) in enumerate(zip(self._rows, requests, strict=True)):
            if request is not None and (count := _usable(row.token_ids, request)) < len(row.token_ids):
                counts[at] = count
        target = min((self._rows[at].columns[count] for at, count in counts.items()), default=self._width)
        if self._is_ragged:
            self._hide(counts)
            needed = [
                row.columns[-1] + 1 for row, asks in zip(self._rows, requests, strict=True) if row.columns and asks
            ]
            self._cut(max(needed + [row.prompt_end for row in self._rows]))
            longest = max(row.prompt_length + len(row.token_ids) for row in self._rows)
            if self._width - longest > _MOST_HIDDEN_SHARE * longest + _HIDDEN_ALLOWANCE:
                self.merge_rows(list(range(len(self._rows))), self, [])
        elif target >= self._prompt_width:
            self._cut(target)
        else:
            # After a merge, going back together would cut into another row's prompt, so all are read again.
            self._hide(counts)
            self._move_hidden_columns()
            self._start_over()
            self._prompt_width = self._width

    def _hide(self, counts: Mapping[int, int]) -> None:
        if hidden := [(at, column) for at, count in counts.items() for column in self._rows[at].columns[count:]]:
            self._mask[tuple(torch.tensor(hidden, device=self._mask.device).T)] = 0
            self._needs_mask = self._needs_mask or len(self._rows) > 1 or not self._is_ragged
        for at, count in counts.items():
            self._rows[at].keep(count)

    def _cut(self, width: int) -> None:
        if width < self._width:
            self._ids, self._mask = self._ids[:, :width], self._mask[:, :width]
            for row in self._rows:
                row.keep(bisect_left(row.columns, width))
        if width < self._fed:
            self._caches, self._fed = self._rewinding.rewound(self._caches, self._fed, width)
            if self._fed < width:
                self._is_cache_long = self._is_long(self._fed)

    def _start_over(self) -> None:
        self._caches, self._fed = self._restart.rewound(self._caches, self._fed, 0)
        self._rewinding.forget()

    def _new_columns(self, unfed: list[list[float]], offset: int) -> int:
        """`unfed` has for each row the chance that each of its tokens that are not in the cache is of use."""
        # New tokens in the prompt's pass would be in its snapshot, and PaliGemma's prompt sees all of itself.
        if offset < 0 and (self._snapshots_prompt or self._kwargs.get("token_type_ids") is not None):
            return 0
        count = min(map(len, unfed))
        if self._is_ragged:
            prompt = [1.0] * (offset < 0)  # Its last column gives a token too.
            count = max(self.throughput.columns([prompt + each for each in unfed]) - len(prompt), offset + 1)
        count = min(count, offset + (_MOST_LOGITS_A_PASS if self._takes_several else 1))
        if self._rope_switch is not None and not self._is_long(self._width + offset + 1):
            count = min(count, self._rope_switch - self._width)
        return count

    def _append(self, requests: Sequence[Request | None], count: int) -> None:
        block, lengths = [], []
        for row, request in zip(self._rows, requests, strict=True):
            new = [] if request is None else request.token_ids[len(row.token_ids) :][:count]
            padded = new + [self._pad_id] * (count - len(new))
            shown = new if self._is_ragged else padded
            row.token_ids += shown
            row.columns += range(self._width, self._width + len(shown))
            block.append([padded, [1] * len(shown) + [0] * (count - len(shown))])
            lengths.append(len(shown))
        ids, mask = torch.tensor(block, dtype=torch.long, device=self._ids.device).unbind(dim=1)
        self._ids, self._mask = torch.cat([self._ids, ids], dim=1), torch.cat([self._mask, mask], dim=1)
        self._needs_mask = self._needs_mask or min(lengths) < count

    def _is_long(self, length: int) -> bool:
        return self._rope_switch is not None and length > self._rope_switch

    def _feed(self, logit_count: int) -> torch.Tensor:
        """Brings every column into the cache, and returns the logits of the last few."""
        unwanted = self._width - logit_count
        if self._uses_cache:
            while self._chunk_size and self._fed < min(self._prompt_width - 1, unwanted):
                self._forward(min(self._fed + self._chunk_size, self._prompt_width - 1, unwanted), 1)
            if not self._fed and self._prompt_width <= unwanted and self._kwargs.get("token_type_ids") is not None:
                self._forward(self._prompt_width, 1)
            while not self._takes_several and 0 < self._fed < unwanted:
                self._forward(self._fed + 1, 1)
        return self._forward(self._width, logit_count)

    def _inputs(self, end: int) -> dict[str, Any]:
        """Those that have a value for each token are continued to this length."""
        kwargs = dict(self._kwargs)
        if self._needs_mask:
            kwargs[self._mask_name] = self._mask[:, :end]
        if self._moves_rows:
            kwargs["position_ids"] = (self._mask[:, :end].cumsum(dim=1) - 1).clamp(min=0)
        elif (positions := kwargs.get("position_ids")) is not None:
            steps = torch.arange(1, max(end - self._prompt_width, 0) + 1, device=positions.device)
            kwargs["position_ids"] = torch.cat([positions, positions[..., -1:] + steps], dim=-1)[..., :end]
        if (kinds := kwargs.get("mm_token_type_ids")) is not None:
            kwargs["mm_token_type_ids"] = pad(kinds, (0, end - self._prompt_width))
        for name in ("token_type_ids", "cross_attention_mask"):  # New tokens are like the prompt's last.
            if (per_token := kwargs.get(name)) is not None:
                kwargs[name] = per_token[:, torch.arange(end).clamp(max=self._prompt_width - 1)]
        return kwargs

    @torch.no_grad()
    def _forward(self, end: int, logit_count: int) -> torch.Tensor:
        if self._fed and self._is_long(end) != self._is_cache_long:
            self._start_over()
        self._is_cache_long = self._is_long(end)
        kwargs = self._inputs(end) | self._caches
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


def _unfed_chances(row: _FedRow, request: Request) -> list[float]:
    sure = len(request.token_ids) - len(request.chances) - len(row.token_ids)
    return [*[1.0] * sure, *request.chances]


def _usable(fed: list[int], request: Request) -> int:
    """How many of the tokens that were fed can stay. The one before the first position must be fed for its logits."""
    count = min(len(fed), max(request.first - 1, 0))
    if fed[:count] == request.token_ids[:count]:
        return count
    return len(commonprefix([fed[:count], request.token_ids[:count]]))  # noqa: RUF071


def _aligned(row: _FedRow, width: int) -> _FedRow:
    """The row with its tokens in the last columns."""
    start = width - len(row.token_ids)
    return _FedRow(row.prompt_length, start, row.token_ids.copy(), list(range(start, width)))


def _last(tensor: torch.Tensor, size: int, dim: int) -> torch.Tensor:
    """Cut, or filled with zeros, at the start of that dimension, which counts from the end."""
    return pad(tensor, (0, 0) * (-1 - dim) + (size - tensor.shape[dim], 0))
