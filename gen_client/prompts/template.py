"""A tokenizer's chat template, and what it does with probe turns."""

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from gen_client.guides.markup import common_start
from gen_client.prompts.escaping import Escaper
from gen_client.prompts.history import RESULT_TAGS, THOUGHT_KEYS, Message, TemplateQuirks, with_calls_as
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary

SWITCHES = ("enable_thinking", "thinking")
"""The options by which templates turn reasoning on and off."""
_AMOUNTS = ("reasoning_effort", "thinking_budget")
"""The options by which others are told how much to reason."""
QUESTION, ANSWER, THOUGHT = "zqquestion", "zqanswer", "zqthought"
NAMES = ("zq_First", "zq_Second")
"""With an underscore and a capital, so that a template which respells names is found out."""
KEYS, VALUES = ("zqkeya", "zqkeyb"), ("zqvaluea", "zqvalueb")
IDS = ("zqidentaa", "zqidentbb")
ARGUMENTS = dict(zip(KEYS, VALUES, strict=True))
_PARAMETERS = {"type": "object", "properties": {key: {"type": "string", "description": "A key."} for key in KEYS}}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _PARAMETERS}}
    for name in NAMES
]
_ASKED = {"role": "user", "content": QUESTION}
_BAR = re.compile("[|\uff5c]")
_ENCODED_TWICE = re.compile(rf"""\\"{KEYS[0]}|'\{{"{KEYS[0]}""")
_CONTENTS: tuple[Any, ...] = ("kept", "absent", "null")
_RESTORE_NULLS = (
    "{% set restored = namespace(messages=[]) %}{% for each in messages %}"
    "{% set restored.messages = restored.messages + [dict(each, content=each.get('content'))] %}"
    "{% endfor %}{% set messages = restored.messages %}"
)
"""transformers drops a content that is None before the template sees it. This goes ahead of the template."""


def calling(*calls: Mapping[str, Any], ids: Sequence[str] = IDS) -> Message:
    """An assistant's turn that calls the probe tools in turn, with these arguments."""
    functions = [{"name": name, "arguments": arguments} for name, arguments in zip(NAMES, calls, strict=False)]
    listed = [{"type": "function", "id": key, "function": each} for key, each in zip(ids, functions, strict=False)]
    return {"role": "assistant", "content": "", "tool_calls": listed}


class ChatTemplate:
    """`options` are the caller's own for `apply_chat_template`, and may hold another template."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: Vocabulary, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._vocabulary, self._options = tokenizer, vocabulary, dict(options)
        # mistral-common builds a chat's tokens itself, and does not read control tokens back from text.
        self.builds_tokens = type(tokenizer).__name__ == "MistralCommonBackend"
        self.source = str(options.get("chat_template") or getattr(tokenizer, "chat_template", None) or "")
        if self.builds_tokens:
            self.source = "".join(vocabulary.tokens[token].decode(errors="ignore") for token in vocabulary.special_ids)
        self.drops = cache(self._drops)
        self.exists = self.builds_tokens or bool(self.source)
        switches = [options[name] for name in SWITCHES if name in options]
        self.is_told_to_think = any(switches or (options.get(name) not in (None, 0, "none") for name in _AMOUNTS))

    def with_thinking(self) -> "ChatTemplate":
        return ChatTemplate(self._tokenizer, self._vocabulary, self._options | dict.fromkeys(SWITCHES, True))

    def apply(self, messages: list[Message], quirks: TemplateQuirks | None, **options: Any) -> Any:
        """`apply_chat_template`, for messages whose calls are as `quirks` has them."""
        if quirks is not None and quirks.content == "null":
            source = self._tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
            options["chat_template"] = _RESTORE_NULLS + source
        try:
            return self._tokenizer.apply_chat_template(messages, **options)
        except Exception:
            # Some templates insist that each of the assistant's turns has reasoning, even if it is empty.
            empty = dict.fromkeys(THOUGHT_KEYS, "")
            filled = [{**empty, **each} if each["role"] == "assistant" else each for each in messages]
            with contextlib.suppress(Exception):
                return self._tokenizer.apply_chat_template(filled, **options)
            raise

    def _render(self, messages: list[Message], quirks: TemplateQuirks | None = None, **options: Any) -> str:
        options = self._options | {"tools": _TOOLS, "add_generation_prompt": messages[-1] is _ASKED} | options
        options.pop("continue_final_message", None)
        if not self.builds_tokens:
            return str(self.apply(messages, quirks, tokenize=False, **options))
        # It takes only chats that wait for an answer.
        if messages[-1] is not _ASKED:
            calls = messages[-1].get("tool_calls", ())
            results = [{"role": "tool", "tool_call_id": call["id"], "content": "1"} for call in calls]
            messages = [*messages, *(results or [{"role": "user", "content": "1"}])]
        token_ids = self._tokenizer.apply_chat_template(messages, return_dict=False, **options)
        return b"".join(self._vocabulary.tokens[token_id] for token_id in token_ids).decode(errors="replace")

    def probe(self, *messages: Message, **options: Any) -> str:
        """Empty if the template refuses the chat, which it may do with any error."""
        try:
            return self._render(list(messages), **options) if self.exists else ""
        except Exception:
            return ""

    @cached_property
    def _question(self) -> tuple[Message, ...]:
        """With a system's turn, if the template insists on one."""
        return (_ASKED,) if self.probe(_ASKED) else ({"role": "system", "content": "Help."}, _ASKED)

    @cached_property
    def prompt(self) -> str:
        return self.probe(*self._question)

    @cached_property
    def prompt_without_thinking(self) -> str:
        return self.probe(*self._question, **dict.fromkeys(SWITCHES, False))

    @cached_property
    def prompt_with_thinking(self) -> str:
        return self.probe(*self._question, **dict.fromkeys(SWITCHES, True))

    @property
    def has_switch(self) -> bool:
        return self.prompt_without_thinking != self.prompt_with_thinking

    @cached_property
    def header(self) -> str:
        """What follows a question, up to the model's first token."""
        return self.prompt.rpartition(QUESTION)[2]

    def after_question(self, message: Message, quirks: TemplateQuirks | None = None) -> str:
        return self.probe(*self._question, message, quirks=quirks).rpartition(QUESTION)[2]

    def turn(self, message: Message, quirks: TemplateQuirks | None = None) -> str:
        """The assistant's turn, from where it parts from `header`, with all that the template puts after it."""
        text = self.after_question(message, quirks)
        return text.removeprefix(common_start(text, self.header))

    def before_eos(self, text: str) -> str:
        for token_id in self._vocabulary.eos_ids:
            if eos := self._vocabulary.tokens[token_id].decode(errors="ignore"):
                text = text.partition(eos)[0]
        return text

    @cached_property
    def plain_turn(self) -> str:
        return self.turn({"role": "assistant", "content": ANSWER})

    @cached_property
    def ends_turns_with_eos(self) -> bool:
        """And not only the last turn of a chat."""
        chat = self.probe(*self._question, {"role": "assistant", "content": ANSWER}, _ASKED)
        between = chat.partition(ANSWER)[2].partition(QUESTION)[0]
        return self.before_eos(between) != between

    @cached_property
    def shows_tools(self) -> bool:
        return NAMES[0] in self.prompt

    @cached_property
    def takes_system(self) -> bool:
        return ANSWER in self.probe({"role": "system", "content": ANSWER}, _ASKED, tools=None)

    @cached_property
    def escaper(self) -> Escaper:
        """Of the special tokens, and the added ones that are markers, unlike a run of spaces or `<table>`."""
        tokens, written = self._vocabulary.tokens, self.source + "".join(RESULT_TAGS)
        added = [] if self.builds_tokens else [each.content for each in self._tokenizer.added_tokens_decoder.values()]
        markers = [text for text in added if re.search(r"[^\w\s]", text) and (text in written or _BAR.search(text))]
        return Escaper([*markers, *(tokens[token].decode(errors="ignore") for token in self._vocabulary.special_ids)])

    @cached_property
    def result_closers(self) -> frozenset[str]:
        """The tags that end a tool's result and are ordinary text, so that no choice of tokens sets them apart."""
        result = {"role": "tool", "tool_call_id": IDS[0], "content": ANSWER}
        messages = with_calls_as([calling(ARGUMENTS), result], self.quirks or TemplateQuirks())
        after = self.probe(*self._question, *messages, quirks=self.quirks).partition(ANSWER)[2]
        tags = re.findall(r"</[^<>\s]+>|\[/[A-Z_]+\]", after + RESULT_TAGS[1])
        return frozenset(tags) - self.escaper.controls

    def _drops(self, role: str) -> bool:
        """It takes a message with this role, first or later, and shows nothing of it."""
        message, answer = {"role": role, "content": ANSWER}, {"role": "assistant", "content": "Yes."}
        chats = ([message, _ASKED], [*self._question, message], [*self._question, answer, message, _ASKED])
        texts = [text for chat in chats if (text := self.probe(*chat, tools=None))]
        return bool(texts) and not any(ANSWER in text for text in texts)

    def turn_under(self, quirks: TemplateQuirks, message: Message) -> str:
        return self.turn(with_calls_as([message], quirks)[0], quirks)

    @cached_property
    def ignores_calls(self) -> bool:
        """It has no way to write a call, as opposed to one that the probes do not find."""
        if not self.exists:
            return True
        is_taken = bool(self.probe(*self._question, {**calling(ARGUMENTS), "content": ANSWER}))
        return is_taken and self.quirks is None and not re.search(r"""[.'"]tool_calls\b""", self.source)

    @cached_property
    def quirks(self) -> TemplateQuirks | None:
        """How the template wants calls handed to it, or None if it writes none."""
        written: list[tuple[bool, TemplateQuirks]] = []
        for named_ids, content, string_arguments in itertools.product((False, True), _CONTENTS, (False, True)):
            quirks = TemplateQuirks(string_arguments, content, named_ids=named_ids)
            turn = self.turn_under(quirks, calling(ARGUMENTS))
            if NAMES[0] in turn or VALUES[0] in turn:
                # Where JSON text is quoted once more, the template encodes the arguments itself.
                if string_arguments and _ENCODED_TWICE.search(turn) and written:
                    continue
                is_whole = NAMES[0] in turn and VALUES[0] in turn
                written.append((is_whole, quirks))
                # A template that prints a dict as Python does may expect JSON text.
                if is_whole and f"{{'{KEYS[0]}'" not in turn:
                    break
        else:
            written.sort(key=lambda entry: (entry[0], not entry[1].named_ids, -_CONTENTS.index(entry[1].content)))
        if not written:
            return None
        quirks = written[-1][1]
        return quirks._replace(
            short_ids=not self.turn_under(quirks, calling(ARGUMENTS, ids=["call_of_another_length"]))
        )
