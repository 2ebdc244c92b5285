"""Where a raw prompt and the output meet, the model must be free to write the token that it knows.

It knows "The capital is", " Paris". So under Choice(["Paris"]):

    the prompt ends in    it is fed      the masks follow    `text` leaves out
    "is"                  "is"           " ?" + the guide    the space, if one comes
    "is "                 "is"           " " + the guide     " "
    "is Par"              "is"           " Par" + the guide  " Par"   (were the guide "is")

Nearly every word begins some longer token, and "a" must not become "an". So a prompt counts as ending inside a token
only if the model, shown its last few tokens, clearly expects a longer one.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from transformers import LogitsProcessor

from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.model.call import Model
from gen_client.decoding.sampler import restricted
from gen_client.guides.kinds import Concat, Regex
from gen_client.matcher import mask_words
from gen_client.tokens.spelling import token_index
from maskwire_proto.errors import GuideError, TokenRejected

_MOST_TAKEN_BACK = 3
_TOKENS_SHOWN = 24
_ROWS_A_PASS = 8
_LEAST_LOGPROB, _LEAST_GAIN = math.log(0.01), math.log(10)
"""Of a longer token: by itself, and over the tokens that it would replace."""


@dataclass(frozen=True)
class HealedPrompt:
    """What the model is fed, and what its masks then follow."""

    token_ids: list[int]
    guide: CompiledGuide | None
    prefix: str
    lead: bytes = b""
    """Left out of the text, if the new tokens start with it."""
    first_tokens: Sequence[int] = ()
    """The first new token is one of these, if there are any."""


class Healer:
    def __init__(self, model: Model, client: MaskClient, max_tokens: int | None) -> None:
        self._model, self._client, self._max_tokens = model, client, max_tokens
        self._vocabulary = client.vocabulary
        self._led = functools.cache(self._compile_led)

    def spaced(self, prompt: HealedPrompt) -> HealedPrompt:
        """If the prompt ends in a word, the next one may bring its space."""
        last = self._vocabulary.tokens[prompt.token_ids[-1]] if prompt.token_ids else b""
        follows_word = not prompt.token_ids or (
            self._vocabulary.is_text(prompt.token_ids[-1]) and not last[-1:].isspace()
        )
        return self.with_optional_space(prompt) if follows_word else prompt

    def with_optional_space(self, prompt: HealedPrompt) -> HealedPrompt:
        """A guide that can start with a space has the say over it, and SentencePiece drops one by itself."""
        if prompt.guide is None or prompt.prefix or self._vocabulary.drops_first_space:
            return prompt
        try:
            prompt.guide.matcher(prefix=" ")
        except TokenRejected:
            if (guide := self._led(Regex(" ?"), prompt.guide)) is not None:
                return replace(prompt, guide=guide, lead=b" ")
        return prompt

    def healed(self, prompts: Sequence[HealedPrompt]) -> list[HealedPrompt | None]:
        """None for each prompt that is best left whole."""
        counts = [list(self._counts(prompt)) for prompt in prompts]
        healed: list[HealedPrompt | None] = [None] * len(prompts)
        doubtful = []
        for at, prompt in enumerate(prompts):
            if 1 in counts[at] and self._tail(prompt, 1).endswith(b" "):
                if (taken := self._taken_back(prompt, 1)) is not None:
                    healed[at] = replace(taken, first_tokens=[*taken.first_tokens, prompt.token_ids[-1]])
            elif counts[at]:
                doubtful.append(at)
        for at, logprobs in zip(doubtful, self._last_logprobs([prompts[at] for at in doubtful]), strict=True):
            healed[at] = next(filter(None, (self._if_expected(prompts[at], n, logprobs) for n in counts[at])), None)
        return healed

    def _tail(self, prompt: HealedPrompt, count: int) -> bytes:
        return b"".join(self._vocabulary.tokens[token_id] for token_id in prompt.token_ids[-count:])

    def _longer(self, tail: bytes) -> list[int]:
        return [token_id for _, token_id in token_index(self._vocabulary).longer_than(tail)]

    def _counts(self, prompt: HealedPrompt) -> Iterator[int]:
        """Most first, how many last tokens begin a longer one, with whose next byte the guide could go on."""
        index, mask = token_index(self._vocabulary), np.full(mask_words(len(self._vocabulary.tokens)), -1, np.int32)
        if prompt.guide is not None:
            prompt.guide.matcher(prefix=prompt.prefix).fill_mask(mask)
        for count in range(min(_MOST_TAKEN_BACK, len(prompt.token_ids) - 1), 0, -1):
            if all(map(self._vocabulary.is_text, prompt.token_ids[-count:])) and (tail := self._tail(prompt, count)):
                nexts = (index.first_token(rest[:1]) for rest in index.continuations(tail))
                if any(each is None or mask[each >> 5] >> (each & 31) & 1 for each in nexts):
                    yield count

    @torch.no_grad()
    def _last_logprobs(self, prompts: Sequence[HealedPrompt]) -> Iterator[torch.Tensor]:
        """For each prompt, row -n is the model's choice in place of its last n tokens."""
        for start in range(0, len(prompts), _ROWS_A_PASS):
            contexts = [prompt.token_ids[:-1] for prompt in prompts[start : start + _ROWS_A_PASS]]
            shown = [torch.tensor(ids[:1] + ids[1:][-_TOKENS_SHOWN:]) for ids in contexts]
            # Padding on the right needs no mask.
            padded = torch.nn.utils.rnn.pad_sequence(shown, batch_first=True).to(self._model.device)
            for ids, logits in zip(shown, self._model(input_ids=padded, use_cache=False).logits, strict=True):
                logprobs = logits[: len(ids)][-_MOST_TAKEN_BACK:].log_softmax(dim=-1, dtype=torch.float32).cpu()
                missing = max(len(self._vocabulary.tokens) - logprobs.shape[1], 0)
                yield torch.nn.functional.pad(logprobs, (0, missing), value=-math.inf)

    def _if_expected(self, prompt: HealedPrompt, count: int, logprobs: torch.Tensor) -> HealedPrompt | None:
        as_given = sum(float(logprobs[-back, prompt.token_ids[-back]]) for back in range(1, count + 1))

        def is_expected(token_ids: Sequence[int]) -> bool:
            return float(logprobs[-count, list(token_ids)].max()) >= max(_LEAST_LOGPROB, as_given + _LEAST_GAIN)

        # The first test saves compiling.
        taken = self._taken_back(prompt, count) if is_expected(self._longer(self._tail(prompt, count))) else None
        return taken if taken is not None and is_expected(taken.first_tokens) else None

    def _taken_back(self, prompt: HealedPrompt, count: int) -> HealedPrompt | None:
        """None if the guide allows no longer token in their place."""
        tail = self._tail(prompt, count)
        taken = replace(prompt, token_ids=prompt.token_ids[:-count], lead=tail, first_tokens=self._longer(tail))
        if prompt.guide is None:
            return taken
        try:
            text = tail.decode()
        except UnicodeDecodeError:
            return None
        # The tail may lie within the prefix, or begin before it.
        before, prefix = text[: max(len(text) - len(prompt.prefix), 0)], prompt.prefix[: -len(text)]
        if self._vocabulary.drops_first_space and not prefix:
            if prompt.prefix.startswith(" ") and not before:
                return None
            before = before.removeprefix(" ")
        guide = self._led(before, prompt.guide) if before else prompt.guide
        try:
            allowed = [] if guide is None else guide.matcher(prefix, self._max_tokens).allowed_tokens()
        except GuideError:
            return None
        first_tokens = np.intersect1d(allowed, taken.first_tokens).tolist()
        return replace(taken, guide=guide, prefix=prefix, first_tokens=first_tokens) if first_tokens else None

    def _compile_led(self, lead: Regex | str, guide: CompiledGuide) -> CompiledGuide | None:
        try:
            return self._client.compile(Concat(lead, guide.guide))
        except GuideError:  # The guide alone is just within a limit.
            return None


class FirstTokens(LogitsProcessor):
    """Holds each prompt's rows, which are adjacent, to its first tokens, in transformers' own loop."""

    def __init__(self, prompts: Sequence[HealedPrompt], prompt_length: int) -> None:
        self._prompts, self._prompt_length = prompts, prompt_length

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.shape[1] != self._prompt_length:
            return scores
        rows = len(scores) // len(self._prompts)
        only = [prompt.first_tokens for prompt in self._prompts for _ in range(rows)]
        return restricted(scores, only, [()] * len(only))
