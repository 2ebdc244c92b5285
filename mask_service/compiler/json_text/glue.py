"""JSON's punctuation, each piece fused with the whitespace around it."""

from collections.abc import Sequence

from mask_service import _automata as expressions
from mask_service.automata import Automaton, Counted, python_regex
from mask_service.automata.memo import memoised
from mask_service.compiler import program
from mask_service.compiler.json_text import scalars
from mask_service.compiler.program import Distinct, Node, ObjectLayout, RepeatState, Unnamed
from mask_service.compiler.schema.shapes import EVERY_VALUE, Shapes
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

DEFAULT_WHITESPACE = r" ?|\n[ \t]{0,80}"
_OF_OBJECTS = ("{_}", '{_"', "_:_", '_,_"', "_}")
_ALL_WHITESPACE = python_regex(r"[ \t\r\n]*", Limits()).automaton


class Glue:
    """Other notations of the same values override how scalars and keys are spelled."""

    quote = ""
    """What stands around a string that is not JSON's."""

    def __init__(self, gap: Automaton, limits: Limits) -> None:
        self.gap = gap
        self._limits = limits
        self.of_objects = [self._spaced(text.replace('"', "" if self.quote else '"')) for text in _OF_OBJECTS]
        self.empty_array, self._open, self._comma, self._close = map(self._spaced, ("[_]", "[_", "_,_", "_]"))
        self.any_value = Node()
        unnamed = [Unnamed(self.other_key(None, ()), self.any_value, 0)]
        any_object = program.json_object(self.of_objects, ObjectLayout(0, None, 0, 0, 0, (), (), unnamed, (), (), ()))
        any_array = self.array([RepeatState(True, [(self.any_value, 0)])], 1, None)
        self.any_value.become(
            program.choice([*self.scalar_nodes(EVERY_VALUE), self.empty_array, any_array, any_object])
        )

    def scalar_nodes(self, union: Shapes) -> list[Node]:
        return scalars.scalar_nodes(union, self._limits)

    def key_spellings(self, name: str) -> list[bytes]:
        if name.isascii() and name.isidentifier():
            return [f'{name}"'.encode()]
        return [spelling[1:] for spelling in scalars.string_spellings(name)]

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        """One of `keys`, or any key, but none of `members`. The engine keeps those out of a JSON string."""
        return scalars.ANY_KEY if keys is None else program.lexeme(keys, quotes=1, is_terse=is_terse)

    def member_value(self, name: str | None, value: Node) -> Node:
        """`name` is None for a key that the schema does not name."""
        return value

    def distinct_arrays(self, strings: Counted, others: Counted, least: int, most: int | None) -> list[Node]:
        """With `quote` only: arrays that are not empty, of such strings or other texts, none of them twice."""
        raise NotImplementedError

    def _spaced(self, text: str) -> Node:
        parts = [expressions.embed(self.gap) if char == "_" else expressions.literal(char) for char in text]
        return program.lexeme(Counted(expressions.sequence(parts).compile(self._limits.max_automaton_states)))

    def array(self, states: list[RepeatState], least: int, most: int | None, distinct: Distinct = Distinct.NO) -> Node:
        """With at least one item, so that the gap in `[]` is not matched twice."""
        items = program.repeat(states, max(least, 1), most, self._comma, distinct)
        return Node(program.SEQUENCE, children=(self._open, items, self._close))

    def shortest_gap(self) -> str:
        length = self.gap.length_range()[0]
        shortest = self.gap.with_lengths(length, length, self._limits.max_automaton_states).words(1 << 16)
        return shortest[0] if shortest else ""


def glue_for(whitespace: str | None, limits: Limits) -> Glue:
    return _glue(DEFAULT_WHITESPACE if whitespace is None else whitespace, limits)


def _bytes_of(glue: Glue) -> int:
    return 2 * sum(map(program.own_bytes, glue.of_objects))


@memoised(_bytes_of)
def _glue(whitespace: str, limits: Limits) -> Glue:
    try:
        gap = scalars.unrolled(python_regex(whitespace, limits), limits)
    except GuideError as error:
        raise type(error)(f"in `whitespace`: {error.reason}") from None
    if gap.is_empty or not gap.subtract(_ALL_WHITESPACE, limits.max_automaton_states).is_empty:
        raise GuideError(r"`whitespace` must match only spaces, tabs, CRs and LFs, as [ \t\r\n]{0,8} does; \s is wider")
    return Glue(gap, limits)
