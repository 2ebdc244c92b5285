"""Guides, matchers and batches that ask the service only for what the cache lacks."""

from collections.abc import Sequence
from typing import Protocol, Self, cast

import numpy as np

from gen_client.matcher import Bitmask, Matcher
from gen_client.remote import _remote
from gen_client.remote.stream import Exchange
from gen_client.transport import ForcedTokens
from maskwire_proto.errors import MaskError, TokenRejected

# The largest 32-bit count stands for "unbounded" in a state's headroom.
_MAX_BUDGET = (1 << 32) - 2


class StateSource(Protocol):
    """What guides, matchers and batches need of their transport."""

    mask_words: int
    forced_tokens: ForcedTokens

    def send_ahead(self, waypoints: list[_remote.Waypoint]) -> Exchange | None: ...

    def fetch(
        self, guides: Sequence["RemoteGuide"], waypoints: list[_remote.Waypoint], *, sent: Exchange | None
    ) -> list[MaskError]: ...

    def fetch_or_raise(
        self,
        guides: Sequence["RemoteGuide"],
        waypoints: list[_remote.Waypoint],
        draft: Sequence[int] = (),
        sent: Exchange | None = None,
    ) -> None: ...


class RemoteGuide:
    def __init__(self, transport: StateSource, request: bytes, graph: _remote.Graph) -> None:
        self._transport = transport
        self.request = request
        """The serialized CompileRequest, for replicas that lack the guide."""
        self.graph = graph

    def matcher(self, prefix: bytes, max_tokens: int | None) -> "RemoteMatcher":
        budget = None if max_tokens is None else min(max(max_tokens, 0), _MAX_BUDGET)
        matcher = RemoteMatcher(self._transport, self, self.graph.start(prefix, budget))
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
        if not self.waypoint.known():
            self._transport.fetch_or_raise([self.guide], [self.waypoint])
        return self.waypoint

    def fill_mask(self, out: Bitmask) -> None:
        if not self.waypoint.fill(out):
            self.known().fill(out)

    def allowed_tokens(self) -> list[int]:
        mask = np.empty(self._transport.mask_words, dtype=np.int32)
        self.fill_mask(mask)
        tokens: list[int] = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()
        return tokens

    def advance(self, token_id: int) -> None:
        following = self.waypoint.after(token_id) or self.known().after(token_id)
        if following is None:
            raise TokenRejected(f"token {token_id} is not allowed after {self.token_count} tokens")
        self.waypoint = following

    def rollback(self, count: int) -> None:
        if not 0 <= count <= self.token_count:
            raise ValueError(f"cannot roll back {count} of {self.token_count} tokens")
        self.waypoint = self.waypoint.before(count)

    def fork(self) -> Self:
        return type(self)(self._transport, self.guide, self.waypoint)

    def forced_text(self) -> bytes:
        return self.known().forced_text

    def forced_tokens(self) -> list[int]:
        return self._transport.forced_tokens(self)

    def last_tokens(self, count: int) -> list[int]:
        return self.waypoint.last_tokens(count)

    def fill_draft_masks(self, draft: Sequence[int], out: Bitmask) -> int:
        waypoints = [self.waypoint]
        while True:
            last, rest = waypoints[-1], draft[len(waypoints) - 1 :]
            if not last.known():
                # An id that the wire cannot carry is in no vocabulary, and neither is the largest that it can.
                carried = [token if 0 <= token < 1 << 32 else (1 << 32) - 1 for token in rest]
                self._transport.fetch_or_raise([self.guide], [last], carried)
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


class RemoteBatch:
    def __init__(self, transport: StateSource) -> None:
        self._transport = transport
        # The guides, their waypoints, and the request about them: one field, so that an interrupt cannot part them.
        self._submitted: tuple[list[RemoteGuide], list[_remote.Waypoint], Exchange | None] = ([], [], None)

    def submit(self, matchers: Sequence[Matcher]) -> None:
        rows = cast(Sequence[RemoteMatcher], matchers)
        if not all(type(row) is RemoteMatcher and row._transport is self._transport for row in rows):
            raise ValueError("a batch takes only the matchers of its own client")
        guides, positions = [row.guide for row in rows], [row.waypoint for row in rows]
        self._submitted = guides, positions, None
        self._submitted = guides, positions, self._transport.send_ahead(positions)

    def wait(self) -> None:
        # A row that fails stays unknown, and raises when its own mask is asked for.
        guides, positions, sent = self._submitted
        self._submitted = guides, positions, None
        self._transport.fetch(guides, positions, sent=sent)

    def collect(self, out: Bitmask) -> None:
        guides, positions, sent = self._submitted
        if not _remote.fill_rows(positions, out):
            self._submitted = guides, positions, None
            self._transport.fetch_or_raise(guides, positions, sent=sent)
            _remote.fill_rows(positions, out)
