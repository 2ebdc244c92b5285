"""Guides, matchers and batches that ask the service only for what the cache lacks."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, Self, cast

import numpy as np

from gen_client.matcher import Bitmask, Matcher, checked_budget, tokens_in
from gen_client.remote import _remote
from gen_client.remote.keeper import Errand
from gen_client.remote.stream import Exchange
from gen_client.tokens.forced import ForcedSplitter
from maskwire_proto.errors import MaskError, TokenRejected

_LARGEST_TOKEN = (1 << 32) - 1
_LEAST_ROWS_TO_POST = 16
"""Fewer take less time than waking the keeper does."""


class StateSource(Protocol):
    """What guides, matchers and batches need of their transport."""

    mask_words: int
    splitter: ForcedSplitter

    def post(self, job: Callable[[], None]) -> None: ...

    def send_ahead(self, waypoints: list[_remote.Waypoint], drafts: Sequence[Sequence[int]]) -> Exchange | None: ...

    def fetch(
        self,
        guides: Sequence["RemoteGuide"],
        waypoints: list[_remote.Waypoint],
        drafts: Sequence[Sequence[int]] = (),
        sent: Exchange | None = None,
    ) -> dict[int, MaskError]: ...


def _carried(draft: Sequence[int]) -> list[int]:
    """An id that the wire cannot carry is in no vocabulary, and neither is the largest that it can."""
    return [token if 0 <= token <= _LARGEST_TOKEN else _LARGEST_TOKEN for token in draft]


class RemoteGuide:
    def __init__(self, transport: StateSource, request: bytes, graph: _remote.Graph) -> None:
        self._transport = transport
        self.request = request
        """The serialized CompileRequest, for replicas that lack the guide."""
        self.graph = graph

    def matcher(self, prefix: bytes, max_tokens: int | None) -> "RemoteMatcher":
        matcher = RemoteMatcher(self._transport, self, self.graph.start(prefix, max_tokens))
        if prefix or max_tokens is not None:
            matcher.known()  # Either may be refused, and that is raised here.
        return matcher


class RemoteMatcher:
    __slots__ = ("_transport", "guide", "waypoint")

    def __init__(self, transport: StateSource, guide: RemoteGuide, waypoint: _remote.Waypoint) -> None:
        self._transport = transport
        self.guide = guide
        self.waypoint = waypoint

    def known(self) -> _remote.Waypoint:
        """The waypoint, once the service has been asked about it if need be."""
        return self._make_known(self.waypoint)

    def _make_known(self, waypoint: _remote.Waypoint, draft: Sequence[int] = ()) -> _remote.Waypoint:
        if not waypoint.known() and (errors := self._transport.fetch([self.guide], [waypoint], [_carried(draft)])):
            raise errors[0]
        return waypoint

    def fill_mask(self, out: Bitmask) -> None:
        if not self.waypoint.fill(out):
            self.known().fill(out)

    def allowed_tokens(self) -> list[int]:
        mask = np.empty(self._transport.mask_words, dtype=np.int32)
        self.fill_mask(mask)
        return tokens_in(mask)

    def advance(self, token_id: int) -> None:
        following = self.waypoint.after(token_id) or self.known().after(token_id)
        if following is None:
            raise TokenRejected(f"token {token_id} is not allowed after {self.token_count} tokens")
        self.waypoint = following

    def rollback(self, count: int) -> None:
        if not 0 <= count <= self.token_count:
            raise ValueError(f"cannot roll back {count} of {self.token_count} tokens")
        self.waypoint = self.waypoint.before(count)

    def limit(self, max_tokens: int | None) -> None:
        self.waypoint = self._make_known(self.waypoint.within(checked_budget(max_tokens)))

    def fork(self) -> Self:
        return type(self)(self._transport, self.guide, self.waypoint)

    def allows_any(self, token_ids: bytes) -> bool:
        return self.known().allows_any(token_ids)

    def look_along(self, draft: Sequence[int]) -> None:
        self._make_known(*_first_unknown(self.waypoint, draft))

    def forced_text(self) -> bytes:
        return self.known().forced_text

    def forced_tokens(self) -> list[int]:
        return self._transport.splitter.tokens(self)

    def last_tokens(self, count: int) -> list[int]:
        return self.waypoint.last_tokens(count)

    def fill_draft_masks(self, draft: Sequence[int], out: Bitmask) -> int:
        waypoints = [self.waypoint]
        while True:
            last, rest = waypoints[-1], draft[len(waypoints) - 1 :]
            self._make_known(last, rest)
            following = last.after(rest[0]) if len(rest) else None
            if following is None:
                _remote.fill_rows(waypoints, out)
                return len(waypoints) - 1
            waypoints.append(following)

    @property
    def token_count(self) -> int:
        return self.waypoint.token_count

    @property
    def mask_id(self) -> int:
        return self.known().mask_id

    @property
    def is_complete(self) -> bool:
        return self.waypoint.finished or self.known().complete

    @property
    def is_finished(self) -> bool:
        return self.waypoint.finished

    @property
    def budget_binds(self) -> bool:
        return self.known().budget_binds


def _first_unknown(waypoint: _remote.Waypoint, draft: Sequence[int]) -> tuple[_remote.Waypoint, list[int]]:
    """Along the draft, with what is left of it. Where all is known, the last that the draft reaches."""
    for at, token in enumerate(draft):
        if not waypoint.known():
            return waypoint, _carried(draft[at:])
        if (following := waypoint.after(token)) is None:
            break
        waypoint = following
    return waypoint, []


class _Asked(NamedTuple):
    """One value, so that an interrupt cannot part its fields."""

    guides: list[RemoteGuide]
    waypoints: list[_remote.Waypoint]
    drafts: Sequence[Sequence[int]] = ()
    sent: Exchange | None = None
    errors: Mapping[int, MaskError] | None = None
    """None until the answer has come."""


class RemoteRows:
    def __init__(self, transport: StateSource) -> None:
        self._transport = transport
        self._asked = _Asked([], [])
        self._rows: Sequence[RemoteMatcher] = ()
        self._errand: Errand[None] | None = None

    def submit(self, matchers: Sequence[Matcher], drafts: Sequence[Sequence[int]]) -> None:
        self._finish_errand()
        rows = cast(Sequence[RemoteMatcher], matchers)
        transport = self._transport
        guides = [row.guide for row in rows if type(row) is RemoteMatcher and row._transport is transport]
        if len(guides) < len(rows):
            raise ValueError("a batch takes only the matchers of its own client")
        self._rows, waypoints = rows, [row.waypoint for row in rows]
        if drafts:
            unknown = list(map(_first_unknown, waypoints, drafts))
            waypoints, drafts = [waypoint for waypoint, _ in unknown], [rest for _, rest in unknown]
        self._asked = _Asked(guides, waypoints, drafts)
        self._asked = _Asked(guides, waypoints, drafts, self._transport.send_ahead(waypoints, drafts))

    def run_ahead(self, token_ids: Sequence[int]) -> None:
        errand = self._errand = Errand(functools.partial(self._advance_and_ask, token_ids))
        if len(token_ids) < _LEAST_ROWS_TO_POST:
            errand.run()
        else:
            self._transport.post(errand.run)

    def _advance_and_ask(self, token_ids: Sequence[int]) -> None:
        guides, waypoints = self._asked.guides, _remote.advance_rows(self._rows, token_ids)
        self._asked = _Asked(guides, waypoints)
        with contextlib.suppress(MaskError):  # The tokens are taken, and `wait` will ask again.
            self._asked = _Asked(guides, waypoints, (), self._transport.send_ahead(waypoints, ()))

    def _finish_errand(self) -> None:
        errand, self._errand = self._errand, None
        try:
            if errand is not None:
                errand.finish()
        except ValueError as error:  # Some rows have not moved, and their masks would be the last step's.
            self._asked = _Asked([], [], errors=dict.fromkeys(range(len(self._rows)), TokenRejected(str(error))))

    def submit_forced(self, matchers: Sequence[Matcher]) -> None:
        known = [row for row in cast(Sequence[RemoteMatcher], matchers) if row.waypoint.known()]
        self.submit(known, list(map(self._transport.splitter.draft, known)))

    def wait(self) -> Mapping[int, MaskError]:
        self._finish_errand()
        guides, waypoints, drafts, sent, errors = self._asked
        if errors is None and _remote.are_known(waypoints):
            return {}
        if errors is None:
            self._asked = _Asked(guides, waypoints, drafts)
            errors = self._transport.fetch(guides, waypoints, drafts, sent)
            self._asked = _Asked(guides, waypoints, errors=errors)
        return errors

    def fill(self, out: Bitmask) -> bool:
        return _remote.fill_rows(self._asked.waypoints, out)
