"""Turns prompts into token ids."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from gen_client.client import MaskClient
from gen_client.prompts.shield import WEDGE, unshielded
from gen_client.prompts.turn import Turn

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages | Sequence[int]
"""A text, a chat or token ids."""


def _is_message(item: object) -> bool:
    return (
        isinstance(item, Mapping)
        and "role" in item
        and ("content" in item or "tool_calls" in item or "function_call" in item)
    )


def is_token_ids(prompt: object) -> bool:
    is_list = isinstance(prompt, list | tuple) and len(prompt) > 0
    return is_list and all(isinstance(item, Integral) and not isinstance(item, bool) for item in prompt)  # type: ignore[attr-defined]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def listed_prompts(prompts: Prompt | Iterable[Prompt]) -> tuple[list[Prompt], bool]:
    """The prompts, and whether just one was given, on its own."""
    if isinstance(prompts, str):
        return [prompts], True
    is_list = isinstance(prompts, Iterable) and not isinstance(prompts, Mapping)
    listed: list[Any] = list(map(_plain, _plain(prompts))) if is_list else []
    if is_token_ids(listed):
        return [listed], True
    is_chat = bool(listed) and all(isinstance(item, Mapping) for item in listed)
    for prompt in [listed] if is_chat else listed if is_list else [prompts]:
        is_messages = isinstance(prompt, Sequence) and all(map(_is_message, prompt))
        if not isinstance(prompt, str) and not (is_messages and prompt) and not is_token_ids(prompt):
            raise TypeError(
                f"a prompt is a string, token ids or a list of messages with roles and content, not {prompt!r:.80}"
            )
    return ([listed], True) if is_chat else (listed, False)


class EncodedPrompt(NamedTuple):
    token_ids: list[int]
    text: str = ""
    """A chat's is still shielded."""


class PromptEncoder:
    def __init__(self, client: MaskClient, raw: bool, template_kwargs: Mapping[str, Any] | None) -> None:
        if (tokenizer := client.chat_tokenizer) is None:
            raise ValueError("prompts need a client that was made from a tokenizer")
        self._tokenizer, self._vocabulary = tokenizer, client.vocabulary
        self._raw = raw
        self._template_kwargs = dict(template_kwargs or {})
        self.conventions = client.conventions(self._template_kwargs)
        self._builds_tokens = self.conventions.template.builds_tokens
        self._has_template = self.conventions.template.exists

    def is_raw(self, prompt: Prompt) -> bool:
        return isinstance(prompt, str) and (self._raw or not self._has_template)

    def encode(
        self, prompt: Any, *, ending: str = "", continuation: str = "", turn: Turn | None = None
    ) -> EncodedPrompt:
        """The prompt, made to end with `ending` if it does not yet, and tokenised together with `continuation`."""
        tokenizer, turn = self._tokenizer, turn or Turn(self.conventions)
        if self.is_raw(prompt):
            text, has_start = prompt, bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
            turn.follow_raw(text, ending)
        elif not self._has_template:
            raise ValueError("this tokenizer has no chat template, so give the prompt as a string")
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
            continues = messages[-1]["role"] == "assistant"
            options = {"continue_final_message": continues, "add_generation_prompt": not continues}
            options |= self._template_kwargs
            if self._builds_tokens:
                token_ids = turn.render(messages, return_dict=False, **options)
                turn.follow("", ending)
                return EncodedPrompt([*token_ids, *tokenizer.encode(ending + continuation, add_special_tokens=False)])
            text, has_start = turn.follow(turn.render(messages, tokenize=False, **options), ending), True
        text += ("" if text.endswith(ending) else ending) + continuation
        text.encode()  # Names a lone surrogate, which the tokenizer refuses without saying why.
        token_ids = list(tokenizer.encode(text, add_special_tokens=not has_start))
        if WEDGE in text and not self.is_raw(prompt):
            token_ids = [token_id for _, token_id in unshielded(token_ids, self._vocabulary)]
        if not token_ids and tokenizer.bos_token_id is None:
            raise ValueError("the prompt is empty, and the tokenizer has no BOS token to start from")
        return EncodedPrompt(token_ids or [tokenizer.bos_token_id], text)
