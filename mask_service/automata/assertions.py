"""Anchors, word boundaries and look-arounds, each as the texts around a place at which it holds.

With # for the place, `(?<=a)` is the texts `.*a#.*`, and `$` is `.*#`. So `[ab](?<=a)c` matches "ac", since "a#c" is
among those texts, and does not match "bc".
"""

from mask_service._automata import Expression, assertion, characters, choice, embed, literal, mark, repeat, sequence
from mask_service.automata.budget import constant
from mask_service.automata.counted import ANY_TEXT
from mask_service.automata.unicode import python_class

_HERE = mark()
_NEWLINE = literal("\n")


def _optional(*parts: Expression) -> Expression:
    return repeat(sequence(parts), 0, 1)


def _prebuilt(*parts: Expression) -> Expression:
    return assertion(embed(sequence(parts).compile(100)))


START = _prebuilt(_HERE, ANY_TEXT)
END = _prebuilt(ANY_TEXT, _HERE)
END_OR_FINAL_NEWLINE = _prebuilt(ANY_TEXT, _HERE, _optional(_NEWLINE))
LINE_START = _prebuilt(_optional(ANY_TEXT, _NEWLINE), _HERE, ANY_TEXT)
LINE_END = _prebuilt(ANY_TEXT, _HERE, _optional(_NEWLINE, ANY_TEXT))


def look_around(body: Expression, *, behind: bool, negated: bool) -> Expression:
    middle = (body, _HERE) if behind else (_HERE, body)
    return assertion(sequence((ANY_TEXT, *middle, ANY_TEXT)), negated)


@constant
def word_boundary(*, ascii_only: bool, negated: bool) -> Expression:
    word, other = (characters(python_class(letter, ascii_only)) for letter in "wW")
    word_before, word_after = sequence((ANY_TEXT, word)), sequence((word, ANY_TEXT))
    other_before, other_after = _optional(ANY_TEXT, other), _optional(other, ANY_TEXT)
    if negated:
        word_after, other_after = other_after, word_after
    return _prebuilt(choice((sequence((word_before, _HERE, other_after)), sequence((other_before, _HERE, word_after)))))
