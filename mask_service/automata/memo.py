"""Memory of the automata built most recently."""

import functools
import operator
import sys
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import TypeVar

from mask_service.automata.budget import Receipt, after_compile, obtain
from mask_service.limits import MIB, Limits
from maskwire_proto.caching import Cache

Source = TypeVar("Source", bound=Hashable)
Built = TypeVar("Built")

CACHE_BYTES = 4 * MIB
"""For each builder. A typical entry takes under 4 KiB."""
SCHEMA_CACHE_BYTES = 32 * MIB
"""For the schemas inside larger guides. A tool takes about 15 KiB."""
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
    size_of: Callable[[Built], int], max_bytes: int = CACHE_BYTES
) -> Callable[[Callable[[Source, Limits], Built]], Callable[[Source, Limits], Built]]:
    def decorate(build: Callable[[Source, Limits], Built]) -> Callable[[Source, Limits], Built]:
        cache: Cache[Hashable, tuple[Built, Receipt, int]] = Cache(max_bytes, lambda entry: entry[2])

        @functools.wraps(build)
        def remembering(source: Source, limits: Limits) -> Built:
            key = (build, source, _bounds_of(limits))
            entry, is_new = cache.get(key), False

            def build_anew() -> Built:
                nonlocal is_new
                is_new = True
                return build(source, limits)

            built, receipt = obtain(key, entry[:2] if entry else None, build_anew)
            if is_new:
                size = ENTRY_BYTES + _bytes_of_source(source) + size_of(built)
                # Storing it now could evict the part that this guide needs next, and so on through all its parts.
                after_compile(lambda: cache.put(key, (built, receipt, size)))
            return built

        return remembering

    return decorate
