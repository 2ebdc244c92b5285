"""Reads one row's text and proposes revisions of it, each checked against the guide."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from gen_client.backtracking.base import Asking, Lookahead, Revision, Step, follower_after, respelled
from gen_client.client import MaskClient
from gen_client.matcher import Matcher
from gen_client.results.open_value import OpenValue, OpenValueFinder
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spelling import spell

_MOST_LOOKAHEAD = 32


@dataclass
class Cursor:
    """A place between two of a row's tokens."""

    index: int
    """Of the token after it."""
    offset: int
    """In bytes of the output."""
    text: str
    """The prefix and the output before it."""
    value: OpenValue
    unmasked: list[int] = field(default_factory=list)
    """The tokens with which the model would go on from here, as far as they are known. Its favourite comes first."""

    def offset_of(self, char: int) -> int:
        """Of a character of `text`. It is negative within the prefix."""
        return self.offset - len(self.text[char:].encode())


class Editor:
    """Each revision must start after the last one's start, so that a row cannot go back for ever."""

    def __init__(self, transcript: Transcript, client: MaskClient, limit: int) -> None:
        self.transcript, self.tokens, self._limit = transcript, transcript.tokens, limit
        self.tokenizer, self.vocabulary = client.tokenizer, client.vocabulary
        self._finder = OpenValueFinder()
        self.reset()

    def reset(self) -> None:
        # All of these count bytes, since a revision may split the same text into other tokens.
        self.last_start = -1
        self.last_quote = -1
        """The start of the last quote about which the model was asked. Once is enough, whatever came of it."""
        self.settled = 0
        """Up to here the text was written by a revision, so the masks' being in the way is no news."""
        self.overruled: set[int] = set()
        """Where the tokens begin at which the masks took most of the probability."""
        self.bans: dict[int, Collection[int]] = {}

    def forget_from(self, index: int) -> None:
        """Drops what the last revision expected of the tokens from that index on, which are not its own any more."""
        self.settled, self.bans = min(self.settled, self.tokens.bytes_before(index)), {}

    def cursor(self, index: int, step: Step | None = None) -> Cursor:
        text = self.transcript.prefix + self.tokens.text[: self.tokens.chars_before(index)]
        value = self._finder.find(self.transcript.reading(index), text)
        return Cursor(index, self.tokens.bytes_before(index), text, value, [] if step is None else [step.favourite])

    def text_of(self, token_ids: list[int], index: int) -> str:
        """Of tokens that stand at that index. Special ones have none."""
        data = b"".join(self.vocabulary.tokens[token_id] for token_id in token_ids if self.vocabulary.is_text(token_id))
        return data.removeprefix(self.tokens.lead_at(index)).decode(errors="ignore")

    def wanted(self, cursor: Cursor) -> str:
        return self.text_of(cursor.unmasked[:1], cursor.index)

    def own_words(
        self, cursor: Cursor, needs_more: Callable[[str], object], most: int | None = None
    ) -> Asking[tuple[str, list[int]]]:
        """What the model writes unmasked from the cursor on, with its tokens. Its end of text reads as a line break."""
        most, count = most or min(_MOST_LOOKAHEAD, self._limit - cursor.index), 1
        while self.vocabulary.is_text((token_ids := cursor.unmasked[:count])[-1]):
            if not needs_more(words := self.text_of(token_ids, cursor.index)) or count >= most:
                return words, token_ids
            if count == len(cursor.unmasked):
                cursor.unmasked.append((yield Lookahead(cursor.index, token_ids)).token_id)
            count += 1
        return self.text_of(token_ids, cursor.index) + "\n", token_ids[:-1]

    def spelled(self, text: str, before: bytes = b"") -> list[int]:
        return spell(self.tokenizer, self.vocabulary, text.encode(), before[-32:]) or []

    def matcher_after(self, offset: int, text: str) -> Matcher | None:
        """None if the guide does not allow the text in place of the bytes from `offset` on."""
        revision = self.respelled(offset, text)
        return revision and self.matcher_after_tokens(revision.count, revision.token_ids)

    def matcher_after_tokens(self, count: int, token_ids: list[int]) -> Matcher | None:
        follower = follower_after(self.transcript, count, token_ids)
        return None if follower is None else follower.matcher

    def respelled(self, offset: int, text: str) -> Revision | None:
        return respelled(self.transcript, self.tokenizer, self.vocabulary, offset, text.encode())

    def revise(self, offset: int, text: str, banned: Collection[int] = ()) -> Revision | None:
        """Puts the text at that byte, if the guide allows it, and then some token that is not banned."""
        revision = self.respelled(offset, text) if offset > self.last_start else None
        return revision and self.checked(revision, offset, text, banned)

    def checked(self, revision: Revision, offset: int, text: str, banned: Collection[int] = ()) -> Revision | None:
        """As `revise`, for tokens that are already chosen."""
        after = self.matcher_after_tokens(revision.count, revision.token_ids)
        if after is None or (banned and all(token_id in banned for token_id in after.allowed_tokens())):
            return None
        end = offset + len(text.encode())
        self.last_start, self.settled = max(offset, self.last_start), end + bool(banned)
        self.overruled = {at for at in self.overruled if at < self.tokens.bytes_before(revision.count)}
        self.bans = {end: banned} if banned else {}
        return revision
