"""`Tools`: the texts in which a model calls tools, built from simpler guides by a format's fields."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, cast

from gen_client.guides.base import Guide, Value, all_parts, brief, changed_copy, rewritten
from gen_client.guides.kinds import AnyOf, Concat, Json, KeyOrder, Regex, Repeat, Tag, Tagged, Text
from gen_client.guides.markup import closer_spellings
from gen_client.tools.arguments import SpelledJson, without_decimals
from gen_client.tools.custom import INPUT, input_arguments
from gen_client.tools.definitions import ToolChoice, ToolInput, functions_of, tool_choice
from gen_client.tools.formats import NAMED_FORMATS, SLOT, ToolFormat, trigger_of
from maskwire_proto.envelopes import as_parameters
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.v1 import guide_pb2

_SLOT_OR_ID_KEY = re.compile(r'(,\s*"\w*id":\s*"\{id\}"|' + SLOT.pattern[1:])


@dataclass(frozen=True)
class ToolCall:
    """One call that the model made. For a Python function `f`, run it with `f(**call.arguments)`."""

    name: str
    arguments: Any
    """For a Python function they have its parameters' types. A custom tool's text is under "input"."""
    id: str = field(default="", compare=False)
    """Give it as the `tool_call_id` of the message that has the call's result."""
    is_custom: bool = field(default=False, compare=False, repr=False, kw_only=True)
    _written: Any = field(default=None, compare=False, repr=False, kw_only=True)
    """The arguments as plain data, where `arguments` has Python's types."""

    def as_message(self) -> dict[str, Any]:
        """The call as plain data, for the `tool_calls` of an assistant's message."""
        if self.is_custom:
            return {"id": self.id, "type": "custom", "custom": {"name": self.name, INPUT: self.arguments[INPUT]}}
        arguments = without_decimals(self.arguments if self._written is None else self._written)
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


@dataclass(frozen=True, init=False, repr=False)
class Call(Concat[Any]):
    """One call, from its first slot to its last."""

    name: str
    takes: ToolInput

    def __init__(self, name: str, takes: ToolInput, *parts: Guide | str) -> None:
        vars(self).update(name=name, takes=takes, parts=parts)

    @property
    def arguments(self) -> Guide:
        return next(part for part in self.parts if isinstance(part, Json | SpelledJson | Concat))


@dataclass(frozen=True, init=False, repr=False)
class Calls(Concat[Any]):
    """Text that is no part of a message's content. Nor is `trigger`, which comes just before it."""

    trigger: str

    def __init__(self, trigger: str, *parts: Guide | str) -> None:
        vars(self).update(trigger=trigger, parts=parts)


def _markup(*texts: str) -> Calls:
    return Calls("", _one_of(*texts))


class CallId(Regex):
    pass


def _one_of(*texts: str) -> Guide | str:
    distinct = dict.fromkeys(texts)
    return AnyOf(*distinct) if len(distinct) > 1 else texts[0]


@dataclass(frozen=True, init=False, repr=False)
class Tools(Guide[list[ToolCall]]):
    """Calls of tools: Python functions, Pydantic models, or the definitions of OpenAI, MCP, Anthropic or Gemini.

    `format` is that of the client's chat template unless one is named. `choice` is "auto" (text, calls or both),
    "required" (calls only), "none", a tool's name (exactly one call of it), or any of those APIs' `tool_choice`.
    `order` and `extra_keys` are those of `Json`, for the arguments.
    """

    format: str | ToolFormat | None
    choice: Any = field(compare=False)
    parallel: bool
    order: KeyOrder
    extra_keys: bool
    allowed: ToolChoice
    _definitions: str
    _inputs: tuple[tuple[str, ToolInput], ...]
    written_as: ToolFormat
    """Without `format`, that of the last template that the guide met."""
    excluding: tuple[str, ...]
    """Kept out of the free text."""

    def __init__(
        self,
        tools: Any,
        *,
        format: str | ToolFormat | None = None,
        choice: Any = "auto",
        parallel: bool = True,
        order: KeyOrder = "required",
        extra_keys: bool = False,
    ) -> None:
        written_as = format if isinstance(format, ToolFormat) else NAMED_FORMATS.get(str(format or "hermes"))
        if written_as is None:
            raise GuideError(f"the tool format {format!r} is unknown: use one of {', '.join(NAMED_FORMATS)}")
        functions = functions_of(tools)
        inputs = tuple((name, takes) for name, (_, takes) in functions.items())
        vars(self).update(_inputs=inputs, extra_keys=bool(extra_keys))
        definitions = json.dumps([{"type": "function", "function": function} for function, _ in functions.values()])
        vars(self).update(format=format, choice=choice, parallel=parallel, order=order, _definitions=definitions)
        vars(self).update(allowed=tool_choice(choice, tuple(functions)), written_as=written_as, excluding=())
        _ = self.expansion

    def __repr__(self) -> str:
        names = [tool["function"]["name"] for tool in self.definitions]
        return f"Tools({brief(names)}, format={brief(self.format)}, choice={brief(self.choice)})"

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """As a chat template takes them."""
        definitions: list[dict[str, Any]] = json.loads(self._definitions)
        return definitions

    @property
    def is_parallel(self) -> bool:
        return self.parallel and not self.allowed.is_single and self.written_as.separator is not None

    def message(self) -> guide_pb2.Guide:
        return self.expansion.message()

    def inner(self) -> tuple[Guide | str, ...]:
        return (self.expansion,)

    def in_format(self, written_as: ToolFormat, *, is_final: bool = False) -> Self:
        """With `is_final`, a change outlasts compiling, which would otherwise go back to the client's own template."""
        if written_as == self.written_as:
            return self
        return cast(Self, changed_copy(self, written_as=written_as, format=written_as if is_final else self.format))

    @cached_property
    def expansion(self) -> Guide:
        """The same texts, in simpler guides."""
        form, trigger = self.written_as, self.written_as.trigger
        if self.allowed.mode == "none":
            return self._answer()
        start, *_, end = _SLOT_OR_ID_KEY.split(form.call)
        call: Guide = AnyOf(*self._calls)
        joint = _one_of(f"{end}{form.separator}{start}", *form.other_joints)
        calls = Repeat(call, separator=joint) if self.is_parallel else call
        leads = [form.lead, *form.other_leads]
        close = _one_of((end + form.close).rstrip(), end + form.close)
        turn_end = [_markup(*closer_spellings(form.turn_end))] if form.turn_end else []
        whole = Concat(Calls("", _one_of(*leads, *map(str.lstrip, leads)), calls, close), *turn_end)
        if self.allowed.mode == "required":
            return whole
        if form.is_framed or not trigger:
            if form.preface is None:
                return AnyOf(whole, self._answer())
            opening, lead = form.preface[0], form.preface[1] + start
            later = Calls("", _one_of(lead, lead.lstrip()), calls, close)
            # With nothing before the name, the text must not run into it: `re` and `set(` would read as `reset(`.
            text = self._text(ending="" if lead.strip() else r"\W")
            return AnyOf(whole, self._answer(), Concat(_markup(opening, opening.lstrip()), text, later, *turn_end))
        rest = _one_of(*(lead.lstrip().removeprefix(trigger) for lead in leads))
        if self.is_parallel and end and not f"{form.open}{form.separator}{form.close}".strip():
            # Each call stands by itself, so text may come between them.
            body = Repeat(call, separator=_one_of(*form.other_joints)) if form.other_joints else call
            tagged = changed_copy(Tagged(Tag(trigger, Calls(trigger, rest, body, end))), excluding=self.excluding)
            return Concat(tagged, *turn_end) if turn_end else tagged
        before = Text(until=trigger, excluding=self.excluding)
        return AnyOf(self._text(), Concat(before, Calls(trigger, rest, calls, close), *turn_end))

    def _answer(self) -> Guide:
        """A turn without calls."""
        opening, close = self.written_as.answer_open, self.written_as.answer_close
        if not (opening or close):
            return self._text()
        return Concat(_markup(opening, opening.lstrip()), self._text(), _markup(*closer_spellings(close)))

    def _text(self, ending: str = "") -> Guide:
        """Text that is no call. Where nothing marks a call, it does not start as one does."""
        form = self.written_as
        excluded = [*self._triggers, *(form.markers if form.is_framed else ())]
        leads = [lead.lstrip() for lead in (form.lead, *form.other_leads) if self._inputs]
        opening = form.answer_open.lstrip()
        leads = [lead.removeprefix(opening).strip() for lead in leads if lead.startswith(opening)]
        leads = [lead for lead in leads if not any(text in lead for text in excluded)]
        if not (leads or ending):
            return Text(excluding=list(dict.fromkeys([*excluded, *self.excluding])))
        starts = [lead[0] if lead[0] in "{[" else lead for lead in leads if lead]
        starts += [] if all(leads) else self._call_starts("")
        not_first = "|".join(map(re.escape, [*starts, *self.excluding]))
        nowhere = "|".join(map(re.escape, excluded))
        refusals = (not_first and rf"(?!\s*(?:{not_first}))") + (nowhere and f"(?!.*(?:{nowhere}))")
        return Regex(f"(?s){refusals}.*{ending}")

    def _call_starts(self, lead: str) -> list[str]:
        """The lead with each tool's name, and the character after that."""
        form = self.written_as
        after = form.call.partition("{name}")[2].replace("{arguments}", "" if form.spelling else "{")[:1]
        return [lead + form.spelled(name) + after for name, _ in self._inputs]

    @cached_property
    def _triggers(self) -> list[str]:
        """What free text cannot hold, since it starts a call there."""
        form = self.written_as
        if not self._inputs:
            return []
        if form.preface is None:
            return [form.trigger] if form.trigger and not form.answer_open else []
        lead = (form.preface[1] + SLOT.split(form.call)[0]).lstrip()
        return [trigger] if (trigger := trigger_of(lead)) else self._call_starts(lead)

    @property
    def content_closers(self) -> list[str]:
        """What may end a stretch of free text."""
        form = self.written_as
        return [*self._triggers, form.turn_end, form.answer_close.lstrip(), form.preface[1] if form.preface else ""]

    @cached_property
    def _calls(self) -> list[Call]:
        slots, inputs = _SLOT_OR_ID_KEY.split(self.written_as.call)[1:-1], dict(self._inputs)
        functions = {tool["function"]["name"]: tool["function"] for tool in self.definitions}
        return [self._call(functions[name], inputs[name], slots) for name in self.allowed.names]

    def _arguments(self, function: dict[str, Any], takes: ToolInput) -> Guide:
        form, spelling = self.written_as, self.written_as.spelling
        if takes.grammar is not None:
            return input_arguments(takes.grammar, spelling)
        schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
        extra_keys = self.extra_keys and not takes.is_custom
        json_arguments = Json(
            schema if extra_keys else as_parameters(schema),
            order="any" if form.sorts_keys and self.order == "required" else self.order,
            whitespace="" if spelling and spelling.quote else None,
            extra_keys=extra_keys,
        )
        return json_arguments if spelling is None else SpelledJson(json_arguments, spelling)

    def _call(self, function: dict[str, Any], takes: ToolInput, slots: list[str]) -> Call:
        form, name, arguments = self.written_as, function["name"], self._arguments(function, takes)
        guides = {"{arguments}": arguments, "{id}": CallId(form.id_pattern), "{index}": Regex("[0-9]{1,4}")}
        parts: list[Guide | str] = []
        for place, piece in enumerate(slots):
            part: Guide | str = guides.get(piece, form.spelled(name) if piece == "{name}" else piece)
            if isinstance(part, str) and "{id}" in piece:
                # JSON can do without the key.
                key, _, quote = piece.partition("{id}")
                part = AnyOf(Concat(key, guides["{id}"], quote), "")
            elif slots[place + 1 : place + 2] == ["{arguments}"]:
                part = _one_of(piece, *form.other_middles)
            if isinstance(part, str) and parts and isinstance(parts[-1], str):
                parts[-1] += part
            elif part:
                parts.append(part)
        return Call(name, takes, *parts)


def with_format(guide: Guide[Value], derive: Callable[[], ToolFormat], *, is_final: bool = False) -> Guide[Value]:
    """Each Tools in the guide that names no format takes this one."""

    def change(part: Guide) -> Guide | None:
        if not isinstance(part, Tools):
            return None
        return part if part.format is not None or not part._inputs else part.in_format(derive(), is_final=is_final)

    return rewritten(guide, change)


def tools_in(guide: Guide) -> list[Tools]:
    return [part for part in all_parts(guide) if isinstance(part, Tools)]


def with_tool_named(error: GuideError, guide: Guide, compile_: Callable[[guide_pb2.Guide], object]) -> GuideError:
    """The compiler knows schemas and not tools, so the one at fault is found by compiling each alone.

    A whole set may be too large where no tool is. Then only those that the error points to are worth another compile.
    """
    calls = [part for part in all_parts(guide) if isinstance(part, Call)]
    suspects = [call for call in calls if call.name in error.reason]
    others = [] if isinstance(error, GuideTooLarge) else [call for call in calls if call.name not in error.reason]
    for call in [*suspects, *others]:
        try:
            compile_(call.arguments.message())
        except GuideError as own:
            return type(own)(f"{own.reason} (in the tool {call.name!r})", own.pointer)
    return error
