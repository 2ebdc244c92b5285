"""Splits a range of integers by their digits. The compiler makes automata of the parts, and the client patterns.

Between 137 and 462 lie 13[7-9], 1[4-9]d, [2-3]dd, 4[0-5]d and 46[0-2], where d is any digit.
"""

from typing import NamedTuple


class DigitRange(NamedTuple):
    """`prefix`, a digit from `first` to `last`, and then from `least` to `most` digits of any kind."""

    prefix: str
    first: int
    last: int
    least: int
    most: int | None


def digit_ranges(low: int, high: int | None) -> list[DigitRange]:
    """The unsigned integers from `low` to `high`, both included, without leading zeros."""
    if high is not None and low > high:
        return []
    first, last = str(low), None if high is None else str(high)
    if last is not None and len(first) == len(last):
        return _same_length(first, last)
    ranges = _same_length(first, "9" * len(first))
    if last is None or len(last) > len(first) + 1:
        ranges.append(DigitRange("", 1, 9, len(first), None if last is None else len(last) - 2))
    if last is not None:
        ranges += _same_length("1".ljust(len(last), "0"), last)
    return ranges


def _same_length(low: str, high: str) -> list[DigitRange]:
    ranges = []

    def add(prefix: str, first: int, last: int) -> None:
        if first <= last:
            rest = len(low) - len(prefix) - 1
            ranges.append(DigitRange(prefix, first, last, rest, rest))

    fork = next((place for place in range(len(low)) if low[place] != high[place]), len(low) - 1)
    # Past these places, the bound's digits exclude nothing.
    low_end, high_end = max(fork, len(low.rstrip("0")) - 1), max(fork, len(high.rstrip("9")) - 1)
    add(low[:fork], int(low[fork]) + (fork < low_end), int(high[fork]) - (fork < high_end))
    for place in range(fork + 1, low_end + 1):
        add(low[:place], int(low[place]) + (place < low_end), 9)
    for place in range(fork + 1, high_end + 1):
        add(high[:place], 0, int(high[place]) - (place < high_end))
    return ranges
