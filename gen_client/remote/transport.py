"""Compiles guides and fetches states over gRPC, whichever replica answers."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from cachetools import LRUCache
from google.protobuf.message import DecodeError

from gen_client.matcher import MASK_ID_KEY, mask_words
from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed
from gen_client.remote.fetching import Fetching
from gen_client.remote.link import Link
from gen_client.remote.matcher import RemoteGuide, RemoteRows
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.stream import Exchange
from gen_client.tokens.forced import ForcedSplitter
from maskwire_proto.errors import GuideTooLarge, MaskError, ServiceUnavailable
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import CompileRequest, CompileResponse, Error, StepRequest, StreamMasksRequest

if TYPE_CHECKING:
    from gen_client.remote.fallback import Fallback

T = TypeVar("T")

# Guides that the caller has dropped are kept, with their states, in case they are compiled again.
_MAX_RECENT_GUIDES = 1024
_PREFETCHED_KINDS = ("regex", "choice", "fsm", "literal")
_MAX_PREFETCH_BYTES = 256 << 10
# Looking ahead saves a lone matcher round trips. A batch sends a message on most steps anyway.
_LOOK_AHEAD_STATES = 8
# Serialized messages merge when they are joined.
_WITH_START = CompileRequest(start=StepRequest(id_key=MASK_ID_KEY, look_ahead=_LOOK_AHEAD_STATES)).SerializeToString()


@contextlib.contextmanager
def _reading(connection: Connection) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ReplicaFailed(f"{connection.address.target} sent a malformed response: {error}") from None


class RemoteTransport:
    """Connects when it is first used."""

    def __init__(
        self, target: str, vocabulary: guide_pb2.Vocabulary, splitter: ForcedSplitter, options: ConnectionOptions
    ) -> None:
        self.splitter = splitter
        self.mask_words = mask_words(len(vocabulary.tokens))
        self._options = options
        self._cache = _remote.Cache(len(vocabulary.tokens), list(vocabulary.eos_ids))
        serialized = vocabulary.SerializeToString()
        self._link = Link(target, serialized, self._cache, options)
        self._fallback: Fallback | None = None
        if options.fallback:
            from gen_client.remote import fallback  # It brings in the compiler.

            self._fallback = fallback.Fallback(serialized, self._cache, options, self._probe)
        self._close = weakref.finalize(self, self._link.close)

        # A quarter of the budget is for the sources of recent guides, and the rest for states and masks.
        source_bytes = options.max_cache_bytes // 4
        self._max_state_bytes = options.max_cache_bytes - source_bytes
        least_bytes = source_bytes // _MAX_RECENT_GUIDES
        self._new_recent: Callable[[], LRUCache[bytes, RemoteGuide]] = lambda: LRUCache(
            source_bytes, getsizeof=lambda guide: max(len(guide.request), least_bytes)
        )
        self._lock = threading.Lock()  # Guards the two below.
        self._recent: LRUCache[bytes, RemoteGuide] | None = None
        self._guides: weakref.WeakSet[RemoteGuide] = weakref.WeakSet()

    def compile(self, guide: guide_pb2.Guide) -> RemoteGuide:
        request = CompileRequest(vocabulary_id=self._link.vocabulary_id, guide=guide).SerializeToString()
        if compiled := self._recall(request):
            return compiled
        try:
            CompileRequest.FromString(request)
        except DecodeError:
            raise GuideTooLarge("the guide is nested too deeply: protobuf reads at most 100 levels") from None
        self._trim_cache()

        def attempt(deadline: Deadline) -> _remote.Graph:
            connection = self._link.connection()
            prefetches = self._options.prefetch_states and guide.WhichOneof("kind") in _PREFETCHED_KINDS
            response = self._compile_on(connection, request if prefetches else request + _WITH_START, deadline)
            graph = _remote.Graph(self._cache, response.guide_id)
            if prefetches:
                self._link.on(connection, lambda: self._prefetch(connection, response.guide_id, graph), deadline)
            elif response.HasField("start") and (question := _remote.ask([graph.start(b"", None)], (), 1, 0)):
                with _reading(connection):
                    _remote.Session(self._cache).read_step(question, response.start.SerializeToString())
            return graph

        graph = self._serve(attempt, lambda fallback: _remote.Graph(self._cache, fallback.compile(request)))
        compiled = RemoteGuide(self, request, graph)
        with self._lock:
            self._guides.add(compiled)
        self._recall(request, compiled)
        return compiled

    def rows(self) -> RemoteRows:
        return RemoteRows(self)

    def close(self) -> None:
        self._close()
        if self._fallback:
            self._fallback.close()
        with self._lock:
            self._recent = None

    def post(self, job: Callable[[], None]) -> None:
        self._link.post(job)

    def send_ahead(self, waypoints: list[_remote.Waypoint], drafts: Sequence[Sequence[int]]) -> Exchange | None:
        """Ask without waiting. Whatever goes wrong is left to `fetch`."""
        if (self._fallback and self._fallback.is_active) or (question := self._ask(waypoints, drafts)) is None:
            return None
        try:
            return self._link.send(question)
        except ReplicaFailed:
            return None

    def fetch(
        self,
        guides: Sequence[RemoteGuide],
        waypoints: list[_remote.Waypoint],
        drafts: Sequence[Sequence[int]] = (),
        sent: Exchange | None = None,
    ) -> dict[int, MaskError]:
        """Make the waypoints known, each of its guide, and return the errors of those that cannot be."""
        rows = Fetching(guides, waypoints, drafts)

        def send() -> Exchange | None:
            question = self._ask(rows.waypoints, rows.drafts)
            return None if question is None else self._link.send(question)

        def attempt(deadline: Deadline) -> None:
            nonlocal sent
            rows.recompiled.clear()
            while exchange := sent or send():
                sent = None
                exchange = self._link.overtake(exchange)
                connection = exchange.connection
                failed = self._link.on(connection, functools.partial(exchange.rows, deadline), deadline)
                compile_on = functools.partial(self._compile_on, connection, deadline=deadline)
                if not rows.recover(exchange.question, failed, lambda request: compile_on(request).guide_id):  # noqa: B023
                    # As behind a proxy that sends each call to another replica.
                    self._link.leave(connection)
                    raise ReplicaFailed(f"{connection.address.target} lacks a guide that it has just compiled")

        def attempt_here(fallback: "Fallback") -> None:
            rows.recompiled.clear()
            while question := self._ask(rows.waypoints, rows.drafts):
                if not rows.recover(question, fallback.answer(question), fallback.compile):
                    raise ServiceUnavailable("the fallback's cache is too small for this batch's guides")

        self._serve(attempt, attempt_here)
        return rows.errors

    def _serve(self, attempt: Callable[[Deadline], T], attempt_here: Callable[["Fallback"], T]) -> T:
        fallback = self._fallback
        if fallback is None:
            return self._link.retry(attempt)
        if not fallback.is_active:
            try:
                return self._link.retry(attempt)
            except ServiceUnavailable as error:
                fallback.take_over(error)
        return attempt_here(fallback)

    def _probe(self) -> None:
        request = CompileRequest(vocabulary_id=self._link.vocabulary_id, guide=guide_pb2.Guide(literal=""))
        self._link.retry(
            lambda deadline: self._compile_on(self._link.connection(), request.SerializeToString(), deadline)
        )

    def _recall(self, request: bytes, compiled: RemoteGuide | None = None) -> RemoteGuide | None:
        """The recent guide for this request, which `compiled` becomes if it is given."""
        with self._lock:
            # The cache is taken out while it changes, so that an interrupt loses it and does not leave it torn.
            recent, self._recent = self._recent or self._new_recent(), None
            if compiled is not None and len(request) <= recent.maxsize:
                recent[request] = compiled
            found = recent.get(request)
            self._recent = recent
        return found

    def _ask(self, waypoints: list[_remote.Waypoint], drafts: Sequence[Sequence[int]]) -> _remote.Question | None:
        question = _remote.ask(waypoints, drafts, self._link.max_rows, _LOOK_AHEAD_STATES if len(waypoints) == 1 else 0)
        if question is not None:
            self._trim_cache()
        return question

    def _compile_on(self, connection: Connection, request: bytes, deadline: Deadline) -> CompileResponse:
        def call() -> bytes:
            return connection.call("Compile", request, deadline, too_large=Error.GUIDE_TOO_LARGE)

        return CompileResponse.FromString(self._link.on(connection, call, deadline))

    def _prefetch(self, connection: Connection, guide_id: bytes, graph: _remote.Graph) -> None:
        request = StreamMasksRequest(
            vocabulary_id=self._link.vocabulary_id,
            guide_id=guide_id,
            max_states=self._options.prefetch_states,
            max_bytes=_MAX_PREFETCH_BYTES,
            id_key=MASK_ID_KEY,
        )
        with _reading(connection):
            _remote.Session(self._cache).read_states(graph, connection.stream_masks(request.SerializeToString()))

    def _trim_cache(self) -> None:
        if self._cache.bytes > self._max_state_bytes:
            with self._lock:
                for guide in self._guides:
                    guide.graph.clear()
