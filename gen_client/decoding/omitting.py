"""Leaves out the optional keys whose values greedy search would make up.

After `"phone":` the model gives `null` 10%, and a quote 80%. But the quote stands for every number that it could make
up, and the one that it goes on to write has 0.1%. So the key is left out. A number that it copies has nearly all 80%.

A model that would write "(555) 0142" was not shown the pattern that asks for "5550142". So where the masks overrule it
within a value, the spelling costs nothing.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gen_client.decoding.rewriting import Reviser, Revision, respelled
from gen_client.guides.kinds import Json
from gen_client.prompts.places import Place, root_place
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
    odds: float | None = None
    """The log-odds of some value against null. A value's first token shows its type, which is for the schema to say."""
    spelling: float = 0
    """The log-probability of its value's other tokens so far."""
    is_own_spelling: bool = True
    """Each of those was the model's favourite, and so not the choice of the masks."""

    @property
    def is_doubtful(self) -> bool:
        return self.odds is not None and self.odds + (self.spelling if self.is_own_spelling else 0) < 0


@dataclass
class _Level:
    """An open object or array, or the text around them all."""

    inner: Place | None
    """That of the value that comes next. None within a key."""
    object: Place | None = None
    key: bytearray = field(default_factory=bytearray)


class NullWeigher(Reviser):
    """Takes out each optional member whose number or short text the model finds less likely than null."""

    keeps_rest = True

    def __init__(
        self, guide: Json[Any], transcript: Transcript, tokenizer: Tokenizer, vocabulary: Vocabulary, *, fit: bool
    ) -> None:
        self._is_typed, self._fit = guide.python_type is not None, fit
        self._transcript, self._tokenizer, self._vocabulary = transcript, tokenizer, vocabulary
        spellings = {text: token_index(vocabulary).first_token(text) for text in (b"null", b" null")}
        self._null_ids = [at for text, at in spellings.items() if at is not None and vocabulary.tokens[at] == text]
        self._levels = [_Level(root_place(guide.text))]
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
        if member is not None and had_key and member.odds is None:
            null = float(offered[self._null_ids].logsumexp(dim=0))
            member.odds = math.log(max(-math.expm1(null), 1e-9)) - null
            self._member, had_key = member if null >= LEAST_LOGPROB else None, False
        self._scan(data, self._scanned)
        self._scanned, ending = len(data), b""
        if member is not None and member is self._member and member.odds is not None:
            if had_key:
                member.spelling += logprobs[-1]
                member.is_own_spelling = member.is_own_spelling and logprobs[-1] >= float(offered.max())
            if len(data) - (member.value_start or len(data)) > _LONGEST_VALUE:
                # Where no key is left, the masks refuse the comma that would end a number, and digits come instead.
                if not self._in_string and member.odds + member.spelling < 0 and self._only_closes():
                    self._unwanted.append((member.start, len(data)))
                    ending = b"}"
                self._member = None
        if not self._unwanted:
            return None
        has_gone_on = data[self._unwanted[-1][1] :].strip() and (self._member is None or self._member.has_key)
        is_short_of_tokens = has_gone_on and (is_last or self._budget_binds())
        is_overdue = has_gone_on and self._member is None and len(tokens) - self.safe_count > _MOST_HELD
        if not (ending or is_short_of_tokens or is_overdue or len(self._levels) == 1):
            return None
        self._member = None  # It stays, or two members could take each other's place for ever.
        return self._without_unwanted(ending)

    def _budget_binds(self) -> bool:
        matcher = self._transcript.follower.matcher
        return self._fit and matcher is not None and matcher.budget_binds

    def _only_closes(self) -> bool:
        """The guide allows a brace next, and no comma."""
        end = len(self._transcript.tokens.data)
        comma, brace = (self._respelled(end, text) for text in (b",", b"}"))
        return comma is None and brace is not None

    def _respelled(self, start: int, text: bytes) -> Revision | None:
        return respelled(self._transcript, self._tokenizer, self._vocabulary, start, text)

    def _scan(self, data: bytes | bytearray, start: int) -> None:
        for at in range(start, len(data)):
            byte, member, level = data[at], self._member, self._levels[-1]
            if level.inner is None:
                level.key.append(byte)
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
                self._follow_nesting(byte)
                self._member = _Candidate(at + (byte in b"{")) if self._levels[-1].inner is None else None
            elif byte in b":" and level.object is not None:
                key = json.loads(level.key[:-1])
                level.inner = level.object.member(key)
                if member is not None:
                    member.has_key = True
                    self._member = member if level.object.is_optional(key) and self._is_weighed(level.inner) else None
            elif member is not None and member.has_key and byte not in _SPACE:
                member.value_start = member.value_start or at
                if member.odds is None or (member.value_start == at and byte in b"ntf"):
                    self._member = None

    def _follow_nesting(self, byte: int) -> None:
        level = self._levels[-1]
        if byte in b"]}":
            del self._levels[max(len(self._levels) - 1, 1) :]
        elif level.inner is not None and byte in b"{[":
            self._levels.append(_Level(None, level.inner) if byte in b"{" else _Level(level.inner.item()))
        elif level.object is not None:
            self._levels[-1] = _Level(None, level.object)

    def _is_weighed(self, value: Place) -> bool:
        """Not if its absence stands for another value, as it does for a default factory, which Pydantic does not show.

        Nor if it is from a list that the model has not seen, and so may well take null for the nearest thing.
        """
        defaults = value.said("default")
        means_null = all(each is None for each in defaults) if defaults else not self._is_typed
        return means_null and not (value.said("enum") or value.said("const"))

    def _end_value(self, end: int) -> None:
        if (member := self._member) is not None and member.value_start is not None:
            if member.is_doubtful:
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
            if (found := self._respelled(start, after)) is not None:
                revision, rest, rest_start, self._scanned = found, after, start, start + len(after)
            elif ending and revision is None:
                rest = ending = b""
        self._unwanted = []
        self._scan(ending, 0)
        return revision
