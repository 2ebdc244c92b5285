"""One row's new tokens: their text, their place in the guide, and whether the row is over."""

import copy
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple, Self

from gen_client.client import CompiledGuide
from gen_client.guides.base import Guide
from gen_client.guides.kinds import Repeat
from gen_client.guides.reasoning import ReasoningBlock
from gen_client.masking.follower import GuideFollower
from gen_client.results.parts import ParseNode, PartReader
from gen_client.stops.search import Stops, StopState, kept_chars, skipped_to
from gen_client.tokens.text import TokenText


class _Progress(NamedTuple):
    scans: StopState
    stop_waits: bool = False
    """A stop has matched where the guide could not end. It fires as soon as it can."""
    stop_end: int | None = None
    """Where a stop ends the text."""
    eos_start: int | None = None
    """Where the text ends and that of EOS begins."""


class Transcript:
    """Takes no tokens once it is over, until it is rewound."""

    def __init__(
        self,
        tokens: TokenText,
        eos_ids: Container[int],
        stops: Stops,
        follower: GuideFollower,
        guide: CompiledGuide | None = None,
        prefix: str = "",
        block: ReasoningBlock | None = None,
    ) -> None:
        self.tokens = tokens
        self.follower = follower
        self.guide = guide
        self.prefix = prefix
        self.block = block
        self._eos_ids = eos_ids
        self._stops = stops
        self._reader: PartReader | None = None
        self._history = [_Progress(stops.initial)]
        """Before the first token, and after each."""

    @property
    def is_stopped(self) -> bool:
        return self._history[-1].stop_end is not None

    @property
    def has_eos(self) -> bool:
        return self._history[-1].eos_start is not None

    @property
    def is_over(self) -> bool:
        return self.is_stopped or self.has_eos or self.follower.rejected is not None

    @property
    def is_complete(self) -> bool:
        """`text` satisfies the guide."""
        matcher = self.follower.matcher
        if matcher is None or self.is_stopped or self.follower.finished:
            return True
        return self.follower.is_live and matcher.is_complete

    @property
    def text(self) -> str:
        last = self._history[-1]
        return self.tokens.final_text[: last.eos_start if last.stop_end is None else last.stop_end]

    @property
    def kept_count(self) -> int:
        """The number of tokens, without those past a stop."""
        end = self._history[-1].stop_end
        return len(self.tokens) if end is None else end and self.tokens.covering(0, end)[1]

    def kept_chars(self, count: int) -> int:
        """The length of the text that is certain to stay if the first `count` tokens do."""
        progress, length = self._history[count], self.tokens.chars_before(count)
        return length if progress.stop_waits else kept_chars(progress.scans, length)

    def take(self, token_id: int) -> None:
        if self.is_over:
            return
        self.follower.take(token_id)
        is_eos = token_id in self._eos_ids if self.follower.matcher is None else self.follower.finished
        progress = self._history[-1]
        if is_eos:
            progress = self._at_eos(progress, self.tokens.final_text)
        self.tokens.append(token_id)
        if progress.scans and not is_eos and self.follower.rejected is None:
            progress = self._look_for_stop(progress, self.tokens.text)
        self._history.append(progress)

    def _at_eos(self, progress: _Progress, text: str) -> _Progress:
        end = None if progress.stop_waits else self._stops.final_end(progress.scans, text)
        stop_end = end if end is not None and self._can_end(text[:end]) else None
        return progress._replace(stop_end=stop_end, eos_start=len(text))

    def _look_for_stop(self, progress: _Progress, text: str) -> _Progress:
        if self.block is not None:
            if (start := self.block.answer_start(text)) is None:
                return progress
            progress = progress._replace(scans=skipped_to(progress.scans, start))
            if start == len(text):
                return progress
        earliest = self.tokens.chars_before(len(self.tokens) - 1) + 1
        if not progress.stop_waits:
            scans, end = self._stops.scan(progress.scans, text)
            if end is None or self._can_end(text[:end]):
                return _Progress(scans, stop_end=end)
            earliest = end + 1
        # A token such as `},{"` can run from one part of an endless Repeat into the next.
        ends = range(len(text), earliest - 1, -1) if self._is_endless else [len(text)] * self.is_complete
        stop_end = next((end for end in ends if self._can_end(text[:end])), None)
        return _Progress(progress.scans, stop_waits=True, stop_end=stop_end)

    @cached_property
    def _is_endless(self) -> bool:
        return self.guide is not None and _has_endless_repeat(self.guide.guide)

    def _can_end(self, text: str) -> bool:
        # A match can end inside a token, where the row's own matcher never stands.
        return self.guide is None or self._part_reader(self.guide).can_end(self.tokens, len(text.encode()))

    def reading(self, count: int) -> ParseNode:
        """Of the prefix and the first `count` tokens, under a guide, as of a text that goes on."""
        assert self.guide is not None
        guide, size = self.guide.guide, self.tokens.bytes_before(count)
        node = self._part_reader(self.guide).read(self.tokens, size, is_cut=True) if guide.inner() else None
        return node or ParseNode(guide, 0, 0, len(self.prefix) + self.tokens.chars_before(count), is_open=True)

    def _part_reader(self, guide: CompiledGuide) -> PartReader:
        self._reader = self._reader or PartReader(guide.guide, self.prefix)
        return self._reader

    def rewind(self, count: int) -> None:
        self.follower.rewind(count)
        self.tokens.rewind(count)
        del self._history[count + 1 :]
        if self._reader is not None:
            self._reader.rewind(count)

    def fork(self) -> Self:
        other = copy.copy(self)
        other.tokens, other.follower, other._history = self.tokens.fork(), self.follower.fork(), self._history.copy()
        other._reader = self._reader and self._reader.fork()
        return other


def _has_endless_repeat(part: Guide | str) -> bool:
    if isinstance(part, str):
        return False
    return (isinstance(part, Repeat) and part.endless) or any(map(_has_endless_repeat, part.inner()))
