"""What watches a row and may take its tokens back, and what it may ask of the model first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gen_client.masking.follower import GuideFollower
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spelling import spell
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary

if TYPE_CHECKING:
    import torch


class Step(NamedTuple):
    """What happened at one position of a row."""

    token_id: int
    logprob: float
    """The model's own, of the token that was taken."""
    scores: "torch.Tensor"
    """Of every token, after the penalties and before the masks. On the CPU if a review may read them."""
    favourite: int
    favourite_probability: float
    """The model's own."""
    allowed_probability: float | None = None
    """That of all the allowed tokens, if the masks refused the favourite."""


class Lookahead(NamedTuple):
    """Asks for the Step that the model would make, unmasked, after the row's first `count` tokens and then these."""

    count: int  # type: ignore[assignment]
    token_ids: list[int]


class Branches(NamedTuple):
    """Asks about the logits [path, token] after the row's first `count` tokens and then each path, in one pass."""

    count: int  # type: ignore[assignment]
    paths: list[tuple[int, ...]]
    summary: Callable[["torch.Tensor"], "torch.Tensor"]
    """Makes the few numbers of the answer on the device, so that those of all rows leave it together."""


class Revision(NamedTuple):
    count: int  # type: ignore[assignment]
    """How many tokens to keep."""
    token_ids: list[int]
    """Those to put after them."""
    prompt_ids: Sequence[int] = ()
    """Those to add to the prompt, if no token is kept."""


_Result = TypeVar("_Result")
Asking = Generator[Lookahead | Branches, Any, _Result]
"""A computation that pauses for the model's answers, so that it shares forward passes with the rest of its batch."""


class Backtracker(ABC):
    probabilities: dict[str, float] | None = None
    """Those of the whole guide's options, by their texts, once they are scored."""

    @property
    @abstractmethod
    def safe_count(self) -> int:
        """How many tokens no revision can take back."""

    @property
    def rewind_floor(self) -> int:
        """A bound on `safe_count` that is cheap enough for every pass."""
        return self.safe_count

    @property
    def reads_scores(self) -> bool:
        """The next review reads the step's scores even if the masks agree with the model."""
        return False

    @abstractmethod
    def banned_at(self, index: int) -> Collection[int]: ...

    @abstractmethod
    def review(self, step: Step, logprobs: Sequence[float], is_last: bool) -> Asking[Revision | None]:
        """Look at the token just taken."""


def follower_after(transcript: Transcript, count: int, token_ids: Iterable[int]) -> GuideFollower | None:
    """None if the guide does not allow these after the first `count` tokens."""
    trial = transcript.follower.fork()
    trial.rewind(count)
    for token_id in token_ids:
        trial.take(token_id)
    return trial if trial.rejected is None else None


def respelled(
    transcript: Transcript, tokenizer: Tokenizer, vocabulary: Vocabulary, start: int, text: bytes, floor: int = -1
) -> Revision | None:
    """Puts `text` in place of the bytes from `start` on, or is None if the tokenizer cannot spell that.

    With a `floor`, a token that starts inside a character takes those before it along, down to that byte.
    """
    tokens = transcript.tokens
    count = tokens.token_at_byte(start)
    while tokens.splits_character(count) and tokens.bytes_before(count) > floor >= 0:
        count -= 1
    kept = tokens.bytes_before(count)
    data = tokens.lead_at(count) + bytes(tokens.data[kept:start]) + text
    token_ids = spell(tokenizer, vocabulary, data, bytes(tokens.data[max(kept - 32, 0) : kept]))
    return None if token_ids is None else Revision(count, token_ids)
