"""The vocabularies that this process serves, each with its engine, and the caches that they share."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator

from cachetools import LRUCache
from google.protobuf.message import DecodeError

from mask_service import _engine, version
from mask_service.limits import Limits
from mask_service.server import metrics
from mask_service.server.logs import log
from mask_service.server.redis_cache import RedisCache
from maskwire_proto import rpc
from maskwire_proto.errors import MaskError
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import Error

_MAX_GUIDES = 4096
_MAX_ASKED_LEXEMES = 16384
_MAX_LEXEMES_TO_ASK = 256


class ServedVocabulary:
    def __init__(self, vocabulary_id: bytes, serialized: bytes, budget: _engine.CacheBudget, limits: Limits) -> None:
        try:
            vocabulary = guide_pb2.Vocabulary.FromString(serialized)
        except DecodeError:
            raise rpc.refusal(Error.BAD_REQUEST, "the request is not a Vocabulary message") from None
        if len(vocabulary.tokens) > limits.max_vocabulary_tokens:
            raise rpc.refusal(
                Error.VOCABULARY_TOO_LARGE,
                f"the vocabulary has {len(vocabulary.tokens):,} tokens, "
                f"and max_vocabulary_tokens is {limits.max_vocabulary_tokens:,}",
            )
        self.id = vocabulary_id
        self.engine = _engine.Engine(
            list(vocabulary.tokens),
            list(vocabulary.special_ids),
            list(vocabulary.eos_ids),
            vocabulary.drops_first_space,
            budget,
            limits,
        )
        self.size_bytes = self.engine.vocabulary_bytes
        self._lexemes_to_ask: list[bytes] = []
        self._asked_lexemes: LRUCache[int, None] = LRUCache(_MAX_ASKED_LEXEMES)  # By hash: a clash costs one walk.

    def note_lexemes(self, lexemes: list[bytes]) -> None:
        for lexeme in lexemes:
            if hash(lexeme) not in self._asked_lexemes and len(self._lexemes_to_ask) < _MAX_LEXEMES_TO_ASK:
                self._asked_lexemes[hash(lexeme)] = None
                self._lexemes_to_ask.append(lexeme)

    async def share_indices(self, redis: RedisCache) -> None:
        """Fetch the indices of new lexemes, and only then publish those built here. No step waits for this."""
        built = self.engine.take_costly_indices()
        lexemes, self._lexemes_to_ask = self._lexemes_to_ask, []
        for lexeme, position, index in await redis.get_indices(self.id, lexemes) if lexemes else ():
            try:
                await asyncio.to_thread(self.engine.add_index, lexeme, position, index)
            except (MaskError, ValueError, TypeError):
                metrics.REDIS_FAULTS.labels("damaged").inc()
        for lexeme, position, index in built:
            redis.put_index(self.id, lexeme, position, index)


class Vocabularies:
    def __init__(self, redis: RedisCache | None, limits: Limits) -> None:
        self._redis = redis
        self._limits = limits
        self.budget = _engine.CacheBudget(limits.max_cache_bytes * 3 // 4)
        self.guides = _engine.GuideTable(version.state_tag(), limits.max_cache_bytes * 3 // 16, _MAX_GUIDES)
        self._served: OrderedDict[bytes, ServedVocabulary] = OrderedDict()  # The least recently used is first.
        self._loading = asyncio.Lock()  # A fleet of workers that start together must build one engine, not one each.

    def __iter__(self) -> Iterator[ServedVocabulary]:
        return iter(list(self._served.values()))

    @property
    def size_bytes(self) -> int:
        return sum(served.size_bytes for served in self._served.values())

    async def put(self, serialized: bytes) -> bytes:
        vocabulary_id = rpc.vocabulary_id(serialized)
        if self.loaded(vocabulary_id):
            return vocabulary_id
        async with self._loading:
            if self.loaded(vocabulary_id) is None:
                await self._load(vocabulary_id, serialized)
                if self._redis is not None:
                    self._redis.put("vocabulary", vocabulary_id, serialized)
        return vocabulary_id

    async def get(self, vocabulary_id: bytes) -> ServedVocabulary:
        if served := self.loaded(vocabulary_id):
            return served
        metrics.count_lookup("memory", "vocabulary", False)
        if self._redis is not None and len(vocabulary_id) == 32:
            async with self._loading:
                if served := self.loaded(vocabulary_id):
                    return served
                [serialized] = await self._redis.get("vocabulary", [vocabulary_id], patient=True)
                if serialized is not None and rpc.vocabulary_id(serialized) == vocabulary_id:
                    return await self._load(vocabulary_id, serialized)
        raise rpc.refusal(Error.UNKNOWN_VOCABULARY, "this replica lacks the vocabulary: call PutVocabulary")

    def loaded(self, vocabulary_id: bytes) -> ServedVocabulary | None:
        if served := self._served.get(vocabulary_id):
            self._served.move_to_end(vocabulary_id)
        return served

    async def _load(self, vocabulary_id: bytes, serialized: bytes) -> ServedVocabulary:
        served = await asyncio.to_thread(ServedVocabulary, vocabulary_id, serialized, self.budget, self._limits)
        self._served[vocabulary_id] = served
        while len(self._served) > (
            self._limits.max_vocabularies if self.size_bytes <= self._limits.max_vocabulary_bytes else 1
        ):
            self.guides.drop(self._served.popitem(last=False)[1].engine)
        log(logging.INFO, "vocabulary_loaded", id=vocabulary_id.hex(), bytes=len(serialized))
        return served
