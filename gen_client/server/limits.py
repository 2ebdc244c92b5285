"""The limits of a server. Each is a flag of `maskwire serve`, so this module loads nothing heavy."""

from dataclasses import dataclass, field
from typing import Any


def _limit(default: int, about: str, *, least: int = 1) -> Any:
    return field(default=default, metadata={"about": about, "least": least})


@dataclass(frozen=True)
class ServerLimits:
    batch_size: int = _limit(16, "sequences that are generated at once, and the highest n")
    max_batch_tokens: int = _limit(32768, "a request waits while the batch, padded to its longest, would be larger")
    max_queue: int = _limit(64, "requests beyond those of a full batch; more get a 429", least=0)
    max_request_bytes: int = _limit(8 << 20, "a larger body gets a 413")
    max_context: int = _limit(32768, "tokens of a prompt and its output, if the model takes that many")
    max_new_tokens: int = _limit(4096, "for a request that sets no max_tokens")
    max_media: int = _limit(8, "images and audio clips in one request", least=0)
    cache_bytes: int = _limit(1 << 30, "of the prompt cache; 0 turns it off", least=0)
    drain_seconds: int = _limit(30, "how long requests may go on after SIGTERM", least=0)
