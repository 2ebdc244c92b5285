"""Make a language model's output follow a regex or a JSON Schema."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gen_client.client import CompiledGuide as CompiledGuide
    from gen_client.client import MaskClient as MaskClient

# Each name is imported on first use, so that a program pays for torch, transformers and gRPC only if it needs them.
_EXPORTS = {
    "gen_client.client": ["CompiledGuide", "MaskClient"],
    "gen_client.guides": [
        *("AnyOf", "Choice", "Concat", "Fsm", "Guide", "Json", "Regex", "Repeat", "Tag", "Tagged", "Text"),
    ],
    "gen_client.matcher": ["Batch", "Matcher"],
    "gen_client.vocabulary": ["Vocabulary", "vocabulary_of"],
    "maskwire_proto.errors": [
        *("GuideError", "GuideTooLarge", "InvalidOutput", "MaskError"),
        *("ServiceUnavailable", "TokenRejected", "VocabularyError"),
    ],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
    return value
