"""Guides: immutable values that each describe a set of texts, and nest."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, get_args, overload

from gen_client.guides.base import (
    Guide,
    Value,
    brief,
    check_count,
    checked_part,
    checked_text,
    checked_texts,
    message_of,
    pattern_text,
)
from gen_client.guides.fsm import InteregularFsm, fsm_message
from gen_client.guides.schema_text import renamed_fields, schema_text, with_documents
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

if TYPE_CHECKING:
    from pydantic import TypeAdapter

KeyOrder = Literal["required", "schema", "any"]
_First = TypeVar("_First")
_Second = TypeVar("_Second")
_Third = TypeVar("_Third")
_Member = TypeVar("_Member", bound=Enum)


class _JsonKeywords(TypedDict, total=False):
    whitespace: str | re.Pattern[str] | None
    order: KeyOrder
    extra_keys: bool
    documents: Mapping[str, Any] | None


@dataclass(frozen=True, init=False, repr=False)
class Regex(Guide[str]):
    """Matches what `re.fullmatch` matches. The pattern is a string or a compiled pattern, with its flags."""

    pattern: str

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        vars(self).update(pattern=pattern_text(pattern, "the pattern"))

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(regex=self.pattern)


@dataclass(frozen=True, init=False, repr=False)
class Json(Guide[Value]):
    """Matches a JSON value that satisfies a schema.

    Args:
        schema: A JSON Schema as a dict, text or bytes, a Pydantic model, or any type that Pydantic describes.
        whitespace: A regex that is matched once in each gap between JSON tokens.
        order: Under "required", a key may come once every required key listed before it has come. "schema" fixes the
            order of all keys, and "any" frees it.
        extra_keys: Allow unnamed keys in objects whose schema lists `properties` and says nothing of others.
        documents: The other schemas that references may name, by their URIs.
    """

    text: str
    whitespace: str | None
    order: KeyOrder
    extra_keys: bool
    python_type: Any = field(hash=False)

    @overload
    def __init__(self, schema: "type[Value] | TypeAdapter[Value]", **options: Unpack[_JsonKeywords]) -> None: ...
    @overload
    def __init__(self: "Json[Any]", schema: object, **options: Unpack[_JsonKeywords]) -> None: ...
    def __init__(
        self,
        schema: Any,
        *,
        whitespace: str | re.Pattern[str] | None = None,
        order: KeyOrder = "required",
        extra_keys: bool = False,
        documents: Mapping[str, Any] | None = None,
    ) -> None:
        if order not in get_args(KeyOrder):
            raise GuideError(f'order must be "required", "schema" or "any", not {order!r}')
        text, python_type = schema_text(schema)
        if documents is not None:
            text = with_documents(text, documents)
        gap = None if whitespace is None else pattern_text(whitespace, "whitespace")
        vars(self).update(text=text, whitespace=gap, order=order, extra_keys=bool(extra_keys), python_type=python_type)

    def __repr__(self) -> str:
        defaults = {"whitespace": None, "order": "required", "extra_keys": False}
        given = [f"{name}={brief(vars(self)[name])}" for name in defaults if vars(self)[name] != defaults[name]]
        named = self.python_type.__name__ if isinstance(self.python_type, type) else None
        return f"Json({', '.join([named or brief(self.python_type or self.text), *given])})"

    @property
    def schema(self) -> Any:
        """A copy of the JSON Schema."""
        return json.loads(self.text)

    def with_fields(self, names: Sequence[str], at: str = "") -> "Json":
        """Rename, in order, the properties of the object at the schema pointer `at`, and drop the rest."""
        schema = renamed_fields(self.text, checked_texts(names, "names"), checked_text(at, "at"))
        return Json(schema, whitespace=self.whitespace, order=self.order, extra_keys=self.extra_keys)

    def parse(self, text: str) -> Value:
        """The value of a text that follows this guide. Raises ValueError if a Pydantic validator refuses it."""
        value: Value = json.loads(text) if self.python_type is None else self._validate(text)
        return value

    @cached_property
    def _validate(self) -> Callable[[str], Any]:
        from gen_client.guides.pydantic.decimals import DecimalKeeper, decimal_places
        from gen_client.guides.pydantic.schema import adapter_of

        adapter = adapter_of(self.python_type)
        keeper = DecimalKeeper(decimal_places(adapter))
        return lambda text: adapter.validate_json(keeper.quoted(text))

    def message(self) -> guide_pb2.Guide:
        message = guide_pb2.Json(
            schema=self.text,
            whitespace=self.whitespace,
            any_order=self.order == "any",
            required_order=self.order == "required",
            extra_keys=self.extra_keys,
        )
        return guide_pb2.Guide(json=message)


@dataclass(frozen=True, init=False, repr=False)
class Choice(Guide[Value]):
    """Matches one of the strings, or one of an Enum's members.

    A member is written as its value if that is a string, and otherwise as its name.
    """

    options: tuple[str, ...]
    members: tuple[Enum | None, ...] = field(repr=False)
    """For each option. Empty if none is a member."""

    @overload
    def __init__(self: "Choice[_Member]", options: type[_Member] | Iterable[_Member]) -> None: ...
    @overload
    def __init__(self: "Choice[str]", options: Iterable[str]) -> None: ...
    def __init__(self, options: Any) -> None:
        members: list[Enum | None] = []
        if isinstance(options, Iterable) and not isinstance(options, str):
            options = list(options)
            members = [option if isinstance(option, Enum) else None for option in options]
            options = [_spelling(option) if isinstance(option, Enum) else option for option in options]
        has_members = any(member is not None for member in members)
        vars(self).update(options=checked_texts(options, "the options"), members=tuple(members) if has_members else ())
        if not self.options:
            raise GuideError("Choice needs at least one option")
        if has_members and len(set(self.options)) < len(set(zip(self.options, map(id, members), strict=True))):
            raise GuideError(f"two of the options are written {max(self.options, key=self.options.count)!r}")

    def parse(self, text: str) -> Any:
        """The member that is written so, or else the text."""
        member = self.members[self.options.index(text)] if self.members else None
        return text if member is None else member

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(choice=guide_pb2.Choice(options=self.options))


def _spelling(member: Enum) -> str:
    return member.value if isinstance(member.value, str) else member.name


@dataclass(frozen=True, init=False, repr=False)
class Fsm(Guide[str]):
    """Matches what an `interegular.FSM` accepts."""

    _encoded: bytes = field(repr=False)

    def __init__(self, fsm: InteregularFsm) -> None:
        vars(self).update(_encoded=fsm_message(fsm).SerializeToString())

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(fsm=guide_pb2.Fsm.FromString(self._encoded))


@dataclass(frozen=True, init=False, repr=False)
class _Parts(Guide[Value]):
    parts: tuple[Guide | str, ...]

    def _take(self, parts: Sequence[Guide | str]) -> None:
        name = type(self).__name__
        if not parts:
            raise GuideError(f"{name} needs at least one part")
        vars(self).update(parts=tuple(checked_part(part, f"a part of {name}") for part in parts))

    def __repr__(self) -> str:
        return type(self).__name__ + brief(self.parts).replace(",)", ")")

    def inner(self) -> tuple[Guide | str, ...]:
        return self.parts

    def _messages(self) -> guide_pb2.Guides:
        return guide_pb2.Guides(parts=map(message_of, self.parts))


class Concat(_Parts[Value]):
    """Matches each part in turn. A part that is a string is a literal."""

    @overload
    def __init__(self, lead: "_Lead", answer: Json[Value], /) -> None: ...
    @overload
    def __init__(self, lead: "_Lead", gap: "_Lead", answer: Json[Value], /) -> None: ...
    @overload
    def __init__(self: "Concat[Any]", *parts: Guide | str) -> None: ...
    def __init__(self, *parts: Guide | str) -> None:
        self._take(parts)

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(concat=self._messages())


class AnyOf(_Parts[Value]):
    """Matches any one of the parts. A part that is a string is a literal."""

    @overload
    def __init__(self: "AnyOf[_First | _Second]", a: Guide[_First], b: Guide[_Second], /) -> None: ...
    @overload
    def __init__(
        self: "AnyOf[_First | _Second | _Third]", a: Guide[_First], b: Guide[_Second], c: Guide[_Third], /
    ) -> None: ...
    @overload
    def __init__(self: "AnyOf[Any]", *parts: Guide | str) -> None: ...
    def __init__(self, *parts: Guide | str) -> None:
        self._take(parts)

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(any_of=self._messages())


@dataclass(frozen=True, repr=False)
class Repeat(Guide[list[Value]]):
    """Matches `part` from `min` to `max` times, with `separator` between. With `endless`, EOS is never allowed."""

    part: Guide[Value] | str
    separator: Guide | str = field(default="", kw_only=True)
    min: int = field(default=1, kw_only=True)
    max: int | None = field(default=None, kw_only=True)
    endless: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        checked_part(self.part, "the part of Repeat")
        checked_part(self.separator, "separator")
        check_count(self.min, "min")
        if self.max is not None:
            check_count(self.max, "max")
            if self.endless:
                raise GuideError("an endless Repeat takes no max")
            if self.max < self.min:
                raise GuideError(f"max, {self.max}, is less than min, {self.min}")

    def inner(self) -> tuple[Guide | str, ...]:
        return self.part, self.separator

    def message(self) -> guide_pb2.Guide:
        repeat = guide_pb2.Repeat(part=message_of(self.part), min=self.min, max=self.max, endless=self.endless)
        if isinstance(self.separator, str):
            repeat.separator = self.separator
        else:
            repeat.separator_guide.CopyFrom(self.separator.message())
        return guide_pb2.Guide(repeat=repeat)


@dataclass(frozen=True, repr=False)
class Text(Guide[str]):
    """Matches free text that holds none of `excluding`, up to and including the first `until`.

    After `max_tokens` tokens, whatever follows the free text is forced.
    """

    until: str | None = None
    max_tokens: int | None = None
    excluding: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if self.until is not None:
            checked_text(self.until, "until", may_be_empty=False)
        if self.max_tokens is not None:
            check_count(self.max_tokens, "max_tokens")
        vars(self).update(excluding=checked_texts(self.excluding, "excluding", may_be_empty=False))

    def message(self) -> guide_pb2.Guide:
        text = guide_pb2.Text(until=self.until, max_tokens=self.max_tokens, excluding=self.excluding)
        return guide_pb2.Guide(text=text)


_Lead = Text | Regex | str
"""What may come before the answer in a Concat whose value a type checker knows."""


@dataclass(frozen=True, repr=False)
class Tag(Guide[Value]):
    """Matches `open`, then `body`, then `close`, exactly once."""

    open: str
    body: Guide[Value] | str
    close: str = ""

    def __post_init__(self) -> None:
        checked_text(self.open, "open")
        checked_part(self.body, "the body of Tag")
        checked_text(self.close, "close")

    def inner(self) -> tuple[Guide | str, ...]:
        return self.open, self.body, self.close

    def message(self) -> guide_pb2.Guide:
        return Concat(*self.inner()).message()


@dataclass(frozen=True, init=False, repr=False)
class Tagged(Guide[list[Value]]):
    """Matches free text in which each tag's `open` must be followed by its body and `close`, any number of times."""

    tags: tuple[Tag, ...]
    excluding: tuple[str, ...] = field(default=(), repr=False)

    @overload
    def __init__(self, tag: Tag[Value], /) -> None: ...
    @overload
    def __init__(self: "Tagged[Any]", *tags: Tag) -> None: ...
    def __init__(self, *tags: Tag) -> None:
        if not tags or not all(isinstance(tag, Tag) and tag.open for tag in tags):
            raise GuideError("Tagged takes one or more Tags, each with an `open` that is not empty")
        vars(self).update(tags=tags, excluding=())

    def inner(self) -> tuple[Guide | str, ...]:
        return self.tags

    def message(self) -> guide_pb2.Guide:
        tags = (guide_pb2.Tagged.Tag(open=tag.open, body=message_of(tag.body), close=tag.close) for tag in self.tags)
        return guide_pb2.Guide(tagged=guide_pb2.Tagged(tags=tags, excluding=self.excluding))
