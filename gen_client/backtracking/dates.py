"""Writes a date or a time in ISO 8601, where the masks would make `2306-06-20` of `23/06/2025`."""

import re
from datetime import datetime
from os.path import commonprefix

from dateutil import parser

from gen_client.backtracking.base import Asking, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.backtracking.numbers import last_digits
from gen_client.guides.kinds import Json

_NAMES = [name.lower() for names in (*parser.parserinfo.MONTHS, *parser.parserinfo.WEEKDAYS) for name in names]
_WORDS = {*_NAMES, "st", "nd", "rd", "th", "of", "at", "am", "pm", "a", "p", "m", "t", "z", "utc"}
_PIECE = re.compile(r"[a-z]+|[0-9]+|[-+ ,./:]|(?P<other>.)", re.DOTALL)
# What a text leaves out is told apart by parsing it under two defaults that differ there.
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1)


def as_date(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    """Where day and month could be swapped, it writes what both readings share, and leaves the rest to the model."""
    value = cursor.value
    if isinstance(value.part, Json) and not value.is_in_string:
        return None
    begun = cursor.text[value.start + value.is_in_string :]
    offset = cursor.offset_of(len(cursor.text) - len(begun))
    start = (begun + editor.wanted(cursor)).lstrip().lower()
    is_like_one = start[:1].isdigit() or start[:3] in _NAMES
    if begun != last_digits(cursor) or not is_like_one or offset <= editor.last_start:
        return None
    if not any(editor.matcher_after(offset, example) for example in ("2025-01-", "10:1")):
        return None
    words, _ = yield from editor.own_words(
        cursor, lambda more: _date_at_start(begun + more, is_cut=True) == begun + more
    )
    written = _date_at_start(begun + words, is_cut=False).strip(" ,.")
    is_year_first = bool(re.match("[0-9]{4}", written))
    readings = [_iso_spellings(written, is_day_first) for is_day_first in (False, not is_year_first)]
    for spellings in zip(*readings, strict=False):
        if (text := commonprefix(spellings)) != begun and (revision := editor.revise(offset, text)):  # noqa: RUF071
            return revision
    return None


def _date_at_start(text: str, is_cut: bool) -> str:
    """As far as it has only digits, punctuation and a date's words. If it `is_cut`, it may end in half a word."""
    for piece in _PIECE.finditer(text.lower()):
        may_grow = is_cut and piece.end() == len(text) and any(word.startswith(piece[0]) for word in _WORDS)
        if piece["other"] or (piece[0].isalpha() and piece[0] not in _WORDS and not may_grow):
            return text[: piece.start()]
    return text


def _iso_spellings(written: str, is_day_first: bool) -> list[str]:
    """The fullest first. A year of two digits could be in any century, so it counts as left out."""
    try:
        one, other = (parser.parse(written, default=default, dayfirst=is_day_first) for default in _DEFAULTS)
    except (ValueError, OverflowError):
        return []
    has_date = one.date() == other.date() and f"{one.year:04}" in written
    has_time = one.hour == other.hour
    moments = [one.isoformat(timespec="seconds")] * (has_date and has_time)
    times = [one.timetz().isoformat("seconds"), f"{one:%H:%M:%S}", f"{one:%H:%M}"] * has_time
    return moments + [one.date().isoformat()] * has_date + times
