"""The forms in which users give a schema, and the renaming of its fields."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import date
from types import GenericAlias, UnionType
from typing import Any
from urllib.parse import unquote

from maskwire_proto.caching import Cache
from maskwire_proto.envelopes import exact_float, unwrapped
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import DOCUMENTS

_NAME_THE_FIELDS = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentRequired")
_BEFORE_RENAMING = "propertiesBeforeRenaming"
_REMEMBERED_SCHEMA_BYTES = 4 << 20


def schema_text(schema: Any) -> tuple[str, Any]:
    """The schema as JSON text, and the Python type that it describes, if it was given as one."""
    try:
        if isinstance(schema, str | bytes):
            return _checked(schema), None
        if isinstance(schema, Mapping | bool):
            return _dumped(schema), None
        if isinstance(schema, os.PathLike):
            raise GuideError("give the schema's content, and not its path: Json(path.read_bytes())")
        return _texts_of_types.get_or_build(_identity(schema), lambda _: _text_of_type(schema)), schema
    except RecursionError:
        raise GuideTooLarge("the schema is nested too deeply") from None


class _Same:
    """A key by identity, since equal types may differ: `int | str` equals `str | int`. It keeps them alive."""

    def __init__(self, *objects: object) -> None:
        self._objects, self._ids = objects, tuple(map(id, objects))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._ids == other._ids


def _identity(python_type: Any) -> tuple[_Same, date]:
    """`list[Model]` is a new object each time, and a model that is rebuilt has a new validator.

    The schema of a type such as `FutureDate` holds the day on which it was made.
    """
    parts, pending = [], [python_type]
    while pending:
        part = pending.pop()
        if isinstance(part, GenericAlias | UnionType):
            parts += [getattr(part, "__origin__", UnionType), len(part.__args__)]
            pending += part.__args__
        else:
            parts += [part, vars(part).get("__pydantic_validator__") if isinstance(part, type) else None]
    return _Same(*parts), date.today()


_texts_of_types: Cache[object, str] = Cache(_REMEMBERED_SCHEMA_BYTES, lambda text: max(len(text), 4096))


def _text_of_type(python_type: Any) -> str:
    from gen_client.guides.pydantic.schema import schema_of

    return _dumped(schema_of(python_type))


def json_text(value: object, what: str) -> str:
    """Of JSON that is given as text, as a file's bytes or as plain data."""
    try:
        return _checked(value, what) if isinstance(value, str | bytes) else _dumped(value, what)
    except RecursionError:
        raise GuideTooLarge(f"{what} is nested too deeply") from None


def with_documents(text: str, documents: Mapping[str, Any]) -> str:
    """Joins texts, since parsing them would round their numbers."""
    if not isinstance(documents, Mapping) or not all(isinstance(uri, str) for uri in documents):
        raise GuideError("`documents` must map URIs to schemas")
    schema = json.loads(text, parse_int=str)
    if not (isinstance(schema, dict) and schema and documents):
        return text
    if DOCUMENTS in schema:
        raise GuideError(f"the schema has `{DOCUMENTS}` already; give `documents` in one place")
    listed = ",".join(f"{json.dumps(uri)}:{json_text(one, f'the document {uri!r}')}" for uri, one in documents.items())
    return f'{text.rstrip()[:-1]},"{DOCUMENTS}":{{{listed}}}}}'


def _checked(source: str | bytes, what: str = "the schema") -> str:
    try:
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        text = text.removeprefix("\ufeff")
        text.encode()
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise GuideError(f"{what} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except UnicodeError as error:
        raise GuideError(f"{what} is not UTF-8, UTF-16 or UTF-32 text: {error}") from None
    return text


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds {value!r}, a {type(value).__name__}")
    return dict(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_as_dict)


def _dumped(schema: object, what: str = "the schema") -> str:
    try:
        return _ENCODER.encode(schema)
    except (TypeError, ValueError) as error:
        raise GuideError(f"{what} is not JSON: {error}") from None


def renamed_fields(text: str, names: Sequence[str], at: str) -> Any:
    """`at` starts from the schema, or from the envelope around it. The envelope is kept."""
    document, given = json.loads(text, parse_float=exact_float), at.removeprefix("#")
    schema, envelope = unwrapped(document)
    inner = given.removeprefix(envelope) if f"{given}/".startswith(f"{envelope}/") else given
    target, at = _at(schema, inner, envelope), envelope + inner
    if not isinstance(target, dict) or not isinstance(target.get("properties"), dict):
        hint = f"; pass at={target['$ref']!r}" if isinstance(target, dict) and "$ref" in target else ""
        raise GuideError(f"there are no `properties` to rename here{hint}", at)
    properties = target["properties"]
    if len(names) > len(properties):
        raise GuideError(f"there are {len(names)} names for {len(properties)} properties", at)
    if len(set(names)) < len(names):
        raise GuideError(f"the name {max(names, key=names.count)!r} is given twice", at)
    for keyword in (*_NAME_THE_FIELDS, "dependentSchemas"):
        if keyword in target:
            raise GuideError(f"with_fields cannot rename the properties that `{keyword}` may name", at)
    own_name = str(schema.get("$id", schema.get("id", ""))).rstrip("#").rpartition("/")[2]
    if own_name and f"{own_name}#{inner}/properties/" in text:
        raise GuideError("with_fields cannot rename properties that a reference names by the schema's URI", at)
    new_name = dict(zip(properties, names, strict=False))
    if _repoint(schema, f"#{inner}/properties/", f"#{inner}/{_BEFORE_RENAMING}/"):
        target[_BEFORE_RENAMING] = properties
    target["properties"] = {new: properties[old] for old, new in new_name.items()}
    if isinstance(target.get("required"), list):
        kept = [name for name in target["required"] if name in new_name or name not in properties]
        target["required"] = list(dict.fromkeys(new_name.get(name, name) for name in kept))
    return document


def _at(schema: Any, pointer: str, envelope: str) -> Any:
    if pointer and not pointer.startswith("/"):
        raise GuideError(f'at must be a JSON Pointer, such as "/items", not {pointer!r}')
    try:
        for step in pointer.split("/")[1:]:
            schema = schema[int(step) if isinstance(schema, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise GuideError("the schema has nothing here", envelope + pointer) from None
    return schema


def _repoint(value: Any, old: str, new: str) -> bool:
    """Moves the references that start with `old`, and says whether there were any."""
    children = [one for key, one in value.items() if key != DOCUMENTS] if isinstance(value, dict) else value
    moved = [_repoint(child, old, new) for child in children if isinstance(child, dict | list)]
    if isinstance(value, dict) and isinstance(value.get("$ref"), str) and unquote(value["$ref"]).startswith(old):
        value["$ref"] = new + unquote(value["$ref"]).removeprefix(old).replace("%", "%25")
        return True
    return any(moved)
