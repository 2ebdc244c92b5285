"""Steps many matchers in one message."""

from collections.abc import Sequence
from typing import NamedTuple

from gen_client.matcher import Bitmask, Matcher, allow
from gen_client.stop_tokens import MatcherWithStops
from gen_client.transport import Rows
from maskwire_proto.errors import MaskError


class BatchResult(NamedTuple):
    accepted: list[int]
    """For each submitted row, how many of its draft's leading tokens are allowed."""
    errors: dict[int, MaskError]
    """By row. Such a row's masks allow only EOS."""


class Batch:
    """Rows may join and leave between steps. Use it from one thread at a time."""

    def __init__(self, rows: Rows, eos_id: int) -> None:
        self._rows = rows
        self._eos_id = eos_id
        # The matchers, their drafts, and the places of those that are not None if any row needs more than a copy.
        self._submitted: tuple[Sequence[Matcher | None], Sequence[Sequence[int]], list[int] | None] = ((), (), None)

    def submit(self, matchers: Sequence[Matcher | None], drafts: Sequence[Sequence[int]] | None = None) -> None:
        """Ask for the masks without waiting, once the sampled tokens are advanced. Move none until `collect`.

        None stands for a row without a guide. With `drafts`, one for each row, a row also gets the masks along its own.
        """
        matchers, drafts = list(matchers), [] if drafts is None else [list(draft) for draft in drafts]
        if drafts and len(drafts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers but {len(drafts)} drafts")
        drafts = drafts if any(drafts) else []
        own: list[Matcher] = [m.inner if type(m) is MatcherWithStops else m for m in matchers if m is not None]
        places = None if own == matchers and not drafts else [at for at, m in enumerate(matchers) if m is not None]
        self._submitted = (), (), []
        self._rows.submit(own, [drafts[at] for at in places] if places and drafts else [])
        self._submitted = matchers, drafts, places

    def wait(self) -> None:
        """Wait for the answer, after which the submitted matchers need no call for their masks."""
        self._rows.wait()

    def prepare_forced(self, matchers: Sequence[Matcher]) -> None:
        """In one message, get what these matchers' `forced_tokens` will need. Call it after `wait` or `collect`."""
        self._submitted = (), (), []
        self._rows.submit_forced([m.inner if type(m) is MatcherWithStops else m for m in matchers])
        self._rows.wait()

    def collect(self, out: Bitmask, starts: Sequence[int] | None = None, *, raise_errors: bool = True) -> BatchResult:
        """Wait, and write the masks into the 2-D array.

        A row takes one line of it, and one more for each token of its draft: from its entry of `starts`, or else after
        the row before. None allows every token, and a line past a draft's allowed tokens only EOS. The first row's
        error is raised once all are written, unless `raise_errors` is false.
        """
        matchers, drafts, places = self._submitted
        result = BatchResult([0] * len(matchers), {})

        if starts is not None and len(starts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers but {len(starts)} starts")
        try:
            if places is None and starts is None and self._rows.fill(out):
                return result
            failed = self._rows.wait().items()
            result.errors.update((at if places is None else places[at], error) for at, error in failed)
        except MaskError as error:
            result.errors.update((at, error) for at, matcher in enumerate(matchers) if matcher is not None)
        end = 0
        for at, matcher in enumerate(matchers):
            draft = drafts[at] if drafts else ()
            start = end if starts is None else starts[at]
            end = start + 1 + len(draft)
            if not 0 <= start < end <= len(out):
                raise ValueError(f"out needs {end} rows")
            if matcher is None:
                out[start:end] = -1
                result.accepted[at] = len(draft)
                continue
            if at not in result.errors:
                try:
                    if not draft:
                        matcher.fill_mask(out[start])
                        continue
                    result.accepted[at] = matcher.fill_draft_masks(draft, out[start:end])
                    start += result.accepted[at] + 1
                except MaskError as error:
                    result.errors[at] = error
            for mask in out[start:end]:
                mask.fill(0)
                allow(mask, self._eos_id)
        if raise_errors and result.errors:
            raise result.errors[min(result.errors)]
        return result
