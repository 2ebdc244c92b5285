"""Guides in transformers' continuous batching, which calls no ordinary logits processor.

A request's matcher travels among the request's own arguments, so it is forked and freed with the request. Before each
pass the masks go into a table that never moves, as CUDA graphs need, and each row is told its line there.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from transformers import ContinuousBatchingConfig
from transformers.generation.continuous_batching.cb_logits_processors import ContinuousBatchingLogitsProcessor

from gen_client.client import CompiledGuide, MaskClient
from gen_client.guides.base import Guide
from gen_client.masking.device import apply_on_device
from gen_client.masking.follower import listed_ids
from gen_client.masking.in_place import apply_masks
from gen_client.matcher import Matcher, allow, mask_words
from maskwire_proto.errors import MaskError

_ARGUMENT = "maskwire"
_DEFAULT_MAX_REQUESTS = 1024


@dataclass
class _RequestMatcher:
    matcher: Matcher
    prompt_length: int
    error: MaskError | None = None

    def __deepcopy__(self, memo: object) -> "_RequestMatcher":
        return replace(self, matcher=self.matcher.fork())

    def catch_up(self, state: Any) -> None:
        """A request that lost its KV cache comes back with its output so far in its prompt."""
        seen = self.prompt_length + self.matcher.token_count
        unseen = state.initial_tokens[seen:] + state.generated_tokens[max(seen - len(state.initial_tokens), 0) :]
        try:
            for token_id in unseen:
                self.matcher.advance(token_id)
        except MaskError as error:
            self.error = error


class _TableProcessor(ContinuousBatchingLogitsProcessor):
    """An exception here would fail every request, so a request with an error gets it noted and is led to EOS."""

    def __init__(self, client: MaskClient, max_rows: int, logit_count: int, device: torch.device) -> None:
        self.supported_kwargs, self.ignored_kwargs = {_ARGUMENT: _RequestMatcher}, ()
        self._batch = client.batch()
        self._eos_id = client.vocabulary.eos_ids[0]
        words = mask_words(max(logit_count, len(client.vocabulary.tokens)))
        self._masks = np.empty((max_rows, words), np.int32)
        self._table = torch.full((max_rows + 1, words), -1, dtype=torch.int32, device=device)  # Line 0 allows all.

    def fill_defaults(self, int32_tensor: torch.Tensor) -> None:
        int32_tensor.fill_(0)

    def prepare_tensor_args(self, requests_with_new_token: list[Any]) -> torch.Tensor:
        lines, guided = [], []
        for future in requests_with_new_token:
            if request := future.state.logit_processor_kwargs.get(_ARGUMENT):
                request.catch_up(future.state)
                guided.append((request, future.state))
            lines.append(len(guided) if request else 0)
        if guided:
            masks = self._masks[: len(guided)]
            self._batch.submit([None if request.error else request.matcher for request, _ in guided])
            errors = self._batch.collect(masks, raise_errors=False).errors
            for at, (request, state) in enumerate(guided):
                request.error = request.error or errors.get(at)
                if request.error:
                    state.error = f"{type(request.error).__name__}: {request.error}"
                    masks[at] = 0
                    allow(masks[at], self._eos_id)
            self._table[1 : len(guided) + 1] = torch.from_numpy(masks)
        return torch.tensor(lines, dtype=torch.int32)

    def __call__(self, scores: torch.Tensor, tensor_arg: torch.Tensor) -> torch.Tensor:
        lines = tensor_arg[: len(scores)]
        if scores.is_cpu:
            return apply_masks(scores, self._table[lines])
        return apply_on_device(scores, self._table, lines, out=scores)


class ContinuousGuides:
    """Lets each request to a `ContinuousBatchingManager` have a guide. Make it before the manager starts."""

    def __init__(self, manager: Any, client: MaskClient) -> None:
        config, processors = manager.continuous_batching_config, manager.logit_processor
        if manager.is_running() or manager.batch_processor is not None or _ARGUMENT in processors.supported_keys:
            raise ValueError("guides need a new manager: attach them once, before its warmup() and start()")
        if config.use_async_batching:
            raise ValueError("a mask needs the last token, so pass ContinuousBatchingConfig(use_async_batching=False)")
        if manager.distributed_helper.tp_size > 1:
            raise ValueError("guides cannot follow a request to the other processes of tensor parallelism")
        self._manager, self._client = manager, client
        config.max_requests_per_batch = config.max_requests_per_batch or _DEFAULT_MAX_REQUESTS
        logit_count = manager.model.config.get_text_config().vocab_size
        processor = _TableProcessor(client, config.max_requests_per_batch, logit_count, manager.model.device)
        # After the bans, so that the guide wins, and before top-k and the like, which must see only allowed tokens.
        chain = processors.logits_processor
        place = next((at for at, each in enumerate(chain) if type(each).__name__.endswith("Warper")), len(chain))
        chain.insert(place, processor)
        processors.tensors_required += 1
        processors.supported_keys.update(processor.supported_kwargs)
        processors.do_processing = True

    def add_request(
        self, input_ids: Sequence[int], guide: Guide | CompiledGuide | None, *, fit: bool = False, **options: Any
    ) -> str:
        """As the manager's own, whose `options` it takes. With `fit`, the output is complete in `max_new_tokens`."""
        if guide is not None:
            config = self._manager.generation_config
            eos_ids, budget = (
                getattr(config, name) if options.get(name) is None else options[name]
                for name in ("eos_token_id", "max_new_tokens")
            )
            if fit and budget is None:
                raise ValueError("fit needs max_new_tokens")
            vocabulary = self._client.vocabulary
            stops = [token_id for token_id in listed_ids(eos_ids) if 0 <= token_id < len(vocabulary.tokens)]
            matcher = self._client.compile(guide).matcher(max_tokens=budget if fit else None, stop_token_ids=stops)
            options["eos_token_id"] = [*vocabulary.eos_ids, *stops]
            options[_ARGUMENT] = _RequestMatcher(matcher, len(input_ids))
        request_id: str | None = self._manager.add_request(list(input_ids), **options)
        if request_id is None:
            raise RuntimeError("the manager has stopped, and takes no more requests")
        return request_id


def generate_batch(
    model: Any,
    client: MaskClient,
    inputs: Sequence[Sequence[int]],
    guides: Guide | CompiledGuide | Sequence[Guide | CompiledGuide | None],
    *,
    generation_config: Any = None,
    continuous_batching_config: Any = None,
    max_new_tokens: int | None = None,
    fit: bool = False,
) -> list[Any]:
    """As `model.generate_batch`, with one guide for all prompts, or one guide or None for each.

    It returns transformers' outputs in the prompts' order, `num_return_sequences` for each.
    """
    listed = guides if isinstance(guides, Sequence) and not isinstance(guides, str) else [guides] * len(inputs)
    if len(listed) != len(inputs):
        raise ValueError(f"there are {len(inputs)} prompts but {len(listed)} guides")
    compiled = [None if guide is None else client.compile(guide) for guide in listed]
    config = copy.copy(continuous_batching_config or ContinuousBatchingConfig())
    config.use_async_batching = bool(config.use_async_batching)
    attention = model.config._attn_implementation
    manager = model.init_continuous_batching(copy.deepcopy(generation_config or model.generation_config), config)
    try:
        attached = ContinuousGuides(manager, client)
        with torch.no_grad():
            manager.start()
        suffixes = ["", *(f"__child#{number}" for number in range(manager.num_return_sequences - 1))]
        request_ids = [
            attached.add_request(input_ids, guide, fit=fit, max_new_tokens=max_new_tokens)
            for input_ids, guide in zip(inputs, compiled, strict=True)
        ]
        results = _results(manager, len(request_ids) * len(suffixes))
        return [results[request_id + suffix] for request_id in request_ids for suffix in suffixes]
    finally:
        manager.stop(block=True, hard_stop=True)
        manager.destroy()
        if model.config._attn_implementation != attention:  # A manager that never started leaves the model paged.
            model.set_attn_implementation(attention)


def _results(manager: Any, count: int) -> dict[str, Any]:
    results: dict[str, Any] = {}
    while len(results) < count:
        if (result := manager.get_result(timeout=1)) is not None:
            results[result.request_id] = result
            if result.error and manager.num_return_sequences > 1:
                # A request that fails before it is forked has no children to wait for.
                raise RuntimeError(f"{result.request_id} failed: {result.error}")
        elif not manager.is_running():
            raise RuntimeError("continuous batching stopped before its requests ended: see transformers' log")
    return results
