"""In place of SGLang's kernels, which it imports even where its torch-native path calls none of them."""

import importlib.machinery
import sys
from unittest.mock import MagicMock

__path__ = []


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    if name in ("scalar_types", "ScalarType"):  # These are used as their importers load.
        return MagicMock() if name == "scalar_types" else MagicMock

    def missing(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return missing


class Submodules:
    def find_spec(self, name, path=None, target=None):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.startswith("sgl_kernel.") else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(Submodules())
