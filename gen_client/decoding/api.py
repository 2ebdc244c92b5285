"""`generate` and `stream`."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Unpack, overload

from tqdm.auto import tqdm
from typing_extensions import TypeVar

from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.job import Job
from gen_client.decoding.loop import DecodingLoop
from gen_client.decoding.model.call import Model
from gen_client.decoding.options import AllOptions, GenerateOptions
from gen_client.decoding.preparation import PreparedPrompt
from gen_client.decoding.refilling import keep_full
from gen_client.decoding.row import Row
from gen_client.decoding.streaming import TextStream
from gen_client.guides.base import Guide
from gen_client.prompts.encoding import Prompt, listed_prompts
from gen_client.results.generation import Generation, GenerationInterrupted
from maskwire_proto.errors import ServiceUnavailable

_Value = TypeVar("_Value", default=str)
"""Without a guide, the value is the text."""
GuideFor = Guide[_Value] | CompiledGuide[_Value] | None
AnyGuide = GuideFor[Any]

_COMPILES_AT_ONCE = 8


@overload
def generate(
    model: Model,
    client: MaskClient,
    prompts: Prompt,
    *,
    guide: GuideFor[_Value] = None,
    num_return_sequences: Literal[1] = 1,
    **options: Unpack[GenerateOptions],
) -> Generation[_Value]: ...
@overload
def generate(
    model: Model,
    client: MaskClient,
    prompts: Prompt | Iterable[Prompt],
    *,
    guide: GuideFor[_Value] = None,
    num_return_sequences: int = 1,
    **options: Unpack[GenerateOptions],
) -> list[Generation[_Value]]: ...
@overload
def generate(
    model: Model,
    client: MaskClient,
    prompts: Prompt | Iterable[Prompt],
    *,
    guide: Sequence[AnyGuide],
    num_return_sequences: int = 1,
    **options: Unpack[GenerateOptions],
) -> list[Generation[Any]]: ...
def generate(
    model: Model,
    client: MaskClient,
    prompts: Prompt | Iterable[Prompt],
    *,
    guide: AnyGuide | Sequence[AnyGuide] = None,
    prefix: str | Sequence[str] = "",
    batch_size: int = 8,
    progress: bool = False,
    **options: Any,
) -> Any:
    """A Generation for a string, a chat or token ids, or a list of them for a list of prompts, in the same order.

    With `num_return_sequences` above 1 the result is always a list, in which one prompt's sequences are adjacent.

    Args:
        guide: One for all prompts, or one (or None) for each.
        stop: Regexes, in which full stops and markers such as `<|user|>` are literal. The text ends with the
            earliest match, once further text cannot change it.
        rewrite: Phrases to ban or replace.
        fit: Close the output in time to satisfy the guide within `max_new_tokens`.
        raw: Keep strings out of the chat template.
        prefix: Text at the prompt's end that counts as already generated. It is added if the prompt lacks it.
        jump_forward: Feed the tokens that the guide forces, and a draft of the likely ones, in one forward pass.
        cache: Keeps keys and values between calls, so that a prompt that begins as an earlier one reads only the rest.
        describe: Tell a chat what the guide demands, and lead in to a bare value.
        weigh: Score a choice's options, and go back where the masks overruled the model. False only masks.
        fetch_media: Open the paths and URLs that a chat's images and audio give as strings.
        token_healing: After a raw prompt, let the first token carry a space or complete the prompt's last one.
        seed: Makes sampling repeatable, and leaves torch's global generator as it was.
        batch_size: The most prompts that are generated at once.
        reasoning: True, or a number of tokens, lets the model reason first. False does not let it.
        progress: Show a progress bar on standard error.
        max_new_tokens: The most tokens of one output, EOS included. The default is 512.
        chat_template_kwargs: For the chat template.
        options: Any other is as for `model.generate()`.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    listed, is_single = listed_prompts(prompts)
    guides = _one_each(guide, len(listed), "guides")
    prefixes = _one_each(prefix, len(listed), "prefixes")
    job = Job(model, client, **options)
    results: list[Generation] = []
    try:
        with tqdm(total=len(listed), unit="prompt", disable=not progress) as bar:
            for result in generations(job, client, listed, guides, prefixes, batch_size):
                results.append(result)
                bar.update(len(results) // job.sequences_per_prompt - bar.n)
    except GenerationInterrupted as error:
        raise GenerationInterrupted(str(error), [*results, *error.generations]) from error.__cause__
    return results[0] if is_single and job.sequences_per_prompt == 1 else results


def generations(
    job: Job,
    client: MaskClient,
    prompts: Sequence[Prompt],
    guides: Sequence[AnyGuide],
    prefixes: Sequence[str],
    batch_size: int,
) -> Iterator[Generation]:
    """In order, each once it and all before it have ended. GenerationInterrupted holds those that were yet to come."""
    size, left = batch_size if job.takes_batches else 1, len(prompts) * job.sequences_per_prompt
    started: deque[Row] = deque()

    def loops(requests: Sequence[PreparedPrompt]) -> Iterator[DecodingLoop]:
        for start in range(0, len(requests), size):
            for loop in job.start(requests[start : start + size], requests[start + size : start + 2 * size]):
                started.extend(loop.rows)
                yield loop

    try:
        # A bad prompt or guide raises now, before there is any output to lose.
        requests: list[PreparedPrompt] = []
        for prompt, guide, prefix in zip(prompts, _compiled(client, guides), prefixes, strict=True):
            with _naming("prompt", len(requests), len(prompts)):
                requests.append(job.request(prompt, guide, prefix))
        for _ in keep_full(loops(requests), size * job.sequences_per_prompt):
            while started and started[0].is_over:
                yield started[0].generation()
                started.popleft()
                left -= 1
    except ServiceUnavailable as error:
        kept = [row.generation() if row.transcript.is_over and not row.error else None for row in started]
        raise GenerationInterrupted(str(error), kept + [None] * (left - len(kept))) from error


def _compiled(client: MaskClient, guides: Sequence[AnyGuide]) -> list[CompiledGuide | None]:
    """A guide that many prompts share is compiled once."""
    distinct = {id(guide): (at, guide) for at, guide in enumerate(guides) if guide is not None}

    def compile_one(placed: tuple[int, Any]) -> CompiledGuide:
        with _naming("guide", placed[0], len(distinct)):
            return client.compile(placed[1])

    # A service has several compile workers. In process, threads would only take turns.
    with ThreadPoolExecutor(_COMPILES_AT_ONCE) as pool:
        each = pool.map if client.target is not None and len(distinct) > 1 else map
        compiled = dict(zip(distinct, each(compile_one, distinct.values()), strict=True))
    return [compiled.get(id(guide)) for guide in guides]


@contextlib.contextmanager
def _naming(what: str, index: int, count: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if count > 1:
            error.add_note(f"This is about the {what} at index {index}.")
        raise


def _one_each(value: Any, count: int, what: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"there are {count} prompts but {len(value)} {what}")
    return list(value)


def stream(
    model: Model,
    client: MaskClient,
    prompt: Prompt,
    *,
    guide: GuideFor[_Value] = None,
    prefix: str = "",
    **options: Unpack[AllOptions],
) -> TextStream[_Value]:
    """One prompt's text as it becomes final: no stop or rewrite takes a piece back. The options are `generate`'s."""
    listed, _ = listed_prompts(prompt)
    job = Job(model, client, **options)
    if len(listed) != 1 or job.sequences_per_prompt != 1:
        raise ValueError("stream() follows one sequence: use generate() for several")
    return TextStream(job, job.request(listed[0], None if guide is None else client.compile(guide), prefix))
