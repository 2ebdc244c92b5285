"""What all guides share: their base class, and the checks of their arguments."""

import copy
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Generic

from typing_extensions import TypeVar

from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

Value = TypeVar("Value", covariant=True, default=Any)
"""The type of a generation's `value` under a guide."""

_INLINE_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_LARGEST_COUNT = 2**31 - 1
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxother, _BRIEF.maxtuple = 60, 80, 4


def brief(value: object) -> str:
    """A repr that fits a line or two."""
    return _BRIEF.repr(value)


@dataclass(frozen=True)
class Guide(Generic[Value]):
    """The base of all guides. A guide is an immutable value that describes a set of texts."""

    def message(self) -> guide_pb2.Guide:
        """The guide as the mask service takes it."""
        raise NotImplementedError

    def inner(self) -> "tuple[Guide | str, ...]":
        """The parts directly inside, numbered as a reading labels them."""
        return ()

    def __repr__(self) -> str:
        given = (one.name for one in fields(self) if one.repr and getattr(self, one.name) != one.default)
        return f"{type(self).__name__}({', '.join(f'{name}={brief(getattr(self, name))}' for name in given)})"

    def __getstate__(self) -> dict[str, Any]:
        """Without cached properties."""
        return {one.name: getattr(self, one.name) for one in fields(self)}


def checked_text(value: object, what: str, may_be_empty: bool = True) -> str:
    if not isinstance(value, str):
        raise GuideError(f"{what} must be a str, not {type(value).__name__}")
    if not (value or may_be_empty):
        raise GuideError(f"{what} must not be empty")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise GuideError(f"{what} holds a lone surrogate at index {error.start}, which no text can") from None
    return value


def checked_texts(values: Iterable[object], what: str, may_be_empty: bool = True) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise GuideError(f"{what} must be a list of strings, not {type(values).__name__}")
    return tuple(checked_text(value, f"each of {what}", may_be_empty) for value in values)


def check_count(value: object, what: str) -> None:
    if not isinstance(value, int) or not 0 <= value <= _LARGEST_COUNT:
        raise GuideError(f"{what} must be an integer from 0 to {_LARGEST_COUNT}, not {value!r}")


def checked_part(part: object, what: str) -> Guide | str:
    if isinstance(part, str):
        return checked_text(part, what)
    if not isinstance(part, Guide):
        raise GuideError(f"{what} must be a guide, such as Json(...), or a str, not {type(part).__name__}")
    return part


def message_of(part: Guide | str) -> guide_pb2.Guide:
    return guide_pb2.Guide(literal=part) if isinstance(part, str) else part.message()


def all_parts(part: Guide | str) -> Iterator[Guide | str]:
    yield part
    for inner in () if isinstance(part, str) else part.inner():
        yield from all_parts(inner)


def changed_copy(guide: Guide[Value], **changes: Any) -> Guide[Value]:
    changed = copy.copy(guide)
    vars(changed).update(changes)
    return changed


def rewritten(guide: Guide[Value], change: Callable[[Guide], Guide | None]) -> Guide[Value]:
    """With each outermost part for which `change` gives a guide replaced by that. The same object if there is none."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            visited = tuple(map(visit, value))
            return value if all(new is old for new, old in zip(visited, value, strict=True)) else visited
        return rewritten(value, change) if isinstance(value, Guide) else value

    if (changed := change(guide)) is not None:
        return changed
    before = guide.__getstate__() if guide.inner() else {}
    changes = {name: new for name, old in before.items() if (new := visit(old)) is not old}
    return changed_copy(guide, **changes) if changes else guide


def pattern_text(pattern: str | re.Pattern[str], what: str) -> str:
    if not isinstance(pattern, re.Pattern):
        return checked_text(pattern, what)
    flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
    return (f"(?{flags})" if flags else "") + checked_text(pattern.pattern, what)
