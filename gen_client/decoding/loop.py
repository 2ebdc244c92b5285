"""The decoding loop for greedy search and sampling.

transformers' own loop adds exactly one token to every row at every step. This one also feeds forced tokens in one pass,
and goes back for a rewrite. The rows stay aligned throughout, so any model's cache and positions stay right: a pass
covers as many tokens as every row knows, and when one row goes back the others are fed their tokens again,
unless it can move to other columns.
"""

from collections.abc import Iterator, Sequence

import torch
import transformers
from transformers import EosTokenCriteria, LogitsProcessor, LogitsProcessorList, MaxLengthCriteria, MaxTimeCriteria

from gen_client.client import MaskClient
from gen_client.decoding.healing import FirstTokens
from gen_client.decoding.model_runner import ModelRunner, PreparedCall
from gen_client.decoding.rewriting import Rewriter
from gen_client.decoding.row import Row
from gen_client.masking.follower import GuideFollower
from gen_client.masking.masker import Masker


class RowMasks(LogitsProcessor):
    """Stands where a caller's processor would: after the penalties, and before temperature and top-p."""

    def __init__(self, client: MaskClient, extra_eos: frozenset[int]) -> None:
        self.masker = Masker(client, extra_eos)
        self.rows: Sequence[Row | None] = ()
        """The rows that sample at this step, and None for the others."""
        self._idle = GuideFollower(None, client.vocabulary, extra_eos)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for row, row_scores in zip(self.rows, scores, strict=True):
            if row is not None and (banned := row.banned_at(len(row))):
                row_scores[list(banned)] = -torch.inf
            if row is not None and row.reviser is not None and not len(row):
                row.reviser.see_first_scores(row_scores)
        followers = [self._idle if row is None else row.transcript.follower for row in self.rows]
        if all(follower.matcher is None for follower in followers):
            return scores
        return self.masker.apply(followers, scores)


_BLIND_TO_PLACE = {
    RowMasks,
    FirstTokens,
    transformers.EpsilonLogitsWarper,
    transformers.EtaLogitsWarper,
    transformers.InfNanRemoveLogitsProcessor,
    transformers.LogitNormalization,
    transformers.MinPLogitsWarper,
    transformers.RepetitionPenaltyLogitsProcessor,
    transformers.SuppressTokensLogitsProcessor,
    transformers.TemperatureLogitsWarper,
    transformers.TopHLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.TypicalLogitsWarper,
}
"""After the first token, none of these looks at a row's index or its length, but for the penalty's padding."""


class DecodingLoop:
    def __init__(
        self,
        runner: ModelRunner,
        call: PreparedCall,
        masks: RowMasks,
        rows: Sequence[Row],
        *,
        jump_forward: bool,
        is_remote: bool,
    ) -> None:
        self._runner = runner
        self._call = call
        self._masks = masks
        self.rows = rows
        self._head_starts = dict.fromkeys(rows, 0)
        """In the rows' order, by how many tokens each is longer than the runner's position."""
        self._processors = call.processors
        self._jump_forward = jump_forward
        self._is_remote = is_remote
        self._criteria = [item for item in call.criteria if type(item) not in (MaxLengthCriteria, EosTokenCriteria)]

    @property
    def live(self) -> list[Row]:
        return [row for row in self.rows if not row.is_over]

    @property
    def can_mix(self) -> bool:
        """After the first pass: its rows would get the same tokens beside those of another loop of the same job."""
        is_blind = all(type(processor) in _BLIND_TO_PLACE for processor in self._processors)
        is_rewritten = any(isinstance(row.reviser, Rewriter) for row in self.rows)
        return is_blind and not (self._criteria or is_rewritten) and self._runner.can_mix

    def take_in(self, other: "DecodingLoop", rows: Sequence[Row]) -> None:
        """Drop the rows that are over, and add these of the other loop. Both have had a pass."""
        kept = self.live
        own, added = list(map(self.rows.index, kept)), list(map(other.rows.index, rows))
        paddings = self._runner.take_in(own, other._runner, added)
        self.rows = [*kept, *rows]
        self._head_starts = {row: len(row) - self._runner.position for row in self.rows}
        self._processors = LogitsProcessorList(each for each in self._processors if type(each) is not FirstTokens)
        for each in self._processors:
            if isinstance(each, transformers.RepetitionPenaltyLogitsProcessor):
                each.prompt_ignore_length = paddings

    def run(self) -> Iterator[None]:
        """Generate every row, pausing after each forward pass."""
        while self.live:
            self.run_pass()
            yield

    def run_pass(self) -> None:
        live = self.live
        self._request_masks(live)
        # Looking for forced tokens now means waiting for the service in front of the pass, and not during it.
        # A pass is saved only if all rows have some, which is likely only at the start, or if most are known to.
        unknown = [row for row in live if not row.queue]
        is_likely = len(unknown) <= (len(live) + 1) // 2 or not any(map(len, live))
        self._runner.release(min(row.safe_count for row in live))
        if self._jump_forward and self._is_remote and not is_likely:
            self._masks.masker.prepare_forced_meanwhile([row.transcript.follower for row in unknown])
        elif self._jump_forward:
            self._queue_forced_tokens(live)
        first = self._runner.position
        last = min(self._position(row) + min(len(row.queue), row.limit - 1 - len(row)) for row in live)
        logits = self._runner.run(last, self._tokens)
        for position in range(first, first + logits.shape[1]):
            self._step(position, logits[:, position - first], has_requested=position == first)
            shortest = min(map(self._position, self.live), default=position + 1)
            if shortest <= position:
                self._go_back(position + 1, shortest)
                break
        if self._is_remote:  # A result says whether its text is complete, and each would ask in a message of its own.
            self._request_masks([row for row in live if row.is_over])
            self._masks.masker.wait()

    def _go_back(self, position: int, shortest: int) -> None:
        if not self.can_mix or (len(self.rows) == 1 and shortest > 0):
            self._runner.rewind(shortest)
            return
        counts = {at: position - self._position(row) for at, row in enumerate(self.rows) if not row.is_over}
        self._runner.take_back(position, {at: count for at, count in counts.items() if count})
        self.take_in(self, [])

    def _position(self, row: Row) -> int:
        return len(row) - self._head_starts[row]

    def _tokens(self, start: int, end: int) -> list[list[int]]:
        padding = [self._call.config.pad_token_id] * (end - start)
        known = (row.known_tokens(start + ahead, end + ahead) for row, ahead in self._head_starts.items())
        return [(token_ids + padding)[: end - start] for token_ids in known]

    def _request_masks(self, rows: Sequence[Row]) -> None:
        self._masks.masker.request([row.transcript.follower for row in rows])

    def _queue_forced_tokens(self, rows: Sequence[Row]) -> None:
        self._masks.masker.prepare_forced([row.transcript.follower for row in rows if not row.queue])
        for row in rows:
            row.queue_forced_tokens()

    @torch.no_grad()
    def _step(self, position: int, logits: torch.Tensor, has_requested: bool) -> None:
        """Give the next token to each row that stands at this position."""
        due = {index: row for index, row in enumerate(self.rows) if self._position(row) == position and not row.is_over}
        if not due:
            return
        if not has_requested:
            self._request_masks(list(due.values()))
        self._masks.masker.wait()
        if self._jump_forward:
            self._queue_forced_tokens(list(due.values()))
        logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)
        self._masks.rows = [row if index in due and not row.queue else None for index, row in enumerate(self.rows)]
        samples = any(row is not None for row in self._masks.rows)
        token_ids = self._sample(position, logits) if samples else [self._call.config.pad_token_id] * len(self.rows)
        for index, row in due.items():
            if row.queue:
                token_ids[index] = row.queue[0]
        chosen = torch.tensor(token_ids, device=logits.device)[:, None]
        chosen_logprobs = logprobs.gather(1, chosen.clamp(max=logits.shape[1] - 1))[:, 0].tolist()
        for index, row in due.items():
            row.take(token_ids[index], chosen_logprobs[index], logprobs[index])
        for criterion in self._criteria:
            halts = criterion(torch.cat([self._runner.input_ids(position), chosen], dim=1), None)
            for index, halt in enumerate(torch.as_tensor(halts).expand(len(self.rows)).tolist()):
                if halt and index in due and len(due[index]) > position:
                    due[index].halted = "length" if isinstance(criterion, MaxTimeCriteria) else "stop"

    def _sample(self, position: int, logits: torch.Tensor) -> list[int]:
        scores = self._processors(self._runner.input_ids(position), logits.to(torch.float32, copy=True))  # type: ignore[arg-type]
        if not self._call.config.do_sample:
            return scores.argmax(dim=-1).tolist()
        chances = scores.softmax(dim=-1)
        if self.rows[0].generator is None:
            return torch.multinomial(chances, 1)[:, 0].tolist()
        drawn = torch.zeros(len(self.rows), dtype=torch.long, device=chances.device)
        for index, row in enumerate(self._masks.rows):
            if row is not None and row.generator is not None:
                drawn[index] = torch.multinomial(chances[index].to(row.generator.device), 1, generator=row.generator)
        return drawn.tolist()
