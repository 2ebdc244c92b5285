"""The graph of nodes that the engine runs, and its encoding.

A program is little-endian uint32 words: the format version, the number of nodes, and the nodes, children first and
the root last. A node is its kind, its payload (a length in bytes, then the bytes), and its children (a count, then
indices). A child that comes later than its parent closes a recursion, which must read a byte on its way
round. Above its lowest byte, a kind holds a barrier's number. Each builder below gives its payload's layout.
Any words after the nodes are the ids of stop tokens, on which a token budget must not plan.
"""

import functools
import json
import re
import struct
from array import array
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from mask_service._engine import dead_nodes, encode_nodes, nodes_in_order
from mask_service.automata import Counted
from mask_service.automata.budget import spend
from maskwire_proto.errors import GuideTooLarge

LEXEME, WORDS, SEQUENCE, CHOICE, REPEAT, OBJECT, FOREVER, JUNCTION, TOKENS = range(9)
OPTIONAL, REQUIRED, IN_FORMULA, CLASS_OF = range(4)
MAX_MARKS = 8
UNBOUNDED = 0xFFFFFFFF
LARGEST_MINIMUM = 2**31 - 1
_BARE, _JSON, _TERSE_JSON, _JSON_PART = range(4)
_LITERAL, _OPENS_QUOTE, TAKES_SPECIAL, TAKES_EOS = 1, 2, 4, 8
_NODE_BYTES = 200
_END = b"\xff"
_WARNING = b"\xfewarning: "
_HEAD = struct.Struct("<2I")
_LEXEME_HEAD = struct.Struct("<5I")


def _pack(numbers: Sequence[int]) -> bytes:
    return array("I", numbers).tobytes()


def _bounds(least: int, most: int | None) -> tuple[int, int]:
    if least > LARGEST_MINIMUM:
        raise GuideTooLarge(f"a count asks for {least} characters or items, and the limit is {LARGEST_MINIMUM}")
    return least, _bound(most)


def _bound(most: int | None) -> int:
    """No output is long enough to reach a bound that does not fit."""
    return UNBOUNDED if most is None else min(most, UNBOUNDED)


class Node:
    """Immutable once built. A recursion first makes an empty node, and later has it `become` the real one."""

    __slots__ = ("children", "head", "kind")

    def __init__(
        self, kind: int = CHOICE, payload: bytes = b"", children: Sequence["Node"] = (), barrier: int = 0
    ) -> None:
        spend(0.2 + len(children) / 32 + len(payload) / 256)
        self.kind = kind
        self.head = _HEAD.pack(kind | barrier << 8, len(payload)) + payload
        self.children = children

    def become(self, other: "Node") -> None:
        self.kind, self.head, self.children = other.kind, other.head, other.children


DEAD = Node()
NEVER_ENDS = Node(FOREVER)


def lexeme(
    language: Counted,
    *,
    is_literal: bool = False,
    token_limit: int | None = None,
    quotes: int = 0,
    is_terse: bool = False,
) -> Node:
    """Flags, least and most characters, most tokens, the spelling, the automaton.

    With `quotes`, the language is of a JSON string's decoded value. 1 takes the closing quote, and 2 takes both.
    The spelling is 0 for bare text, 1 for a JSON string, 2 for a terse one, with no needless escape by number, and 3
    for a part of a terse one, with no quote at all.
    """
    automaton, least, most = language
    if language.is_empty:
        return DEAD
    flags = _LITERAL * is_literal | _OPENS_QUOTE * (quotes == 2)
    spelling = _BARE if not quotes else _TERSE_JSON if is_terse else _JSON
    return Node(LEXEME, _pack((flags, *_bounds(least, most), _bound(token_limit), spelling)) + automaton.to_bytes())


def words(texts: Iterable[bytes]) -> Node:
    """A count, then the texts in ascending order, each ended by the byte 0xFF."""
    ordered = sorted(set(texts))
    spend(len(ordered) / 16)
    return Node(WORDS, _pack((len(ordered),)) + _END.join(ordered) + _END) if ordered else DEAD


EMPTY_TEXT = words([b""])


def sequence(parts: Sequence[Node]) -> Node:
    parts = [part for part in parts if part is not EMPTY_TEXT] or [EMPTY_TEXT]
    return parts[0] if len(parts) == 1 else Node(SEQUENCE, children=parts)


def choice(options: Iterable[Node]) -> Node:
    """The engine takes no choice directly inside a choice, so no option may be waiting to `become` a node."""
    flat = list(dict.fromkeys(node for one in options for node in (one.children if one.kind == CHOICE else (one,))))
    return DEAD if not flat else flat[0] if len(flat) == 1 else Node(CHOICE, children=flat)


def respelled(root: Node, flags: int = 0, spelling: int = _BARE) -> Node:
    """A copy of a node that has no recursion, in which each lexeme has these flags too, and this spelling.

    With TAKES_SPECIAL, a special token may lie inside a lexeme, as it always may in a literal. With TAKES_EOS, so may
    an EOS token, where its text completes the guide.
    """

    @functools.cache
    def copy(node: Node) -> Node:
        payload = node.head[_HEAD.size :]
        if node.kind == LEXEME:
            own, *bounds, _ = _LEXEME_HEAD.unpack_from(payload)
            return Node(LEXEME, _pack((own | flags, *bounds, spelling)) + payload[_LEXEME_HEAD.size :])
        if node.kind == WORDS and spelling != _BARE and node is not EMPTY_TEXT:
            raise GuideTooLarge("the pattern lists too many words for one automaton; write them as an `enum`")
        return Node(node.kind, payload, [copy(child) for child in node.children]) if node.children else node

    return copy(root)


def json_string(text: Node) -> Node:
    """The terse JSON strings whose values are the texts of a regular node."""
    if text.kind == LEXEME:
        return respelled(text, _OPENS_QUOTE, _TERSE_JSON)
    return sequence([quote := words([b'"']), respelled(text, spelling=_JSON_PART), quote])


def escaped_leaf(leaf: Node) -> Node:
    """The same lexeme or words as they stand inside a JSON string, with the same barrier."""
    payload, barrier = leaf.head[_HEAD.size :], _HEAD.unpack_from(leaf.head)[0] >> 8
    if leaf.kind == WORDS:
        texts = payload[4:].split(_END)[:-1]
        plain = words(json.dumps(text.decode(), ensure_ascii=False)[1:-1].encode() for text in texts)
    else:
        flags, *bounds, _ = _LEXEME_HEAD.unpack_from(payload)
        plain = Node(LEXEME, _pack((flags & ~_LITERAL, *bounds, _JSON_PART)) + payload[_LEXEME_HEAD.size :])
    return with_barrier(plain, barrier) if barrier else plain


def is_bare_text(leaf: Node) -> bool:
    """Whether it is words, or a lexeme that decodes no escapes."""
    return leaf.kind == WORDS or (leaf.kind == LEXEME and _LEXEME_HEAD.unpack_from(leaf.head, _HEAD.size)[-1] == _BARE)


def with_barrier(leaf: Node, barrier: int) -> Node:
    """The same lexeme or words, after which a junction takes its way for this barrier. It never matches no text."""
    return Node(leaf.kind, leaf.head[_HEAD.size :], barrier=barrier)


def junction(ways: Sequence[Node], base: int) -> Node:
    """Way n follows a leaf with the barrier `base + n`, and way 0 any other. No way starts with a junction."""
    return ways[0] if all(way is ways[0] for way in ways) else Node(JUNCTION, children=ways, barrier=base)


def tokens(ranges: Iterable[tuple[int, int]], names: Sequence[str], negated: bool) -> Node:
    """One whole token among these ids and texts, or with `negated` any other.

    `negated`, the number of ranges, each one's first and last id, the number of texts, and each ended by 0xFF.
    """
    ends: list[int] = []
    for first, last in sorted(ranges):
        if ends and first <= ends[-1]:
            ends[-1] = max(ends[-1], last)
        else:
            ends += (first, last)
    texts = b"".join(name.encode() + _END for name in names)
    return Node(TOKENS, _pack((negated, len(ends) // 2, *ends, len(names))) + texts)


class Distinct(IntEnum):
    NO = 0
    BY_TEXT = 1
    """The items are choices of disjoint lexemes, with one spelling for each value but for a string's escapes."""
    BY_VALUE = 2
    """The items are JSON of any kind, with commas between them."""


class RepeatState(NamedTuple):
    accepting: bool
    edges: Sequence[tuple[Node, int]]
    """An item, and the state after it."""


def repeat(
    states: Sequence[RepeatState],
    least: int,
    most: int | None,
    separator: Node | None,
    distinct: Distinct = Distinct.NO,
) -> Node:
    """An automaton over items, which starts in state 0. An item may match no text only if there is a separator.

    Least and most items, `distinct`, the separator's place among the children, the number of states, and for each:
    accepting, the number of edges, and each edge's child and target.
    """
    slots = {} if separator is None else {separator: 0}
    numbers = [*_bounds(least, most), distinct, UNBOUNDED if separator is None else 0, len(states)]
    for accepting, edges in states:
        numbers += (accepting, len(edges))
        for item, target in edges:
            numbers += (slots.setdefault(item, len(slots)), target)
    return Node(REPEAT, _pack(numbers), list(slots))


def repeat_of(item: Node, least: int, most: int | None, separator: Node | None = None) -> Node:
    return repeat([RepeatState(True, [(item, 0)])], least, most, separator)


class Unnamed(NamedTuple):
    """A class of keys that are not members. Each key of it earns the `marks`, a bit set."""

    key: Node
    value: Node
    marks: int


class ObjectLayout(NamedTuple):
    least: int
    most: int | None
    ordered: int
    """This many members come first, in their order. The rest, and unnamed keys, follow in any."""
    gated: int
    """While a required member among this many first ones is missing, no key listed after it may come."""
    mark_count: int
    """The object must earn each mark."""
    roles: Sequence[int]
    """Value classes come last, each member's together. A class of member m is CLASS_OF + m, and has no spelling."""
    values: Sequence[Node]
    unnamed: Sequence[Unnamed]
    formula: Sequence[tuple[int, int, int]]
    """Branches (member, if absent, if present), the root last. 0 is false, 1 is true, and branch i is i + 2."""
    spelled_members: Sequence[int]
    spellings: Sequence[bytes]
    """Without the opening quote."""


def json_object(glue: Sequence[Node], layout: ObjectLayout) -> Node:
    """The layout's fields in order, with a count before each list, and each spelling ended by the byte 0xFF.

    The children are the glue (`{}`, `{"`, `:`, `,"`, `}`), the members' values, and each unnamed key and its value.
    """
    numbers = [*_bounds(layout.least, layout.most), layout.ordered, layout.gated, layout.mark_count]
    numbers += (len(layout.roles), *layout.roles)
    children = [*glue, *layout.values]
    numbers.append(len(layout.unnamed))
    for key, value, marks in layout.unnamed:
        numbers.append(marks)
        children += (key, value)
    numbers.append(len(layout.formula))
    for branch in layout.formula:
        numbers += branch
    numbers += (len(layout.spellings), *layout.spelled_members)
    return Node(OBJECT, _pack(numbers) + _END.join([*layout.spellings, b""]), children)


def own_bytes(node: Node) -> int:
    return len(node.head)


def encode(root: Node) -> bytes:
    encoded = encode_nodes(root)
    spend(node_count(encoded) / 4 + len(encoded) / 4096)
    return encoded


def with_stop_tokens(program: bytes, token_ids: Iterable[int]) -> bytes:
    return program + _pack(sorted(set(token_ids)))


def node_count(program: bytes) -> int:
    count: int = _HEAD.unpack_from(program)[1]
    return count


def bytes_held(program: bytes) -> int:
    """By its nodes, roughly."""
    return len(program) + _NODE_BYTES * node_count(program)


def bytes_below(root: Node) -> int:
    """The same for a node and all that it holds."""
    return sum(len(node.head) + _NODE_BYTES for node in nodes_in_order(root))


def dead_among(root: Node, encoded: bytes) -> set[Node]:
    """Those of a program's nodes that match no text."""
    numbers = dead_nodes(encoded)
    nodes = nodes_in_order(root) if numbers else []
    return {nodes[number] for number in numbers}


def warning(text: str) -> Node:
    """Matches no text, and carries a warning to wherever the program goes, through every cache.

    It is a word that starts with a byte that UTF-8 lacks, so no vocabulary spells it.
    """
    return words([_WARNING + text.encode(errors="backslashreplace")])


def with_warnings(node: Node, texts: list[str]) -> Node:
    return choice([node, *map(warning, texts)]) if texts else node


def warnings_in(program: bytes) -> list[str]:
    found = re.findall(_WARNING + rb"([^\xff]*)", program)
    return [text.decode() for text in dict.fromkeys(found)]


def is_dead(program: bytes) -> bool:
    """Whether it matches no text."""
    return node_count(program) - 1 in dead_nodes(program)
