"""Runs the tests at both ends of what pyproject.toml promises.

usage: check_floors.py oldest|newest [PYTEST_ARGUMENT...]

`oldest` has the oldest Python and the oldest version of every dependency, build tools included. `newest` has the newest
Python of conda-forge and the newest dependencies. Python and torch come from conda-forge, whose CPU build of torch is a
small download. A new Python has no torch for some months, and until then the tests that need one are skipped.

The environments are kept in build/floors, and brought up to date on each run.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CONDA_FORGE = ("--override-channels", "--channel", "conda-forge")
# What requirements-dev.txt has for other jobs than testing, or only for the torch that it pins.
NOT_FOR_TESTS = ("torch", "triton", "grpcio-tools", "mypy", "types-", "ruff", "clang-format", "auditwheel", "cibuild")


def declared() -> dict[str, SpecifierSet]:
    project = PYPROJECT["project"]
    groups = [
        PYPROJECT["build-system"]["requires"],
        project["dependencies"],
        *project["optional-dependencies"].values(),
    ]
    requirements = [Requirement(line) for group in groups for line in group]
    versions = {item.name: item.specifier for item in requirements if item.name != project["name"]}
    return versions | {"python": SpecifierSet(project["requires-python"])}


def floor(name: str, versions: SpecifierSet) -> str:
    for clause in versions:
        if clause.operator == ">=":
            return clause.version
    sys.exit(f"pyproject.toml gives {name} no floor: write {name}>=VERSION")


def test_tools() -> list[Requirement]:
    lines = [line for line in (ROOT / "requirements-dev.txt").read_text().splitlines() if line and line[0] != "#"]
    return [Requirement(line) for line in lines if not line.startswith(NOT_FOR_TESTS)]


def unpinned(requirement: Requirement) -> str:
    requirement.specifier = SpecifierSet()
    return str(requirement)


def on_conda_forge(spec: str) -> list[dict[str, str]]:
    found = subprocess.run(["micromamba", "search", *CONDA_FORGE, "--json", spec], capture_output=True, check=True)
    return json.loads(found.stdout)["result"]["pkgs"]


def oldest(versions: dict[str, SpecifierSet]) -> tuple[list[str], list[str]]:
    """What to ask of conda-forge, and of pip."""
    floors = {name: floor(name, allowed) for name, allowed in versions.items()}
    conda = [f"python={floors.pop('python')}", f"pytorch[version='=={floors.pop('torch')}',build='cpu*']"]
    return conda, [f"{name}=={version}" for name, version in floors.items()] + list(map(str, test_tools()))


def newest(versions: dict[str, SpecifierSet]) -> tuple[list[str], list[str]]:
    releases = [Version(package["version"]) for package in on_conda_forge(f"python{versions.pop('python')}")]
    major, minor, *_ = max(release for release in releases if not release.is_prerelease).release
    conda = [f"python[version='{major}.{minor}.*',build='*_cp{major}{minor}']"]  # Not the free-threaded build.
    torch = f"pytorch[version='{versions.pop('torch')}',build='cpu*_py{major}{minor}_*']"
    if on_conda_forge(torch):
        conda.append(torch)
    else:
        print(
            f"conda-forge has no torch for Python {major}.{minor}, so the tests that need it are skipped.", flush=True
        )
    # A pinned release may have no wheel for this Python.
    return conda, [f"{name}{allowed}" for name, allowed in versions.items()] + list(map(unpinned, test_tools()))


def main(end: str, *pytest_arguments: str) -> None:
    if not shutil.which("micromamba"):
        sys.exit("This check needs micromamba, which fetches Python and torch from conda-forge.")
    conda, wanted = {"oldest": oldest, "newest": newest}[end](declared())
    prefix = ROOT / "build" / "floors" / end
    environment = os.environ | {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONNOUSERSITE": "1"}

    def run(*command: str | Path) -> None:
        if status := subprocess.run(command, cwd=ROOT, env=environment).returncode:
            sys.exit(status)

    record = prefix / "conda-request.json"
    if not record.exists() or json.loads(record.read_text()) != conda:
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "--yes", *CONDA_FORGE, "--prefix", prefix, "pip", *conda)
        record.write_text(json.dumps(conda))
    python = prefix / "bin" / "python"
    install = (python, "-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore")
    run(*install, "--upgrade", "--prefer-binary", *wanted)
    # The native modules go into the environment, and the checkout keeps its own.
    run(*install, "--no-deps", "--no-build-isolation", f"--config-settings=build-dir={prefix / 'cmake'}", "-e", ".")
    has_torch = any(spec.startswith("pytorch") for spec in conda)
    run(python, "-m", "pytest", *(() if has_torch else ("-p", "support.without_torch")), *pytest_arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
