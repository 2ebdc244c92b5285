"""A pytest plugin that loads the native modules from the folder MASKWIRE_NATIVE_DIR, and not from the source tree."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

FOLDER = Path(os.environ["MASKWIRE_NATIVE_DIR"]).resolve()
MODULES = {".".join((*path.parent.relative_to(FOLDER).parts, path.name.split(".")[0])) for path in FOLDER.rglob("*.so")}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [str(FOLDER.joinpath(*name.split(".")[:-1]))]) if name in MODULES else None


if not MODULES or MODULES & sys.modules.keys():
    raise ImportError(f"{FOLDER} holds no native modules, or others are loaded already")
sys.meta_path.insert(0, Finder)
