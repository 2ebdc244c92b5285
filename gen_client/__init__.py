"""Make a language model's output follow a regex or a JSON Schema."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, so that a program pays for torch, transformers and gRPC
# only if it needs them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
