import builtins
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

class Cache:
    """What the guides of one client share: the vocabulary's size, and a count of their memory."""

    def __init__(self, token_count: int, eos_ids: Sequence[int], /) -> None: ...
    @property
    def bytes(self) -> int: ...

class Graph:
    """The states, masks and transitions that are known of one guide."""

    def __init__(self, cache: Cache, guide_id: bytes, /) -> None: ...
    def set_guide_id(self, guide_id: bytes, /) -> None:
        """With another id than before, sequences are replayed from their start when next asked about."""
    def clear(self) -> None: ...
    def start(self, prefix: bytes, max_tokens: int | None) -> Waypoint: ...

class Waypoint:
    """A sequence after some tokens. It is known once its mask is."""

    def known(self) -> bool: ...
    def after(self, token: int, /) -> Waypoint | None:
        """None if the token is not allowed, or this waypoint is not known."""
    def within(self, max_tokens: int | None) -> Waypoint:
        """The same place under another budget."""
    def before(self, count: int, /) -> Waypoint: ...
    def fill(self, out: npt.NDArray[np.int32]) -> bool:
        """False if the waypoint is not known."""
    def last_tokens(self, count: int, /) -> list[int]: ...
    @property
    def token_count(self) -> int: ...
    @property
    def finished(self) -> bool: ...

    # These need a known waypoint.
    def allows_any(self, token_ids: builtins.bytes, /) -> bool: ...
    @property
    def mask_id(self) -> int: ...
    @property
    def complete(self) -> bool: ...
    @property
    def forced_text(self) -> bytes: ...
    @property
    def budget_binds(self) -> bool: ...

def advance_rows(matchers: Sequence[object], token_ids: Sequence[int], /) -> list[Waypoint]:
    """Move each matcher's `waypoint` past its token, which must be allowed or -1, and return them all."""

def are_known(waypoints: list[Waypoint], /) -> bool: ...
def fill_rows(waypoints: list[Waypoint], out: npt.NDArray[np.int32]) -> bool:
    """False if some waypoint is not known."""

class Question:
    @property
    def message(self) -> bytes:
        """A serialized StepRequest."""
    @property
    def row_count(self) -> int: ...

def ask(
    waypoints: list[Waypoint], drafts: Sequence[Sequence[int]], max_rows: int, look_ahead: int, /
) -> Question | None:
    """A request about the unknown waypoints, each with its draft if there are any. None if there is nothing to ask."""

class Session:
    """The masks that one stream has carried. Reading a response that breaks the protocol raises ValueError."""

    def __init__(self, cache: Cache, /) -> None: ...
    def inherit(self, earlier: Session, /) -> list[int]:
        """Take over another stream's bitsets, and return their ids."""
    def read_step(self, question: Question, response: builtins.bytes, /) -> dict[int, builtins.bytes]:
        """Return the serialized Error of each failed row, by its waypoint's index in `ask`."""
    def read_states(self, graph: Graph, responses: Sequence[builtins.bytes], /) -> None: ...
    @property
    def bytes(self) -> int: ...
