"""What each guide matches, written from its description and without the compiler."""

import functools
import re

from gen_client import AnyOf, Choice, Concat, Regex, Repeat, Tag, Tagged, Text


def matches(guide, text):
    return len(text) in _ends(guide, text, 0)


@functools.lru_cache(maxsize=1 << 14)
def _ends(guide, text, start):
    """Each index at which a match of the guide that begins at `start` can end."""
    later = range(start, len(text) + 1)
    match guide:
        case str():
            return {start + len(guide)} if text.startswith(guide, start) else set()
        case Regex(pattern=pattern):
            return {end for end in later if re.fullmatch(pattern, text[start:end])}
        case Choice(options=parts) | AnyOf(parts=parts):
            return {end for part in parts for end in _ends(part, text, start)}
        case Concat(parts=parts):
            return _through(parts, text, {start})
        case Tag():
            return _through([guide.open, guide.body, guide.close], text, {start})
        case Repeat():
            found, ends = {start} if guide.min == 0 else set(), {start}
            for count in range(1, guide.min + len(text) + 2 if guide.max is None else guide.max + 1):
                ends = _through([guide.separator if count > 1 else "", guide.part], text, ends)
                found |= ends if count >= guide.min else set()
            return set() if guide.endless else found
        case Text():
            stops = later if guide.until is None else [text.find(guide.until, start)]
            stops = [stop for stop in stops if stop >= 0 and not any(x in text[start:stop] for x in guide.excluding)]
            # These definitions are tried with one token for each character.
            most = len(text) if guide.max_tokens is None else guide.max_tokens
            return {stop + len(guide.until or "") for stop in stops if stop - start <= most}
        case Tagged(tags=tags):
            found = {end for end in later if not any(tag.open in text[start:end] for tag in tags)}
            for tag in tags:
                for at in later:
                    # An `open` counts unless one that starts before it is whole by its end.
                    if not any(0 <= text.find(other.open, start, at + len(tag.open)) < at for other in tags):
                        found |= _through([tag, guide], text, {at})
            return found


def _through(parts, text, starts):
    for part in parts:
        starts = {end for start in starts for end in _ends(part, text, start)}
    return starts
