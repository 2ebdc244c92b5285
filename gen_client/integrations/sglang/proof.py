"""The start-up check: a few made-up requests go through SGLang's own manager and masking, and must get known logits.

So a release is judged by what it does, and not by its number. On a GPU this also compiles the masking kernel.
"""

import inspect
from array import array
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo
from sglang.srt.sampling.sampling_params import SamplingParams

from gen_client.integrations.serving.metrics import engine_metrics
from gen_client.integrations.serving.startup import probe_tokens, require
from gen_client.integrations.serving.terms import FIT
from gen_client.integrations.sglang.grammar import SglangRequest
from gen_client.integrations.sglang.ranks import guided_in
from gen_client.integrations.sglang.scheduler import Req

_CALLS = ("accept_token", "rollback", "is_terminated", "allocate_vocab_mask", "fill_vocab_mask", "move_vocab_mask")
# SGLang no longer jumps forward, and a request gets the other from its back end.
_NOT_NEEDED = ("try_jump_forward", "jump_forward_str_state", "jump_and_retokenize", "apply_vocab_mask")


def mask_logits(grammars: Sequence[Any], logits: torch.Tensor) -> None:
    """As SGLang's sampler does."""
    batch = SimpleNamespace(grammars=list(grammars), vocab_size=logits.shape[1], device=logits.device.type)
    if hasattr(SamplingBatchInfo, "update_regex_vocab_mask"):  # Before 1.0.
        batch.temperatures = logits
        SamplingBatchInfo.update_regex_vocab_mask(batch)
        batch.grammar_mask.apply(logits)
    else:
        from sglang.srt.sampling.grammar_mask import apply_grammar_mask

        apply_grammar_mask(logits, batch)


def prove(manager: Any) -> None:
    for name in _CALLS:
        require(hasattr(BaseGrammarObject, name), f"BaseGrammarObject has no {name}")
    for name, method in inspect.getmembers(SglangRequest, inspect.isfunction):
        is_abstract = "NotImplementedError" in method.__code__.co_names and name not in _NOT_NEEDED
        require(not is_abstract, f"a grammar object now needs {name}")

    engine_metrics().counts = False
    outermost = manager.grammar_backend
    probes = a, b, c, eos = probe_tokens(outermost.maskwire.client.vocabulary)
    # The row without a guide shows rows that are packed, and the others rows that change places.
    scripts = {_request(manager, "abc", eos): [a, b, c, eos], None: [], _request(manager, "cab", eos): [c, a, b, eos]}
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    for step in range(4):
        logits = torch.zeros(len(scripts), manager.scheduler.model_config.vocab_size, device=device)
        mask_logits([req and req.grammar for req in scripts], logits)
        allowed = [[token for token in probes if row[token] == 0] for row in logits.cpu()]
        expected = [script[step : step + 1] or probes for script in scripts.values()]
        require(allowed == expected, f"the layout of the masks' rows differs: they allow {allowed}, and not {expected}")
        for req, script in scripts.items():
            if req is not None:
                req.output_ids.append(script[step])
                req.grammar.accept_token(script[step])
                req.update_finish_state()
                require(req.finished() == (step == 3), "a request does not end with its guide")

    failing = _request(manager, "abc", eos)
    guided_in(failing.grammar).failure = RuntimeError("a made-up failure")
    failing.output_ids.append(eos)
    failing.update_finish_state()
    require(failing.finished_reason.to_json()["type"] == "abort", "a request without a mask is not aborted")


def _request(manager: Any, text: str, eos: int) -> Any:
    """Its grammar comes from the cache, since the manager's queue waits for other ranks."""
    outermost = manager.grammar_backend
    sampling = SamplingParams(regex=text, max_new_tokens=8, custom_params={FIT: False})
    sampling.normalize(manager.scheduler.tokenizer)
    req = Req(f"maskwire-{text}", "", array("q", [eos]), sampling, eos_token_ids={eos})
    req.vocab_size = manager.scheduler.model_config.vocab_size

    def cached(key: Any, require_reasoning: bool) -> Any:
        outermost.set_cache(key, outermost._init_value_dispatch(key, require_reasoning))
        return type(outermost).get_cached_or_future_value(outermost, key, require_reasoning)

    outermost.get_cached_or_future_value = cached
    try:
        is_queued = manager.process_req_with_grammar(req)
    finally:
        del outermost.get_cached_or_future_value
    if is_queued:  # Nothing is cached while the service is down, so this raises what keeps it from compiling.
        raise guided_in(req.grammar.result()).failure
    require(guided_in(req.grammar) is not None, f"a request gets {req.grammar!r} for its grammar")
    return req
