"""Starts a `Quote` at the passage that the model means.

A model that begins "The sentence about dogs is" would be held to wherever the source has "The". So it finishes its
sentence, and the quote starts again with the longest stretch of that which the source has too.
"""

import re

from gen_client.backtracking.base import Asking, Revision, Step
from gen_client.backtracking.editor import Cursor, Editor
from gen_client.guides.quote import Quote

_MOST_WORDS = 6
"""A quote that is longer than this is the one that the model meant, and a stream need wait no longer."""
_WORD = re.compile(r'[^\s"“”*]*\w')
_SENTENCE_END = re.compile(r'(?<!\d)[.!?]["”]?\s*\Z')


def quote_start(cursor: Cursor) -> int | None:
    """Where an open quote begins, while it may still start again."""
    is_short = isinstance(cursor.value.part, Quote) and len(cursor.text[cursor.value.start :].split()) <= _MOST_WORDS
    return cursor.value.start if is_short else None


def as_quote(editor: Editor, cursor: Cursor, step: Step) -> Asking[Revision | None]:
    quote, start = cursor.value.part, quote_start(cursor)
    if start is None or not editor.wanted(cursor).strip():
        return None
    if (offset := cursor.offset_of(start)) <= max(editor.last_start, editor.last_quote):
        return None
    assert isinstance(quote, Quote)
    editor.last_quote = offset
    words, _ = yield from editor.own_words(cursor, lambda words: not _SENTENCE_END.search(words))
    begun = cursor.text[start:]
    # One word could be from anywhere. So could two, such as "in the", and they do not outweigh a start that fits.
    found = _longest_stretch(begun + words, quote.source, least_words=3 if begun else 2)
    if found is None or len(found[0]) <= len(begun):
        return None
    is_ambiguous = found.re.search(quote.source, found.end()) is not None
    if is_ambiguous and (begun or quote.unit == "line"):
        return None
    line_start = quote.source[: found.start()].rpartition("\n")[2] if quote.unit == "line" else ""
    return editor.revise(offset, line_start + found[0])


def _longest_stretch(said: str, source: str, least_words: int) -> re.Match[str] | None:
    """Its first place in the source, in whatever case."""
    words, lowered, longest = list(_WORD.finditer(said)), source.lower(), None
    for at, first in enumerate(words):
        for last in words[at + least_words - 1 :]:
            stretch = said[first.start() : last.end()]
            # The plain search is far quicker, and nearly always fails.
            found = stretch.lower() in lowered and re.search(rf"(?i)(?<!\w){re.escape(stretch)}(?!\w)", source)
            if not found:
                break
            if longest is None or len(found[0]) > len(longest[0]):
                longest = found
    return longest
