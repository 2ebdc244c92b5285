"""A request's grammar object, as SGLang's scheduler and sampler call it."""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject

from gen_client import apply_masks
from gen_client.integrations.serving.request import GuidedRequest, forbid, status_of
from gen_client.integrations.serving.steps import BatchSteps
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
    # A copy to the GPU waits for it unless the memory is pinned. Torch keeps such memory for reuse by itself.
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return torch.full((batch_size, mask_words(vocab_size)), -1, dtype=torch.int32, pin_memory=True)
    return _memory.lend(batch_size, mask_words(vocab_size))


def move_masks(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
    return vocab_mask if device == "cpu" else vocab_mask.to(device, non_blocking=True)


def apply_to_logits(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
    apply_masks(logits, vocab_mask)


class SglangRequest(GuidedRequest, BaseGrammarObject):
    steps: BatchSteps
    finished = False  # In place of the base's property, which is read for every row of every step.
    grammar_stats = None
    current_token: int | None = None
    eos_ids: Sequence[int] = ()

    allocate_vocab_mask = staticmethod(allocate_masks)
    move_vocab_mask = staticmethod(move_masks)
    apply_vocab_mask = staticmethod(apply_to_logits)

    def accept_token(self, token: int) -> None:
        """ValueError is the one exception that SGLang turns into the end of a request. The routes read the status."""
        awaited = self.offer(self, token)  # As `take`, without the cost of its call.
        if awaited <= 0 and not self.finish_taking(token, awaited):
            cause = self.failure or RuntimeError(f"the guide does not allow token {token}")
            raise ValueError(f"maskwire {status_of(cause).value}: {cause}")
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
        if (row := grammar if isinstance(grammar, SglangRequest) else grammar.plain_answer()) is None:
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

    def plain_answer(self: Any) -> SglangRequest | None:
        """The inner grammar, if its mask is all that this step needs."""
        is_plain = self._is_generation() and getattr(self, "think_open_id", None) is None
        return self.grammar if is_plain else None

    def accept_token(self: Any, token: int) -> None:
        if self.grammar is not None and self.grammar.failure is not None:
            self.grammar.accept_token(token)
        was_answering = self._is_generation()
        super().accept_token(token)  # type: ignore[misc]
        if self.grammar is not None and not (was_answering or self.reasoning_in_grammar) and self._is_generation():
            self.grammar.begin_answer(self._num_accepted)

    def fill_vocab_mask(self: Any, vocab_mask: torch.Tensor, idx: int) -> None:
        super().fill_vocab_mask(vocab_mask, idx)  # type: ignore[misc]
        if (inner := self.grammar) is not None and self._is_thinking() and not self.reasoning_in_grammar:
            inner.restrict_reasoning(vocab_mask.numpy()[idx], self._num_accepted, self.think_end_ids, inner.eos_ids)

    def fill_vocab_mask_batched(self, entries: Sequence[tuple[int, Any]], vocab_mask: torch.Tensor) -> None:
        _fill_batch(entries, vocab_mask)


@functools.cache
def reasoning_first(wrapper: type) -> type:
    return type(wrapper.__name__, (ReasoningFirst, wrapper), {})
