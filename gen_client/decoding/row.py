"""One sequence of a `generate` call."""

import secrets
from collections import deque

import numpy as np
import torch

from gen_client.decoding.healing import Seam
from gen_client.decoding.rewriting import Reviser
from gen_client.matcher import Matcher
from gen_client.results.generation import FinishReason, Generation
from gen_client.stops.transcript import Transcript
from maskwire_proto.errors import TokenRejected


class Row:
    def __init__(
        self,
        transcript: Transcript,
        seam: Seam,
        limit: int,
        *,
        fit: bool,
        reviser: Reviser | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        self.transcript = transcript
        self._seam = seam
        self.limit = limit
        self.generator = generator
        self.call_ids = secrets.randbits(64)
        self.logprobs: list[float] = []
        self.queue: deque[int] = deque()
        """Tokens that are known to come next. Each is taken when a forward pass has given its log-probability."""
        self.halted: FinishReason | None = None
        """Set when one of the caller's own stopping criteria ends the row."""
        self.reviser = reviser
        self._has_looked_ahead = False
        self._fit = fit
        self._unbudgeted: Matcher | None = None
        self._closed_early_at: int | None = None

    def __len__(self) -> int:
        return len(self.logprobs)

    @property
    def is_over(self) -> bool:
        return self.transcript.is_over or len(self) >= self.limit or self.halted is not None

    @property
    def safe_count(self) -> int:
        """How many tokens no rewrite can take back."""
        return len(self) if self.reviser is None else self.reviser.safe_count

    def banned_at(self, index: int) -> set[int]:
        return set() if self.reviser is None else self.reviser.banned_at(index)

    def known_tokens(self, start: int, end: int) -> list[int]:
        """Those before 0 are the prompt's."""
        given = self._seam.token_ids[start:][: end - start] if start < 0 else []
        taken = given + self.transcript.tokens.token_ids[max(start, 0) : max(end, 0)]
        queued = range(max(start - len(self), 0), min(end - len(self), len(self.queue)))
        return taken + [self.queue[index] for index in queued]

    def queue_forced_tokens(self) -> None:
        matcher = None if self._seam.first_tokens and not len(self) else self.transcript.follower.matcher
        if matcher is not None and not self.queue and not self._has_looked_ahead and not self.banned_at(len(self)):
            self.queue.extend(matcher.forced_tokens())
            self._has_looked_ahead = True

    def take(self, token_id: int, logprob: float, logprobs: torch.Tensor) -> None:
        """Take the next token, given the model's log-probabilities for its position. A rewrite may shorten the row."""
        if self._fit and self._closed_early_at is None and self._budget_overrules(logprobs):
            self._closed_early_at = len(self)
        if self.queue:
            self.queue.popleft()
        else:
            self._has_looked_ahead = False
        self.transcript.take(token_id)
        if self.transcript.follower.rejected is not None:
            raise TokenRejected(f"token {token_id} was chosen against the guide. Are the model's logits finite?")
        self.logprobs.append(logprob)
        if self.reviser is not None and (revision := self.reviser.review(self.logprobs, logprobs, self.is_over)):
            count, replacement = revision
            self.transcript.rewind(count)
            del self.logprobs[count:]
            self.queue = deque(replacement)
            self._has_looked_ahead = False
            self._unbudgeted = None
            if self._closed_early_at is not None and self._closed_early_at >= count and not self.reviser.keeps_rest:
                self._closed_early_at = None

    def _budget_overrules(self, logprobs: torch.Tensor) -> bool:
        """The budget masks the model's favourite among the tokens that the guide allows.

        That it masks some token is not enough to say that the output was closed early: the model may not want it.
        """
        transcript, matcher = self.transcript, self.transcript.follower.matcher
        if self._seam.guide is None or matcher is None or not matcher.budget_binds:
            return False
        if self._unbudgeted is None:
            self._unbudgeted = self._seam.guide.matcher(prefix=self._seam.prefix)
        for token_id in transcript.tokens.token_ids[self._unbudgeted.token_count :]:
            self._unbudgeted.advance(token_id)
        allowed = np.array(self._unbudgeted.allowed_tokens())
        allowed = allowed[allowed < len(logprobs)]
        favourite = int(allowed[logprobs.cpu().numpy()[allowed].argmax()])
        return favourite not in matcher.allowed_tokens()

    def generation(self) -> Generation:
        transcript, count = self.transcript, self.transcript.kept_count
        reason: FinishReason = self.halted or "length"
        if transcript.is_stopped:
            reason = "stop"
        elif transcript.has_eos:
            reason = "complete" if self._closed_early_at is None else "budget"
        return Generation(
            transcript.text,
            transcript.tokens.token_ids[:count],
            self.logprobs[:count],
            reason,
            transcript.is_complete,
            _tokens=transcript.tokens.detached(),
            _guide=None if transcript.guide is None else transcript.guide.guide,
            _prefix=transcript.prefix,
            _block=transcript.block,
            _call_ids=self.call_ids,
            _masked_by=(None if self._seam.guide is None else self._seam.guide.guide, self._seam.prefix),
            _is_cut=not transcript.is_over and not (self.halted == "stop" and transcript.is_complete),
        )
