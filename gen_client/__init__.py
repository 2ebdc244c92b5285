"""Make a language model's output follow a regex, a JSON Schema or a grammar."""

import lazy_loader

from maskwire_proto import errors as _errors

# __init__.pyi lists the names. Each is imported on first use, so that a program pays for torch, transformers and gRPC
# only if it needs them.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The errors belong to the protocol, because the service raises the same ones.
globals().update({name: getattr(_errors, name) for name in _errors.__all__})
__all__ += _errors.__all__


def __dir__() -> list[str]:
    return __all__
