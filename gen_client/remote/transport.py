"""Compiles guides and fetches states over gRPC, whichever replica answers."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence

from cachetools import LRUCache
from google.protobuf.message import DecodeError

from gen_client.matcher import MASK_ID_KEY, mask_words
from gen_client.remote import _remote
from gen_client.remote.connection import Connection, Deadline, ReplicaFailed
from gen_client.remote.link import Link
from gen_client.remote.matcher import RemoteBatch, RemoteGuide
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.stream import Exchange
from gen_client.transport import ForcedTokens
from maskwire_proto import rpc
from maskwire_proto.errors import GuideError, GuideTooLarge, MaskError
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import CompileRequest, CompileResponse, Error, StreamMasksRequest

# Guides that the caller has dropped are kept, with their states, in case they are compiled again.
_MAX_RECENT_GUIDES = 1024
_PREFETCHED_KINDS = ("regex", "choice", "fsm", "literal")
_MAX_PREFETCH_BYTES = 256 << 10
# Looking ahead saves a lone matcher round trips. A batch sends a message on most steps anyway.
_LOOK_AHEAD_STATES = 8


class RemoteTransport:
    """Connects when it is first used."""

    def __init__(
        self, target: str, vocabulary: guide_pb2.Vocabulary, forced_tokens: ForcedTokens, options: ConnectionOptions
    ) -> None:
        self.forced_tokens = forced_tokens
        self.mask_words = mask_words(len(vocabulary.tokens))
        self._options = options
        self._cache = _remote.Cache(len(vocabulary.tokens), list(vocabulary.eos_ids))
        self._link = Link(target, vocabulary.SerializeToString(), self._cache, options)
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
            guide_id = self._compile_on(connection, request, deadline)
            graph = _remote.Graph(self._cache, guide_id)
            if self._options.prefetch_states and guide.WhichOneof("kind") in _PREFETCHED_KINDS:
                self._link.on(connection, lambda: self._prefetch(connection, guide_id, graph), deadline)
            return graph

        compiled = RemoteGuide(self, request, self._link.retry(attempt))
        with self._lock:
            self._guides.add(compiled)
        self._recall(request, compiled)
        return compiled

    def batch(self) -> RemoteBatch:
        return RemoteBatch(self)

    def close(self) -> None:
        self._close()
        with self._lock:
            self._recent = None

    def send_ahead(self, waypoints: list[_remote.Waypoint]) -> Exchange | None:
        """Ask without waiting. Whatever goes wrong is left to `fetch`."""
        try:
            return self._send(waypoints, ())
        except ReplicaFailed:
            return None

    def fetch(
        self,
        guides: Sequence[RemoteGuide],
        waypoints: list[_remote.Waypoint],
        draft: Sequence[int] = (),
        sent: Exchange | None = None,
    ) -> list[MaskError]:
        """Make the waypoints known, each of its guide, and return the errors of those that cannot be."""
        errors: list[MaskError] = []

        def attempt(deadline: Deadline) -> None:
            nonlocal guides, waypoints, draft, sent
            recompiled: set[RemoteGuide] = set()
            while exchange := sent or self._send(waypoints, draft):
                sent = None
                exchange = self._link.overtake(exchange)
                failed = self._link.on(exchange.connection, functools.partial(exchange.rows, deadline), deadline)
                if len(failed) < exchange.question.row_count:
                    draft = ()
                    recompiled.clear()
                if refused := self._recover(exchange.connection, guides, failed, recompiled, deadline):
                    errors.extend(refused.values())
                    guides = [guide for row, guide in enumerate(guides) if row not in refused]
                    waypoints = [waypoint for row, waypoint in enumerate(waypoints) if row not in refused]

        self._link.retry(attempt)
        return errors

    def fetch_or_raise(
        self,
        guides: Sequence[RemoteGuide],
        waypoints: list[_remote.Waypoint],
        draft: Sequence[int] = (),
        sent: Exchange | None = None,
    ) -> None:
        if errors := self.fetch(guides, waypoints, draft, sent):
            raise errors[0]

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

    def _send(self, waypoints: list[_remote.Waypoint], draft: Sequence[int]) -> Exchange | None:
        question = _remote.ask(waypoints, draft, self._link.max_rows, _LOOK_AHEAD_STATES if len(waypoints) == 1 else 0)
        if question is None:
            return None
        self._trim_cache()
        return self._link.send(question)

    def _recover(
        self,
        connection: Connection,
        guides: Sequence[RemoteGuide],
        failed: dict[int, bytes],
        recompiled: set[RemoteGuide],
        deadline: Deadline,
    ) -> dict[int, MaskError]:
        """Give the replica the guides that it lacks, and return the errors of the rows that are refused for good.

        `recompiled` holds the guides that it was given since it last answered a row.
        """
        refused: dict[int, MaskError] = {}
        lacking: dict[RemoteGuide, list[int]] = {}
        for row, serialized in failed.items():
            error = Error.FromString(serialized)
            if error.kind in (Error.UNKNOWN_GUIDE, Error.OTHER_VERSION):
                lacking.setdefault(guides[row], []).append(row)
            elif error.kind not in (Error.RESPONSE_FULL, Error.STATE_FORGOTTEN):
                refused[row] = rpc.to_exception(error)
        if lacking and recompiled.issuperset(lacking):
            # As behind a proxy that sends each call to another replica.
            self._link.leave(connection)
            raise ReplicaFailed(f"{connection.address.target} lacks a guide that it has just compiled")
        for guide, rows in lacking.items():
            try:
                guide.graph.set_guide_id(self._compile_on(connection, guide.request, deadline))
            except GuideError as error:
                refused.update(dict.fromkeys(rows, error))
            recompiled.add(guide)
        return refused

    def _compile_on(self, connection: Connection, request: bytes, deadline: Deadline) -> bytes:
        def call() -> bytes:
            return connection.call("Compile", request, deadline, too_large=Error.GUIDE_TOO_LARGE)

        return CompileResponse.FromString(self._link.on(connection, call, deadline)).guide_id

    def _prefetch(self, connection: Connection, guide_id: bytes, graph: _remote.Graph) -> None:
        request = StreamMasksRequest(
            vocabulary_id=self._link.vocabulary_id,
            guide_id=guide_id,
            max_states=self._options.prefetch_states,
            max_bytes=_MAX_PREFETCH_BYTES,
            id_key=MASK_ID_KEY,
        )
        try:
            _remote.Session(self._cache).read_states(graph, connection.stream_masks(request.SerializeToString()))
        except ValueError as error:
            raise ReplicaFailed(f"{connection.address.target} sent a malformed response: {error}") from None

    def _trim_cache(self) -> None:
        if self._cache.bytes > self._max_state_bytes:
            with self._lock:
                for guide in self._guides:
                    guide.graph.clear()
