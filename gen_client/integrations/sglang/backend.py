"""SGLang's grammar back end: its keys become guides, and its cache holds matchers at their start.

A back end never sees a request, and a matcher needs its stop ids and its room. So GrammarManager's
`process_req_with_grammar` is wrapped to note those terms, and they become a third part of the key. A matcher is then
made off the engine's loop, and a later request on the same terms gets a fork of it.
"""

import functools
import json
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, InvalidGrammarObject
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving
from sglang.srt.sampling.sampling_params import get_request_reasoning_end_token_ids, get_request_reasoning_in_grammar

from gen_client.client import CompiledGuide, MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Json, Regex
from gen_client.guides.structural_tag import StructuralTag
from gen_client.integrations.serving.request import Terms, admit, refuse_stops_in_reasoning, status_of, wants_fit
from gen_client.integrations.serving.startup import start_client
from gen_client.integrations.serving.steps import BatchSteps
from gen_client.integrations.sglang.grammar import (
    SglangRequest,
    SglangRequestWithMinimum,
    allocate_masks,
    apply_to_logits,
    move_masks,
    reasoning_first,
)
from maskwire_proto.errors import GuideError

_Key = tuple[Any, ...]
_ANY_JSON = "$$ANY$$"


class KeyedByTerms(BaseGrammarBackend):
    terms = Terms()
    """Of the request that the scheduler is taking in."""

    def reasoning_end_length(self, own_end_ids: Sequence[int] | None) -> int | None:
        return None

    def get_request_grammar_key(self, key: _Key, **request: Any) -> _Key:
        return *super().get_request_grammar_key(key, **request), self.terms


class SglangBackend(KeyedByTerms):
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)
    allocate_vocab_mask = staticmethod(allocate_masks)
    move_vocab_mask = staticmethod(move_masks)
    apply_vocab_mask = staticmethod(apply_to_logits)

    def __init__(self, client: MaskClient, whitespace: str | None = None) -> None:
        super().__init__()
        self.client = client
        self._whitespace = whitespace
        self._steps = BatchSteps(client)
        vocabulary = client.vocabulary
        # After a prefill SGLang takes EOS for a clean stop before it asks the grammar, so a failure ends on a space.
        self._last_token = vocabulary.tokens.index(b" ") if b" " in vocabulary.tokens else vocabulary.eos_ids[0]

    def _init_value_dispatch(self, key: _Key, require_reasoning: bool) -> Any:
        """SGLang answers an InvalidGrammarObject, which it caches, with a 400 that quotes it."""
        kind, text, terms = key
        try:
            compiled: CompiledGuide[Any] = self.client.compile(self._guide(kind, text))
            request_type = SglangRequestWithMinimum if terms.min_tokens else SglangRequest
            guided = request_type(self._steps, *admit(compiled, terms), terms, self._last_token)
        except GuideError as error:
            return InvalidGrammarObject(str(error))
        guided.eos_ids = self.client.vocabulary.eos_ids
        return guided

    def _guide(self, kind: str, text: str) -> Guide[Any]:
        match kind:
            case "json":
                return Json({} if text == _ANY_JSON else text, whitespace=self._whitespace)
            case "regex":
                return Regex(text)
            case "ebnf" | "full_assistant_ebnf":
                return Grammar(text)
            case "structural_tag":
                return _structural_tag(text)
        raise GuideError(f"maskwire does not know grammars of the kind {kind!r}")


def _structural_tag(text: str) -> StructuralTag:
    """SGLang writes a null schema for a tool without parameters."""
    tag, has_gaps = StructuralTag(text), False

    def with_schema(part: dict[str, Any]) -> dict[str, Any]:
        nonlocal has_gaps
        is_content = part.get("type") in ("json_schema", "qwen_xml_parameter")
        name = "json_schema" if is_content else "schema" if part.keys() >= {"begin", "schema", "end"} else None
        if name is not None and part.get(name) is None:
            part[name], has_gaps = {}, True
        return part

    spec = json.loads(tag.text, object_hook=with_schema)
    return StructuralTag(spec) if has_gaps else tag


class _OnTerms:
    """The back end, for a wrapper that passes on two parts of a key. The text carries the third."""

    def __init__(self, backend: SglangBackend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def _init_value_dispatch(self, key: tuple[str, "_TextOnTerms"], require_reasoning: bool) -> Any:
        return self._backend._init_value_dispatch((key[0], str(key[1]), key[1].terms), require_reasoning)


class _TextOnTerms(str):
    terms: Terms


class SglangReasoningBackend(KeyedByTerms, ReasonerGrammarBackend):
    def __init__(self, backend: SglangBackend, parser: Any, tokenizer: Any, is_strict: bool) -> None:
        super().__init__(_OnTerms(backend), parser, tokenizer, enable_strict_thinking=is_strict)

    def reasoning_end_length(self, own_end_ids: Sequence[int] | None) -> int:
        """Where reasoning is optional, as for Mistral, the token that opens it may come first."""
        return len(own_end_ids or self.think_end_ids) + (self.think_start_id is not None)

    def _init_value_dispatch(self, key: _Key, reasoning: bool) -> Any:
        text = _TextOnTerms(key[1])
        text.terms = key[2]
        return super()._init_value_dispatch((key[0], text), reasoning)

    def _make_grammar_object(self, grammar: Any, reasoning: bool) -> Any:
        wrapper = super()._make_grammar_object(grammar, reasoning)
        wrapper.__class__ = reasoning_first(wrapper.__class__)
        return wrapper


def _take_terms(req: Any, backend: KeyedByTerms) -> Terms:
    sampling = req.sampling_params
    extra = sampling.custom_params if isinstance(sampling.custom_params, dict) else None
    stops = {*(sampling.stop_token_ids or ()), *(getattr(req.tokenizer, "additional_stop_token_ids", None) or ())}
    # For `n` samples, a request with no room first puts the prompt in the cache.
    room = sampling.max_new_tokens if wants_fit(extra) and sampling.max_new_tokens else None
    reasons = req.require_reasoning and not (sampling.ebnf_full_assistant or get_request_reasoning_in_grammar(extra))
    own_end_ids = get_request_reasoning_end_token_ids(extra) if reasons else None
    end_length = backend.reasoning_end_length(own_end_ids) if reasons else None
    min_tokens = 0
    if any(
        guide is not None for guide in (sampling.json_schema, sampling.regex, sampling.ebnf, sampling.structural_tag)
    ):
        min_tokens, sampling.min_new_tokens = sampling.min_new_tokens, 0
        if reasons and isinstance(backend, SglangReasoningBackend):
            refuse_stops_in_reasoning(sampling.stop_token_ids or (), own_end_ids or backend.think_end_ids)
    return Terms(tuple(sorted(stops)), room, end_length, min_tokens)


@functools.cache
def _note_terms() -> None:
    stock = GrammarManager.process_req_with_grammar

    @functools.wraps(stock)
    def process_req_with_grammar(manager: Any, req: Any) -> Any:
        if isinstance(backend := manager.grammar_backend, KeyedByTerms):
            try:
                backend.terms = _take_terms(req, backend)
            except (GuideError, TypeError) as error:
                req.set_finish_with_abort(str(error))
                return False
        return stock(manager, req)

    GrammarManager.process_req_with_grammar = process_req_with_grammar


@functools.cache
def _blame_only_bad_guides() -> None:
    """SGLang answers an exception of the back end with a 400, which no client retries. A bad guide raises none."""
    stock = GrammarManager.get_ready_grammar_requests

    @functools.wraps(stock)
    def get_ready_grammar_requests(manager: Any) -> Any:
        futures = {id(req): req.grammar for req in manager.grammar_queue}
        ready = stock(manager)
        for req in ready:
            future = futures[id(req)]
            if (
                isinstance(future, Future)
                and future.done()
                and not future.cancelled()
                and (cause := future.exception())
            ):
                status = status_of(cause)
                req.request_finish(FINISH_ABORT(f"maskwire: {cause}", status, status.phrase))
        return ready

    GrammarManager.get_ready_grammar_requests = get_ready_grammar_requests


def _whitespace(serving: Any) -> str | None:
    if serving.constrained_json_disable_any_whitespace:
        return ""
    if (most := serving.constrained_json_max_whitespace_cnt) is not None:
        return rf"[ \t\n]{{0,{most}}}"
    pattern: str | None = serving.constrained_json_whitespace_pattern
    return pattern


def create_backend(tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> KeyedByTerms:
    serving = get_serving()
    _note_terms()
    _blame_only_bad_guides()
    client = start_client(tokenizer, eos_token_ids, vocab_size, model=serving.served_model_name)
    backend = SglangBackend(client, _whitespace(serving))
    logging.getLogger("maskwire").info("maskwire serves structured outputs: %r", backend.client)
    if serving.reasoning_parser:
        parser = ReasoningParser(model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if parser.detector.get_think_end_token_ids(tokenizer):
            return SglangReasoningBackend(backend, parser, tokenizer, serving.enable_strict_thinking)
    return backend
