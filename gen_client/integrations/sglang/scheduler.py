"""The two calls of SGLang's scheduler that the plug-in wraps: where a request gets its grammar, and where it ends."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from sglang.srt.sampling import sampling_params

from gen_client.integrations.serving.metrics import engine_metrics
from gen_client.integrations.serving.request import report_refusal, status_of
from gen_client.integrations.serving.startup import wrap
from gen_client.integrations.serving.terms import (
    Terms,
    missing_opener,
    refuse_stop_strings,
    refuse_stops_in_reasoning,
    wants_fit,
)
from gen_client.integrations.sglang.backend import OwnsCache, SglangReasoningBackend, TextOnTerms
from gen_client.integrations.sglang.ranks import guided_in, spare_token
from maskwire_proto.errors import GuideError

try:
    from sglang.srt.managers.req import Req as Req
    from sglang.srt.managers.req_types import FINISH_ABORT, FINISH_LENGTH, FINISH_MATCHED_TOKEN
except ModuleNotFoundError:  # Before 1.0.
    from sglang.srt.managers.schedule_batch import FINISH_ABORT, FINISH_LENGTH, FINISH_MATCHED_TOKEN
    from sglang.srt.managers.schedule_batch import Req as Req

GUIDE_FIELDS = ("json_schema", "regex", "ebnf", "structural_tag")


def _says(flag: str, extra: Any) -> bool:
    """Earlier releases lack some of the flags that the front end passes on."""
    return bool(getattr(sampling_params, f"get_request_{flag}", lambda _: False)(extra))


def _terms_of(req: Any, outermost: OwnsCache) -> Terms:
    sampling, backend = req.sampling_params, outermost.maskwire
    vocabulary = backend.client.vocabulary
    extra = sampling.custom_params if isinstance(sampling.custom_params, dict) else None
    stops = {*(sampling.stop_token_ids or ()), *(getattr(req.tokenizer, "additional_stop_token_ids", None) or ())}
    terms = Terms(tuple(sorted(stops)), min_tokens=sampling.min_new_tokens)
    # For `n` samples, a request with no room first puts the prompt in the cache.
    if wants_fit(extra, backend.settings.fit) and sampling.max_new_tokens:
        refuse_stop_strings([*(sampling.stop_strs or ()), *(sampling.stop_regex_strs or ())], vocabulary)
        terms = terms._replace(room=sampling.max_new_tokens)
    reasons = req.require_reasoning and not (sampling.ebnf_full_assistant or _says("reasoning_in_grammar", extra))
    if reasons and isinstance(outermost, SglangReasoningBackend):
        end_ids = sampling_params.get_request_reasoning_end_token_ids(extra) or outermost.think_end_ids
        refuse_stops_in_reasoning(sampling.stop_token_ids or (), end_ids)
        terms = terms._replace(reasoning_end_length=len(end_ids))
        if not _says("reasoning_open", extra):
            terms = terms._replace(opener=missing_opener(vocabulary, req.origin_input_ids, outermost.opener, end_ids))
    return terms


def take_over(manager: Any) -> None:
    outermost: OwnsCache = manager.grammar_backend
    ranks = outermost.maskwire.ranks
    _finish_truthfully()

    @wrap(manager, "process_req_with_grammar")
    def process_req_with_grammar(stock: Callable[[Any], bool], req: Any) -> bool:
        sampling = req.sampling_params
        field = next((name for name in GUIDE_FIELDS if getattr(sampling, name) is not None), None)
        if field is None:
            return stock(req)
        try:
            terms = _terms_of(req, outermost)
        except (GuideError, TypeError) as error:
            report_refusal(req.rid, error)
            req.set_finish_with_abort(f"maskwire: {error}")
            return False
        # The masks keep the minimum. Before 1.0, the next pipeline stage is sent these very parameters.
        req.sampling_params = sampling = copy.copy(sampling)
        sampling.min_new_tokens = 0
        if ranks.groups:
            ranks.requests[req.rid] = req
        text = getattr(sampling, field)
        setattr(sampling, field, TextOnTerms(text, terms))
        try:
            return stock(req)
        finally:
            setattr(sampling, field, text)


def join_ranks(manager: Any) -> None:
    backend = manager.grammar_backend.maskwire
    if manager.grammar_sync_size > 1:
        backend.ranks.groups.append(manager.grammar_sync_group)
    if (context_group := getattr(manager, "grammar_sync_cp_group", None)) is not None:
        backend.ranks.groups.append(context_group.cpu_group)
    if manager.pp_size > 1:
        backend.ranks.failure_token = spare_token(backend.client.vocabulary, manager.scheduler.model_config.vocab_size)
    manager.grammar_backend.reset()
    engine_metrics().counts = manager.is_grammar_sync_entry and manager.pp_rank == 0


@functools.cache
def _finish_truthfully() -> None:
    """A request without a mask ends with its cause's status, and one that its budget narrowed with "length"."""
    stock = Req.update_finish_state

    @functools.wraps(stock)
    def update_finish_state(req: Any, new_accepted_len: int = 1, *others: Any, **options: Any) -> None:
        if req.grammar is None or (guided := guided_in(req.grammar)) is None or req.finished():
            stock(req, new_accepted_len, *others, **options)
            return
        if cause := guided.ranks.ending_failure(guided, req.output_ids[-new_accepted_len:]):
            status = status_of(cause)
            req.to_finish = FINISH_ABORT(f"maskwire: {cause}", status, status.phrase)
            engine_metrics().failed(cause)
        stock(req, new_accepted_len, *others, **options)
        if (
            guided.budget is not None
            and isinstance(req.finished_reason, FINISH_MATCHED_TOKEN)
            and guided.count_budget()
        ):
            # Only after "stop" would SGLang hide the last token.
            req.finished_len = (req.finished_len or len(req.output_ids)) - 1
            req.finished_reason = FINISH_LENGTH(req.finished_len)

    Req.update_finish_state = update_finish_state
