"""The manual's Python examples run, each page in one namespace, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from gen_client import MaskClient

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


# Those of server.md need a server, and run among its tests.
@pytest.mark.parametrize("name", [name for name in PAGES if examples(name) and name != "server.md"])
def test_examples_run(name, smol_model, smol_tokenizer, service_target):
    with MaskClient(smol_tokenizer) as client:
        namespace = {"__name__": "__main__", "model": smol_model, "tokenizer": smol_tokenizer, "client": client}
        for example in examples(name):
            exec(compile(example.replace("masks:50051", service_target), name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
