"""Decides when a growing text has reached one of its stops."""

import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from gen_client.stops.partial_match import PartialPattern, partial_pattern
from gen_client.tokens.spans import Pattern

_ALWAYS_SEARCH_CHARS = 256
# As regexes, `<|user|>` would match any "<", and `[INST]` any "I". A quantifier after brackets shows a class.
_MARKER = re.compile(r"(?<!\\)(?:<\|[^\s<>|\\()]+\|?>|<[^\s<>|\\()]+\|>|\[/?(?P<name>[A-Z_]{3,})\](?![*+?{]))")
# As regexes, "." would stop at the first letter and "Dr." at "Dry", and "|" or "**" would match nothing or be an error.
_PLAIN_TEXT = re.compile(r"(?:[^\\^$*+?|()\[\]{}.]|\.(?!\w))*|\s*([$^*+?|()\[\]{}])\1*\s*")


class _Scan(NamedTuple):
    start: int = 0
    """No match begins before this, whatever follows."""
    end: int | None = None
    """Set once the match at `start` is certain."""
    clear_to: int = 0
    """The text up to here holds no match."""
    search_at: int = _ALWAYS_SEARCH_CHARS
    """Search when the text is this long even if it cannot match, so that `start` keeps up. It doubles the open part."""


StopState = tuple[_Scan, ...]


class Stops:
    """Regexes. The match that begins earliest counts, and then the first listed. The caller keeps the state."""

    def __init__(self, patterns: Pattern | Iterable[Pattern] | None) -> None:
        listed = [patterns] if isinstance(patterns, str | re.Pattern) else list(patterns or ())
        self._patterns = [partial_pattern(_with_literal_markers(pattern)) for pattern in listed]
        self.initial: StopState = (_Scan(),) * len(listed)

    def scan(self, state: StopState, text: str) -> tuple[StopState, int | None]:
        """The state for a longer text, and the end of the earliest match if no further text can change it."""
        scans = [_scan(pattern, scan, text) for pattern, scan in zip(self._patterns, state, strict=True)]
        if all(scan.end is None for scan in scans):
            return tuple(scans), None
        scans = [_scan(pattern, scan, text, now=True) for pattern, scan in zip(self._patterns, scans, strict=True)]
        return tuple(scans), min(scans, key=lambda scan: scan.start).end

    def final_end(self, state: StopState, text: str) -> int | None:
        """The end of the earliest match in a text that is over."""
        matches = (pattern.exact.search(text, scan.start) for pattern, scan in zip(self._patterns, state, strict=True))
        earliest = min(filter(None, matches), key=lambda match: match.start(), default=None)
        return None if earliest is None else earliest.end()


def as_meant(stop: Pattern) -> Pattern:
    """A string is literal if its only special characters are full stops that end words, or it is one mark repeated."""
    return re.escape(stop) if isinstance(stop, str) and _PLAIN_TEXT.fullmatch(stop) else stop


def _with_literal_markers(pattern: Pattern) -> Pattern:
    def escaped(marker: re.Match[str]) -> str:
        is_class = marker["name"] and marker["name"] in string.ascii_uppercase  # Such as [ABCD].
        return marker[0] if is_class else re.escape(marker[0])

    return _MARKER.sub(escaped, pattern) if isinstance(pattern, str) else pattern


def skipped_to(state: StopState, start: int) -> StopState:
    """No match begins before `start`."""
    return tuple(scan if scan.start >= start else _Scan(start, None, start) for scan in state)


def kept_chars(state: StopState, length: int) -> int:
    """How much of a text of this length no stop will cut off."""
    return min((scan.start for scan in state), default=length)


def _scan(pattern: PartialPattern, scan: _Scan, text: str, now: bool = False) -> _Scan:
    if scan.end is not None:
        return scan
    clear_to = scan.clear_to
    if (
        not now
        and len(text) - scan.start > _ALWAYS_SEARCH_CHARS
        and not pattern.may_have_matched(text, scan.start, clear_to)
    ):
        clear_to = len(text)
        if len(text) < scan.search_at:
            return _Scan(scan.start, None, clear_to, scan.search_at)
    start, end = pattern.search(text, scan.start)
    return _Scan(start, end, clear_to, 2 * len(text) - start)
