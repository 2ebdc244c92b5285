"""Regex stops for a `model.generate()` call of your own."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from transformers import StoppingCriteria

from gen_client.integrations.transformers.generate_call import GenerateCall, current_call
from gen_client.integrations.transformers.row_tracker import RowTracker
from gen_client.masking.follower import GuideFollower, listed_ids
from gen_client.stops.search import Stops
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spans import Pattern
from gen_client.tokens.text import TokenText
from gen_client.tokens.vocabulary import Tokenizer, token_table


class TranscriptCriteria(StoppingCriteria):
    """Ends each row whose transcript reaches a stop. `start(i)` makes a transcript for the i-th of the prompts."""

    def __init__(
        self,
        start: Callable[[int], Transcript],
        prompts: int,
        prompt_length: int | None = None,
        call: GenerateCall | None = None,
    ) -> None:
        self._given_call = call
        self._start = start
        self._prompts = prompts
        self._given_prompt_length = prompt_length
        self._rows: RowTracker[Transcript] | None = None
        self._call_config: Any = None

    def __call__(self, input_ids: torch.Tensor, scores: Any = None, **kwargs: Any) -> Any:
        call = self._given_call or current_call()
        config = None if call is None else call.config
        if self._rows is None or config is not self._call_config or not self._rows.follow(input_ids):
            prompt_length = self._given_prompt_length
            if prompt_length is None:
                prompt_length = input_ids.shape[1] - 1 if call is None else call.prompt_length
            self._call_config = config
            self._rows = RowTracker(self._start, self._prompts, input_ids[:, :prompt_length])
            self._rows.follow(input_ids)
        return torch.from_numpy(np.array([row.is_stopped for row in self._rows.followers])).to(input_ids.device)


class RegexStoppingCriteria(TranscriptCriteria):
    """Ends each row once further text cannot change the earliest match of a pattern in its new text.

    `prompt_length` is for a loop of your own that first calls this after more than one new token.
    """

    def __init__(
        self, tokenizer: Tokenizer, pattern: Pattern | Iterable[Pattern], *, prompt_length: int | None = None
    ) -> None:
        super().__init__(self._transcript, 1, prompt_length)
        self._vocabulary = token_table(tokenizer)
        self._stops = Stops(pattern)

    def trim(self, sequence: torch.Tensor) -> torch.Tensor:
        """A row of the last call's output, without the tokens after its match.

        A criterion cannot take tokens back, yet a match may be certain only a token later, and a draft runs on past it.
        """
        if self._rows is None:
            raise ValueError("trim() is for the output of a generation that used this criterion")
        transcript, prompt_length = self._transcript(0), self._rows.prompt_length
        for token_id in sequence[prompt_length:].tolist():
            transcript.take(token_id)
        return sequence[: prompt_length + transcript.kept_count] if transcript.is_stopped else sequence

    def _transcript(self, _prompt: int) -> Transcript:
        vocabulary, config = self._vocabulary, self._call_config
        eos_ids = vocabulary.eos_ids if config is None else listed_ids(config.eos_token_id)
        return Transcript(TokenText(vocabulary), eos_ids, self._stops, GuideFollower(None, vocabulary, frozenset()))
