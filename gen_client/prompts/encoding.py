"""Turns prompts into token ids."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gen_client.tokens.vocabulary import Tokenizer

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages


def _is_message(item: object) -> bool:
    return isinstance(item, Mapping) and "role" in item and ("content" in item or "tool_calls" in item)


def listed_prompts(prompts: Prompt | Iterable[Prompt]) -> tuple[list[Prompt], bool]:
    """The prompts, and whether just one was given, on its own."""
    if isinstance(prompts, str):
        return [prompts], True
    is_list = isinstance(prompts, Iterable) and not isinstance(prompts, Mapping)
    listed: list[Any] = list(prompts) if is_list else []
    is_chat = bool(listed) and all(isinstance(item, Mapping) for item in listed)
    for prompt in [listed] if is_chat else listed if is_list else [prompts]:
        is_messages = isinstance(prompt, Sequence) and all(map(_is_message, prompt))
        if not isinstance(prompt, str) and not (is_messages and prompt):
            raise TypeError(
                f"a prompt is a string or a list of messages, each with a role and content, not {prompt!r:.80}"
            )
    return ([listed], True) if is_chat else (listed, False)


class PromptEncoder:
    def __init__(self, tokenizer: Tokenizer, raw: bool, template_kwargs: Mapping[str, Any] | None) -> None:
        if tokenizer is None:
            raise ValueError("prompts need a client that was made from a tokenizer")
        self._tokenizer = tokenizer
        self._raw = raw
        self._template_kwargs = dict(template_kwargs or {})
        # mistral-common builds a chat's tokens itself, and does not read control tokens back from text.
        self._builds_tokens = type(tokenizer).__name__ == "MistralCommonBackend"
        self._has_template = self._builds_tokens or bool(tokenizer.chat_template)

    def encode(
        self, prompt: Prompt, *, ending: str = "", continuation: str = "", tools: Sequence[Mapping[str, Any]] = ()
    ) -> list[int]:
        """The prompt, made to end with `ending` if it does not yet, and tokenised together with `continuation`."""
        tokenizer = self._tokenizer
        if isinstance(prompt, str) and (self._raw or not self._has_template):
            text, has_start = prompt, bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        elif not self._has_template:
            raise ValueError("this tokenizer has no chat template, so give the prompt as a string")
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
            continues = messages[-1]["role"] == "assistant"
            options = {"continue_final_message": continues, "add_generation_prompt": not continues}
            options |= {"tools": list(tools) or None, **self._template_kwargs}
            if self._builds_tokens:
                token_ids = tokenizer.apply_chat_template(messages, return_dict=False, **options)
                return [*token_ids, *tokenizer.encode(ending + continuation, add_special_tokens=False)]
            text, has_start = tokenizer.apply_chat_template(messages, tokenize=False, **options), True
        text += ("" if text.endswith(ending) else ending) + continuation
        token_ids = list(tokenizer.encode(text, add_special_tokens=not has_start))
        if not token_ids and tokenizer.bos_token_id is None:
            raise ValueError("the prompt is empty, and the tokenizer has no BOS token to start from")
        return token_ids or [tokenizer.bos_token_id]
