"""What `--schema` and `--type` name."""

import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from gen_client.guides.schema_text import schema_text
from maskwire_proto.envelopes import exact_float, unwrapped
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import ASSERTIONS

_MOST_YAML_VALUES = 1_000_000
"""Aliases let a small file stand for billions."""
_FILE_ID = "https://maskwire.invalid/file"


def named_type(name: str) -> Any:
    """As with `python -m`, the module may be in the working directory."""
    module, _, attribute = name.rpartition(":")
    if not (module and attribute):
        raise ValueError(f"--type takes module:Class, not {name!r}")
    folder, module = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from error


def named_schema(name: str) -> Any:
    """The schema in FILE or at FILE#/pointer, for `Json`."""
    file, pointer = name.rsplit("#", 1) if "#" in name and not os.path.exists(name) else (name, "")
    data = Path(file).read_bytes()
    is_yaml = file.lower().endswith((".yaml", ".yml"))
    if not (is_yaml or pointer):
        return data
    try:
        document = _yaml(data) if is_yaml else json.loads(schema_text(data)[0], parse_float=exact_float)
        return _selected(document, pointer) if pointer else json.dumps(document)
    except RecursionError:
        raise GuideTooLarge("the schema is nested too deeply") from None


def named_tools(file: str) -> Any:
    """The definitions in a file, for `Tools`."""
    data = Path(file).read_bytes()
    try:
        return _yaml(data) if file.lower().endswith((".yaml", ".yml")) else json.loads(data, parse_float=exact_float)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GuideError(f"{file} is not JSON: {error}") from None


class _JsonValues(SafeConstructor):
    """JSON has no dates, so 2025-01-31 stays a string."""


_JsonValues.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_JsonValues.add_constructor("tag:yaml.org,2002:value", SafeConstructor.construct_yaml_str)
_JsonValues.add_constructor("tag:yaml.org,2002:float", lambda _, node: exact_float(node.value))


def _yaml(data: bytes) -> Any:
    """By YAML 1.2, in which `no` and `12:30` are strings."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _JsonValues
    try:
        document = reader.load(data)
        if any(count == _MOST_YAML_VALUES for count, _ in enumerate(_values(document))):
            raise GuideTooLarge(f"the YAML stands for more than {_MOST_YAML_VALUES:,} values")
        if not isinstance(document, dict | list | bool):
            raise GuideError(f"the YAML holds no schema, only {document!r:.60}")
        # Keys such as 200 become strings.
        return json.loads(json.dumps(document))
    except GuideError:
        raise
    except (YAMLError, TypeError, ValueError) as error:
        raise GuideError(f"the schema is not YAML that JSON can hold: {error}") from None


def _values(document: Any) -> Iterator[Any]:
    waiting = [document]
    while waiting:
        yield (value := waiting.pop())
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _at(document: Any, reference: str) -> Any:
    """None if there is nothing."""
    try:
        return Resource.opaque(document).pointer(reference[1:], Registry().resolver()).contents
    except (Unresolvable, TypeError, ValueError):
        return None


def _selected(document: Any, pointer: str) -> Any:
    reference = "#" + quote(unquote(pointer), safe="/~$")
    part = _at(document, reference) if pointer.startswith("/") else None
    if not isinstance(part, dict | bool):
        raise GuideError("the file has no schema here", pointer)
    schema = unwrapped(part)[0]
    # A map of schemas, read as one, would allow any JSON.
    is_open = isinstance(schema, dict) and not schema.keys() & ASSERTIONS
    if is_open and (inner := [key for key, value in schema.items() if isinstance(value, dict) and value]):
        raise GuideError(f"this is not a schema; choose what is under one of {inner[:8]}", pointer)
    root = document if isinstance(document, dict) else {}
    dialect = {"$schema": root["$schema"]} if "$schema" in root else {}
    references = [
        target
        for value in _values(part)
        if isinstance(value, dict)
        for key in ("$ref", "$dynamicRef", "$recursiveRef")
        if isinstance(target := value.get(key), str)
    ]
    # A tool's parameters, say, are a document of their own, from which their references start.
    if all(each.startswith("#/") and _at(document, each) is None for each in references):
        return dialect | part if isinstance(part, dict) and schema is part else part
    if not root.keys() & ASSERTIONS:
        return root | {"$ref": reference}
    # The file's own keywords must not apply, and "#" must still mean the file.
    key = "id" if "draft-04" in str(root.get("$schema")) else "$id"
    name = str(root.get(key, "")).removesuffix("#") or _FILE_ID
    if "$ref" in root:  # Older drafts ignore an id beside it.
        root["allOf"] = [*root.get("allOf", ()), {"$ref": root.pop("$ref")}]
    return dialect | {"$ref": name + reference, "definitions": {"file": root | {key: name}}}
