"""How a client reaches the engine."""

from collections.abc import Callable
from typing import Protocol

from gen_client.matcher import Batch, Matcher
from maskwire_proto.v1 import guide_pb2

ForcedTokens = Callable[[Matcher], list[int]]
"""Splits a matcher's forced text into tokens. It needs the tokenizer, which transports do not have."""


class BoundGuide(Protocol):
    def matcher(self, prefix: bytes, max_tokens: int | None) -> Matcher: ...


class Transport(Protocol):
    """Serves one vocabulary. Thread-safe."""

    def compile(self, guide: guide_pb2.Guide) -> BoundGuide: ...

    def batch(self) -> Batch: ...

    def close(self) -> None: ...
