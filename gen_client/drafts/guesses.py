"""What a text is likely to go on with, judged by the prompt and by the text so far. The guide then picks among these.

the text ends in        a guess             since
"city": "San Fr         `ancisco`           the prompt has those words
"city": "San Francisco  `",\\n  "`           a comma follows them there, and that is the layout so far
",\\n  "                 `days`              it is the first of the prompt's words that the guide takes here
"""

import functools
import math
import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

_WORD_BYTES = rb"0-9A-Za-z\x80-\xff"
_WORD = re.compile(rb"[%s]+" % _WORD_BYTES)
_GAP = re.compile(rb"[^%s]+" % _WORD_BYTES)
_NEXT_WORD = re.compile(rb"(?P<gap>[^%s]{0,8})[%s]{1,32}" % (_WORD_BYTES, _WORD_BYTES))
_NAME = re.compile(rb"<\|[^<>]*\|>\w*|([%s_][%s_-]*)" % (_WORD_BYTES, _WORD_BYTES))
"""A template's marker, and the role after it, are no names."""
_KEY = re.compile(rb'([%s_-]+)(?:":|[=>])' % _WORD_BYTES)
_JOINS = re.compile(rb"[-./:@_'+,]{1,3}")
_OPENS_VALUE = re.compile(rb"(?:\A|[\"'(\[=>]|: )\Z")
_USUAL_GAPS = (b'": "', b'": ', b'", "', b', "', b'"}', b"}", b'": {"', b'": [', b'"]', b"]", b'{"', b'{\n  "', b", ")
"""JSON's usual layout, until the text has shown its own."""
_LONGEST_MATCH, _TELLING_MATCH = 48, 12
_MOST_GAPS, _MOST_PLACES, _KEY_WITHIN, _MOST_INSIDE_WORDS = 12, 8, 256, 256


class Basis(Enum):
    """Why a guess is made. Each has a record of its own, which starts from the chance that is its value."""

    REST_OF_WORD = 0.9, "of a value that so far is a copy"
    JOINED_WORD = 0.85, "as in a code or an address"
    NEXT_WORD = 0.75, "after a space"
    LOWER_WORD = 0.25, "a small word after a name or a number, which is often past the value's end"
    ECHO = 0.15, "what followed the same few letters before"
    END_OF_COPY = 0.7, "punctuation follows the copied words"
    END_OF_WORD = 0.8, "the guide takes no more letters"
    LAYOUT = 0.85, "punctuation and spaces go on as before"
    NAME = 0.7, "a key or an option"

    @property
    def prior(self) -> float:
        return self.value[0]


class Guess(NamedTuple):
    text: bytes
    basis: Basis


class Guesser:
    def __init__(self, prompt: str) -> None:
        self._prompt = prompt.encode(errors="replace")
        self._gaps: dict[bytes, None] = {}
        """Those of the output, with the latest last."""
        self._read = 0

    @functools.cached_property
    def names(self) -> dict[bytes, list[int]]:
        """The prompt's words, each with the places among them at which it stands."""
        places: dict[bytes, list[int]] = {}
        for at, name in enumerate(filter(None, _NAME.findall(self._prompt))):
            places.setdefault(name, []).append(at)
        return places

    def ranked(self, names: list[bytes], text: bytes) -> list[bytes]:
        """First the one that the prompt has soonest after the text's last key, as in a list of keys."""
        keys = _KEY.findall(text, max(len(text) - _KEY_WITHIN, 0))
        after = self.names.get(keys[-1], [])[-_MOST_PLACES:] if keys else []

        def distance(name: bytes) -> float:
            places = self.names[name][-_MOST_PLACES:]
            return min((at - key for at in places for key in after if at > key), default=math.inf)

        return sorted(names, key=distance)

    def read(self, output: bytes) -> None:
        """Learns the layout from the output's runs of punctuation and spaces."""
        for gap in _GAP.finditer(output, min(self._read, len(output))):
            if gap.end() == len(output):
                self._read = gap.start()
                return
            # The indent after an opening brace shows the one after each comma, and that a line break ends the object.
            is_indented = gap[0][:1] in b"{[" and b"\n" in gap[0]
            for each in [b'"\n}', b'",' + gap[0][1:], gap[0]] if is_indented else [gap[0]]:
                self._gaps.pop(each, None)
                self._gaps[each] = None
            while len(self._gaps) > _MOST_GAPS:
                del self._gaps[next(iter(self._gaps))]
        self._read = len(output)

    def guesses(self, text: bytes, takes_any_word: bool) -> Iterator[Guess]:
        """Best first. `takes_any_word` says that the guide is in free text, such as a string."""
        gap = text[len(text.rstrip(_NOT_WORD)) :]
        matched, following = self._longest_match(text)
        is_copy = matched >= _TELLING_MATCH + len(gap) or (
            matched > len(gap) and bool(_OPENS_VALUE.search(text[: len(text) - matched][-2:]))
        )
        word = _NEXT_WORD.match(following)
        is_lower = False
        if is_copy and word and not word["gap"]:
            yield Guess(word[0], Basis.NEXT_WORD if gap else Basis.REST_OF_WORD)
        elif is_copy and word and not gap and _JOINS.fullmatch(word["gap"]):
            yield Guess(word[0], Basis.JOINED_WORD)
        elif is_copy and word and not gap and word["gap"] == b" ":
            is_lower = word[0][1:2].islower() and not any(each.islower() for each in text[-matched:].split())
            if not is_lower:
                yield Guess(word[0], Basis.NEXT_WORD)
        if text == b"{":
            yield Guess(b'\n  "', Basis.LAYOUT)  # A chat model indents the JSON that is its whole answer.
        if gap and not takes_any_word:
            yield from (Guess(rest, Basis.LAYOUT) for rest in self._layouts(gap))
            if word and not word["gap"] and matched > len(gap):
                yield Guess(word[0], Basis.NAME)
        elif not gap and (is_copy or not takes_any_word):
            basis = Basis.END_OF_COPY if is_copy else Basis.END_OF_WORD
            closings = (rest for rest in self._layouts(b"") if not takes_any_word or rest[:1] == b'"')
            yield from (Guess(rest, basis) for rest in closings)
        if takes_any_word and word and matched > len(gap):
            yield Guess(word[0], Basis.LOWER_WORD if is_lower else Basis.ECHO)

    def _layouts(self, begun: bytes) -> Iterator[bytes]:
        """The rest of each known gap after what is begun of this one, and then after its last character."""
        known = [*reversed(self._gaps), *_USUAL_GAPS]
        if not begun:
            return iter(dict.fromkeys(each for gap in known for each in (gap, gap.removeprefix(b'"')) if each.strip()))
        rests = (gap.partition(start)[2] for start in dict.fromkeys([begun, begun[-2:], begun[-1:]]) for gap in known)
        is_whole = begun in known
        return iter(()) if is_whole and begun[-1:] == b'"' else filter(None, dict.fromkeys(rests))

    def _longest_match(self, text: bytes) -> tuple[int, bytes]:
        """The longest end of the text that begins with a word and has come before, and what followed it there."""
        starts = [word.start() for word in _WORD.finditer(text, max(len(text) - _LONGEST_MATCH, 0))]
        best = 0, b""
        for start in reversed(starts):
            end = text[start:]
            for source, stop in ((self._prompt, len(self._prompt)), (text, len(text) - 1)):
                if (at := _last_at_word_start(source, end, stop)) >= 0:
                    best = len(end), source[at + len(end) : at + len(end) + 40]
                    break
            else:
                break
        return best


_NOT_WORD = bytes(byte for byte in range(128) if not chr(byte).isalnum())


def _last_at_word_start(source: bytes, text: bytes, stop: int) -> int:
    """Among the last few places, since a long run of one letter has as many places as letters."""
    for _ in range(_MOST_INSIDE_WORDS):
        at = source.rfind(text, 0, stop)
        if at <= 0 or source[at - 1] in _NOT_WORD:
            return at
        stop = at + len(text) - 1
    return -1
