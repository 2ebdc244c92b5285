"""Steps many matchers in one message."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from gen_client.matcher import Bitmask, Matcher, allow
from gen_client.stop_tokens import MatcherWithStops
from gen_client.transport import Rows
from maskwire_proto.errors import MaskError


class BatchResult(NamedTuple):
    """What `Batch.collect` found out about each row, beside its masks."""

    accepted: list[int]
    """For each submitted row, how many of its draft's leading tokens are allowed."""
    errors: dict[int, MaskError]
    """The error of each row that failed, by its index. Such a row's masks allow only EOS."""


class _Submitted(NamedTuple):
    matchers: Sequence[Matcher | None] = ()
    drafts: Sequence[Sequence[int]] = ()
    places: list[int] | None = None
    """The rows whose matchers are not None. It is None itself if every row has a matcher and one line of masks."""
    with_stops: Sequence[tuple[int, MatcherWithStops]] = ()


class Batch:
    """Gets the masks of many matchers together, in one message if a service computes them. `MaskClient.batch` makes
    one.

    Rows may join and leave between steps. Use it from one thread at a time.
    """

    def __init__(self, rows: Rows, eos_id: int) -> None:
        self._rows = rows
        self._eos_id = eos_id
        self._submitted = _Submitted()
        self._own: Sequence[Matcher] = ()
        """The transport's own matchers for the submitted rows."""
        self._unsent: tuple[_Submitted, list[Matcher], Sequence[Sequence[int]]] | None = None
        """A submission that the transport may not have, as after an interrupt. The next call sends it again."""

    def submit(self, matchers: Sequence[Matcher | None], drafts: Sequence[Sequence[int]] | None = None) -> None:
        """Ask for the matchers' next masks without waiting. Do not advance any of them until `collect`.

        None stands for a row without a guide. With `drafts`, which has a list of tokens for each row, a row also gets
        the mask after each token of its draft.
        """
        matchers, drafts = list(matchers), [] if drafts is None else [list(draft) for draft in drafts]
        if drafts and len(drafts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers but {len(drafts)} drafts")
        drafts = drafts if any(drafts) else []
        own, places, with_stops = cast(list[Matcher], matchers), None, []
        if drafts or not {MatcherWithStops, type(None)}.isdisjoint(map(type, matchers)):
            own = [m.inner if type(m) is MatcherWithStops else m for m in matchers if m is not None]
            with_stops = [(at, m) for at, m in enumerate(matchers) if type(m) is MatcherWithStops]
            if drafts or len(own) < len(matchers):
                places = [at for at, m in enumerate(matchers) if m is not None]
        own_drafts = [drafts[at] for at in places] if places and drafts else []
        self._unsent = _Submitted(matchers, drafts, places, with_stops), own, own_drafts
        self._send()

    def _send(self) -> _Submitted:
        """Return the last submission, once the transport has its rows."""
        if self._unsent is not None:
            self._submitted, self._own, drafts = self._unsent
            self._rows.submit(self._own, drafts)
            self._unsent = None
        return self._submitted

    @property
    def stop_token_ids(self) -> list[int]:
        """The `stop_token_ids` of all the submitted matchers."""
        return [token for _, matcher in self._submitted.with_stops for token in matcher.stops]

    def run_ahead(self, token_ids: Sequence[int]) -> None:
        """After `collect`, advance each row and ask for its next mask, so that the masks are built while the model
        runs.

        It takes the place of `advance` and `submit`. Use no matcher until `wait` or `collect`. A row's mask must allow
        its token, which must not be one of `stop_token_ids`, and a row with -1 stays where it is. The batch must have
        no drafts and no row without a guide.
        """
        if self._send().places is not None:
            raise ValueError("a batch with drafts, or with rows that have no guide, cannot run ahead")
        if self._has_replaced_matcher():
            self.submit(self._submitted.matchers)
            self.wait()
        self._rows.run_ahead(token_ids)

    def wait(self) -> Mapping[int, MaskError]:
        """Wait for the masks without writing them, and return the error of each row that failed, by its index."""
        places, failed = self._send().places, self._rows.wait()
        return failed if places is None else {places[at]: error for at, error in failed.items()}

    def prepare_forced(self, matchers: Sequence[Matcher]) -> None:
        """In one message, get what these matchers' `forced_tokens` will need. Call it after `wait` or `collect`."""
        self._rows.prepare_forced([m.inner if type(m) is MatcherWithStops else m for m in matchers])

    def collect(self, out: Bitmask, starts: Sequence[int] | None = None, *, raise_errors: bool = True) -> BatchResult:
        """Wait for the masks, and write them into a 2-D int32 array.

        A row takes one line of the array, and one more for each token of its draft. Its lines begin at its entry of
        `starts`, or else after those of the row before. A row without a guide allows every token. A row that failed
        allows only EOS, and so does a line past a draft's allowed tokens. Once all are written, the first row's error
        is raised, unless `raise_errors` is false.
        """
        matchers, drafts, places, with_stops = self._send()
        result = BatchResult([0] * len(matchers), {})
        if starts is not None and len(starts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers but {len(starts)} starts")
        try:
            if failed := self.wait():
                result.errors.update(failed)
            elif places is None and starts is None and self._fill_at_once(out, with_stops):
                return result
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

    def _has_replaced_matcher(self) -> bool:
        """Whether `limit` has given a row another matcher since it was submitted."""
        return any(matcher.inner is not self._own[at] for at, matcher in self._submitted.with_stops)

    def _fill_at_once(self, out: Bitmask, with_stops: Sequence[tuple[int, MatcherWithStops]]) -> bool:
        """False if some row has no mask, or one from before `limit` gave it another matcher."""
        if self._has_replaced_matcher() or not self._rows.fill(out):
            return False
        try:
            for at, matcher in with_stops:
                matcher.overlay(out[at])
        except MaskError:
            return False
        return True
