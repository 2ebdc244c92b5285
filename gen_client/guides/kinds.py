"""Guides: immutable values that each describe a set of texts, and nest."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from gen_client.guides.fsm import InteregularFsm, fsm_message
from gen_client.guides.schema_text import renamed_fields, schema_text
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

_INLINE_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Guide:
    def message(self) -> guide_pb2.Guide:
        """The guide as the mask service takes it."""
        raise NotImplementedError


def _text(value: object, what: str, may_be_empty: bool = True) -> str:
    if not isinstance(value, str):
        raise GuideError(f"{what} must be a str, not {type(value).__name__}")
    if not (value or may_be_empty):
        raise GuideError(f"{what} must not be empty")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise GuideError(f"{what} holds a lone surrogate at index {error.start}, which no text can") from None
    return value


def _texts(values: Iterable[str], what: str, may_be_empty: bool = True) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise GuideError(f"{what} must be a list of strings, not {type(values).__name__}")
    return tuple(_text(value, f"each of {what}", may_be_empty) for value in values)


def _check_count(value: object, what: str) -> None:
    if not isinstance(value, int) or not 0 <= value <= _LARGEST_COUNT:
        raise GuideError(f"{what} must be an integer from 0 to {_LARGEST_COUNT}, not {value!r}")


def _part(part: object, owner: str) -> Guide | str:
    if isinstance(part, str):
        return _text(part, f"a part of {owner}")
    if not isinstance(part, Guide):
        raise GuideError(f"a part of {owner} must be a guide, such as Json(...), or a str, not {type(part).__name__}")
    return part


def _message(part: Guide | str) -> guide_pb2.Guide:
    return guide_pb2.Guide(literal=part) if isinstance(part, str) else part.message()


def _pattern_text(pattern: str | re.Pattern[str], what: str) -> str:
    if not isinstance(pattern, re.Pattern):
        return _text(pattern, what)
    flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
    return (f"(?{flags})" if flags else "") + _text(pattern.pattern, what)


@dataclass(frozen=True, init=False)
class Regex(Guide):
    """What `re.fullmatch` matches."""

    pattern: str

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        vars(self).update(pattern=_pattern_text(pattern, "the pattern"))

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(regex=self.pattern)


@dataclass(frozen=True, init=False)
class Json(Guide):
    """A JSON value under a schema: a dict, JSON text, a Pydantic model or any type that Pydantic describes.

    `whitespace` is a regex for each gap between JSON tokens. `order="any"` frees the order of keys. `extra_keys`
    allows unnamed keys in objects whose schema lists `properties` and says nothing of others.
    """

    text: str
    whitespace: str | None
    order: Literal["schema", "any"]
    extra_keys: bool
    python_type: Any = field(hash=False)

    def __init__(
        self,
        schema: Any,
        *,
        whitespace: str | re.Pattern[str] | None = None,
        order: Literal["schema", "any"] = "schema",
        extra_keys: bool = False,
    ) -> None:
        if order not in ("schema", "any"):
            raise GuideError(f'order must be "schema" or "any", not {order!r}')
        text, python_type = schema_text(schema)
        gap = None if whitespace is None else _pattern_text(whitespace, "whitespace")
        vars(self).update(text=text, whitespace=gap, order=order, extra_keys=bool(extra_keys), python_type=python_type)

    @property
    def schema(self) -> Any:
        """A copy of the JSON Schema."""
        return json.loads(self.text)

    def with_fields(self, names: Sequence[str], at: str = "") -> "Json":
        """Rename, in order, the properties of the object at the schema pointer `at`, and drop the rest."""
        schema = renamed_fields(self.text, _texts(names, "names"), _text(at, "at"))
        return Json(schema, whitespace=self.whitespace, order=self.order, extra_keys=self.extra_keys)

    def parse(self, text: str) -> Any:
        """The value of a text that follows this guide. Raises ValueError if a Pydantic validator refuses it."""
        return json.loads(text) if self.python_type is None else self._adapter.validate_json(text)

    @cached_property
    def _adapter(self) -> Any:
        from gen_client.guides.pydantic.schema import adapter_of

        return adapter_of(self.python_type)

    def message(self) -> guide_pb2.Guide:
        message = guide_pb2.Json(
            schema=self.text, whitespace=self.whitespace, any_order=self.order == "any", extra_keys=self.extra_keys
        )
        return guide_pb2.Guide(json=message)


@dataclass(frozen=True, init=False)
class Choice(Guide):
    """One of the strings."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str]) -> None:
        vars(self).update(options=_texts(options, "the options"))
        if not self.options:
            raise GuideError("Choice needs at least one option")

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(choice=guide_pb2.Choice(options=self.options))


@dataclass(frozen=True, init=False)
class Fsm(Guide):
    """What an `interegular.FSM` accepts."""

    _encoded: bytes = field(repr=False)

    def __init__(self, fsm: InteregularFsm) -> None:
        vars(self).update(_encoded=fsm_message(fsm).SerializeToString())

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(fsm=guide_pb2.Fsm.FromString(self._encoded))


@dataclass(frozen=True, init=False)
class _Parts(Guide):
    parts: tuple[Guide | str, ...]

    def __init__(self, *parts: Guide | str) -> None:
        name = type(self).__name__
        if not parts:
            raise GuideError(f"{name} needs at least one part")
        vars(self).update(parts=tuple(_part(part, name) for part in parts))

    def _messages(self) -> guide_pb2.Guides:
        return guide_pb2.Guides(parts=map(_message, self.parts))


class Concat(_Parts):
    """Each part in turn. A str is a literal."""

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(concat=self._messages())


class AnyOf(_Parts):
    """Any one part. A str is a literal."""

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(any_of=self._messages())


@dataclass(frozen=True)
class Repeat(Guide):
    """`part`, from `min` to `max` times, with the literal `separator` between. With `endless`, EOS is never allowed."""

    part: Guide | str
    separator: str = field(default="", kw_only=True)
    min: int = field(default=1, kw_only=True)
    max: int | None = field(default=None, kw_only=True)
    endless: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        _part(self.part, "Repeat")
        _text(self.separator, "separator")
        _check_count(self.min, "min")
        if self.max is not None:
            _check_count(self.max, "max")
            if self.endless:
                raise GuideError("an endless Repeat takes no max")
            if self.max < self.min:
                raise GuideError(f"max, {self.max}, is less than min, {self.min}")

    def message(self) -> guide_pb2.Guide:
        repeat = guide_pb2.Repeat(
            part=_message(self.part), separator=self.separator, min=self.min, max=self.max, endless=self.endless
        )
        return guide_pb2.Guide(repeat=repeat)


@dataclass(frozen=True)
class Text(Guide):
    """Free text that holds none of `excluding`, up to and including the first `until`.

    After `max_tokens` tokens, whatever follows the free text is forced.
    """

    until: str | None = None
    max_tokens: int | None = None
    excluding: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if self.until is not None:
            _text(self.until, "until", may_be_empty=False)
        if self.max_tokens is not None:
            _check_count(self.max_tokens, "max_tokens")
        vars(self).update(excluding=_texts(self.excluding, "excluding", may_be_empty=False))

    def message(self) -> guide_pb2.Guide:
        text = guide_pb2.Text(until=self.until, max_tokens=self.max_tokens, excluding=self.excluding)
        return guide_pb2.Guide(text=text)


@dataclass(frozen=True)
class Tag(Guide):
    """Exactly once: `open`, `body`, `close`."""

    open: str
    body: Guide | str
    close: str = ""

    def __post_init__(self) -> None:
        _text(self.open, "open")
        _part(self.body, "Tag")
        _text(self.close, "close")

    def message(self) -> guide_pb2.Guide:
        return Concat(self.open, self.body, self.close).message()


@dataclass(frozen=True, init=False)
class Tagged(Guide):
    """Free text in which each tag's `open` must be followed by its body and `close`, any number of times."""

    tags: tuple[Tag, ...]

    def __init__(self, *tags: Tag) -> None:
        if not tags or not all(isinstance(tag, Tag) and tag.open for tag in tags):
            raise GuideError("Tagged takes one or more Tags, each with an `open` that is not empty")
        vars(self).update(tags=tags)

    def message(self) -> guide_pb2.Guide:
        tags = (guide_pb2.Tagged.Tag(open=tag.open, body=_message(tag.body), close=tag.close) for tag in self.tags)
        return guide_pb2.Guide(tagged=guide_pb2.Tagged(tags=tags))
