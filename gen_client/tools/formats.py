"""How a model writes its calls: the fields that are read from a chat template, and the rows that have names."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gen_client.guides.markup import MARKER
from gen_client.tools.arguments import Spelling
from maskwire_proto.errors import GuideError

SHORT_ID = "[0-9A-Za-z]{9}"
SLOT = re.compile(r"(\{(?:name|arguments|id|index)\})")


def trigger_of(lead: str) -> str:
    """The start of a lead that sets it apart from prose, or "" if none does."""
    lead = lead.strip()
    found = MARKER.search(lead) or re.match(r"[^{\[]*.?", lead, re.DOTALL)
    return lead[: found.end()] if found and found.end() > 2 else ""


@dataclass(frozen=True)
class ToolFormat:
    """A turn's calls are `open`, each call with `separator` between, and `close`."""

    call: str
    """The text of one call, with the slots `{name}` and `{arguments}`, and perhaps `{id}` and `{index}`."""
    open: str = ""
    separator: str | None = None
    """What stands between two calls, or None if a turn has one call at most."""
    close: str = ""
    spelling: Spelling | None = None
    """None if the arguments are JSON."""
    id_pattern: str = "[0-9A-Za-z_-]{1,64}"
    sorts_keys: bool = False
    """The model learnt to write keys alphabetically, so `order="required"` leaves their order free."""
    turn_end: str = ""
    """Markers that may come between the calls and EOS."""
    other_leads: tuple[str, ...] = ()
    """What models also write in the place of `lead`."""
    other_middles: tuple[str, ...] = ()
    """What they also write between `{name}` and `{arguments}`."""
    other_joints: tuple[str, ...] = ()
    """What they also write between one call's last slot and the next one's first."""
    answer_open: str = ""
    answer_close: str = ""
    """What stands around the text of a turn that has no calls."""
    preface: tuple[str, str] | None = None
    """What stands before text that calls follow, and what then takes the place of `open`."""

    def __post_init__(self) -> None:
        if "{name}" not in self.call or self.call.count("{arguments}") != 1:
            raise GuideError(f"a tool format's call needs {{name}}, and {{arguments}} once: {self.call!r}")

    @property
    def lead(self) -> str:
        """All that comes before the first slot."""
        return self.open + SLOT.split(self.call)[0]

    @property
    def trigger(self) -> str:
        """What starts calls in free text. Empty if nothing marks a call but that the turn starts with it."""
        trigger = trigger_of(self.lead)
        return trigger if all(other.lstrip().startswith(trigger) for other in self.other_leads) else ""

    @property
    def is_framed(self) -> bool:
        """Text has markers of its own, and is not simply whatever comes before a call."""
        opening, close = self.preface or ("", self.open)
        return bool(self.answer_open or self.answer_close or opening or close.strip() != self.open.strip())

    @property
    def markers(self) -> list[str]:
        texts = (self.open, self.separator or "", *SLOT.split(self.call), self.close, self.turn_end)
        return MARKER.findall(" ".join([*texts, self.answer_open, self.answer_close, *(self.preface or ())]))

    def inside_answer(self) -> "ToolFormat":
        """The format of the rest of a turn whose `answer_open` is already written."""
        if not self.answer_open:
            return self
        opening = self.preface[1] if self.preface else self.answer_close + (self.separator or "") + self.open
        return replace(self, answer_open="", open=opening, other_leads=(), preface=("", opening))

    def write(self, calls: Sequence[Mapping[str, Any]], first_index: int = 0) -> str:
        """The text of calls in OpenAI's form, with arguments that are dicts."""
        texts = []
        for index, call in enumerate(calls, first_index):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            text = (
                json.dumps(arguments, ensure_ascii=False) if self.spelling is None else self.spelling.write(arguments)
            )
            slots: dict[str, str] = {
                "{name}": self.spelled(name),
                "{arguments}": text,
                "{id}": call["id"],
                "{index}": str(index),
            }
            texts.append("".join(slots.get(piece, piece) for piece in SLOT.split(self.call)))
        return self.open + ("\n" if self.separator is None else self.separator).join(texts) + self.close

    def spelled(self, name: str) -> str:
        return json.dumps(name, ensure_ascii=False)[1:-1] if '"{name}"' in self.call else name


NAMED_FORMATS = {
    "hermes": ToolFormat(
        '<tool_call>\n{"name": "{name}", "arguments": {arguments}}\n</tool_call>',
        separator="\n",
        other_joints=('}\n{"name": "',),
    ),
    "llama3": ToolFormat(
        '{"name": "{name}", "parameters": {arguments}}',
        other_leads=(
            '{"type": "function", "name": "',
            '<|python_tag|>{"name": "',
            '<|python_tag|>{"type": "function", "name": "',
        ),
    ),
    "mistral": ToolFormat(
        '{"name": "{name}", "arguments": {arguments}, "id": "{id}"}',
        open="[TOOL_CALLS][",
        separator=", ",
        close="]",
        id_pattern=SHORT_ID,
        other_leads=('[TOOL_CALLS] [{"name": "',),
    ),
    "harmony": ToolFormat(
        "to=functions.{name}<|channel|>commentary json<|message|>{arguments}",
        open=" ",
        turn_end="<|call|>",
        other_leads=("<|channel|>commentary to=functions.",),
        other_middles=(
            " <|constrain|>json<|message|>",
            " json<|message|>",
            "<|channel|>commentary <|constrain|>json<|message|>",
        ),
    ),
}
