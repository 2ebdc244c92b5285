"""Sets of code points, read on first use from the libraries whose behaviour they must match."""

import functools
import re
import string
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import regex

Ranges = tuple[tuple[int, int], ...]
"""(first, last) pairs, both included."""

LAST_CODE_POINT = 0x10FFFF
_LAST_SPACE = 0x3000
_LAST_LETTER = 0x3FFFF
"""Later planes hold no letter or digit, and would take most of the time to scan."""


def _every_code_point(last: int = LAST_CODE_POINT) -> str:
    return np.arange(last + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def ranges_of(text: str) -> Ranges:
    return tuple((ord(character), ord(character)) for character in text)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for first, last in sorted(ranges):
        if first > start:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    if start <= LAST_CODE_POINT:
        gaps.append((start, LAST_CODE_POINT))
    return tuple(gaps)


@functools.cache
def python_class(letter: str, ascii_only: bool) -> Ranges:
    """What `re` matches with a backslash and this letter, one of `dswDSW`."""
    if letter.isupper():
        return complement(python_class(letter.lower(), ascii_only))
    last = 127 if ascii_only else _LAST_SPACE if letter == "s" else _LAST_LETTER
    text = _every_code_point(last)
    runs = re.finditer(rf"\{letter}+", text, re.ASCII if ascii_only else re.UNICODE)
    return tuple((run.start(), run.end() - 1) for run in runs)


@functools.lru_cache(maxsize=32)
def unicode_property(name: str) -> Ranges | None:
    r"""What the `regex` library matches with `\p{name}`, or None if it does not know the name."""
    if not re.fullmatch(r"[A-Za-z][\w .&=:/-]{0,100}", name, re.ASCII):
        return None
    try:
        pattern = regex.compile(rf"\p{{{name}}}+")
    except (regex.error, OverflowError):
        return None
    return tuple((run.start(), run.end() - 1) for run in pattern.finditer(_every_code_point()))


class Cases:
    """Groups of characters that match each other when case is ignored."""

    def __init__(self, groups: Iterable[Iterable[str]]) -> None:
        self._group_of: dict[int, Ranges] = {}
        for group in groups:
            members = ranges_of("".join(group))
            if len(members) > 1:
                self._group_of.update((code_point, members) for code_point, _ in members)
        self._cased = sorted(self._group_of)

    def variants(self, ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """The groups of all the characters in the ranges."""
        found: list[tuple[int, int]] = []
        for first, last in complement(complement(ranges)):
            for code_point in self._cased[bisect_left(self._cased, first) : bisect_right(self._cased, last)]:
                found += self._group_of[code_point]
        return found


ASCII_CASES = Cases(zip(string.ascii_lowercase, string.ascii_uppercase, strict=True))


@functools.cache
def unicode_cases(but: str = "") -> Cases:
    """As `re` has it, characters match if their lower cases share an upper case: `k`, `K` and the Kelvin sign."""
    groups = defaultdict(list)
    text = _every_code_point(_LAST_LETTER)
    for start in range(0, len(text), 128):
        block = text[start : start + 128]
        if block.lower() != block or block.upper() != block:
            for character in block:
                if character not in but:
                    groups[character.lower()[0].upper()].append(character)
    return Cases(groups.values())
