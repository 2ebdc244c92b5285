"""SGLang's grammar back end: its keys become guides, and its cache holds matchers at their start.

A back end never sees a request, and a matcher needs its stop ids and its room. So the text in a key carries those
terms. A matcher is then made off the engine's loop, and a later request on the same terms gets a fork of it.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, InvalidGrammarObject, create_grammar_backend
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_parallel, get_serving

from gen_client import apply_masks
from gen_client.client import MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Json, Regex
from gen_client.guides.structural_tag import StructuralTag
from gen_client.integrations.serving.metrics import engine_metrics
from gen_client.integrations.serving.settings import Settings, read_settings
from gen_client.integrations.serving.startup import start_client
from gen_client.integrations.serving.steps import BatchSteps
from gen_client.integrations.serving.terms import Terms, admit, tokens_of_marker
from gen_client.integrations.sglang.grammar import (
    SglangRequest,
    SglangRequestWithMinimum,
    allocate_masks,
    move_masks,
    reasoning_first,
)
from gen_client.integrations.sglang.ranks import Ranks, guided_in
from maskwire_proto.errors import GuideError, GuideTooLarge

_Key = tuple[str, str]
_ANY_JSON = "$$ANY$$"
_FORMATS = {"json": "json_schema", "regex": "regex", "ebnf": "grammar"}
_log = logging.getLogger("maskwire")


class TextOnTerms(str):
    terms: Terms

    def __new__(cls, text: str, terms: Terms) -> Self:
        self = super().__new__(cls, text)
        self.terms = terms
        return self

    def __eq__(self, other: object) -> bool:
        return getattr(other, "terms", None) == self.terms and super().__eq__(other)

    def __hash__(self) -> int:
        return hash((super().__hash__(), self.terms))


class Refusal(InvalidGrammarObject):
    """SGLang caches it, and answers it with a 400 that quotes it."""

    def __init__(self, cause: GuideError) -> None:
        super().__init__(str(cause))
        self.cause = cause.with_traceback(None)


_TRY_AGAIN = InvalidGrammarObject("the last attempt failed")


class OwnsCache(BaseGrammarBackend):
    """The outermost back end. A failure that may pass, such as an outage, is never served from its cache."""

    maskwire: "SglangBackend"

    def set_cache(self, key: _Key, value: Any) -> None:
        if isinstance(value, Refusal):
            engine_metrics().refused(value.cause)
        if (guided := guided_in(value)) is None or isinstance(guided.failure, GuideError | None):
            super().set_cache(key, value)
        elif not self.maskwire.ranks.is_alone:
            super().set_cache(key, _TRY_AGAIN)

    def get_cached_or_future_value(self, key: _Key, require_reasoning: bool) -> tuple[Any, bool]:
        # Other ranks have this key, and a rank that alone put the request in its queue would wait for them for ever.
        if (cached := self.cache.get(key)) is _TRY_AGAIN:
            self.set_cache(key, (grammar := self._init_value_dispatch(key, require_reasoning)).copy())
            return grammar, True
        if isinstance(cached, Refusal):
            engine_metrics().refused(cached.cause)
        found: tuple[Any, bool] = super().get_cached_or_future_value(key, require_reasoning)
        if (guided := guided_in(found[0])) is not None and guided.failure is not None:
            guided.steps.failed.add(guided)
        return found


class SglangBackend(OwnsCache):
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)
    allocate_vocab_mask = staticmethod(allocate_masks)
    move_vocab_mask = staticmethod(move_masks)

    def __init__(self, client: MaskClient, settings: Settings, whitespace: str | None = None) -> None:
        super().__init__()
        self.maskwire = self
        self.client = client
        self.settings = settings
        self.ranks = Ranks()
        self._whitespace = whitespace
        self._steps = BatchSteps(client)
        self._placeholder = client.compile(Json({"type": "string"})).matcher()
        engine_metrics().watch(client)

    def apply_vocab_mask(self, logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        if self.ranks.groups:
            self.ranks.agree(bool(self._steps.failed))  # Compiling threads add to it, so it must not be iterated.
        apply_masks(logits, vocab_mask)

    def _init_value_dispatch(self, key: _Key, require_reasoning: bool) -> Any:
        kind, text = key
        if not isinstance(text, TextOnTerms):
            raise RuntimeError("maskwire did not see this request, so this release of SGLang cannot use it")
        if isinstance(guided := self._admit(lambda: self._guide(kind, str(text)), text.terms), SglangRequest):
            guided.key = key
        return guided

    def compile_framed_grammar(self, grammar: SglangRequest, frame: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
        """For models whose answer is one message of several. The frame holds the reasoning too."""
        if grammar.failure is not None:
            return grammar
        kind, text = grammar.key[0], str(grammar.key[1])
        content: dict[str, Any] = {"type": _FORMATS[kind]}
        if kind == "json":
            content |= {"json_schema": self.settings.json({} if text == _ANY_JSON else text).schema}
            content |= {"max_whitespace_cnt": 0} if self._whitespace == "" else {}
        else:
            content["pattern" if kind == "regex" else "grammar"] = text
        terms = grammar.terms._replace(reasoning_end_length=None, opener=())
        return self._admit(lambda: StructuralTag(frame(content)), terms)

    def _admit(self, guide: Callable[[], Guide[Any]], terms: Terms) -> Any:
        """It never raises. SGLang would answer that with a 400, and in some releases on this rank alone."""
        started, eos_ids = time.perf_counter(), self.client.vocabulary.eos_ids
        request_type = SglangRequestWithMinimum if terms.min_tokens else SglangRequest
        last_token = eos_ids[0] if self.ranks.failure_token is None else self.ranks.failure_token
        try:
            guided = request_type(self._steps, *admit(self.client.compile(guide()), terms), terms, last_token)
            engine_metrics().compiled(time.perf_counter() - started)
        except Exception as error:
            # One rank alone may meet a limit of time or an outage. Then none can refuse without the others' word.
            may_differ = isinstance(error, GuideTooLarge) or self.settings.meets_outages
            if isinstance(error, GuideError) and (self.ranks.is_alone or not may_differ):
                return Refusal(error)
            _log.error("maskwire ends a request, as its guide did not compile: %.500r", error)
            guided = SglangRequest(self._steps, self._placeholder.fork(), None, terms, last_token)
            guided.failure = error  # `fail` would take an outage for the loop's, and end the running requests too.
            self._steps.failed.add(guided)
        guided.eos_ids, guided.ranks, guided.apply_vocab_mask = eos_ids, self.ranks, self.apply_vocab_mask
        return guided

    def _guide(self, kind: str, text: str) -> Guide[Any]:
        match kind:
            case "json":
                return self.settings.json({} if text == _ANY_JSON else text, self._whitespace)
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


class SglangReasoningBackend(OwnsCache, ReasonerGrammarBackend):
    def __init__(self, backend: SglangBackend, parser: Any, tokenizer: Any, is_strict: bool) -> None:
        super().__init__(backend, parser, tokenizer, enable_strict_thinking=is_strict)
        self.maskwire = backend
        self.opener: Sequence[int] = tokens_of_marker(backend.client, tokenizer, parser.detector.think_start_token)

    def _make_grammar_object(self, grammar: Any, reasoning: bool) -> Any:
        wrapper = super()._make_grammar_object(grammar, reasoning)
        if grammar is not None:
            wrapper.__class__ = reasoning_first(wrapper.__class__)
            wrapper.think_start_id = None  # SGLang knows an optional opener for one parser, and the terms for all.
            wrapper.maybe_init_reasoning(reasoning)
        return wrapper


def _whitespace(serving: Any) -> str | None:
    if serving.constrained_json_disable_any_whitespace:
        return ""
    if (most := serving.constrained_json_max_whitespace_cnt) is not None:
        return rf"[ \t\n]{{0,{most}}}"
    pattern: str | None = serving.constrained_json_whitespace_pattern
    return pattern


def _reasoning(tokenizer: Any) -> tuple[Any, list[int]]:
    """The server's reasoning parser, and the tokens that end reasoning. Without them a guide applies at once."""
    if not (name := get_serving().reasoning_parser):
        return None, []
    parser = ReasoningParser(model_type=name, stream_reasoning=False, tokenizer=tokenizer)
    return parser, parser.detector.get_think_end_token_ids(tokenizer)


def create_stock_backend(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    return create_grammar_backend(server_args, tokenizer, vocab_size, eos_token_ids, _reasoning(tokenizer)[1])


def create_backend(tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> OwnsCache:
    serving, parallel = get_serving(), get_parallel()
    # Every rank compiles every guide, so each gets only the workers that keep a heavy one from holding up the rest.
    settings = read_settings(os.environ, compile_workers=4 if parallel.tp_size * parallel.pp_size == 1 else 2)
    client = start_client(tokenizer, eos_token_ids, vocab_size, settings.client_options, serving.served_model_name)
    backend = SglangBackend(client, settings, _whitespace(serving))
    parser, end_ids = _reasoning(tokenizer)
    return SglangReasoningBackend(backend, parser, tokenizer, serving.enable_strict_thinking) if end_ids else backend
