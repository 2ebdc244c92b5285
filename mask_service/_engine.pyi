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
