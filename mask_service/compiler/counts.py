r"""Decides, for every front end, which counts are unrolled into an automaton and which the engine counts.

The engine counts for free, but it pays wherever a token passes from one lexeme to the next. In `(.{1,200}\n){1,10}`
only the few tokens with a newline do that, so the engine counts both the lines and their characters. In
`(.{1,200}\n?){1,10}` a line may end after any letter and the next may start with any, so nearly every token would be
read in every way that it can be cut, at 17 ms a step. Such parts *run together*, and are kept in one automaton.

A regular part takes the first of these forms that is open to it:

1. One lexeme, if it is small when unrolled, or if its length fixes its only large count (see `Counted`).
2. If it runs together: a repeat cut at other places (`_rotated`), or else one unrolled lexeme, or where that would be
   too large, a repeat whose items end only where they must (`_greedy`).
3. The engine's own sequences and repeats, around parts that are decided in the same way.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import cast

from mask_service import _automata as expressions
from mask_service._automata import Expression
from mask_service.automata import ANYTHING, Counted
from mask_service.automata.counted import compile_counted, embedded, without_count
from mask_service.automata.memo import memoised
from mask_service.automata.python_syntax import python_expression
from mask_service.compiler import pieces, program
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

_SMALL = 32
"""Unrolling so many characters costs about what a second lexeme does."""
_QUICKLY_UNROLLED = 4096
"""So many take about a millisecond."""


def _lexeme(expression: Expression, limits: Limits) -> Piece:
    return pieces.regular(pieces.language(compile_counted(expression, limits.max_automaton_states)), expression)


def unrolled(expression: Expression, limits: Limits) -> Piece | None:
    """One lexeme, unless it would have too many states."""
    try:
        fits = (without_count(expression) or expression).unrolled_size <= limits.max_automaton_states
        return _lexeme(expression, limits) if fits else None
    except GuideTooLarge:
        return None  # If it is the guide's steps that have run out, the next node raises that again.


def _unrolls_little(expression: Expression) -> bool:
    return expression.unrolled_size <= expression.written_size + _SMALL


def is_one_lexeme(expression: Expression) -> bool:
    """Whether the expression takes the first form. An assertion sees the whole text, so nothing splits around one."""
    if expression.has_assertion or _unrolls_little(expression):
        return True
    starred = without_count(expression)
    return starred is not None and _unrolls_little(starred)


def _runs_into_itself(item: Expression) -> bool:
    return item.ends_wide and item.starts_wide


def _is_long_string(repeat: Expression, item: Expression, limits: Limits) -> bool:
    r"""Like `([^"\\]|\\.){1,9000}`: its items are mostly one character, and no item starts another.

    The engine can mostly count such items as it does characters, inside one lexeme, which saves unrolling them.
    """
    if item.shortest != 1 or item.unrolled_size > _SMALL or repeat.unrolled_size <= _QUICKLY_UNROLLED:
        return False
    items, max_states = item.compile(limits.max_automaton_states), limits.max_automaton_states
    return items.intersect(items.concat(pieces.SOME_TEXT, max_states), max_states).is_empty


def regular_repeat(item: Expression, least: int, most: int | None, limits: Limits) -> Piece | None:
    """None for a plain loop around a long item, which is best left around the parts that it shares with others."""
    whole = expressions.repeat(item, least, most)
    is_plain = whole.unrolled_size > _SMALL and _unrolls_little(whole) and not _runs_into_itself(item)
    return None if is_plain else regular(whole, limits)


def repeat(part: Piece, least: int, most: int | None, limits: Limits, separator: str = "") -> Piece:
    decided = regular_repeat(part.expression, least, most, limits) if part.expression and not separator else None
    return decided or pieces.repeat(part, least, most, separator)


def _whole(parts: Sequence[Piece]) -> Expression:
    return expressions.sequence(part.expression for part in parts if part.expression)


def _is_word_after_count(parts: Sequence[Piece]) -> bool:
    """As in `.{0,300}audit`, where every token with an `a` could leave the first part. Joined, they share one count."""
    text = parts[-1].expression.text if parts[-1].expression else None
    return text is not None and text[:1].islower() and is_one_lexeme(_whole(parts))


def concat(parts: Sequence[Piece], limits: Limits) -> Piece:
    """Neighbours that run together become one lexeme. The others stay apart, so that guides share their indices."""
    groups: list[list[Piece]] = []
    open_end = None  # The group that ends in a wide class, with only optional parts after it.
    for part in parts:
        expression = part.expression
        group: list[Piece] = [] if open_end is None else [*itertools.chain(*groups[open_end:]), part]
        if group and expression and (expression.starts_wide or _is_word_after_count(group)):
            groups[open_end:] = [group]
        else:
            groups.append([part])
        if expression and expression.ends_wide:
            open_end = len(groups) - 1
        elif not expression or expression.shortest:
            open_end = None

    def joined(group: list[Piece]) -> Piece:
        return unrolled(_whole(group), limits) or pieces.concat(group)

    return pieces.concat([group[0] if len(group) == 1 else joined(group) for group in groups])


def _rotated(item: Expression, least: int, most: int | None, limits: Limits) -> Piece | None:
    r"""`(\w+: .+\n?){3,9}` as `\w+: (.+\n?\w+: ){2,8}.+\n?`, whose items part at the item's own punctuation."""
    parts = item.sequence_parts
    for cut in range(1, len(parts)):
        head, tail = expressions.sequence(parts[:cut]), expressions.sequence(parts[cut:])
        if head.shortest and not head.ends_wide:
            middle = expressions.repeat(expressions.sequence([tail, head]), max(least - 1, 0), most and most - 1)
            some = pieces.concat([regular(part, limits) for part in (head, middle, tail)])
            return some if least else pieces.any_of([some, pieces.EMPTY])
    return None


def _greedy(item: Expression, least: int, most: int | None, limits: Limits) -> Piece | None:
    r"""The same texts, cut into items only where an item cannot take more.

    Under `(.{1,2000}\n?){1,500}`, a line of 70 characters and no newline is *hungry*: whatever line comes next, it
    could take that one's first character, or all of it. So no text is lost if a hungry item may not be followed by
    such a line, and then hardly any token is cut. Each swallowed item lowers the count by one, which could take it
    below the minimum m. It passes m on the way, so the texts of exactly m items are added, unrolled.
    """
    fewest = max(least, 1) if item.shortest else 1
    edges = None if fewest == most else _greedy_edges(item, limits)
    exact = unrolled(expressions.repeat(item, fewest, fewest), limits) if edges and fewest > 1 else Piece(program.DEAD)
    if edges is None or exact is None:
        return None
    counted = Piece(program.repeat([program.RepeatState(True, after) for after in edges], fewest, most, None))
    return pieces.any_of([counted, exact, *([] if least and item.shortest else [pieces.EMPTY])])


def _greedy_edges(item: Expression, limits: Limits) -> list[list[tuple[program.Node, int]]] | None:
    """The items that may come at first or after a full one, and after a hungry one, each with whether it is hungry."""
    max_states = limits.max_automaton_states
    try:
        items = item.compile(max_states).intersect(pieces.SOME_TEXT, max_states)
        # An item is edible if it starts with a character that could go on with a word of the item before it.
        in_words = [further for _, further in items.endings(items, max_states) if embedded(further).starts_wide]
        firsts = items.prefixes().intersect(expressions.choice(map(embedded, in_words)).compile(max_states), max_states)
        edible = items.intersect(firsts.concat(ANYTHING, max_states), max_states)
        # These are no items once they have lost their first character, so they must be swallowed whole.
        remnants = edible.subtract(firsts.concat(items, max_states), max_states)
        hungry = items.intersect(items.before(firsts.union(remnants, max_states), max_states), max_states)
        kinds = items.subtract(hungry, max_states), hungry
        after = kinds, [kind.subtract(edible, max_states) for kind in kinds]
    except GuideTooLarge:
        return None
    if edible.is_empty or hungry.is_empty:
        return None
    return [[(program.lexeme(Counted(kind)), is_hungry) for is_hungry, kind in enumerate(one)] for one in after]


def regular(expression: Expression, limits: Limits) -> Piece:
    """A whole expression. It is taken apart only around large counts, or where its automaton would be too large."""
    repetition, options, parts = expression.repetition, expression.choice_parts, expression.sequence_parts
    if expression.has_assertion or not (repetition or len(options) > 1 or len(parts) > 1):
        return _lexeme(expression, limits)
    has_no_large_count = not repetition and all(map(_unrolls_little, options if len(options) > 1 else parts))
    if (has_no_large_count or is_one_lexeme(expression)) and (piece := unrolled(expression, limits)):
        return piece
    if repetition:
        item, least, most = repetition
        if most != 1 and _runs_into_itself(item) and not _is_long_string(expression, item, limits):
            apart = _rotated(*repetition, limits) or unrolled(expression, limits) or _greedy(*repetition, limits)
            if apart:
                return pieces.regular(apart, expression)
        return pieces.repeat(regular(item, limits), least, most)

    def regrouped(members: list[Expression], join: Callable[[list[Expression]], Expression]) -> list[Piece]:
        """Members without a large count stay together. If that is all of them, the whole was too large: halve it."""
        found: list[Expression] = []
        for is_small, group in itertools.groupby(members, _unrolls_little):
            run = list(group)
            if is_small and len(run) == len(members):
                found += (join(run[: len(run) // 2]), join(run[len(run) // 2 :]))
            else:
                found += [join(run)] if is_small else run
        return [regular(member, limits) for member in found]

    if len(options) > 1:
        if None not in (texts := [option.text for option in options]):
            return pieces.options(cast(list[str], texts))
        return pieces.any_of(regrouped(sorted(options, key=_unrolls_little), expressions.choice))
    return concat(regrouped(parts, expressions.sequence), limits)


def _memory_of(piece: Piece) -> int:
    return program.bytes_below(piece.node)


@memoised(_memory_of)
def regex(pattern: str, limits: Limits) -> Piece:
    """The texts that `re.fullmatch` matches."""
    return regular(python_expression(pattern, limits), limits)
