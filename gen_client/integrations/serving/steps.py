"""The masks of a whole batch, with no call of a matcher for each row.

Three requests get their masks from `fill`, which opens a slot of the tray for each. The server then hands over their
tokens, one request at a time. The first two wait in the tray. With the third, all three go to the batch, which takes
them and gets the next masks while the model runs. The next `fill` only copies those.

So a request's matcher may be behind its tokens, and `catch_up` comes before any other use of it.
"""

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import TypeVar

from gen_client._kernels import TokenTray
from gen_client.client import MaskClient
from gen_client.integrations.serving.request import GuidedRequest, allow_only
from gen_client.matcher import Bitmask, Matcher
from maskwire_proto.errors import ServiceUnavailable

_Request = TypeVar("_Request", bound=GuidedRequest)


class BatchSteps:
    """For the engine's loop, so nothing here raises: a row without a mask fails its own request."""

    def __init__(self, client: MaskClient, *, sends_ahead: bool = True) -> None:
        self.tray = TokenTray()
        self.failed: weakref.WeakSet[GuidedRequest] = weakref.WeakSet()
        self.outage: ServiceUnavailable | None = None
        """The last that the loop met."""
        self.has_budgets = False
        """Some request has had one. Until then a step does not look at its rows one by one."""
        self._batch = client.batch()
        self._eos_ids = list(client.vocabulary.eos_ids)
        self._sends_ahead = sends_ahead
        self._requests: Sequence[GuidedRequest] = ()
        """Those with a slot."""
        self._matchers: list[Matcher] = []
        self._is_ahead = False

    def send_ahead(self) -> None:
        """Once every row of the last step has had its token."""
        self._is_ahead = True
        try:
            self._batch.run_ahead(self.tray.take_all())
        except Exception as error:
            self._fail(dict.fromkeys(range(len(self._requests)), error))

    def catch_up(self, request: GuidedRequest) -> None:
        """Other threads may call this too, for a request that has yet to be in a step."""
        if (token := self.tray.withdraw(request)) is None:
            return
        if token >= 0:
            request.advance_late(token)
        if self._is_ahead:
            self._await_batch()

    def fill(
        self,
        requests: list[_Request],
        out: Bitmask,
        starts: Sequence[int] | None = None,
        drafts: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """As `Batch.collect`. Drafts need `starts`."""
        if was_ahead := self._is_ahead:
            self._await_batch()
        else:
            for request, token in zip(self._requests, self.tray.take_all(), strict=True):
                if token >= 0:
                    request.advance_late(token)
        # The server may schedule a failed request once more, and nothing is asked for it.
        if (self.failed or self.outage) and len(left := self._end_failed(requests, out, starts, drafts)) < len(
            requests
        ):
            requests, drafts = [requests[at] for at in left], drafts and [drafts[at] for at in left]
            starts = left if starts is None else [starts[at] for at in left]
        matchers = [request.lagging_matcher for request in requests]
        is_asked = was_ahead and not (drafts and any(drafts)) and matchers == self._matchers
        errors: Mapping[int, Exception]
        try:
            if not is_asked:
                self._batch.submit(matchers, drafts)
            errors = self._batch.collect(out, starts, raise_errors=False).errors
        except Exception as error:
            errors = dict.fromkeys(range(len(requests)), error)
        for at, cause in errors.items():
            requests[at].fail(cause)
        if self.has_budgets:
            self._watch_budgets(requests)
        if self._sends_ahead:
            self._requests, self._matchers = requests, matchers
            self.tray.open(requests, out, starts, [*self._eos_ids, *self._batch.stop_token_ids])
        if errors:
            self._end_failed(requests, out, starts, drafts)

    @staticmethod
    def _watch_budgets(requests: Sequence[GuidedRequest]) -> None:
        for request in requests:
            if request.budget is not None and request.failure is None:
                try:
                    request.watch_budget()
                except Exception as error:
                    request.fail(error)

    def _end_failed(
        self,
        requests: Sequence[GuidedRequest],
        out: Bitmask,
        starts: Sequence[int] | None,
        drafts: Sequence[Sequence[int]] | None,
    ) -> list[int]:
        """Write their masks, and return the places of the others."""
        left = []
        for at, request in enumerate(requests):
            if request.goes_on():
                left.append(at)
                continue
            self.tray.withdraw(request)
            start = at if starts is None else starts[at]
            for mask in out[start : start + 1 + (len(drafts[at]) if drafts else 0)]:
                allow_only(mask, request.last_token)
        return left

    def _await_batch(self) -> None:
        self._is_ahead = False
        with contextlib.suppress(Exception):  # `fill` asks again, and then blames the right rows.
            try:
                self._fail(self._batch.wait())
            except ServiceUnavailable as error:
                self.outage = error

    def _fail(self, errors: Mapping[int, Exception]) -> None:
        for at, cause in errors.items():
            self._requests[at].fail(cause)
