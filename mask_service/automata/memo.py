"""Memory of the automata built most recently."""

import functools
import operator
import sys
import threading
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import TypeVar

from cachetools import LRUCache

from mask_service.automata.budget import Receipt, obtain
from mask_service.limits import MIB, Limits

Source = TypeVar("Source", bound=Hashable)
Built = TypeVar("Built")

CACHE_BYTES = 4 * MIB
"""For each builder. A typical entry takes under 4 KiB."""
ENTRY_BYTES = 1024
_COLLECTIONS = (tuple, frozenset)
_bounds_of = operator.attrgetter(
    "max_automaton_states", "max_regex_length", "max_nesting", "max_schema_bytes", "max_quote_bytes"
)


def _bytes_of_source(source: object) -> int:
    """With all that it holds, since the cache keeps that alive."""
    if type(source) is Fraction:
        source = source.as_integer_ratio()
    return sys.getsizeof(source) + (sum(map(_bytes_of_source, source)) if isinstance(source, _COLLECTIONS) else 0)


def memoised(
    size_of: Callable[[Built], int],
) -> Callable[[Callable[[Source, Limits], Built]], Callable[[Source, Limits], Built]]:
    def decorate(build: Callable[[Source, Limits], Built]) -> Callable[[Source, Limits], Built]:
        cache: LRUCache[Hashable, tuple[Built, Receipt, int]] = LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry[2])
        lock = threading.Lock()

        @functools.wraps(build)
        def remembering(source: Source, limits: Limits) -> Built:
            key = (build, source, _bounds_of(limits))
            with lock:
                entry = cache.get(key)
            built, receipt = obtain(key, entry[:2] if entry else None, lambda: build(source, limits))
            if entry is None and (size := ENTRY_BYTES + _bytes_of_source(source) + size_of(built)) <= CACHE_BYTES:
                with lock:
                    cache[key] = (built, receipt, size)
            return built

        return remembering

    return decorate
