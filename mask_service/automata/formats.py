"""JSON Schema's and Pydantic's string formats, as regexes that bracket each from inside and from outside."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from mask_service.automata.budget import constant
from mask_service.automata.counted import Counted
from mask_service.automata.python_syntax import python_expression, python_regex
from mask_service.limits import Limits


class Format(NamedTuple):
    """Every word of `inner` is valid, and every valid string is in `outer`. They are equal if the format is exact."""

    inner: Counted
    outer: Counted


class _Definition(NamedTuple):
    inner: str
    outer: str | None = None
    """None if `inner` is exact."""
    max_length: int | None = None
    """For `inner`."""


_ANY = "(?s:.*)"
_HEX = "[0-9A-Fa-f]"
_NON_ASCII = r"\x80-\U0010ffff"

# RFC 3339. Python's types have no year 0000 and no leap second.
_LEAP = "(0[48]|[2468][048]|[13579][26])"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_ANY_DATE = f"([0-9]{{4}}-({_DAY})|([0-9]{{2}}{_LEAP}|(00|{_LEAP})00)-02-29)"
_DATE = f"(?!0000){_ANY_DATE}"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_MINUTE}:[0-5][0-9](\.[0-9]+)?([Zz]|[+-]{_MINUTE})"
_ANY_TIME = rf"({_TIME}|23:59:60(\.[0-9]+)?[Zz]|{_MINUTE}:60(\.[0-9]+)?[+-]{_MINUTE})"


def _duration(count: str) -> str:
    def run(large: str, middle: str, small: str) -> str:
        from_middle = f"{count}{middle}({count}{small})?"
        return f"({count}{large}({from_middle})?|{from_middle}|{count}{small})"

    return f"P({run(*'YMD')}(T{run(*'HMS')})?|T{run(*'HMS')}|{count}W)"


# RFC 3986's addresses.
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_PIECE = f"{_HEX}{{1,4}}"
_IPV4_PREFIX, _IPV6_PREFIX = "(3[0-2]|[12]?[0-9])", "(12[0-8]|1[01][0-9]|[1-9]?[0-9])"


def _ipv6() -> str:
    def exactly(pieces: int) -> str:
        if pieces < 2:
            return _PIECE * pieces
        return f"({_PIECE}:){{{pieces - 2}}}({_PIECE}:{_PIECE}|{_IPV4})"

    def at_most(pieces: int) -> str:
        return f"({_PIECE}(:{_PIECE}){{0,{pieces - 1}}})?" if pieces else ""

    return "({})".format("|".join([exactly(8), *(f"{at_most(7 - after)}::{exactly(after)}" for after in range(8))]))


def _ipv4_network() -> str:
    """The bits past the prefix are zero."""
    options = [r"0\.0\.0\.0/0"]
    for prefix in range(1, 33):
        whole, bits = divmod(prefix - 1, 8)
        last = "|".join(map(str, range(0, 256, 128 >> bits)))
        options.append(rf"({_OCTET}\.){{{whole}}}({last})(\.0){{{3 - whole}}}/{prefix}")
    return "|".join(options)


def _ipv6_network() -> str:
    """Whole pieces within the prefix, then `::`."""
    options = [f"::/{_IPV6_PREFIX}", f"{_PIECE}(:{_PIECE}){{7}}/128"]
    for pieces in range(1, 8):
        options.append(f"{_PIECE}(:{_PIECE}){{{pieces - 1}}}::/({'|'.join(map(str, range(16 * pieces, 129)))})")
    return "|".join(options)


_IPV6 = _ipv6()
_LOOSE_IPV4 = rf"{_IPV4}(/[0-9.]+)?"
_LOOSE_IPV6 = rf"{_IPV6}(%[^/%]+)?(/[0-9]+)?"

# RFC 1123. A label with hyphens in its third and fourth places is valid only if it decodes as Punycode.
_ANY_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_LABEL = f"(?![^.]{{2}}--){_ANY_LABEL}"
_HOSTNAME = rf"{_LABEL}(\.{_LABEL})*"
# Lower-case Latin, Greek and Cyrillic, kana, Han and Hangul. Ten of them fit in 63 characters of Punycode.
_IDN_LETTER = (
    r"[a-z0-9\xe0-\xf6\xf8-\xff\u03ac-\u03ce\u0430-\u045f\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3]"
)
_IDN_HOSTNAME = rf"({_HOSTNAME}|{_IDN_LETTER}{{1,10}}(\.{_IDN_LETTER}{{1,10}}){{0,3}})"

# RFC 5321's Mailbox.
_ATOM = "A-Za-z0-9!#$%&'*+/=?^_`{|}~"
_LOCAL = rf"(?=[^@]{{1,64}}@)[{_ATOM}-]+(\.[{_ATOM}-]+)*"
_IDN_LOCAL = rf"(?=[^@]{{1,16}}@)[{_ATOM}\xa0-\U0010ffff-]+(\.[{_ATOM}\xa0-\U0010ffff-]+)*"
_EMAIL = f"{_LOCAL}@{_HOSTNAME}"


def _any_email(wide: str) -> str:
    atom, label = f"[{_ATOM}{wide}-]+", f"[A-Za-z0-9{wide}]([A-Za-z0-9{wide}-]*[A-Za-z0-9{wide}])?"
    return rf'({atom}(\.{atom})*|"([ !#-\[\]-~{wide}]|\\[ -~])*")@({label}(\.{label})*|\[[!-Z^-~]+\])'


# RFC 3987's characters beyond ASCII.
_BASIC_UCS, _BASIC_PRIVATE = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef", r"\ue000-\uf8ff"
_UCS = (
    _BASIC_UCS + r"\U000e1000-\U000efffd" + "".join(rf"\U{plane:04x}0000-\U{plane:04x}fffd" for plane in range(1, 14))
)
_PRIVATE = _BASIC_PRIVATE + r"\U000f0000-\U000ffffd\U00100000-\U0010fffd"
_ANY_ADDRESS = rf"({_IPV6}|[vV]{_HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+)"


def _reference(relative: bool, address: str, wide: str = "", private: str = "") -> str:
    """RFC 3986. `address` goes in brackets, `wide` characters anywhere, and `private` ones in the query."""

    def one_of(extra: str) -> str:
        return f"([A-Za-z0-9._~!$&'()*+,;={extra}{wide}-]|%{_HEX}{_HEX})"

    rest = f"(/{one_of(':@/')}*)?"
    rooted = rf"//({one_of(':')}*@)?(\[{address}\]|{one_of('')}*)(:[0-9]*)?{rest}|/({one_of(':@')}+{rest})?"
    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    start = f"({scheme}){'?' * relative}({rooted}|)|{scheme}{one_of(':@')}+{rest}"
    if relative:
        start += f"|{one_of('@')}+{rest}"
    return rf"({start})(\?{one_of(':@/?' + private)}*)?(#{one_of(':@/?')}*)?"


def _uri(relative: bool) -> _Definition:
    return _Definition(_reference(relative, _IPV6), _reference(relative, _ANY_ADDRESS))


def _iri(relative: bool) -> _Definition:
    """jsonschema's checker knows only the first plane of Unicode, and misreads most addresses with `::`."""
    inner = _reference(relative, f"{_PIECE}(:{_PIECE}){{7}}", _BASIC_UCS, _BASIC_PRIVATE)
    return _Definition(inner, _reference(relative, _ANY_ADDRESS, _UCS, _PRIVATE))


def _uri_template(operators: str) -> str:
    """RFC 6570."""
    word = f"([A-Za-z0-9_]|%{_HEX}{_HEX})+"
    variable = rf"{word}(\.{word})*(:[1-9][0-9]{{0,3}}|\*)?"
    return rf"([!#$&-;=?-\[\]_a-z~{_UCS}{_PRIVATE}]|%{_HEX}{_HEX}|\{{[{operators}]?{variable}(,{variable})*\}})*"


def _regex() -> str:
    """Patterns that are valid in both ECMA-262 and Python, with groups three deep."""
    escape = r"\\[dDsSwWfnrtv^$\\.*+?()\[\]{}|/]"
    member = rf"[^\\\[\]&|~^-]|[&|~][^\\\[\]&|~-]|{escape}|\\-|a-[a-z]|A-[A-Z]|0-[0-9]|1-[1-9]"
    atom = rf"[^^$\\*+?()\[\]{{}}|]|{escape}|\[\^?(-?({member})+[&|~]?-?)\]"
    ordered = "|".join(f"{least},[{least}-9]" for least in range(10))
    count = rf"([*+?]|\{{([0-9]{{1,3}},?|{ordered}|[0-9],[1-9][0-9]{{1,2}}|[1-9][0-9],[1-9][0-9]{{2}})\}})\??"
    pattern = rf"(({atom})({count})?|[$^|]|\\[bB])*"
    for _ in range(3):
        pattern = rf"(({atom}|\((\?:)?{pattern}\))({count})?|[$^|]|\\[bB])*"
    return pattern


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _versioned_uuid(version: int) -> _Definition:
    return _Definition(_uuid(str(version), "[89ABab]"))


def _base64(symbols: str, pad: str = "=") -> _Definition:
    letter = f"[A-Za-z0-9{symbols}]"
    return _Definition(f"({letter}{{4}})*({letter}[AQgw]{pad * 2}|{letter}{{2}}[AEIMQUYcgkosw048]{pad})?", _ANY)


_POINTER = "(/([^~]|~[01])*)?"
_STEPS_UP = "(0|[1-9][0-9]*)"

_DEFINITIONS: dict[str, Callable[[], _Definition]] = {
    "date": lambda: _Definition(_DATE, _ANY_DATE),
    "time": lambda: _Definition(_TIME, _ANY_TIME),
    "date-time": lambda: _Definition(f"{_DATE}[Tt]{_TIME}", f"{_ANY_DATE}[Tt]{_ANY_TIME}"),
    "duration": lambda: _Definition(_duration("[0-9]{1,6}"), f"(?ai:{_duration('[0-9]+')})"),
    "email": lambda: _Definition(_EMAIL, _any_email(""), 254),
    "idn-email": lambda: _Definition(f"{_EMAIL}|{_IDN_LOCAL}@{_IDN_HOSTNAME}", _any_email(_NON_ASCII), 200),
    "hostname": lambda: _Definition(_HOSTNAME, rf"{_ANY_LABEL}(\.{_ANY_LABEL})*\.?", 253),
    "idn-hostname": lambda: _Definition(_IDN_HOSTNAME, f"[A-Za-z0-9{_NON_ASCII}][A-Za-z0-9{_NON_ASCII}.-]*", 253),
    "ipv4": lambda: _Definition(_IPV4),
    "ipv6": lambda: _Definition(_IPV6),
    "uri": lambda: _uri(relative=False),
    "uri-reference": lambda: _uri(relative=True),
    "iri": lambda: _iri(relative=False),
    "iri-reference": lambda: _iri(relative=True),
    "uri-template": lambda: _Definition(_uri_template("+#./;?&"), _uri_template("+#./;?&=,!@|")),
    "json-pointer": lambda: _Definition(_POINTER),
    "relative-json-pointer": lambda: _Definition(
        f"(0|[1-9]+0?)(#|{_POINTER})",  # jsonschema's checker takes the 0 of 101 for a leading zero.
        f"{_STEPS_UP}([+-]{_STEPS_UP})?(#|{_POINTER})",
    ),
    "regex": lambda: _Definition(_regex(), _ANY),
    "uuid": lambda: _Definition(_uuid()),
    # Pydantic's own.
    **{f"uuid{version}": functools.partial(_versioned_uuid, version) for version in (1, 3, 4, 5, 6, 7, 8)},
    "ipvanyaddress": lambda: _Definition(f"{_IPV4}|{_IPV6}", f"{_IPV4}|{_IPV6}(%[^/%]+)?"),
    "ipv4interface": lambda: _Definition(f"{_IPV4}(/{_IPV4_PREFIX})?", _LOOSE_IPV4),
    "ipv6interface": lambda: _Definition(f"{_IPV6}(/{_IPV6_PREFIX})?", _LOOSE_IPV6),
    "ipvanyinterface": lambda: _Definition(
        f"{_IPV4}(/{_IPV4_PREFIX})?|{_IPV6}(/{_IPV6_PREFIX})?", f"{_LOOSE_IPV4}|{_LOOSE_IPV6}"
    ),
    "ipv4network": lambda: _Definition(_ipv4_network(), _LOOSE_IPV4),
    "ipv6network": lambda: _Definition(_ipv6_network(), _LOOSE_IPV6),
    "ipvanynetwork": lambda: _Definition(f"{_ipv4_network()}|{_ipv6_network()}", f"{_LOOSE_IPV4}|{_LOOSE_IPV6}"),
    "base64": lambda: _base64("+/"),
    "base64url": lambda: _base64("_-"),
}
FORMAT_NAMES = frozenset(_DEFINITIONS)


def string_format(name: str) -> Format | None:
    """None for a name that is only an annotation."""
    return _build(name) if name in _DEFINITIONS else None


@constant
def unpadded_base64url() -> Counted:
    """Pydantic demands the padding of `base64url`, but zod writes that format beside a pattern that forbids it."""
    return python_regex(_base64("_-", pad="").inner, Limits())


@constant
def _build(name: str) -> Format:
    limits = Limits()

    def compiled(pattern: str, max_length: int | None = None) -> Counted:
        return Counted(python_expression(pattern, limits).compile(limits.max_automaton_states), 0, max_length)

    definition = _DEFINITIONS[name]()
    inner = compiled(definition.inner, definition.max_length)
    return Format(inner, inner if definition.outer is None else compiled(definition.outer))
