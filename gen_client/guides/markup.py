"""Compares rendered turns, and splits no word, nor a marker such as `</tool_call>`, which may be one special token."""

import itertools
import re

MARKER = re.compile(r"\]<\]\w+\[>\[|<[^<>\s\ue000-\ue00f]+>|\[/?[A-Z][A-Z_]+\]")
"""The first shape is MiniMax's. The private characters that it excludes stand for the parts of a call that vary."""
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


def _shared(texts: tuple[str, ...], step: int) -> str:
    columns = zip(*(_ATOM.findall(text)[::step] for text in texts), strict=False)
    return "".join([atoms[0] for atoms in itertools.takewhile(lambda atoms: len(set(atoms)) == 1, columns)][::step])


def common_start(*texts: str) -> str:
    return _shared(texts, 1)


def common_end(*texts: str) -> str:
    return _shared(texts, -1)


def before_partial(text: str, *markers: str) -> str:
    """The text without its longest ending that is one of the markers, or the start of one."""
    first = max(len(text) - max(map(len, markers), default=0), 0)
    starts = (at for at in range(first, len(text)) if any(marker.startswith(text[at:]) for marker in markers))
    return text[: next(starts, None)]


def without_closer(text: str, closer: str) -> str:
    """The text without the closer that ends it. The closer may be cut short anywhere after its first marker."""
    kept = before_partial(text, closer)
    return kept if text[len(kept) :] == closer or MARKER.search(text, len(kept)) else text


def closer_spellings(closer: str) -> list[str]:
    """The ways in which a turn may end. Its last marker may be a stop token, which is allowed only where EOS is."""
    markers = list(MARKER.finditer(closer))
    ends = [closer, closer.rstrip(), closer[: markers[-1].start() if markers else 0]]
    return list(dict.fromkeys([*ends, *map(str.lstrip, ends), ""]))
