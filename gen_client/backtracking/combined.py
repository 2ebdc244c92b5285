"""Weighing and rewriting on one row."""

from collections.abc import Collection, Sequence

from gen_client.backtracking.base import Asking, Backtracker, Revision, Step
from gen_client.backtracking.editor import Editor
from gen_client.backtracking.rewriting import Rewriter
from gen_client.backtracking.weighing import Weigher


class WeighedRewriter(Backtracker):
    """The rules apply to whatever weighing writes, and weighing never takes back what a rule has done."""

    def __init__(self, weigher: Weigher, rewriter: Rewriter, editor: Editor) -> None:
        self._weigher, self._rewriter, self._editor = weigher, rewriter, editor
        self._rewritten = 0
        """The tokens up to the end of the last replacement, or up to the one that took a banned token's place."""

    @property
    def safe_count(self) -> int:
        return self._rewriter.safe_count_from(self._weigher.safe_count)

    @property
    def rewind_floor(self) -> int:
        return self._rewriter.safe_count_from(self._weigher.rewind_floor)

    @property
    def reads_scores(self) -> bool:
        return self._weigher.reads_scores

    def banned_at(self, index: int) -> Collection[int]:
        return {*self._weigher.banned_at(index), *self._rewriter.banned_at(index)}

    def review(self, step: Step, logprobs: Sequence[float], is_last: bool) -> Asking[Revision | None]:
        revision = yield from self._weigher.review(step, logprobs, is_last)
        self.probabilities = self._weigher.probabilities
        if revision is not None:
            if revision.count >= self._rewritten:
                self._rewriter.rewind(revision.count)
                return revision
            self._editor.forget_from(len(logprobs) - 1)
        if (revision := (yield from self._rewriter.review(step, logprobs, is_last))) is not None:
            self._rewritten = revision.count + max(len(revision.token_ids), 1)
            self._editor.forget_from(revision.count)
        return revision
