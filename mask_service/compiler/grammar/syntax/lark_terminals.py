"""Lark's terminals, which are regular: their regexes, and those that `%import` offers."""

import functools
import json
import re
from dataclasses import dataclass

from mask_service import _automata as expressions
from mask_service._automata import Automaton, Expression
from mask_service.automata.counted import ANY_CHARACTER, embedded
from mask_service.automata.python_syntax import python_expression, python_terminal
from mask_service.compiler.grammar.rules import Terminal
from mask_service.compiler.grammar.syntax.lark import Spelled
from mask_service.compiler.grammar.syntax.leaves import substrings
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_EXPONENT = r"(?:[eE][+-]?[0-9]+)"
_FLOAT = rf"(?:[0-9]+{_EXPONENT}|{_DECIMAL}{_EXPONENT}?)"
LIBRARY = {
    "common.DIGIT": "[0-9]",
    "common.HEXDIGIT": "[0-9a-fA-F]",
    "common.INT": "[0-9]+",
    "common.SIGNED_INT": "[+-]?[0-9]+",
    "common.DECIMAL": _DECIMAL,
    "common._EXP": _EXPONENT,
    "common.FLOAT": _FLOAT,
    "common.SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "common.NUMBER": f"{_FLOAT}|[0-9]+",
    "common.SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "common._STRING_INNER": ".*?",
    "common._STRING_ESC_INNER": r"(?:[^\\\n]|\\.)*?",
    "common.ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "common.LCASE_LETTER": "[a-z]",
    "common.UCASE_LETTER": "[A-Z]",
    "common.LETTER": "[a-zA-Z]",
    "common.WORD": "[a-zA-Z]+",
    "common.CNAME": "[_a-zA-Z][_a-zA-Z0-9]*",
    "common.WS_INLINE": r"[ \t]+",
    "common.WS": r"[ \t\f\r\n]+",
    "common.CR": r"\r",
    "common.LF": r"\n",
    "common.NEWLINE": r"(?:\r?\n)+",
    "common.SH_COMMENT": "#.*",
    "common.CPP_COMMENT": "//.*",
    "common.C_COMMENT": r"/\*(?s:.*?)\*/",
    "common.SQL_COMMENT": "--.*",
    "unicode.WS_INLINE": r"[ \t\xa0]+",
    "unicode.WS": r"[ \t\xa0\f\r\n]+",
}
# Each ends in a range, so that a hyphen after it starts none.
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t-\t",
    "cntrl": r"\x00-\x1f\x7f-\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "_0-9A-Za-z",
    "xdigit": "0-9A-Fa-f",
}
_ESCAPE = r"\\[xuU]\{(?P<code_point>[0-9a-fA-F]{1,8})\}|\\."
_POSIX = r"\[:\^?[a-z]+:\]"
_RUST_SYNTAX = re.compile(
    rf"{_ESCAPE}|(?P<group>\(\?<)(?![=!])|\[(?P<members>\^?\]?(?:\\.|{_POSIX}|[^\\\]])*+)", re.DOTALL
)
_RUST_SYNTAX_IN_CLASS = re.compile(rf"{_ESCAPE}|(?P<posix>{_POSIX})", re.DOTALL)
_CLASS_OPERATION = re.compile(
    r"(?:\\.|[^\\\[]|\[(?:\\.|(?!(?:&&|--|~~)\[)[^\\\]])*+\])*+\[(?:\\.|[^\\\]])*?(&&|--|~~)\[", re.DOTALL
)
_CHUNKS = {"substring_words": r"\s+|\w+|[^\s\w]+", "substring_chars": r"(?s:.)"}


@dataclass(frozen=True, slots=True)
class Lexical:
    """A terminal, or a part of one."""

    expression: Expression
    weight: int
    is_lazy: bool = False
    reach: int = 0
    """A look-around may depend on this many characters beyond it."""
    text: str | None = None
    """If it is one plain string."""

    def automaton(self, limits: Limits) -> Automaton:
        compile_ = self.expression.compile_first_match if self.is_lazy else self.expression.compile
        return compile_(limits.max_automaton_states)


def of_automaton(automaton: Automaton) -> Lexical:
    return Lexical(embedded(automaton), automaton.state_count)


def _as_python(found: re.Match[str]) -> str:
    kind, text = found.lastgroup, found[0]
    if kind == "members":
        return "[" + _RUST_SYNTAX_IN_CLASS.sub(_as_python, found[kind])
    if kind == "posix":
        if text[2:-2] not in _POSIX_CLASSES:
            raise GuideError(f"the class {text} is not supported")
        return _POSIX_CLASSES[text[2:-2]]
    return f"\\U{found[kind]:0>8}" if kind == "code_point" else "(?P<" if kind == "group" else text


def of_regex(pattern: str, limits: Limits) -> Lexical:
    expression, is_lazy, reach = python_terminal(pattern, limits)
    return Lexical(expression, 1 + len(pattern) // 4, is_lazy, reach)


def of_spelled(leaf: Spelled, limits: Limits) -> Lexical:
    text = leaf.text
    if leaf.kind == "regex":
        pattern, _, flags = text[1:].rpartition("/")
        if "l" in flags:
            raise GuideError("the flag l, for the locale, is not supported")
        if operation := _CLASS_OPERATION.match(pattern):
            raise GuideError(f"{operation[1]} between classes is not supported; combine terminals with & and ~")
        return of_regex((f"(?{flags})" if flags else "") + _RUST_SYNTAX.sub(_as_python, pattern), limits)
    if leaf.kind == "range":
        return Lexical(expressions.characters([(ord(text[0]), ord(text[1]))]), 1)
    if leaf.kind == "caseless" and text.isascii():
        # No keyword is meant to match the Kelvin sign, as it does in `re`.
        return Lexical(expressions.sequence(map(_either_case, text)), len(text))
    if leaf.kind == "caseless":
        return Lexical(python_expression(f"(?i){re.escape(text)}", limits), len(text))
    if leaf.kind == "%regex":
        return of_automaton(substrings(_chunks(json.loads(text, parse_int=float)), limits))
    raise GuideError(f"{text if leaf.kind == 'token' else leaf.kind} may stand in a rule, but not in a terminal")


@functools.cache
def _either_case(character: str) -> Expression:
    return expressions.characters([(ord(case), ord(case)) for case in (character.lower(), character.upper())])


def _chunks(given: object) -> list[str]:
    match list(given.items()) if isinstance(given, dict) else None:
        case [("substring_chunks", list(chunks))] if all(isinstance(chunk, str) for chunk in chunks):
            return chunks
        case [(key, str(text))] if key in _CHUNKS:
            return re.findall(_CHUNKS[key], text)
    raise GuideError("%regex takes one of substring_chunks, with strings, substring_words or substring_chars")


def as_terminal(lexical: Lexical, at: int, limits: Limits) -> Terminal:
    if not lexical.is_lazy and not lexical.expression.has_assertion:
        return Terminal(lexical.expression, at, lexical.weight)
    terminal = Terminal.of(lexical.automaton(limits), at)
    if lexical.expression.has_assertion:
        terminal.forbidden = _forbidden_next(lexical, limits)
    return terminal


def _forbidden_next(lexical: Lexical, limits: Limits) -> Automaton | None:
    """A look-around may see beyond its terminal only to forbid the next character."""

    def around(before: int, inner: Expression, after: int) -> Automaton:
        first, last = (expressions.repeat(ANY_CHARACTER, count, count) for count in (before, after))
        return expressions.sequence([first, inner, last]).compile(most_states)

    most_states, expression = limits.max_automaton_states, lexical.expression
    alone = expressions.embed(around(0, expression, 0))
    allowed, possible = around(0, expression, 1), around(0, alone, 1)
    if not allowed.subtract(possible, most_states).is_empty:
        raise GuideError("a look-ahead that needs text after its terminal is not supported; say it in the rule")
    for count in range(1, lexical.reach + 1):
        if around(count, expression, 0) != around(count, alone, 0):
            raise GuideError(r"a look-behind or \b that sees text before its terminal is not supported")
        if count > 1 and around(0, expression, count) != around(0, expressions.embed(allowed), count - 1):
            raise GuideError(
                "a look-ahead that sees more than one character past its terminal is not supported; "
                'to leave words out, write /[a-z]+/ & ~("if" | "else")'
            )
    return None if allowed == possible else possible.subtract(allowed, most_states)
