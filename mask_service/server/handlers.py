"""The methods of MaskService. They take and give serialized messages, so that a step needs no Python for a row."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from mask_service import _engine, version
from mask_service.compiler import warnings_in
from mask_service.server import metrics
from mask_service.server.admission import Admission
from mask_service.server.engine_threads import EngineThreads
from mask_service.server.logs import describe, log
from mask_service.server.programs import Programs
from mask_service.server.settings import Settings
from mask_service.server.vocabularies import ServedVocabulary, Vocabularies
from maskwire_proto import rpc
from maskwire_proto.errors import GuideError, VocabularyError
from maskwire_proto.revisions import GUIDE_REVISION, has_unknown_fields
from maskwire_proto.v1.mask_service_pb2 import (
    CompileRequest,
    CompileResponse,
    Error,
    PutVocabularyResponse,
    Row,
    StepRequest,
    StreamMasksRequest,
)

M = TypeVar("M", bound=Message)

# After this, not even an answer in progress keeps a stream open: its client may have stopped reading.
_LAST_ANSWER_SECONDS = 300


class _Lifetime:
    """A stream outlasts its time for an answer in progress, or a row that is slower than that would never end."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        self._timeout = timeout
        self.is_answering = self.is_up = False
        self.timer = asyncio.get_running_loop().call_later(seconds, self._end_when_idle)

    def end(self) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(0)

    def _end_when_idle(self) -> None:
        if self.is_answering:
            self.is_up = True
            self.timer = asyncio.get_running_loop().call_later(_LAST_ANSWER_SECONDS, self.end)
        else:
            self.end()


class MaskService:
    def __init__(
        self,
        vocabularies: Vocabularies,
        programs: Programs,
        admission: Admission,
        threads: EngineThreads,
        settings: Settings,
    ) -> None:
        self._vocabularies = vocabularies
        self._programs = programs
        self._admission = admission
        self._threads = threads
        self._guides = vocabularies.guides
        self._binds: dict[tuple[bytes, bytes], asyncio.Event] = {}
        self._limits = settings.limits
        self._stream_seconds = settings.stream_seconds
        self._lifetimes: set[_Lifetime] = set()
        self._tally = metrics.StepTally()

    def handler(self) -> grpc.GenericRpcHandler:
        return grpc.method_handlers_generic_handler(
            rpc.SERVICE,
            {
                "PutVocabulary": grpc.unary_unary_rpc_method_handler(self._put_vocabulary),
                "Compile": grpc.unary_unary_rpc_method_handler(self._compile),
                "Step": grpc.stream_stream_rpc_method_handler(self._step),
                "StreamMasks": grpc.unary_stream_rpc_method_handler(self._stream_masks),
            },
        )

    def end_streams(self) -> None:
        """Their clients go on at another replica."""
        for lifetime in self._lifetimes:
            lifetime.end()

    async def _put_vocabulary(self, request: bytes, context: Any) -> bytes:
        async with _answering("PutVocabulary", context):
            with self._admission.request(len(request)), metrics.REQUEST_SECONDS.labels("PutVocabulary").time():
                vocabulary_id = await self._vocabularies.put(request)
        return PutVocabularyResponse(vocabulary_id=vocabulary_id).SerializeToString()

    async def _compile(self, serialized: bytes, context: Any) -> bytes:
        async with _answering("Compile", context):
            with self._admission.request(len(serialized)), metrics.REQUEST_SECONDS.labels("Compile").time():
                request = _parse(CompileRequest, serialized)
                if has_unknown_fields(request.guide):
                    raise GuideError(
                        f"the guide has a field that revision {GUIDE_REVISION} of guide.proto lacks. Upgrade the "
                        "service before its clients"
                    )
                vocabulary = await self._vocabularies.get(request.vocabulary_id)
                model = metrics.model_name(context.invocation_metadata())
                program = await self._programs.of_guide(request.guide.SerializeToString())
                guide_id = await self._bind(vocabulary, program, model)
                response = CompileResponse(
                    guide_id=guide_id, guide_revision=GUIDE_REVISION, warnings=warnings_in(program)
                )
                if request.HasField("start"):
                    if request.start.rows:
                        raise rpc.refusal(Error.BAD_REQUEST, "a Compile's `start` takes no rows")
                    request.start.MergeFrom(StepRequest(vocabulary_id=vocabulary.id, rows=[Row(guide_id=guide_id)]))
                    session = _engine.StepSession(1, self._limits.max_response_bytes)
                    started, rows = time.perf_counter(), self._read(session, request.start.SerializeToString())
                    answer = self._answer(session, model)
                    response.start.MergeFromString(answer if isinstance(answer, bytes) else await answer)
                    self._tally.add(session, model, rows, time.perf_counter() - started)
        return response.SerializeToString()

    async def _step(self, _requests: Any, context: Any) -> None:
        async with _answering("Step", context):
            with self._admission.stream():
                await context.send_initial_metadata(())
                session = _engine.StepSession(self._limits.max_batch_rows, self._limits.max_response_bytes)
                model = metrics.model_name(context.invocation_metadata())
                # The next request is read only once this response is on its way, so a slow reader is held back.
                async with self._lifetime() as lifetime:
                    while not lifetime.is_up and (request := await context.read()) is not grpc.aio.EOF:
                        lifetime.is_answering, started = True, time.perf_counter()
                        rows = self._read(session, request)
                        answer = self._answer(session, model)
                        response = answer if isinstance(answer, bytes) else await answer
                        size = len(request) + len(response)
                        self._tally.add(session, model, rows, time.perf_counter() - started, size)
                        await context.write(response)
                        lifetime.is_answering = False

    def _read(self, session: _engine.StepSession, request: bytes) -> int:
        """Gives the session a StepRequest, and returns the number of its rows."""
        try:
            rows = session.start(request)
        except ValueError as error:
            raise rpc.refusal(Error.BAD_REQUEST, f"the request is not a StepRequest: {error}") from None
        if rows > (max_rows := self._limits.max_batch_rows):
            reason = f"the request has {rows:,} rows, and max_batch_rows is {max_rows:,}"
            raise rpc.Refusal(Error(kind=Error.REQUEST_TOO_LARGE, reason=reason, max_rows=max_rows))
        return rows

    def _answer(self, session: _engine.StepSession, model: str) -> bytes | Awaitable[bytes]:
        """Nearly every request is answered at once, and then it costs no coroutine."""
        vocabulary = self._vocabularies.loaded(session.vocabulary_id)
        if vocabulary is None or session.find_guides(self._guides, vocabulary.engine):
            return self._restore_and_answer(session, model)
        answer: bytes | Awaitable[bytes] = self._threads.start(_engine.Worker.answer, session)
        return answer

    async def _restore_and_answer(self, session: _engine.StepSession, model: str) -> bytes:
        vocabulary = await self._vocabularies.get(session.vocabulary_id)
        if missing := session.find_guides(self._guides, vocabulary.engine):
            await self._restore(vocabulary, missing, model)
            session.find_guides(self._guides, vocabulary.engine)
        response: bytes = await self._threads.run(_engine.Worker.answer, session)
        return response

    async def _stream_masks(self, serialized: bytes, context: Any) -> None:
        async with _answering("StreamMasks", context):
            with self._admission.stream(), metrics.REQUEST_SECONDS.labels("StreamMasks").time():
                request = _parse(StreamMasksRequest, serialized)
                vocabulary = await self._vocabularies.get(request.vocabulary_id)
                if not self._guides.touch(vocabulary.engine, request.guide_id):
                    await self._restore(
                        vocabulary, [request.guide_id], metrics.model_name(context.invocation_metadata())
                    )
                if not self._guides.touch(vocabulary.engine, request.guide_id):
                    raise rpc.refusal(Error.UNKNOWN_GUIDE, "this replica lacks the guide: call Compile")

                most = self._limits.max_streamed_states
                max_states = min(request.max_states or most, most)
                walk = _engine.StateWalk(
                    self._guides, vocabulary.engine, request.guide_id, max_states, request.full_bitsets, request.id_key
                )
                sent_bytes = 0
                await context.send_initial_metadata(())
                async with self._lifetime():
                    while (response := await self._threads.run(_engine.Worker.walk_on, walk)) is not None:
                        await context.write(response)
                        sent_bytes += len(response)
                        if 0 < request.max_bytes <= sent_bytes:
                            break

    async def _restore(self, vocabulary: ServedVocabulary, guide_ids: Sequence[bytes], model: str) -> None:
        """Bind those of the guides whose programs are still to be had. The client sends the others again."""
        for program in (await self._programs.with_ids(guide_ids)).values():
            with contextlib.suppress(GuideError):
                await self._bind(vocabulary, program, model)
            await asyncio.sleep(0)

    async def _bind(self, vocabulary: ServedVocabulary, program: bytes, model: str) -> bytes:
        """Make the program's guide ready for steps, and return its id."""
        guide_id = version.guide_id(program)
        bound = self._guides.touch(vocabulary.engine, guide_id)
        metrics.count_lookup("memory", "guide", bound)
        key = vocabulary.id, guide_id
        # After a failover many streams lack the same guide.
        while not bound and key in self._binds:
            await self._binds[key].wait()
            bound = self._guides.touch(vocabulary.engine, guide_id)
        if not bound:
            self._binds[key] = asyncio.Event()
            try:
                guide = await self._threads.run(_engine.Worker.bind, vocabulary.engine, program)
            finally:
                self._binds.pop(key).set()
            self._guides.add(guide_id, guide)
            metrics.of_model(model, vocabulary.id).binds.inc()
            vocabulary.note_lexemes(guide.lexemes())
        return guide_id

    @contextlib.asynccontextmanager
    async def _lifetime(self) -> AsyncIterator[_Lifetime]:
        """Ends the block quietly when the stream's time is up, which differs so that clients do not move together."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                lifetime = _Lifetime(timeout, self._stream_seconds * random.uniform(0.8, 1.2))
                self._lifetimes.add(lifetime)
                try:
                    yield lifetime
                finally:
                    lifetime.timer.cancel()
                    self._lifetimes.remove(lifetime)


def _parse(kind: type[M], serialized: bytes) -> M:
    try:
        return kind.FromString(serialized)
    except DecodeError:
        raise rpc.refusal(Error.BAD_REQUEST, f"the request is not a {kind.__name__}, or nests too deep") from None


@contextlib.asynccontextmanager
async def _answering(method: str, context: Any) -> AsyncIterator[None]:
    """Turns what the block raises into the call's status."""
    try:
        yield
        return
    except rpc.Refusal as refusal:
        error = refusal.error
    except (GuideError, VocabularyError) as refused:
        error = rpc.to_message(refused)
    except grpc.aio.BaseError:
        return  # The caller has left.
    except Exception as fault:
        error = Error(kind=Error.FAULT, reason=describe(fault))

    kind = Error.Kind.Name(error.kind)
    metrics.REFUSALS.labels(kind).inc()
    if error.kind == Error.FAULT:
        log(logging.ERROR, "fault", method=method, error=error.reason)
        error = Error(kind=Error.FAULT, reason="it met a fault of its own, which its log describes")
    else:
        log(logging.DEBUG, "refused", method=method, kind=kind, peer=context.peer())
    details = rpc.clip(str(rpc.to_exception(error)) if error.HasField("pointer") else error.reason, 500)
    await context.abort(rpc.STATUS[error.kind], details, ((rpc.ERROR_KEY, error.SerializeToString()),))
