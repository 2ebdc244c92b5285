"""Fits a prompt and its guide to each other: what the model is told, where its masks start, and what is weighed."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gen_client.backtracking.options import OptionSet, options_of
from gen_client.backtracking.weighing import Question, most_extra_tokens
from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.healing import HealedPrompt, Healer
from gen_client.decoding.inputs import InputBuilder, ModelInput
from gen_client.decoding.model.call import Model
from gen_client.decoding.model.quirks import context_length
from gen_client.decoding.plan import Feature, Plan
from gen_client.matcher import Matcher
from gen_client.prompts.encoding import Prompt, PromptEncoder, is_token_ids
from gen_client.prompts.lead_in import LEAD_IN, follow_up, takes_lead_in
from gen_client.prompts.turn import TurnRequest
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


class Preparer:
    def __init__(self, model: Model, client: MaskClient, plan: Plan) -> None:
        self._model, self._plan, self._options = model, plan, plan.options
        options: dict[str, Any] = dict(plan.options)
        self._encoder = PromptEncoder(client, options["raw"], options["chat_template_kwargs"])
        speech_options: dict[str, Any] = {name: options[name] for name in ("language", "task") if name in options}
        self.inputs = InputBuilder(model, client, self._encoder, speech_options, fetches_media=options["fetch_media"])
        self._limit, self._budget = plan.options["max_new_tokens"], plan.budget
        self._healer = Healer(model, client, self._budget)
        self._compile = functools.cache(client.compile)
        self._takes_lead_in = functools.cache(takes_lead_in)
        self._scored_options = functools.cache(_valid_options)

    def prepare(self, prompt: Prompt, guide: CompiledGuide | None, prefix: str) -> PreparedPrompt:
        is_continued = not self._model.config.is_encoder_decoder
        if prefix and not is_continued:
            raise ValueError("an encoder-decoder model does not continue its prompt, so it takes no prefix")
        given = None if guide is None else guide.guide
        describes = self._options["describe"]
        options = self._scored_options(guide) if guide and not prefix and self._plan.has(Feature.WEIGHING) else None
        starts_turn = is_continued and not prefix and self._encoder.starts_turn(prompt)
        is_bare = guide is not None and describes and starts_turn and self._takes_lead_in(guide)
        # Shown a list of options, a small model takes the first. So those that are scored are told only if it talks.
        model_input = self.inputs.build(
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
            start = guide.matcher(prefix=prefix, max_tokens=self._budget)
        whole = HealedPrompt(list(model_input.token_ids), guide, prefix)
        heals, is_bare = self._options["token_healing"], is_bare and model_input.starts_answer
        may_heal = heals and is_continued and self._encoder.is_raw(prompt)
        request = PreparedPrompt(model_input, guide, prefix, whole, start, may_heal, options, is_bare)
        if is_bare:
            return self._with_healed(request, self._healer.with_optional_space(whole))
        if may_heal or (heals and (self.inputs.transcribes or (is_continued and is_token_ids(prompt)))):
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

    def healed(self, requests: Sequence[PreparedPrompt]) -> list[PreparedPrompt]:
        """Healing may take a forward pass, so it waits until a batch starts."""
        raw = [each for each in requests if each.may_heal]
        healed = iter(
            self._healer.healed([HealedPrompt(list(one.input.token_ids), one.guide, one.prefix) for one in raw])
        )
        return [self._with_healed(each, next(healed)) if each.may_heal else each for each in requests]

    def question(self, request: PreparedPrompt) -> Question:
        """The model may talk before a bare value, if its context has room for that."""
        texts, is_json = request.options or ((), False)
        question = Question(request.input.text, request.options, follow_up(texts, is_json))
        length = request.input.length + self._limit + most_extra_tokens(question)
        return (
            question
            if request.is_bare_answer and length <= context_length(self._model)
            else replace(question, follow_up="")
        )

    def room(self, requests: Sequence[PreparedPrompt]) -> int:
        """The most tokens that the model reads after a prompt, with what joins that or is looked ahead at."""
        if not self._plan.has(Feature.WEIGHING):
            return self._limit + self._plan.has(Feature.FREE_POSITIONS)
        return self._limit + max(most_extra_tokens(self.question(request)) for request in requests)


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
