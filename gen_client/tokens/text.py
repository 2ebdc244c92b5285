"""The text of a token sequence, with the way back from its characters to its tokens.

GPT-2 spells "🦜" as the tokens F0 9F, A6 and 9C. No token has a character to itself, so decoding them one by one
loses it. Here all three begin in character 0, which is complete after the third.
"""

import codecs
import copy
from bisect import bisect_left, bisect_right
from collections.abc import Container
from typing import NamedTuple, Self

from gen_client.tokens.vocabulary import Vocabulary


class _End(NamedTuple):
    """Where things stand after a token."""

    first_char: int
    """The character that holds the token's first byte."""
    chars_begun: int
    chars_complete: int
    size: int
    pending: bytes
    """The bytes of a character that is not complete yet."""
    lead: bytes
    """What is still to be left out, if the next token starts with it."""


class TokenText:
    """Grows and shrinks at its end. The `silent` tokens have no text. With `continues`, other text came before.

    If the tokens start with `lead`, it is no part of the text.
    """

    def __init__(
        self, vocabulary: Vocabulary, silent: Container[int] = (), *, continues: bool = False, lead: bytes = b""
    ) -> None:
        self.token_ids: list[int] = []
        self.data = bytearray()
        self._vocabulary = vocabulary
        self._silent = silent
        self._ends = [_End(-1, 0, 0, 0, b"", lead or b" " * (vocabulary.drops_first_space and not continues))]
        # Joined only when read, so that appending many tokens takes linear time.
        self._pieces = [""]

    @classmethod
    def empty(cls) -> Self:
        return cls(Vocabulary([], frozenset(), ()))

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def text(self) -> str:
        """The complete characters."""
        if len(self._pieces) > 1:
            self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def final_text(self) -> str:
        """The text if no token follows: a character that was cut short becomes U+FFFD."""
        return self.text + self._ends[-1].pending.decode(errors="replace")

    def append(self, token_id: int) -> None:
        tokens = self._vocabulary.tokens
        data = tokens[token_id] if 0 <= token_id < len(tokens) and token_id not in self._silent else b""
        _, _, chars, size, pending, lead = self._ends[-1]
        if lead and data and token_id in self._vocabulary.special_ids:
            lead = b""  # As in the masks, a special token stands for its whole text.
        elif lead:
            data, lead = (b"", lead[len(data) :]) if lead.startswith(data) else (data.removeprefix(lead), b"")
        first_char = chars + len((pending + data[:1]).decode(errors="replace")) - 1 if pending else chars
        pending += data
        piece, used = codecs.utf_8_decode(pending, "replace", False)
        pending, chars = pending[used:], chars + len(piece)
        begun = chars + len(pending.decode(errors="replace")) if pending else chars
        self._ends.append(_End(first_char, begun, chars, size + len(data), pending, lead))
        self._pieces.append(piece)
        self.token_ids.append(token_id)
        self.data += data

    def rewind(self, count: int) -> None:
        """Keep the first `count` tokens at most."""
        if count < len(self):
            del self.token_ids[count:], self._ends[count + 1 :]
            del self.data[self._ends[-1].size :]
            self._pieces = [self.text[: self._ends[-1].chars_complete]]

    def fork(self) -> Self:
        other = copy.copy(self)
        other.token_ids, other.data = self.token_ids.copy(), self.data.copy()
        other._ends, other._pieces = self._ends.copy(), [self.text]
        return other

    def detached(self) -> Self:
        """A copy that can be read but not added to. It is small, since it holds no vocabulary."""
        other = self.fork()
        other._vocabulary = Vocabulary([], self._vocabulary.special_ids & frozenset(self.token_ids), ())
        return other

    def is_special(self, index: int) -> bool:
        return self.token_ids[index] in self._vocabulary.special_ids

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """The fewest tokens that cover these characters, end exclusive. No characters take no tokens."""
        first = bisect_right(self._ends, start, key=lambda token: token.chars_begun) - 1
        if start == end:
            return first, first
        return first, bisect_left(self._ends, end, key=lambda token: token.first_char) - 1

    def token_at_byte(self, offset: int) -> int:
        return bisect_right(self._ends, offset, key=lambda token: token.size) - 1

    def bytes_before(self, index: int) -> int:
        return self._ends[index].size

    def chars_before(self, index: int) -> int:
        """The characters that are complete before this token."""
        return self._ends[index].chars_complete

    def splits_character(self, index: int) -> bool:
        """This token starts inside a character."""
        return bool(self._ends[index].pending)

    def lead_at(self, index: int) -> bytes:
        """What a token in this place starts with, before any text."""
        return self._ends[index].lead
