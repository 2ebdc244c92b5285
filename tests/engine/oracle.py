"""The slow matcher: it reads every token byte by byte, and allows those after which some stack is live."""

import functools

from engine.characters import alphabet_of, spells, usable_tokens
from engine.derivatives import InLexeme, Language
from engine.native import program_of


@functools.lru_cache(maxsize=8)
def _spelling(vocabulary):
    tokens = usable_tokens(vocabulary)
    return tokens, alphabet_of(tokens)


class Oracle:
    """A place is a frozenset of stacks. `first` says that no text and no token has come yet."""

    def __init__(self, vocabulary, guide):
        self._vocabulary = vocabulary
        self._tokens, alphabet = _spelling(vocabulary)
        self._specials = [t for t in vocabulary.special_ids if vocabulary.tokens[t] and t not in vocabulary.eos_ids]
        self.spells = functools.partial(spells, alphabet)
        self._language = Language(program_of(guide), alphabet)
        self._moves = {}
        self._interned = {}
        for name in ("_ready", "_settled", "mask"):
            setattr(self, name, functools.cache(getattr(self, name)))
        self.start = self._settled(frozenset({self._language.root}), False)

    def _ready(self, place):
        return {found for stack in place for found in self._language.ready(stack)}

    def _read(self, place, data):
        for byte in data:
            if not place:
                break
            if (following := self._moves.get((place, byte))) is None:
                tops = ((self._language.read(stack[0], byte), stack[1:]) for stack in self._ready(place) if stack)
                following = frozenset((top, *rest) for top, rest in tops if top is not None)
                following = self._moves[place, byte] = self._interned.setdefault(following, following)
            place = following
        return place

    def _settled(self, place, is_token):
        if is_token:
            place = ((self._language.end_token(stack[0]), *stack[1:]) for stack in place)
        return frozenset(filter(self._language.is_live, place))

    def _read_special(self, place, data):
        """The whole token must lie inside one literal."""
        stacks = set()
        for top, *rest in filter(None, self._ready(place)):
            if isinstance(top, InLexeme) and self._language.nodes[top.node].is_literal:
                for byte in data:
                    top = top and self._language.read(top, byte)
                stacks |= {(top, *rest)} if top else set()
        return frozenset(stacks)

    def after_text(self, place, data):
        return self._settled(self._read(place, data), False)

    def after_token(self, place, token, first=False):
        data = self._vocabulary.tokens[token]
        if token not in self._tokens:
            return self._settled(self._read_special(place, data), True)
        if first and self._vocabulary.drops_first_space:
            data = data.removeprefix(b" ")
        return self._settled(self._read(place, data), True)

    def is_complete(self, place):
        return () in self._ready(place)

    def mask(self, place, first=False):
        allowed = {token for token in [*self._tokens, *self._specials] if self.after_token(place, token, first)}
        return allowed | set(self._vocabulary.eos_ids if self.is_complete(place) else ())

    def forced_text(self, place, most):
        text = b""
        while len(text) < most and not self.is_complete(place):
            ways = [(byte, after) for byte in range(256) if (after := self.after_text(place, bytes([byte])))]
            if len(ways) != 1:
                break
            text, place = text + bytes([ways[0][0]]), ways[0][1]
        return text
