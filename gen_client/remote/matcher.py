"""Guides, matchers and batches that ask the service only for what the cache lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self, cast

import numpy as np

from gen_client.matcher import Bitmask, Matcher, checked_budget, tokens_in
from gen_client.remote import _remote
from gen_client.remote.stream import PendingStep
from gen_client.tokens.forced import ForcedSplitter
from maskwire_proto.errors import MaskError, TokenRejected

_TWO_THREADS = "two threads are using one matcher at once: give each its own, such as a fork()"
_LARGEST_TOKEN = (1 << 32) - 1
_LEAST_ROWS_TO_POST = 16
"""Advancing fewer rows takes less time than waking the I/O thread does."""


class StateSource(Protocol):
    """What guides, matchers and batches need of their transport."""

    mask_words: int
    splitter: ForcedSplitter

    def post(self, job: Callable[[], None]) -> None: ...

    def send_ahead(self, cursors: list[_remote.Cursor], drafts: Sequence[Sequence[int]]) -> PendingStep | None: ...

    def fetch(
        self,
        guides: Sequence["RemoteGuide"],
        cursors: list[_remote.Cursor],
        drafts: Sequence[Sequence[int]] = (),
        sent: PendingStep | None = None,
    ) -> dict[int, MaskError]: ...


def _carried(draft: Sequence[int]) -> list[int]:
    """An id that the wire cannot carry is in no vocabulary, and neither is the largest that it can."""
    return [token if 0 <= token <= _LARGEST_TOKEN else _LARGEST_TOKEN for token in draft]


class RemoteGuide:
    def __init__(self, transport: StateSource, request: bytes, graph: _remote.Graph, warnings: Sequence[str]) -> None:
        self._transport = transport
        self.warnings = warnings
        self.request = request
        """The serialized CompileRequest, for replicas that lack the guide."""
        self.graph = graph

    def matcher(self, prefix: bytes, max_tokens: int | None) -> "RemoteMatcher":
        matcher = RemoteMatcher(self._transport, self, self.graph.start(prefix, max_tokens))
        if prefix or max_tokens is not None:
            matcher.known()  # The service may refuse the prefix or the budget, and that is raised here.
        return matcher


class RemoteMatcher:
    """Its whole state is one cursor, which it replaces as it moves.

    Other threads run while it waits for the service. A call that then finds another cursor there raises.
    """

    __slots__ = ("_transport", "cursor", "guide")

    def __init__(self, transport: StateSource, guide: RemoteGuide, cursor: _remote.Cursor) -> None:
        self._transport = transport
        self.guide = guide
        self.cursor = cursor

    def known(self) -> _remote.Cursor:
        """The cursor, once the service has been asked about it if need be."""
        return self._make_known(self.cursor)

    def _make_known(self, cursor: _remote.Cursor, draft: Sequence[int] = ()) -> _remote.Cursor:
        if not cursor.known():
            start = self.cursor
            errors = self._transport.fetch([self.guide], [cursor], [_carried(draft)])
            self._move(start, start)
            if errors:
                raise errors[0]
        return cursor

    def _move(self, start: _remote.Cursor, end: _remote.Cursor) -> None:
        # CPython switches threads only at calls and loops, so none comes between the test and the assignment.
        if self.cursor is not start:
            raise RuntimeError(_TWO_THREADS)
        self.cursor = end

    def fill_mask(self, out: Bitmask) -> None:
        if not self.cursor.fill(out):
            self.known().fill(out)

    def allowed_tokens(self) -> list[int]:
        mask = np.empty(self._transport.mask_words, dtype=np.int32)
        self.fill_mask(mask)
        return tokens_in(mask)

    def advance(self, token_id: int) -> None:
        start = self.cursor
        following = start.after(token_id) or self._make_known(start).after(token_id)
        if following is None:
            raise TokenRejected(f"token {token_id} is not allowed after {self.token_count} tokens")
        if self.cursor is not start:  # As `_move`, whose call would add a fifth to a step that the cache knows.
            raise RuntimeError(_TWO_THREADS)
        self.cursor = following

    def rollback(self, count: int) -> None:
        start = self.cursor
        if not 0 <= count <= start.token_count:
            raise ValueError(f"cannot roll back {count} of {start.token_count} tokens")
        self._move(start, start.before(count))

    def limit(self, max_tokens: int | None) -> None:
        start = self.cursor
        self._move(start, self._make_known(start.within(checked_budget(max_tokens))))

    def fork(self) -> Self:
        return type(self)(self._transport, self.guide, self.cursor)

    def allows_any(self, token_ids: bytes) -> bool:
        return self.known().allows_any(token_ids)

    def look_along(self, draft: Sequence[int]) -> None:
        self._make_known(*_first_unknown(self.cursor, draft))

    def forced_text(self) -> bytes:
        return self.known().forced_text

    def forced_tokens(self) -> list[int]:
        start = self.cursor
        tokens = self._transport.splitter.tokens(self)
        self._move(start, start)
        return tokens

    def last_tokens(self, count: int) -> list[int]:
        return self.cursor.last_tokens(count)

    def fill_draft_masks(self, draft: Sequence[int], out: Bitmask) -> int:
        cursors = [self.cursor]
        while True:
            last, rest = cursors[-1], draft[len(cursors) - 1 :]
            self._make_known(last, rest)
            following = last.after(rest[0]) if len(rest) else None
            if following is None:
                _remote.fill_rows(cursors, out)
                return len(cursors) - 1
            cursors.append(following)

    @property
    def token_count(self) -> int:
        return self.cursor.token_count

    @property
    def mask_id(self) -> int:
        return self.known().mask_id

    @property
    def is_complete(self) -> bool:
        return self.cursor.finished or self.known().complete

    @property
    def is_finished(self) -> bool:
        return self.cursor.finished

    @property
    def budget_binds(self) -> bool:
        return self.known().budget_binds


def _first_unknown(cursor: _remote.Cursor, draft: Sequence[int]) -> tuple[_remote.Cursor, list[int]]:
    """The first unknown cursor along the draft, and the rest of the draft. If all are known, the last one."""
    for at, token in enumerate(draft):
        if not cursor.known():
            return cursor, _carried(draft[at:])
        if (following := cursor.after(token)) is None:
            break
        cursor = following
    return cursor, []


class _Step:
    """One step of a batch: the tokens that its rows take first, if any, and the request for their masks.

    Every method may be called again after an interrupt, or by the I/O thread and the caller at once. A token is never
    taken twice, and at worst a request is sent twice.
    """

    __slots__ = ("cursors", "drafts", "errors", "guides", "rows", "sent", "tokens", "transport")

    def __init__(
        self,
        transport: StateSource,
        rows: list[RemoteMatcher],
        guides: list[RemoteGuide],
        drafts: Sequence[Sequence[int]] = (),
        tokens: Sequence[int] = (),
    ) -> None:
        self.transport, self.rows, self.guides = transport, rows, guides
        self.tokens: list[int | None] = list(tokens)
        self.cursors: list[_remote.Cursor] | None = None
        self.drafts: Sequence[Sequence[int]] = ()
        if drafts:
            unknown = [_first_unknown(row.cursor, draft) for row, draft in zip(rows, drafts, strict=True)]
            self.cursors, self.drafts = [cursor for cursor, _ in unknown], [rest for _, rest in unknown]
        self.sent: PendingStep | None = None
        self.errors: dict[int, MaskError] | None = None

    def take_tokens(self) -> list[_remote.Cursor]:
        """Return the cursors to ask about."""
        if self.cursors is None:
            self.cursors = _remote.advance_rows(self.rows, self.tokens)
        return self.cursors

    def send(self) -> None:
        self.sent = self.transport.send_ahead(self.take_tokens(), self.drafts)

    def send_unless_begun(self) -> None:
        """For the I/O thread. A caller who has come first asks for itself."""
        if self.cursors is None:
            self.send()

    def wait(self) -> dict[int, MaskError]:
        if self.errors is None:
            cursors, sent, self.sent = self.take_tokens(), self.sent, None
            errors = {} if _remote.are_known(cursors) else self.transport.fetch(self.guides, cursors, self.drafts, sent)
            if None in self.tokens:
                rejected = TokenRejected("the row's mask does not allow the token that it ran ahead with")
                errors |= {row: rejected for row, token in enumerate(self.tokens) if token is None}
            self.errors = errors
        return self.errors


class RemoteRows:
    def __init__(self, transport: StateSource) -> None:
        self._transport = transport
        self._step = _Step(transport, [], [])

    def submit(self, matchers: Sequence[Matcher], drafts: Sequence[Sequence[int]]) -> None:
        self._step.take_tokens()
        self._step = _Step(self._transport, *self._own(matchers), drafts)
        self._step.send()

    def run_ahead(self, token_ids: Sequence[int]) -> None:
        last = self._step
        if len(token_ids) != len(last.rows):
            raise ValueError("each row takes one token a step")
        last.take_tokens()
        self._step = step = _Step(self._transport, last.rows, last.guides, tokens=token_ids)
        if len(token_ids) < _LEAST_ROWS_TO_POST:
            step.send()
        else:
            self._transport.post(step.send_unless_begun)

    def prepare_forced(self, matchers: Sequence[Matcher]) -> None:
        self._step.take_tokens()
        known = [row for row in self._own(matchers)[0] if row.cursor.known()]
        # A row's error is dropped here, and its `forced_tokens` meets it again.
        _Step(self._transport, *self._own(known), list(map(self._transport.splitter.draft, known))).wait()

    def wait(self) -> Mapping[int, MaskError]:
        return self._step.wait()

    def fill(self, out: Bitmask) -> bool:
        return _remote.fill_rows(self._step.rows, out)

    def _own(self, matchers: Sequence[Matcher]) -> tuple[list[RemoteMatcher], list[RemoteGuide]]:
        rows, transport = cast(list[RemoteMatcher], list(matchers)), self._transport
        guides = [row.guide for row in rows if type(row) is RemoteMatcher and row._transport is transport]
        if len(guides) < len(rows):
            raise ValueError("a batch takes only the matchers of its own client")
        return rows, guides
