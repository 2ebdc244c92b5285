"""vLLM's offline `LLM`, whose outputs carry no error."""

from collections.abc import Callable
from typing import Any

from gen_client.client import MaskClient
from gen_client.integrations.serving.settings import Settings
from gen_client.integrations.serving.startup import wrap
from gen_client.integrations.serving.terms import Terms, admit, refuse_stop_strings, wants_fit
from gen_client.integrations.vllm.manager import client_for, guide_of
from maskwire_proto.errors import GuideError


def refuse_before_running(settings: Settings) -> None:
    """As with the stock back ends, the call that adds a request raises its bad guide, before anything is generated."""
    from vllm.exceptions import VLLMValidationError
    from vllm.v1.engine.llm_engine import LLMEngine

    def client_of(engine: Any) -> MaskClient:
        if "maskwire_client" not in vars(engine):
            engine.maskwire_client = client_for(engine.model_config, engine.tokenizer, settings.local_options)
        client: MaskClient = engine.maskwire_client
        return client

    @wrap(LLMEngine, "add_request")
    def add_request(
        stock: Callable[..., Any], engine: Any, request_id: str, prompt: Any, params: Any, *rest: Any, **options: Any
    ) -> Any:
        if getattr(params, "structured_outputs", None) is not None and engine.tokenizer is not None:
            client, config = client_of(engine), engine.vllm_config.structured_outputs_config
            try:
                compiled = client.compile(guide_of(params.structured_outputs, config, settings))
                if wants_fit(params.extra_args, settings.fit):
                    refuse_stop_strings(params.stop or (), client.vocabulary)
                    admit(compiled, Terms(room=params.max_tokens))
            except GuideError as error:
                raise VLLMValidationError(f"Invalid structured outputs: {error}") from None
        return stock(engine, request_id, prompt, params, *rest, **options)


def refuse_beam_search() -> None:
    from vllm import LLM
    from vllm.exceptions import VLLMValidationError

    @wrap(LLM, "beam_search")
    def beam_search(stock: Callable[..., Any], llm: Any, prompts: Any, params: Any, *rest: Any, **options: Any) -> Any:
        if params.structured_outputs is not None:
            raise VLLMValidationError("maskwire cannot guide beam search: set MASKWIRE=off to use a stock back end")
        return stock(llm, prompts, params, *rest, **options)
