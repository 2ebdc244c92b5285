"""One request on its way through its guide. Nothing here raises, since the engine's loop calls it."""

import logging
import weakref
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus
from typing import Protocol

import numpy as np

from gen_client._kernels import TokenTray
from gen_client.integrations.serving.metrics import engine_metrics
from gen_client.integrations.serving.terms import Terms
from gen_client.matcher import Bitmask, Matcher, allow
from maskwire_proto.errors import GuideError, ServiceUnavailable, TokenRejected

_log = logging.getLogger("maskwire")


def status_of(error: BaseException) -> HTTPStatus:
    """For a request that this has ended, or kept from being admitted."""
    if isinstance(error, GuideError):
        return HTTPStatus.BAD_REQUEST
    is_outage = isinstance(error, ServiceUnavailable)
    return HTTPStatus.SERVICE_UNAVAILABLE if is_outage else HTTPStatus.INTERNAL_SERVER_ERROR


def report_refusal(name: str, error: BaseException) -> None:
    engine_metrics().refused(error)
    _log.warning("maskwire refuses request %r: %.500r", name, str(error))


class Steps(Protocol):
    """What a request needs of BatchSteps."""

    tray: TokenTray
    failed: "weakref.WeakSet[GuidedRequest]"
    outage: ServiceUnavailable | None
    has_budgets: bool

    def send_ahead(self) -> None: ...

    def catch_up(self, request: "GuidedRequest") -> None: ...


class GuidedRequest:
    """After a failure its masks allow only `last_token`, which it then refuses, so that the server ends it."""

    bound_at: int | None = None
    """How many tokens the answer had when its budget first narrowed a mask. The model may have wanted to say more."""
    is_reasoning_cut = False

    def __init__(self, steps: Steps, matcher: Matcher, budget: int | None, terms: Terms, last_token: int):
        self.steps = steps
        self.offer = steps.tray.offer
        self.lagging_matcher = matcher
        """It may lack the last token."""
        self.budget = budget
        """Before a reasoning request's answer begins, the answer's reserve."""
        self.terms = terms
        self.last_token = last_token
        self.has_ended = False
        self.failure: Exception | None = None
        self.earlier_outage = steps.outage
        if budget is not None:
            steps.has_budgets = True

    @property
    def matcher(self) -> Matcher:
        self.steps.catch_up(self)
        return self.lagging_matcher

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            self.steps.failed.add(self)
            if isinstance(error, ServiceUnavailable):
                self.steps.outage = error
            _log.error("maskwire ends a request, as it has no mask: %.500r", error)

    def goes_on(self) -> bool:
        """An outage ends every request from before it, as each would hold up the loop for a timeout of its own."""
        if (outage := self.steps.outage) is not None and outage is not self.earlier_outage:
            self.fail(outage)
        return self.failure is None

    def _attempt(self, call: Callable[[Matcher], None]) -> None:
        matcher = self.matcher
        try:
            if self.goes_on():
                call(matcher)
        except Exception as error:
            self.fail(error)

    def take(self, token: int) -> bool:
        """False if the request has failed, or, with nothing changed, if the token is not allowed."""
        awaited = self.offer(self, token)
        return awaited > 0 or self.finish_taking(token, awaited)

    def finish_taking(self, token: int, awaited: int) -> bool:
        """After `offer` has answered that this row was the last, or that it cannot hold the token."""
        if awaited == 0:
            self.steps.send_ahead()
            return self.failure is None
        matcher = self.matcher
        try:
            if self.goes_on():
                self.watch_budget()
                matcher.advance(token)
        except TokenRejected:
            return False
        except Exception as error:
            self.fail(error)
        self.has_ended = matcher.is_finished
        if self.steps.tray.skip(self):
            self.steps.send_ahead()
        return self.failure is None

    def watch_budget(self) -> None:
        """Call it where the matcher is at a place whose mask is known."""
        if self.budget is not None and self.bound_at is None and self.lagging_matcher.budget_binds:
            self.bound_at = self.lagging_matcher.token_count

    def count_budget(self) -> bool:
        """Once the output is complete. True if it must be reported as cut by `max_tokens`."""
        if self.is_reasoning_cut:
            engine_metrics().bound("reasoning")
        if self.bound_at is not None:
            engine_metrics().bound("answer")
        return self.bound_at is not None

    def advance_late(self, token: int) -> None:
        try:
            self.lagging_matcher.advance(token)
        except Exception as error:
            self.fail(error)

    def fill(self, out: Bitmask) -> None:
        self._attempt(lambda matcher: matcher.fill_mask(out))
        self._attempt(lambda _: self.watch_budget())
        if self.failure is not None:
            allow_only(out, self.last_token)

    def fill_opening(self, out: Bitmask, written: Sequence[int]) -> None:
        """The mask after an output that has not opened the reasoning: it goes on as the opener or as the answer."""

        def fill(matcher: Matcher) -> None:
            answer, opener = matcher.fork(), self.terms.opener
            if self.terms.room is not None:
                answer.limit(self.terms.room)
            is_opening = tuple(written) == opener[: len(written)]
            try:
                for token in written:
                    answer.advance(token)
                answer.fill_mask(out)
            except TokenRejected:
                out.fill(0 if is_opening else -1)  # A row after a draft's forbidden token is never sampled.
            if is_opening:
                allow(out, opener[len(written)])

        self._attempt(fill)
        if self.failure is not None:
            allow_only(out, self.last_token)

    def begin_answer(self, tokens_used: int) -> None:
        """Reasoning has ended, and the answer gets whatever it has left."""
        if (room := self.terms.room) is not None:
            self._attempt(lambda matcher: matcher.limit(room - tokens_used))

    def restrict_reasoning(self, out: Bitmask, tokens_used: int, end_ids: Sequence[int], banned: Iterable[int]) -> None:
        """Narrow a mask inside reasoning: nothing stops before the answer, and the answer keeps its reserve."""
        if not self.goes_on():
            return allow_only(out, self.last_token)
        if self.terms.room is not None and self.budget is not None:
            overdue = tokens_used - max(self.terms.room - self.budget - len(end_ids), 0)
            if 0 <= overdue < len(end_ids):
                self.is_reasoning_cut = True
                return allow_only(out, end_ids[overdue])
        return forbid(out, (token for token in (*self.terms.stop_token_ids, *banned) if token not in end_ids))


def forbid(out: Bitmask, tokens: Iterable[int]) -> None:
    words = out.view(np.uint32)
    for token in tokens:
        words[token // 32] &= 0xFFFFFFFF ^ 1 << token % 32


def allow_only(out: Bitmask, token: int) -> None:
    out.fill(0)
    allow(out, token)
