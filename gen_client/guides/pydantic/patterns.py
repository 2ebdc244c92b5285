"""JSON Schema patterns for the strings that Pydantic's validators accept."""

import re
import string
from collections.abc import Sequence

from maskwire_proto.digit_ranges import digit_ranges

ASCII = r"^[\x00-\x7f]*$"
UNPADDED = r"^([^\s\x1c-\x1f\x85]([\s\S]*[^\s\x1c-\x1f\x85])?)?$"
DECIMAL = r"-?(0|[1-9]\d{0,27})(\.\d{1,28})?"
FRACTION = r"^-?\d{1,30}(/[1-9]\d{0,29})?$"
COMPLEX = rf"^{DECIMAL}(j|[+-]\d{{1,28}}(\.\d{{1,28}})?j)?$"
BYTE_SIZE = r"^\d{1,15}(\.\d{1,15})? ?([KMGTPE]i?|k)?B$"
HEX = "^([0-9A-Fa-f]{2})*$"

_NOTHING = r"[^\s\S]"  # Python would read [] as the start of a class.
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


def integers(low: int, high: int) -> str:
    """A group that matches the integers from `low` to `high`."""
    options = [
        f"{sign}{prefix}[{first}-{last}]" + (rf"\d{{{least},{most}}}" if most else "")
        for sign, magnitudes in (("", (max(low, 0), high)), ("-", (max(-high, 1), -low)))
        for prefix, first, last, least, most in digit_ranges(*magnitudes)
    ]
    return f"({'|'.join(options) or _NOTHING})"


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
    return f"^({'|'.join(options) or _NOTHING})$"


def base64_of_ascii(symbols: str) -> str:
    """To go with a base64 format: the top bit of every byte is zero."""
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + symbols
    first, second, third = (
        "".join(re.escape(letter) for value, letter in enumerate(alphabet) if not value & bit) for bit in (32, 8, 2)
    )
    return f"^([{first}][{second}][{third}=].)*$"
