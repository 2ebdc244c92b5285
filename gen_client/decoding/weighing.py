"""Greedy search judges by one token. Where that misleads, `weigh` has it go back and judge by the whole value.

Under Choice(["Sports", "Politics"]) a model that would rather write "The ..." takes "S", with which many words begin.
So then only each option's usual first token counts, and a near tie goes to the option that is likelier as a whole.
A usual first token can be a common one too, as "b" is of "billing_invoice". So a far likelier option wins in the end.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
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
_NEAR_TIE, _MOST_TIED = math.log(2), 4
"""Whole options favour the short ones, so they only settle what first tokens leave open ..."""
_FAR_AHEAD, _MOST_TRIED = math.log(10), 16
"""... and what they get clearly wrong."""


def allows_weighing(call: PreparedCall) -> bool:
    """Sampling keeps its distribution, and a revision must not bring in a token that some processor forbids."""
    harmless = (RowMasks, FirstTokens, RepetitionPenaltyLogitsProcessor)
    return not call.config.do_sample and all(isinstance(processor, harmless) for processor in call.processors)


def option_spellings(client: MaskClient, options: Sequence[str], lead: bytes) -> list[list[int]]:
    """As the tokenizer splits them, with the lead and without."""
    if len(options) > _MOST_OPTIONS or not all(options):
        return []
    texts = (before + option.encode() for before in dict.fromkeys([lead, b""]) for option in options)
    return list(filter(None, (spell(client.tokenizer, client.vocabulary, text) for text in texts)))


class OptionWeigher(Reviser):
    """Picks a Choice's option anew if the masks refuse the model's favourite first token."""

    def __init__(self, transcript: Transcript, spellings: Callable[[], list[list[int]]], firsts: Sequence[int]) -> None:
        """The first token is among `firsts`, if there are any."""
        self._transcript, self._all_spellings, self._firsts = transcript, spellings, set(firsts)
        self._first_scores: torch.Tensor | None = None
        """They stand for the first token's log-probabilities in every total, so that a penalty counts."""
        self._steps: Iterator[Revision | None] | None = None
        """One for each token taken."""
        self._is_settled = self._is_last = False
        self._total = 0.0
        self._spellings: list[list[int]] = []
        self._bounds: list[float] = []
        """For each spelling, the total of as many of its tokens as the model has been asked for."""
        self._exact: set[int] = set()

    @property
    def safe_count(self) -> int:
        return len(self._transcript.tokens) if self._is_settled else 0

    def see_first_scores(self, scores: torch.Tensor) -> None:
        self._first_scores = scores.clone()

    def review(self, logprobs: Sequence[float], offered: torch.Tensor, is_last: bool) -> Revision | None:
        if self._is_settled:
            return None
        scores = self._first_scores = offered.clone() if self._first_scores is None else self._first_scores
        if self._steps is None:
            if self._is_overruled(logprobs[0], offered):
                self._spellings = [ids for ids in self._all_spellings() if self._is_offered(ids, len(offered))]
            self._bounds, self._steps = [math.inf] * len(self._spellings), self._search(scores)
        token_ids = self._transcript.tokens.token_ids
        before = float(scores[token_ids[0]]) + sum(logprobs[1:-1]) if token_ids[1:] else 0
        nexts = offered if token_ids[1:] else scores
        self._tighten_bounds(token_ids[:-1], before, nexts)
        # As in `score`, the EOS after an option does not count.
        self._total = before if self._transcript.has_eos else before + float(nexts[token_ids[-1]])
        self._is_last = is_last
        return next(self._steps)

    def _is_overruled(self, taken: float, offered: torch.Tensor) -> bool:
        """By the masks. A penalty can also keep the favourite from being taken."""
        favourite = int(offered.argmax())
        if float(offered[favourite]) <= max(taken, LEAST_LOGPROB):
            return False
        return not (self._is_offered([favourite], len(offered)) and can_follow(self._transcript, 0, [favourite]))

    def _is_offered(self, token_ids: list[int], width: int) -> bool:
        return max(token_ids) < width and (not self._firsts or token_ids[0] in self._firsts)

    def _tighten_bounds(self, path: list[int], total: float, nexts: torch.Tensor) -> None:
        depth = len(path)
        onward = {at: ids[depth] for at, ids in enumerate(self._spellings) if len(ids) > depth and ids[:depth] == path}
        for at, logprob in zip(onward, nexts[list(onward.values())].tolist(), strict=True):
            self._bounds[at] = min(self._bounds[at], total + logprob)
            if len(self._spellings[at]) == depth + 1:
                self._exact.add(at)

    def _search(self, first_scores: torch.Tensor) -> Iterator[Revision | None]:
        heads, tokens = self._near_ties(first_scores), self._transcript.tokens
        best, best_total = None, -math.inf
        for head in heads:
            if head != tokens.token_ids:
                yield self._written(head)
            while not self._is_last and self._total > best_total:
                yield None
            if self._total > best_total and self._transcript.is_complete:
                best, best_total = tokens.token_ids.copy(), self._total
        if best is not None:
            best = (yield from self._likeliest_above(best_total + _FAR_AHEAD)) or best
        self._is_settled, self._first_scores = True, None
        yield None if best is None or best == tokens.token_ids else self._written(best)

    def _near_ties(self, scores: torch.Tensor) -> list[list[int]]:
        """Best first, for each first token, the tokens that all the options with it begin with."""
        by_first: dict[int, list[list[int]]] = {}
        for token_ids in self._spellings:
            by_first.setdefault(token_ids[0], []).append(token_ids)
        ranked = sorted(zip(scores[list(by_first)].tolist(), by_first, strict=True), reverse=True)[:_MOST_TIED]
        heads = [(score, list(commonprefix(by_first[first]))) for score, first in ranked]  # noqa: RUF071
        allowed = [(score, head) for score, head in heads if can_follow(self._transcript, 0, head)]
        return [head for score, head in allowed if score > allowed[0][0] - _NEAR_TIE]

    def _likeliest_above(self, floor: float) -> Generator[Revision | None, None, list[int] | None]:
        """A further token only lowers a total. So a spelling whose exact total tops all the bounds is the likeliest."""
        left = set(range(len(self._spellings)))
        for tries in range(_MOST_TRIED + 1):
            if tries == _MOST_TRIED:
                left &= self._exact
            at = max(left, key=self._bounds.__getitem__, default=None)
            if at is None or self._bounds[at] <= floor:
                break
            if not can_follow(self._transcript, 0, self._spellings[at]):
                left.remove(at)
                continue
            if at in self._exact:
                return self._spellings[at]
            yield self._written(self._spellings[at])
            while not (at in self._exact or self._is_last) and self._bounds[at] > floor:
                yield None
            if at not in self._exact:
                left.remove(at)
        return None

    def _written(self, token_ids: list[int]) -> Revision:
        """At least one token goes, since the pass may have run ahead over tokens that were queued."""
        count = len(commonprefix([token_ids, self._transcript.tokens.token_ids[:-1]]))  # noqa: RUF071
        return count, token_ids[count:]
