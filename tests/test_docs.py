"""The manual's examples run and print what it says, each page in one namespace, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gen_client

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"^\$ maskwire (?P<arguments>(?:check|generate) .*)\n(?P<output>(?:(?!\$ |```).*\n)*)", re.MULTILINE
)
DECIMAL = re.compile(r"(\d+\.\d+)")


def assert_prints(printed, documented):
    """A probability may round the other way on another processor."""
    printed, documented = (DECIMAL.split(text.strip()) for text in (printed, documented))
    assert printed[::2] == documented[::2]
    assert list(map(float, printed[1::2])) == pytest.approx(list(map(float, documented[1::2])), abs=0.02)


def run_command(arguments):
    command = [Path(sys.executable).with_name("maskwire"), *shlex.split(arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


# Those of server.md need a server, and run among its tests.
@pytest.mark.parametrize("name", [name for name in PAGES if EXAMPLE.search(PAGES[name]) and name != "docs/server.md"])
def test_examples_print_what_the_page_says(name, service_target, capsys):
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(PAGES[name]):
        code = re.sub(r"(masks|127\.0\.0\.1):50051", service_target, example["code"])
        exec(compile(code, name, "exec"), namespace)
        printed = capsys.readouterr().out
        if example["output"] is not None:
            assert_prints(printed, example["output"])


@pytest.mark.parametrize(
    "command", [pytest.param(command, id=name) for name, text in PAGES.items() for command in COMMAND.finditer(text)]
)
def test_commands_print_what_the_page_says(command):
    if command["arguments"].startswith("generate"):
        pytest.importorskip("torch")
    assert_prints(run_command(command["arguments"]), command["output"])


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    """As files. `make docs` checks the site's."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name], flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_api_reference_has_every_public_name():
    listed = re.findall(
        r"^\.\. auto\w+:: (\w+)(?:\(\))?$", (ROOT / "docs/api.rst").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(gen_client.__all__)
