"""Leaves out the optional keys whose values greedy search would make up.

After `"phone":` the model gives `null` 10%, and a quote 80%. But the quote stands for every number that it could make
up, and the one that it goes on to write has 0.1%. So the key is left out. A number that it copies has nearly all 80%.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from gen_client.decoding.rewriting import Reviser, Revision, respelled
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spelling import token_index
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary

LEAST_LOGPROB = math.log(0.001)
"""A token below this is not one that the model has in mind."""
_LONGEST_VALUE = 24
"""In bytes. Any longer text is unlikely, however much the model means to write one."""
_MOST_HELD = 64
"""Tokens that wait for a member before them to go. Once it has gone the model may write it again, so it goes late."""
_SPACE = b" \t\r\n"
_FIRST_COMMA = re.compile(rb"\A\s*,")


@dataclass
class _Candidate:
    """A member of an object, while it is being written and may yet go."""

    start: int
    """The byte of the comma before it, or the one after the brace."""
    has_key: bool = False
    value_start: int | None = None
    margin: float | None = None
    """The log-probability of its value so far, less that of null."""


class NullWeigher(Reviser):
    """Takes out of a JSON text each optional member whose short value the model finds less likely than null."""

    keeps_rest = True

    def __init__(
        self, optional: Iterable[str], transcript: Transcript, tokenizer: Tokenizer, vocabulary: Vocabulary
    ) -> None:
        """A key counts as `optional` wherever it stands, and the guide says whether it can go from there."""
        self._optional = {json.dumps(key, ensure_ascii=False).encode() for key in optional}
        self._transcript, self._tokenizer, self._vocabulary = transcript, tokenizer, vocabulary
        spellings = {text: token_index(vocabulary).first_token(text) for text in (b"null", b" null")}
        self._null_ids = [at for text, at in spellings.items() if at is not None and vocabulary.tokens[at] == text]
        self._brackets = bytearray()
        self._in_string = self._is_escaped = False
        self._member: _Candidate | None = None
        self._unwanted: list[tuple[int, int]] = []
        self._scan(transcript.prefix.encode(), 0)
        self._member, self._scanned = None, 0

    @property
    def safe_count(self) -> int:
        tokens = self._transcript.tokens
        if self._unwanted:
            return tokens.token_at_byte(self._unwanted[0][0])
        return len(tokens) if self._member is None else tokens.token_at_byte(self._member.start)

    def review(self, logprobs: Sequence[float], offered: torch.Tensor, is_last: bool) -> Revision | None:
        tokens, member = self._transcript.tokens, self._member
        data, had_key = tokens.data, member is not None and member.has_key
        if len(data) <= self._scanned:  # What followed a member is being fed again.
            return None
        if member is not None and had_key and member.margin is None:
            null = float(offered[self._null_ids].logsumexp(dim=0))
            # A value's first token shows its type, which is for the schema to say. So it stands for all but null.
            member.margin = math.log(max(-math.expm1(null), 1e-9)) - null
            self._member, had_key = member if null >= LEAST_LOGPROB else None, False
        self._scan(data, self._scanned)
        self._scanned, ending = len(data), b""
        if member is not None and member is self._member and member.margin is not None:
            member.margin += logprobs[-1] if had_key else 0
            if len(data) - (member.value_start or len(data)) > _LONGEST_VALUE:
                # Where no key is left, the masks refuse the comma that would end a number, and digits come instead.
                if not self._in_string and member.margin < 0:
                    self._unwanted.append((member.start, len(data)))
                    ending = b"}"
                self._member = None
        if not self._unwanted or self._member is not None:
            return None
        is_overdue = len(tokens) - self.safe_count > _MOST_HELD and data[self._unwanted[-1][1] :].strip()
        return self._without_unwanted(ending) if ending or is_overdue or not self._brackets else None

    def _scan(self, data: bytes | bytearray, start: int) -> None:
        for at in range(start, len(data)):
            byte, member = data[at], self._member
            if self._in_string:
                self._in_string = self._is_escaped or byte not in b'"'
                self._is_escaped = not self._is_escaped and byte in b"\\"
                if not self._in_string:
                    self._end_value(at + 1)
                continue
            if byte in _SPACE + b",}":
                self._end_value(at)
            self._in_string = byte in b'"'
            if byte in b"{[]},":
                if byte in b"{[":
                    self._brackets.append(byte)
                elif byte in b"]}":
                    del self._brackets[-1:]
                is_member = byte in b"{," and self._brackets.endswith(b"{")
                self._member = _Candidate(at + (byte in b"{")) if is_member else None
            elif member is None or byte in _SPACE:
                continue
            elif member.has_key:
                member.value_start = member.value_start or at
                if member.margin is None or (member.value_start == at and byte in b"n"):
                    self._member = None
            elif byte in b":":
                member.has_key = True
                if bytes(data[member.start : at]).strip(_SPACE + b",") not in self._optional:
                    self._member = None

    def _end_value(self, end: int) -> None:
        if (member := self._member) is not None and member.value_start is not None:
            if member.margin is not None and member.margin < 0:
                self._unwanted.append((member.start, end))
            self._member = None

    def _without_unwanted(self, ending: bytes) -> Revision | None:
        """Last first, so that the places of the others hold."""
        whole, revision = self._transcript.tokens.data, None
        rest, rest_start = ending, len(whole)
        for start, end in reversed(self._unwanted):
            after = bytes(whole[end:rest_start]) + rest
            if whole[start] not in b",":
                after = _FIRST_COMMA.sub(b"", after)
            if (found := respelled(self._transcript, self._tokenizer, self._vocabulary, start, after)) is not None:
                revision, rest, rest_start, self._scanned = found, after, start, start + len(after)
            elif ending and revision is None:
                rest = ending = b""
        self._unwanted = []
        self._scan(ending, 0)
        return revision
