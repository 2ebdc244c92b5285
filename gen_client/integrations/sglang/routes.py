"""What SGLang's front end must do differently with this back end."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable
from typing import Any

from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_completions import OpenAIServingCompletion

from gen_client.integrations.serving.streams import peek

_Stream = Callable[..., AsyncGenerator[Any]]


def adapt_routes(tokenizer_manager: Any) -> None:
    # The chat route leaves some tool calls unconstrained unless the back end reads XGrammar's structural tags.
    stock = tokenizer_manager.config_value
    tokenizer_manager.config_value = lambda name: "xgrammar" if name == "grammar_backend" else stock(name)
    _refuse_before_streaming()


@functools.cache
def _refuse_before_streaming() -> None:
    OpenAIServingChat._generate_chat_stream = _raising(OpenAIServingChat._generate_chat_stream)
    OpenAIServingCompletion._generate_completion_stream = _raising(OpenAIServingCompletion._generate_completion_stream)


def _raising(stream: _Stream) -> _Stream:
    """A route answers a ValueError in place of the first event with a 400."""

    @functools.wraps(stream)
    async def events_or_refusal(*arguments: Any, **options: Any) -> AsyncGenerator[Any]:
        refusal, events = await peek(stream(*arguments, **options))
        if refusal is not None:
            raise ValueError(refusal["error"]["message"])
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    return events_or_refusal
