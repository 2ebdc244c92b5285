"""Compile-time automata over Unicode code points, for regexes, string formats and the spellings of numbers."""

from mask_service._automata import Automaton
from mask_service.automata.counted import ANYTHING, NOTHING, Counted
from mask_service.automata.ecma_syntax import ecma_pattern
from mask_service.automata.formats import FORMAT_NAMES, Format, string_format
from mask_service.automata.number_spec import NumberSpec, number_is_empty, number_matches
from mask_service.automata.numbers import number_automaton
from mask_service.automata.python_syntax import python_regex
from mask_service.automata.readings import Readings, SchemaPattern

__all__ = [
    "ANYTHING",
    "FORMAT_NAMES",
    "NOTHING",
    "Automaton",
    "Counted",
    "Format",
    "NumberSpec",
    "Readings",
    "SchemaPattern",
    "ecma_pattern",
    "number_automaton",
    "number_is_empty",
    "number_matches",
    "python_regex",
    "string_format",
]
