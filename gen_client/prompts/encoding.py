"""Turns prompts into token ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from gen_client.client import MaskClient
from gen_client.prompts.chat import render_chat
from gen_client.prompts.escaping import WEDGE, unescaped
from gen_client.prompts.template import SWITCHES
from gen_client.prompts.turn import Turn, TurnRequest, fit_turn, thinking_switch
from gen_client.tools.guide import tools_in, with_format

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
    return is_list and all(issubclass(kind, Integral) and kind is not bool for kind in set(map(type, prompt)))  # type: ignore[call-overload]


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
    turn: Turn
    text: str | None = None
    """A chat's is still escaped. None if the tokenizer makes the tokens without a text."""
    starts_answer: bool = False
    """The prompt is a chat, and the first new token is the first of the caller's own guide."""


class PromptEncoder:
    def __init__(self, client: MaskClient, raw: bool, template_kwargs: Mapping[str, Any] | None) -> None:
        if not isinstance(client, MaskClient):
            raise TypeError(f"expected a MaskClient, not a {type(client).__name__}: pass MaskClient(tokenizer)")
        if (tokenizer := client.chat_tokenizer) is None:
            raise ValueError("prompts need a client that was made from a tokenizer")
        self._tokenizer, self._vocabulary = tokenizer, client.vocabulary
        self._raw = raw
        self._template_kwargs = dict(template_kwargs or {})
        self._conventions = client.conventions(self._template_kwargs)
        self._builds_tokens = self._conventions.template.builds_tokens
        self._has_template = self._conventions.template.exists
        self.is_told_to_think = self._conventions.template.is_told_to_think

    def is_raw(self, prompt: Prompt) -> bool:
        return isinstance(prompt, str) and (self._raw or not self._has_template)

    def is_chat(self, prompt: Prompt) -> bool:
        return not (self.is_raw(prompt) or is_token_ids(prompt))

    def starts_turn(self, prompt: Any) -> bool:
        """It is a chat, the model does not go on with a message of its own, and its answer needs no closer."""
        is_new = self.is_chat(prompt) and (isinstance(prompt, str) or prompt[-1]["role"] != "assistant")
        return is_new and not self._conventions.markers.answer_close

    def turn_after(self, text: str, request: TurnRequest) -> Turn:
        """For a prompt that is not rendered."""
        return fit_turn(self._conventions, replace(self._with_format(request), is_raw=True), text)

    def encode(self, prompt: Any, request: TurnRequest, *, lead_in: str = "", continuation: str = "") -> EncodedPrompt:
        """The prompt, made to end with the prefix, and tokenised together with `continuation`.

        The lead-in is added only where the prompt `starts_answer`.
        """
        if self.is_raw(prompt):
            text = prompt + ("" if prompt.endswith(request.prefix) else request.prefix) + continuation
            has_start = bool(self._tokenizer.bos_token) and prompt.startswith(self._tokenizer.bos_token)
            return EncodedPrompt(self._token_ids(text, has_start), self.turn_after(prompt, request), text)
        if not self._has_template:
            raise ValueError("this tokenizer has no chat template, so give the prompt as a string")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        request, rendered = self._rendered(messages, self._with_format(request))
        turn = fit_turn(self._conventions, request, "" if self._builds_tokens else rendered)
        starts_answer = turn.guide is request.guide and not (turn.block or request.prefix or request.continued)
        if starts_answer and lead_in:
            continuation = " " * turn.prompt.endswith(":") + lead_in + continuation
        if self._builds_tokens:
            added = self._tokenizer.encode(request.prefix + continuation, add_special_tokens=False)
            return EncodedPrompt([*rendered, *added], turn, None, starts_answer)
        token_ids = self._token_ids(text := turn.prompt + request.prefix + continuation, has_start=True)
        if WEDGE in text:
            token_ids = [token_id for _, token_id in unescaped(token_ids, self._vocabulary)]
        return EncodedPrompt(token_ids, turn, text, starts_answer)

    def _with_format(self, request: TurnRequest) -> TurnRequest:
        guide = request.guide and with_format(request.guide, lambda: self._conventions.tool_format, is_final=True)
        return replace(request, guide=guide)

    def _rendered(self, messages: list[Any], request: TurnRequest) -> tuple[TurnRequest, Any]:
        """The request with the message that it continues, and the chat's text, or its tokens if there is no text."""
        continues = messages[-1]["role"] == "assistant"
        options = {"continue_final_message": continues, "add_generation_prompt": not continues} | self._template_kwargs
        if options["continue_final_message"]:
            request = replace(request, continued=str(messages[-1].get("content") or ""))
        if self._builds_tokens:
            options = {"return_dict": False} | options
        else:
            switch = thinking_switch(self._conventions, request)
            options = dict.fromkeys(() if switch is None else SWITCHES, switch) | options | {"tokenize": False}
        tools = [] if request.guide is None else tools_in(request.guide)
        return request, render_chat(self._conventions, messages, tools, **options)

    def _token_ids(self, text: str, has_start: bool) -> list[int]:
        text.encode()  # Names a lone surrogate, which the tokenizer refuses without saying why.
        token_ids = list(self._tokenizer.encode(text, add_special_tokens=not has_start))
        if not token_ids and self._tokenizer.bos_token_id is None:
            raise ValueError("the prompt is empty, and the tokenizer has no BOS token to start from")
        return token_ids or [self._tokenizer.bos_token_id]
