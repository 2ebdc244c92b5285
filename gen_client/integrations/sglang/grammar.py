"""A request's grammar object, as SGLang's scheduler and sampler call it."""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject

from gen_client.integrations.serving.request import GuidedRequest, forbid
from gen_client.integrations.serving.steps import BatchSteps
from gen_client.integrations.sglang.ranks import Ranks
from gen_client.matcher import Bitmask, mask_words


class _MaskMemory:
    """Lends one block again and again. The pages of a new one cost more than all the rest of a step."""

    def __init__(self) -> None:
        self._block = np.empty(0, np.uint8)
        self._lent: Callable[[], Bitmask | None] = lambda: None

    def lend(self, rows: int, words: int) -> torch.Tensor:
        """Every token is allowed."""
        if self._lent() is not None or len(self._block) != 4 * rows * words:
            self._block = np.empty(4 * rows * words, np.uint8)
        self._block.fill(0xFF)
        masks: Bitmask = np.ndarray((rows, words), np.int32, self._block)
        self._lent = weakref.ref(masks)
        return torch.from_numpy(masks)


_memory = _MaskMemory()


def allocate_masks(vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
    """`device` says "cpu" for a tree of drafts, whose masks are moved later."""
    if not torch.accelerator.is_available():
        return _memory.lend(batch_size, mask_words(vocab_size))
    # A copy to the device may still be reading the last masks, and on a GPU it waits unless the memory is pinned.
    is_pinned = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.full((batch_size, mask_words(vocab_size)), -1, dtype=torch.int32, device="cpu", pin_memory=is_pinned)


def move_masks(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
    return vocab_mask if device == "cpu" else vocab_mask.to(device, non_blocking=True)


class SglangRequest(GuidedRequest, BaseGrammarObject):
    steps: BatchSteps
    finished = False  # In place of the base's property, which is read for every row of every step.
    grammar_stats = None
    current_token: int | None = None
    eos_ids: Sequence[int] = ()
    key: tuple[str, str]
    ranks: Ranks
    agreed_failure: Exception | None = None
    """A failure of any rank, once all know of it."""

    allocate_vocab_mask = staticmethod(allocate_masks)
    move_vocab_mask = staticmethod(move_masks)
    apply_vocab_mask: Callable[[torch.Tensor, torch.Tensor], None]

    def accept_token(self, token: int) -> None:
        """After a failure it takes any token, since the request must end on all ranks together."""
        awaited = self.offer(self, token)  # As `take`, without the cost of its call.
        if awaited <= 0 and not self.finish_taking(token, awaited):
            stands_for_failure = token == self.last_token and token not in self.eos_ids
            if not (self.failure or self.agreed_failure or stands_for_failure):
                raise ValueError(f"the guide does not allow token {token}")
            self.has_ended = token in self.eos_ids or token in self.terms.stop_token_ids
        self.current_token = token

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        before = self.matcher.token_count
        if self.has_ended or not all(map(self.take, tokens)):
            self.rollback(self.matcher.token_count - before)
            return False
        self.current_token = tokens[-1] if tokens else self.current_token
        return True

    def rollback(self, k: int) -> None:
        self.matcher.rollback(min(k, self.matcher.token_count))
        self.has_ended = self.matcher.is_finished
        if self.bound_at is not None and self.bound_at > self.matcher.token_count:
            self.bound_at = None

    def is_terminated(self) -> bool:
        return self.has_ended

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.fill(vocab_mask.numpy()[idx])

    def fill_vocab_mask_batched(self, entries: Sequence[tuple[int, Any]], vocab_mask: torch.Tensor) -> None:
        _fill_batch(entries, vocab_mask)

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    def copy(self) -> Self:
        fork = copy.copy(self)
        fork.lagging_matcher, fork.earlier_outage = self.matcher.fork(), self.steps.outage
        return fork


class SglangRequestWithMinimum(SglangRequest):
    """It cannot stop before `min_tokens`, unless the guide has nothing more to allow. vLLM does that by itself."""

    tokens_before_answer = 0

    def begin_answer(self, tokens_used: int) -> None:
        self.tokens_before_answer = tokens_used - self.matcher.token_count
        super().begin_answer(tokens_used)

    def fill(self, out: Bitmask) -> None:
        super().fill(out)
        self.put_off_stopping(out)

    def put_off_stopping(self, out: Bitmask) -> None:
        if self.failure is None and self.tokens_before_answer + self.matcher.token_count < self.terms.min_tokens:
            forbid(longer := out.copy(), (*self.eos_ids, *self.terms.stop_token_ids))
            if longer.any():
                out[:] = longer


def _fill_batch(entries: Sequence[tuple[int, Any]], vocab_mask: torch.Tensor) -> None:
    rows = [grammar for _, grammar in entries if type(grammar) is SglangRequest]
    out = vocab_mask.numpy()
    if len(rows) == len(out):
        rows[0].steps.fill(rows, out)
        return
    rows, places = [], []
    for place, grammar in entries:
        row = grammar.plain_answer() if isinstance(grammar, ReasoningFirst) else grammar
        if not isinstance(row, SglangRequest):
            grammar.fill_vocab_mask(vocab_mask, place)
        else:
            rows.append(row)
            places.append(place)
    if rows:
        rows[0].steps.fill(rows, out, None if len(rows) == len(out) else places)
    for row, place in zip(rows, places, strict=True):
        if isinstance(row, SglangRequestWithMinimum):
            row.put_off_stopping(out[place])


class ReasoningFirst:
    """Mixed into SGLang's ReasonerGrammarObject, which lets EOS end reasoning and knows of no budget or batch."""

    tokens_taken = 0
    skipped_at: int | None = None
    """The index of the token that left the opener, and so made the whole output the answer."""

    def _may_skip(self: Any) -> bool:
        return self.skipped_at is None and self.tokens_taken < len(self.grammar.terms.opener)

    def _guide_waits(self: Any) -> bool:
        return not (self._is_generation() or getattr(self, "reasoning_in_grammar", False))

    def plain_answer(self: Any) -> SglangRequest | None:
        """The inner grammar, if its mask is all that this step needs."""
        is_plain = self._is_generation() and getattr(self, "think_open_id", None) is None
        return self.grammar if is_plain else None

    def accept_token(self: Any, token: int) -> None:
        inner, accept = self.grammar, super().accept_token  # type: ignore[misc]
        if self._may_skip() and token != inner.terms.opener[self.tokens_taken]:
            self.skipped_at = self.tokens_taken
            self.maybe_init_reasoning(False)
            inner.begin_answer(0)
            for earlier in inner.terms.opener[: self.tokens_taken]:
                accept(earlier)
        was_waiting = self._guide_waits()
        accept(token)
        self.tokens_taken += 1
        if was_waiting and self._is_generation():
            inner.begin_answer(self.tokens_taken)

    def rollback(self: Any, k: int) -> None:
        kept = self.tokens_taken - k
        if self.skipped_at is None or kept > self.skipped_at:
            super().rollback(k)  # type: ignore[misc]
        else:
            super().rollback(self.tokens_taken)  # type: ignore[misc]
            self.skipped_at = None
            self.maybe_init_reasoning(True)
            for earlier in self.grammar.terms.opener[:kept]:
                super().accept_token(earlier)  # type: ignore[misc]
        self.tokens_taken = kept

    def copy(self: Any) -> Any:
        fork = super().copy()  # type: ignore[misc]
        fork.__class__, fork.tokens_taken, fork.skipped_at = type(self), self.tokens_taken, self.skipped_at
        return fork

    def fill_vocab_mask(self: Any, vocab_mask: torch.Tensor, idx: int) -> None:
        inner, out = self.grammar, vocab_mask.numpy()[idx]
        if self._may_skip():
            inner.fill_opening(out, inner.terms.opener[: self.tokens_taken])
            return
        super().fill_vocab_mask(vocab_mask, idx)  # type: ignore[misc]
        if self._guide_waits():
            inner.restrict_reasoning(out, self.tokens_taken, self.think_end_ids, inner.eos_ids)

    def fill_vocab_mask_batched(self, entries: Sequence[tuple[int, Any]], vocab_mask: torch.Tensor) -> None:
        _fill_batch(entries, vocab_mask)


@functools.cache
def reasoning_first(wrapper: type) -> type:
    return type(wrapper.__name__, (ReasoningFirst, wrapper), {})
