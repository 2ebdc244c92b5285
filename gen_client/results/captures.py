"""The matches of a grammar's captured rules, from a reading."""

from gen_client.results.parts import ParseNode
from maskwire_proto import captures


def capture_ranges(match: ParseNode) -> dict[str, list[tuple[int, int]]]:
    """The characters of each match that has ended, by name, in order of their starts and the outer ones first."""
    found: list[tuple[str, int, int]] = []
    gaps: dict[int, int] = {}
    pending = [(match, 0)]
    while pending:
        inner, shared_start = pending.pop()
        kind, name = str(inner.label)[0], str(inner.label)[1:]
        if kind == captures.IGNORED:
            gaps[inner.start] = inner.end
        elif kind in (captures.WHOLE, captures.END) and not inner.is_open:
            found.append((name, inner.start if kind == captures.WHOLE else shared_start, inner.end))
        pending += ((child, inner.start if kind == captures.START else shared_start) for child in inner.children)
    ranges: dict[str, list[tuple[int, int]]] = {}
    for name, start, end in sorted(found, key=lambda one: (one[1], -one[2])):
        ranges.setdefault(name, []).append((min(gaps.get(start, start), end), end))
    return ranges
