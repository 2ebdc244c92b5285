"""How a schema's values are to be written, and llguidance's `x-guidance`, with which a schema says so itself."""

from typing import Any, NamedTuple

from mask_service.compiler.json_text.objects import Order
from mask_service.compiler.schema.document import Document, shown
from mask_service.compiler.schema.terms import Atom
from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import GUIDANCE

_FOLLOWED_VALUES: dict[str, tuple[Any, ...]] = {
    "whitespace_flexible": (True, False),
    "item_separator": (",",),
    "key_separator": (":",),
    # These let llguidance loosen what it cannot enforce. There is nothing to loosen here.
    "coerce_one_of": (True, False),
    "lenient": (True, False),
}


class JsonOptions(NamedTuple):
    schema: str
    whitespace: str | None
    order: Order
    extra_keys: bool


def with_guidance(options: JsonOptions, document: Document) -> JsonOptions:
    """Whitespace must suit both the schema's `x-guidance` and the caller."""
    given = document.root.get(GUIDANCE, {}) if isinstance(document.root, dict) else {}

    def refusal(reason: str, *steps: str) -> GuideError:
        return document.error(reason, Atom({}, document.root), GUIDANCE, *steps)

    if not isinstance(given, dict):
        raise refusal(f"`{GUIDANCE}` must be an object, not {shown(given)}")
    for name, value in given.items():
        is_pattern = name == "whitespace_pattern" and isinstance(value, str)
        is_followed = isinstance(value, bool | str) and value in _FOLLOWED_VALUES.get(name, ())
        if value is not None and not is_pattern and not is_followed:
            reason = f"`{name}` of {shown(value)} is not supported; of `{GUIDANCE}`, whitespace can be set"
            raise refusal(f"{reason} with `whitespace_flexible` and `whitespace_pattern`", name)
    if (pattern := given.get("whitespace_pattern")) is not None:
        # llguidance takes at most one match in a gap. Of a class such as `\s`, only JSON's own whitespace is valid.
        whitespace = rf"(?=[ \t\r\n]*\Z)(?:{pattern})?"
    elif given.get("whitespace_flexible") is False:
        whitespace = ""
    else:
        return options
    both = whitespace if options.whitespace is None else rf"(?=(?:{options.whitespace})\Z){whitespace}"
    return options._replace(whitespace=both)
