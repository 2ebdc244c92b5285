"""vLLM has no registry of back ends, so the plug-in wraps methods of the front end and of the engine."""

import atexit
import functools
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from gen_client.guides.kinds import Json
from gen_client.integrations.serving.request import status_of
from gen_client.integrations.serving.settings import METRICS_DIR, Settings, read_settings
from gen_client.integrations.serving.startup import announce, convenience, relying_on, wrap
from gen_client.integrations.serving.terms import wants_fit
from gen_client.integrations.serving.tools import ToolSchemas
from gen_client.integrations.vllm.manager import ManagerCalls, guide_of
from gen_client.integrations.vllm.offline import refuse_beam_search, refuse_before_running
from gen_client.integrations.vllm.routes import refusing_early, refusing_responses_early
from maskwire_proto.errors import GuideError

TESTED = ("0.34.0", "0.35.0", "0.36.0")
_RAY_PREFIXES = "VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"
_SHARED_SERIES = "PROMETHEUS_MULTIPROC_DIR"
_collecting_process = 0


@functools.cache
def attach() -> None:
    settings = read_settings(os.environ)  # A bad variable is reported now, and not once the model has loaded.
    log = logging.getLogger("maskwire")
    log.parent = logging.getLogger("vllm")
    log.setLevel(log.level)  # This forgets the levels that it took from its earlier parent.
    if "MASKWIRE" not in (prefixes := os.environ.get(_RAY_PREFIXES, "")).split(","):
        os.environ[_RAY_PREFIXES] = f"{prefixes},MASKWIRE".lstrip(",")

    schemas = ToolSchemas()
    with relying_on("vllm"):
        _take_over_guides(settings)
    with convenience("its metrics"):
        _collect_metrics()
    with convenience("enforcing tools without `strict`"):
        _enforce_tools(schemas)
    with convenience("judging guides that XGrammar refuses"):
        _leave_out_xgrammar()
    with convenience("early refusals of streams and other spellings of maskwire_fit"):
        _wrap_routes(schemas)
    with convenience("its own statuses for failures"):
        _blame_only_bad_guides()
    with convenience("raising a bad guide offline"):
        refuse_before_running(settings)
    with convenience("refusing offline beam search"):
        refuse_beam_search()


def _take_over_guides(settings: Settings) -> None:
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_guidance import process_for_additional_properties

    @wrap(SamplingParams, "_validate_structured_outputs")
    def validate(stock: Callable[..., None], sampling: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
        """The stock check refuses whatever the stock back ends cannot enforce."""
        params = sampling.structured_outputs
        if config is None or params is None or tokenizer is None or model_config.is_diffusion:
            stock(sampling, model_config, config, tokenizer)  # It returns or refuses at once.
            return
        try:
            wants_fit(sampling.extra_args)
            guide = guide_of(params, config, settings)
            is_closed = params.disable_additional_properties or config.disable_additional_properties
            if is_closed and params.json is not None and isinstance(guide, Json):
                guide = Json(process_for_additional_properties(guide.text))
        except (GuideError, ValueError, RecursionError) as error:
            logging.getLogger("maskwire").warning("maskwire refuses a request: %.500r", str(error))
            raise VLLMValidationError(f"Invalid structured outputs: {error}") from None
        if params.json is not None and isinstance(guide, Json):
            params.json = guide.text  # The way to the engine carries no integer past 64 bits.
        params._backend = "maskwire"

    @wrap(StructuredOutputManager, "__init__")
    def init(stock: Callable[..., None], manager: Any, vllm_config: Any, *others: Any, **options: Any) -> None:
        stock(manager, vllm_config, *others, **options)
        with relying_on("vllm"):
            from gen_client.integrations.vllm.proof import prove

            model = vllm_config.model_config
            # An embedding model takes no guide, and its tokenizer may be one that maskwire cannot read.
            if model.skip_tokenizer_init or model.is_diffusion or model.runner_type == "pooling":
                return
            _share_metrics()
            calls = ManagerCalls(manager, read_settings(os.environ))
            stock(untouched := object.__new__(type(manager)), vllm_config, *others, **options)
            prove(untouched, calls)
            calls.take_over()
        announce("vllm", TESTED, calls.client)


def _collect_metrics() -> None:
    """In the first process, whose /metrics then reads the engines' series from a folder."""
    global _collecting_process
    from prometheus_client import REGISTRY
    from prometheus_client.multiprocess import MultiProcessCollector

    if METRICS_DIR not in os.environ:
        folder = os.environ[METRICS_DIR] = tempfile.mkdtemp(prefix="maskwire-metrics-")
        _collecting_process = os.getpid()
        atexit.register(_remove_metrics, folder)
        MultiProcessCollector(REGISTRY, folder)  # type: ignore[no-untyped-call]


def _remove_metrics(folder: str) -> None:
    if os.getpid() == _collecting_process:  # A forked engine inherits this call.
        shutil.rmtree(folder, ignore_errors=True)


def _share_metrics() -> None:
    """In an engine's process, which has no series of vLLM's own."""
    from prometheus_client import values

    if os.getpid() != _collecting_process and os.path.isdir(folder := os.environ.get(METRICS_DIR, "")):
        os.environ.setdefault(_SHARED_SERIES, folder)
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def _enforce_tools(schemas: ToolSchemas) -> None:
    """Each model's parser writes the guide from the request's tools, which it sees as they are to be enforced."""
    from vllm.exceptions import VLLMValidationError
    from vllm.parser import ParserManager

    def adjust_request(stock: Callable[..., Any], parser: Any, request: Any) -> Any:
        if not (tools := request.tools) or request.tool_choice == "none":
            return stock(parser, request)
        has_own_level = getattr(parser, "tool_strict_level", None) is not None
        request.tools = enforced = schemas.as_enforced(tools, makes_strict=not has_own_level)
        adjusted = request
        try:
            adjusted = stock(parser, request)
        except (ValueError, VLLMValidationError):  # Some formats refuse strict tools, which the caller did not ask for.
            request.tools = tools
            adjusted = stock(parser, request)
        finally:
            for each in (request, adjusted):
                if each.tools == enforced:
                    each.tools = tools
        return adjusted

    wrap_once = functools.cache(lambda parser_class: wrap(parser_class, "adjust_request")(adjust_request))

    @wrap(ParserManager, "get_parser")
    def get_parser(stock: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if (parser_class := stock(*arguments, **options)) is not None:
            wrap_once(parser_class)
        return parser_class


def _leave_out_xgrammar() -> None:
    """vLLM would refuse a tag that XGrammar refuses, and drop the tools beside such a response format."""
    from vllm.entrypoints.generate.base import protocol
    from vllm.parser import abstract_parser

    wrap(protocol, "validate_structural_tag_payload")(lambda *_, **__: None)
    wrap(abstract_parser, "_xgrammar_supports")(lambda *_: True)


def _wrap_routes(schemas: ToolSchemas) -> None:
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
    from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
    from vllm.entrypoints.serve.engine.protocol import ErrorResponse

    for route, name in ((OpenAIServingChat, "create_chat_completion"), (OpenAIServingCompletion, "create_completion")):
        setattr(route, name, refusing_early(getattr(route, name), ErrorResponse.model_validate, schemas))
    refusing_responses_early(OpenAIServingResponses, ErrorResponse.model_validate, schemas)


def _blame_only_bad_guides() -> None:
    """The scheduler answers any failure to admit with a 400, which no client retries, and a later one with a 500."""
    from vllm.outputs import RequestError
    from vllm.v1.core.sched.scheduler import Scheduler

    def error_of(cause: Exception) -> Any:
        if (status := status_of(cause)) == HTTPStatus.BAD_REQUEST:
            return RequestError("validation_error", f"Invalid structured outputs: {cause}")
        return RequestError("maskwire", f"maskwire: {cause}", retryable=status == HTTPStatus.SERVICE_UNAVAILABLE)

    @wrap(Scheduler, "update_from_output")
    def update(stock: Callable[..., Any], scheduler: Any, *arguments: Any, **options: Any) -> Any:
        outputs = stock(scheduler, *arguments, **options)
        if failures := getattr(scheduler.structured_output_manager, "failures", None):
            for output in (output for of_client in outputs.values() for output in of_client.outputs):
                if output.request_id in failures and output.finish_reason is not None:
                    output.error = error_of(failures[output.request_id][1])
                    output.stop_reason = output.error.message  # An offline engine passes on only this.
            for name, (request, _) in list(failures.items()):  # Other threads add to them.
                if request.is_finished():
                    del failures[name]
        return outputs
