"""Strings guesses together into a draft: the tokens that a row is likely to take next, each with its chance.

Text that the guide forces is the sure case. Elsewhere the first guess that the guide allows is taken, and the draft
ends once its chance is too low to pay for another token. Chances come from how guesses of the same basis have fared in
this call, and never from a clock, so a run repeats.
"""

import functools
import re
from collections import Counter
from collections.abc import Generator
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from gen_client.client import MaskClient
from gen_client.drafts.guesses import Basis, Guess, Guesser
from gen_client.matcher import Matcher, mask_words
from gen_client.tokens.spelling import spell, token_index
from maskwire_proto.errors import TokenRejected

_PRIOR_WEIGHT = 4
"""A basis's first chance counts as this many guesses."""
_MOST_BYTES = 160
_MOST_NAMES_RANKED, _MOST_NAMES_TRIED = 64, 8
_PROSE = re.compile(rb"[\w .,;!?'\x80-\xff-]*")
_ANY_WORD = (b"z", b"Q", b"7", b" ")
"""A guide that takes each of these is in free text."""


class Draft(NamedTuple):
    token_ids: list[int]
    chances: list[float]
    """For each token, that it and all before it are taken."""


Drafting = Generator[tuple[Matcher, list[int]], None, Draft]
"""Pauses before it needs the masks along some tokens, so that a batch can ask a service for them in one message."""


NO_DRAFT = Draft([], [])


class DraftRecord:
    """How guesses have fared in one call, and what its rows share."""

    def __init__(self, client: MaskClient) -> None:
        self.tokenizer, self.vocabulary = client.tokenizer, client.vocabulary
        self._hits: Counter[Basis] = Counter()
        self._tries: Counter[Basis] = Counter()
        self._all_hits = self._expected_hits = float(_PRIOR_WEIGHT)
        self.mask = np.empty(mask_words(len(self.vocabulary.tokens)), np.int32)
        self.greedy = functools.lru_cache(4096)(functools.partial(spell, None, self.vocabulary))
        self.any_word = np.array([token_index(self.vocabulary).first_token(text) or 0 for text in _ANY_WORD])

    def chance(self, basis: Basis) -> float:
        # Only a guess after right ones is ever judged, so where guesses fail, the untried bases lose their credit too.
        prior = basis.prior * min(self._all_hits / self._expected_hits, 1)
        return (self._hits[basis] + prior * _PRIOR_WEIGHT) / (self._tries[basis] + _PRIOR_WEIGHT)

    def count(self, basis: Basis, is_hit: bool) -> None:
        self._tries[basis] += 1
        self._hits[basis] += is_hit
        self._all_hits += is_hit
        self._expected_hits += basis.prior

    def allowed(self, token_ids: np.ndarray) -> np.ndarray:
        """Which of these the last mask that was written allows."""
        return np.not_equal(self.mask[token_ids >> 5] >> (token_ids & 31) & 1, 0)  # type: ignore[no-any-return]


class Drafter:
    """Serves one row."""

    def __init__(self, record: DraftRecord, prompt: str) -> None:
        self._record, self._guesser = record, Guesser(prompt)
        self._last: list[tuple[int, Guess]] = []
        """The guesses of the last draft, each with its place in the output."""
        self._free_at: int | None = None
        """The output's length at the last draft, if the guide was in free text there."""

    def draft(self, output: bytes, matcher: Matcher | None, least: float) -> Drafting:
        """What follows the output, for which `matcher` stands, while the chance is at least `least`."""
        self._judge(output)
        self._guesser.read(output)
        if self._is_idle(output, least):
            return NO_DRAFT
        self._free_at = None
        text, chance, ends = output, 1.0, []
        while chance >= least and len(text) - len(output) < _MOST_BYTES:
            if matcher is not None:
                yield matcher, []
            if matcher is not None and (piece := matcher.forced_text()[:_MOST_BYTES]):
                after = yield from self._after(matcher, piece)
                if after is None:
                    break
            elif (found := (yield from self._guess(text, matcher))) is not None:
                (piece, basis), after = found
                self._last.append((len(text), Guess(piece, basis)))
                chance *= self._record.chance(basis)
            else:
                break
            text, matcher = text + piece, after
            ends.append((len(text) - len(output), chance))
        return self._as_tokens(output, text[len(output) :], [(end, p) for end, p in ends if p >= least])

    def _is_idle(self, output: bytes, least: float) -> bool:
        """The row is still in free text, with no guess worth making. Then no mask is needed before the pass."""
        if self._free_at is None or not _PROSE.fullmatch(output, self._free_at):
            return False
        guess = next(self._guesser.guesses(output, takes_any_word=True), None)
        if guess is not None and self._record.chance(guess.basis) >= least:
            return False
        self._last, self._free_at = [] if guess is None else [(len(output), guess)], len(output)
        return True

    def _judge(self, output: bytes) -> None:
        for start, (text, basis) in self._last:
            written = output[start : start + len(text)]
            if written != text:
                if len(commonprefix([written, text])) < len(written):  # noqa: RUF071
                    self._record.count(basis, is_hit=False)
                break
            self._record.count(basis, is_hit=True)
        self._last = []

    def _guess(
        self, text: bytes, matcher: Matcher | None
    ) -> Generator[tuple[Matcher, list[int]], None, tuple[Guess, Matcher | None] | None]:
        record = self._record
        if matcher is None:
            return next(((guess, None) for guess in self._guesser.guesses(text, takes_any_word=True)), None)
        matcher.fill_mask(record.mask)
        takes_any_word = bool(record.allowed(record.any_word).all())
        if takes_any_word and not self._last:
            self._free_at = len(text)
        starts_name = not (takes_any_word or text[-1:].isalnum())
        names = [self._names[0][at] for at in np.flatnonzero(record.allowed(self._names[1]))] if starts_name else []
        for guess in self._guesser.guesses(text, takes_any_word):
            if (after := (yield from self._after(matcher, guess.text))) is not None:
                return guess, after
        for name in self._guesser.ranked(names[:_MOST_NAMES_RANKED], text)[:_MOST_NAMES_TRIED]:
            if (after := (yield from self._after(matcher, name))) is not None:
                yield after, []
                # A word that merely begins a name, as "a" does "age", says nothing about it.
                if after.is_complete or after.forced_text()[:1] in (b'"', b">", b"=", b"(", b"<"):
                    return Guess(name, Basis.NAME), after
        return None

    @functools.cached_property
    def _names(self) -> tuple[list[bytes], np.ndarray]:
        """The prompt's words, and a token that each begins with."""
        index = token_index(self._record.vocabulary)
        firsts = {name: first for name in self._guesser.names if (first := index.first_token(name[:12])) is not None}
        return list(firsts), np.array(list(firsts.values()), dtype=np.int64)

    def _after(self, matcher: Matcher, text: bytes) -> Generator[tuple[Matcher, list[int]], None, Matcher | None]:
        """None if the guide does not allow the text. Any tokens that spell it will do to find that out."""
        if (token_ids := self._record.greedy(text)) is None:
            return None
        yield matcher, token_ids
        after = matcher.fork()
        try:
            for token_id in token_ids:
                after.advance(token_id)
        except TokenRejected:
            return None
        return after

    def _as_tokens(self, output: bytes, text: bytes, ends: list[tuple[int, float]]) -> Draft:
        """As the tokenizer splits the whole, which is how the model would write it."""
        record, chances, size, piece = self._record, [], 0, 0
        token_ids = spell(record.tokenizer, record.vocabulary, text[: ends[-1][0]], output[-16:]) if ends else None
        for token_id in token_ids or ():
            size += len(record.vocabulary.tokens[token_id])
            while ends[piece][0] < size:
                piece += 1
            chances.append(ends[piece][1])
        return Draft(token_ids or [], chances)
