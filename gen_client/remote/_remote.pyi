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
    def start(self, prefix: bytes, max_tokens: int | None) -> Cursor: ...

class Cursor:
    """A sequence after some tokens. It is known once its mask is."""

    def known(self) -> bool: ...
    def after(self, token: int, /) -> Cursor | None:
        """None if the token is not allowed, or this cursor is not known."""
    def within(self, max_tokens: int | None) -> Cursor:
        """The same place under another budget."""
    def before(self, count: int, /) -> Cursor: ...
    def fill(self, out: npt.NDArray[np.int32]) -> bool:
        """False if the cursor is not known."""
    def last_tokens(self, count: int, /) -> list[int]: ...
    @property
    def token_count(self) -> int: ...
    @property
    def finished(self) -> bool: ...

    # These need a known cursor.
    def allows_any(self, token_ids: builtins.bytes, /) -> bool: ...
    @property
    def mask_id(self) -> int: ...
    @property
    def complete(self) -> bool: ...
    @property
    def forced_text(self) -> bytes: ...
    @property
    def budget_binds(self) -> bool: ...

def advance_rows(matchers: Sequence[object], token_ids: list[int | None], /) -> list[Cursor]:
    """Move each matcher's `cursor` past its token, unless that is -1, and return all the cursors.

    In the list, a token that is taken becomes -1 and one that is not allowed None, so a second call moves nothing.
    """

def are_known(cursors: list[Cursor], /) -> bool: ...
def fill_rows(sources: Sequence[object], out: npt.NDArray[np.int32]) -> bool:
    """Write the mask of each cursor, or of each matcher's `cursor`. False if some cursor is not known."""

class StepRequest:
    @property
    def message(self) -> bytes:
        """The request as it goes on the wire."""
    @property
    def size(self) -> int: ...
    @property
    def row_count(self) -> int: ...

def step_request(
    cursors: Sequence[Cursor | None], drafts: Sequence[Sequence[int]], max_rows: int, look_ahead: int, /
) -> StepRequest | None:
    """A request about the unknown cursors, each with its draft if there are any. None if there is nothing to ask."""

class Session:
    """The masks that one stream has carried. Reading a response that breaks the protocol raises ValueError."""

    def __init__(self, cache: Cache, /) -> None: ...
    def inherit(self, earlier: Session, /) -> list[int]:
        """Take over another stream's bitsets, and return their ids."""
    def read_step(self, request: StepRequest, response: builtins.bytes, /) -> dict[int, builtins.bytes]:
        """Return the serialized Error of each failed row, by its cursor's index in `step_request`."""
    def read_states(self, graph: Graph, responses: Sequence[builtins.bytes], /) -> None: ...
    @property
    def bytes(self) -> int: ...
