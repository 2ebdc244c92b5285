"""The start-up check: made-up requests go through vLLM's own manager and through ours, and must get the same rows.

So a release is judged by what it does, and not by its number. vLLM 0.33 changed the rows' layout and no name.
"""

import inspect
import re
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from gen_client.integrations.serving.startup import probe_tokens, require
from gen_client.integrations.serving.terms import FIT
from gen_client.integrations.vllm.manager import CALLS, ManagerCalls, draft_length

_TEXTS = ("abc", "cab")


def prove(stock: Any, ours: ManagerCalls) -> None:
    """`stock` is a manager that nothing else uses."""
    for name in CALLS:
        require(hasattr(stock, name), f"StructuredOutputManager has no {name}")
    source = inspect.getsource(sys.modules[Scheduler.__module__])
    called = set(re.findall(r"structured_output_manager\s*\.(\w+)\(", source))
    require(called <= set(CALLS), f"the scheduler calls {', '.join(sorted(called - set(CALLS)))} of its manager")
    for name in ("grammar_bitmask", "accept_tokens"):
        require(name in called, f"the scheduler no longer calls {name}")
    for name in ("FINISHED_STOPPED", "FINISHED_LENGTH_CAPPED"):
        require(hasattr(RequestStatus, name), f"RequestStatus has no {name}")

    config, probes = stock.vllm_config, probe_tokens(ours.client.vocabulary)
    # Either stock back end will do, and each has tokenizers that it cannot read.
    try:
        expected = _run(stock, config, probes, "xgrammar")
    except Exception:
        expected = _run(stock, config, probes, "guidance")
    finally:
        stock.clear_backend()
    for step, (theirs, own) in enumerate(zip(expected, _run(ours, config, probes, "maskwire"), strict=True)):
        require(theirs == own, f"the layout of grammar_bitmask's rows differs at step {step}: {theirs}, and not {own}")


def _run(manager: Any, config: Any, probes: Sequence[int], back_end: str) -> list[object]:
    """For each step, the masks' type and shape, and which of the probes each row that may be sampled allows."""
    texts, requests, left = _TEXTS[: config.scheduler_config.max_num_seqs], {}, {}
    for text in texts:
        guide = StructuredOutputsParams(regex=text)
        guide._backend = back_end
        sampling = SamplingParams(structured_outputs=guide, extra_args={FIT: False})
        sampling.update_from_generation_config({}, probes[-1])
        requests[text] = request = Request(text, [probes[0]], sampling, None, reasoning_ended=True)
        left[text] = [probes["abc".index(letter)] for letter in text] + [probes[-1]]
        manager.grammar_init(request)
        if isinstance(admitted := request.structured_output_request._grammar, Future):
            admitted.result()
        require(request.structured_output_request.is_grammar_ready, "a compiled grammar is not ready")
    steps: list[object] = []
    for _ in range(len(_TEXTS[0]) + 1):
        # Drafts of unequal lengths tell blocks of one width from packed rows.
        drafts = {text: left[text][:-1][: min(at + 1, draft_length(config))] for at, text in enumerate(texts)}
        masks = manager.grammar_bitmask(requests, list(texts), {text: draft for text, draft in drafts.items() if draft})
        stride = len(masks) // len(texts)
        rows = [row for at, text in enumerate(texts) for row in masks[at * stride :][: len(drafts[text]) + 1]]
        bits = ["".join(str(int(row[token // 32]) >> token % 32 & 1) for token in probes) for row in rows]
        steps.append((type(masks).__name__, str(masks.dtype), tuple(masks.shape), bits))
        for text, request in requests.items():
            request.append_output_token_ids(token := left[text].pop(0))
            require(manager.accept_tokens(request, [token]) is True, "accept_tokens refuses an allowed token")
    return steps
