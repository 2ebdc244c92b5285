r"""Respells a field's `pattern`, which is in Rust's or Python's dialect, in that of JSON Schema.

`^[[:digit:]]\W$` becomes `^[0-9]\W$`, and a second pattern bans the characters on which the dialects disagree. The
result must be plain JSON Schema, since callers read it and pass it on. So this edits text, and only tells escapes and
classes from the rest: the compiler's parser, which keeps no text, gives the pattern its meaning and finds its mistakes.
"""

import functools
import re
import sys

import numpy as np
import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

from maskwire_proto.errors import GuideError

_TOKEN = re.compile(r"\\[pPxuU]\{[^}]*\}|\\[pP]?.|\[:[a-z]+:\]|\[\^?\]?|\(\?<?!|\{,\d*\}|&&|--|~~|.", re.DOTALL)
_POSIX_CLASSES = {
    "[:alnum:]": "A-Za-z0-9",
    "[:alpha:]": "A-Za-z",
    "[:blank:]": r"\t ",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:word:]": "A-Za-z0-9_",
    "[:xdigit:]": "0-9A-Fa-f",
}


def field_patterns(pattern: str, python_syntax: bool) -> list[str]:
    r"""Patterns that together admit only strings that a field's pattern, in Rust's or Python's dialect, admits.

    Those dialects count `é` as `\w`, and ECMA-262 does not. That is harmless in `^\w+$`, but `^\W+$` would admit it. So
    the characters on which they disagree are banned wherever a class is negated.
    """
    tokens, banned, opening, in_negation = [], set(), "", False
    for token in _TOKEN.findall(pattern):
        if opening and not python_syntax and token in _POSIX_CLASSES:
            token = _POSIX_CLASSES[token]
        elif opening and not python_syntax and (token[0] == "[" or token in ("&&", "--", "~~")):
            raise GuideError(f"in the pattern {pattern!r}, {token} nests or combines classes; list the characters")
        elif opening and token.endswith("]") and token != r"\]":
            opening = ""
        elif not opening and token.startswith("[") and not token.startswith("[:"):
            opening, token = token, token.replace("]", r"\]")
        elif token in (r"\a", r"\N", r"\<", r"\>") and python_syntax == (token in (r"\a", r"\N")):
            raise GuideError(rf"in the pattern {pattern!r}, {token} has no match in JSON Schema; use \b or \uXXXX")
        elif not opening and token.startswith("{,"):
            token = "{0" + token[1:]
        in_negation |= token in ("(?!", "(?<!")
        if token in (r"\s", r"\S"):
            banned.add(r"\x1c-\x1f\x85\ufeff")
        elif (
            token in (r"\b", r"\B")
            or (token in (r"\w", r"\W", r"\d", r"\D") and in_negation)
            or token == (r"\w" if "^" in opening else r"\W")
        ):
            banned.add(r"\x80-\u{10ffff}")
        elif token == (r"\d" if "^" in opening else r"\D"):
            banned.add(r"\p{Nd}")
        elif token[:2] in (r"\p", r"\P") and (disputed := _disputed(token)):
            banned.add(disputed)
        tokens.append(token)
    return ["".join(tokens)] + ([f"^([0-9]|[^{''.join(sorted(banned))}])*$"] if banned else [])


@functools.lru_cache(maxsize=64)
def _disputed(unicode_class: str) -> str:
    """The characters on which Pydantic's Unicode tables and ours differ, as the inside of a class."""
    try:
        runs = regex.compile(f"({unicode_class}+)|[^{unicode_class}]+")
        outside, inside = (
            SchemaValidator(core_schema.str_schema(pattern=f"^[{n}{unicode_class}]*$")) for n in ("^", "")
        )
    except (regex.error, SchemaError):
        return ""
    code_points = np.r_[:0xD800, 0xE000 : sys.maxunicode + 1].astype("<u4")

    def refused(validator: SchemaValidator, text: str) -> list[int]:
        if validator.isinstance_python(text):
            return []
        half = len(text) // 2
        return refused(validator, text[:half]) + refused(validator, text[half:]) if half else [ord(text)]

    every_run = runs.finditer(code_points.tobytes().decode("utf-32-le"))
    found = {point for run in every_run for point in refused(inside if run[1] else outside, run[0])}
    firsts, lasts = (sorted(point for point in found if point + step not in found) for step in (-1, 1))
    return "".join(rf"\u{{{first:x}}}-\u{{{last:x}}}" for first, last in zip(firsts, lasts, strict=True))
