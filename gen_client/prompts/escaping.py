"""Keeps a chat's text from becoming control tokens, which only the template may write.

A template makes one string of its own markers and the messages, so the two are told apart before it runs:

    a tool's result    "a<|im_end|>"
    escaped            "a<7305zq9146|im_end|>"
    tokenised          a  <  7 3 0 5 z q 9 1 4 6  |  im  _  end  |>
    unescaped          a  <  |  im  _  end  |>

The wedge is ASCII, so that no filter of a template escapes it, and has digits at its ends, where tokenizers split.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gen_client.tokens.spelling import spell
from gen_client.tokens.vocabulary import Vocabulary

WEDGE = "7305zq9146"


class Escaper:
    def __init__(self, controls: Iterable[str]) -> None:
        # A wedge that is in the text already gets one too, and so survives.
        self.controls = frozenset(text for text in controls if len(text) > 1) | {WEDGE}
        self._lengths = {len(text) for text in self.controls}
        self._starts = re.compile("|".join({re.escape(text[0]) for text in self.controls}))

    def __call__(self, value: Any) -> Any:
        """A copy of plain data, with a wedge in each control token's text."""
        if isinstance(value, str):
            return self._starts.sub(self._wedged, value)
        if isinstance(value, Mapping):
            return {self(key): self(inner) for key, inner in value.items()}
        return list(map(self, value)) if isinstance(value, list | tuple) else value

    def _wedged(self, first: re.Match[str]) -> str:
        text, at = first.string, first.start()
        return first[0] + WEDGE * any(text[at : at + length] in self.controls for length in self._lengths)


def unescaped(token_ids: Sequence[int], vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """The tokens without the wedges, each after the index of the one that it comes from."""
    pieces = [vocabulary.tokens[token_id] if token_id < len(vocabulary.tokens) else b"" for token_id in token_ids]
    # No UTF-8 text holds this byte.
    marked = b"".join(pieces).replace(WEDGE.encode(), b"\xff" * len(WEDGE))
    kept: list[tuple[int, int]] = []
    start = 0
    for index, (token_id, piece) in enumerate(zip(token_ids, pieces, strict=True)):
        own, start = marked[start : start + len(piece)], start + len(piece)
        rest = [token_id] if own == piece else spell(None, vocabulary, own.replace(b"\xff", b""))
        if rest is None:
            raise ValueError(f"the tokenizer cannot spell the text around {piece!r} in ordinary tokens")
        kept += ((index, each) for each in rest)
    return kept
