"""JSON's brackets with other strings and keys: `{'a': ['x', True]}`, and `{a:[<q>x<q>,true]}`."""

from collections.abc import Iterable, Sequence

from mask_service.automata import ANYTHING, Automaton, Counted, python_regex
from mask_service.automata.budget import constant
from mask_service.compiler import free_text, pieces, program
from mask_service.compiler.json_text import scalars
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.program import Node
from mask_service.compiler.schema.shapes import ANY_STRING, NULL, Shapes, StringShape
from mask_service.compiler.spelled.exclusions import Exclusions
from mask_service.limits import Limits

_PYTHON_CONSTANTS = {"null": b"None", "true": b"True", "false": b"False"}
IDENTIFIER = "[a-zA-Z_][a-zA-Z0-9_]*"
_BARE_KEY = r"""[^\s:,{}\[\]"']([^\n:,{}\[\]"']*[^\s:,{}\[\]"'])?"""
_ESCAPE = r"""\\([\\'"nrt]|(x|u(?!d[89a-f])[0-9a-f]{2}|U00(0[1-9a-f]|10)[0-9a-f]{2})[0-9a-f]{2})"""
_NO_ESCAPE = r"[^'\\\x00-\x1f]"
_UNESCAPED = r"""[\t\n]|\\[^\\'"/abfnrtuvxNU0-7\x00-\x1f]"""
"""What templates that escape nothing write in a string, and that cannot be taken for an escape."""


@constant
def _language(pattern: str) -> Automaton:
    return scalars.unrolled(python_regex(pattern, Limits()), Limits())


def within(language: Counted, allowed: Automaton, limits: Limits) -> Counted:
    if language.automaton is ANYTHING:
        return language._replace(automaton=allowed)
    return language._replace(automaton=language.automaton.intersect(allowed, limits.max_automaton_states))


def raw_strings(strings: Iterable[StringShape], allowed: Automaton, limits: Limits) -> Node:
    """Those of the strings that are `allowed`, as they are."""
    return program.choice(
        program.lexeme(within(scalars.string_language(shape, limits), allowed, limits)) for shape in strings
    )


def bare_keys(keys: Counted | None, members: Sequence[str], allowed: Automaton, limits: Limits) -> Counted:
    """The engine keeps members' names only out of JSON strings, so here they are taken out of the language."""
    others = allowed.subtract(Automaton.from_words(members), limits.max_automaton_states)
    return within(keys or Counted(ANYTHING), others, limits)


class ExcludingGlue(Glue):
    """JSON, less the keys and the strings of untyped values that hold an excluded text."""

    def __init__(self, gap: Automaton, exclusions: Exclusions, limits: Limits) -> None:
        self._exclusions = exclusions
        super().__init__(gap, limits)

    def scalar_nodes(self, union: Shapes) -> list[Node]:
        return super().scalar_nodes(self._exclusions.narrowed(union))

    def key_spellings(self, name: str) -> list[bytes]:
        return super().key_spellings(name) if self._exclusions.allowed.accepts(name) else []

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        allowed = within(keys or Counted(ANYTHING), self._exclusions.allowed, self._limits)
        return super().other_key(allowed, members, is_terse)


class QuotedGlue(ExcludingGlue):
    """Raw strings between two of `quote`, and bare keys."""

    def __init__(
        self, quote: str, gap: Automaton, exclusions: Exclusions, limits: Limits, strict: bool = False
    ) -> None:
        self.quote, self._strict = quote, strict
        self._quote = pieces.literal(quote).node
        self._strings = self._string_texts(limits)
        self._texts = self._strings.intersect(exclusions.allowed, states := limits.max_automaton_states)
        self._keys = _language(_BARE_KEY).intersect(self._texts, states)
        self._other_keys = _language(IDENTIFIER).intersect(self._keys, states) if strict else self._keys
        super().__init__(gap, exclusions, limits)

    def _string_texts(self, limits: Limits) -> Automaton:
        return free_text.closed_by(self.quote, limits)

    def _quoted(self, text: Node) -> Node:
        return program.sequence([self._quote, text, self._quote])

    def scalar_nodes(self, union: Shapes) -> list[Node]:
        nodes = super().scalar_nodes(union._replace(strings=()))
        # Templates that have no case for null print it as Python does.
        nodes += [program.words([b"None"])] if union.constants & NULL and not self._strict else []
        return [
            *nodes,
            self._quoted(raw_strings(self._exclusions.narrowed(union).strings, self._strings, self._limits)),
        ]

    def key_spellings(self, name: str) -> list[bytes]:
        return [name.encode()] if self._keys.accepts(name) else []

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        return program.lexeme(bare_keys(keys, members, self._other_keys, self._limits))

    def distinct_arrays(self, strings: Counted, others: Counted, least: int, most: int | None) -> list[Node]:
        """The engine compares single lexemes, so the quotes go with the commas, and strings mix with nothing else."""
        filled = self._strings.with_lengths(1, None, self._limits.max_automaton_states)

        def items(language: Counted, separator: Node) -> Node:
            states = [program.RepeatState(True, [(program.lexeme(language), 0)])]
            return program.repeat(states, max(least, 1), most, separator, program.Distinct.BY_TEXT)

        between = program.sequence([self._quote, self._comma, self._quote])
        quoted = self._quoted(items(within(strings, filled, self._limits), between))
        return [program.sequence([self._open, inner, self._close]) for inner in (quoted, items(others, self._comma))]


class PythonGlue(QuotedGlue):
    """As `repr` writes values. It takes double quotes for a string that holds a single one, so JSON's strings stay."""

    def __init__(self, gap: Automaton, exclusions: Exclusions, limits: Limits) -> None:
        super().__init__("'", gap, exclusions, limits)

    def _string_texts(self, limits: Limits) -> Automaton:
        return _language(_NO_ESCAPE + "*")

    def scalar_nodes(self, union: Shapes) -> list[Node]:
        union = self._exclusions.narrowed(union)
        constants = program.words(_PYTHON_CONSTANTS[text] for text in scalars.constant_texts(union.constants))
        # An escape is several characters of text and one of the value, so only a string with no condition takes any.
        nodes = [*Glue.scalar_nodes(self, union._replace(constants=0)), constants]
        if ANY_STRING not in union.strings:
            return [*nodes, self._quoted(raw_strings(union.strings, self._strings, self._limits))]
        for quote in "'\"":
            text = _language(rf"([^{quote}\\\x00-\x1f]|{_ESCAPE}|{_UNESCAPED})*")
            mark = pieces.literal(quote).node
            nodes.append(program.sequence([mark, program.lexeme(Counted(text)), mark]))
        return nodes

    def key_spellings(self, name: str) -> list[bytes]:
        if not self._exclusions.allowed.accepts(name):
            return []
        return [f"'{name}'".encode()] if self._strings.accepts(name) else list(scalars.string_spellings(name))

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        automaton, least, most = bare_keys(keys, members, self._texts, self._limits)
        quote, states = Automaton.from_words([self.quote]), self._limits.max_automaton_states
        quoted = quote.concat(automaton, states).concat(quote, states)
        return program.lexeme(Counted(quoted, least and least + 2, None if most is None else most + 2))
