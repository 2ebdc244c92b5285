"""Ignored text, and what may not directly follow a terminal.

Under `"select" NAME` with ignored spaces, `selecta` is no sentence, since NAME matches `select` and could take the `a`.
So the leaf `select` leaves a *barrier*, here the word characters. Each terminal is a *junction*, which has a way in for
each barrier: after this one NAME is a gap and then the name, and after none the gap is optional.

A gap belongs to the terminal after it. So it is known what the gap must stop before, and a `//` comment, which could
take a `}`, cannot be the last thing before one. Every junction has a way in after every barrier that can come before
it, or the grammar is refused. That is why a barrier is never a dead end.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mask_service import _automata as expressions
from mask_service._automata import Automaton, embed
from mask_service.automata import ANYTHING, NOTHING, Counted, assertions
from mask_service.automata.budget import constant, spend
from mask_service.automata.counted import ANY_TEXT, LARGE_COUNT, compile_counted
from mask_service.automata.unicode import python_class
from mask_service.compiler import pieces, program
from mask_service.compiler.grammar.neighbours import expected_leaves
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
_Variants = list[tuple[Counted, int]]
"""A terminal's words, by the number of the barrier that they leave."""


class Lexing:
    """Its barriers are numbered on from `base`, so that those of two grammars in one guide differ."""

    def __init__(self, grammar: ParsedGrammar, base: int, limits: Limits, marks: bool) -> None:
        self._grammar, self._base, self._marks = grammar, base, marks
        self._most_states = limits.max_automaton_states
        self._barriers = {_NO_BARRIER: 0}
        self._gaps: dict[tuple[tuple[int, ...], Automaton], Node] = {}
        self._pieces: dict[object, Piece] = {}
        self._blocked: dict[str, tuple[bool, ...]] = {}

        ignored = [(self._language(one, may_count=False).automaton, one.forbidden) for one in grammar.ignored]
        self._gap_endings = self._endings_of_ignored(ignored)
        found = {_key(leaf): leaf for rule in grammar.rules.values() for leaf in leaves(rule.body)}
        self._languages = {key: self._language(leaf) for key, leaf in found.items() if isinstance(leaf, Terminal)}
        self._runs_on = NOTHING
        if any(automaton.accepts(" ") for automaton, _ in ignored):
            texts = (self._languages[key].automaton for key, leaf in found.items() if _is_text(leaf))
            self._runs_on = self._words_that_run_on(dict.fromkeys(texts))
        self._variants = {key: self._by_barrier(leaf) for key, leaf in found.items()}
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

    def _words_that_run_on(self, terminals: Iterable[Automaton]) -> Automaton:
        """Each match that ends in a word character, with each word character that its terminal could take next."""

        def wordy(texts: Automaton) -> Automaton:
            is_ascii = texts.subtract(_ASCII_TEXT, self._most_states).is_empty
            return texts.intersect(_ending_in_word_character(is_ascii), self._most_states)

        found = []
        for automaton in terminals:
            for matches, characters in automaton.endings(automaton.prefixes(), self._most_states):
                if not characters.is_empty and not (characters := wordy(characters)).is_empty:
                    found.append(expressions.sequence([embed(wordy(matches)), embed(characters)]))
        return expressions.choice(found).compile(self._most_states)

    def _by_barrier(self, leaf: Word | Terminal) -> _Variants:
        if isinstance(leaf, Word):
            counted, forbidden = Counted(Automaton.from_words([leaf.text])), NOTHING
        elif _is_text(leaf):
            counted, forbidden = self._languages[_key(leaf)], leaf.forbidden or NOTHING
        else:
            return []

        def split(words: Automaton, longer: Automaton) -> list[tuple[Automaton, Automaton]]:
            return [(words, NOTHING)] if longer.is_empty else words.endings(longer, self._most_states)

        variants = []
        for some, running_on in split(counted.automaton, self._runs_on):
            for words, ahead in split(some, forbidden):
                number = self._barriers.setdefault(Barrier(self._either(running_on, ahead), ahead), len(self._barriers))
                variants.append((Counted(words, counted.min_length, counted.max_length), number))
        return variants

    def words(self, words: Sequence[Word]) -> Piece:
        """Any one of them. Those that are alike at both ends share a leaf."""
        key = tuple(word.text for word in words)
        if key not in self._pieces:
            groups: dict[tuple[tuple[bool, ...], int], list[Word]] = {}
            for word in words:
                if (first := word.text[0]) not in self._blocked:
                    self._blocked[first] = tuple(cut.accepts(first) for cut in self._cuts)
                groups.setdefault((self._blocked[first], self._variants[word.text][0][1]), []).append(word)
            self._pieces[key] = Piece(program.choice(self._alike(group, *ends) for ends, group in groups.items()))
        return self._pieces[key]

    def _alike(self, words: list[Word], blocked: tuple[bool, ...], barrier: int) -> Node:
        node = self._leaving(program.words(word.text.encode() for word in words), barrier)
        return self._junction(words, node, [DEAD if is_blocked else node for is_blocked in blocked])

    def terminal(self, terminal: Terminal) -> Piece:
        key = _key(terminal)
        if key not in self._pieces:
            whole = self._languages[key].automaton
            if terminal.piece is None:
                node, ways = self._text_ways(terminal, whole, self._variants[key])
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

    def _junction(self, sources: Sequence[Word | Terminal], node: Node, ways: list[Node]) -> Node:
        """`ways` has what is left of `node` after each barrier, and then after each ending of a gap."""
        if node is DEAD:
            return DEAD
        count = len(self._barriers)
        endings: dict[Node, tuple[int, ...]] = {}
        for number, way in enumerate(ways[count:]):
            if way is not DEAD:
                endings[way] = (*endings.get(way, ()), number)
        spend(len(ways) / 4)
        after = functools.cache(lambda gap, way: DEAD if gap is DEAD else program.sequence([gap, way]))
        either = functools.cache(lambda *options: program.choice(options))
        entries = [
            either(ways[number], *(after(self._gap(last, self._cuts[number]), way) for way, last in endings.items()))
            for number in range(count)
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

    @functools.cached_property
    def _expected(self) -> list[tuple[Word | Terminal, set[object]]]:
        found = expected_leaves(self._grammar.rules, self._grammar.start)
        return [(leaf, set(map(_key, after))) for leaf, after in found.items() if leaf]

    def _require_apart(self, barrier: int, blocked: set[object]) -> None:
        spend(len(self._expected) / 16)
        for leaf, after in self._expected:
            if not blocked.isdisjoint(after) and any(number == barrier for _, number in self._variants[_key(leaf)]):
                at = leaf.at if isinstance(leaf, Terminal) else self._grammar.ignored[0].at
                reason = "a look-ahead, or a word that would run on, rules out a terminal that may come directly after"
                raise self._grammar.source.error(at, f"{reason}; put something between them, or %ignore spaces")


def _is_text(leaf: Word | Terminal) -> bool:
    return isinstance(leaf, Terminal) and leaf.piece is None


def _key(leaf: Word | Terminal) -> object:
    """The same for all uses of one terminal."""
    return leaf.text if isinstance(leaf, Word) else (leaf.expression, leaf.forbidden) if leaf.is_plain else leaf
