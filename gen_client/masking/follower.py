"""Follows a row of a batch through its guide, including rows that go on after their sequence has ended."""

import copy
from collections.abc import Iterable
from typing import Any, Self

from gen_client.matcher import Matcher
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import TokenRejected


def listed_ids(token_ids: Any) -> list[int]:
    """From None, one id or several, each of which transformers also takes as a tensor."""
    if hasattr(token_ids, "tolist"):
        token_ids = token_ids.tolist()
    return [] if token_ids is None else [token_ids] if isinstance(token_ids, int) else list(map(int, token_ids))


def extra_eos_ids(vocabulary: Vocabulary, model_eos_ids: int | Iterable[int] | None) -> frozenset[int]:
    """The model's EOS tokens that the client does not know, such as a chat's end of turn. They stand in for EOS."""
    extra = frozenset(listed_ids(model_eos_ids)) - set(vocabulary.eos_ids)
    for token_id in extra - vocabulary.special_ids:
        if token_id < len(vocabulary.tokens):
            raise ValueError(
                f"generation ends at token {token_id}, which the guide takes for ordinary text, so the output could be "
                "cut short: pass it to MaskClient(eos_token_ids=...) too"
            )
    return extra


class GuideFollower:
    """A matcher, or None for a row without a guide.

    A batch keeps stopped rows, filled with padding, and beams of probability zero, which hold forbidden tokens. Such a
    row is `rejected`, and ignores tokens until it is rewound.
    """

    def __init__(self, matcher: Matcher | None, vocabulary: Vocabulary, extra_eos: frozenset[int]) -> None:
        self.matcher = matcher
        self.rejected: int | None = None
        """The token that the guide did not allow."""
        self.finished = False
        self._eos_ids = vocabulary.eos_ids
        self._extra_eos = extra_eos
        self._count = 0

    @property
    def is_live(self) -> bool:
        return not self.finished and self.rejected is None

    def take(self, token_id: int) -> None:
        if self.matcher is None or not self.is_live:
            return
        taken = self._eos_ids[0] if token_id in self._extra_eos and self.matcher.is_complete else token_id
        try:
            self.matcher.advance(taken)
        except TokenRejected:
            self.rejected = token_id
        else:
            self._count += 1
            self.finished = taken in self._eos_ids

    def rewind(self, count: int) -> None:
        if count <= self._count:
            self.rejected = None
        if self.matcher is not None and count < self._count:
            self.matcher.rollback(self._count - count)
            self._count, self.finished = count, False

    def fork(self) -> Self:
        other = copy.copy(self)
        other.matcher = None if self.matcher is None else self.matcher.fork()
        return other
