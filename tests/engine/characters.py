"""Which characters some bytes may become, found from Python's own encoders, and which ones a vocabulary can spell."""

import bisect
import functools
import json
import re

EVERYTHING = [(0, 0xD7FF), (0xE000, 0x10FFFF)]
UNESCAPED = [(0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF)]
_BLOCKS = [range(0xD800), range(0xE000, 0x10000), range(0x10000, 0x110000)]


def _utf8(code_point):
    return chr(code_point).encode()


def _escape(code_point):
    return b"\\u%04x" % code_point if code_point < 0x10000 else json.dumps(chr(code_point))[1:-1].encode()


@functools.cache
def decode(data, in_json):
    """The character that the bytes spell, or None, and the ranges of characters whose spelling starts with them."""
    spell = _utf8
    if in_json and (data[0] < 0x20 or data == b'"'):
        return None, []
    if in_json and data[:1] == b"\\":
        if re.fullmatch(rb'\\["\\/bfnrt]', data):
            return json.loads(b'"%s"' % data), []
        spell, data = _escape, re.sub(rb"[A-F]", lambda digit: digit[0].lower(), data)
    ranges = []
    for block in _BLOCKS:  # Within a block, spellings sort as their code points do.
        low = bisect.bisect_left(block, data, key=spell)
        high = bisect.bisect_left(block, data + b"\xff", key=spell)
        if low < high and spell(block[low]) == data:
            return chr(block[low]), []
        if low < high:
            ranges.append((block[low], block[high - 1]))
    return None, ranges


def overlaps(first, last, ranges):
    return [(max(first, low), min(last, high)) for low, high in ranges if low <= last and first <= high]


def _decoded(data):
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def usable_tokens(vocabulary):
    """The ordinary tokens by id. One that splits a character counts only if every character can be finished."""
    apart = vocabulary.special_ids | set(vocabulary.eos_ids)
    tokens = {token: data for token, data in enumerate(vocabulary.tokens) if data and token not in apart}
    if set(tokens.values()) >= {bytes([byte]) for byte in range(0x80, 0xC0)}:
        return tokens
    return {token: data for token, data in tokens.items() if _decoded(data)}


def alphabet_of(tokens):
    """The ranges of characters that are a token of their own, or whose bytes each are."""
    ranges = []
    for data in tokens.values():
        if len(text := _decoded(data) or "") == 1:
            ranges.append((ord(text), ord(text)))
        elif len(data) == 1:
            ranges += decode(data, False)[1]
    merged = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            first, last = merged[-1][0], max(last, merged.pop()[1])
        merged.append((first, last))
    return merged


def spells(alphabet, text):
    return all(overlaps(ord(character), ord(character), alphabet) for character in text)
