from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

FORMAT_VERSION: int

class Engine:
    """A vocabulary, with the indices that all its guides share. Thread-safe."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        special_ids: Sequence[int],
        eos_ids: Sequence[int],
        drops_first_space: bool,
        max_cache_bytes: int,
        max_state_bytes: int,
    ) -> None: ...
    def bind(self, program: bytes) -> Guide: ...
    def take_costly_indices(self) -> list[tuple[bytes, int, bytes]]:
        """(lexeme, position, index) for each index built since the last call that is quicker to fetch than to build."""
    def add_index(self, lexeme: bytes, position: int, index: bytes) -> None: ...
    @property
    def cache_bytes(self) -> int: ...

class Guide:
    """A program bound to a vocabulary."""

    def lexemes(self) -> list[bytes]: ...
    @property
    def program_bytes(self) -> int: ...

class Matcher:
    def __init__(self, guide: Guide, prefix: bytes, max_tokens: int | None) -> None: ...
    def fill_mask(self, out: npt.NDArray[np.int32]) -> None: ...
    def advance(self, token_id: int) -> None: ...
    def rollback(self, count: int) -> None: ...

class GuideTable:
    """One vocabulary's bound guides by id, within a budget. `tag` starts each state on the wire."""

    def __init__(self, tag: bytes, max_bytes: int, max_count: int, /) -> None: ...
    def add(self, guide_id: bytes, guide: Guide, /) -> None: ...
    def touch(self, guide_id: bytes, /) -> bool:
        """Whether the guide is here. If so, it now counts as the most recently used."""
    @property
    def size_bytes(self) -> int: ...

class StepSession:
    """Answers one Step stream. For each request, call `start`, `find_guides`, and `resume` until it answers."""

    def __init__(self, max_rows: int, max_response_bytes: int, /) -> None: ...
    def start(self, request: bytes, /) -> int:
        """Return the number of rows. Raise ValueError if the message is malformed outside its rows."""
    @property
    def vocabulary_id(self) -> bytes: ...
    def find_guides(self, table: GuideTable, /) -> list[bytes]:
        """Return the ids that the table lacks. Their rows fail unless a later call finds them."""
    def resume(self) -> bytes | None:
        """Work for about a millisecond, without the GIL. Return the StepResponse once it is whole."""
    def failed_kinds(self) -> list[int]: ...

class StateWalk:
    def __init__(self, table: GuideTable, guide_id: bytes, max_states: int, full_bitsets: bool, /) -> None: ...
    def next(self) -> bytes | None:
        """The next StreamMasksResponse."""
