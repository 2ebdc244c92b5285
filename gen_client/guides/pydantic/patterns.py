"""JSON Schema patterns for the strings that Pydantic's validators accept."""

import functools
import re
import string
import sys
from collections.abc import Sequence

import numpy as np
import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

from maskwire_proto.digit_ranges import digit_ranges
from maskwire_proto.errors import GuideError

ASCII = r"^[\x00-\x7f]*$"
UNPADDED = r"^([^\s\x1c-\x1f\x85]([\s\S]*[^\s\x1c-\x1f\x85])?)?$"
DECIMAL = r"-?(0|[1-9]\d{0,27})(\.\d{1,28})?"
FRACTION = r"^-?\d{1,30}(/[1-9]\d{0,29})?$"
COMPLEX = rf"^{DECIMAL}(j|[+-]\d{{1,28}}(\.\d{{1,28}})?j)?$"
BYTE_SIZE = r"^\d{1,15}(\.\d{1,15})? ?([KMGTPE]i?|k)?B$"
HEX = "^([0-9A-Fa-f]{2})*$"

_LEAP = "(0[48]|[2468][048]|[13579][26])"
DATE = (
    r"(?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    rf"|(\d\d{_LEAP}|{_LEAP}00)-02-29)"
)
CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"

# Hyphens in a label's third and fourth places would make it Punycode. A last label of digits would make an address.
_LABEL = "(?![^.]{2}--)[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_RESERVED_DOMAINS = "(?i:arpa|invalid|local|localhost|onion|test)"
_DOMAIN = rf"({_LABEL}\.)+(?!{_RESERVED_DOMAINS}\b)[A-Za-z]{{2,}}"
EMAIL = f"@{_DOMAIN}$"
NAME_EMAIL = rf"^(\w+( \w+)* <(?=[^>]{{1,64}}>)[\w+-]+(\.[\w+-]+)*@{_DOMAIN}>)$"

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


def integers(low: int, high: int) -> str:
    """A group that matches the integers from `low` to `high`."""
    options = [
        f"{sign}{prefix}[{first}-{last}]" + (rf"\d{{{least},{most}}}" if most else "")
        for sign, magnitudes in (("", (max(low, 0), high)), ("-", (max(-high, 1), -low)))
        for prefix, first, last, least, most in digit_ranges(*magnitudes)
    ]
    return f"({'|'.join(options) or '[]'})"


def from_or_until(bound: str, later: bool) -> str:
    """Text of the same layout as `bound`, such as a date, that starts with it or sorts after it, or before it."""
    options = [bound]
    for place, character in enumerate(bound):
        if character.isdigit() and character != ("9" if later else "0"):
            options.append(bound[:place] + (f"[{int(character) + 1}-9]" if later else f"[0-{int(character) - 1}]"))
    return f"^({'|'.join(options)})"


def decimal_digits(whole: int | None, places: int | None) -> str:
    """Unsigned decimals with at most so many digits before and after the point."""
    whole, places = 28 if whole is None else whole, 28 if places is None else places
    fraction = rf"(\.\d{{1,{places}}})" if places else "()"
    # Pydantic counts a lone 0 as a digit.
    return rf"(0|[1-9]\d{{0,{whole - 1}}}){fraction}?" if whole else rf"0(?!\.0*$){fraction}"


def url(schemes: Sequence[str] | None, host_required: bool) -> str:
    """To go with the format `uri`: what the WHATWG URL standard also accepts."""
    octet = integers(0, 255)
    host = rf"(({_LABEL}\.)*(?=[A-Za-z]){_LABEL}|{octet}(\.{octet}){{3}}|\[[0-9A-Fa-f:]+\])"
    authority = rf"://([\w.~%-]+(:[\w.~%-]+)?@)?{host}(:{integers(0, 65535)})?([/?#].*)?"
    if schemes is None:
        options = [f"(?!file:)[a-z][a-z0-9+.-]*{authority}"]
    else:
        options = [scheme.replace("+", r"\+").replace(".", r"\.") + authority for scheme in schemes if scheme != "file"]
    if not host_required:
        hostless = {"file": "///.*", "unix": "///.*", "mailto": r"\w.*", "tel": r"[+\d].*", "urn": r"\w.*"}
        options += [f"{scheme}:{rest}" for scheme, rest in hostless.items() if schemes is None or scheme in schemes]
    return f"^({'|'.join(options) or '[]'})$"


def base64_of_ascii(symbols: str) -> str:
    """To go with a base64 format: the top bit of every byte is zero."""
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + symbols
    first, second, third = (
        "".join(re.escape(letter) for value, letter in enumerate(alphabet) if not value & bit) for bit in (32, 8, 2)
    )
    return f"^([{first}][{second}][{third}=].)*$"
