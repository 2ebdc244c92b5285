"""The fields of each format of a structural tag, and their checks. An error's pointer is its place in the tag."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from mask_service.automata.budget import spend
from mask_service.compiler.schema.document import shown
from mask_service.limits import Limits
from maskwire_proto.envelopes import exact_float
from maskwire_proto.errors import GuideError, GuideTooLarge

Token = int | str
_REQUIRED = object()
_LARGEST_COUNT = 2**31 - 1


class _Field(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]
    default: object = _REQUIRED

    def otherwise(self, default: object) -> "_Field":
        return self._replace(default=default)


def _list_of(wanted: str, holds: Callable[[Any], bool], least: int = 0) -> _Field:
    return _Field(wanted, lambda value: type(value) is list and len(value) >= least and all(map(holds, value)))


def _rules(wanted: str, holds: Callable[[Any], bool]) -> _Field:
    pairs = f"one or more pairs of {wanted} and a format"
    return _list_of(pairs, lambda rule: type(rule) is list and len(rule) == 2 and holds(rule[0]), 1)


_TEXT = _Field("a string", lambda value: type(value) is str)
_FILLED = _Field("a string that is not empty", lambda value: type(value) is str and value != "")
_COUNT = _Field(f"an integer from 0 to {_LARGEST_COUNT}", lambda n: type(n) is int and 0 <= n <= _LARGEST_COUNT)
_FLAG = _Field("true or false", lambda value: type(value) is bool, False)
_OBJECT = _Field("an object", lambda value: type(value) is dict)
_SCHEMA = _Field("a JSON Schema", lambda value: type(value) in (dict, bool))
_TOKEN = _Field("a token's id or text", lambda value: _COUNT.holds(value) or _FILLED.holds(value))
_BOUND = _COUNT.otherwise(None)
_OBJECTS = _list_of("an array of one or more objects", _OBJECT.holds, 1)
_TRIGGERS = _list_of("an array of one or more strings that are not empty", _FILLED.holds, 1)
_EXCLUDES = _list_of("an array of strings that are not empty", _FILLED.holds).otherwise(())
_TOKENS = _list_of("an array of tokens' ids or texts", _TOKEN.holds)
_BEGIN = _Field("a string or a `token` format", lambda value: type(value) in (str, dict))
_ENDS = _list_of("", _TEXT.holds, 1)
_END = _Field("a string, one or more strings or a `token` format", lambda end: _BEGIN.holds(end) or _ENDS.holds(end))
_TAGS = {"tags": _OBJECTS, "at_least_one": _FLAG, "stop_after_first": _FLAG}
_NO_TOKENS = {"exclude_tokens": _TOKENS.otherwise(())}

_FORMATS: dict[str, dict[str, _Field]] = {
    "const_string": {"value": _TEXT},
    "regex": {"pattern": _TEXT},
    "grammar": {"grammar": _TEXT, "syntax": _Field('"ebnf" or "lark"', ("ebnf", "lark").__contains__, "ebnf")},
    "json_schema": {
        "json_schema": _SCHEMA,
        "style": _TEXT.otherwise("json"),
        "any_order": _FLAG,
        "max_whitespace_cnt": _BOUND,
        "excludes": _EXCLUDES,
    },
    "qwen_xml_parameter": {"json_schema": _SCHEMA},
    "any_text": {"excludes": _EXCLUDES, "max_tokens": _BOUND, "max_chars": _BOUND},
    "token": {"token": _TOKEN},
    "exclude_token": _NO_TOKENS,
    "any_tokens": {**_NO_TOKENS, "max_tokens": _BOUND},
    "sequence": {"elements": _OBJECTS},
    "or": {"elements": _OBJECTS},
    "optional": {"content": _OBJECT},
    "plus": {"content": _OBJECT},
    "star": {"content": _OBJECT},
    "repeat": {
        "min": _COUNT,
        "max": _Field(f"-1 or {_COUNT.wanted}", lambda value: value == -1 or _COUNT.holds(value)),
        "content": _OBJECT,
    },
    "tag": {"begin": _BEGIN, "content": _OBJECT, "end": _END},
    "triggered_tags": {"triggers": _TRIGGERS, **_TAGS, "excludes": _EXCLUDES},
    "token_triggered_tags": {"trigger_tokens": _TOKENS, **_TAGS, **_NO_TOKENS},
    "tags_with_separator": {"separator": _TEXT, **_TAGS},
    "dispatch": {"rules": _rules(_FILLED.wanted, _FILLED.holds), "loop": _FLAG.otherwise(True), "excludes": _EXCLUDES},
    "token_dispatch": {"rules": _rules("a token", _TOKEN.holds), "loop": _FLAG.otherwise(True), **_NO_TOKENS},
}
_LEGACY = {"structures": _OBJECTS, "triggers": _TRIGGERS, "at_least_one": _FLAG}
_STRUCTURE = {
    "begin": _TEXT,
    "schema": _Field("a JSON Schema", lambda value: _SCHEMA.holds(value) or _TEXT.holds(value), True),
    "end": _TEXT,
}


class TagFormat:
    """A checked format. A field that is absent or null has its default."""

    def __init__(self, kind: str, values: dict[str, Any], pointer: str) -> None:
        self.kind, self.values, self.pointer = kind, values, pointer

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def inner(self, *steps: str | int, kind: str | None = None) -> "TagFormat":
        """The format at these steps. If it must be of one kind, it need not say so."""
        value: Any = self.values
        for step in steps:
            value = value[step]
        if isinstance(value, TagFormat):
            return value
        pointer = "/".join([self.pointer, *map(str, steps)])
        if type(value) is not dict:
            raise GuideError(f"a format must be an object, not {shown(value)}", pointer)
        given = value.get("type", kind)
        if given not in (known := [kind] if kind else list(_FORMATS)):
            raise GuideError(f"`type` is {shown(given)}, and must be one of: {', '.join(known)}", pointer)
        return _checked(given, _FORMATS[given], value, pointer)

    def each(self, name: str, kind: str | None = None) -> list["TagFormat"]:
        return [self.inner(name, index, kind=kind) for index in range(len(self[name]))]


def _checked(kind: str, fields: dict[str, _Field], given: dict[str, Any], pointer: str) -> TagFormat:
    spend(0.5)
    for name, value in given.items():
        if name not in fields and (name, value) != ("type", kind):
            raise GuideError(f"`{kind}` takes no `{name}` of {shown(value)}; it has {', '.join(fields)}", pointer)
    values = {}
    for name, (wanted, holds, default) in fields.items():
        value = given.get(name)
        if value is None and default is _REQUIRED:
            raise GuideError(f"`{kind}` needs `{name}`", pointer)
        if value is not None and not holds(value):
            raise GuideError(f"`{name}` must be {wanted}, not {shown(value)}", f"{pointer}/{name}")
        values[name] = default if value is None else value
    return TagFormat(kind, values, pointer)


def schema_format(schema: object, style: str, pointer: str) -> TagFormat:
    """Its pointer is the schema's own."""
    defaults = {name: field.default for name, field in _FORMATS["json_schema"].items()}
    return TagFormat("json_schema", defaults | {"json_schema": schema, "style": style, "at": pointer}, pointer)


def _from_legacy(spec: dict[str, Any]) -> TagFormat:
    legacy, tags = _checked("structural_tag", _LEGACY, spec, ""), []
    for index, given in enumerate(legacy["structures"]):
        one = _checked("structure", _STRUCTURE, given, f"/structures/{index}")
        content = schema_format(one["schema"], "json", f"{one.pointer}/schema")
        tags.append(TagFormat("tag", one.values | {"content": content}, one.pointer))
    return TagFormat("triggered_tags", legacy.values | {"tags": tags, "stop_after_first": False, "excludes": ()}, "")


def read_format(text: str, limits: Limits) -> TagFormat:
    """The outermost format of a structural tag in either form."""
    if len(text.encode()) > limits.max_schema_bytes:
        raise GuideTooLarge(f"the structural tag is larger than max_schema_bytes, {limits.max_schema_bytes}")
    spend(len(text) / 128)
    try:
        spec = json.loads(text.removeprefix("\ufeff"), parse_float=exact_float)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(spec, ensure_ascii=False).encode()
    except GuideError:
        raise
    except UnicodeEncodeError:
        raise GuideError("the structural tag holds a lone surrogate, which no text can") from None
    except ArithmeticError:
        raise GuideTooLarge("a number in the structural tag has too large an exponent") from None
    except ValueError as error:
        raise GuideError(f"the structural tag is not JSON: {error}") from None
    if type(spec) is not dict:
        raise GuideError(f"a structural tag must be an object, not {shown(spec)}")
    if "structures" in spec:
        return _from_legacy(spec)
    return _checked("structural_tag", {"format": _OBJECT}, spec, "").inner("format")
