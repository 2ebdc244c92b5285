"""The rules that keep the source easy to find one's way in."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import grimp

import gen_client

ROOT = Path(__file__).parents[1]
PRODUCT = ("gen_client", "mask_service", "proto")
PACKAGES = ("gen_client", "mask_service", "maskwire_proto", "harness", "loadtests", "benchmarks")
FOLDERS = (*PRODUCT, "native", "harness", "loadtests", "benchmarks")
MOST_MODULES = 18


def sources(folders, *suffixes):
    found = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    assert found
    return found


def assert_no_circle(edges):
    assert edges
    sorter = graphlib.TopologicalSorter()
    for user, used in edges:
        sorter.add(user, used)
    sorter.prepare()  # Raises CycleError, which lists the circle.


def imports():
    """Those in functions and under TYPE_CHECKING too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    return {(user, used) for user in graph.modules for used in graph.find_modules_directly_imported_by(user)}


def test_no_modules_import_each_other():
    # A native module counts as its package, so a package's own import of one looks like a circle.
    assert_no_circle({(user, used) for user, used in imports() if user != used})


def test_no_packages_import_each_other():
    edges = {(user.split(".")[0], used.split(".")[0]) for user, used in imports()}
    assert_no_circle({(user, used) for user, used in edges if user != used})


def test_only_the_embedded_transport_imports_the_service():
    users = {user for user, used in imports() if user.startswith("gen_client") and used.startswith("mask_service")}
    assert users == {"gen_client.embedded"}


def test_no_native_files_include_each_other():
    assert_no_circle(
        {
            (path, ROOT / included)
            for path in sources(FOLDERS, ".h", ".cpp")
            for included in re.findall(r'^#include "(.+?)"', path.read_text(), re.MULTILINE)
        }
    )


def test_no_folder_is_crowded():
    """A header and its .cpp file are one module."""
    modules = {path.with_suffix("") for path in sources(FOLDERS, ".py", ".h", ".cpp") if path.stem != "__init__"}
    counts = Counter(module.parent for module in modules)
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES} == {}


def test_the_examples_import_only_public_names():
    imported = {
        f"{node.module}.{alias.name}"
        for path in sources(["examples"], ".py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGES)
        for alias in node.names
    }
    assert imported
    assert imported <= {f"gen_client.{name}" for name in gen_client.__all__} | {"mask_service.limits.Limits"}
