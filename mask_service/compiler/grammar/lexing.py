"""Ignored text, and what may not directly follow a terminal.

Under `"int" NAME | NAME` with ignored spaces, `int1` is only a name, since a NAME may come where `int` does, matches
it, and could take the `1`. So the leaf `int` leaves a *barrier*, or follow restriction: here the word characters. Each
terminal is a *junction*, which has a way in for each barrier: after this one NAME is a gap and then the name, and after
none the gap is optional.

A gap belongs to the terminal after it. So it is known what the gap must stop before, and a `//` comment, which could
take a `}`, cannot be the last thing before one. Every junction has a way in after every barrier that can come before
it, or the grammar is refused. That is why a barrier is never a dead end.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mask_service import _automata as expressions
from mask_service._automata import Automaton, embed
from mask_service.automata import ANYTHING, NOTHING, Counted, assertions
from mask_service.automata.budget import constant, spend
from mask_service.automata.counted import ANY_TEXT, LARGE_COUNT, compile_counted
from mask_service.automata.unicode import python_class
from mask_service.compiler import pieces, program
from mask_service.compiler.grammar.neighbours import Leaf, Neighbours
from mask_service.compiler.grammar.rules import ParsedGrammar, Terminal, Word, leaves
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import DEAD, EMPTY_TEXT, Node
from mask_service.limits import Limits
from maskwire_proto import captures

_ASCII_TEXT = expressions.repeat(expressions.characters([(0, 127)]), 0, None).compile(1)


@constant
def _ending_in_word_character(ascii_only: bool) -> Automaton:
    return expressions.sequence([ANY_TEXT, expressions.characters(python_class("w", ascii_only))]).compile(4)


class Barrier(NamedTuple):
    """Sets of single characters."""

    characters: Automaton
    by_look_ahead: Automaton
    """Those of them that hold for a schema or a token too, and not only for a terminal."""


_NO_BARRIER = Barrier(NOTHING, NOTHING)
_NO_LANGUAGE = Counted(NOTHING)
_Variants = tuple[tuple[Counted, int], ...]
"""A terminal's words, by the number of the barrier that they leave. A plain string has one entry, for its barrier."""


class Lexing:
    """Its barriers are numbered on from `base`, so that those of two grammars in one guide differ."""

    def __init__(self, grammar: ParsedGrammar, base: int, limits: Limits, marks: bool) -> None:
        self._grammar, self._base, self._marks = grammar, base, marks
        self._most_states = limits.max_automaton_states
        self._barriers = {_NO_BARRIER: 0}
        self._gaps: dict[tuple[tuple[int, ...], Automaton], Node] = {}
        self._pieces: dict[object, Piece] = {}
        self._blocked: dict[str, tuple[bool, ...]] = {}
        # Equal ways into a junction must be one node, so that a junction whose ways are all equal is left out.
        self._after_gap = functools.cache(lambda gap, way: DEAD if gap is DEAD else program.sequence([gap, way]))
        self._choice = functools.cache(lambda *options: program.choice(options))

        ignored = [(self._language(one, may_count=False).automaton, one.forbidden) for one in grammar.ignored]
        self._gap_endings = self._endings_of_ignored(ignored)
        every_leaf = [leaf for rule in grammar.rules.values() for leaf in leaves(rule.body)]
        terminals = {_key(leaf): leaf for leaf in every_leaf if isinstance(leaf, Terminal)}
        self._languages = {key: self._language(leaf) for key, leaf in terminals.items()}
        self._neighbours = Neighbours(grammar.rules, grammar.start)
        self._longer_by_start = functools.cache(lambda longer: longer.prefixes().endings(longer, self._most_states))
        runs_on = self._runs_on(every_leaf) if any(automaton.accepts(" ") for automaton, _ in ignored) else {}
        self._variants: dict[Leaf, _Variants] = {}
        known: dict[tuple[object, Automaton], _Variants] = {}
        for leaf in every_leaf:
            if (key := (_key(leaf), runs_on.get(leaf, NOTHING))) not in known:
                known[key] = self._by_barrier(leaf, key[1])
            self._variants[leaf] = known[key]
        self._cuts = [barrier.characters for barrier in self._barriers] + [cut for _, cut in self._gap_endings]

    @property
    def barrier_count(self) -> int:
        return len(self._barriers)

    def _language(self, terminal: Terminal, may_count: bool = True) -> Counted:
        """Less the empty text."""
        expression = terminal.expression
        if may_count and expression.largest_count > LARGE_COUNT and not terminal.automaton:
            counted = compile_counted(expression, self._most_states)
        else:
            counted = Counted(terminal.automaton or expression.compile(self._most_states))
        if expression.shortest:
            return counted
        return counted._replace(automaton=counted.automaton.intersect(pieces.SOME_TEXT, self._most_states))

    def _endings_of_ignored(
        self, ignored: list[tuple[Automaton, Automaton | None]]
    ) -> list[tuple[Automaton, Automaton]]:
        """The matches of ignored terminals, by the characters that would make them longer."""
        return [
            ending
            for automaton, forbidden in ignored
            for ending in automaton.endings(self._either(automaton, forbidden or NOTHING), self._most_states)
        ]

    def _either(self, first: Automaton, second: Automaton) -> Automaton:
        return first if second.is_empty else second if first.is_empty else first.union(second, self._most_states)

    def _runs_on(self, every_leaf: Sequence[Leaf]) -> dict[Leaf, Automaton]:
        """For each leaf, the words that would run on, each with a character that it would take.

        They are those of the terminals that may come wherever the leaf may, as in lark's contextual lexer. A terminal
        that may come next counts too, for its own first characters, or `"select" NAME` would take `selecta`.
        """
        neighbours, uses = self._neighbours, dict[Automaton, list[Leaf]]()
        for leaf in filter(_is_text, every_leaf):
            uses.setdefault(self._languages[_key(leaf)].automaton, []).append(leaf)
        rivals, states = [], self._most_states
        for terminal, its_leaves in uses.items():
            if not (found := self._words_that_run_on(terminal)).is_empty:
                own, first = neighbours.mask_of(its_leaves), terminal.prefixes().with_lengths(1, 1, states)
                elsewhere = functools.reduce(operator.or_, (place for place in neighbours.places if not place & own), 0)
                rivals.append((own, elsewhere, found, found.intersect(ANYTHING.concat(first, states), states)))
        spend(len(rivals) * (len(every_leaf) + len(neighbours.places)) / 128)

        @functools.cache
        def united(words: frozenset[Automaton]) -> Automaton:
            return functools.reduce(self._either, sorted(words, key=Automaton.to_bytes), NOTHING)

        @functools.cache
        def beside(bit: int, after: int) -> Automaton:
            found = (
                every if not bit & elsewhere else starting
                for own, elsewhere, every, starting in rivals
                if after & own or not bit & elsewhere
            )
            return united(frozenset(found))

        return {leaf: beside(neighbours.mask_of([leaf]), neighbours.after[leaf]) for leaf in every_leaf}

    def _words_that_run_on(self, terminal: Automaton) -> Automaton:
        """Each match that ends in a word character, with each word character that the terminal could take next."""

        def wordy(texts: Automaton) -> Automaton:
            is_ascii = texts.subtract(_ASCII_TEXT, self._most_states).is_empty
            return texts.intersect(_ending_in_word_character(is_ascii), self._most_states)

        found = [
            wordy(matches).concat(letters, self._most_states)
            for matches, further in terminal.endings(terminal.prefixes(), self._most_states)
            if not further.is_empty and not (letters := wordy(further)).is_empty
        ]
        return functools.reduce(self._either, found, NOTHING)

    def _barrier(self, running_on: Automaton, ahead: Automaton) -> int:
        return self._barriers.setdefault(Barrier(self._either(running_on, ahead), ahead), len(self._barriers))

    def _by_barrier(self, leaf: Leaf, runs_on: Automaton) -> _Variants:
        if isinstance(leaf, Word):
            further = (further for starts, further in self._longer_by_start(runs_on) if starts.accepts(leaf.text))
            return ((_NO_LANGUAGE, self._barrier(next(further, NOTHING), NOTHING)),)
        if not _is_text(leaf):
            return ()

        def split(words: Automaton, longer: Automaton) -> list[tuple[Automaton, Automaton]]:
            return [(words, NOTHING)] if longer.is_empty else words.endings(longer, self._most_states)

        counted = self._languages[_key(leaf)]
        return tuple(
            (counted._replace(automaton=words), self._barrier(running_on, ahead))
            for some, running_on in split(counted.automaton, runs_on)
            for words, ahead in split(some, leaf.forbidden or NOTHING)
        )

    def words(self, words: Sequence[Word]) -> Piece:
        """Any one of them. Those that are alike at both ends share a leaf."""
        key = tuple((word.text, self._variants[word][0][1]) for word in words)
        if key not in self._pieces:
            groups: dict[tuple[tuple[bool, ...], int], list[Word]] = {}
            for word, (text, barrier) in zip(words, key, strict=True):
                if (first := text[0]) not in self._blocked:
                    self._blocked[first] = tuple(cut.accepts(first) for cut in self._cuts)
                groups.setdefault((self._blocked[first], barrier), []).append(word)
            self._pieces[key] = Piece(program.choice(self._alike(group, *ends) for ends, group in groups.items()))
        return self._pieces[key]

    def _alike(self, words: list[Word], blocked: tuple[bool, ...], barrier: int) -> Node:
        node = self._leaving(program.words(word.text.encode() for word in words), barrier)
        return self._junction(words, node, [DEAD if is_blocked else node for is_blocked in blocked])

    def terminal(self, terminal: Terminal) -> Piece:
        key = _key(terminal), self._variants[terminal]
        if key not in self._pieces:
            whole = self._languages[key[0]].automaton
            if terminal.piece is None:
                node, ways = self._text_ways(terminal, whole, key[1])
            else:
                # A nested grammar may start with a junction, which the engine takes in no way of another.
                node = terminal.piece.non_empty()
                node = node if node is DEAD else Node(program.SEQUENCE, children=[node])
                cuts = [barrier.by_look_ahead for barrier in self._barriers] + self._cuts[len(self._barriers) :]
                ways = [node if self._not_starting(whole, cut) == whole else DEAD for cut in cuts]
            entry = self._junction([terminal], node, ways)
            self._pieces[key] = (
                Piece(program.choice([entry, EMPTY_TEXT]), lambda: entry) if terminal.may_be_empty else Piece(entry)
            )
        return self._pieces[key]

    def _text_ways(self, terminal: Terminal, whole: Automaton, variants: _Variants) -> tuple[Node, list[Node]]:
        first = whole.prefixes().with_lengths(1, 1, self._most_states)

        def node_of(words: Counted, barrier: int) -> Node:
            if terminal.build and not words.is_empty:
                return terminal.build(words.automaton, barrier and self._base + barrier).node
            return self._leaving(program.lexeme(words), barrier)

        @functools.cache
        def without(cut: Automaton) -> Node:
            if cut == first:
                return DEAD
            kept = (
                (one._replace(automaton=self._not_starting(one.automaton, cut)), number) for one, number in variants
            )
            return program.choice(node_of(counted, number) for counted, number in kept)

        return without(NOTHING), [without(first.intersect(cut, self._most_states)) for cut in self._cuts]

    def _not_starting(self, words: Automaton, cut: Automaton) -> Automaton:
        return words if cut.is_empty else words.subtract(cut.concat(ANYTHING, self._most_states), self._most_states)

    def _leaving(self, leaf: Node, barrier: int) -> Node:
        return program.with_barrier(leaf, self._base + barrier) if barrier and leaf is not DEAD else leaf

    def _junction(self, sources: Sequence[Leaf], node: Node, ways: list[Node]) -> Node:
        """`ways` has what is left of `node` after each barrier, and then after each ending of a gap."""
        if node is DEAD:
            return DEAD
        count = len(self._barriers)
        endings: dict[Node, tuple[int, ...]] = {}
        for number, way in enumerate(ways[count:]):
            if way is not DEAD:
                endings[way] = (*endings.get(way, ()), number)
        spend(len(ways) / 4)
        entries = [
            self._choice(direct, *[self._after_gap(self._gap(last, cut), way) for way, last in endings.items()])
            for direct, cut in zip(ways[:count], self._cuts, strict=False)
        ]
        for number, entry in enumerate(entries):
            if entry is DEAD:
                self._require_apart(number, {_key(source) for source in sources})
                entries[number] = entries[0]
        return program.junction(entries, self._base)

    def _gap(self, last: tuple[int, ...], cut: Automaton) -> Node:
        """Ignored text that starts with none of `cut`, and has one of the endings `last`."""
        if (last, cut) not in self._gaps:
            whole = self._gap_language(last)
            kept = self._not_starting(whole, cut)
            if kept == whole and not cut.is_empty:
                node = self._gap(last, NOTHING)
            elif (node := program.lexeme(Counted(kept))) is not DEAD and self._marks:
                node = marked(Piece(node), captures.IGNORED).node
            self._gaps[last, cut] = node
        return self._gaps[last, cut]

    @functools.cached_property
    def _gap_language(self) -> Callable[[tuple[int, ...]], Automaton]:
        endings, most_states = self._gap_endings, self._most_states
        whole = (
            expressions.sequence([embed(words), assertions.look_around(embed(cut), behind=False, negated=True)])
            if not cut.is_empty
            else embed(words)
            for words, cut in endings
        )
        earlier = expressions.repeat(expressions.choice(whole), 0, None)

        @functools.cache
        def language(last: tuple[int, ...]) -> Automaton:
            ending = expressions.choice(embed(endings[number][0]) for number in last)
            return expressions.sequence([earlier, ending]).compile(most_states)

        return language

    def ending(self) -> Piece:
        """The ignored text after the last terminal."""
        every = tuple(range(len(self._gap_endings)))
        if not every:
            return pieces.EMPTY
        gaps = [self._gap(every, barrier.characters) for barrier in self._barriers]
        gap = program.junction([gaps[0] if gap is DEAD else gap for gap in gaps], self._base)
        return Piece(program.choice([EMPTY_TEXT, gap]), lambda: gap)

    def _require_apart(self, barrier: int, blocked: set[object]) -> None:
        spend(len(self._variants) / 16)
        mask = self._neighbours.mask_of(leaf for leaf in self._variants if _key(leaf) in blocked)
        for leaf, after in self._neighbours.after.items():
            if after & mask and any(number == barrier for _, number in self._variants[leaf]):
                at = leaf.at if isinstance(leaf, Terminal) else self._grammar.ignored[0].at
                reason = "a look-ahead, or a word that would run on, rules out a terminal that may come directly after"
                raise self._grammar.source.error(at, f"{reason}; put something between them, or %ignore spaces")


def _is_text(leaf: Leaf) -> bool:
    return isinstance(leaf, Terminal) and leaf.piece is None


def _key(leaf: Leaf) -> object:
    """The same for all uses of one terminal."""
    return leaf.text if isinstance(leaf, Word) else (leaf.expression, leaf.forbidden) if leaf.is_plain else leaf
