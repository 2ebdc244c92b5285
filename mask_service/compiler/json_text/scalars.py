"""The spellings of null, the Booleans, numbers and strings."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from json.encoder import encode_basestring, encode_basestring_ascii

from mask_service.automata import (
    ANYTHING,
    Automaton,
    Counted,
    Format,
    NumberSpec,
    Readings,
    SchemaPattern,
    number_automaton,
    python_regex,
    string_format,
)
from mask_service.automata.budget import constant
from mask_service.automata.counted import tighter
from mask_service.automata.formats import unpadded_base64url
from mask_service.automata.memo import memoised
from mask_service.automata.readings import sure_expression
from mask_service.compiler import counts, program
from mask_service.compiler.program import Node
from mask_service.compiler.schema import shapes
from mask_service.compiler.schema.scalars import matching
from mask_service.compiler.schema.shapes import NumberShape, Shapes, StringShape
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

_CONSTANTS = {shapes.NULL: "null", shapes.TRUE_VALUE: "true", shapes.FALSE_VALUE: "false"}
_ENDS_IN_PADDING = python_regex("(?s).*=", Limits()).automaton
_ANY_STRING = program.lexeme(Counted(ANYTHING), quotes=2)
ANY_KEY = program.lexeme(Counted(ANYTHING), quotes=1)


def scalar_nodes(union: Shapes, limits: Limits) -> list[Node]:
    nodes: list[Node] = []
    listed = [text.encode() for text in constant_texts(union.constants)] if union.constants else []
    for number in union.numbers:
        if number.values is not None:
            listed += (text.encode() for value in number.values for text in _number_spellings(value, number))
        elif number is shapes.ANY_NUMBER or number is shapes.ANY_INTEGER:
            nodes.append(_unbounded_number(number is shapes.ANY_INTEGER))
        else:
            nodes.append(_number(number.spec, limits))
    for string in union.strings:
        if string is shapes.ANY_STRING:
            nodes.append(_ANY_STRING)
        elif string.values is not None:
            listed += (spelling for value in listed_strings(string) for spelling in string_spellings(value))
        else:
            nodes.append(_string(string, limits))
    if listed:
        nodes.append(program.words(listed))
    return nodes


def constant_texts(constants: int) -> list[str]:
    return [text for bit, text in _CONSTANTS.items() if constants & bit]


def string_spellings(value: str) -> tuple[bytes, ...]:
    """As `json.dumps` writes it, with and without `ensure_ascii`."""
    escaped = encode_basestring_ascii(value).encode()
    if b"\\u" not in escaped:
        return (escaped,)
    plain = encode_basestring(value).encode(errors="backslashreplace")
    return (escaped,) if plain == escaped else (escaped, plain)


def plain_decimal(value: Fraction | int) -> str:
    """The number's shortest spelling without an exponent."""
    if value.denominator == 1:
        return str(value.numerator)
    places = value.denominator.bit_length()
    return f"{Decimal(f'{value * 10**places}e-{places}'):f}".rstrip("0")


def _number_spellings(value: Fraction | int, shape: NumberShape) -> Iterator[str]:
    text = plain_decimal(value)
    if value.denominator == 1:
        may_have_point = shape.has_point and 1 not in shape.spec.multiples
        # A reader makes a float of the schema's 1e23, and that differs from the integer.
        if not may_have_point or float(text) == value:
            yield text
        if not may_have_point:
            return
        text += ".0"
    yield text
    if "e" in (short := repr(float(text))) and Fraction(short) == value:
        yield short


@constant
def _unbounded_number(is_integer: bool) -> Node:
    return _number((shapes.ANY_INTEGER if is_integer else shapes.ANY_NUMBER).spec, Limits())


def _number(spec: NumberSpec, limits: Limits) -> Node:
    return program.lexeme(number_automaton(spec, limits))


def canonical_numbers(shape: NumberShape, limits: Limits) -> Counted:
    """One spelling for each value, and no two that round to the same float."""
    if shape.values is None:
        return number_automaton(shape.spec._replace(canonical=True), limits)
    texts = [plain_decimal(value) for value in sorted(shape.values)]
    return Counted(Automaton.from_words({text if "." not in text else float(text): text for text in texts}.values()))


def _forbids_padding(pattern: Readings) -> bool:
    automaton = pattern.sure.automaton
    return automaton.intersect(_ENDS_IN_PADDING, 2 * automaton.state_count).is_empty


def _formats(shape: StringShape) -> Iterator[tuple[Format, bool]]:
    for name, holds in sorted(shape.formats):
        definition = string_format(name)
        assert definition is not None
        if name == "base64url" and any(map(_forbids_padding, shape.patterns)):
            definition = definition._replace(inner=unpadded_base64url())
        yield definition, holds


def listed_strings(shape: StringShape) -> Iterable[str]:
    values: Iterable[str] = shape.values or ()
    for pattern in shape.patterns:
        values = filter(pattern.sure.accepts, values)
    for (inner, outer), holds in _formats(shape):
        values = [value for value in values if (inner.accepts(value) if holds else not outer.accepts(value))]
    return values


def string_language(shape: StringShape, limits: Limits) -> Counted:
    """A format is narrowed to strings that are surely of it, and its negation to those that surely are not."""
    if shape.values is not None:
        return Counted(Automaton.from_words(listed_strings(shape)))
    max_states = limits.max_automaton_states
    language, least, most = matching(shape, max_states)
    for (inner, outer), holds in _formats(shape):
        if holds:
            language = inner.automaton if language is ANYTHING else language.intersect(inner.automaton, max_states)
            most = tighter(most, inner.max_length)
        else:
            language = language.subtract(outer.automaton, max_states)
    if shape.excluded:
        language = language.subtract(Automaton.from_words(shape.excluded), max_states)
    return Counted(language, least, most)


def _string(shape: StringShape, limits: Limits) -> Node:
    if shape.formats and not shape.patterns and not shape.excluded:
        return _formatted(shape, limits)
    pattern = _lone_pattern(shape)
    if pattern is None or counts.is_one_lexeme(pattern.expression):
        try:
            return program.lexeme(string_language(shape, limits), quotes=2, is_terse=is_terse([shape]))
        except GuideTooLarge:
            if pattern is None:
                raise
    return _in_parts(pattern.text, limits)


def _lone_pattern(shape: StringShape) -> SchemaPattern | None:
    """The shape's pattern, if nothing else narrows its strings. Otherwise they are an intersection of automata."""
    if shape.formats or shape.excluded or len(shape.patterns) != 1:
        return None
    if not isinstance(pattern := shape.patterns[0], SchemaPattern):
        return None
    shortest, longest = pattern.expression.shortest, pattern.expression.longest
    return pattern if shape.least <= shortest and tighter(shape.most, longest) == longest else None


@memoised(program.bytes_below)
def _in_parts(pattern: str, limits: Limits) -> Node:
    """As the same regex would be compiled by itself."""
    return program.json_string(counts.regular(sure_expression(pattern, limits), limits).node)


@memoised(program.own_bytes)
def _formatted(shape: StringShape, limits: Limits) -> Node:
    return program.lexeme(string_language(shape, limits), quotes=2, is_terse=True)


def is_terse(strings: Iterable[StringShape]) -> bool:
    """Whether needless escapes are barred. A model that is refused a character would take one as a way round."""
    return any(shape.patterns or shape.formats or shape.values for shape in strings)


def accepts_string(union: Shapes, text: str, limits: Limits) -> bool:
    return any(
        string_language(shape, limits).accepts(text) if shape.values is None else text in listed_strings(shape)
        for shape in union.strings
    )


def unrolled(counted: Counted, limits: Limits) -> Automaton:
    automaton, least, most = counted
    return automaton if (least, most) == (0, None) else automaton.with_lengths(least, most, limits.max_automaton_states)


def few_words(language: Counted, cap: int, limits: Limits) -> list[str] | None:
    """Every word, or None if there are more than `cap`."""
    automaton, least, most = language
    if automaton.length_range()[1] is None and (most is None or most - least > (cap + 1) * automaton.state_count):
        return None
    return unrolled(language, limits).words(cap)


def united(languages: Iterable[Counted], limits: Limits) -> Counted:
    """Counts are unrolled only if the languages differ in them."""
    languages = list(languages)
    if len({language[1:] for language in languages}) != 1:
        languages = [Counted(unrolled(language, limits)) for language in languages]
    whole, *others = languages or [Counted(Automaton.from_words([]))]
    for other in others:
        whole = whole._replace(automaton=whole.automaton.union(other.automaton, limits.max_automaton_states))
    return whole
