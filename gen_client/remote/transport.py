"""Compiles guides and fetches states over gRPC, whichever replica answers."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from google.protobuf.message import DecodeError

from gen_client.matcher import MASK_ID_KEY, mask_words
from gen_client.per_process import PerProcess
from gen_client.remote import _remote
from gen_client.remote.channel import Channel
from gen_client.remote.connection import CallFailed, Connection, Deadline
from gen_client.remote.matcher import RemoteGuide, RemoteRows
from gen_client.remote.options import ConnectionOptions
from gen_client.remote.stream import PendingStep
from gen_client.tokens.forced import ForcedSplitter
from gen_client.transport import Status
from maskwire_proto import rpc
from maskwire_proto.caching import Cache
from maskwire_proto.errors import GuideError, GuideTooLarge, MaskError, ServiceUnavailable
from maskwire_proto.revisions import GUIDE_REVISION, needed_revision, stated_revision
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import CompileRequest, CompileResponse, Error, StepRequest, StreamMasksRequest

if TYPE_CHECKING:
    from gen_client.remote.fallback import Fallback

T = TypeVar("T")
_Backend: TypeAlias = "Channel | Fallback"
_Replica: TypeAlias = "Connection | Fallback"

# Guides that the caller has dropped are kept, with their states, in case they are compiled again.
_MAX_RECENT_GUIDES = 1024
_PREFETCHED_KINDS = ("regex", "choice", "fsm", "literal")
_MAX_PREFETCH_BYTES = 256 << 10
# Looking ahead saves a lone matcher round trips. A batch sends a message on most steps anyway.
_LOOK_AHEAD_STATES = 8
# Serialized messages merge when they are joined, so adding this to a CompileRequest asks for the first states too.
_WITH_START = CompileRequest(start=StepRequest(id_key=MASK_ID_KEY, look_ahead=_LOOK_AHEAD_STATES)).SerializeToString()


class RemoteTransport:
    """Connects when it is first used."""

    def __init__(
        self, target: str, vocabulary: guide_pb2.Vocabulary, splitter: ForcedSplitter, options: ConnectionOptions
    ) -> None:
        self.splitter = splitter
        self.mask_words = mask_words(len(vocabulary.tokens))
        self._options = options
        self._cache = cache = _remote.Cache(len(vocabulary.tokens), list(vocabulary.eos_ids))
        serialized = vocabulary.SerializeToString()
        self._channels = PerProcess(lambda: Channel(target, serialized, cache, options))
        self._is_closed = False
        weakref.finalize(self, self._channels.close)
        self._vocabulary_id = self._channel().vocabulary_id
        self._probe = self._compile_request(guide_pb2.Guide(literal=""))
        """What a replica must compile before the fallback hands back to the service."""
        self._fallback: Fallback | None = None
        if options.fallback:
            from gen_client.remote import fallback  # It brings in the compiler.

            self._fallback = fallback.Fallback(serialized, cache, options, self._service_answers)

        # A quarter of the budget is for the sources of recent guides, and the rest for states and masks.
        source_bytes = options.max_cache_bytes // 4
        self._max_state_bytes = options.max_cache_bytes - source_bytes
        least_bytes = source_bytes // _MAX_RECENT_GUIDES
        self._recent: Cache[bytes, RemoteGuide] = Cache(
            source_bytes, lambda guide: max(len(guide.request), least_bytes)
        )
        self._live_guides: weakref.WeakValueDictionary[int, RemoteGuide] = weakref.WeakValueDictionary()

    def compile(self, guide: guide_pb2.Guide) -> RemoteGuide:
        return self._recent.get_or_build(self._compile_request(guide), self._new_guide)

    def rows(self) -> RemoteRows:
        return RemoteRows(self)

    def prepare_fallback(self) -> None:
        if self._fallback:
            self._fallback.prepare()

    def status(self) -> Status:
        fallback = self._fallback
        return Status(self._cache.bytes, fallback.cause if fallback and fallback.is_active else None)

    def close(self) -> None:
        self._is_closed = True
        self._channels.close()
        if self._fallback:
            self._fallback.close()
        self._recent.clear()

    def post(self, job: Callable[[], None]) -> None:
        """Run the job on the I/O thread. A client that is closed drops it."""
        if not self._is_closed:
            self._channel().io.post(job)

    def send_ahead(self, cursors: list[_remote.Cursor], drafts: Sequence[Sequence[int]]) -> PendingStep | None:
        """Ask about the cursors without waiting. Whatever goes wrong is left for `fetch` to meet again."""
        if self._fallback and self._fallback.is_active:
            return None
        try:
            request = self._step_request(cursors, drafts)
            return self._channel().stream().send_now(request) if request else None
        except (CallFailed, ServiceUnavailable):
            return None

    def fetch(
        self,
        guides: Sequence[RemoteGuide],
        cursors: list[_remote.Cursor],
        drafts: Sequence[Sequence[int]] = (),
        sent: PendingStep | None = None,
    ) -> dict[int, MaskError]:
        """Make each row's cursor known, and return the errors of the rows that are refused for good.

        `sent` is what `send_ahead` returned for the same cursors.
        """
        wanted: list[_remote.Cursor | None] = list(cursors)
        errors: dict[int, MaskError] = {}

        def attempt(backend: _Backend, deadline: Deadline) -> None:
            nonlocal sent
            recompiled: set[RemoteGuide] = set()  # Those given to the replica since it last answered a row.
            while request := sent.request if sent else self._step_request(wanted, drafts):
                pending, sent = sent, None
                failed, replica = backend.step(request, pending, deadline)
                if len(failed) < request.row_count:
                    recompiled.clear()
                lacking: dict[RemoteGuide, list[int]] = {}
                for row, serialized in failed.items():
                    error = Error.FromString(serialized)
                    if error.kind in (Error.UNKNOWN_GUIDE, Error.OTHER_VERSION):
                        lacking.setdefault(guides[row], []).append(row)
                    elif error.kind not in (Error.RESPONSE_FULL, Error.STATE_FORGOTTEN):
                        wanted[row], errors[row] = None, rpc.to_exception(error)
                if lacking and recompiled.issuperset(lacking):  # A proxy may send each call to another replica.
                    raise replica.failure("it lacks a guide that it has just compiled")
                for guide, rows in lacking.items():
                    try:
                        guide.graph.set_guide_id(self._compile_on(replica, guide.request, deadline).guide_id)
                    except GuideError as refusal:
                        for row in rows:
                            wanted[row], errors[row] = None, refusal
                    recompiled.add(guide)

        self._serve(attempt)
        return errors

    def _channel(self) -> Channel:
        if self._is_closed:
            raise ServiceUnavailable("the client is closed")
        return self._channels.get()

    def _serve(self, attempt: Callable[[_Backend, Deadline], T]) -> T:
        """Make the attempt on the service, or on the fallback if there is one and no replica serves."""
        fallback = self._fallback
        if fallback is None or not fallback.is_active:
            try:
                return self._channel().retry(attempt)
            except ServiceUnavailable as error:
                if fallback is None or self._is_closed:
                    raise
                fallback.take_over(error)
        return attempt(fallback, Deadline(self._options))

    def _service_answers(self) -> bool:
        try:
            self._channel().retry(lambda channel, deadline: self._compile_on(channel.replica(), self._probe, deadline))
        except MaskError as error:
            return isinstance(error, GuideError)
        return True

    def _compile_request(self, guide: guide_pb2.Guide) -> bytes:
        return CompileRequest(vocabulary_id=self._vocabulary_id, guide=guide).SerializeToString()

    def _new_guide(self, request: bytes) -> RemoteGuide:
        try:
            kind = CompileRequest.FromString(request).guide.WhichOneof("kind")
        except DecodeError:
            raise GuideTooLarge("the guide is nested too deeply: protobuf reads at most 100 levels") from None
        prefetches = self._options.prefetch_states and kind in _PREFETCHED_KINDS
        self._trim_cache()

        def attempt(backend: _Backend, deadline: Deadline) -> RemoteGuide:
            replica = backend.replica()
            response = self._compile_on(replica, request if prefetches else request + _WITH_START, deadline)
            graph, session = _remote.Graph(self._cache, response.guide_id), _remote.Session(self._cache)
            try:
                if response.HasField("start") and (first := _remote.step_request([graph.start(b"", None)], (), 1, 0)):
                    session.read_step(first, response.start.SerializeToString())
                elif prefetches and isinstance(replica, Connection):
                    session.read_states(graph, replica.stream_masks(self._prefetch_request(response.guide_id)))
            except ValueError as error:
                raise replica.failure(f"it sent a malformed response: {error}") from None
            return RemoteGuide(self, request, graph, list(response.warnings))

        guide = self._serve(attempt)
        self._live_guides[id(guide)] = guide
        return guide

    def _compile_on(self, replica: _Replica, request: bytes, deadline: Deadline) -> CompileResponse:
        """Every guide id comes from here, so none is from a replica that has skipped a part of its guide."""
        response = replica.compile(request, deadline)
        if response.guide_revision >= GUIDE_REVISION or not isinstance(replica, Connection):
            return response
        needed, feature = needed_revision(CompileRequest.FromString(request).guide)
        if needed > stated_revision(response) == 0 and not request.endswith(_WITH_START):
            response = replica.compile(request + _WITH_START, deadline)  # Only `start` tells revision 1 from 0.
        if needed <= (stated := stated_revision(response)):
            return response
        problem = (
            f"the mask service is too old for this guide: `{feature}` needs revision {needed} of guide.proto, and "
            f"{replica.address.authority} follows revision {stated}. Upgrade the service before its clients"
        )
        # In a rolling update another replica may be newer. The channel comes back to one only after trying the others.
        if replica.address not in deadline.outdated:
            deadline.outdated.add(replica.address)
            raise CallFailed(problem, replica, is_outdated=True)
        if self._fallback:
            self._probe = request
            raise ServiceUnavailable(problem)
        raise GuideError(problem)

    def _prefetch_request(self, guide_id: bytes) -> bytes:
        return StreamMasksRequest(
            vocabulary_id=self._vocabulary_id,
            guide_id=guide_id,
            max_states=self._options.prefetch_states,
            max_bytes=_MAX_PREFETCH_BYTES,
            id_key=MASK_ID_KEY,
        ).SerializeToString()

    def _step_request(
        self, cursors: Sequence[_remote.Cursor | None], drafts: Sequence[Sequence[int]]
    ) -> _remote.StepRequest | None:
        look_ahead = _LOOK_AHEAD_STATES if len(cursors) == 1 else 0
        if request := _remote.step_request(cursors, drafts, self._channel().max_rows, look_ahead):
            self._trim_cache()
        return request

    def _trim_cache(self) -> None:
        if self._cache.bytes > self._max_state_bytes:
            # `valuerefs` makes its list in one step, so other threads may add guides meanwhile.
            for reference in self._live_guides.valuerefs():
                if guide := reference():
                    guide.graph.clear()
