"""Arguments that are not JSON text: how they are spelled, and how a value in that spelling is read."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from gen_client.guides.base import Guide
from gen_client.guides.kinds import Json
from maskwire_proto.v1 import guide_pb2

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class Member(NamedTuple):
    key: str
    start: int
    end: int


@dataclass(frozen=True)
class Nested:
    """The fields of `Spelling.Nested` in guide.proto."""

    item_open: str
    item_close: str


@dataclass(frozen=True)
class Parameters:
    """The fields of `Spelling.Parameters` in guide.proto."""

    open: str
    close: str
    separator: str
    empty: str
    values: tuple[tuple[str, str, str], ...]
    """Each type, with what opens and what closes its values."""
    raw_strings: bool = True
    after_key: str = ""
    after_second_key: str = ""
    nested: Nested | None = None

    def delimiters(self, kind: object) -> tuple[str, str]:
        return next((start, end) for name, start, end in self.values if name == kind)


@dataclass(frozen=True)
class Spelling:
    """The fields of `Spelling` in guide.proto."""

    parameters: Parameters | None = None
    python: bool = False
    quote: str = ""

    def message(self) -> guide_pb2.Spelling:
        fields = asdict(self)
        if self.parameters is not None:
            values = self.parameters.values
            fields["parameters"]["values"] = {kind: {"open": start, "close": end} for kind, start, end in values}
        return guide_pb2.Spelling(**fields)

    @property
    def string_close(self) -> str | None:
        """What ends a parameter that is a raw string. None if strings are quoted as in JSON."""
        if self.parameters is None or not self.parameters.raw_strings:
            return self.quote or None
        close = self.parameters.delimiters("string")[1]
        return close.strip() or close

    def write(self, arguments: Mapping[str, Any]) -> str:
        if (parameters := self.parameters) is None:
            return self._text(arguments)
        members = [
            key
            + parameters.after_key
            + self._delimited(value, parameters)
            + (parameters.after_second_key and key + parameters.after_second_key)
            for key, value in arguments.items()
        ]
        return parameters.open + parameters.separator.join(members) + parameters.close if members else parameters.empty

    def _delimited(self, value: Any, parameters: Parameters) -> str:
        can_wrap = any(kind == "wrapped" for kind, *_ in parameters.values)
        is_wrapped = isinstance(value, str) and can_wrap and re.search("[<&]", value)
        start, end = parameters.delimiters("wrapped" if is_wrapped else _TYPES[type(value)])
        if (nested := parameters.nested) and isinstance(value, list):
            text = "".join(nested.item_open + self._delimited(item, parameters) + nested.item_close for item in value)
        elif nested and isinstance(value, dict):
            text = self.write(value)
        else:
            text = value if isinstance(value, str) and parameters.raw_strings else self._text(value)
        return start + text + end

    def _text(self, value: Any) -> str:
        if self.quote and isinstance(value, str):
            return self.quote + value + self.quote
        if self.quote and isinstance(value, list):
            return f"[{','.join(map(self._text, value))}]"
        if self.quote and isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._text(inner)}" for key, inner in value.items()) + "}"
        return json.dumps(value, ensure_ascii=False)

    def as_json(self, text: str) -> str:
        """A value that the masks allowed, other than a raw parameter. Only its strings, keys and constants change."""
        quote = re.escape(self.quote)
        raw = rf"{quote}(?P<raw>.*?){quote}|" if quote else r"(?P<string>'(?:[^'\\]++|\\.)*+')|"
        key = rf"(?P<key>(?!{quote})[^\s:,{{}}\[\]](?:(?!{quote})[^:,{{}}\[\]])*?)(?=\s*:)|" if quote else ""
        return re.sub(rf"{raw}(?P<json>{_JSON_STRING})|{key}[\w.+-]+", _json_token, text, flags=re.DOTALL)


@dataclass(frozen=True, repr=False)
class SpelledJson(Guide):
    """The values of `json`, in another spelling."""

    json: Json
    spelling: Spelling

    def message(self) -> guide_pb2.Guide:
        message = self.json.message()
        message.json.spelling.CopyFrom(self.spelling.message())
        return message

    def members(self, text: str, start: int, values: Iterable[tuple[Any, int, int]]) -> Iterator[Member]:
        """From where the engine read each value with its delimiters, and the type that has those."""
        parameters = self.spelling.parameters
        assert parameters is not None
        start += len(parameters.open)
        for kind, first, last in values:
            opening, close = parameters.delimiters(kind)
            yield Member(text[start:first].removesuffix(parameters.after_key), first + len(opening), last - len(close))
            after = parameters.after_second_key
            start = text.find(after, last) + len(after) + len(parameters.separator)


def _json_token(token: re.Match[str]) -> str:
    if token.lastgroup in ("string", "json"):
        return json.dumps(_string_value(token[0]))
    return json.dumps(token[token.lastgroup]) if token.lastgroup else _CONSTANTS.get(token[0], token[0])


def _string_value(literal: str) -> str:
    """Of a JSON string or a Python one. Python's may hold newlines, and backslashes that start no escape."""
    with contextlib.suppress(ValueError):
        return str(json.loads(literal, strict=False))
    literal = re.sub(r"""(\\[\\'"nrtxuU])|\\""", lambda found: found[1] or "\\\\", literal)
    return str(ast.literal_eval(literal.replace("\n", "\\n")))


def without_decimals(value: Any) -> Any:
    """For JSON: each Decimal is a number if that keeps its digits, and else a string."""
    if isinstance(value, Decimal):
        text = str(value)
        if re.fullmatch("-?[0-9]{1,100}", text):
            return int(text)
        return float(text) if value.is_finite() and repr(float(text)) == text else text
    if isinstance(value, Mapping):
        return {key: without_decimals(inner) for key, inner in value.items()}
    return list(map(without_decimals, value)) if isinstance(value, list) else value
