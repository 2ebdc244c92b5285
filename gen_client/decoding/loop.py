"""The decoding loop for greedy search and sampling.

transformers' own loop adds exactly one token to every row at every step. Here a row asks for the logits along the
tokens that it expects, forced or drafted, and uses them for as long as the tokens that it takes are those.

Rows of different calls can share a loop, since each row has its own guide, stops, limit, seed and sampler. A row whose
guide fails at a step ends with that error, and the others go on.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from transformers import EosTokenCriteria, MaxLengthCriteria, MaxTimeCriteria

from gen_client.backtracking.base import Branches
from gen_client.decoding.model.prefixes import Prefixes
from gen_client.decoding.model.runner import Logits, ModelRunner, Request
from gen_client.decoding.plan import Feature, Plan
from gen_client.decoding.row import Row
from gen_client.decoding.sampler import Pick, Sampler
from maskwire_proto.errors import GuideError, ServiceUnavailable, TokenRejected, VocabularyError

_TREES_A_PASS = 8
"""Each node of each takes a row of logits."""
_MASK_ERRORS = (GuideError, TokenRejected, VocabularyError)
"""These come of one row's guide and tokens."""


class Sampling(NamedTuple):
    settings: object
    """Samplers with equal settings do the same, so their rows can be sampled together."""
    sampler: Sampler


class DecodingLoop:
    def __init__(
        self,
        plan: Plan,
        runner: ModelRunner,
        sampling: Sampling,
        criteria: Sequence[object],
        rows: Sequence[Row],
        idle: Pick,
        *,
        is_remote: bool,
        prefixes: Prefixes | None = None,
    ) -> None:
        """`idle` is for a row that takes no token at a step."""
        self._runner, self._masker, self._idle = runner, sampling.sampler.masker, idle
        self.rows = rows
        self._sampling = dict.fromkeys(rows, sampling)
        """Of the rows that have not moved to another loop."""
        self.is_refilled = plan.has(Feature.REFILLING)
        self._jumps, self._has_free_positions = plan.has(Feature.JUMP_FORWARD), plan.has(Feature.FREE_POSITIONS)
        self._drafts, self._is_remote, self._prefixes = plan.has(Feature.DRAFTS), is_remote, prefixes
        self._criteria = [each for each in criteria if type(each) not in (MaxLengthCriteria, EosTokenCriteria)]
        self._logits_width = 0
        """It is known once the loop has had a pass."""

    @property
    def live(self) -> list[Row]:
        return [row for row in self._sampling if not row.is_over]

    def move_rows(self, other: "DecodingLoop", rows: Sequence[Row]) -> None:
        """Drop the rows that are not live, and take over these of the other loop. Both have had a pass."""
        kept = self.live
        self._runner.merge_rows(list(map(self.rows.index, kept)), other._runner, list(map(other.rows.index, rows)))
        self.rows, self._sampling = [*kept, *rows], {row: self._sampling[row] for row in kept}
        for row in rows:
            own = other._sampling.pop(row)
            self._sampling[row] = next((each for each in self._sampling.values() if each.settings == own.settings), own)

    def run(self) -> Iterator[None]:
        """Generate every row, pausing after each forward pass."""
        while self.live:
            self.run_pass()
            yield

    def run_pass(self) -> None:
        while live := self.live:
            if self.is_refilled and self._logits_width and len(live) < len(self.rows):
                self.move_rows(self, [])
            try:
                self._run_pass(live)
                return
            except _MASK_ERRORS:
                # Masks are made for the whole batch, and their error does not say whose it is.
                scores = torch.zeros(1, self._logits_width)
                for row in self.live if self._logits_width else ():
                    self._attempt(row, self._masker.apply, [row.transcript.follower], scores)
                if self.live == live:
                    raise

    @staticmethod
    def _attempt(row: Row, action: Callable[..., object], *arguments: object) -> None:
        """An error ends just this row, unless it is an outage, for which each row would wait in turn."""
        try:
            action(*arguments)
        except ServiceUnavailable:
            raise
        except Exception as error:
            row.abort(error)

    def _run_pass(self, live: Sequence[Row]) -> None:
        requests = self._drafted_requests(live) if self._drafts else self._requests(live)
        logits, taken = self._runner.run(requests), 0
        self._logits_width = logits.values.shape[2]
        while due := self._due(requests, logits):
            self._step(min(due), due[min(due)], logits, is_first=not taken)
            self._answer_branches()
            taken += len(due[min(due)])
        if self._runner.fed_tokens:
            self._runner.throughput.count(self._runner.fed_tokens, taken)
        for at, (row, request) in enumerate(zip(self.rows, requests, strict=True)):
            if self._prefixes is not None and request is not None and row.is_over:
                self._prefixes.keep(self._runner, at)
        if self._is_remote:  # A result says whether its text is complete, and each would ask in a message of its own.
            self._masker.request([row.transcript.follower for row in live if row.is_over])
            self._masker.wait()

    def _drafted_requests(self, live: Sequence[Row]) -> list[Request | None]:
        # Beside other rows, a token that would not pay by itself may ride in a column that does.
        least = self._runner.throughput.least_chance(len(live)) / min(len(live), 2)
        drafting, drafts = {row: row.drafting(least) for row in live}, {}
        while drafting:
            needs = {}
            for row, steps in drafting.items():
                try:
                    needs[row] = next(steps)
                    while not self._is_remote:
                        next(steps)
                except StopIteration as stop:
                    drafts[row] = stop.value
            if drafting := {row: steps for row, steps in drafting.items() if row not in drafts}:
                self._masker.request_along(*zip(*(needs[row] for row in drafting), strict=True))
                self._masker.wait()
        requests = {row: row.request(drafts[row]) for row in live}
        if self._is_remote:
            masked = [(row.transcript.follower.matcher, requests[row]) for row in live if row.question is None]
            along = {matcher: each.token_ids[each.first :] for matcher, each in masked if matcher is not None}
            self._masker.request_along(list(along), list(along.values()))
        return list(map(requests.get, self.rows))

    def _requests(self, live: Sequence[Row]) -> list[Request | None]:
        rows = [row for row in live if row.question is None]
        self._masker.request([row.transcript.follower for row in rows])
        # Looking for forced tokens now means waiting for the service in front of the pass, and not during it.
        # That is likely to save a pass only at the start, or if most rows are known to have some.
        unknown = [row for row in rows if not row.queue]
        is_likely = len(unknown) <= (len(rows) + 1) // 2 or not any(map(len, rows))
        if self._jumps and self._is_remote and not is_likely:
            self._masker.prepare_forced_meanwhile([row.transcript.follower for row in unknown])
        elif self._jumps:
            self._queue_forced_tokens(rows)
        return [None if row.is_over else row.request() for row in self.rows]

    def _queue_forced_tokens(self, rows: Sequence[Row]) -> None:
        self._masker.prepare_forced([row.transcript.follower for row in rows if not row.queue])
        for row in rows:
            self._attempt(row, row.queue_forced_tokens)

    def _due(self, requests: Sequence[Request | None], logits: Logits) -> dict[int, list[int]]:
        """For each column of the logits, the rows that wait for just what it holds."""
        due: dict[int, list[int]] = {}
        for at, (row, request, positions) in enumerate(zip(self.rows, requests, logits.positions, strict=True)):
            if request is not None and not row.is_over:
                context = row.context()
                is_read = len(context) in positions and len(context) >= request.first
                if is_read and context == request.token_ids[: len(context)]:
                    due.setdefault(len(context) - positions.start, []).append(at)
        return due

    def _step(self, column: int, due: list[int], logits: Logits, is_first: bool) -> None:
        masked = [self.rows[at] for at in due if self.rows[at].question is None]
        if self._is_remote and not is_first:
            self._masker.request([row.transcript.follower for row in masked])
        self._masker.wait()
        if self._jumps:
            self._queue_forced_tokens(masked)
        by_sampler: dict[Sampler, list[int]] = {}
        for at in due:
            if not (row := self.rows[at]).is_over:
                by_sampler.setdefault(self._sampling[row].sampler, []).append(at)
        for sampler, rows in by_sampler.items():
            self._sample(sampler, column, rows, logits)

    def _sample(self, sampler: Sampler, column: int, due: list[int], logits: Logits) -> None:
        is_whole = len(due) == len(self.rows) or not self._has_free_positions
        shown = list(range(len(self.rows))) if is_whole else due
        selection = slice(None) if is_whole else due
        unread = logits.values.shape[1] - 1 - column
        all_ids = functools.partial(self._runner.input_ids, unread, fills_hidden=self._has_free_positions)
        picks = [self.rows[at].pick(self._idle) if at in due else self._idle for at in shown]
        steps = sampler.steps(picks, logits.values[selection, column], lambda: all_ids()[selection])
        lengths = [len(self.rows[at]) for at in due]
        for at, step in zip(shown, steps, strict=True):
            if at in due:
                self.rows[at].note_alternatives(logits.values[at, column])
                self._attempt(self.rows[at], self.rows[at].take, step)
        if self._criteria:
            chosen = torch.full((len(self.rows), 1), self._idle.queued or 0)
            chosen[shown, 0] = torch.tensor([step.token_id for step in steps])
            ids = all_ids()
            kept = [at for at, length in zip(due, lengths, strict=True) if len(self.rows[at]) > length]
            self._apply_criteria(torch.cat([ids, chosen.to(ids.device)], dim=1), kept)

    def _apply_criteria(self, input_ids: torch.Tensor, rows: list[int]) -> None:
        for criterion in self._criteria:
            halts = torch.as_tensor(criterion(input_ids, None)).expand(len(self.rows)).tolist()  # type: ignore[operator]
            for at in rows:
                if halts[at]:
                    self.rows[at].halted = "length" if isinstance(criterion, MaxTimeCriteria) else "stop"

    def _answer_branches(self) -> None:
        while True:
            asking = ((at, row.question) for at, row in enumerate(self.rows) if isinstance(row.question, Branches))
            if not (questions := dict(islice(asking, _TREES_A_PASS))):
                return
            trees = {at: (len(self.rows[at].context()), question.paths) for at, question in questions.items()}
            logits = self._runner.run_trees(trees)
            answers = [question.summary(own) for question, own in zip(questions.values(), logits, strict=True)]
            for at, answer in zip(
                questions, torch.split(torch.cat(answers).cpu(), list(map(len, answers))), strict=True
            ):
                self._attempt(self.rows[at], self.rows[at].answer, answer.tolist())
