"""How a client reaches the engine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from gen_client.matcher import Bitmask, Matcher
from maskwire_proto.errors import MaskError, ServiceUnavailable
from maskwire_proto.v1 import guide_pb2


class BoundGuide(Protocol):
    warnings: Sequence[str]

    def matcher(self, prefix: bytes, max_tokens: int | None) -> Matcher: ...


class Rows(Protocol):
    """Gets the masks of a transport's own matchers together."""

    def submit(self, matchers: Sequence[Matcher], drafts: Sequence[Sequence[int]]) -> None:
        """There is a draft for each, or none at all."""

    def run_ahead(self, token_ids: Sequence[int]) -> None:
        """As `Batch.run_ahead`."""

    def prepare_forced(self, matchers: Sequence[Matcher]) -> None:
        """As `Batch.prepare_forced`. The submitted rows stay as they are."""

    def wait(self) -> Mapping[int, MaskError]:
        """The rows that have failed since the last `submit` or `run_ahead`. The others need no further call."""

    def fill(self, out: Bitmask) -> bool:
        """After `wait`. Row i gets the i-th matcher's present mask. False if they cannot all be had at once."""


class Status(NamedTuple):
    cache_bytes: int
    """What this process keeps of states and masks."""
    fallback_cause: ServiceUnavailable | None = None
    """Why the fallback is answering in place of the service, while it is."""


class Transport(Protocol):
    """Serves one vocabulary. Thread-safe."""

    def compile(self, guide: guide_pb2.Guide) -> BoundGuide: ...

    def rows(self) -> Rows: ...

    def prepare_fallback(self) -> None:
        """Build the fallback's engine now, if there is a fallback, so that no step has to wait for that."""

    def status(self) -> Status: ...

    def close(self) -> None: ...
