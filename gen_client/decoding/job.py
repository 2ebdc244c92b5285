"""One `generate` or `stream` call: it makes the rows of each batch, and starts a decoding loop for them."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import StoppingCriteriaList

from gen_client.backtracking.base import Backtracker
from gen_client.backtracking.choosing import Chooser
from gen_client.backtracking.combined import WeighedRewriter
from gen_client.backtracking.editor import Editor
from gen_client.backtracking.rewriting import Rewriter
from gen_client.backtracking.weighing import Weigher
from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.healing import FirstTokens
from gen_client.decoding.loop import DecodingLoop, Sampling
from gen_client.decoding.model.call import Model, PreparedCall, prepare, prepare_for_scoring, transformers_generate
from gen_client.decoding.model.prefixes import Prefixes
from gen_client.decoding.model.quirks import context_length, embedding_count
from gen_client.decoding.model.runner import ModelRunner
from gen_client.decoding.plan import Feature, Plan, make_plan
from gen_client.decoding.preparation import PreparedPrompt, Preparer
from gen_client.decoding.row import Row, RowSettings
from gen_client.decoding.sampler import MaskSlot, Pick, Sampler
from gen_client.decoding.seeds import Seeds
from gen_client.drafts.drafter import Drafter, DraftRecord
from gen_client.integrations.transformers.criteria import TranscriptCriteria
from gen_client.integrations.transformers.generate_call import GenerateCall
from gen_client.integrations.transformers.processor import GuideLogitsProcessor
from gen_client.masking.follower import GuideFollower, extra_eos_ids, listed_ids
from gen_client.masking.masker import Masker
from gen_client.prompts.encoding import Prompt
from gen_client.stops.search import Stops, as_meant
from gen_client.stops.transcript import Transcript
from gen_client.tokens.text import TokenText


class Job:
    def __init__(self, model: Model, client: MaskClient, **given: Any) -> None:
        self._model, self._client = model, client
        self._plan = plan = make_plan(model, given)
        self._media_plan = functools.cache(functools.partial(make_plan, model, given, has_media=True))
        self._options = options = plan.options
        self.takes_batches = plan.has(Feature.BATCHES)
        self.sequences_per_prompt: int = plan.config.num_return_sequences
        self._preparer = Preparer(model, client, plan)
        self._inputs, self._limit = self._preparer.inputs, options["max_new_tokens"]
        self._seeds = Seeds(options["seed"])
        self._prefixes = Prefixes(model, options["cache"], plan.config.prefill_chunk_size)
        self.cached_tokens = 0
        """Those that the cache has spared the first prompt of each batch."""
        self._draft_record = DraftRecord(client)
        config, stop = plan.config, options["stop"]
        stop_strings = [config.stop_strings] if isinstance(config.stop_strings, str) else config.stop_strings or []
        patterns = [stop] if isinstance(stop, str | re.Pattern) else list(stop or ())
        self._stops = Stops([*map(as_meant, patterns), *map(re.escape, stop_strings)])
        self._eos_ids = list(dict.fromkeys([*listed_ids(config.eos_token_id), *client.vocabulary.eos_ids]))
        config.eos_token_id = self._eos_ids
        self._extra_eos: frozenset[int] = frozenset()
        self._pad_id: int = next(
            token_id
            for token_id in (config.pad_token_id, client.tokenizer.pad_token_id, self._eos_ids[0])
            if token_id is not None and token_id >= 0
        )
        self._kwargs: dict[str, Any] = plan.generate_kwargs | {
            "max_new_tokens": self._limit,
            "eos_token_id": self._eos_ids,
            "pad_token_id": self._pad_id,
            "stop_strings": None,
        }
        self._processors = list(self._kwargs.pop("logits_processor", None) or ())
        self._criteria = list(self._kwargs.pop("stopping_criteria", None) or ())

    def skip_seeds(self, count: int) -> None:
        """As if that many sequences had been generated, so that a job that goes on samples as a whole one would."""
        self._seeds.skip(count)

    def request(self, prompt: Prompt, guide: CompiledGuide | None, prefix: str) -> PreparedPrompt:
        request = self._preparer.prepare(prompt, guide, prefix)
        if request.guide is not None:
            self._extra_eos = extra_eos_ids(self._client.vocabulary, self._eos_ids)
        return request

    def start(self, requests: Sequence[PreparedPrompt], upcoming: Sequence[PreparedPrompt] = ()) -> list[DecodingLoop]:
        """One loop for a batch, or several if its rows must run apart. The rows of one prompt are adjacent.

        A start that the prompts share with those of the `upcoming` batch is kept for it.
        """
        requests = self._preparer.healed(requests)
        inputs, copies = [request.input for request in requests], self.sequences_per_prompt
        room = self._preparer.room(requests)
        if self._plan.has(Feature.OWN_LOOP) and copies > 1 and self._inputs.needs_apart(inputs * copies, room):
            return [self._start([request], 1, ()) for request in requests for _ in range(copies)]
        batches = self._inputs.batches(inputs, room)
        return [self._start([requests[at] for at in batch], copies, upcoming) for batch in batches]

    def _start(
        self, requests: Sequence[PreparedPrompt], copies: int, upcoming: Sequence[PreparedPrompt]
    ) -> DecodingLoop:
        plan = self._plan if requests[0].input.media is None else self._media_plan()
        inputs = self._inputs.tensors([request.input for request in requests], self._pad_id)
        expanded = [request for request in requests for _ in range(copies)]
        if plan.has(Feature.OWN_LOOP):
            room = self._preparer.room(requests)  # A static cache is sized by it.
            kwargs = self._kwargs | inputs | {"num_return_sequences": copies, "max_new_tokens": room}
            processors, criteria = [*self._processors, MaskSlot()], StoppingCriteriaList(self._criteria)
            call = prepare(self._model, logits_processor=processors, stopping_criteria=criteria, **kwargs)
            sampler = self._sampler(plan, call.processors, call.config.do_sample)
            rows = [self._row(plan, request, self._limit, sampler) for request in expanded]
            return self._loop(plan, call, sampler, rows, expanded, upcoming)

        # The other modes keep no log-probabilities, or whole rows of them, so their output is scored afterwards.
        sampler, rows = self._sampler(plan, [], samples=False), []
        for request, token_ids in zip(expanded, self._run_transformers(requests, inputs), strict=True):
            rows.append(self._row(plan, request, len(token_ids), sampler))
            rows[-1].queue.extend(token_ids)
        if copies > 1:
            inputs = self._inputs.tensors([request.input for request in expanded], self._pad_id)
        return self._loop(
            plan, prepare_for_scoring(self._model, inputs, self._pad_id, self._limit), sampler, rows, expanded, ()
        )

    def _sampler(self, plan: Plan, processors: Sequence[Any], samples: bool) -> Sampler:
        masker = Masker(self._client, self._extra_eos)
        return Sampler(masker, processors, samples=samples, free_positions=plan.has(Feature.FREE_POSITIONS))

    def _loop(
        self,
        plan: Plan,
        call: PreparedCall,
        sampler: Sampler,
        rows: list[Row],
        requests: Sequence[PreparedPrompt],
        upcoming: Sequence[PreparedPrompt],
    ) -> DecodingLoop:
        runner = ModelRunner(
            self._model,
            call,
            moves_rows=plan.has(Feature.MOVING_ROWS),
            is_ragged=plan.has(Feature.RAGGED_ROWS),
            expects_rewinds=bool(plan.rules.rules) or any(request.options for request in requests),
        )
        prefixes = self._prefixes if plan.has(Feature.PREFIX_REUSE) else None
        if prefixes is not None:
            later = [request.input.token_ids for request in upcoming if request.input.media is None]
            self.cached_tokens += prefixes.preload(runner, [request.input.token_ids for request in requests], later)
        idle = Pick(GuideFollower(None, self._client.vocabulary, self._extra_eos), queued=self._pad_id)
        is_remote = self._client.target is not None
        sampling = Sampling((plan.generate_kwargs, self._extra_eos), sampler)
        return DecodingLoop(plan, runner, sampling, call.criteria, rows, idle, is_remote=is_remote, prefixes=prefixes)

    def _transcript(self, request: PreparedPrompt) -> Transcript:
        vocabulary, block = self._client.vocabulary, request.input.turn.block
        follower = GuideFollower(None if request.start is None else request.start.fork(), vocabulary, self._extra_eos)
        tokens = TokenText(vocabulary, continues=bool(request.prefix), lead=request.healed.lead)
        return Transcript(tokens, self._eos_ids, self._stops, follower, request.guide, request.prefix, block)

    def _row(self, plan: Plan, request: PreparedPrompt, limit: int, sampler: Sampler) -> Row:
        transcript, client = self._transcript(request), self._client
        generator = self._seeds.next_generator(self._model.device)
        rewriter = Rewriter(plan.rules, transcript, client.tokenizer, client.vocabulary) if plan.rules.rules else None
        backtracker: Backtracker | None = rewriter
        if plan.has(Feature.WEIGHING) and request.guide is not None:
            draw = functools.partial(sampler.draw, generator=generator) if sampler.samples else None
            editor, needs_lead = Editor(transcript, client, limit), bool(request.healed.first_tokens)
            reads_trees = plan.has(Feature.TREE_ATTENTION)
            chooser = Chooser(editor, draw, plan.rules.bans, reads_trees=reads_trees, needs_lead=needs_lead)
            weigher = Weigher(editor, chooser, self._preparer.question(request))
            backtracker = weigher if rewriter is None else WeighedRewriter(weigher, rewriter, editor)
        joins_space = request.is_bare_answer and plan.has(Feature.FREE_POSITIONS) and not plan.rules.rules
        settings = RowSettings(
            client.vocabulary,
            limit,
            context_length(self._model) - request.input.length,
            embedding_count(self._model),
            self._options["fit"],
            joins_space,
        )
        drafter = Drafter(self._draft_record, request.input.text) if plan.has(Feature.DRAFTS) else None
        return Row(transcript, request.healed, request.input.text, settings, backtracker, generator, drafter)

    def _run_transformers(self, requests: Sequence[PreparedPrompt], inputs: Mapping[str, Any]) -> list[list[int]]:
        """The new tokens of each sequence, from transformers' own loop."""
        processors, criteria = list(self._processors), StoppingCriteriaList(self._criteria)
        given = inputs.get("decoder_input_ids" if self._model.config.is_encoder_decoder else "input_ids")
        prompt_length = 1 if given is None else given.shape[1]
        call = GenerateCall(self._plan.config, prompt_length, criteria)
        healed = [request.healed for request in requests]
        if any(each.first_tokens for each in healed):
            processors.append(FirstTokens(healed, prompt_length))
        if self._stops.initial:
            criteria.append(TranscriptCriteria(lambda at: self._transcript(requests[at]), len(requests), call=call))
        if any(request.guide is not None for request in requests):
            guides, prefixes = [each.guide for each in healed], [each.prefix for each in healed]
            masks = GuideLogitsProcessor(self._client, guides, prefix=prefixes, max_tokens=self._plan.budget, call=call)
            processors.append(masks)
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
