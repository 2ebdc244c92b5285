"""Every limit on what a guide, a vocabulary or a client may cost."""

from dataclasses import dataclass, fields

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    # Guides. Past one of these, compiling raises GuideTooLarge.
    max_schema_bytes: int = 4 * MIB
    max_nesting: int = 100
    """Levels of arrays and objects in a schema document, and of guides inside guides."""
    max_regex_length: int = 100_000
    max_quote_bytes: int = 1 * MIB
    max_automaton_states: int = 100_000
    """States of the automaton for one regex, string or number."""
    max_schema_steps: int = 400_000
    """Work on all the schemas, regexes and automata of one guide, at about 10 microseconds a step."""

    # Vocabularies. Past this, VocabularyError.
    max_vocabulary_tokens: int = 1 << 20

    # Matching.
    max_state_bytes: int = 1 * MIB
    max_step_work: int = 100_000_000
    """Work on one token, one mask, 4 KiB of a prefix or binding one guide, at about 10 nanoseconds a unit."""
    max_step_bytes: int = 32 * MIB
    """What the same may add to a guide's states."""
    max_cache_bytes: int = 256 * MIB
    """Guides, states, masks and indices, of all vocabularies. Evicting them changes no mask."""

    # Compile workers, of the service or of an embedded client.
    max_compile_seconds: float = 15.0
    """Processor time for one compile."""
    max_compile_bytes: int = 1024 * MIB

    # The service alone, from here to the end. Each holds for one process. docs/operations.md says what happens past it.
    max_compile_queue: int = 64
    """Distinct guides that are being compiled or wait for it."""
    max_vocabularies: int = 256
    max_vocabulary_bytes: int = 1024 * MIB
    """The tokens and tries of all vocabularies, at about 20 MiB for 131,072 tokens."""
    max_message_bytes: int = 16 * MIB
    max_pending_bytes: int = 128 * MIB
    """The requests of all PutVocabulary and Compile calls in progress."""
    max_response_bytes: int = 32 * MIB
    max_batch_rows: int = 1024
    max_streams: int = 512
    max_streamed_states: int = 1024
    """States in one StreamMasks call."""
    max_queue_seconds: float = 0.05
    """How long steps may steadily wait for their turn before new streams and compiles are refused."""


_NAMES = [field.name for field in fields(Limits)]
WORKER_LIMITS = ("max_compile_seconds", "max_compile_bytes")
SERVICE_LIMITS = tuple(_NAMES[_NAMES.index("max_compile_queue") :])
