"""The settings of one `generate` or `stream` call, and the choice of a decoding loop for them."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transformers import StoppingCriteriaList
from transformers.generation.configuration_utils import GenerationMode

from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.healing import FirstTokens, Healer, Seam
from gen_client.decoding.inputs import Feed, Feeder
from gen_client.decoding.loop import DecodingLoop, RowMasks
from gen_client.decoding.model_runner import (
    Model,
    ModelRunner,
    PreparedCall,
    prepare,
    prepare_for_scoring,
    transformers_generate,
)
from gen_client.decoding.omitting import NullWeigher
from gen_client.decoding.rewriting import Ban, Replace, Reviser, Rewriter, Rules
from gen_client.decoding.row import Row
from gen_client.decoding.seeds import Seeds
from gen_client.decoding.weighing import OptionWeigher, allows_weighing, option_spellings
from gen_client.guides.kinds import Choice, Json
from gen_client.integrations.transformers.criteria import TranscriptCriteria
from gen_client.integrations.transformers.generate_call import GenerateCall
from gen_client.integrations.transformers.processor import GuideLogitsProcessor
from gen_client.masking.follower import GuideFollower, extra_eos_ids, listed_ids
from gen_client.matcher import Matcher
from gen_client.prompts.description import has_optional_keys
from gen_client.prompts.encoding import Prompt, PromptEncoder, is_token_ids
from gen_client.prompts.reasoning import ReasoningBlock
from gen_client.stops.search import Stops
from gen_client.stops.transcript import Transcript
from gen_client.tokens.spans import Pattern
from gen_client.tokens.text import TokenText

_REFUSED = {
    "streamer": "use stream()",
    "input_ids": "give the ids as the prompt",
    "inputs_embeds": "use model.generate() with a guide's logits_processor()",
    "attention_mask": "it pads the prompts itself",
    "custom_generate": "use model.generate() with a guide's logits_processor()",
    "cache": "use model.generate() with a guide's logits_processor()",
    "past_key_values": "use model.generate() with a guide's logits_processor()",
    "max_length": "use max_new_tokens",
    "assistant_tokenizer": "the assistant must have the model's tokenizer",
    "synced_gpus": "use model.generate() with a guide's logits_processor()",
}
_SAMPLING = ("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
"""Greedy search would ignore these."""


@dataclass(frozen=True)
class PreparedPrompt:
    feed: Feed
    guide: CompiledGuide | None
    prefix: str
    start: Matcher | None
    """Never advanced: rows fork it."""
    block: ReasoningBlock | None
    seam: Seam
    may_heal: bool = False
    described: Json[Any] | None = None
    """The guide, if a chat was told to omit those of its keys that it has no value for."""


class Job:
    def __init__(
        self,
        model: Model,
        client: MaskClient,
        *,
        stop: Pattern | Iterable[Pattern] | None = None,
        rewrite: Replace | Ban | Iterable[Replace | Ban] = (),
        fit: bool = False,
        raw: bool = False,
        max_new_tokens: int = 512,
        jump_forward: bool = True,
        describe: bool = True,
        weigh: bool = True,
        token_healing: bool = True,
        seed: int | None = None,
        reasoning: bool | int | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if max_new_tokens is None or max_new_tokens < 1:
            raise ValueError(f"max_new_tokens must be at least 1, not {max_new_tokens}")
        for name, advice in _REFUSED.items():
            if kwargs.get(name) is not None and kwargs[name] is not False:
                raise ValueError(f"generate() does not take {name}: {advice}")
        if kwargs.get("temperature") == 0 and not kwargs.get("do_sample"):
            kwargs |= {"do_sample": False, "temperature": 1.0}
        elif kwargs.get("do_sample") is None and any(kwargs.get(name) is not None for name in _SAMPLING):
            kwargs["do_sample"] = True
        if (given := kwargs.pop("generation_config", None)) is not None:
            kwargs = given.to_diff_dict() | {"max_length": None} | kwargs
        speech_options: dict[str, Any] = {name: kwargs.pop(name) for name in ("language", "task") if name in kwargs}
        config, _ = model._prepare_generation_config(None, **kwargs)
        if config.cache_implementation == "paged":
            raise ValueError('transformers ignores guides and stops with cache_implementation="paged"')

        self._model, self._client = model, client
        self._encoder = PromptEncoder(client, raw, chat_template_kwargs)
        self._reasoning = reasoning
        self._compile = functools.cache(client.compile)
        self._feeder = Feeder(model, client, self._encoder, speech_options)
        self._describes, self._heals = describe, token_healing
        self._budget = max_new_tokens if fit else None
        self._healer = Healer(model, client, self._budget)
        self._limit, self._fit = max_new_tokens, fit
        self._rules = Rules(rewrite)
        self._seeds = Seeds(seed)
        stop_strings = [config.stop_strings] if isinstance(config.stop_strings, str) else config.stop_strings or []
        patterns = [stop] if isinstance(stop, str | re.Pattern) else list(stop or ())
        self._stops = Stops([*patterns, *map(re.escape, stop_strings)])
        self._eos_ids = list(dict.fromkeys([*listed_ids(config.eos_token_id), *client.vocabulary.eos_ids]))
        config.eos_token_id = self._eos_ids
        self._config = config
        self._extra_eos: frozenset[int] = frozenset()
        self._pad_id = next(
            token_id
            for token_id in (config.pad_token_id, client.tokenizer.pad_token_id, self._eos_ids[0])
            if token_id is not None and token_id >= 0
        )
        self._processors = list(kwargs.pop("logits_processor", None) or ())
        self._criteria = list(kwargs.pop("stopping_criteria", None) or ())
        self._kwargs = kwargs | {
            "max_new_tokens": max_new_tokens,
            "eos_token_id": self._eos_ids,
            "pad_token_id": self._pad_id,
            "stop_strings": None,
        }

        mode = config.get_generation_mode(kwargs.get("assistant_model"))
        self._has_own_loop = mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE)
        self.takes_batches = mode != GenerationMode.ASSISTED_GENERATION
        self.sequences_per_prompt: int = config.num_return_sequences
        has_guidance = config.guidance_scale not in (None, 1)
        if self._rules.rules and (has_guidance or not self._has_own_loop):
            raise ValueError("rewrite works with greedy search and sampling, without an assistant or guidance_scale")
        self._weighs = weigh and not self._criteria
        self._option_spellings = functools.cache(functools.partial(option_spellings, client))
        # A processor or criterion that is not ours may count on seeing every step.
        self._jump_forward = jump_forward and not (self._processors or self._criteria or has_guidance)

    def request(self, prompt: Prompt, guide: CompiledGuide | None, prefix: str) -> PreparedPrompt:
        if prefix and self._model.config.is_encoder_decoder:
            raise ValueError("an encoder-decoder model does not continue its prompt, so it takes no prefix")
        given = None if guide is None else guide.guide
        turn = self._feeder.turn(given, self._reasoning)
        feed = self._feeder.feed(prompt, described=given if self._describes else None, ending=prefix, turn=turn)
        start = None
        if turn.guide is not None:
            guide = guide if guide is not None and turn.guide is given else self._compile(turn.guide)
            self._extra_eos = extra_eos_ids(self._client.vocabulary, self._eos_ids)
            start = guide.matcher(prefix=prefix, max_tokens=self._budget)
        if feed.media is not None and self._config.prefill_chunk_size:
            raise ValueError("prefill_chunk_size would part an image or audio from its tokens")
        request = PreparedPrompt(feed, guide, prefix, start, turn.block, Seam(list(feed.token_ids), guide, prefix))
        is_chat = not (self._encoder.is_raw(prompt) or is_token_ids(prompt))
        if self._describes and is_chat and isinstance(turn.guide, Json) and has_optional_keys(turn.guide):
            request = replace(request, described=turn.guide)
        is_continued = not self._model.config.is_encoder_decoder
        may_heal = self._heals and is_continued and self._encoder.is_raw(prompt)
        if may_heal or (self._heals and (self._feeder.transcribes or (is_continued and is_token_ids(prompt)))):
            return replace(self._with_seam(request, self._healer.spaced(request.seam)), may_heal=may_heal)
        return request

    def _with_seam(self, request: PreparedPrompt, seam: Seam | None) -> PreparedPrompt:
        if seam is None or seam is request.seam:
            return request
        start = None if seam.guide is None else seam.guide.matcher(prefix=seam.prefix, max_tokens=self._budget)
        return replace(request, feed=request.feed._replace(token_ids=tuple(seam.token_ids)), start=start, seam=seam)

    def start(self, requests: Sequence[PreparedPrompt]) -> list[DecodingLoop]:
        """One loop for a batch, or several if its rows must run apart. The rows of one prompt are adjacent."""
        whole = [Seam(list(each.feed.token_ids), each.guide, each.prefix) for each in requests if each.may_heal]
        seams = iter(self._healer.healed(whole))
        requests = [self._with_seam(each, next(seams)) if each.may_heal else each for each in requests]
        feeds, copies = [request.feed for request in requests], self.sequences_per_prompt
        if self._has_own_loop and copies > 1 and self._feeder.needs_apart(feeds * copies, self._limit):
            return [self._start([request], 1) for request in requests for _ in range(copies)]
        batches = self._feeder.batches(feeds, self._limit)
        return [self._start([requests[at] for at in batch], copies) for batch in batches]

    def _start(self, requests: Sequence[PreparedPrompt], copies: int) -> DecodingLoop:
        inputs = self._feeder.inputs([request.feed for request in requests], self._pad_id)
        masks, processors = RowMasks(self._client, self._extra_eos), list(self._processors)
        if any(request.seam.first_tokens for request in requests):
            processors.append(FirstTokens([request.seam for request in requests], inputs["input_ids"].shape[1]))
        expanded = [request for request in requests for _ in range(copies)]
        if self._has_own_loop:
            criteria = StoppingCriteriaList(self._criteria)
            kwargs = self._kwargs | inputs | {"num_return_sequences": copies}
            call = prepare(self._model, logits_processor=[*processors, masks], stopping_criteria=criteria, **kwargs)
            rows = [self._row(request, self._limit, self._weighs and allows_weighing(call)) for request in expanded]
            return self._loop(call, masks, rows, self._jump_forward)

        # The other modes keep no log-probabilities, or whole rows of them, so their output is scored afterwards.
        rows = []
        for request, token_ids in zip(expanded, self._run_transformers(requests, inputs, processors), strict=True):
            rows.append(self._row(request, len(token_ids)))
            rows[-1].queue.extend(token_ids)
        if copies > 1:
            inputs = self._feeder.inputs([request.feed for request in expanded], self._pad_id)
        call = prepare_for_scoring(self._model, inputs, self._pad_id, self._limit)
        return self._loop(call, masks, rows, jump_forward=False)

    def _loop(self, call: PreparedCall, masks: RowMasks, rows: list[Row], jump_forward: bool) -> DecodingLoop:
        runner = ModelRunner(self._model, call, rewinds=any(row.reviser for row in rows))
        is_remote = self._client.target is not None
        return DecodingLoop(runner, call, masks, rows, jump_forward=jump_forward, is_remote=is_remote)

    def _transcript(self, request: PreparedPrompt) -> Transcript:
        vocabulary = self._client.vocabulary
        follower = GuideFollower(None if request.start is None else request.start.fork(), vocabulary, self._extra_eos)
        tokens = TokenText(vocabulary, continues=bool(request.prefix), lead=request.seam.lead)
        return Transcript(tokens, self._eos_ids, self._stops, follower, request.guide, request.prefix, request.block)

    def _row(self, request: PreparedPrompt, limit: int, weighs: bool = False) -> Row:
        transcript, client = self._transcript(request), self._client
        reviser: Reviser | None = None
        if self._rules.rules:
            reviser = Rewriter(self._rules, transcript, client.tokenizer, client.vocabulary)
        elif weighs and request.described is not None:
            reviser = NullWeigher(request.described, transcript, client.tokenizer, client.vocabulary, fit=self._fit)
        elif weighs and request.guide and isinstance(choice := request.guide.guide, Choice) and not request.prefix:
            spellings = functools.partial(self._option_spellings, choice.options, transcript.tokens.lead_at(0))
            reviser = OptionWeigher(transcript, spellings, request.seam.first_tokens)
        generator = self._seeds.next_generator(self._model.device)
        return Row(transcript, request.seam, limit, fit=self._fit, reviser=reviser, generator=generator)

    def _run_transformers(
        self, requests: Sequence[PreparedPrompt], inputs: Mapping[str, Any], processors: list[Any]
    ) -> list[list[int]]:
        """The new tokens of each sequence, from transformers' own loop."""
        criteria = StoppingCriteriaList(self._criteria)
        given = inputs.get("decoder_input_ids" if self._model.config.is_encoder_decoder else "input_ids")
        prompt_length = 1 if given is None else given.shape[1]
        call = GenerateCall(self._config, prompt_length, criteria)
        if self._stops.initial:
            criteria.append(TranscriptCriteria(lambda at: self._transcript(requests[at]), len(requests), call=call))
        if any(request.guide is not None for request in requests):
            guides, prefixes = [each.seam.guide for each in requests], [each.seam.prefix for each in requests]
            masks = GuideLogitsProcessor(self._client, guides, prefix=prefixes, max_tokens=self._budget, call=call)
            processors = [*processors, masks]
        kwargs = {**self._kwargs, **inputs, "return_dict_in_generate": True}
        with self._seeds.as_global(self._model.device):
            output = transformers_generate(
                self._model, logits_processor=processors, stopping_criteria=criteria, **kwargs
            )
        sequences: list[list[int]] = output.sequences[:, prompt_length:].tolist()
        if "beam_indices" not in output.keys():  # noqa: SIM118
            return sequences
        lengths = (output.beam_indices >= 0).sum(dim=1).tolist()
        sequences = [token_ids[:length] for token_ids, length in zip(sequences, lengths, strict=True)]
        # Where a guide has fewer outputs than were asked for, beam search fills up with unfinished or forbidden ones.
        for index, token_ids in enumerate(sequences):
            prompt, rank = divmod(index, self.sequences_per_prompt)
            if rank and self._is_filler(requests[prompt], token_ids):
                sequences[index] = sequences[index - rank]
        return sequences

    def _is_filler(self, request: PreparedPrompt, token_ids: list[int]) -> bool:
        transcript = self._transcript(request)
        for token_id in token_ids:
            transcript.take(token_id)
        is_unfinished = not transcript.is_over and len(token_ids) < self._limit and not self._criteria
        return is_unfinished or transcript.follower.rejected is not None
