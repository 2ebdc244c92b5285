"""Applies the masks of a batch to its logits.

Other processors may already have banned every token that a guide allows, as `min_new_tokens` does to the EOS after a
finished object. Greedy search would then emit token 0. So on every device the guide wins: in such a row the allowed
tokens all score 0.
"""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch

from gen_client import _kernels
from gen_client.batch import Batch
from gen_client.masking.device import MaskTable, apply_on_device
from gen_client.masking.follower import GuideFollower
from gen_client.matcher import Bitmask, Matcher, allow, mask_words
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import VocabularyError


class MaskSource(Protocol):
    """What masking needs of a MaskClient."""

    vocabulary: Vocabulary

    def batch(self) -> Batch: ...


class Masker:
    """Serves one batch at a time. It never changes the scores that it is given, since transformers keeps them."""

    def __init__(self, client: MaskSource, extra_eos: frozenset[int] = frozenset()) -> None:
        self._batch = client.batch()
        self._token_count = len(client.vocabulary.tokens)
        self._eos_ids = client.vocabulary.eos_ids
        self._extra_eos = extra_eos
        self._is_waiting = False
        self._thread = ThreadPoolExecutor(1, "maskwire-forced")
        self._preparing: Future[None] | None = None
        self._masks: Bitmask = np.empty((0, 0), np.int32)
        self._table: MaskTable | None = None

    def request(self, rows: Sequence[GuideFollower]) -> None:
        """Ask for the masks without waiting, so that the answer travels during the forward pass."""
        self.wait()
        if matchers := _live_matchers(rows):
            self._batch.submit(matchers)
            self._is_waiting = True

    def request_along(self, matchers: Sequence[Matcher], drafts: Sequence[Sequence[int]]) -> None:
        """As `request`, with the masks along each one's draft."""
        self.wait()
        if matchers:
            self._batch.submit(matchers, drafts)
            self._is_waiting = True

    def wait(self) -> None:
        if (preparing := self._preparing) is not None:
            self._preparing = None
            preparing.result()
        if self._is_waiting:
            self._is_waiting = False
            self._batch.wait()

    def prepare_forced(self, rows: Sequence[GuideFollower]) -> None:
        self.wait()
        self._batch.prepare_forced(_live_matchers(rows))

    def prepare_forced_meanwhile(self, rows: Sequence[GuideFollower]) -> None:
        """After `request`, on whose answer it depends, so that both round trips hide behind the forward pass.

        Use no matcher until `wait`.
        """
        if self._is_waiting:
            self._is_waiting = False
            self._preparing = self._thread.submit(self._wait_and_prepare, _live_matchers(rows))

    def _wait_and_prepare(self, matchers: list[Matcher]) -> None:
        self._batch.wait()
        self._batch.prepare_forced(matchers)

    def apply(self, rows: Sequence[GuideFollower], scores: torch.Tensor) -> torch.Tensor:
        self.wait()
        width = scores.shape[1]
        words = mask_words(max(width, self._token_count))
        if scores.is_cpu and scores.dtype == torch.float32 and not scores.requires_grad:
            if self._masks.shape != (len(rows), words):
                self._masks = np.empty((len(rows), words), np.int32)
            for row, mask in zip(rows, self._masks, strict=True):
                self.fill(row, mask, width)
            # NumPy asks for huge pages and torch does not. At 64 rows, page faults would be most of the call.
            out = np.empty(tuple(scores.shape), np.float32)
            _kernels.apply_masks(scores.numpy(), self._masks, out)
            return torch.from_numpy(out)
        if self._table is None or not self._table.serves(len(rows), words, scores.device):
            self._table = MaskTable(len(rows), words, scores.device)
        slots = self._table.slots([_mask_name(row) for row in rows], lambda at, mask: self.fill(rows[at], mask, width))
        return apply_on_device(scores, self._table.masks, slots)

    def fill(self, row: GuideFollower, mask: Bitmask, width: int) -> None:
        if row.matcher is None:
            mask.fill(-1)
        elif not row.is_live:
            mask.fill(0)
            allow(mask, self._eos_ids[0])
        else:
            row.matcher.fill_mask(mask)
            if self._extra_eos and row.matcher.is_complete:
                for token_id in self._extra_eos:
                    if token_id < width:
                        allow(mask, token_id)
            if width < self._token_count and not np.unpackbits(mask.view(np.uint8), bitorder="little")[:width].any():
                raise VocabularyError(
                    f"the guide allows only tokens that the model has no logits for: the tokenizer has "
                    f"{self._token_count} tokens and the model {width}"
                )


def _live_matchers(rows: Sequence[GuideFollower]) -> list[Matcher]:
    return [row.matcher for row in rows if row.matcher is not None and row.is_live]


def _mask_name(row: GuideFollower) -> Hashable:
    if row.matcher is None:
        return "any token"
    return row.matcher.mask_id if row.is_live else "only EOS"
