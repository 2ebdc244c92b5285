"""The engine in this process. No other module of the client touches `mask_service`."""

import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from gen_client.matcher import MASK_ID_KEY, Bitmask, Matcher, checked_budget
from gen_client.per_process import PerProcess
from gen_client.tokens.forced import ForcedSplitter
from gen_client.tokens.vocabulary import Vocabulary
from gen_client.transport import Status
from mask_service import _engine, version
from mask_service.compiler import (
    compile_for_reading,
    compile_guide,
    ignored_keywords,
    is_blank,
    warm_up_indices,
    warnings_in,
)
from mask_service.compiler.marks import Label
from mask_service.limits import MIB, SERVICE_LIMITS, WORKER_LIMITS, Limits
from maskwire_proto.caching import Cache
from maskwire_proto.errors import GuideError, GuideTooLarge, MaskError, VocabularyError
from maskwire_proto.v1 import guide_pb2

_GUIDES_SHARE = 4
"""Compiled guides get this fraction of the cache. States, masks and indices get the rest."""
_MAX_GUIDES = 4096
_READING_CACHE_BYTES = 32 * MIB
_RAISED_LIMITS = 64
# One more than ordinary guides need, so that the first heavy one keeps none of them waiting.
_WARM_WORKERS = 2
LIMIT_TYPES = {field.name: field.type for field in dataclasses.fields(Limits)}
_Result = TypeVar("_Result")


def without_effect(schema: str) -> list[str]:
    """A line for each keyword and format of the schema that has no effect."""
    return ignored_keywords(schema, Limits())


def _despite_limits(compile_: Callable[[Limits], _Result]) -> _Result:
    """For a guide that has already been followed, perhaps by a service whose limits were raised."""
    try:
        return compile_(Limits())
    except GuideTooLarge:
        raised: dict[str, Any] = {name: limit * _RAISED_LIMITS for name, limit in dataclasses.asdict(Limits()).items()}
        return compile_(Limits(**raised))


def matches_only_whitespace(pattern: str) -> bool:
    return _despite_limits(lambda limits: is_blank(pattern, limits))


class _Readable(NamedTuple):
    program: _engine.MarkedProgram
    labels: Mapping[int, Label]
    size: int


_readables: Cache[bytes, _Readable] = Cache(_READING_CACHE_BYTES, lambda entry: entry.size)


def _readable(guide: bytes) -> _Readable:
    program, labels, lazy = _despite_limits(
        lambda limits: compile_for_reading(guide_pb2.Guide.FromString(guide), limits)
    )
    marked = _engine.MarkedProgram(program, list(labels), lazy)
    return _Readable(marked, labels, len(guide) + 4 * len(program) + 4096)


def sequence_reader(guide: bytes) -> tuple[_engine.SequenceReader, Mapping[int, Label]]:
    """For one sequence under a guide's message, with the label of each marked node. It needs no client."""
    program, labels, _ = _readables.get_or_build(guide, _readable)
    return _engine.SequenceReader(program), labels


class EmbeddedMatcher(_engine.Matcher):
    __slots__ = ("splitter",)
    splitter: ForcedSplitter

    def fork(self) -> Self:
        fork = type(self)(self)
        fork.splitter = self.splitter
        return fork

    def limit(self, max_tokens: int | None) -> None:
        self.set_budget(checked_budget(max_tokens))

    @property
    def mask_id(self) -> int:
        return self.keyed_mask_id(MASK_ID_KEY)

    def split_forced(self, text: bytes, starts: tuple[int, ...] | None) -> list[int]:
        return (
            self.splitter.tokens(self)
            if starts is None
            else self.splitter.tokens_knowing(self, text, starts, self.overhanging_rests)
        )

    def look_along(self, draft: Sequence[int]) -> None:
        pass


class EmbeddedGuide:
    def __init__(self, guide: _engine.Guide, splitter: ForcedSplitter, warnings: Sequence[str]) -> None:
        self.warnings = warnings
        self._guide = guide
        self._splitter = splitter

    def matcher(self, prefix: bytes, max_tokens: int | None) -> EmbeddedMatcher:
        matcher = EmbeddedMatcher(self._guide, prefix, max_tokens)
        matcher.splitter = self._splitter
        return matcher


class EmbeddedRows:
    """Without `run_ahead` there is nothing to wait for, and `fill` does all the work."""

    def __init__(self) -> None:
        self._rows = _engine.MatcherRows()

    def submit(self, matchers: Sequence[Matcher], drafts: Sequence[Sequence[int]]) -> None:
        self._rows.hold(matchers)

    def run_ahead(self, token_ids: Sequence[int]) -> None:
        self._rows.run_ahead(token_ids)

    def prepare_forced(self, matchers: Sequence[Matcher]) -> None:
        pass

    def wait(self) -> Mapping[int, MaskError]:
        return self._rows.wait()

    def fill(self, out: Bitmask) -> bool:
        try:
            self._rows.fill(out)
        except MaskError:
            return False
        return True


def _new_engine(
    vocabulary: Vocabulary | guide_pb2.Vocabulary, limits: Limits
) -> tuple[_engine.Engine, _engine.CacheBudget]:
    if len(vocabulary.tokens) > limits.max_vocabulary_tokens:
        raise VocabularyError(f"the vocabulary has more than {limits.max_vocabulary_tokens} tokens")
    budget = _engine.CacheBudget(limits.max_cache_bytes - limits.max_cache_bytes // _GUIDES_SHARE)
    ids = sorted(vocabulary.special_ids), list(vocabulary.eos_ids)
    engine = _engine.Engine(vocabulary.tokens, *ids, vocabulary.drops_first_space, budget, limits)
    warm_up_indices(engine)
    return engine, budget


class _GuideCompiler:
    """Compiles on the caller's thread, or with `workers` in up to that many processes."""

    def __init__(self, limits: Limits, workers: int) -> None:
        if workers < 0:
            raise ValueError("compile_workers must not be negative")
        self._limits = limits
        self._pool = None
        if workers:
            from mask_service.server.compile_pool import CompilePool  # It needs psutil.

            self._pool = PerProcess(lambda: CompilePool(workers, _WARM_WORKERS, limits))
            weakref.finalize(self, self._pool.close)
            self._pool.get()

    def bind(self, guide: guide_pb2.Guide, engine: _engine.Engine) -> tuple[bytes, _engine.Guide]:
        """The guide's program, and that program bound to the engine's vocabulary."""
        if self._pool:
            program = self._pool.get().compile(guide.SerializeToString())
            return program, engine.bind(program)
        # Binding finds out anyway whether any text satisfies the guide, so the compiler need not.
        program = compile_guide(guide, self._limits, may_be_dead=True)
        try:
            return program, engine.bind(program)
        except GuideError as error:
            refusal = error
        compile_guide(guide, self._limits)  # If no text satisfies the guide, this says why.
        raise refusal

    def close(self) -> None:
        if self._pool:
            self._pool.close()


class EmbeddedService:
    """Answers a remote client's own messages, with the ids and states of a replica of this version. Thread-safe."""

    def __init__(self, vocabulary: guide_pb2.Vocabulary, max_cache_bytes: int, compile_workers: int) -> None:
        self._limits = Limits(max_cache_bytes=max_cache_bytes)
        self._compiler = _GuideCompiler(self._limits, compile_workers)
        self.close = self._compiler.close
        self._engine, self._budget = _new_engine(vocabulary, self._limits)
        self._guides = _engine.GuideTable(version.state_tag(), max_cache_bytes // _GUIDES_SHARE, _MAX_GUIDES)

    def compile(self, guide: guide_pb2.Guide) -> tuple[bytes, list[str]]:
        """The guide's id, and its warnings."""
        program, bound = self._compiler.bind(guide, self._engine)
        self._guides.add(guide_id := version.guide_id(program), bound)
        return guide_id, warnings_in(program)

    def new_stream(self) -> Callable[[bytes], bytes]:
        """From each StepRequest to its StepResponse, for one thread at a time."""
        session = _engine.StepSession(1 << 32, self._limits.max_response_bytes)

        def answer(request: bytes) -> bytes:
            session.start(request)
            session.find_guides(self._guides, self._engine)
            return session.answer_here(self._budget)

        return answer


class EmbeddedTransport:
    def __init__(
        self, vocabulary: Vocabulary, splitter: ForcedSplitter, compile_workers: int = 0, **limits: int
    ) -> None:
        for name in limits:
            if name in SERVICE_LIMITS:
                raise ValueError(f"{name} is a limit of mask-service, and has no effect in an embedded client")
            if not hasattr(Limits, name):
                raise TypeError(f"an embedded client has no option {name!r}; those of a connection need a target")
            if name in WORKER_LIMITS and not compile_workers:
                raise ValueError(f"{name} has an effect only on worker processes: pass compile_workers too")
        checked = Limits(**limits)
        self._compiler = _GuideCompiler(checked, compile_workers)
        self._engine, self._budget = _new_engine(vocabulary, checked)
        self._splitter = splitter
        self._guides: Cache[bytes, tuple[EmbeddedGuide, int]] = Cache(
            checked.max_cache_bytes // _GUIDES_SHARE, lambda entry: entry[1]
        )

    def compile(self, guide: guide_pb2.Guide) -> EmbeddedGuide:
        return self._guides.get_or_build(guide.SerializeToString(), lambda key: self._bind(guide, len(key)))[0]

    def _bind(self, guide: guide_pb2.Guide, source_bytes: int) -> tuple[EmbeddedGuide, int]:
        program, bound = self._compiler.bind(guide, self._engine)
        return EmbeddedGuide(bound, self._splitter, warnings_in(program)), source_bytes + bound.program_bytes

    def rows(self) -> EmbeddedRows:
        return EmbeddedRows()

    def prepare_fallback(self) -> None:
        pass

    def status(self) -> Status:
        return Status(self._budget.used_bytes)

    def close(self) -> None:
        self._compiler.close()
        self._guides.clear()
