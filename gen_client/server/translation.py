"""From a request's fields to the guide and the options of `generate`."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import torch
from transformers import LogitsProcessor, PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import _get_template_variables

from gen_client.backtracking.rewriting import Ban, Replace
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import AnyOf, Choice, Json, Regex
from gen_client.guides.structural_tag import StructuralTag
from gen_client.server.errors import ApiError
from gen_client.server.request import ChatRequest, SchemaFormat, TagFormat
from gen_client.tools.guide import Tools

_REASONING = {"none": False, "minimal": 64, "low": 256, "medium": 1024, "high": True, "xhigh": True}
"""For each `reasoning_effort`, the option `reasoning`: a number of tokens, or no limit."""
_LEAST_TEMPERATURE = 1e-5
"""Below it a logit could overflow, so the search is greedy."""
_RENDERING_OPTIONS = frozenset(inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters) | {"messages"}
"""These are no variables of the template. One of them would replace it with the client's own code."""


def may_need_masks(request: ChatRequest) -> bool:
    """A limit on reasoning is a guide too."""
    has_format = request.response_format is not None and request.response_format.type != "text"
    return has_format or bool(request.tools or request.structured_outputs.model_fields_set or _reasoning(request))


def guide_of(request: ChatRequest) -> Guide | None:
    answer, choice = _answer_guide(request), request.tool_choice
    if not request.tools:
        if choice not in ("auto", "none"):
            raise ApiError("tool_choice asks for a call, but there are no tools", "tool_choice")
        return answer
    tools = Tools(request.tools, choice=choice, parallel=request.parallel_tool_calls)
    if answer is None or tools.allowed.mode == "required":
        return tools
    if tools.allowed.mode == "none":
        return answer
    # The model either calls tools, or gives its answer in the format.
    required = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": list(tools.allowed.names)}}
    return AnyOf(Tools(request.tools, choice=required, parallel=tools.is_parallel), answer)


def _answer_guide(request: ChatRequest) -> Guide | None:
    outputs, form = request.structured_outputs, request.response_format

    def as_json(schema: Any) -> Guide:
        return Json(schema, whitespace=outputs.whitespace_pattern, order=outputs.order, extra_keys=outputs.extra_keys)

    kinds: list[tuple[Any, Any]] = [
        (as_json, outputs.json_),
        (as_json, outputs.json_object and {"type": "object"}),
        (Regex, outputs.regex),
        (Choice, outputs.choice),
        (Grammar, outputs.grammar),
        (StructuralTag, outputs.structural_tag),
    ]
    if isinstance(form, SchemaFormat):
        described = {"description": form.json_schema.description} if form.json_schema.description else {}
        kinds.append((as_json, described | form.json_schema.schema_))
    elif isinstance(form, TagFormat):
        kinds.append((StructuralTag, form.model_dump()))
    elif form is not None and form.type == "json_object":
        kinds.append((as_json, {"type": "object"}))
    guides: list[Guide] = [kind(given) for kind, given in kinds if given is not None]
    if len(guides) > 1:
        raise ApiError("give one format for the output, in response_format or structured_outputs", "structured_outputs")
    json_options = outputs.model_fields_set & {"whitespace_pattern", "order", "extra_keys"}
    if json_options and not (guides and isinstance(guides[0], Json)):
        raise ApiError(f"{min(json_options)} has an effect only on a format that is JSON", "structured_outputs")
    return guides[0] if guides else None


def template_variables(templates: str | Mapping[str, str] | None) -> frozenset[str]:
    """Those that a request may set in a tokenizer's chat template, or in any of its named ones."""
    sources = templates.values() if isinstance(templates, Mapping) else [templates]
    return frozenset[str]().union(*map(_get_template_variables, sources)) - _RENDERING_OPTIONS


def options_of(request: ChatRequest, variables: frozenset[str], token_count: int) -> dict[str, Any]:
    """All but the limit on tokens. `variables` are the chat template's."""
    # The text ends with a stop's match, and OpenAI's ends before it, as it does with a look-ahead.
    stops = [re.compile(f"(?={re.escape(text)})") for text in request.stop]
    bans: list[Any] = [*request.ban, *(_regex(each, "ban_regex") for each in request.ban_regex)]
    rules = [Replace(each.find, each.replace, max_replacements=each.max_replacements) for each in request.replace]
    for name in request.chat_template_kwargs:
        if name not in variables:
            raise ApiError(f"{name!r} is no variable of the model's chat template", "chat_template_kwargs")
    return {
        "stop": [*stops, *(_regex(each, "stop_regex") for each in request.stop_regex)],
        "rewrite": [*rules, Ban(bans)] if bans else rules,
        "fit": request.fit,
        "describe": request.describe,
        "weigh": request.weigh,
        "reasoning": _reasoning(request),
        "chat_template_kwargs": request.chat_template_kwargs,
        "seed": None if request.seed is None else request.seed % (1 << 64),
        # A model's own configuration may ask for beams, whose search neither streams nor shares a batch.
        "num_beams": 1,
        **_sampling(request),
        **_penalties(request, token_count),
    }


def _regex(pattern: str, param: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ApiError(f"{pattern!r} is not a regex: {error}", param) from None


def _reasoning(request: ChatRequest) -> Any:
    if request.reasoning_effort is None:
        return request.reasoning
    if request.reasoning is not None:
        raise ApiError("give reasoning or reasoning_effort, not both", "reasoning")
    return _REASONING[request.reasoning_effort]


def _sampling(request: ChatRequest) -> dict[str, Any]:
    """What a request leaves out is as in the model's own configuration."""
    if request.temperature is not None and request.temperature < _LEAST_TEMPERATURE:
        return {"temperature": 0}
    options = request.model_dump(include={"temperature", "top_p", "top_k", "min_p"}, exclude_none=True)
    if request.top_k == -1:  # vLLM's way to say that there is no limit.
        options["top_k"] = 0
    return options | ({"do_sample": True} if request.n > 1 else {})


def _penalties(request: ChatRequest, token_count: int) -> dict[str, Any]:
    options = request.model_dump(include={"repetition_penalty"}, exclude_none=True)
    for key in request.logit_bias:
        if not key.isdecimal() or int(key) >= token_count:
            raise ApiError(f"{key!r} is not the id of one of the model's {token_count} tokens", "logit_bias")
    if request.logit_bias:
        options["sequence_bias"] = {(int(key),): float(bias) for key, bias in request.logit_bias.items()}
    if request.frequency_penalty or request.presence_penalty:
        options["logits_processor"] = [_OutputPenalties(request.frequency_penalty, request.presence_penalty)]
    return options


class _OutputPenalties(LogitsProcessor):
    """OpenAI's two penalties, which transformers lacks. They count the output's tokens, and not the prompt's."""

    def __init__(self, frequency: float, presence: float) -> None:
        self._frequency, self._presence = frequency, presence
        self._prompt_length = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._prompt_length = self._prompt_length or input_ids.shape[1]
        output = input_ids[:, self._prompt_length :]
        counts = torch.zeros_like(scores).scatter_add_(1, output, scores.new_ones(output.shape))
        return scores - self._frequency * counts - self._presence * (counts > 0)
