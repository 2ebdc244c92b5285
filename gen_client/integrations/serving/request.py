"""One request on its way through its guide. Once it is admitted nothing here raises, since the engine's loop calls it.

With `maskwire_fit`, 100 tokens of room and `</think>` as one token, the answer's reserve is 25. If the model still
reasons after 74 tokens, `</think>` is forced. If it stops after 10, the answer gets the other 90.
"""

import contextlib
import logging
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

import numpy as np

from gen_client._kernels import TokenTray
from gen_client.client import CompiledGuide
from gen_client.matcher import Bitmask, Matcher, allow, mask_words
from maskwire_proto.errors import GuideError, ServiceUnavailable, TokenRejected

FIT = "maskwire_fit"
# Of the room. The reserve is the first of these that the answer fits.
_RESERVED_SHARES = (1 / 4, 1 / 2, 3 / 4)
_log = logging.getLogger("maskwire")


class Terms(NamedTuple):
    """What a request asks beside its guide."""

    stop_token_ids: tuple[int, ...] = ()
    room: int | None = None
    """With `maskwire_fit`, how many tokens it may generate."""
    reasoning_end_length: int | None = None
    """If it may reason first, the tokens that it takes to end that, and to begin it if the model must."""
    min_tokens: int = 0
    """If the masks must keep it from stopping sooner, since the server would leave it no token at the guide's end."""


def status_of(error: BaseException) -> HTTPStatus:
    """For a request that this has ended, or kept from being admitted."""
    if isinstance(error, GuideError):
        return HTTPStatus.BAD_REQUEST
    is_outage = isinstance(error, ServiceUnavailable)
    return HTTPStatus.SERVICE_UNAVAILABLE if is_outage else HTTPStatus.INTERNAL_SERVER_ERROR


def wants_fit(extra_arguments: Mapping[str, Any] | None) -> bool:
    value = (extra_arguments or {}).get(FIT, False)
    if value not in (0, 1):
        raise GuideError(f"{FIT} must be true or false, or 1 or 0, not {value!r}")
    return bool(value)


def fit_in(body: Mapping[str, Any]) -> dict[str, bool]:
    """As extra arguments, what a request's body says of FIT: at its top, or where either server takes them."""
    places = (body, body.get("vllm_xargs"), body.get("custom_params"))
    values = {wants_fit(place) for place in places if isinstance(place, Mapping) and FIT in place}
    if len(values) > 1:
        raise GuideError(f"{FIT} is given as both true and false")
    return {FIT: values.pop()} if values else {}


def refuse_stops_in_reasoning(stop_token_ids: Iterable[int], end_ids: Iterable[int]) -> None:
    if both := set(stop_token_ids).intersection(end_ids):
        raise GuideError(f"stop_token_ids holds {min(both)}, which ends the reasoning, so the answer would never come")


def admit(compiled: CompiledGuide[Any], terms: Terms) -> tuple[Matcher, int | None]:
    """The request's matcher, with its first mask known, and its budget. It may be slow, and raises GuideError."""

    def start(budget: int | None) -> tuple[Matcher, int | None]:
        matcher = compiled.matcher(max_tokens=budget, stop_token_ids=terms.stop_token_ids)
        matcher.fill_mask(np.empty(mask_words(len(compiled.client.vocabulary.tokens)), np.int32))
        return matcher, budget

    if terms.room is None or terms.reasoning_end_length is None:
        return start(terms.room)
    room = terms.room - terms.reasoning_end_length
    for share in _RESERVED_SHARES:
        with contextlib.suppress(GuideError):
            return start(int(room * share))
    try:
        admitted = start(max(room, 1))
    except GuideError as error:
        if error.tokens_needed is None:
            raise
        needed = error.tokens_needed
    else:
        if room >= 1:
            return admitted
        needed = 1
    needed += terms.reasoning_end_length
    raise GuideError(
        f"max_tokens is {terms.room}, but the shortest known output takes {needed} tokens or more, "
        "EOS and the end of reasoning included",
        tokens_needed=needed,
    )


class Steps(Protocol):
    """What a request needs of BatchSteps."""

    tray: TokenTray
    failed: "weakref.WeakSet[GuidedRequest]"
    outage: ServiceUnavailable | None

    def send_ahead(self) -> None: ...

    def catch_up(self, request: "GuidedRequest") -> None: ...


class GuidedRequest:
    """After a failure its masks allow only `last_token`, which it then refuses, so that the server ends it."""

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
            _log.error("a request fails, as it has no mask: %r", error)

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
                matcher.advance(token)
        except TokenRejected:
            return False
        except Exception as error:
            self.fail(error)
        self.has_ended = matcher.is_finished
        if self.steps.tray.skip(self):
            self.steps.send_ahead()
        return self.failure is None

    def advance_late(self, token: int) -> None:
        try:
            self.lagging_matcher.advance(token)
        except Exception as error:
            self.fail(error)

    def fill(self, out: Bitmask) -> None:
        self._attempt(lambda matcher: matcher.fill_mask(out))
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
                return allow_only(out, end_ids[overdue])
        return forbid(out, (token for token in (*self.terms.stop_token_ids, *banned) if token not in end_ids))


def forbid(out: Bitmask, tokens: Iterable[int]) -> None:
    words = out.view(np.uint32)
    for token in tokens:
        words[token // 32] &= 0xFFFFFFFF ^ 1 << token % 32


def allow_only(out: Bitmask, token: int) -> None:
    out.fill(0)
    allow(out, token)
