"""From a prompt in any form to a model's inputs, for generating and for scoring."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from gen_client.client import MaskClient
from gen_client.decoding.model_runner import Model, padded_inputs
from gen_client.decoding.quirks import needs_rows_apart
from gen_client.guides.base import Guide
from gen_client.prompts.content import split_media, text_of, with_note
from gen_client.prompts.description import description
from gen_client.prompts.encoding import Prompt, PromptEncoder, is_token_ids
from gen_client.prompts.media import MediaEncoder, MediaPrompt
from gen_client.prompts.turn import Turn
from gen_client.tokens.spelling import spell


class Feed(NamedTuple):
    token_ids: tuple[int, ...]
    media: MediaPrompt | None = None
    """If there is any, it is fed in place of the ids, which lack the tokens of its images and audio."""


class Feeder:
    def __init__(
        self, model: Model, client: MaskClient, encoder: PromptEncoder, speech_options: Mapping[str, Any]
    ) -> None:
        self._model, self._client, self._encoder = model, client, encoder
        self._media = MediaEncoder(model, client.processor, speech_options)
        self.transcribes = self._media.transcribes

    def turn(self, guide: Guide | None = None, reasoning: int | None = None) -> Turn:
        return Turn(self._encoder.conventions, guide, reasoning)

    def feed(
        self,
        prompt: Any,
        *,
        turn: Turn | None = None,
        ending: str = "",
        continuation: str = "",
        described: Guide | None = None,
        loads_media: bool = True,
    ) -> Feed:
        """As the encoder's `encode`. A chat is told of the guide `described`."""
        turn = turn or self.turn()
        encode = functools.partial(self._encoder.encode, turn=turn, ending=ending, continuation=continuation)
        if is_token_ids(prompt) and not self.transcribes:
            return Feed(self._given_ids(prompt, turn, ending, continuation))
        if self._encoder.is_raw(prompt) and not self.transcribes:
            return Feed(tuple(encode(prompt).token_ids))
        chat, sources = split_media(_as_chat(prompt))
        sources = self._media.checked(sources) if loads_media else []
        if self.transcribes:
            if len(sources) != 1 or len(chat) != 1 or text_of(chat).strip():
                raise ValueError("this model reads no text: give it one message with one audio or image part alone")
            turn.follow_raw("", "")
            return Feed((), self._media.prompt(None, sources))
        if note := description(described, text_of(chat)):
            chat = with_note(chat, note)
        token_ids, text = encode(chat)
        return Feed(tuple(token_ids), self._media.prompt(text, sources) if sources else None)

    def _given_ids(self, prompt: Sequence[int], turn: Turn, ending: str, continuation: str) -> tuple[int, ...]:
        tokens, count = self._client.vocabulary.tokens, self._model.get_input_embeddings().num_embeddings
        for token_id in prompt:
            if not 0 <= token_id < count:
                raise ValueError(f"the prompt's token id {token_id} is not among the model's {count}")
        given = b"".join(tokens[token_id] for token_id in prompt if token_id < len(tokens))
        turn.follow_raw(given.decode(errors="replace"), ending)
        added = ("" if given.endswith(ending.encode()) else ending) + continuation
        spelled = spell(self._client.tokenizer, self._client.vocabulary, added.encode(), given[-32:]) if added else []
        if spelled is None:
            raise ValueError(f"the tokenizer cannot spell {added!r}")
        return (*map(int, prompt), *spelled)

    def batches(self, feeds: Sequence[Feed], new_tokens: int) -> Iterator[list[int]]:
        """The indices of runs of feeds that can share a forward pass."""
        if self.needs_apart(feeds, new_tokens):
            return ([at] for at in range(len(feeds)))
        runs = groupby(range(len(feeds)), lambda at: (media := feeds[at].media) and media.kinds)
        return (list(run) for _, run in runs)

    def needs_apart(self, feeds: Sequence[Feed], new_tokens: int) -> bool:
        lengths = {feed.media.length if feed.media else len(feed.token_ids) for feed in feeds}
        return len(feeds) > 1 and needs_rows_apart(self._model, lengths, new_tokens)

    def inputs(self, feeds: Sequence[Feed], pad_id: int) -> dict[str, Any]:
        if media := [feed.media for feed in feeds if feed.media is not None]:
            return self._media.inputs(media)
        return padded_inputs(self._model, [feed.token_ids for feed in feeds], pad_id)


def _as_chat(prompt: Prompt) -> Any:
    return [{"role": "user", "content": str(prompt)}] if isinstance(prompt, str) or is_token_ids(prompt) else prompt
