"""The probabilities of given answers."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch

from gen_client.client import MaskClient
from gen_client.decoding.inputs import InputBuilder, ModelInput
from gen_client.decoding.model.call import Model, prepare_for_scoring
from gen_client.decoding.model.runner import ModelRunner, Request
from gen_client.guides.kinds import Regex
from gen_client.prompts.encoding import Prompt, PromptEncoder, listed_prompts
from gen_client.prompts.turn import TurnRequest

_ANSWER = Regex(".+")
"""Stands for the options, so that a reasoning block that the template opened is closed before them."""
_Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Score:
    """How likely the model finds one option."""

    option: str
    """The option's text."""
    logprob: float
    """The log-probability that the model's text begins with the option."""
    probability: float
    """The option's share among all the options, which sum to 1."""


class Scores(list[Score]):
    """In the order of the options. An option's text is an index too."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return {item.option: item for item in self}[index]
        return super().__getitem__(index)

    @property
    def best(self) -> Score:
        return max(self, key=lambda item: item.logprob)


def score(
    model: Model,
    client: MaskClient,
    prompts: Prompt | Iterable[Prompt],
    options: Iterable[str],
    *,
    raw: bool = False,
    fetch_media: bool = False,
    batch_size: int = 8,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Score each option as the continuation of a prompt, without generating.

    It returns a list of Score in the options' order, which also takes an option's text as an index and has the
    likeliest as `best`. For a list of prompts it returns a list of those.

    "Answer: " and "Yes" are tokenised together, into "Answer", ":" and " Yes", and the tokens are scored from the first
    at which the prompt and any option's text differ. A chat that ends with an assistant's message continues it.
    """
    choices = [] if isinstance(options, str) else list(options)
    if not choices or not all(choices) or len(set(choices)) < len(choices):
        raise ValueError("options must be a list of distinct strings, none of them empty")
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    listed, is_single = listed_prompts(prompts)
    encoder = PromptEncoder(client, raw, chat_template_kwargs)
    builder = InputBuilder(model, client, encoder, {}, fetches_media=fetch_media)
    pairs = []
    for prompt in listed:
        request = TurnRequest(
            _ANSWER, reasoning=False if encoder.is_chat(prompt) and encoder.is_told_to_think else None
        )
        pairs += _split(model, client, functools.partial(builder.build, prompt, request), choices)
    logprobs = _logprobs(model, builder, pairs, client.vocabulary.eos_ids[0], batch_size)
    results = []
    for sums in torch.tensor([logprobs[pair] for pair in pairs], dtype=torch.float64).view(len(listed), len(choices)):
        results.append(Scores(map(Score, choices, sums.tolist(), sums.softmax(dim=0).tolist())))
    return results[0] if is_single else results


def _split(
    model: Model, client: MaskClient, build: Callable[..., ModelInput], options: Sequence[str]
) -> list[tuple[ModelInput, _Tokens]]:
    """For each option, what is given and the tokens that are scored."""
    tokenizer, whole = client.tokenizer, build()
    if model.config.is_encoder_decoder:
        return [(whole, tuple(tokenizer.encode(option, add_special_tokens=False))) for option in options]
    given, media = whole.token_ids, whole.media
    texts = [build(continuation=option, loads_media=False).token_ids for option in options]
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(given, *texts, strict=False))))
    if not shared and tokenizer.bos_token_id is None:
        raise ValueError("the prompt merges with an option, and the tokenizer has no BOS token to start from")
    if media is not None and media.text is not None:
        merged = b"".join(client.vocabulary.tokens[token_id] for token_id in given[shared:])
        media = replace(media, text=media.text.removesuffix(merged.decode()))
    return [(ModelInput(given[:shared] or (tokenizer.bos_token_id,), media), text[shared:]) for text in texts]


def _logprobs(
    model: Model, builder: InputBuilder, pairs: Iterable[tuple[ModelInput, _Tokens]], pad_id: int, batch_size: int
) -> dict[tuple[ModelInput, _Tokens], float]:
    # Options that differ only in their last token, as single tokens do, share a row.
    endings: dict[tuple[ModelInput, _Tokens], list[int]] = defaultdict(list)
    for given, scored in pairs:
        if not scored:
            raise ValueError("the tokenizer makes no tokens of one of the options")
        endings[given, scored[:-1]].append(scored[-1])
    rows, sums = list(endings), {}
    longest = max((len(stem) for _, stem in rows), default=0)
    for batch in (
        [rows[start + at] for at in run]
        for start in range(0, len(rows), batch_size)
        for run in builder.batches([given for given, _ in rows[start : start + batch_size]], longest)
    ):
        last = max(len(stem) for _, stem in batch)
        inputs = builder.tensors([given for given, _ in batch], pad_id)
        runner = ModelRunner(model, prepare_for_scoring(model, inputs, pad_id, last + 1))
        stems = [[*stem, *[pad_id] * (last - len(stem))] for _, stem in batch]
        totals = [0.0] * len(batch)
        first = 0
        while first <= last:
            logits, _ = runner.run([Request(stem, first) for stem in stems])
            for index, (given, stem) in enumerate(batch):
                for position in range(first, min(first + logits.shape[1], len(stem) + 1)):
                    logprobs = logits[index, position - first].log_softmax(dim=-1, dtype=torch.float32)
                    if position < len(stem):
                        totals[index] += float(logprobs[stem[position]])
                    else:
                        for token_id in endings[given, stem]:
                            sums[given, (*stem, token_id)] = totals[index] + float(logprobs[token_id])
            first += logits.shape[1]
    return sums
