"""The options of `generate` and `stream`, and their defaults."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from gen_client.backtracking.rewriting import Ban, Replace
from gen_client.decoding.model.prompt_cache import PromptCache
from gen_client.tokens.spans import Pattern


class TransformersOptions(TypedDict, total=False):
    """As for `model.generate()`. `generation_config` carries those that are not listed."""

    generation_config: Any
    logits_processor: Sequence[Any] | None
    stopping_criteria: Sequence[Any] | None
    prefix_allowed_tokens_fn: Callable[[int, Any], list[int]] | None
    assistant_model: Any
    negative_prompt_ids: Any
    negative_prompt_attention_mask: Any
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    top_h: float | None
    min_p: float | None
    typical_p: float | None
    epsilon_cutoff: float | None
    eta_cutoff: float | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | str | None
    min_length: int | None
    min_new_tokens: int | None
    max_time: float | None
    stop_strings: str | list[str] | None
    repetition_penalty: float | None
    encoder_repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    encoder_no_repeat_ngram_size: int | None
    exponential_decay_length_penalty: tuple[int, float] | None
    bad_words_ids: list[list[int]] | None
    suppress_tokens: list[int] | None
    begin_suppress_tokens: list[int] | None
    sequence_bias: Any
    guidance_scale: float | None
    watermarking_config: Any
    renormalize_logits: bool | None
    remove_invalid_values: bool | None
    bos_token_id: int | None
    eos_token_id: Any
    pad_token_id: int | None
    decoder_start_token_id: int | list[int] | None
    forced_bos_token_id: int | None
    forced_eos_token_id: int | list[int] | None
    use_cache: bool | None
    cache_implementation: str | None
    cache_config: Any
    prefill_chunk_size: int | None
    compile_config: Any
    disable_compile: bool | None
    prompt_lookup_num_tokens: int | None
    max_matching_ngram_size: int | None
    num_assistant_tokens: int | None
    num_assistant_tokens_schedule: str | None
    assistant_confidence_threshold: float | None
    assistant_early_exit: int | None


class Options(TypedDict, total=False):
    """maskwire's own. `generate` says what each does."""

    stop: Pattern | Iterable[Pattern] | None
    rewrite: Replace | Ban | Iterable[Replace | Ban]
    fit: bool
    raw: bool
    max_new_tokens: int
    jump_forward: bool
    describe: bool
    weigh: bool
    token_healing: bool
    fetch_media: bool
    cache: PromptCache | None
    language: str
    task: str
    seed: int | None
    reasoning: bool | int | None
    chat_template_kwargs: Mapping[str, Any] | None


DEFAULTS = Options(
    stop=None,
    rewrite=(),
    fit=False,
    raw=False,
    max_new_tokens=512,
    jump_forward=True,
    describe=True,
    weigh=True,
    token_healing=True,
    fetch_media=False,
    cache=None,
    seed=None,
    reasoning=None,
    chat_template_kwargs=None,
)


class AllOptions(Options, TransformersOptions, total=False):
    pass


class GenerateOptions(AllOptions, total=False):
    """With those that only a call for several prompts has."""

    batch_size: int
    prefix: str | Sequence[str]
    progress: bool
