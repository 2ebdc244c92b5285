"""The work that one compile may do, over all its schemas, regexes and automata.

It counts steps and not time, so that every machine gives the same answer. The count belongs to the thread, and native
operations spend from it too. What a cache supplies costs what it did to build, so a warm process answers as a cold one.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from mask_service._automata import NATIVE_STEPS, charge, swap_steps_left
from mask_service._automata import spend as spend

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_ENDLESS = 1 << 62


class Receipt(NamedTuple):
    """What was spent on a result."""

    key: Hashable
    native_steps: int
    """Without those of its parts."""
    parts: tuple["Receipt", ...]


class _Account(threading.local):
    def __init__(self) -> None:
        self.paid: dict[Hashable, Receipt] | None = None
        """What this compile may use again for nothing. None outside a compile."""
        self.results: dict[Hashable, Any] = {}
        """Kept to the end of the compile, whatever the caches drop."""
        self.parts: list[Receipt] | None = None
        """What the build in progress has used."""
        self.spent_on_parts = 0
        self.at_end: list[Callable[[], None]] = []


_account = _Account()


@contextlib.contextmanager
def budget_of(steps: int) -> Iterator[None]:
    outer = _account.paid, _account.results, _account.parts, _account.spent_on_parts, _account.at_end
    at_end: list[Callable[[], None]] = []
    outer_left = swap_steps_left(min(steps * NATIVE_STEPS, _ENDLESS))
    try:
        _account.paid, _account.results, _account.parts, _account.at_end = {}, {}, None, at_end
        yield
        charge(0)
    finally:
        swap_steps_left(outer_left)
        _account.paid, _account.results, _account.parts, _account.spent_on_parts, _account.at_end = outer
        for action in at_end:
            action()


def after_compile(action: Callable[[], None]) -> None:
    """Run the action when this thread's compile ends, however it ends, or at once if there is none."""
    if _account.paid is None:
        action()
    else:
        _account.at_end.append(action)


def unpaid(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For small work behind a plain cache. Which guide needs it first is chance, so none pays for it."""

    @functools.wraps(build)
    def free(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with budget_of(_ENDLESS):
            return build(*arguments, **options)

    return free


def constant(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Caches each of a fixed few results for good."""
    return cast(Callable[Arguments, Result], functools.cache(unpaid(build)))


def _steps_left() -> int:
    swap_steps_left(left := swap_steps_left(0))
    return left


def _pay(receipt: Receipt, paid: dict[Hashable, Receipt]) -> None:
    if receipt.key not in paid:
        paid[receipt.key] = receipt
        for part in receipt.parts:
            _pay(part, paid)
        charge(receipt.native_steps)


def obtain(key: Hashable, cached: tuple[Result, Receipt] | None, build: Callable[[], Result]) -> tuple[Result, Receipt]:
    """Builds the result unless it is at hand. Either way, a compile pays for it once."""
    paid, results = ({}, {}) if _account.paid is None else (_account.paid, _account.results)
    outer_parts, outer_spent, before = _account.parts, _account.spent_on_parts, _steps_left()
    try:
        if key in paid:
            found = results[key] if key in results else cached[0] if cached else unpaid(build)()
            result, receipt = found, paid[key]
        elif cached is not None:
            result, receipt = cached
            _pay(receipt, paid)
        else:
            parts: list[Receipt] = []
            _account.parts, _account.spent_on_parts = parts, 0
            result = build()
            receipt = paid[key] = Receipt(key, before - _steps_left() - _account.spent_on_parts, tuple(parts))
    finally:
        _account.parts, _account.spent_on_parts = outer_parts, outer_spent + before - _steps_left()
    results[key] = result
    if outer_parts is not None:
        outer_parts.append(receipt)
    return result, receipt
