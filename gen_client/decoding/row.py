"""One sequence of a `generate` call."""

import secrets
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch

from gen_client.backtracking.base import Asking, Backtracker, Branches, Lookahead, Revision, Step
from gen_client.decoding.healing import HealedPrompt
from gen_client.decoding.model.runner import Request
from gen_client.decoding.sampler import Pick
from gen_client.drafts.drafter import NO_DRAFT, Draft, Drafter, Drafting
from gen_client.matcher import Matcher, mask_words
from gen_client.results.generation import FinishReason, Generation, Refusal
from gen_client.stops.transcript import Transcript
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import GuideTooLarge, TokenRejected


@dataclass(frozen=True)
class RowSettings:
    vocabulary: Vocabulary
    limit: int
    room: int
    """The tokens that fit in the model's context after the prompt. No draft goes past them."""
    embedding_count: int
    """A tokenizer may have more tokens than the model can read."""
    fit: bool = False
    joins_space: bool = False
    """A space that comes alone after the lead-in joins the prompt, so that it is no token of the answer."""


class Row:
    """The model reads the prompt, then what was added to that, then the tokens taken.

    While its backtracker has a question for the model, the row takes no token, and the question's are read.
    """

    def __init__(
        self,
        transcript: Transcript,
        prompt: HealedPrompt,
        prompt_text: str,
        settings: RowSettings,
        backtracker: Backtracker | None = None,
        generator: torch.Generator | None = None,
        drafter: Drafter | None = None,
    ) -> None:
        self.transcript, self._backtracker, self.generator = transcript, backtracker, generator
        self._prompt, self._prompt_text, self._settings = prompt, prompt_text, settings
        self._drafter = drafter
        self.call_ids = secrets.randbits(64)
        self.logprobs: list[float] = []
        self.alternative_count = 0
        self.alternatives: dict[int, list[tuple[int, float]]] = {}
        """By a token's index, the `alternative_count` likeliest tokens there, with the model's log-probabilities."""
        self.queue: deque[int] = deque()
        """Tokens that are known to come next. Each is taken when a forward pass has given its log-probability."""
        self.halted: FinishReason | None = None
        """Set when one of the caller's own stopping criteria ends the row."""
        self.error: Exception | None = None
        """What ended the row, if it failed."""
        self.question: Lookahead | Branches | None = None
        self._review: Asking[Revision | None] | None = None
        self._added_ids: list[int] = []
        self._has_joined_space = False
        self._forced: list[bool] = []
        self._refusals: dict[int, Refusal] = {}
        self._has_looked_ahead = False
        self._unbudgeted: Matcher | None = None
        self._closed_early_at: int | None = None

    def __len__(self) -> int:
        return len(self.logprobs)

    @property
    def is_over(self) -> bool:
        return self.question is None and self._has_ended

    @property
    def _has_ended(self) -> bool:
        return self.transcript.is_over or len(self) >= self._settings.limit or self.halted is not None

    @property
    def safe_count(self) -> int:
        """How many tokens are certain to stay."""
        if self.question is not None:
            return 0
        return len(self) if self._backtracker is None else self._backtracker.safe_count

    @property
    def was_closed_early(self) -> bool:
        """Under `fit`, the budget kept the model from a token that it wanted and the guide allowed."""
        return self._closed_early_at is not None

    def abort(self, error: Exception | None = None) -> None:
        """End the row where it is, since it has failed or is no longer wanted."""
        self.halted, self.error, self.question, self._review = "length", error, None, None

    def context(self) -> list[int]:
        """The tokens after the prompt whose next logits the row waits for."""
        taken = self.transcript.tokens.token_ids
        if self.question is None:
            return self._added_ids + taken
        path = self.question.token_ids if isinstance(self.question, Lookahead) else []
        return self._added_ids + taken[: self.question.count] + path

    def drafting(self, least: float) -> Drafting:
        """What is likely to follow the queued tokens, with at least that chance."""
        transcript, vocabulary = self.transcript, self._settings.vocabulary
        if self._drafter is None or self.question is not None or not all(map(vocabulary.is_text, self.queue)):
            return NO_DRAFT
        matcher = transcript.follower.matcher
        if matcher is not None and self.queue:
            yield matcher, list(self.queue)
            matcher = matcher.fork()
            for token_id in self.queue:
                matcher.advance(token_id)
        output = bytes(transcript.tokens.data) + b"".join(map(self._bytes_of, self.queue))
        try:
            return (yield from self._drafter.draft(output, matcher, least))
        except GuideTooLarge:
            # A guess met a limit on a path that the model may never take, and the next guess would pay for it again.
            self._drafter = None
            return NO_DRAFT

    def request(self, draft: Draft = NO_DRAFT) -> Request:
        context = self.context()
        floor = len(self._added_ids) + (len(self) if self._backtracker is None else self._backtracker.rewind_floor)
        # Nothing is asked after the last token that the row can take.
        known = [] if self.question else [each for each in self.queue if each not in self._settings.vocabulary.eos_ids]
        drafted = self._readable(draft.token_ids)[: max(self._settings.room - len(context) - len(known), 0)]
        ahead = (known + drafted)[: max(self._settings.limit - 1 - len(self), 0)]
        return Request(context + ahead, len(context), floor, draft.chances[: max(len(ahead) - len(known), 0)])

    def queue_forced_tokens(self) -> None:
        matcher = None if self._prompt.first_tokens and not len(self) else self.transcript.follower.matcher
        if matcher is not None and not (self.queue or self._has_looked_ahead or self.question or self._banned()):
            self.queue.extend(self._readable(matcher.forced_tokens()))
            self._has_looked_ahead = True

    def _readable(self, token_ids: Iterable[int]) -> list[int]:
        """Those before the first that the model lacks. It spells the rest itself, under the masks."""
        return list(takewhile(lambda token_id: token_id < self._settings.embedding_count, token_ids))

    def _banned(self) -> Collection[int]:
        return () if self._backtracker is None else self._backtracker.banned_at(len(self))

    def pick(self, unmasked: Pick) -> Pick:
        if self.question is not None:
            return unmasked._replace(queued=None, generator=self.generator, reads_scores=True)
        only = () if len(self) else self._prompt.first_tokens
        queued, reads_scores = (
            self.queue[0] if self.queue else None,
            bool(self._backtracker and self._backtracker.reads_scores),
        )
        return Pick(self.transcript.follower, queued, self._banned(), only, self.generator, reads_scores)

    def note_alternatives(self, logits: torch.Tensor) -> None:
        """From the logits of the step that the row is about to take."""
        if self.alternative_count and self.question is None:
            logprobs, token_ids = logits.log_softmax(dim=-1, dtype=torch.float32).topk(self.alternative_count)
            self.alternatives[len(self)] = list(zip(token_ids.tolist(), logprobs.tolist(), strict=True))

    def take(self, step: Step) -> None:
        """Take the next token, or the answer to a question. A revision may then shorten the row."""
        if self.question is not None:
            return self.answer(step)
        if step.allowed_probability is not None:
            wanted = self._bytes_of(step.favourite).decode(errors="backslashreplace")
            self._refusals[len(self)] = Refusal(len(self), wanted, step.allowed_probability)
            if self._settings.fit and self._closed_early_at is None and self._budget_overrules(step.scores):
                self._closed_early_at = len(self)
        if self.queue:
            self.queue.popleft()
        else:
            self._has_looked_ahead = False
        self._forced.append(self._is_forced(step.token_id))
        self.transcript.take(step.token_id)
        if self.transcript.follower.rejected is not None:
            raise TokenRejected(f"token {step.token_id} was chosen against the guide. Are the model's logits finite?")
        self.logprobs.append(step.logprob)
        if self._backtracker is not None:
            self._review = self._backtracker.review(step, self.logprobs, self._has_ended)
        return self.answer(None)

    def answer(self, answer: Step | list[float] | None) -> None:
        """Let the backtracker go on with its review, up to its next question or its end."""
        try:
            if self._review is not None:
                self.question = self._review.send(answer)
                return
        except StopIteration as stop:
            self.question = self._review = None
            if stop.value is not None:
                self._revise(stop.value)
        if self._settings.joins_space and len(self) == 1:
            self._join_space()

    def _revise(self, revision: Revision) -> None:
        count = revision.count
        self.transcript.rewind(count)
        del self.logprobs[count:], self._forced[count:]
        self._refusals = {at: refusal for at, refusal in self._refusals.items() if at < count}
        self.queue = deque(revision.token_ids)
        first = b"".join(map(self._bytes_of, revision.token_ids[:1]))
        if self._has_joined_space and not count and first.startswith(b" "):
            self._added_ids.pop()  # The new tokens bring that space again.
            self._has_joined_space = False
        self._added_ids += revision.prompt_ids
        self._has_joined_space = self._has_joined_space and not revision.prompt_ids
        self._has_looked_ahead, self._unbudgeted = False, None
        if self._closed_early_at is not None and self._closed_early_at >= count:
            self._closed_early_at = None

    def _join_space(self) -> None:
        taken, refusals = self.transcript.tokens.token_ids.copy(), self._refusals
        if self._bytes_of(taken[0]) == b" " and not self._has_joined_space and not self.transcript.tokens.data:
            self._revise(Revision(0, list(self.queue), taken))
            self._refusals, self._has_joined_space = refusals, True

    def _bytes_of(self, token_id: int) -> bytes:
        tokens = self._settings.vocabulary.tokens
        return tokens[token_id] if token_id < len(tokens) else b""

    def _is_forced(self, token_id: int) -> bool:
        """The guide allows no other text here."""
        matcher = self.transcript.follower.matcher
        if matcher is None or not (forced := matcher.forced_text()):
            return False
        drops_space = self._settings.vocabulary.drops_first_space and not len(self)
        return forced.startswith(self._bytes_of(token_id).removeprefix(b" " * drops_space))

    def _budget_overrules(self, scores: torch.Tensor) -> bool:
        """The budget masks the model's favourite among the tokens that the guide allows.

        That it masks some token is not enough to say that the output was closed early: the model may not want it.
        """
        transcript, matcher = self.transcript, self.transcript.follower.matcher
        if self._prompt.guide is None or matcher is None or not matcher.budget_binds:
            return False
        if self._unbudgeted is None:
            self._unbudgeted = self._prompt.guide.matcher(prefix=self._prompt.prefix)
        for token_id in transcript.tokens.token_ids[self._unbudgeted.token_count :]:
            self._unbudgeted.advance(token_id)
        masks = np.empty((2, mask_words(max(len(scores), len(self._settings.vocabulary.tokens)))), np.int32)
        self._unbudgeted.fill_mask(masks[0])
        matcher.fill_mask(masks[1])
        by_guide, by_budget = np.unpackbits(masks.view(np.uint8), axis=1, count=len(scores), bitorder="little")
        return not by_budget[np.where(by_guide, scores.numpy(), -np.inf).argmax()]

    def _is_reasoning_cut(self) -> bool:
        """The masks refused the model's favourite between the reasoning's limit and the end of its closing marker."""
        block, tokens = self.transcript.block, self.transcript.tokens
        if block is None or not block.max_tokens or (close := tokens.text.find(block.close)) < 0:
            return False
        end = tokens.covering(close, close + len(block.close))[1]
        return any(block.max_tokens <= at < end for at in self._refusals)

    def generation(self) -> Generation:
        if self.error is not None:
            raise self.error
        transcript, count = self.transcript, self.transcript.kept_count
        reason: FinishReason = self.halted or "length"
        if transcript.is_stopped:
            reason = "stop"
        elif transcript.has_eos:
            reason = "budget" if self.was_closed_early or self._is_reasoning_cut() else "complete"
        added = b"".join(map(self._bytes_of, self._added_ids)).decode(errors="replace")
        return Generation(
            transcript.text,
            transcript.tokens.token_ids[:count],
            self.logprobs[:count],
            reason,
            transcript.is_complete,
            prompt=self._prompt_text + added,
            _tokens=transcript.tokens.detached(),
            _guide=None if transcript.guide is None else transcript.guide.guide,
            _prefix=transcript.prefix,
            _block=transcript.block,
            _call_ids=self.call_ids,
            _is_cut=not transcript.is_over and not (self.halted == "stop" and transcript.is_complete),
            _pieces=list(map(self._bytes_of, transcript.tokens.token_ids[:count])),
            _forced=self._forced[:count],
            _refusals=[refusal for at, refusal in sorted(self._refusals.items()) if at < count],
            _option_probabilities=None if self._backtracker is None else self._backtracker.probabilities,
        )
