"""vLLM has no registry of back ends, so the plug-in wraps methods of the front end and of the engine."""

import functools
import os
from http import HTTPStatus
from typing import Any

from gen_client.guides.kinds import Json
from gen_client.integrations.serving.request import status_of, wants_fit
from gen_client.integrations.serving.startup import client_options, require_version
from gen_client.integrations.vllm.manager import ManagerCalls, guide_of
from gen_client.integrations.vllm.routes import refusing_early, refusing_responses_early
from maskwire_proto.errors import GuideError

VERSIONS = ("0.36",)


@functools.cache
def attach() -> None:
    require_version("vllm", VERSIONS)
    client_options(os.environ)  # A bad variable is reported now, and not once the model has loaded.

    from vllm.entrypoints.generate.base import protocol
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
    from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
    from vllm.entrypoints.serve.engine.protocol import ErrorResponse
    from vllm.exceptions import VLLMValidationError
    from vllm.logger import init_logger
    from vllm.sampling_params import SamplingParams
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_guidance import process_for_additional_properties

    stock_validate, stock_init = SamplingParams._validate_structured_outputs, StructuredOutputManager.__init__

    @functools.wraps(stock_validate)
    def validate(sampling: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
        """The stock check refuses whatever the stock back ends cannot enforce."""
        params = sampling.structured_outputs
        if config is None or params is None or tokenizer is None or model_config.is_diffusion:
            stock_validate(sampling, model_config, config, tokenizer)  # It returns or refuses at once.
            return
        try:
            wants_fit(sampling.extra_args)
            guide = guide_of(params, config)
            is_closed = params.disable_additional_properties or config.disable_additional_properties
            if is_closed and params.json is not None and isinstance(guide, Json):
                guide = Json(process_for_additional_properties(guide.text))
        except (GuideError, ValueError, RecursionError) as error:
            raise VLLMValidationError(f"Invalid structured outputs: {error}") from None
        if params.json is not None and isinstance(guide, Json):
            params.json = guide.text  # The way to the engine carries no integer past 64 bits.
        params._backend = "maskwire"

    @functools.wraps(stock_init)
    def init(manager: Any, vllm_config: Any) -> None:
        stock_init(manager, vllm_config)
        if not vllm_config.model_config.skip_tokenizer_init:
            calls = ManagerCalls(manager)
            calls.take_over()
            init_logger("vllm.maskwire").info("maskwire serves structured outputs: %r", calls.client)

    SamplingParams._validate_structured_outputs, StructuredOutputManager.__init__ = validate, init
    # It would compile each tag with XGrammar, on the API server's loop.
    protocol.validate_structural_tag_payload = lambda payload, parameter: None
    for route, name in ((OpenAIServingChat, "create_chat_completion"), (OpenAIServingCompletion, "create_completion")):
        setattr(route, name, refusing_early(getattr(route, name), ErrorResponse.model_validate))
    refusing_responses_early(OpenAIServingResponses, ErrorResponse.model_validate)
    _blame_only_bad_guides()


def _blame_only_bad_guides() -> None:
    """The scheduler answers any failure to admit with a 400, which no client retries, and a later one with a 500."""
    from vllm.outputs import RequestError
    from vllm.v1.core.sched.scheduler import Scheduler

    stock, stock_update = Scheduler._handle_blocked_waiting_request, Scheduler.update_from_output

    def error_of(cause: Exception) -> Any:
        if (status := status_of(cause)) == HTTPStatus.BAD_REQUEST:
            return RequestError("validation_error", f"Invalid structured outputs: {cause}")
        return RequestError("maskwire", f"maskwire: {cause}", retryable=status == HTTPStatus.SERVICE_UNAVAILABLE)

    @functools.wraps(stock)
    def handle_blocked(scheduler: Any, request: Any) -> Any:
        proceeds, errors = stock(scheduler, request), scheduler.grammar_compile_error_reqs
        if request.request_id in errors:
            errors[request.request_id] = error_of(request.structured_output_request.grammar)
        return proceeds

    @functools.wraps(stock_update)
    def update(scheduler: Any, *arguments: Any, **options: Any) -> Any:
        outputs = stock_update(scheduler, *arguments, **options)
        if failures := getattr(scheduler.structured_output_manager, "failures", None):
            for output in (output for of_client in outputs.values() for output in of_client.outputs):
                if output.request_id in failures:
                    output.error = error_of(failures[output.request_id])
            failures.clear()
        return outputs

    Scheduler._handle_blocked_waiting_request, Scheduler.update_from_output = handle_blocked, update
