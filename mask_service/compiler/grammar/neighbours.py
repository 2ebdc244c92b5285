"""Which leaves may come at each place in a text: FIRST and FOLLOW sets, over the uses of terminals.

A set of leaves is a bit mask. Bit 0 stands for the end of the rule or part in hand, and so for whatever follows that.
"""

from collections import defaultdict
from collections.abc import Iterable

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.rules import (
    Body,
    Filled,
    Labelled,
    Loop,
    OneOf,
    Rules,
    Series,
    Terminal,
    Use,
    Word,
)

Leaf = Word | Terminal
_END = 1
_MENTIONS = (Word, Terminal, Use)


class Neighbours:
    def __init__(self, rules: Rules, start: str) -> None:
        self._bits: dict[Leaf, int] = {}
        self._next_bit = 2
        self._firsts = {name: _END * rule.may_be_empty for name, rule in rules.items()}
        self._consulted: list[str] = []
        """The rules whose firsts have been read since the list was cleared."""
        readers: dict[str, dict[str, None]] = defaultdict(dict)
        stale = dict.fromkeys(reversed(rules))
        while stale:
            name, _ = stale.popitem()
            self._consulted.clear()
            first = self._first(rules[name].body)
            for other in self._consulted:
                readers[other][name] = None
            if first != self._firsts[name]:
                self._firsts[name] = first
                stale |= readers[name]

        self._mentions: list[tuple[Leaf | Use, str, int]] = []
        """Each leaf and each use of a rule, with the rule that holds it and what may follow it there."""
        for name in reversed(rules):
            self._note(rules[name].body, name, _END)
        uses = [(use.name, owner, after) for use, owner, after in self._mentions if isinstance(use, Use)]
        follows = dict.fromkeys(rules, 0)
        is_settled = False
        while not is_settled:
            spend(len(uses) / 32)
            before = dict(follows)
            for name, owner, after in uses:
                follows[name] |= after | follows[owner] if after & _END else after
            is_settled = before == follows

        self.first = self._firsts[start]
        """The leaves that may start a text."""
        self.after: dict[Leaf, int] = defaultdict(int)
        """For each leaf, those that may come next in some text."""
        for leaf, owner, after in self._mentions:
            if not isinstance(leaf, Use):
                self.after[leaf] |= after | follows[owner] if after & _END else after
        self.places = {self.first, *self.after.values()}
        """The leaves that may come at one place, for each kind of place."""

    def mask_of(self, leaves: Iterable[Leaf]) -> int:
        mask = 0
        for leaf in leaves:
            mask |= self._bits[leaf]
        return mask

    def leaves_in(self, mask: int) -> list[Leaf]:
        spend(len(self._bits) / 128)
        return [leaf for leaf, bit in self._bits.items() if bit & mask]

    def _bit(self, leaves: Iterable[Leaf]) -> int:
        """New leaves that always come together share a bit, so that a long list of words makes no long masks."""
        mask = 0
        for leaf in leaves:
            mask |= self._bits.setdefault(leaf, self._next_bit)
        if mask >= self._next_bit:
            spend(0.2 + self._next_bit.bit_length() / 2048)
            self._next_bit <<= 1
        return mask

    def _first(self, body: Body) -> int:
        if isinstance(body, Use):
            self._consulted.append(body.name)
            return self._firsts[body.name]
        if isinstance(body, Word):
            return self._bits.get(body) or self._bit([body])
        if isinstance(body, Terminal):
            return (self._bits.get(body) or self._bit([body])) | _END * body.may_be_empty
        spend(0.1)
        if isinstance(body, OneOf):
            first = self._bit([part for part in body.parts if isinstance(part, Word)])
            for part in body.parts:
                if not isinstance(part, Word):
                    first |= self._first(part)
            return first
        if isinstance(body, Series):
            first = _END
            for part in body.parts:
                first = first & ~_END | self._first(part)
                if not first & _END:
                    break
            return first
        assert isinstance(body, Loop | Filled | Labelled)
        first = self._first(body.part)
        if isinstance(body, Loop) and body.least == 0:
            return first | _END
        return first & ~_END if isinstance(body, Filled) else first

    def _note(self, body: Body, owner: str, after: int) -> None:
        if isinstance(body, _MENTIONS):
            self._mentions.append((body, owner, after))
        elif isinstance(body, OneOf):
            for part in body.parts:
                self._note(part, owner, after)
        elif isinstance(body, Series):
            for index in reversed(range(len(body.parts))):
                self._note(body.parts[index], owner, after)
                if index:
                    first = self._first(body.parts[index])
                    after = first & ~_END | after if first & _END else first
        else:
            assert isinstance(body, Loop | Filled | Labelled)
            again = self._first(body.part) & ~_END if isinstance(body, Loop) and body.most != 1 else 0
            self._note(body.part, owner, after | again)
