"""What the two syntaxes share: alternatives, groups, counts and a rule's options."""

import difflib
import itertools
import re
from collections.abc import Iterable

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.rules import Body, GrammarSource, Loop, OneOf, RuleOptions, one_of, series
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

COUNT = r"\{\s*+(?=[\d,])\d*+\s*+(?:,\s*+(?:-1|\d*+)\s*+)?\}"
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_OPENINGS = {")": "(", "]": "[", "}": "{", ",": "{"}
_LARGEST_NUMBER = 2**31 - 1
_NOT_SUPPORTED = {"temperature": "set the temperature when you generate"}
_LATER_HEAD = re.compile(r"\n[ \t]*+[?!]*+[\w.-]++[ \t]*+:")
_MOST_NAMES_COMPARED = 500


def number(digits: str) -> int:
    if len(digits) > 10 or int(digits) > _LARGEST_NUMBER:
        raise GuideTooLarge(f"a number may be at most {_LARGEST_NUMBER}")
    return int(digits)


class BodyBuilder:
    """Takes the parts of one definition from left to right."""

    def __init__(self, source: GrammarSource, limits: Limits) -> None:
        self.parts: list[Body] = []
        self._options: list[Body] = []
        self._outer: list[tuple[list[Body], list[Body], str, int]] = []
        self._source, self._deepest = source, limits.max_nesting

    def next_option(self) -> None:
        option = self.option()
        # Generated grammars write `((a | b) | c) | d`.
        if isinstance(option, OneOf) and not self._options:
            self._options = list(option.parts)
        else:
            self._options.append(option)
        self.parts = []

    def option(self) -> Body:
        spend(0.2 + len(self.parts) / 8)
        return series(self.parts)

    def open(self, opening: str, at: int) -> None:
        if len(self._outer) >= self._deepest:
            raise GuideTooLarge(f"groups are nested more than max_nesting, {self._deepest}, deep")
        self._outer.append((self._options, self.parts, opening, at))
        self._options, self.parts = [], []

    def close(self, closing: str) -> tuple[Body, str]:
        """The group's body, and what opened it."""
        if not self._outer or self._outer[-1][2][0] != _OPENINGS[closing]:
            raise GuideError(f"unexpected {closing}")
        body = OneOf([*self._options, self.option()]) if self._options else self.option()
        self._options, self.parts, opening, _ = self._outer.pop()
        return body, opening

    def repeat(self, operator: str) -> None:
        """`*`, `+`, `?`, or a count in braces."""
        if operator in _REPEATS:
            self.count(*_REPEATS[operator])
            return
        least, comma, most = map(str.strip, operator[1:-1].partition(","))
        self.count(number(least or "0"), number(least) if not comma else None if most in ("", "-1") else number(most))

    def count(self, least: int, most: int | None) -> None:
        if not self.parts:
            raise GuideError("there is nothing to repeat")
        if most is not None and most < least:
            raise GuideError("the repeat's minimum is above its maximum")
        spend(0.2)
        self.parts[-1] = Loop(self.parts[-1], least, most)

    def finish(self) -> Body:
        if self._outer:
            _, _, opening, at = self._outer[-1]
            raise LocatedError(self._source.error(at, f"this {opening} is never closed"))
        body = one_of([*self._options, self.option()])
        self._options, self.parts = [], []
        return body


class LocatedError(Exception):
    """Carries an error that has its place already past the handler that gives errors theirs."""


def note_overrun(source: GrammarSource, literal: str, at: int) -> None:
    """For a literal that holds a line break."""
    if source.overrun is None and _LATER_HEAD.search(literal):
        source.overrun = at


def likely_name(name: str, known: Iterable[str]) -> str:
    """What to add to an error about an unknown name."""
    by_lower = {one.lower(): one for one in itertools.islice(known, _MOST_NAMES_COMPARED) if len(one) <= 80}
    close = difflib.get_close_matches(name[:80].lower(), by_lower, 1, 0.75)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def unexpected(text: str, at: int) -> GuideError:
    if text[at] in "\"'/[<":
        return GuideError(f"this {text[at]} is never closed")
    return GuideError(f"unexpected {text[at : at + 20].split(' ')[0].splitlines()[0]!r}")


def rule_options(name: str, given: Iterable[tuple[str, object]]) -> RuleOptions:
    """A value is None if there is none, a number, a str, or the Body of a terminal."""
    options = RuleOptions()
    for key, value in given:
        if key == "lazy" and value is None:
            options.is_lazy = True
        elif key == "capture" and (value is None or (isinstance(value, str) and value)):
            options.capture = value or name
        elif key == "stop_capture" and isinstance(value, str) and value:
            options.stop_capture = value
        elif key in ("stop", "suffix") and isinstance(value, Body) and options.stop is None:
            options.stop, options.is_lazy = value, True
        elif key == "max_tokens" and isinstance(value, int) and value > 0:
            options.max_tokens = value
        elif key == "max_chars" and isinstance(value, int):
            options.max_chars = value
        else:
            advice = _NOT_SUPPORTED.get(
                key,
                'there are lazy, stop="x", suffix="x", capture, stop_capture="x", max_tokens=9, max_chars=9',
            )
            raise GuideError(f"the option {key} is not supported in this form; {advice}")
    if options.stop_capture and options.stop is None:
        raise GuideError("stop_capture needs a stop or a suffix")
    return options


def missing_start(start: str, names: Iterable[str]) -> GuideError:
    first = next(iter(names), None)
    advice = f"name another with start=, such as {first!r}" if first else "it has no rules at all"
    return GuideError(f"the grammar has no rule {start[:80]!r} to start from; {advice}", suggested_start=first)


def joined_surrogates(text: str) -> str:
    """Two escapes may spell one character, as in JSON."""
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise GuideError("the string holds a lone surrogate, which no text can") from None
