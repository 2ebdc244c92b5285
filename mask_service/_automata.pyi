"""Character automata and the expressions that compile to them. mask_service/automata/native holds the source.

Whatever takes `max_states` raises GuideTooLarge past that many states, or past work in proportion to it.
"""

from collections.abc import Iterable, Sequence

NATIVE_STEPS: int
"""In one step of `max_schema_steps`."""

class Automaton:
    """A deterministic automaton over Unicode code points other than surrogates.

    It is immutable, trimmed, minimal and numbered breadth first, so equal languages are equal automata.
    """

    @staticmethod
    def from_words(strings: Iterable[str]) -> Automaton:
        """Exactly these strings, less any that holds a surrogate."""
    @staticmethod
    def from_runs(text: str, tags: bytes) -> Automaton:
        """The stretches of `text`, which has no surrogate, from a character whose tag has bit 1 to one with bit 2."""
    @staticmethod
    def from_edges(states: Sequence[tuple[bool, Sequence[tuple[int, int, int]]]], max_states: int) -> Automaton:
        """Each state is (accepting, [(first, last, target), ...]), and state 0 is the start. Raises GuideError."""
    def intersect(self, other: Automaton, max_states: int) -> Automaton: ...
    def union(self, other: Automaton, max_states: int) -> Automaton: ...
    def subtract(self, other: Automaton, max_states: int) -> Automaton: ...
    def concat(self, other: Automaton, max_states: int) -> Automaton: ...
    def complement(self) -> Automaton: ...
    def endings(self, next: Automaton, max_states: int, /) -> list[tuple[Automaton, Automaton]]:
        """Its words in groups, each with the single characters that make them words of `next`."""
    def prefixes(self) -> Automaton: ...
    def before(self, suffixes: Automaton, max_states: int, /) -> Automaton:
        """The starts of words that every one of `suffixes` makes into a word."""
    def with_lengths(self, min: int, max: int | None, max_states: int) -> Automaton:
        """The words of `min` to `max` characters, by unrolling."""
    def has_length(self, min: int, max: int | None) -> bool:
        """Whether some word has `min` to `max` characters. Exact, and unrolls nothing."""
    def length_range(self) -> tuple[int, int | None]:
        """The lengths of the shortest and the longest word; (0, 0) if there is none."""
    def accepts(self, text: str) -> bool: ...
    def words(self, limit: int) -> list[str] | None:
        """Every word, by length and then by code point, or None if there are more than `limit`."""
    def to_bytes(self) -> bytes:
        """Little-endian uint32 words, with rows shared between states:

        row_count, then for each row:     range_count, then (first, last, slot) for each range, ascending
        state_count, then for each state: accepting, row, target_count, then the target of each slot
        """
    @property
    def is_empty(self) -> bool: ...
    @property
    def state_count(self) -> int: ...

class Expression:
    """An immutable regular expression, as a tree."""

    @property
    def sequence_parts(self) -> list[Expression]:
        """The parts of a sequence, none of them a sequence. Any other expression is its own only part."""
    @property
    def choice_parts(self) -> list[Expression]:
        """The alternatives of a choice. Any other expression is its own only alternative."""
    @property
    def repetition(self) -> tuple[Expression, int, int | None] | None:
        """A repeat's part, minimum and maximum."""
    @property
    def text(self) -> str | None:
        """The text of a literal."""
    @property
    def shortest(self) -> int:
        """No match has fewer characters."""
    @property
    def longest(self) -> int | None:
        """No match has more characters."""
    @property
    def largest_count(self) -> int:
        """The most copies that one repeat inside it unrolls to."""
    @property
    def written_size(self) -> int:
        """Its characters, classes and operators, with each repeat's part counted once."""
    @property
    def unrolled_size(self) -> int:
        """Its characters and classes once every count is unrolled, which is about the size of its NFA."""
    @property
    def starts_wide(self) -> bool:
        """Whether a match may start with a class that holds an alphabet's worth of letters."""
    @property
    def ends_wide(self) -> bool:
        """Whether a match may end with such a class."""
    @property
    def has_assertion(self) -> bool: ...
    def same_as(self, other: Expression) -> bool:
        """Whether both are the very same node."""
    def compile(self, max_states: int) -> Automaton: ...
    def compile_first_match(self, max_states: int, /) -> Automaton:
        """The texts all of which `re.match` takes. Only here do lazy repeats and the order of alternatives count."""

def characters(ranges: Sequence[tuple[int, int]], negated: bool = False) -> Expression:
    """One character inside, or outside, these (first, last) ranges. They may overlap."""

def literal(text: str, /) -> Expression: ...
def embed(automaton: Automaton, /) -> Expression: ...
def sequence(parts: Iterable[Expression], /) -> Expression: ...
def choice(parts: Iterable[Expression], /) -> Expression: ...
def repeat(part: Expression, min: int, max: int | None, is_lazy: bool = False) -> Expression: ...
def mark() -> Expression:
    """The place at which an assertion is tested."""

def assertion(around: Expression, negated: bool = False) -> Expression:
    """Matches no text, and holds where `around` matches the whole text with its one `mark()` at this place."""

def charge(steps: int, /) -> None:
    """Takes steps of about 10 ns from this thread's count, as each operation does. Raises GuideTooLarge below zero."""

def spend(steps: float = 1) -> None:
    """The same in steps of NATIVE_STEPS: about 10 microseconds, or a few hundred bytes."""

def swap_steps_left(steps: int, /) -> int:
    """Sets this thread's count, and returns what it was."""
