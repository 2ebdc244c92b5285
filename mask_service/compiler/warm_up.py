"""Builds what most guides share, so that no request is the one to pay for it."""

import contextlib
import functools
import json

from mask_service import _engine
from mask_service.automata import FORMAT_NAMES
from mask_service.compiler.guides import compile_guide
from mask_service.limits import Limits
from maskwire_proto.errors import MaskError
from maskwire_proto.v1 import guide_pb2

_FORMATTED = {
    "date": "2020-01-01",
    "date-time": "2020-01-01T00:00:00Z",
    "email": "ab@cd.ef",
    "hostname": "ab.cd",
    "uri": "ab://cd/e?f",
    "uuid": "00000000-0000-0000-0000-000000000000",
}
_PLAIN = {"string": "a", "integer": -10, "number": 10.5, "array": [[], "a", 1, {"a": {}}], "object": {"a": "b", "c": 1}}
_SCHEMA = {
    "properties": {name: {"type": name} for name in _PLAIN}
    | {name: {"type": "string", "format": name} for name in _FORMATTED},
    "anyOf": [{"type": "object"}, {"type": "number", "minimum": 0}],
}


def _program(schema: object) -> bytes:
    return compile_guide(guide_pb2.Guide(json=guide_pb2.Json(schema=json.dumps(schema), any_order=True)), Limits())


@functools.cache
def warm_up() -> bytes:
    """It takes some tens of milliseconds, to read Unicode's classes and build the formats. Returns a usual program."""
    compile_guide(guide_pb2.Guide(regex=r"(?i)a\w{1,40}\W\d\D\s\S"), Limits())
    for name in sorted(FORMAT_NAMES):
        _program({"type": "string", "format": name})
    return _program(_SCHEMA)


def warm_up_indices(engine: _engine.Engine) -> None:
    """Those of JSON's punctuation, its numbers and the usual formats. It takes a few milliseconds."""
    with contextlib.suppress(MaskError):  # The vocabulary or the limits may not allow it.
        guide = engine.bind(warm_up())
        for text in (json.dumps(_PLAIN | _FORMATTED), json.dumps(_PLAIN, indent=2)):
            for end in range(len(text)):
                _engine.Matcher(guide, text[:end].encode(), None).allows_any(b"")
