"""Compares rendered turns, and splits no word, nor a marker such as `</tool_call>`, which may be one special token."""

import itertools
import re

MARKER = re.compile(r"<[^<>\s\ue000-\ue00f]+>|\[/?[A-Z][A-Z_]+\]")
"""The private characters that it excludes stand for the parts of a call that vary."""
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


def _shared(texts: tuple[str, ...], step: int) -> str:
    columns = zip(*(_ATOM.findall(text)[::step] for text in texts), strict=False)
    return "".join([atoms[0] for atoms in itertools.takewhile(lambda atoms: len(set(atoms)) == 1, columns)][::step])


def common_start(*texts: str) -> str:
    return _shared(texts, 1)


def common_end(*texts: str) -> str:
    return _shared(texts, -1)
