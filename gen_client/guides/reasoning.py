"""Where a turn's reasoning and its answer lie: as parts of a guide, and between markers in a text."""

from typing import Any, NamedTuple

from gen_client.guides.kinds import Concat
from gen_client.guides.markup import before_partial, without_closer


class Reasoned(Concat[Any]):
    """What the template puts before an answer, the answer, and what it puts after."""

    ANSWER = 1


class ReasoningBlock(NamedTuple):
    """Reasoning starts a turn, and ends at the first `close`, as the `Text` that guides it does.

    `open` and `close` are empty where the model cannot reason, but its answer has markers of its own.
    """

    open: str
    close: str
    is_open: bool
    """The prompt has opened it."""
    prefix: str = ""
    answer_open: str = ""
    max_tokens: int | None = None
    """After so many the masks force `close`."""
    answer_close: str = ""

    def thought(self, text: str, *, may_go_on: bool = False) -> str | None:
        """With `may_go_on`, only as much as no later text can turn into a marker."""
        whole = (self.prefix + text).lstrip()
        if not self.close or not (self.is_open or whole.startswith(self.open)):
            return None
        thought, is_closed, _ = whole.removeprefix(self.open).partition(self.close)
        if is_closed:
            return thought.strip()
        if may_go_on:
            return "" if self.open.startswith(whole) else before_partial(thought, self.close).strip()
        return without_closer(thought, self.close).strip()

    def answer_start(self, text: str) -> int | None:
        """The text's length while the answer has not begun, and None while the block may yet open."""
        if not self.close:
            return 0
        whole = self.prefix + text
        # Some models show that they will not reason by a close alone.
        start, markers = whole.lstrip(), (self.open, self.close)
        if not self.is_open and not start.startswith(markers):
            return None if any(marker.startswith(start) for marker in markers) else 0
        return max(len(text) - len(whole.partition(self.close)[2].lstrip()), 0)


def answer_of(text: str, block: ReasoningBlock | None, *, may_go_on: bool = False) -> str:
    """The text without reasoning and markers. With `may_go_on`, only as much as no later text can change."""
    if block is None:
        return text
    start = block.answer_start(text)
    if start is None and may_go_on:
        return ""
    answer = text[start:]
    if opening := block.answer_open.lstrip():
        if opening.startswith(answer.lstrip()):
            return ""
        if answer.lstrip().startswith(opening):
            answer = answer.lstrip().removeprefix(opening)
    return before_partial(answer, block.answer_close) if may_go_on else without_closer(answer, block.answer_close)
