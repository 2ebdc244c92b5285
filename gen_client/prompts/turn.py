"""Fits one prompt and its guide to each other: tools and past calls go in, and reasoning is let in or closed."""

import json
import re
from typing import Any

from gen_client.guides.base import Guide, all_parts, changed_copy, rewritten
from gen_client.guides.kinds import AnyOf, Concat, Regex, Repeat, Tag, Tagged, Text
from gen_client.prompts.conventions import Conventions
from gen_client.prompts.history import (
    CallHabits,
    Message,
    with_calls_as,
    with_calls_as_text,
    with_instruction,
    with_roles,
)
from gen_client.prompts.reasoning import SWITCHES, ReasoningBlock, TurnMarkers, usual_markers
from gen_client.tools.formats import NAMED_FORMATS, ToolFormat
from gen_client.tools.guide import Tools, tools_in, with_format

_GAP = Regex(r"[ \n]{0,4}")
_EXAMPLE = {"id": "a1b2c3d4e", "function": {"name": "tool_name", "arguments": {"parameter": "value"}}}
_NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}, "required": []}


class Reasoned(Concat[Any]):
    """What the template puts before an answer, the answer, and what it puts after."""

    ANSWER = 1


def _starts_free(part: Guide | str) -> bool:
    if isinstance(part, Tools):
        return part.allowed.mode != "required"
    if isinstance(part, AnyOf):
        return any(map(_starts_free, part.parts))
    if isinstance(part, Concat | Repeat | Tag):
        return _starts_free(next((inner for inner in part.inner() if inner != ""), ""))
    return isinstance(part, Text | Tagged)


def _fixed_texts(guide: Guide | None) -> list[str]:
    """Its literals, and what ends its free texts."""
    parts = (
        () if guide is None else all_parts(rewritten(guide, lambda part: Text() if isinstance(part, Tools) else None))
    )
    return [part if isinstance(part, str) else part.until or "" for part in parts if isinstance(part, str | Text)]


def _excluding(guide: Guide, marker: str) -> Guide:
    def change(part: Guide) -> Guide | None:
        is_free = isinstance(part, Text | Tagged | Tools)
        return changed_copy(part, excluding=(*vars(part)["excluding"], marker)) if is_free else None

    return rewritten(guide, change)


def _described(schema: Any) -> Any:
    """Some templates add each description to a text, or ask for its length."""
    properties = {
        name: {"description": "", **inner} if isinstance(inner, dict) else inner
        for name, inner in schema.get("properties", {}).items()
    }
    return _NO_PARAMETERS | schema | {"properties": properties}


class Turn:
    """Once a prompt has been followed, `guide` is the one to follow it with, and `block` says where reasoning lies."""

    def __init__(self, conventions: Conventions, guide: Guide | None = None, reasoning: int | None = None) -> None:
        if not isinstance(reasoning, int | None) or (reasoning or 0) < 0:
            raise ValueError(f"reasoning must be True, False or a number of tokens, not {reasoning!r}")
        self._conventions, self._reasoning = conventions, reasoning
        self.guide = guide and with_format(guide, lambda: conventions.tool_format)
        self.block: ReasoningBlock | None = None
        self._tools = [] if self.guide is None else tools_in(self.guide)
        self._continued: str | None = None

    def render(self, messages: list[Any], **options: Any) -> Any:
        """What `apply_chat_template` makes of the chat and the guide's tools, once they are shielded."""
        template, shielded = self._conventions.template, self._conventions.shielded
        options |= {key: shielded(options[key]) for key in ("tools", "documents") if key in options}
        listed = {tool["function"]["name"]: shielded(tool) for tools in self._tools for tool in tools.definitions}
        definitions = options.pop("tools", None) or list(listed.values())
        form = self._tools[0].written_as if self._tools else NAMED_FORMATS["hermes"]
        messages = with_calls_as(messages, template.habits or CallHabits())
        # A turn that the model is to go on with is the caller's own, markers and all.
        past = len(messages) - (options["continue_final_message"] and messages[-1]["role"] == "assistant")
        messages[:past] = map(self._conventions.shielded_message, messages[:past])
        if template.habits is None:
            messages = with_calls_as_text(messages, form.write, keeps_results=template.shows_tools)
        messages = with_roles(messages, template.drops, names_developer="developer" in template.source)
        if listed and not template.shows_tools:
            messages = with_instruction(messages, _instruction(list(listed.values()), form), template.takes_system)
        if self._reasoning is not None and not template.builds_tokens:
            options = dict.fromkeys(SWITCHES, bool(self._reasoning)) | options
        if options["continue_final_message"]:
            self._continued = str(messages[-1]["content"])
        try:
            return template.apply(messages, template.habits, tools=definitions or None, **options)
        except Exception:
            if not listed:
                raise
        # The template may take for granted what a definition is free to leave out.
        for tool in listed.values():
            function = tool["function"]
            function |= {"description": function.get("description", "")}
            function |= {"parameters": _described(function.get("parameters", {}))}
        return template.apply(messages, template.habits, tools=list(listed.values()), **options)

    def follow_raw(self, prompt: str, prefix: str) -> None:
        self._follow(prompt, prefix, is_raw=True)

    def follow(self, prompt: str, prefix: str) -> str:
        """The rendered chat as the model is to see it, up to the end of the prefix."""
        return self._follow(prompt, prefix, is_raw=False) + prefix

    def _follow(self, prompt: str, prefix: str, is_raw: bool) -> str:
        had_prefix, prompt = bool(prefix) and prompt.endswith(prefix), prompt.removesuffix(prefix)
        markers, fixed = self._markers(prompt, prefix, is_raw), _fixed_texts(self.guide)
        if self._reasoning and not markers.close:
            raise ValueError(
                "the chat template has no markers for reasoning; write your own into the guide, "
                'as in Concat(Text(until="</think>"), ...)'
            )
        if not markers.close:
            return self._without_reasoning(prompt, markers, is_raw)
        opening, close = markers.open, markers.close
        if self._continued:
            is_open = self._continued.rfind(opening) > self._continued.rfind(close) and prompt.rfind(
                opening
            ) > prompt.rfind(close)
        elif is_raw:
            is_open = self._ends_in_block(prompt, markers)
        else:
            if self._reasoning or opening in prefix or close in prefix:
                prompt = re.sub(rf"({re.escape(opening)}\n?)\s*{re.escape(close)}\s*\Z", r"\1", prompt)
            if prefix.lstrip().startswith(opening):
                prompt = re.sub(rf"{re.escape(opening)}\s*\Z", "", prompt)
            is_open = prompt.rstrip().endswith(opening)
        if any(opening in text or close in text for text in fixed):
            # The guide has its own place for reasoning.
            if self._reasoning is not None and self._reasoning is not True:
                raise ValueError(f"the guide has its own {close!r}, so it takes no reasoning={self._reasoning}")
            starts_inside = self.guide is not None and _starts_free(self.guide) and close in fixed[0]
            self.block = ReasoningBlock(opening, close, is_open or starts_inside, prefix)
            return prompt
        is_closed = bool(self._continued) or (prompt.rstrip().endswith(close) and not markers.close_starts_turns)
        has_begun = prefix.lstrip().startswith(opening) or (is_open and (close in prefix or had_prefix))
        if has_begun and self._reasoning == 0:
            raise ValueError("the prefix holds reasoning, so it does not go with reasoning=False")
        starts_answer = bool(prefix.strip()) and not (has_begun or opening.startswith(prefix))
        is_closed = is_closed and not (has_begun and had_prefix)
        is_wanted = bool(self._reasoning)
        if self._reasoning is None:
            # A raw prompt is never changed, so it is for the model to close its block.
            is_free = self.guide is None or _starts_free(self.guide)
            is_wanted = has_begun or (is_raw and is_open) or (is_free and not starts_answer)
        if is_open and not is_wanted:
            if is_raw:
                raise ValueError(f"the raw prompt leaves {opening!r} open, so the model would reason: close it")
            prompt = prompt.rstrip() + markers.empty_rest
        elif self._reasoning and (self._continued or starts_answer) and not (is_open or has_begun):
            raise ValueError("the prompt ends inside the assistant's answer, so it is too late for reasoning")
        elif self._reasoning == 0 and not (is_closed or is_raw or markers.answer_open):
            # The template has no switch, and the model could open a block itself.
            prompt += opening + markers.empty_rest
        elif self._reasoning == 0 and is_raw and not is_closed:
            self._wrap(_excluding(self.guide or Text(), opening), markers, "")
        if not is_wanted or (is_closed and not is_open):
            return self._without_reasoning(prompt, markers, is_raw)
        self.block = ReasoningBlock(opening, close, is_open, prefix, markers.answer_open)
        limit = None if isinstance(self._reasoning, bool) else self._reasoning
        if limit or self.guide is not None:
            thought: Guide = Concat(Text(until=close, max_tokens=limit), _GAP)
            answer = self.guide or Text()
            if not is_open:
                thought, answer = AnyOf(Concat(_GAP, opening, thought), ""), _excluding(answer, opening)
            self._wrap(answer, markers, thought)
        return prompt

    def _ends_in_block(self, prompt: str, markers: TurnMarkers) -> bool:
        """For a raw prompt. A marker within a sentence, or in an earlier turn, is only spoken of."""
        template = self._conventions.template
        before, found, thought = prompt.rpartition(markers.open)
        header = template.header.partition(markers.open)[0].strip()
        if not found or markers.close in thought or template.before_eos(thought) != thought:
            return False
        if header and header in thought:
            return False
        starts_line = before.rstrip(" ")[-1:] in ("", "\n", ">", ":")
        return starts_line or not thought.strip() or (bool(header) and before.rstrip().endswith(header))

    def _markers(self, prompt: str, prefix: str, is_raw: bool) -> TurnMarkers:
        """The template's, or else those that the prompt leaves open or the guide names."""
        if (markers := self._conventions.markers).close:
            return markers
        ending = (prompt if is_raw else "".join(prompt.rsplit(maxsplit=1)[-1:])) + prefix
        named, fixed = usual_markers(ending), " ".join(_fixed_texts(self.guide))
        if named is None or not any(self._ends_in_block(text, named) for text in (ending, ending.removesuffix(prefix))):
            named = usual_markers(fixed)
            if named is None or named.close not in fixed:
                return markers
        return markers._replace(open=named.open, close=named.close, empty_rest=f"\n\n{named.close}\n\n")

    def _without_reasoning(self, prompt: str, markers: TurnMarkers, is_raw: bool) -> str:
        if is_raw or self._continued or not markers.answer_open or (self.guide is None and self._reasoning is None):
            return prompt
        if self.guide is None or not self._tools:
            return prompt + markers.answer_open
        self._wrap(self.guide, markers, "")
        return prompt

    def _wrap(self, answer: Guide, markers: TurnMarkers, thought: Guide | str) -> None:
        lead = Concat(thought, AnyOf(markers.answer_open, "")) if markers.answer_open else thought
        self.guide = Reasoned(lead, answer, AnyOf(markers.answer_close, "") if markers.answer_close else "")


def _instruction(definitions: list[Message], form: ToolFormat) -> str:
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in definitions)
    return f"You can call these tools:\n{lines}\n\nTo call one, write:\n{form.write([_EXAMPLE]).strip()}"
