"""Spells as JSON what a model writes into a string as plain text.

In `{"text": "The 27" monitor` the masks read the second quotation mark as the string's end, and refuse ` monitor`.
What follows the mark shows that it was text, so it becomes `\\"`.
"""

import json
import re
from os.path import commonprefix

from gen_client.backtracking.base import Asking, Lookahead, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.guides.kinds import Json
from gen_client.tokens.spelling import token_index

_VALID = re.compile(r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_UNDECIDED = re.compile(r'"[ \t]*(?:,[ \t]*[-\w.]*)?')
_ENDS_STRING = re.compile(
    # After a comma: the next member or item, a key without quotation marks, or an item that is no string.
    r'"[ \t]*(?:[\r\n}\]`]|//|,[ \t]*(?:[\r\n"{}\[\]]|\w+:|(?:true|false|null|-?[0-9.]+)\s*[,\]\n]))'
)
_LACKS_CLOSE = re.compile(r'\n\s*(?:[}\]]|"\w+":|\Z)')
_LONGEST_COPY = 2000
"""In characters. A stream waits for the end of a copy, and each of its tokens costs a search of the prompt."""


def escape_start(cursor: Cursor) -> int | None:
    """Where an escape may yet go: at a string's closing mark, at an escape that is unfinished, or else at the end."""
    text, value = cursor.text, cursor.value
    if not (isinstance(value.part, Json) and text.startswith('"', value.start)):
        return None
    return len(text) - len(_at_fault(text[value.start + 1 :])[1]) if value.is_in_string else text.rindex('"')


def as_string(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    """Escapes a bare quotation mark, backslash or line break, or closes the string if the model is done with it."""
    if (start := escape_start(cursor)) is None or (offset := cursor.offset_of(start)) <= editor.last_start:
        return None
    value, written = cursor.value, cursor.text[start:]
    if value.is_in_string and not editor.wanted(cursor):
        return editor.revise(offset, '"')
    # A mark that the masks put there, as at a length limit, says nothing of what the model meant.
    if not value.is_in_string and editor.tokens.bytes_before(editor.tokens.token_at_byte(offset)) in editor.overruled:
        return None
    if not editor.wanted(cursor):
        return (yield from _if_it_goes_on(editor, offset)) if value.is_nested and written == '"' else None
    words, _ = yield from editor.own_words(cursor, lambda more: _is_undecided(written + more, value.is_nested))
    meant = _mended(written + words, value.is_nested)
    return None if meant is None or (written and meant == '"') else editor.revise(offset, meant)


def _if_it_goes_on(editor: Editor, offset: int) -> Asking[Revision | None]:
    """A model that would stop inside an object has lost its way. The mark was text if words follow it once escaped."""
    if (escaped := editor.respelled(offset, '\\"')) is None:
        return None
    step: Step = yield Lookahead(escaped.count, escaped.token_ids)
    following = editor.text_of([step.favourite], escaped.count + 1)
    return editor.revise(offset, '\\"') if following.lstrip(" ")[:1].isalnum() else None


def _at_fault(text: str) -> tuple[str, str]:
    """Splits a string's text before the first thing that JSON does not allow in it."""
    valid = _VALID.match(text)
    assert valid is not None
    return valid[0], text[valid.end() :]


def _is_undecided(text: str, is_nested: bool) -> bool:
    """The text does not yet show whether its first bare quotation mark or line break ends the string.

    Where the string is the whole value any words may follow it, so only a later mark shows that it went on.
    """
    rest = _at_fault(text)[1]
    if rest.startswith("\n"):
        return bool(re.fullmatch(r'\s*(?:"\w*"?)?', rest))
    if is_nested or _ENDS_STRING.match(rest):
        return bool(_UNDECIDED.fullmatch(rest))
    return rest.startswith('"') and not re.search(r'["\n]', rest[1:])


def _mended(text: str, is_nested: bool) -> str | None:
    """The text with its first fault escaped, as far as the next one. If that fault ends the string, as far as that."""
    valid, rest = _at_fault(text)
    if not rest:
        return None
    goes_on = not _UNDECIDED.fullmatch(rest) if is_nested else '"' in rest[1:]
    if _LACKS_CLOSE.match(rest) or (rest[0] == '"' and (_ENDS_STRING.match(rest) or not goes_on)):
        return valid + '"'
    # Other languages escape an apostrophe, and JSON does not.
    escaped = "" if rest.startswith("\\'") else json.dumps(rest[0])[1:-1]
    return valid + escaped + _at_fault(rest[1:])[0]


def copy_start(cursor: Cursor, prompt: str) -> int | None:
    """The first apostrophe of an open string that so far copies the prompt, if that has quotation marks."""
    text, value = cursor.text, cursor.value
    if not value.is_in_string or (start := text.find("'", value.start)) < 0:
        return None
    return start if _source(_at_fault(text[value.start + 1 :])[0], prompt) is not None else None


def may_end_copy(data: bytes | bytearray) -> bool:
    """A quick test of an output whose last token has a quotation mark."""
    return data.rfind(b"'", -4 * _LONGEST_COPY) >= 0


def with_source_quotes(editor: Editor, cursor: Cursor, step: Step, prompt: str) -> Asking[Revision | None]:
    """At a string's end: gives a copy of the prompt's words its quotation marks back, where JSON made apostrophes.

    The model is shown the same words with no JSON around them, in case it was asked for apostrophes.
    """
    if not cursor.value.is_in_string:
        return None
    start = cursor.value.start + 1
    written, rest = _at_fault(cursor.text[start:] + editor.text_of([step.token_id], cursor.index))
    source = _source(written, prompt) if rest.startswith('"') else None
    if source is None or (plain := json.loads(f'"{written}"')) in prompt:
        return None
    restored = json.dumps(source, ensure_ascii=False)[1:-1]
    same = len(commonprefix([written, restored]))  # noqa: RUF071
    offset = cursor.offset_of(start) + len(written[:same].encode())
    if offset < 0 or written[same] != "'" or min(editor.overruled) > cursor.offset_of(start):
        return None
    before = commonprefix([plain, source])  # noqa: RUF071
    scores = (yield Lookahead(0, editor.spelled(before.removesuffix(" ")))).scores
    index, space = token_index(editor.vocabulary), b" " * before.endswith(" ")
    double, single = (
        scores[[at for at in index.starting_with(space + mark) if at < len(scores)]] for mark in (b'"', b"'")
    )
    if double.logsumexp(dim=0) <= single.logsumexp(dim=0):
        return None
    last_start, editor.last_start = editor.last_start, -1  # The copy is then exact, so this happens once to a string.
    revision = editor.revise(offset, restored[same:] + rest)
    editor.last_start = max(last_start, editor.last_start)
    return revision


def _source(written: str, prompt: str) -> str | None:
    """The stretch of the prompt that equals a JSON string's text, but for the kinds of quotation mark."""
    if len(written) > _LONGEST_COPY or "'" not in written or '"' not in prompt:
        return None
    plain = json.loads(f'"{written}"')
    at = prompt.replace('"', "'").find(plain.replace('"', "'"))
    return None if at < 0 else prompt[at : at + len(plain)]
