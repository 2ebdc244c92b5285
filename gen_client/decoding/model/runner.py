"""Gives each row of a batch the logits that it asks for, and keeps the model's cache in step with its tokens.

A row says which tokens it now has. The runner takes back those in the cache that differ, and feeds the rest, several in
a pass. Where the model allows it, the batch is ragged: the attention mask hides the columns that a row does not use.

    row 0    prompt  a  b  c  d         b and c came in one pass
    row 1    prompt  x  y  .  z         "." is padding, or a token that was taken back

Otherwise the rows move in lockstep: a pass feeds as many tokens as every row has, and when one goes back, all do.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import NamedTuple

import torch

from gen_client.decoding.model.cached_model import CachedModel, Columns, joined
from gen_client.decoding.model.call import Model, PreparedCall
from gen_client.decoding.model.cost import Throughput, pass_cost
from gen_client.decoding.model.prompt_cache import LayerStates
from gen_client.decoding.model.tree_attention import Path, logits_after_paths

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
    def __init__(
        self,
        model: Model,
        call: PreparedCall,
        *,
        moves_rows: bool = False,
        is_ragged: bool = False,
        expects_rewinds: bool = False,
    ) -> None:
        self._is_ragged, self._pad_id = is_ragged, int(call.config.pad_token_id or 0)
        may_start_over = moves_rows and not is_ragged
        self._model = CachedModel(
            model, call, moves_rows=moves_rows, may_start_over=may_start_over, expects_rewinds=expects_rewinds
        )
        self._columns = self._model.prompt
        self._rows = [_FedRow(length, self._columns.width) for length in self._columns.mask.sum(dim=1).tolist()]
        self._first_logits: torch.Tensor | None = None
        """Kept, since a prompt's tokens may attend to those after them, and its last cannot be fed again alone."""
        self.throughput = Throughput(pass_cost(model))
        self.fed_tokens = 0
        """Those of the last pass, unless that read the prompt."""

    def run(self, requests: Sequence[Request | None]) -> Logits:
        """One forward pass at most, unless the cache must catch up. None stands for a row that has ended."""
        self._take_back(requests)
        self.fed_tokens = 0
        asking = [(row, request) for row, request in zip(self._rows, requests, strict=True) if request is not None]
        if self._first_logits is not None:
            if any(request.first == 0 for _, request in asking):
                return Logits(self._first_logits[:, None], [range(1)] * len(self._rows))
            reach = max(len(row.token_ids) + 1 - request.safe for row, request in asking)
            self._model.remember(floor=self._columns.width - reach)
        # Counted from the pass's first new column, the first whose logits some row wants. The prompt's last is -1.
        offset = min(request.first - 1 - len(row.token_ids) for row, request in asking)
        count = self._new_columns([_unfed_chances(row, request) for row, request in asking], offset)
        starts = [len(row.token_ids) + 1 + offset for row in self._rows]
        self._append(requests, count)
        values = self._model.feed(self._columns, count - offset)
        if self._first_logits is None:
            self._first_logits = values[:, 0].clone()
        else:
            self.fed_tokens = count * len(self._rows)
        return Logits(values, [range(at, len(row.token_ids) + 1) for at, row in zip(starts, self._rows, strict=True)])

    def run_trees(self, trees: Mapping[int, tuple[int, Sequence[Path]]]) -> list[torch.Tensor]:
        """For each of these rows, the logits after each path from a position that it has had. Only if ragged."""
        visible = self._columns.mask[list(trees)].bool()
        for mask, (at, (position, _)) in zip(visible, trees.items(), strict=True):
            if columns := self._rows[at].columns[position:]:
                mask[columns[0] :] = False
        (cache,), paths = self._model.caches.values(), [paths for _, paths in trees.values()]
        return logits_after_paths(self._model.model, cache, list(trees), visible, paths)

    def preload(self, states: Sequence[LayerStates | None], unread: int) -> None:
        """Before the first pass: fills all but the prompts' last columns from each row's keys and values."""
        counts = [max(row.prompt_length - unread, 0) for row in self._rows]
        self._model.preload(states, counts, self._columns.width - unread)

    def states_of(self, row: int) -> tuple[list[int], LayerStates]:
        """The tokens of a row that are in the cache, with a copy of their keys and values."""
        columns = self._columns.mask[row, : self._model.length].nonzero()[:, 0]
        return self._columns.ids[row, columns].tolist(), self._model.states_of(row, columns)

    def input_ids(self, unread: int, *, fills_hidden: bool) -> torch.Tensor:
        """All columns but the last few. With `fills_hidden`, a hidden one repeats the last token of its prompt."""
        ids, mask, needs_mask, _ = self._columns
        if fills_hidden and needs_mask:
            ends = torch.tensor([[row.prompt_end - 1] for row in self._rows], device=ids.device)
            ids = ids.where(mask.bool(), ids.gather(1, ends))
        return ids[:, : self._columns.width - unread]

    def merge_rows(self, kept: list[int], other: "ModelRunner", added: list[int]) -> None:
        """Go on with these rows of each, aligned at their ends. Both have had a pass, and `moves_rows`."""
        parts = [(runner, rows) for runner, rows in ((self, kept), (other, added)) if rows]
        runners, rows = [runner for runner, _ in parts], [own for _, own in parts]
        for runner in runners:
            runner._close_up()
        fed_rows = [runner._rows[at] for runner, own in parts for at in own]
        lengths = [row.prompt_length + len(row.token_ids) for row in fed_rows]
        width = max(lengths)
        self._model.join([(runner._model, own) for runner, own in parts], width)
        ids, mask = (joined([runner._columns[at] for runner in runners], rows, width) for at in range(2))
        first_logits = [runner._first_logits for runner in runners if runner._first_logits is not None]
        self._first_logits = joined(first_logits, rows, first_logits[0].shape[1])
        self._columns = Columns(ids, mask, min(lengths) < width, width)
        self._rows = [_aligned(row, width) for row in fed_rows]

    def _close_up(self) -> None:
        """Brings every column into the cache, and moves the hidden ones in front of their row's tokens."""
        if self._model.length < self._columns.width:
            self._model.feed(self._columns, 1)
        if self._is_ragged and any(row.prompt_end + len(row.columns) < self._columns.width for row in self._rows):
            self._model.reorder(self._move_hidden_columns())

    def _move_hidden_columns(self) -> torch.Tensor:
        ids, mask, needs_mask, _ = self._columns
        order = mask.argsort(dim=1, stable=True)
        self._columns = Columns(ids.gather(1, order), mask.gather(1, order), needs_mask, ids.shape[1])
        self._rows = [_aligned(row, ids.shape[1]) for row in self._rows]
        return order

    def _take_back(self, requests: Sequence[Request | None]) -> None:
        """Leaves each row with the tokens that it still has, and none from before its first position."""
        asking = {at: request for at, request in enumerate(requests) if request is not None}
        counts = {at: _usable(self._rows[at].token_ids, request) for at, request in asking.items()}
        gone = {at: columns for at, count in counts.items() if (columns := self._rows[at].columns[count:])}
        target = min((columns[0] for columns in gone.values()), default=self._columns.width)
        if self._is_ragged:
            self._hide(gone)
            ends = [self._rows[at].columns[-1] + 1 for at in asking if self._rows[at].columns]
            self._cut(max(ends + [row.prompt_end for row in self._rows]))
            longest = max(row.prompt_length + len(row.token_ids) for row in self._rows)
            if self._columns.width - longest > _MOST_HIDDEN_SHARE * longest + _HIDDEN_ALLOWANCE:
                self.merge_rows(list(range(len(self._rows))), self, [])
        elif target >= self._columns.prompt_width:
            self._cut(target)
        else:
            # After a merge, going back together would cut into another row's prompt, so all are read again.
            self._hide(gone)
            self._move_hidden_columns()
            self._model.start_over()

    def _hide(self, gone: Mapping[int, list[int]]) -> None:
        """These last columns of each row."""
        for at, columns in gone.items():
            self._rows[at].keep(len(self._rows[at].columns) - len(columns))
        # A lone row of a ragged batch loses its columns by the cut that follows.
        if gone and (len(self._rows) > 1 or not self._is_ragged):
            hidden = [(at, column) for at, columns in gone.items() for column in columns]
            self._columns.mask[tuple(torch.tensor(hidden, device=self._columns.mask.device).T)] = 0
            self._columns = self._columns._replace(needs_mask=True)

    def _cut(self, width: int) -> None:
        if width < self._columns.width:
            self._columns = self._columns._replace(ids=self._columns.ids[:, :width], mask=self._columns.mask[:, :width])
            for row in self._rows:
                row.keep(bisect_left(row.columns, width))
        self._model.rewind(width)

    def _new_columns(self, unfed: list[list[float]], offset: int) -> int:
        """`unfed` has for each row the chance that each of its tokens that are not in the cache is of use."""
        count = min(map(len, unfed))
        if self._is_ragged:
            prompt = [1.0] * (offset < 0)  # Its last column gives a token too.
            count = max(self.throughput.columns([prompt + each for each in unfed]) - len(prompt), offset + 1)
        return min(count, self._model.most_new_columns(self._columns.width, offset))

    def _append(self, requests: Sequence[Request | None], count: int) -> None:
        ids, mask, needs_mask, prompt_width = self._columns
        block = []
        for row, request in zip(self._rows, requests, strict=True):
            new = [] if request is None else request.token_ids[len(row.token_ids) :][:count]
            padded = new + [self._pad_id] * (count - len(new))
            shown = new if self._is_ragged else padded
            row.token_ids += shown
            row.columns += range(ids.shape[1], ids.shape[1] + len(shown))
            block.append([padded, [1] * len(shown) + [0] * (count - len(shown))])
            needs_mask = needs_mask or len(shown) < count
        new_ids, new_mask = torch.tensor(block, dtype=torch.long, device=ids.device).unbind(dim=1)
        self._columns = Columns(torch.cat([ids, new_ids], 1), torch.cat([mask, new_mask], 1), needs_mask, prompt_width)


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
