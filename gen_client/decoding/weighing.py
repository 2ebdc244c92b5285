"""Greedy search judges by one token. Where that misleads, `weigh` has it go back and judge by the whole value.

Under Choice(["Sports", "Politics"]) a model that would rather write "The ..." takes "S", with which many words begin.
So then only each option's usual first token counts, and a near tie goes to the option that is likelier as a whole.
"""

import math
from collections.abc import Callable, Sequence
from os.path import commonprefix

import torch
from transformers import RepetitionPenaltyLogitsProcessor

from gen_client.client import MaskClient
from gen_client.decoding.healing import FirstTokens
from gen_client.decoding.loop import RowMasks
from gen_client.decoding.model_runner import PreparedCall
from gen_client.decoding.omitting import LEAST_LOGPROB
from gen_client.decoding.rewriting import Reviser, Revision, can_follow
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spelling import spell

_MOST_OPTIONS = 1000
"""Each is tokenised."""
_NEAR_TIE, _MOST_TRIED = math.log(2), 4
"""Whole options favour the short ones, so they only settle what first tokens leave open."""


def allows_weighing(call: PreparedCall) -> bool:
    """Sampling keeps its distribution, and a revision must not bring in a token that some processor forbids."""
    harmless = (RowMasks, FirstTokens, RepetitionPenaltyLogitsProcessor)
    return not call.config.do_sample and all(isinstance(processor, harmless) for processor in call.processors)


def option_heads(client: MaskClient, options: Sequence[str], lead: bytes) -> list[list[int]]:
    """For each token that the tokenizer begins options with, the tokens that all of those begin with."""
    if len(options) > _MOST_OPTIONS or not all(options):
        return []
    by_first: dict[int, list[list[int]]] = {}
    for text in (before + option.encode() for before in dict.fromkeys([lead, b""]) for option in options):
        if token_ids := spell(client.tokenizer, client.vocabulary, text):
            by_first.setdefault(token_ids[0], []).append(token_ids)
    return [list(commonprefix(spellings)) for spellings in by_first.values()]  # noqa: RUF071


class OptionWeigher(Reviser):
    """Picks a Choice's option anew if the masks refuse the model's favourite first token."""

    def __init__(self, transcript: Transcript, heads: Callable[[], list[list[int]]], firsts: Sequence[int]) -> None:
        """The first token is among `firsts`, if there are any."""
        self._transcript, self._heads, self._firsts = transcript, heads, firsts
        self._untried: list[list[int]] = []
        """Best first."""
        self._best: tuple[float, list[int]] | None = None
        self._has_begun = self._is_settled = False
        self._first_scores: torch.Tensor | None = None

    @property
    def safe_count(self) -> int:
        return len(self._transcript.tokens) if self._is_settled else 0

    def see_first_scores(self, scores: torch.Tensor) -> None:
        self._first_scores = scores.clone()

    def review(self, logprobs: Sequence[float], offered: torch.Tensor, is_last: bool) -> Revision | None:
        transcript = self._transcript
        if not self._has_begun:
            scores = offered if self._first_scores is None else self._first_scores
            self._has_begun, self._first_scores = True, None
            self._untried = self._near_ties(scores) if self._is_overruled(logprobs[0], offered) else []
            self._is_settled = len(self._untried) < 2
            is_taken = self._is_settled and all(head[0] == transcript.tokens.token_ids[0] for head in self._untried)
            return None if is_taken else (0, self._untried.pop(0))
        if self._is_settled:
            return None
        # As in `score`, the EOS after an option does not count.
        total = sum(logprobs[:-1] if transcript.has_eos else logprobs)
        has_lost = self._best is not None and total <= self._best[0]
        if not (is_last or has_lost):
            return None
        if has_won := not has_lost and transcript.is_complete:
            self._best = total, transcript.tokens.token_ids.copy()
        if self._untried:
            return 0, self._untried.pop(0)
        self._is_settled = True
        return None if has_won or self._best is None else (0, self._best[1])

    def _is_overruled(self, taken: float, offered: torch.Tensor) -> bool:
        """By the masks. A penalty can also keep the favourite from being taken."""
        favourite = int(offered.argmax())
        if float(offered[favourite]) <= max(taken, LEAST_LOGPROB):
            return False
        return bool(self._firsts and favourite not in self._firsts) or not can_follow(self._transcript, 0, [favourite])

    def _near_ties(self, scores: torch.Tensor) -> list[list[int]]:
        firsts = set(self._firsts)
        heads = [head for head in self._heads() if head[0] < len(scores) and (not firsts or head[0] in firsts)]
        ranked = sorted(zip(scores[[head[0] for head in heads]].tolist(), heads, strict=True), reverse=True)
        allowed = [(score, head) for score, head in ranked[:_MOST_TRIED] if can_follow(self._transcript, 0, head)]
        return [head for score, head in allowed if score > allowed[0][0] - _NEAR_TIE]
