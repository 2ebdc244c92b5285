"""Every limit on what a guide, a vocabulary or a client may cost."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    # Guides. Past one of these, compiling raises GuideTooLarge.
    max_schema_bytes: int = 4 * MIB
    max_nesting: int = 100
    """Levels of arrays and objects in a schema document, and of guides inside guides."""
    max_regex_length: int = 100_000
    max_automaton_states: int = 100_000
    """States of the automaton for one regex, string or number."""
    max_schema_steps: int = 400_000
    """Shapes that a schema's Boolean keywords may build and compare, at about 10 microseconds each."""

    # Vocabularies. Past this, VocabularyError.
    max_vocabulary_tokens: int = 1 << 20

    # Matching.
    max_state_bytes: int = 1 * MIB
    max_cache_bytes: int = 256 * MIB
    """Compiled guides, states, masks and indices. The least recently used go first, which changes no answer."""
