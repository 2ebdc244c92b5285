"""From the options and the model to a plan: the settings in force, and which features are off and why."""

import copy
import difflib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, cast

import torch
import transformers
from transformers import DynamicCache, GenerationMixin
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.generation.configuration_utils import GenerationMode

from gen_client.backtracking.rewriting import Rules
from gen_client.decoding.model.call import Model
from gen_client.decoding.model.prompt_cache import PromptCache
from gen_client.decoding.model.quirks import has_chunked_attention, has_dynamic_rope, has_state_in_modules, rope_switch
from gen_client.decoding.options import DEFAULTS, AllOptions, Options


class Feature(Enum):
    OWN_LOOP = auto()
    """Without it transformers generates, and our loop only reads the result for its log-probabilities."""
    BATCHES = auto()
    JUMP_FORWARD = auto()
    REWRITING = auto()
    WEIGHING = auto()
    FREE_POSITIONS = auto()
    """Nothing counts on a row's index, or on how many tokens it has been fed."""
    MOVING_ROWS = auto()
    """A row can move to other columns of the cache, or to another batch."""
    REFILLING = auto()
    RAGGED_ROWS = auto()
    """Each row is fed, and takes back, a number of tokens of its own."""
    TREE_ATTENTION = auto()
    DRAFTS = auto()
    PREFIX_REUSE = auto()
    """A prompt's keys and values can come from an earlier pass over the same first tokens."""


@dataclass(frozen=True)
class Plan:
    options: Options
    """With every default filled in."""
    rules: Rules
    generate_kwargs: dict[str, Any]
    """What goes to transformers."""
    config: Any
    """The GenerationConfig that those amount to."""
    off: Mapping[Feature, str]
    """With the first reason for each."""

    @property
    def budget(self) -> int | None:
        """The tokens within which the masks must close the output."""
        return self.options["max_new_tokens"] if self.options["fit"] else None

    def has(self, feature: Feature) -> bool:
        return feature not in self.off


_OWN_PROCESSOR = "use model.generate() with a guide's logits_processor()"
_REFUSED = {
    **dict.fromkeys(("inputs_embeds", "custom_generate", "past_key_values", "synced_gpus"), _OWN_PROCESSOR),
    **dict.fromkeys(("output_attentions", "output_hidden_states"), _OWN_PROCESSOR),
    **dict.fromkeys(("output_scores", "output_logits"), f"read the result's logprobs, or {_OWN_PROCESSOR}"),
    **dict.fromkeys(("max_length", "max_tokens", "max_completion_tokens"), "use max_new_tokens"),
    **dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"), "use guide=Tools(...)"),
    **dict.fromkeys(("response_format", "schema", "json_schema"), "use guide=Json(...)"),
    **dict.fromkeys(("streamer", "stream"), "use stream()"),
    "return_dict_in_generate": "it returns a Generation",
    "logprobs": "every result has its logprobs",
    "n": "use num_return_sequences",
    "enable_thinking": "use reasoning",
    "input_ids": "give the ids as the prompt",
    "attention_mask": "it pads the prompts itself",
    "assistant_tokenizer": "the assistant must have the model's tokenizer",
}
_SAMPLING = ("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
"""Greedy search would ignore these."""
_KEEP_ALL_TOKENS = {
    transformers.EpsilonLogitsWarper,
    transformers.EtaLogitsWarper,
    transformers.InfNanRemoveLogitsProcessor,
    transformers.LogitNormalization,
    transformers.MinPLogitsWarper,
    transformers.RepetitionPenaltyLogitsProcessor,
    transformers.TemperatureLogitsWarper,
    transformers.TopHLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.TypicalLogitsWarper,
}
"""These judge a token only by its score, or by whether the row has had it, and forbid none as such."""
_BLIND_TO_POSITION = _KEEP_ALL_TOKENS | {transformers.SuppressTokensLogitsProcessor}


def make_plan(model: Model, given: Mapping[str, Any], *, has_media: bool = False) -> Plan:
    """Raises ValueError for an option that could not take effect."""
    options, kwargs = _split(model, given)
    config, unknown = model._prepare_generation_config(None, **kwargs)
    if config.cache_implementation == "paged":
        raise ValueError('transformers ignores guides and stops with cache_implementation="paged"')
    model_inputs = _model_inputs(model, unknown)
    rules = Rules(options["rewrite"])
    off: dict[Feature, str] = {}
    for reason, features in _obstacles(model, options, kwargs, config, has_media or bool(model_inputs)):
        off = dict.fromkeys(features, reason) | off
    if rules.rules and Feature.RAGGED_ROWS in off:
        off.setdefault(Feature.REFILLING, "rows in lockstep would all read their prompts again at each rewrite")
    if rules.rules and Feature.REWRITING in off:
        raise ValueError(f"rewrite works with greedy search and sampling, and here {off[Feature.REWRITING]}")
    if options["cache"] is not None and Feature.PREFIX_REUSE in off and not has_media:
        raise ValueError(f"a PromptCache would have no effect, since {off[Feature.PREFIX_REUSE]}")
    return Plan(options, rules, kwargs, config, off)


def _obstacles(
    model: Model, options: Options, kwargs: Mapping[str, Any], config: Any, has_other_inputs: bool
) -> Iterator[tuple[str, list[Feature]]]:
    """Each reason for a feature to be off, with the features that it concerns. This is decided nowhere else."""
    ragged = [Feature.RAGGED_ROWS, Feature.TREE_ATTENTION, Feature.DRAFTS]
    moving = [Feature.MOVING_ROWS, Feature.REFILLING, *ragged]
    free = [Feature.FREE_POSITIONS, Feature.WEIGHING, *moving]
    every_step = [Feature.JUMP_FORWARD, *free]
    reuse = Feature.PREFIX_REUSE

    if not options["jump_forward"]:
        yield "jump_forward is False", [Feature.JUMP_FORWARD, Feature.DRAFTS]
    if not options["weigh"]:
        yield "weigh is False", [Feature.WEIGHING]

    mode = config.get_generation_mode(kwargs.get("assistant_model"))
    if mode not in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE):
        yield f"transformers' own loop runs {mode.value}", [Feature.OWN_LOOP, Feature.REWRITING, reuse, *every_step]
    if mode == GenerationMode.ASSISTED_GENERATION:
        yield "an assistant follows one row", [Feature.BATCHES]
    if config.guidance_scale not in (None, 1):
        yield "guidance_scale keeps a cache of its own", [Feature.REWRITING, *every_step]
    if kwargs.get("logits_processor") or kwargs.get("stopping_criteria"):
        yield "a processor or criterion of the caller's may count on seeing every step", every_step
    if config.max_time is not None:
        yield "max_time runs for a batch", [Feature.REFILLING]
    for kind in _processor_types(model, config, kwargs):
        if kind not in _BLIND_TO_POSITION:
            yield f"{kind.__name__} goes by a row's tokens or its length", free
        if kind not in _KEEP_ALL_TOKENS:
            yield f"weighing could bring in a token that {kind.__name__} forbids", [Feature.WEIGHING]

    if has_other_inputs:
        yield "the model has inputs beside its tokens", [reuse, *moving]
    if not _reads_plain_positions(model):
        yield "the model does not read its positions from its inputs alone", [reuse, *moving]
    elif not (config.use_cache and config.cache_implementation in (None, "dynamic")):
        yield "the cache is not the default one", [reuse, *moving]
    elif not (layers := _layer_types(model)) <= {DynamicLayer, DynamicSlidingWindowLayer}:
        yield "the model has recurrent layers", [reuse, *moving]
    elif layers != {DynamicLayer} or not model._supports_attention_backend:
        yield "the model's attention may count the cache's columns, as a sliding window does", [reuse, *ragged]
    if model.config._attn_implementation not in ("sdpa", "eager"):
        yield "the attention kernel takes no mask of ours", [Feature.TREE_ATTENTION]


def _reads_plain_positions(model: Model) -> bool:
    prepare = model._prepare_position_ids_for_generation  # Through an adapter's wrapper, that of the model itself.
    return (
        not model.config.is_encoder_decoder
        and model._supports_default_dynamic_cache()
        and {"position_ids", "cache"} <= inspect.signature(prepare.__self__.forward).parameters.keys()
        and prepare.__func__ is GenerationMixin._prepare_position_ids_for_generation
        and not getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
        and not (rope_switch(model) or has_dynamic_rope(model))
        and not (has_chunked_attention(model) or has_state_in_modules(model))
    )


def _layer_types(model: Model) -> set[type]:
    return set(map(type, DynamicCache(config=model.config.get_text_config(decoder=True)).layers))


def _processor_types(model: Model, config: Any, kwargs: Mapping[str, Any]) -> list[type]:
    """Of the processors that transformers makes of the options."""
    config = copy.copy(config)
    config._eos_token_tensor = torch.zeros(1, dtype=torch.long)
    config.max_length = max(config.max_length or 0, 1)
    given = {"prefix_allowed_tokens_fn": kwargs.get("prefix_allowed_tokens_fn"), "device": "cpu"}
    return list(map(type, model._get_logits_processor(config, 1, torch.zeros((1, 1), dtype=torch.long), **given)))


def _split(model: Model, given: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """Into ours and those for transformers. An option that is given directly overrides a `generation_config`."""
    kwargs = dict(given)
    if (config := kwargs.pop("generation_config", None)) is not None:
        settings = {name: getattr(config, name) for name in config.to_diff_dict() if not name.startswith("_")}
        kwargs = settings | kwargs
        # A copy of the model's own config often has the context's length here, which limits no answer.
        is_idle = "max_new_tokens" in kwargs or config.max_length == model.generation_config.max_length
        if is_idle and "max_length" not in given:
            kwargs.pop("max_length", None)
    for name, advice in _REFUSED.items():
        if (value := kwargs.pop(name, None)) is not None and value is not False:
            raise ValueError(f"generate() does not take {name}: {advice}")
    options = cast(Options, DEFAULTS | {name: kwargs.pop(name) for name in Options.__annotations__ if name in kwargs})
    for name, value in options.items():
        if isinstance(DEFAULTS.get(name), bool) and isinstance(value, str):
            raise ValueError(f"{name} must be True or False, not {value!r}")
    if not isinstance(options["cache"], PromptCache | None):
        raise ValueError(f"cache must be a PromptCache. For a cache of transformers, {_OWN_PROCESSOR}")
    if options["max_new_tokens"] is None or options["max_new_tokens"] < 1:
        raise ValueError(f"max_new_tokens must be at least 1, not {options['max_new_tokens']}")
    if kwargs.get("temperature") == 0 and not given.get("do_sample"):
        kwargs |= {"do_sample": False, "temperature": 1.0}
    elif kwargs.get("do_sample") is None and any(kwargs.get(name) is not None for name in _SAMPLING):
        kwargs["do_sample"] = True
    return options, kwargs


def _model_inputs(model: Model, unknown: Mapping[str, Any]) -> list[str]:
    """Of the options that are no settings, those that the model's forward pass takes. Any other is refused."""
    names = [name for name, value in unknown.items() if name not in AllOptions.__annotations__ and value is not None]
    names = [name for name in names if name != "tokenizer"]
    for name in names:
        try:
            model._validate_model_kwargs({name: unknown[name]})
        except ValueError:
            near = difflib.get_close_matches(name, AllOptions.__annotations__, 1)
            hint = f": did you mean {near[0]}?" if near else ""
            raise ValueError(f"{name} is no option of maskwire, of transformers or of this model{hint}") from None
    return names
