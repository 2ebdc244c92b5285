"""Schemas or grammars with valid and invalid texts, from a folder or a JSON Lines file."""

import json
import lzma
import warnings
from pathlib import Path
from typing import NamedTuple

from gen_client import Grammar, GuideWarning

OWN_GRAMMARS = Path(__file__).parents[1] / "benchmarks/grammars"


class CorpusEntry(NamedTuple):
    name: str
    schema: object
    """Or a Grammar."""
    accept: list[str]
    reject: list[str]


def add_arguments(parser, every=1):
    parser.add_argument(
        "corpus",
        type=Path,
        help='MaskBench\'s data folder, or .jsonl(.xz) of {"name", "guide": {"json_schema"}, "accept", "reject"}',
    )
    parser.add_argument("--every", type=int, default=every, help="take every Nth schema")
    parser.add_argument("--tokenizer", default="tekken")


def own_grammars(folder=OWN_GRAMMARS):
    """Model-written, with their texts."""
    return [
        CorpusEntry(name, Grammar((folder / name).read_text(encoding="utf-8"), syntax=name.rpartition(".")[2]), **texts)
        for name, texts in json.loads((folder / "texts.json").read_bytes()).items()
    ]


def read(path, every=1):
    warnings.simplefilter("ignore", GuideWarning)  # A corpus has hundreds of properties that nothing satisfies.
    if (path / "texts.json").exists():
        return own_grammars(path)[::every]
    if path.is_dir():
        return [_from_maskbench(file) for file in sorted(path.glob("*.json"))[::every]]
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as file:
        entries = map(json.loads, [line for line in file if line.strip()][::every])
    return [
        CorpusEntry(entry["name"], entry["guide"]["json_schema"], entry["accept"], entry["reject"])
        for entry in entries
        if set(entry["guide"]) == {"json_schema"}
    ]


def _from_maskbench(file):
    entry = json.loads(file.read_bytes())
    texts = [(test["valid"], json.dumps(test["data"], ensure_ascii=False)) for test in entry.get("tests", [])]
    return CorpusEntry(
        file.stem, entry["schema"], [t for valid, t in texts if valid], [t for valid, t in texts if not valid]
    )
