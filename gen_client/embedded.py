"""The engine in this process. No other module of the client touches `mask_service`."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from cachetools import LRUCache, cached

from gen_client.matcher import MASK_ID_KEY, Bitmask, Matcher, checked_budget
from gen_client.tokens.forced import ForcedSplitter
from gen_client.tokens.vocabulary import Vocabulary
from mask_service import _engine, version
from mask_service.compiler import compile_for_reading, compile_guide, ignored_keywords, is_blank, warm_up_indices
from mask_service.compiler.marks import Label
from mask_service.limits import MIB, Limits
from maskwire_proto.errors import GuideError, GuideTooLarge, MaskError, VocabularyError
from maskwire_proto.v1 import guide_pb2

_GUIDES_SHARE = 4
"""Compiled guides get this fraction of the cache. States, masks and indices get the rest."""
_MAX_GUIDES = 4096
_READING_CACHE_BYTES = 32 * MIB
_RAISED_LIMITS = 64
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


@cached(LRUCache(_READING_CACHE_BYTES, lambda entry: entry.size), lock=threading.Lock())
def _readable(guide: bytes) -> _Readable:
    program, labels, lazy = _despite_limits(
        lambda limits: compile_for_reading(guide_pb2.Guide.FromString(guide), limits)
    )
    marked = _engine.MarkedProgram(program, list(labels), lazy)
    return _Readable(marked, labels, len(guide) + 4 * len(program) + 4096)


def sequence_reader(guide: bytes) -> tuple[_engine.SequenceReader, Mapping[int, Label]]:
    """For one sequence under a guide's message, with the label of each marked node. It needs no client."""
    program, labels, _ = _readable(guide)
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
    def __init__(self, guide: _engine.Guide, splitter: ForcedSplitter) -> None:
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

    def submit_forced(self, matchers: Sequence[Matcher]) -> None:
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


def _compiler(limits: Limits, workers: int) -> tuple[Callable[[guide_pb2.Guide], bytes], Callable[[], None]]:
    """What turns a guide into its program, and what releases that."""
    if workers < 0:
        raise ValueError("compile_workers must not be negative")
    if not workers:
        return functools.partial(compile_guide, limits=limits), lambda: None
    from mask_service.compile_processes import CompileProcesses

    processes = CompileProcesses(workers, limits)
    return processes.compile, processes.close


class EmbeddedService:
    """Answers a remote client's own messages, with the ids and states of a replica of this version. Thread-safe."""

    def __init__(self, vocabulary: guide_pb2.Vocabulary, max_cache_bytes: int, compile_workers: int) -> None:
        self._limits = Limits(max_cache_bytes=max_cache_bytes)
        self._compile, self.close = _compiler(self._limits, compile_workers)
        self._engine, self._budget = _new_engine(vocabulary, self._limits)
        self._guides = _engine.GuideTable(version.state_tag(), max_cache_bytes // _GUIDES_SHARE, _MAX_GUIDES)

    def compile(self, guide: guide_pb2.Guide) -> bytes:
        program = self._compile(guide)
        self._guides.add(guide_id := version.guide_id(program), self._engine.bind(program))
        return guide_id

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
        self._limits = Limits(**limits)
        self._compile, self._close_compiler = _compiler(self._limits, compile_workers)
        self._has_workers = compile_workers > 0
        self._engine, _ = _new_engine(vocabulary, self._limits)
        guide_bytes = self._limits.max_cache_bytes // _GUIDES_SHARE
        self._splitter = splitter
        self._guides: LRUCache[bytes, tuple[EmbeddedGuide, int]] = LRUCache(guide_bytes, lambda entry: entry[1])
        self._lock = threading.Lock()

    def compile(self, guide: guide_pb2.Guide) -> EmbeddedGuide:
        key = guide.SerializeToString()
        with self._lock:
            entry = self._guides.get(key)
        if entry is None:
            bound = self._bind(guide)
            entry = EmbeddedGuide(bound, self._splitter), len(key) + bound.program_bytes
            if entry[1] <= self._guides.maxsize:
                with self._lock:
                    self._guides[key] = entry
        return entry[0]

    def _bind(self, guide: guide_pb2.Guide) -> _engine.Guide:
        program = self._compile(guide) if self._has_workers else compile_guide(guide, self._limits, may_be_dead=True)
        try:
            return self._engine.bind(program)
        except GuideError as error:
            refusal = error
        self._compile(guide)  # If no text satisfies the guide, this says why.
        raise refusal

    def rows(self) -> EmbeddedRows:
        return EmbeddedRows()

    def close(self) -> None:
        self._close_compiler()
        with self._lock:
            self._guides.clear()
