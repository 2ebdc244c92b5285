"""Which part of a guide wrote which characters of a sequence, as the engine reads it."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field

from gen_client.guides.base import Guide, message_of
from gen_client.tokens.text import TokenText
from gen_client.tools.guide import Tools

Part = Guide | str


@dataclass(slots=True)
class ParseNode:
    """`part` wrote the characters from `start` to `end`."""

    part: Part
    label: int | str
    """The part's place in the `inner()` of the one around it."""
    start: int
    end: int
    is_open: bool = False
    """The text was cut before the part was certainly over."""
    children: list["ParseNode"] = field(default_factory=list)

    def walk(self) -> Iterator["ParseNode"]:
        yield self
        for child in self.children:
            yield from child.walk()


class PartReader:
    """Reads each token of a growing sequence once. The engine runs in this process, whichever made the masks."""

    def __init__(self, guide: Part, prefix: str = "") -> None:
        from gen_client.embedded import sequence_reader

        self._guide = guide
        self._prefix = prefix.encode()
        self._reader, self._labels = sequence_reader(message_of(guide).SerializeToString())
        self._spots = [self._reader.after_text(0, self._prefix)]
        """Before the first token, and after each."""

    def rewind(self, count: int) -> None:
        del self._spots[count + 1 :]

    def fork(self) -> "PartReader":
        other = object.__new__(PartReader)
        vars(other).update(vars(self), _spots=self._spots.copy())
        return other

    def can_end(self, tokens: TokenText, size: int) -> bool:
        """The first `size` bytes satisfy the guide, or stand between the parts of an endless Repeat."""
        return self._reader.can_end(self._spot(tokens, size))

    def read(self, tokens: TokenText, size: int, *, is_cut: bool) -> ParseNode | None:
        """The preferred reading of the prefix and the first `size` bytes. With `is_cut`, more might have followed."""
        found = self._reader.matches(self._spot(tokens, size), is_cut)
        if found is None:
            return None
        data = self._prefix + tokens.data[:size]
        chars = _characters_before(data, {len(data), *(at or 0 for _, start, end, _ in found for at in (start, end))})
        top = ParseNode("", 0, 0, 0)
        owners: list[ParseNode] = []
        for node, start, end, parent in found:
            owner = top if parent is None else owners[parent]
            if (label := self._labels[node]) is not None:
                part = self._guide if owner is top else _inner(owner.part, label)
                extent = chars[start], chars[len(data) if end is None else end], is_cut and end is None
                owner.children.append(owner := ParseNode(part, label, *extent))
                # Tools sends its expansion's message as its own.
                if isinstance(part, Tools):
                    owner.children.append(owner := ParseNode(part.expansion, 0, *extent))
            owners.append(owner)
        return top.children[0]

    def _spot(self, tokens: TokenText, size: int) -> int:
        whole = tokens.token_at_byte(size)
        for index in range(len(self._spots) - 1, whole):
            self._spots.append(self._after(self._spots[-1], tokens, index, tokens.bytes_before(index + 1)))
        if tokens.bytes_before(whole) == size:
            return self._spots[whole]
        return self._after(self._spots[whole], tokens, whole, size)

    def _after(self, spot: int, tokens: TokenText, index: int, end: int) -> int:
        piece = bytes(tokens.data[tokens.bytes_before(index) : end])
        return self._reader.after_token(spot, piece, tokens.is_special(index), tokens.token_ids[index])


def _inner(part: Part, label: int | str) -> Part:
    """A match with a name, and not a number, lies within its guide itself."""
    return part.inner()[label] if isinstance(part, Guide) and isinstance(label, int) else part


def _characters_before(data: bytes, offsets: set[int]) -> dict[int, int]:
    """Counts only whole characters."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    counts, last = {0: 0}, 0
    for offset in sorted(offsets):
        counts[offset], last = counts[last] + len(decoder.decode(data[last:offset])), offset
    return counts


def empty_match(part: Part, label: int, at: int) -> ParseNode:
    """The engine repeats only what matches some text, so inside a Repeat a part that matched none can go unreported."""
    match = PartReader(part).read(TokenText.empty(), 0, is_cut=False)
    assert match is not None
    for inner in match.walk():
        inner.start = inner.end = at
    match.label = label
    return match
