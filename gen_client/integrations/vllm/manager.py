"""The calls that vLLM's engine makes of its StructuredOutputManager, answered by matchers.

The manager still says where reasoning ends. No request reaches its back ends, whichever the front end has named.
"""

import copy
import itertools
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from gen_client.client import MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Choice, Regex
from gen_client.guides.structural_tag import StructuralTag
from gen_client.integrations.serving.metrics import OptionError, engine_metrics
from gen_client.integrations.serving.request import GuidedRequest, report_refusal
from gen_client.integrations.serving.settings import Settings
from gen_client.integrations.serving.startup import start_client
from gen_client.integrations.serving.steps import BatchSteps
from gen_client.integrations.serving.terms import (
    FIT,
    Terms,
    admit,
    missing_opener,
    refuse_stop_strings,
    refuse_stops_in_reasoning,
    tokens_of_marker,
    wants_fit,
)
from gen_client.matcher import Bitmask, Matcher, mask_words
from maskwire_proto.errors import GuideError, TokenRejected

# They only wait, for a compile worker or the service. vLLM's own pool may have one, which a heavy guide would hold.
_ADMITTING_THREADS = 32
CALLS = ("grammar_init", "grammar_bitmask", "accept_tokens", "trim_spec_tokens")


def guide_of(params: Any, config: Any, settings: Settings) -> Guide[Any]:
    """Of a request's StructuredOutputsParams, under the server's StructuredOutputsConfig."""
    if params.json is not None or params.json_object:
        is_compact = params.disable_any_whitespace or config.disable_any_whitespace
        schema = {"type": "object"} if params.json is None else params.json
        return settings.json(schema, "" if is_compact else params.whitespace_pattern)
    if params.regex is not None:
        return Regex(params.regex)
    if params.choice is not None:
        return Choice(params.choice)
    if params.grammar is not None:
        return Grammar(params.grammar)
    if params.structural_tag is not None:
        return StructuralTag(params.structural_tag)
    raise GuideError("json_object must be true if it is set")


def client_for(model_config: Any, tokenizer: Any, options: Mapping[str, Any]) -> MaskClient:
    return start_client(
        getattr(tokenizer, "transformers_tokenizer", tokenizer),  # Inside a MistralTokenizer.
        model_config.try_get_generation_config().get("eos_token_id"),
        model_config.get_vocab_size(),
        options,
        model_config.served_model_name,
    )


def draft_length(config: Any) -> int:
    """vLLM 0.36 brought the first name."""
    length: int = getattr(config, "num_spec_tokens_for_verification", config.num_speculative_tokens)
    return length


def _unpadded(draft: Sequence[int]) -> list[int]:
    return list(itertools.takewhile(lambda token: token >= 0, draft))


class VllmRequest(GuidedRequest):
    is_reasoning = False
    may_skip_reasoning = False
    """All that it has written is the start of its opener."""
    reasoning_end_ids: Sequence[int] = ()
    banned_in_reasoning: Sequence[int] = ()

    def fork(self) -> "VllmRequest":
        fork = copy.copy(self)
        fork.lagging_matcher = self.matcher.fork()
        return fork


class ManagerCalls:
    def __init__(self, manager: Any, settings: Settings) -> None:
        self._manager = manager
        self._settings = settings
        self._config = config = manager.vllm_config
        self._bounds = manager._get_constraint_bounds
        self._reasoner_of = manager._get_reasoner
        self._admits_in_background = manager._use_async_grammar_compilation
        logit_count = config.model_config.get_vocab_size()
        self.client = client_for(config.model_config, manager.tokenizer, settings.client_options)
        self._metrics = engine_metrics()
        self._metrics.watch(self.client)
        self._stride = 1 + draft_length(config)
        rows = config.scheduler_config.max_num_seqs * self._stride
        self._masks = np.full((rows, mask_words(logit_count)), -1, np.int32)
        # Drafts come later than the sampled tokens, and the step's one message needs both.
        self._steps = BatchSteps(self.client, sends_ahead=self._stride == 1)
        self._offer = self._steps.tray.offer
        self._threads = ThreadPoolExecutor(_ADMITTING_THREADS, "maskwire")
        self._failures: dict[str, tuple[Any, Exception]] = {}
        """By id, why requests were refused or ended. The scheduler's outputs take them."""

    def take_over(self) -> None:
        self._manager.failures = self._failures
        for name in CALLS:
            setattr(self._manager, name, getattr(self, name))

    def grammar_init(self, request: Any) -> None:
        """The scheduler ends the request with an error that quotes an exception in the future."""
        if (wanted := request.structured_output_request) is not None:
            admitted: Future[VllmRequest] = self._threads.submit(self._admit_or_report, request)
            if not self._admits_in_background:
                wait([admitted])
            wanted.grammar = admitted

    def _admit_or_report(self, request: Any) -> VllmRequest:
        started = time.perf_counter()
        try:
            guided = self._admit(request)
        except Exception as error:
            report_refusal(request.request_id, error)
            self._failures[request.request_id] = request, error
            raise
        self._metrics.compiled(time.perf_counter() - started)
        return guided

    def _admit(self, request: Any) -> VllmRequest:
        sampling, vocabulary = request.sampling_params, self.client.vocabulary
        eos_ids, room = vocabulary.eos_ids, None
        if wants_fit(sampling.extra_args, self._settings.fit):
            refuse_stop_strings(sampling.stop or (), vocabulary)
            room = min(request.max_tokens, self._config.model_config.max_model_len - request.num_prompt_tokens)
        is_reasoning = self._bounds(request, ()).constraint_start > 0
        end_ids = self._reasoning_end_ids(request) if is_reasoning else ()
        if is_reasoning and room is not None and not end_ids:
            raise OptionError(f"{FIT} cannot end this model's reasoning: set reasoning_end_str in --reasoning-config")
        stops = tuple(token for token in sampling.all_stop_token_ids if token not in eos_ids)
        refuse_stops_in_reasoning(stops, end_ids)
        terms = Terms(stops, room, len(end_ids), opener=self._opener(request)) if is_reasoning else Terms(stops, room)
        guide = guide_of(sampling.structured_outputs, self._config.structured_outputs_config, self._settings)
        guided = VllmRequest(self._steps, *admit(self.client.compile(guide), terms), terms, eos_ids[0])
        guided.may_skip_reasoning = bool(terms.opener)
        if is_reasoning:
            # Such a token, as the start of a tool call, ends the reasoning and is the answer's first.
            implicit_ends = self._reasoner_of(request).implicit_reasoning_end_token_ids
            guided.is_reasoning, guided.reasoning_end_ids = True, end_ids
            guided.banned_in_reasoning = [*eos_ids, *(end for end in implicit_ends if not _starts(guided.matcher, end))]
        return guided

    def _opener(self, request: Any) -> tuple[int, ...]:
        reasoner = self._reasoner_of(request)
        markers = reasoner.reasoning_start_str, reasoner.reasoning_end_str
        opener, end = (tokens_of_marker(self.client, self._manager.tokenizer, marker) for marker in markers)
        if request.prompt_token_ids is None:  # A prompt of embeddings.
            return ()
        return missing_opener(self.client.vocabulary, request.prompt_token_ids, opener, end)

    def _reasoning_end_ids(self, request: Any) -> Sequence[int]:
        if (config := self._config.reasoning_config) is not None and config.reasoning_end_token_ids:
            return list(config.reasoning_end_token_ids)
        text = self._reasoner_of(request).reasoning_end_str
        return self._manager.tokenizer.encode(text, add_special_tokens=False) if text else ()

    def grammar_bitmask(
        self, requests: Mapping[str, Any], request_ids: Sequence[str], drafts: Mapping[str, Sequence[int]]
    ) -> Bitmask | None:
        if not request_ids:
            return None
        out = self._masks[: len(request_ids) * self._stride]
        # The scheduler has resolved each future, and the property that would check so again is slow.
        rows: list[VllmRequest] = [requests[name].structured_output_request._grammar for name in request_ids]
        if self._stride == 1 and not (self._manager.reasoner_cls and any(row.is_reasoning for row in rows)):
            self._steps.fill(rows, out)
            return out
        answering, starts, their_drafts = [], [], []
        for start, name, row in zip(range(0, len(out), self._stride), request_ids, rows, strict=True):
            draft = _unpadded(drafts.get(name, ()))
            out[start + len(draft) + 1 : start + self._stride] = -1
            if row.is_reasoning:
                self._fill_reasoning(requests[name], row, draft, out[start : start + len(draft) + 1])
            else:
                answering.append(row)
                starts.append(start)
                their_drafts.append(draft)
        self._steps.fill(answering, out, starts, their_drafts)
        return out

    def _fill_reasoning(self, request: Any, row: VllmRequest, draft: Sequence[int], out: Bitmask) -> None:
        if not row.may_skip_reasoning:
            return self._fill_inside_reasoning(request, row, draft, out)
        opener = row.terms.opener
        written = (*opener[: request.num_output_tokens], *draft)
        if written[: len(opener)] == opener:
            self._fill_inside_reasoning(request, row, draft, out)
        for length, mask in enumerate(out, request.num_output_tokens):
            if written[:length][: len(opener)] != opener:
                row.fill_opening(mask, written[:length])
        return None

    def _fill_inside_reasoning(self, request: Any, row: VllmRequest, draft: Sequence[int], out: Bitmask) -> None:
        used = request.num_output_tokens
        out.fill(-1)
        answer_start, constraint_start = self._answer_bounds(request, row, draft, is_committed=False)
        for at, mask in enumerate(out[:constraint_start]):
            row.restrict_reasoning(mask, used + at, row.reasoning_end_ids, row.banned_in_reasoning)
        # The draft ends the reasoning. The rows past a token that its own mask refuses are never sampled.
        if constraint_start <= len(draft) and all(map(_allows, out, draft[:constraint_start])):
            answer = row.fork()
            answer.begin_answer(used + answer_start)
            for at in range(answer_start, len(draft) + 1):
                if at >= constraint_start:
                    answer.fill(out[at])
                if at < len(draft) and not answer.take(draft[at]):
                    break
            if answer.failure is not None:
                row.fail(answer.failure)

    def _answer_bounds(
        self, request: Any, row: VllmRequest, tokens: Sequence[int], *, is_committed: bool
    ) -> tuple[int, int]:
        """The indices of the answer's first token and of the first that the guide masks, or else past the end."""
        try:
            answer_start, constraint_start = self._bounds(request, tokens, is_committed)
        except Exception as error:  # The reasoning parser may be anyone's.
            row.fail(error)
            return len(tokens) + 1, len(tokens) + 1
        return answer_start, constraint_start

    def accept_tokens(self, request: Any, tokens: list[int]) -> bool:
        """False ends the request with an error."""
        if (wanted := request.structured_output_request) is None:
            return True
        row: VllmRequest = wanted._grammar
        if len(tokens) != 1 or row.is_reasoning:
            is_taken = self._take(request, row, tokens)
        elif (awaited := self._offer(row, tokens[0])) > 0:  # As `take`, without the cost of its call.
            return True
        else:
            is_taken = row.finish_taking(tokens[0], awaited)
        if not is_taken and row.failure is not None:
            self._failures[request.request_id] = request, row.failure
            self._metrics.failed(row.failure)
        elif row.has_ended and row.budget is not None and request.status.name == "FINISHED_STOPPED":
            self._report_budget(request, row, tokens)
        return is_taken

    @staticmethod
    def _report_budget(request: Any, row: VllmRequest, tokens: list[int]) -> None:
        """The scheduler has yet to read the status and the tokens. Only after "stop" would it hide the last one."""
        if row.count_budget():
            request.status, request.stop_reason = type(request.status).FINISHED_LENGTH_CAPPED, None
            del tokens[-1]

    def _take(self, request: Any, row: VllmRequest, tokens: Sequence[int]) -> bool:
        if row.may_skip_reasoning:
            opener = row.terms.opener
            written = (*opener[: request.num_output_tokens - len(tokens)], *tokens)
            if written[: len(opener)] != opener[: len(written)]:
                row.may_skip_reasoning = False
                return self._begin_answer(request, row, 0, written)
            row.may_skip_reasoning = len(written) < len(opener)
        if row.is_reasoning:
            answer_start, _ = self._answer_bounds(request, row, tokens, is_committed=True)
            if answer_start > len(tokens):
                return row.failure is None
            used = request.num_output_tokens - len(tokens) + answer_start
            return self._begin_answer(request, row, used, tokens[answer_start:])
        return all(map(row.take, tokens))

    @staticmethod
    def _begin_answer(request: Any, row: VllmRequest, tokens_used: int, tokens: Sequence[int]) -> bool:
        row.is_reasoning, request.structured_output_request.reasoning_ended = False, True
        row.begin_answer(tokens_used)
        return row.failure is None and all(map(row.take, tokens))

    def trim_spec_tokens(self, request: Any, draft: list[int]) -> list[int]:
        """The masks reject what the guide does not allow. Cutting it off here would take a message for each request."""
        return _unpadded(draft) if request.use_structured_output else draft


def _starts(matcher: Matcher, token: int) -> bool:
    """Off the engine's loop, so it must not count as a token that was taken."""
    try:
        matcher.fork().advance(token)
    except TokenRejected:
        return False
    return True


def _allows(mask: Bitmask, token: int) -> bool:
    return token // 32 < len(mask) and bool(int(mask[token // 32]) >> token % 32 & 1)
