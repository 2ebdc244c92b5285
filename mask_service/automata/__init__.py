"""Compile-time automata over Unicode code points, for regexes, string formats and the spellings of numbers."""

from mask_service._automata import Automaton
from mask_service.automata.counted import ANYTHING, NOTHING, Counted
from mask_service.automata.ecma_syntax import ecma_pattern
from mask_service.automata.formats import FORMAT_NAMES, Format, string_format
from mask_service.automata.number_spec import NumberSpec, number_is_empty, number_matches
from mask_service.automata.numbers import number_automaton
from mask_service.automata.python_syntax import python_regex, python_regex_tree
from mask_service.automata.readings import Readings, SchemaPattern
from mask_service.automata.tree import Alternatives, RegexTree, Repetition, Sequence

__all__ = [
    "ANYTHING",
    "FORMAT_NAMES",
    "NOTHING",
    "Alternatives",
    "Automaton",
    "Counted",
    "Format",
    "NumberSpec",
    "Readings",
    "RegexTree",
    "Repetition",
    "SchemaPattern",
    "Sequence",
    "ecma_pattern",
    "number_automaton",
    "number_is_empty",
    "number_matches",
    "python_regex",
    "python_regex_tree",
    "string_format",
]
