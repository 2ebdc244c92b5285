"""From the logits at one position to each row's token, with a measure of how far the masks overruled the model."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from transformers import (
    LogitsProcessor,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    RepetitionPenaltyLogitsProcessor,
)

from gen_client.backtracking.base import Step
from gen_client.masking.follower import GuideFollower
from gen_client.masking.masker import Masker


class MaskSlot(LogitsProcessor):
    """Marks the masks' place among transformers' processors: after the penalties, and before temperature and top-p."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return scores


class Pick(NamedTuple):
    """How one row gets its next token."""

    follower: GuideFollower
    queued: int | None = None
    """The token, if it is known already."""
    banned: Collection[int] = ()
    only: Sequence[int] = ()
    """It is one of these, if there are any."""
    generator: torch.Generator | None = None
    reads_scores: bool = False
    """Its Step's scores are needed on the CPU even if the masks allow its favourite."""


class Sampler:
    def __init__(self, masker: Masker, processors: Sequence[Any], *, samples: bool, free_positions: bool) -> None:
        """With `free_positions`, the processors can be given any rows, and ids whose padding repeats a real token."""
        self.masker, self.samples = masker, samples
        if free_positions:  # Then this one comes of `min_new_tokens=0`. It bans nothing, but would read the ids.
            processors = [each for each in processors if not isinstance(each, MinLengthLogitsProcessor)]
        slot = next((at for at, each in enumerate(processors) if isinstance(each, MaskSlot)), 0)
        self._penalties, self._warpers = (
            LogitsProcessorList(processors[:slot]),
            LogitsProcessorList(processors[slot + 1 :]),
        )
        self._free_positions = free_positions
        penalties = [each for each in processors if isinstance(each, RepetitionPenaltyLogitsProcessor)]
        self._reads_ids = bool(penalties) or not free_positions
        for penalty in penalties * free_positions:
            penalty.prompt_ignore_length = None

    @torch.no_grad()
    def steps(self, picks: Sequence[Pick], logits: torch.Tensor, input_ids: Callable[[], torch.Tensor]) -> list[Step]:
        ids: Any = input_ids() if self._reads_ids else None
        own = logits.log_softmax(dim=-1, dtype=torch.float32)
        # A penalty depends on a logit's sign. All that follows it is indifferent to a shift.
        scores = self._penalties(ids, logits.to(torch.float32, copy=True)) if self._penalties else own
        if any(pick.banned or pick.only for pick in picks):
            scores = restricted(scores, [pick.only for pick in picks], [pick.banned for pick in picks])
        followers = [pick.follower for pick in picks]
        masked = self.masker.apply(followers, scores) if any(each.matcher for each in followers) else scores
        favourites = _argmax(scores)
        chosen = self._choose(picks, ids, masked)
        logprobs = own.gather(1, torch.stack([chosen.clamp(max=own.shape[1] - 1), favourites], dim=1))
        # One transfer from the device. A float holds any token id exactly.
        columns = [chosen[:, None].float(), logprobs, favourites[:, None], masked.gather(1, favourites[:, None])]
        rows = torch.cat(columns, dim=1).tolist()
        refused = [at for at, row in enumerate(rows) if row[-1] == -math.inf]
        allowed: dict[int, float] = {}
        if refused:
            whole = (scores[at] if scores is own else scores[at].log_softmax(dim=0) for at in refused)
            shares = torch.cat([_allowed_share(each, masked[at]) for each, at in zip(whole, refused, strict=True)])
            allowed = dict(zip(refused, shares.tolist(), strict=True))
        read = [] if scores.is_cpu else [at for at, pick in enumerate(picks) if pick.reads_scores or at in allowed]
        copied = dict(zip(read, scores[read].cpu(), strict=True)) if read else {}
        return [
            Step(int(token_id), logprob, copied.get(at, scores[at]), int(favourite), math.exp(best), allowed.get(at))
            for at, (token_id, logprob, best, favourite, _) in enumerate(rows)
        ]

    def _choose(self, picks: Sequence[Pick], ids: Any, masked: torch.Tensor) -> torch.Tensor:
        queued = [-1 if pick.queued is None else pick.queued for pick in picks]
        for pick in picks if self.samples else ():
            if pick.queued is not None and pick.generator is not None:
                # A forced token uses up the draw that it takes without jump_forward, so later samples stay the same.
                _drawn(masked.new_ones(masked.shape[1]), pick.generator)
        if min(queued) >= 0:
            return torch.tensor(queued, device=masked.device)
        scores = self._warpers(ids, masked) if self._warpers else masked
        if not self.samples:
            chosen = _argmax(scores)
        elif not any(pick.generator for pick in picks):
            chosen = torch.multinomial(scores.softmax(dim=-1), 1)[:, 0]
        else:
            chosen = masked.new_zeros(len(picks), dtype=torch.long)
            for at, (pick, chances) in enumerate(zip(picks, scores.softmax(dim=-1), strict=True)):
                if pick.queued is None:
                    chosen[at] = _drawn(chances, pick.generator)
        if max(queued) < 0:
            return chosen
        known = torch.tensor(queued, device=masked.device)
        return known.where(known >= 0, chosen)

    def draw(self, logprobs: torch.Tensor, generator: torch.Generator | None) -> int:
        """One of some options, under the temperature and the other settings of sampling."""
        no_ids: Any = None
        return int(_drawn(self._warpers(no_ids, logprobs[None])[0].softmax(dim=-1), generator))


def _argmax(scores: torch.Tensor) -> torch.Tensor:
    """On a CPU, NumPy's is ten times as fast as torch's."""
    return torch.from_numpy(scores.numpy().argmax(axis=-1)) if scores.is_cpu else scores.argmax(dim=-1)


def _allowed_share(logprobs: torch.Tensor, masked: torch.Tensor) -> torch.Tensor:
    """The probability of all the allowed tokens: that of the best of them, over its share among them."""
    best = _argmax(masked[None])
    return (logprobs[best] - masked.log_softmax(dim=0)[best]).exp()


def _drawn(chances: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
    return torch.multinomial(chances if generator is None else chances.to(generator.device), 1, generator=generator)


def restricted(scores: torch.Tensor, only: Sequence[Sequence[int]], banned: Sequence[Collection[int]]) -> torch.Tensor:
    """Each row without its banned tokens, and with only those that are listed for it, if any are."""
    is_out, width = torch.zeros_like(scores, dtype=torch.bool), scores.shape[1]
    for row, listed, left_out in zip(is_out, only, banned, strict=True):
        if listed:
            row.fill_(True)[[token_id for token_id in listed if token_id < width]] = False
        row[[token_id for token_id in left_out if token_id < width]] = True
    return scores.masked_fill(is_out, -torch.inf)
