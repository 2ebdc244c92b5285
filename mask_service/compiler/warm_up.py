"""Builds what most guides share, so that no request is the one to pay for it."""

import functools
import json

from mask_service.compiler.guides import compile_guide
from mask_service.limits import Limits
from maskwire_proto.v1 import guide_pb2

_STRINGS = [{"type": "string", "format": name} for name in ("date", "date-time", "time", "email", "uri", "uuid")]
_SCHEMA = {"anyOf": [{"type": "object", "properties": {"a": {}}}, {"type": "number", "minimum": 0}]}


@functools.cache
def warm_up() -> None:
    """It takes some tens of milliseconds, mostly to read Unicode's classes and cases from `re`."""
    guides = [guide_pb2.Guide(regex=r"(?i)a\w{1,40}\W\d\D\s\S")]
    guides += [guide_pb2.Guide(json=guide_pb2.Json(schema=json.dumps(schema))) for schema in (_SCHEMA, *_STRINGS)]
    for guide in guides:
        compile_guide(guide, Limits())
