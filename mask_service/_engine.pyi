from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from mask_service.compiler.program import Node
from mask_service.limits import Limits

FORMAT_VERSION: int
FAST_PATHS: tuple[str, ...]
"""The optimisations that must not change any mask."""

class CacheBudget:
    """One budget for the indices and states of any number of engines. Thread-safe."""

    def __init__(self, max_bytes: int) -> None: ...
    def tidy(self) -> None:
        """Evict and free what is over the budget. Matchers do this themselves, and workers do not."""
    @property
    def is_untidy(self) -> bool: ...
    @property
    def used_bytes(self) -> int: ...

class Engine:
    """A vocabulary, with the indices that all its guides share. Thread-safe."""

    def __init__(
        self,
        tokens: Sequence[bytes],
        special_ids: Sequence[int],
        eos_ids: Sequence[int],
        drops_first_space: bool,
        budget: CacheBudget,
        limits: Limits,
        disabled_fast_paths: int = 0,
    ) -> None:
        """For tests, bit n of `disabled_fast_paths` switches `FAST_PATHS[n]` off."""
    def bind(self, program: bytes) -> Guide: ...
    def take_costly_indices(self) -> list[tuple[bytes, int, bytes]]:
        """(lexeme, position, index) for each index built since the last call that is quicker to fetch than to build."""
    def add_index(self, lexeme: bytes, position: int, index: bytes) -> None: ...
    @property
    def vocabulary_bytes(self) -> int: ...

class Guide:
    """A program bound to a vocabulary."""

    def lexemes(self) -> list[bytes]: ...
    @property
    def program_bytes(self) -> int: ...

class Matcher:
    """gen_client.matcher.Matcher describes these methods."""

    @overload
    def __init__(self, guide: Guide, prefix: bytes, max_tokens: int | None) -> None: ...
    @overload
    def __init__(self, other: Matcher, /) -> None: ...
    def fill_mask(self, out: npt.NDArray[np.int32]) -> None: ...
    def allowed_tokens(self) -> list[int]: ...
    def advance(self, token_id: int) -> None: ...
    def rollback(self, count: int) -> None: ...
    def set_budget(self, max_tokens: int | None) -> None: ...
    def allows_any(self, token_ids: bytes, /) -> bool: ...
    def forced_text(self) -> bytes: ...
    def forced_tokens(self) -> list[int]:
        """Unless there are plainly none, it calls a subclass's `split_forced(text, starts)`.

        `starts` are the offsets at which an allowed token that reaches past the text begins, or None if unknown.
        """
    def overhanging_rests(self, start: int, /) -> list[bytes]:
        """Of the tokens from one of those offsets, a rest for each byte that may follow the text."""
    def fill_draft_masks(self, draft: Sequence[int], out: npt.NDArray[np.int32]) -> int: ...
    def last_tokens(self, count: int) -> list[int]: ...
    @property
    def token_count(self) -> int: ...
    def keyed_mask_id(self, key: int, /) -> int: ...
    @property
    def is_complete(self) -> bool: ...
    @property
    def is_finished(self) -> bool: ...
    @property
    def budget_binds(self) -> bool: ...

def audit(matcher: Matcher, /) -> list[int]:
    """The tokens on which the matcher's mask disagrees with reading each token by itself, in a new table of states."""

def work_spent() -> int:
    """What this thread has done in the engine so far, in the units of `max_step_work`."""

def nodes_in_order(root: Node, /) -> list[Node]:
    """As a program numbers them."""

def encode_nodes(root: Node, /) -> bytes: ...

class MatcherRows:
    def hold(self, matchers: Sequence[object], /) -> None: ...
    def run_ahead(self, token_ids: Sequence[int], /) -> None:
        """Take them on another thread, and build the masks after them. A row with -1 stays."""

    def wait(self) -> dict[int, Any]:
        """Move the matchers on, and return the exception of each row that failed."""

    def fill(self, out: npt.NDArray[np.int32], /) -> None: ...

def dead_nodes(program: bytes, /) -> list[int]:
    """The nodes that match no text, whatever the vocabulary."""

class MarkedProgram:
    """A program with the nodes whose matches a reading reports, and those of them that are lazy. Thread-safe."""

    def __init__(self, program: bytes, marked: Sequence[int], lazy: Sequence[int], /) -> None: ...

class SequenceReader:
    """A state is a number for the text so far, and 0 for none. States last, so a sequence can go back or fork."""

    def __init__(self, program: MarkedProgram, /) -> None: ...
    def after_text(self, state: int, text: bytes, /) -> int:
        """For a prefix, which counts towards no token limit."""
    def after_token(self, state: int, text: bytes, is_special: bool, token: int, /) -> int: ...
    def can_end(self, state: int, /) -> bool:
        """The text is complete, or lacks only that an endless repeat goes on."""
    def matches(self, state: int, is_cut: bool, /) -> list[tuple[int, int, int | None, int | None]] | None:
        """(node, first byte, end or None if open, index of the match around it), in the order in which they began.

        They are of the preferred reading that can end here. With `is_cut`, of the one that can go on, if any can.
        """

class GuideTable:
    """Bound guides by engine and id, within a budget. `tag` starts each state on the wire."""

    def __init__(self, tag: bytes, max_bytes: int, max_count: int, /) -> None: ...
    def add(self, guide_id: bytes, guide: Guide, /) -> None: ...
    def drop(self, engine: Engine, /) -> None: ...
    def touch(self, engine: Engine, guide_id: bytes, /) -> bool:
        """Whether the guide is here. If so, it now counts as the most recently used."""
    @property
    def size_bytes(self) -> int: ...

class StepSession:
    """Answers one Step stream. For each request, call `start`, `find_guides`, and a worker's `answer`."""

    def __init__(self, max_rows: int, max_response_bytes: int, /) -> None: ...
    def start(self, request: bytes, /) -> int:
        """Return the number of rows. Raise ValueError if the message is malformed outside its rows."""
    @property
    def vocabulary_id(self) -> bytes: ...
    def find_guides(self, table: GuideTable, engine: Engine, /) -> list[bytes]:
        """Return the ids that the table lacks. Their rows fail unless a later call finds them."""
    def answer_here(self, budget: CacheBudget, /) -> bytes:
        """In place of a worker's `answer`, on this thread."""
    def failed_kinds(self) -> list[int]: ...

class StateWalk:
    def __init__(
        self, table: GuideTable, engine: Engine, guide_id: bytes, max_states: int, full_bitsets: bool, id_key: int, /
    ) -> None: ...

class Worker:
    """A thread that never takes the GIL, and ends with this object.

    A task's method returns whether it ended within the patience. If not, it writes the ticket's four bytes to the
    descriptor when it does.
    """

    def __init__(self, descriptor: int, ticket: int, patience_microseconds: int, /) -> None: ...
    def answer(self, session: StepSession, /) -> bool:
        """The result is the StepResponse."""
    def walk_on(self, walk: StateWalk, /) -> bool:
        """The result is the next StreamMasksResponse, or None."""
    def bind(self, engine: Engine, program: bytes, /) -> bool:
        """The result is the Guide."""
    def result(self) -> Any: ...
    def close(self) -> None: ...
    @property
    def thread_id(self) -> int: ...
