"""Arguments that are not JSON text: how they are spelled, and how a value in that spelling is read."""

import ast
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
    is_raw: bool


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
        close = next(close for kind, _, close in self.parameters.values if kind == "string")
        return close.strip() or close

    def write(self, arguments: Mapping[str, Any]) -> str:
        if (parameters := self.parameters) is None:
            return self._text(arguments)
        delimiters = {kind: pair for kind, *pair in parameters.values}
        members = []
        for key, value in arguments.items():
            is_wrapped = isinstance(value, str) and "wrapped" in delimiters and re.search("[<&]", value)
            start, end = delimiters["wrapped" if is_wrapped else _TYPES[type(value)]]
            text = value if isinstance(value, str) and parameters.raw_strings else self._text(value)
            members.append(key + start + text + end)
        return parameters.open + parameters.separator.join(members) + parameters.close if members else parameters.empty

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
        raw = rf"{quote}(?P<raw>.*?){quote}|" if quote else r"'(?P<escaped>(?:[^'\\]++|\\.)*+)'|"
        key = rf"(?P<key>(?!{quote})[^\s:,{{}}\[\]](?:(?!{quote})[^:,{{}}\[\]])*?)(?=\s*:)|" if quote else ""
        return re.sub(rf"{raw}{_JSON_STRING}|{key}[\w.+-]+", _json_token, text, flags=re.DOTALL)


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
        delimiters = {kind: pair for kind, *pair in parameters.values}
        start += len(parameters.open)
        for kind, first, last in values:
            opening, close = delimiters[kind]
            is_raw = kind in ("string", "wrapped") and parameters.raw_strings
            yield Member(text[start:first], first + len(opening), last - len(close), is_raw)
            start = last + len(parameters.separator)


def _json_token(token: re.Match[str]) -> str:
    if token.lastgroup == "escaped":
        return json.dumps(ast.literal_eval(token[0]))
    return json.dumps(token[token.lastgroup]) if token.lastgroup else _CONSTANTS.get(token[0], token[0])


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
