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
    if start is None or not editor.wanted(cursor).strip() or (offset := cursor.offset_of(start)) <= editor.last_start:
        return None
    assert isinstance(quote, Quote)
    words, _ = yield from editor.own_words(cursor, lambda words: not _SENTENCE_END.search(words))
    begun = cursor.text[start:]
    stretch = _longest_stretch(begun + words, quote.source)
    line_start = quote.source[: quote.source.index(stretch)].rpartition("\n")[2] if quote.unit == "line" else ""
    revision = editor.revise(offset, line_start + stretch) if len(stretch) > len(begun) else None
    editor.last_start = offset  # The model is asked once for each quote, whatever comes of it.
    return revision


def _longest_stretch(said: str, source: str) -> str:
    """In the source's own case. It has two words at least, since one could be from anywhere, or else is empty."""
    words, lowered, longest = list(_WORD.finditer(said)), source.lower(), ""
    for at, first in enumerate(words):
        for last in words[at + 1 :]:
            stretch = said[first.start() : last.end()]
            # The plain search is far quicker, and nearly always fails.
            found = stretch.lower() in lowered and re.search(rf"(?i)(?<!\w){re.escape(stretch)}(?!\w)", source)
            if not found:
                break
            longest = max(longest, found[0], key=len)
    return longest
