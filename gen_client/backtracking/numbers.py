"""Reads a number as people write it, where the masks refuse its separators and would end it at `84` of `84,212.7`."""

import re
import string
from collections.abc import Iterator

from gen_client.backtracking.base import Asking, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.guides.kinds import Json
from gen_client.tokens.spelling import token_index

_LONGEST = 40
"""In characters. A longer row of digits and separators is a list, and not one number."""
_SEPARATOR = "[- .,'’_:/()\u00a0\u202f]"
_DIGITS = re.compile(rf"[0-9]+(?:{_SEPARATOR}{{1,2}}[0-9]+)*+")
_UNFINISHED = re.compile(rf"{_DIGITS.pattern}{_SEPARATOR}{{0,2}}\Z")
_GROUPED = re.compile(
    # Groups of three, with India's groups of two before the last, and then a fraction after another mark.
    r"(?P<whole>[1-9][0-9]{0,2}(?:,[0-9]{2})*(?P<mark>[.,'’_ \u00a0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<fraction>[0-9]+))?(?![0-9])"
)
_LEADING_ZEROS = re.compile(r"0+(?P<number>[0-9]+(?:\.[0-9]+)?)\Z")
_DECIMAL_COMMA = re.compile(r"(?P<whole>[0-9]+),(?P<fraction>[0-9]{1,2}\Z|(?<=\A0,)[0-9]+)")


def last_digits(cursor: Cursor) -> str:
    """The digits and separators that the open value ends in."""
    found = _UNFINISHED.search(cursor.text[max(cursor.value.start, len(cursor.text) - _LONGEST) :])
    return found[0] if found and len(found[0]) < _LONGEST else ""


def as_number(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    """Writes the digits that the model goes on with, without its separators or with the guide's own."""
    begun = last_digits(cursor)
    if not begun or (offset := cursor.offset_of(len(cursor.text) - len(begun))) <= editor.last_start:
        return None
    words, _ = yield from editor.own_words(cursor, lambda more: _UNFINISHED.match(begun + more))
    found = _DIGITS.match(begun + words)
    if found is None or len(written := found[0]) <= len(begun):
        return None
    is_list = cursor.value.is_in_array and not cursor.value.is_in_string and "," in written
    for spelling in () if is_list else _plain_spellings(written):
        if (revision := editor.revise(offset, spelling, _continuing_tokens(editor, cursor))) is not None:
            return revision
    # Where the guide could end the number after its first group, the others are no part of it, as in 7.5 or 3-4.
    groups = re.findall("[0-9]+", written)
    if (after := editor.matcher_after(offset, groups[0])) is None:
        return None
    if not (after.forced_text() or _starting_with(editor, string.digits).issuperset(after.allowed_tokens())):
        return None
    filled = _filled(editor, offset, "".join(groups))
    return None if filled is None else editor.revise(offset, filled)


def as_whole_number(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    """Ends a number that the model is done with, as in `85 cm` or `56.`, where the masks would add digits to it."""
    yield from ()
    ending = re.search(r"[0-9](\.?)\Z", last_digits(cursor))
    taken = editor.text_of([step.token_id], cursor.index)
    if not (ending and taken and taken[0] in _continuing(cursor)) or editor.wanted(cursor)[:1].isdigit():
        return None
    return editor.revise(cursor.offset - len(ending[1]), "", _continuing_tokens(editor, cursor))


def _plain_spellings(written: str) -> Iterator[str]:
    """With no leading zeros or groups' marks, and a decimal point. Then also without its fraction, for an integer."""
    if found := _LEADING_ZEROS.match(written):
        yield found["number"]
    elif found := _GROUPED.match(written) or _DECIMAL_COMMA.match(written):
        whole = re.sub("[^0-9]", "", found["whole"])
        if found["fraction"]:
            yield f"{whole}.{found['fraction']}"
        yield whole


def _filled(editor: Editor, offset: int, digits: str) -> str | None:
    """The digits with the guide's own punctuation between them, if they are exactly as many as it takes."""
    text = digits[0]
    for digit in digits[1:]:
        if (punctuation := _forced_punctuation(editor, offset, text)) is None:
            return None
        text += punctuation + digit
    if (punctuation := _forced_punctuation(editor, offset, text)) is None:
        return None
    return None if any(editor.matcher_after(offset, text + punctuation + digit) for digit in string.digits) else text


def _forced_punctuation(editor: Editor, offset: int, text: str) -> str | None:
    if (after := editor.matcher_after(offset, text)) is None:
        return None
    found = re.match(f"{_SEPARATOR}*", after.forced_text().decode(errors="ignore"))
    return found[0] if found else ""


def _continuing(cursor: Cursor) -> str:
    """The characters with which the open number would go on."""
    is_json_number = isinstance(cursor.value.part, Json) and not cursor.value.is_in_string
    return string.digits + ".eE" * is_json_number


def _continuing_tokens(editor: Editor, cursor: Cursor) -> set[int]:
    return _starting_with(editor, _continuing(cursor))


def _starting_with(editor: Editor, chars: str) -> set[int]:
    index = token_index(editor.vocabulary)
    return {token_id for char in chars for token_id in index.starting_with(char.encode())}
