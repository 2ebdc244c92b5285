"""The texts that are word for word from a source."""

from collections.abc import Iterable

import regex

from mask_service._automata import Automaton
from mask_service.automata.budget import spend
from mask_service.automata.counted import Counted, memory_of
from mask_service.automata.memo import memoised
from mask_service.automata.readings import Readings
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_STARTS, _ENDS = 1, 2
# These scripts put no spaces between words, so each of their characters counts as one.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]]"
_INVISIBLE = r"[\s\p{Control}\p{Default_Ignorable_Code_Point}]"
_UNITS = {
    "word": rf"(?V1){_LETTER}++(?:(?:['\u2019]|(?<=\d)[.,](?=\d)){_LETTER}++)*+|(?!{_INVISIBLE})\X",
    "line": r"[^\r\n]+",
    "character": None,
}


def runs_of(source: str, spans: Iterable[tuple[int, int]] | None, limits: Limits) -> Automaton:
    """The source from the start of any span to the end of it or of a later one. With None, each character is a span."""
    try:
        size = len(source.encode())
    except UnicodeEncodeError as error:
        raise GuideError(f"the source holds a lone surrogate at index {error.start}, which no text can") from None
    if size > limits.max_quote_bytes:
        raise GuideTooLarge(f"the source to quote is larger than max_quote_bytes, {limits.max_quote_bytes}")
    spend(len(source) / 64)
    tags = bytearray([_STARTS | _ENDS if spans is None else 0]) * len(source)
    for start, end in spans or ():
        if start < end:
            tags[start] |= _STARTS
            tags[end - 1] |= _ENDS
    return Automaton.from_runs(source, bytes(tags))


def quotes_of(source: str, unit: str, limits: Limits) -> Readings:
    """One compile gets the same object each time, so fields that quote one source share a node."""
    if unit not in _UNITS:
        raise GuideError(f"a quote's unit must be one of {', '.join(_UNITS)}, not {unit!r}")
    return _quotes((source.removeprefix("\ufeff"), unit), limits)


def _bytes_of(quotes: Readings) -> int:
    return memory_of(quotes.sure)


@memoised(_bytes_of)
def _quotes(key: tuple[str, str], limits: Limits) -> Readings:
    source, unit = key
    pattern = _UNITS[unit]
    runs = runs_of(source, (found.span() for found in regex.finditer(pattern, source)) if pattern else None, limits)
    if runs.is_empty:
        raise GuideError(f"the source has no {unit} to quote")
    return Readings(Counted(runs))
