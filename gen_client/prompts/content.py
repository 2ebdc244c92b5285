"""A message's content parts, in transformers' spelling or OpenAI's. What cannot reach the model is refused."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from gen_client.prompts.template import SWITCHES

Processor = Any
"""A transformers processor."""
Chat = Sequence[Mapping[str, Any]]

_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
}
_HOLD_SOURCES = ("image", "audio", "url", "path", "base64", "image_url", "audio_url", "input_audio")
_BESIDE_CONTENT = ("image", "images", "audio", "audios", "video", "videos")


def split_media(chat: Chat) -> tuple[list[Mapping[str, Any]], list[tuple[str, Any]]]:
    """The chat with bare {"type": "image"} and {"type": "audio"} parts, and the kind and source of each in turn.

    Content that is all text becomes a string, which a text model's template would not make of it.
    """
    messages: list[Mapping[str, Any]] = []
    sources: list[tuple[str, Any]] = []
    for message in chat:
        for key in _BESIDE_CONTENT:
            if message.get(key) is not None:
                raise ValueError(f"a message's {key!r} would not reach the model: make it a part of its content")
        content = message.get("content")
        is_parts = isinstance(content, list | tuple)
        # A tool's result may be any JSON.
        if message["role"] in ("tool", "function") and not (is_parts and content and all(map(_is_part, content))):
            messages.append(message)
        elif is_parts:
            parts = [_part(part, sources) for part in content or ()]
            is_text = all(part["type"] == "text" for part in parts)
            messages.append({**message, "content": "".join(part["text"] for part in parts) if is_text else parts})
        elif isinstance(content, str | None):
            messages.append(message)
        else:
            raise TypeError(f"a message's content is a string or a list of parts, not {content!r:.80}")
    return messages, sources


def _is_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("type"), str) and part["type"] in _KINDS


def _part(part: Any, sources: list[tuple[str, Any]]) -> dict[str, Any]:
    if not _is_part(part):
        raise ValueError(f'a content part\'s "type" is text, image or audio, so {part!r:.80} cannot reach the model')
    kind = _KINDS[part["type"]]
    if kind == "text":
        if not isinstance(part.get("text"), str):
            raise ValueError(f'a text part needs a string under "text", unlike {part!r:.80}')
        return {"type": "text", "text": part["text"]}
    given = [part[key] for key in _HOLD_SOURCES if part.get(key) is not None]
    if len(given) != 1:
        raise ValueError(f'an {kind} part needs one source, such as "{kind}", "url" or "path", unlike {part!r:.80}')
    source = given[0]
    if isinstance(source, Mapping) and "array" not in source:
        source = source.get("url", source.get("data"))
    elif "sampling_rate" in part and not isinstance(source, Mapping):
        source = {"array": source, "sampling_rate": part["sampling_rate"]}
    sources.append((kind, source))
    return {"type": kind}


def text_of(chat: Chat) -> str:
    contents = [message.get("content") for message in chat if message["role"] in ("system", "developer", "user")]
    return "\n".join(part.get("text", "") for content in contents for part in _as_parts(content or ""))


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def with_note(chat: Chat, note: str) -> list[Mapping[str, Any]]:
    """At the start of the user's last turn, or else of the system's."""
    messages = list(chat)
    for role in ("user", "system", "developer"):
        for at in reversed(range(len(messages))):
            if messages[at]["role"] == role:
                content = messages[at].get("content") or ""
                added = note + "\n\n" if content else note
                content = added + content if isinstance(content, str) else [*_as_parts(added), *content]
                messages[at] = {**messages[at], "content": content}
                return messages
    return [{"role": "user", "content": note}, *messages]


class ProcessorTokenizer:
    """A processor's tokenizer with the processor's chat template, which is the one that places images and audio."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._owner = processor if getattr(processor, "chat_template", None) else processor.tokenizer
        self.chat_template = self._owner.chat_template

    def get_chat_template(self, given: str | None, tools: object) -> str:
        named = self.chat_template if isinstance(self.chat_template, Mapping) else {"default": self.chat_template}
        return str(named.get(given or "default", given))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_processor"].tokenizer, name)

    @cached_property
    def _takes_strings(self) -> bool:
        """Many such templates loop over the characters of a string, and print none."""
        try:
            return "a probe" in self._owner.apply_chat_template(
                [{"role": "user", "content": "a probe"}], tokenize=False
            )
        except Exception:
            return False

    def apply_chat_template(self, chat: Chat, **options: Any) -> Any:
        if not self._takes_strings:
            chat = [{**message, "content": _as_parts(message.get("content") or "")} for message in chat]
        # A processor logs a warning for each option that its template does not name.
        named = re.findall(r"\w+", self.get_chat_template(options.get("chat_template"), None))
        options = {name: value for name, value in options.items() if name not in SWITCHES or name in named}
        text = self._owner.apply_chat_template([dict(message) for message in chat], **options)
        for role, kind in {(message["role"], kind) for message in chat for kind in _media_kinds(message)}:
            without = [_without(message, kind) if message["role"] == role else dict(message) for message in chat]
            if "{'type': '" + kind in text or self._owner.apply_chat_template(without, **options) == text:
                raise ValueError(f"the chat template has no place for an {kind} part in a {role!r} message")
        return text


def has_media(prompt: object) -> bool:
    return isinstance(prompt, list) and any(isinstance(each, Mapping) and _media_kinds(each) for each in prompt)


def _media_kinds(message: Mapping[str, Any]) -> set[str]:
    content = message.get("content")
    return {part["type"] for part in content if _is_part(part)} - {"text"} if isinstance(content, list) else set()


def _without(message: Mapping[str, Any], kind: str) -> dict[str, Any]:
    if kind not in _media_kinds(message):
        return dict(message)
    return {**message, "content": [part for part in message["content"] if part["type"] != kind] or _as_parts("")}
