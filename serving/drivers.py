"""Each server's structured-output calls, made as its engine makes them, without a model.

`admit` takes a guide, under its field's name in vLLM, as far as the scheduler would run it. `masks` is a step's call
for the whole batch, and `accept` hands over the sampled tokens and returns the rows that refused theirs.
"""

import itertools
import os

from gen_client import GuideError

STOCK = ("xgrammar", "llguidance")


class Refused(Exception):
    """The back end does not take this guide. Any other error is a fault."""


class VllmDriver:
    def __init__(self, model, back_end):
        from vllm.engine.arg_utils import EngineArgs
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import SamplingParams
        from vllm.v1.structured_output import StructuredOutputManager

        os.environ["MASKWIRE"] = "embedded" if back_end in STOCK else back_end
        self._refusals = (VLLMValidationError, ValueError, RuntimeError) if back_end in STOCK else (GuideError,)
        self._config = EngineArgs(model=model, max_model_len=1024, enforce_eager=True).create_engine_config()
        self._validate, init = SamplingParams._validate_structured_outputs, StructuredOutputManager.__init__
        if back_end in STOCK:
            self._config.structured_outputs_config.backend = back_end.removeprefix("ll")
            self._validate, init = self._validate.__wrapped__, init.__wrapped__
        self._manager = object.__new__(StructuredOutputManager)
        init(self._manager, self._config)
        self._requests, self._names = {}, map(str, itertools.count())

    def admit(self, field, guide):
        try:
            return self._admit(field, guide)
        except self._refusals as error:
            raise Refused from error

    def _admit(self, field, guide):
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams
        from vllm.v1.request import Request

        config, tokenizer = self._config, self._manager.tokenizer
        sampling = SamplingParams(structured_outputs=StructuredOutputsParams(**{field: guide}))
        self._validate(sampling, config.model_config, config.structured_outputs_config, tokenizer)
        sampling.update_from_generation_config({}, tokenizer.eos_token_id)
        request = Request(next(self._names), [1], sampling, None)
        self._manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        assert request.structured_output_request.is_grammar_ready
        self._requests[request.request_id] = request
        return request.request_id

    def masks(self, rows):
        return self._manager.grammar_bitmask(self._requests, rows, {})

    def accept(self, rows, tokens):
        pairs = zip(rows, tokens, strict=True)
        return [row for row, token in pairs if not self._manager.accept_tokens(self._requests[row], [token])]


class SglangDriver:
    def __init__(self, model, back_end):
        from sglang.srt.constrained.llguidance_backend import GuidanceBackend
        from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
        from sglang.srt.sampling.grammar_mask import build_grammar_mask
        from transformers import AutoTokenizer

        from gen_client.integrations.serving.settings import read_settings
        from gen_client.integrations.serving.startup import start_client
        from gen_client.integrations.serving.terms import Terms
        from gen_client.integrations.sglang.backend import SglangBackend, TextOnTerms

        tokenizer = AutoTokenizer.from_pretrained(model)
        self._build, self._size, eos_ids = build_grammar_mask, len(tokenizer), [tokenizer.eos_token_id]
        if back_end == "xgrammar":
            self._backend = XGrammarGrammarBackend(tokenizer, self._size, eos_ids)
        elif back_end == "llguidance":
            self._backend = GuidanceBackend(tokenizer, n_vocab=self._size, eos_token_ids=eos_ids)
        else:
            settings = read_settings(os.environ | {"MASKWIRE": back_end})
            self._backend = SglangBackend(
                start_client(tokenizer, eos_ids, self._size, settings.client_options), settings
            )
        self._keyed = str if back_end in STOCK else lambda text: TextOnTerms(text, Terms())

    def admit(self, field, guide):
        if field == "choice":  # As SGLang's users write one.
            field, guide = "regex", "|".join(guide)
        key = "ebnf" if field == "grammar" else field, self._keyed(guide)
        found, is_cached = self._backend.get_cached_or_future_value(key, False)
        grammar = found if is_cached else found.result()
        if hasattr(grammar, "error_message"):
            raise Refused(grammar.error_message)
        if failure := getattr(grammar, "failure", None):
            raise failure
        self._backend.set_cache(key, grammar.copy())
        return grammar

    def masks(self, rows):
        return self._build(rows, vocab_size=self._size, device="cpu")

    def accept(self, rows, tokens):
        refusing = []
        for row, token in zip(rows, tokens, strict=True):
            try:
                row.accept_token(token)
                row.is_terminated()
            except ValueError:
                refusing.append(row)
        return refusing


DRIVERS = {"vllm": VllmDriver, "sglang": SglangDriver}
