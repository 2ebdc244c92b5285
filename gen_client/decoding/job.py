"""One `generate` or `stream` call: it prepares each prompt, and starts a decoding loop for each batch."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from transformers import StoppingCriteriaList

from gen_client.backtracking.base import Backtracker
from gen_client.backtracking.choosing import Chooser
from gen_client.backtracking.editor import Editor
from gen_client.backtracking.options import OptionSet, options_of
from gen_client.backtracking.rewriting import Rewriter
from gen_client.backtracking.weighing import Question, Weigher, most_extra_tokens
from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.healing import FirstTokens, HealedPrompt, Healer
from gen_client.decoding.inputs import InputBuilder, ModelInput
from gen_client.decoding.loop import DecodingLoop
from gen_client.decoding.model.call import Model, PreparedCall, prepare, prepare_for_scoring, transformers_generate
from gen_client.decoding.model.prefixes import Prefixes
from gen_client.decoding.model.runner import ModelRunner
from gen_client.decoding.plan import Feature, Plan, make_plan
from gen_client.decoding.row import Row, RowSettings
from gen_client.decoding.sampler import MaskSlot, Pick, Sampler
from gen_client.decoding.seeds import Seeds
from gen_client.drafts.drafter import Drafter, DraftRecord
from gen_client.integrations.transformers.criteria import TranscriptCriteria
from gen_client.integrations.transformers.generate_call import GenerateCall
from gen_client.integrations.transformers.processor import GuideLogitsProcessor
from gen_client.masking.follower import GuideFollower, extra_eos_ids, listed_ids
from gen_client.masking.masker import Masker
from gen_client.matcher import Matcher
from gen_client.prompts.encoding import Prompt, PromptEncoder, is_token_ids
from gen_client.prompts.lead_in import LEAD_IN, follow_up, takes_lead_in
from gen_client.prompts.turn import TurnRequest
from gen_client.stops.search import Stops, as_meant
from gen_client.stops.transcript import Transcript
from gen_client.tokens.text import TokenText
from maskwire_proto.errors import TokenRejected


@dataclass(frozen=True)
class PreparedPrompt:
    input: ModelInput
    guide: CompiledGuide | None
    """With a place for reasoning, if the model may reason."""
    prefix: str
    healed: HealedPrompt
    start: Matcher | None
    """Never advanced: rows fork it."""
    may_heal: bool = False
    options: OptionSet | None = None
    """Those of the caller's guide, if they are to be scored."""
    is_bare_answer: bool = False
    """A chat asks for a value with nothing around it. A lead-in comes before that, at once or after the model talks."""


class Job:
    def __init__(self, model: Model, client: MaskClient, **given: Any) -> None:
        self._model, self._client = model, client
        self._plan = plan = make_plan(model, given)
        self._media_plan = functools.cache(functools.partial(make_plan, model, given, has_media=True))
        self._options = options = plan.options
        self.takes_batches = plan.has(Feature.BATCHES)
        self.sequences_per_prompt: int = plan.config.num_return_sequences
        self._encoder = PromptEncoder(client, options["raw"], options["chat_template_kwargs"])
        speech_options: dict[str, Any] = {name: given[name] for name in ("language", "task") if name in given}
        self._inputs = InputBuilder(model, client, self._encoder, speech_options, fetches_media=options["fetch_media"])
        self._limit = options["max_new_tokens"]
        self._budget = self._limit if options["fit"] else None
        self._healer = Healer(model, client, self._budget)
        self._seeds = Seeds(options["seed"])
        self._prefixes = Prefixes(model, options["cache"], plan.config.prefill_chunk_size)
        self._draft_record = DraftRecord(client)
        self._compile = functools.cache(client.compile)
        self._takes_lead_in = functools.cache(takes_lead_in)
        self._scored_options = functools.cache(_valid_options)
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

    def request(self, prompt: Prompt, guide: CompiledGuide | None, prefix: str) -> PreparedPrompt:
        is_continued = not self._model.config.is_encoder_decoder
        if prefix and not is_continued:
            raise ValueError("an encoder-decoder model does not continue its prompt, so it takes no prefix")
        given = None if guide is None else guide.guide
        describes = self._options["describe"]
        options = self._scored_options(guide) if guide and not prefix and self._plan.has(Feature.WEIGHING) else None
        starts_turn = is_continued and not prefix and self._encoder.starts_turn(prompt)
        is_bare = guide is not None and describes and starts_turn and self._takes_lead_in(guide)
        # Shown a list of options, a small model takes the first. So those that are scored are told only if it talks.
        model_input = self._inputs.build(
            prompt,
            TurnRequest(given, self._options["reasoning"], prefix),
            describes=describes and not (options and is_bare and not self._may_reason),
            lead_in=LEAD_IN if is_bare and not options else "",
        )
        if model_input.media is not None and self._plan.config.prefill_chunk_size:
            raise ValueError("prefill_chunk_size would part an image or audio from its tokens")
        start, followed = None, model_input.turn.guide
        if followed is not None:
            guide = guide if guide is not None and followed is given else self._compile(followed)
            self._extra_eos = extra_eos_ids(self._client.vocabulary, self._eos_ids)
            start = guide.matcher(prefix=prefix, max_tokens=self._budget)
        whole = HealedPrompt(list(model_input.token_ids), guide, prefix)
        heals, is_bare = self._options["token_healing"], is_bare and model_input.starts_answer
        may_heal = heals and is_continued and self._encoder.is_raw(prompt)
        request = PreparedPrompt(model_input, guide, prefix, whole, start, may_heal, options, is_bare)
        if is_bare:
            return self._with_healed(request, self._healer.with_optional_space(whole))
        if may_heal or (heals and (self._inputs.transcribes or (is_continued and is_token_ids(prompt)))):
            return self._with_healed(request, self._healer.spaced(whole))
        return request

    @property
    def _may_reason(self) -> bool:
        return bool(self._options["reasoning"]) or self._encoder.is_told_to_think

    def _with_healed(self, request: PreparedPrompt, healed: HealedPrompt | None) -> PreparedPrompt:
        if healed is None or healed is request.healed:
            return request
        start = None if healed.guide is None else healed.guide.matcher(prefix=healed.prefix, max_tokens=self._budget)
        model_input = replace(request.input, token_ids=tuple(healed.token_ids))
        return replace(request, input=model_input, start=start, healed=healed)

    def start(self, requests: Sequence[PreparedPrompt], upcoming: Sequence[PreparedPrompt] = ()) -> list[DecodingLoop]:
        """One loop for a batch, or several if its rows must run apart. The rows of one prompt are adjacent.

        A start that the prompts share with those of the `upcoming` batch is kept for it.
        """
        whole = [
            HealedPrompt(list(each.input.token_ids), each.guide, each.prefix) for each in requests if each.may_heal
        ]
        healed = iter(self._healer.healed(whole))
        requests = [self._with_healed(each, next(healed)) if each.may_heal else each for each in requests]
        inputs, copies = [request.input for request in requests], self.sequences_per_prompt
        room = self._room(requests)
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
            room = self._room(requests)  # A static cache is sized by it.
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
            prefixes.preload(runner, [request.input.token_ids for request in requests], later)
        idle = Pick(GuideFollower(None, self._client.vocabulary, self._extra_eos), queued=self._pad_id)
        is_remote = self._client.target is not None
        return DecodingLoop(plan, runner, sampler, call.criteria, rows, idle, is_remote=is_remote, prefixes=prefixes)

    def _transcript(self, request: PreparedPrompt) -> Transcript:
        vocabulary, block = self._client.vocabulary, request.input.turn.block
        follower = GuideFollower(None if request.start is None else request.start.fork(), vocabulary, self._extra_eos)
        tokens = TokenText(vocabulary, continues=bool(request.prefix), lead=request.healed.lead)
        return Transcript(tokens, self._eos_ids, self._stops, follower, request.guide, request.prefix, block)

    def _question(self, request: PreparedPrompt) -> Question:
        """The model may talk before a bare value, if its context has room for that."""
        texts, is_json = request.options or ((), False)
        question = Question(request.input.text, request.options, follow_up(texts, is_json))
        context = getattr(self._model.config.get_text_config(decoder=True), "max_position_embeddings", None)
        length = request.input.length + self._limit + most_extra_tokens(question)
        return question if request.is_bare_answer and length <= (context or length) else replace(question, follow_up="")

    def _room(self, requests: Sequence[PreparedPrompt]) -> int:
        """The most tokens that the model reads after a prompt, with what joins that or is looked ahead at."""
        if not self._plan.has(Feature.WEIGHING):
            return self._limit + self._plan.has(Feature.FREE_POSITIONS)
        return self._limit + max(most_extra_tokens(self._question(request)) for request in requests)

    def _row(self, plan: Plan, request: PreparedPrompt, limit: int, sampler: Sampler) -> Row:
        transcript, client = self._transcript(request), self._client
        generator = self._seeds.next_generator(self._model.device)
        backtracker: Backtracker | None = None
        if plan.rules.rules:
            backtracker = Rewriter(plan.rules, transcript, client.tokenizer, client.vocabulary)
        elif plan.has(Feature.WEIGHING) and request.guide is not None:
            draw = functools.partial(sampler.draw, generator=generator) if sampler.samples else None
            editor, needs_lead = Editor(transcript, client, limit), bool(request.healed.first_tokens)
            chooser = Chooser(editor, draw, reads_trees=plan.has(Feature.TREE_ATTENTION), needs_lead=needs_lead)
            backtracker = Weigher(editor, chooser, self._question(request))
        joins_space = request.is_bare_answer and plan.has(Feature.FREE_POSITIONS) and not plan.rules.rules
        settings = RowSettings(client.vocabulary, limit, self._options["fit"], joins_space)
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
            masks = GuideLogitsProcessor(self._client, guides, prefix=prefixes, max_tokens=self._budget, call=call)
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


def _valid_options(compiled: CompiledGuide) -> OptionSet | None:
    """A schema may list a value that another of its keywords rules out."""

    def is_valid(text: str) -> bool:
        try:
            return compiled.matcher(prefix=text).is_complete
        except TokenRejected:
            return False

    options = options_of(compiled.guide)
    if options is None or not options.is_json:
        return options
    return options._replace(texts=texts) if (texts := tuple(filter(is_valid, options.texts))) else None
