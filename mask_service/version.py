"""What must agree between two replicas for them to share programs, indices and states."""

import hashlib
from importlib.metadata import version

from mask_service._engine import FORMAT_VERSION

VERSION = f"{version('maskwire')}+{FORMAT_VERSION}"


def state_tag() -> bytes:
    """The first two bytes of every state. Should two versions share a tag, their guide ids still differ."""
    return hashlib.sha256(VERSION.encode()).digest()[:2]


def guide_id(program: bytes) -> bytes:
    return hashlib.sha256(VERSION.encode() + b"\0" + program).digest()[:16]
