"""From a prompt in any form to a model's inputs, for generating and for scoring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from gen_client.client import MaskClient
from gen_client.decoding.model.call import Model, padded_inputs
from gen_client.decoding.model.quirks import needs_rows_apart
from gen_client.prompts.content import split_media, text_of, with_note
from gen_client.prompts.description import description
from gen_client.prompts.encoding import Prompt, PromptEncoder, is_token_ids
from gen_client.prompts.escaping import WEDGE
from gen_client.prompts.media import MediaEncoder, MediaPrompt
from gen_client.prompts.turn import Turn, TurnRequest
from gen_client.tokens.spelling import spell


@dataclass(frozen=True)
class ModelInput:
    token_ids: tuple[int, ...]
    media: MediaPrompt | None = None
    """If there is any, it is fed in place of the ids, which lack the tokens of its images and audio."""
    text: str = field(default="", compare=False)
    turn: Turn = field(default=Turn("", None), compare=False)
    starts_answer: bool = field(default=False, compare=False)
    """The prompt is a chat, and the first new token is the first of the caller's own guide."""

    @property
    def length(self) -> int:
        return self.media.length if self.media else len(self.token_ids)


class InputBuilder:
    def __init__(
        self,
        model: Model,
        client: MaskClient,
        encoder: PromptEncoder,
        speech_options: Mapping[str, Any],
        *,
        fetches_media: bool,
    ) -> None:
        self._model, self._client, self._encoder = model, client, encoder
        self._media = MediaEncoder(model, client.processor, speech_options, fetches=fetches_media)
        self.transcribes = self._media.transcribes

    def build(
        self,
        prompt: Any,
        request: TurnRequest,
        *,
        describes: bool = False,
        lead_in: str = "",
        continuation: str = "",
        loads_media: bool = True,
    ) -> ModelInput:
        """As the encoder's `encode`. With `describes`, a chat is told of the request's guide."""
        if is_token_ids(prompt) and not self.transcribes:
            return self._of_token_ids(prompt, request, continuation)
        sources: list[tuple[str, Any]] = []
        if self.transcribes or not self._encoder.is_raw(prompt):
            prompt, sources = split_media(_as_chat(prompt))
            sources = self._media.checked(sources) if loads_media else []
            if self.transcribes:
                if len(sources) != 1 or len(prompt) != 1 or text_of(prompt).strip():
                    raise ValueError("this model reads no text: give it one message with one audio or image part alone")
                return ModelInput((), self._media.prompt(None, sources), turn=self._encoder.turn_after("", request))
            if describes and (note := description(request.guide, text_of(prompt))):
                prompt = with_note(prompt, note)
        token_ids, turn, text, starts_answer = self._encoder.encode(
            prompt, request, lead_in=lead_in, continuation=continuation
        )
        media = self._media.prompt(text, sources) if sources else None
        if text is None:
            text = self._bytes_of(token_ids).decode(errors="replace")
        elif not isinstance(prompt, str):
            text = text.replace(WEDGE, "")
        return ModelInput(tuple(token_ids), media, text, turn, starts_answer)

    def _bytes_of(self, token_ids: Sequence[int]) -> bytes:
        tokens = self._client.vocabulary.tokens
        return b"".join(tokens[token_id] for token_id in token_ids if token_id < len(tokens))

    def _of_token_ids(self, prompt: Sequence[int], request: TurnRequest, continuation: str) -> ModelInput:
        count = self._model.get_input_embeddings().num_embeddings
        for token_id in prompt:
            if not 0 <= token_id < count:
                raise ValueError(f"the prompt's token id {token_id} is not among the model's {count}")
        text = (given := self._bytes_of(prompt)).decode(errors="replace")
        turn = self._encoder.turn_after(text, request)
        added = ("" if given.endswith(request.prefix.encode()) else request.prefix) + continuation
        spelled = spell(self._client.tokenizer, self._client.vocabulary, added.encode(), given[-32:]) if added else []
        if spelled is None:
            raise ValueError(f"the tokenizer cannot spell {added!r}")
        return ModelInput((*map(int, prompt), *spelled), None, text + added, turn)

    def batches(self, inputs: Sequence[ModelInput], new_tokens: int) -> Iterator[list[int]]:
        """The indices of runs of inputs that can share a forward pass."""
        if self.needs_apart(inputs, new_tokens):
            return ([at] for at in range(len(inputs)))
        runs = groupby(range(len(inputs)), lambda at: (media := inputs[at].media) and media.kinds)
        return (list(run) for _, run in runs)

    def needs_apart(self, inputs: Sequence[ModelInput], new_tokens: int) -> bool:
        lengths = {each.length for each in inputs}
        return len(inputs) > 1 and needs_rows_apart(self._model, lengths, new_tokens)

    def tensors(self, inputs: Sequence[ModelInput], pad_id: int) -> dict[str, Any]:
        if media := [each.media for each in inputs if each.media is not None]:
            return self._media.inputs(media)
        return padded_inputs(self._model, [each.token_ids for each in inputs], pad_id)


def _as_chat(prompt: Prompt) -> Any:
    return [{"role": "user", "content": str(prompt)}] if isinstance(prompt, str) or is_token_ids(prompt) else prompt
