"""The masks of a whole batch, in one message a step."""

import contextlib
from collections.abc import Mapping, Sequence

from gen_client.client import MaskClient
from gen_client.integrations.serving.request import GuidedRequest, allow_only
from gen_client.matcher import Bitmask, Matcher


class BatchSteps:
    """For the engine's loop, so nothing here raises: a row without a mask fails its own request.

    A server hands over sampled tokens one request at a time, and never says which is the last. So each token that a
    request takes counts `awaited` down, and at zero calls `send_ahead`. A wrong count only costs a message.
    """

    def __init__(self, client: MaskClient, *, sends_ahead: bool = True) -> None:
        self.awaited = 0
        self._batch = client.batch()
        self._sends_ahead = sends_ahead and client.target is not None
        self._last: Sequence[GuidedRequest] = ()
        self._sent: list[Matcher] | None = None

    def send_ahead(self) -> None:
        requests, self._last = self._last, ()
        with contextlib.suppress(Exception):  # `fill` asks again, and then blames the right rows.
            self._batch.submit(matchers := [request.matcher for request in requests])
            self._sent = matchers

    def fill(
        self,
        requests: Sequence[GuidedRequest],
        out: Bitmask,
        starts: Sequence[int] | None = None,
        drafts: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """As `Batch.collect`. Drafts need `starts`."""
        matchers, sent, self._sent = [request.matcher for request in requests], self._sent, None
        # Any token taken since the message left has made the count negative.
        is_asked = sent == matchers and not self.awaited and not drafts
        if sent and not is_asked:
            with contextlib.suppress(Exception):
                self._batch.wait()
        errors: Mapping[int, Exception]
        try:
            if not is_asked:
                self._batch.submit(matchers, drafts)
            errors = self._batch.collect(out, starts, raise_errors=False).errors
        except Exception as error:
            errors = dict.fromkeys(range(len(requests)), error)
        for at, cause in errors.items():
            requests[at].fail(cause)
            start = at if starts is None else starts[at]
            for mask in out[start : start + 1 + (len(drafts[at]) if drafts else 0)]:
                allow_only(mask, requests[at].last_token)
        if self._sends_ahead:
            self._last, self.awaited = requests, len(requests)
