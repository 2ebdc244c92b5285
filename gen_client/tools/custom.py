"""OpenAI's custom tools, which take one text. A model sees each as a function whose one parameter is `input`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Concat, Regex
from gen_client.tools.arguments import Spelling
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

INPUT = "input"
_GAP = r"(?: ?|\n[ \t]{0,80})"
_STAND_IN = "\ue000"


def custom_function(tool: Mapping[str, Any], index: int) -> tuple[dict[str, Any], Grammar | None]:
    """For the form of chats, which nests under `custom` and `grammar`, and for the flat one of Responses."""
    fields = _flattened(tool, "custom")
    if not isinstance(name := fields.get("name"), str) or not name:
        raise GuideError(f"tool {index} is a custom tool without a name")
    if unknown := fields.keys() - {"type", "name", "description", "format", "defer_loading"}:
        raise GuideError(f"the custom tool {name!r} takes a `format`, and no {min(unknown)!r}")
    given = fields.get("format", {"type": "text"})
    form = _flattened(given, "grammar") if isinstance(given, Mapping) else {}
    text, grammar = {"type": "string"}, None
    if form != {"type": "text"}:
        syntax, definition = form.get("syntax"), form.get("definition")
        if syntax not in ("lark", "regex") or not isinstance(definition, str):
            raise GuideError(
                f'the format of the tool {name!r} must be {{"type": "text"}}, or a grammar with a `definition` and '
                'the `syntax` "lark" or "regex"'
            )
        grammar = Grammar(definition if syntax == "lark" else _as_lark(definition), syntax="lark")
        text["description"] = f"It must match this {'Lark grammar' if syntax == 'lark' else 'regex'}: {definition}"
    head = {key: fields[key] for key in ("name", "description") if key in fields}
    return head | {"parameters": {"type": "object", "properties": {INPUT: text}, "required": [INPUT]}}, grammar


def _flattened(fields: Mapping[str, Any], key: str) -> dict[str, Any]:
    if isinstance(fields.get(key), Mapping):
        fields = {**fields, **fields[key], key: None}
    return {name: value for name, value in fields.items() if value is not None}


def _as_lark(pattern: str) -> str:
    escapes = {"/": r"\/", "\n": r"\n"}
    return "start: /" + re.sub(r"\\.|[/\n]", lambda found: escapes.get(found[0], found[0]), pattern) + "/"


@dataclass(frozen=True, repr=False)
class GrammarInput(Guide[str]):
    """The text of a custom tool's input, which is raw up to `close`, or else inside a JSON string."""

    grammar: Grammar
    close: str | None

    def message(self) -> guide_pb2.Guide:
        message = self.grammar.message()
        message.grammar.escaped = self.close is None
        return message

    def parse(self, text: str) -> str:
        if self.close is None:
            return str(json.loads(f'"{text}"'))
        # A grammar that takes any text would read on through its own call's end, and swallow the next call.
        if self.close in text:
            raise ValueError(f"a custom tool's input holds {self.close!r}, which ends it")
        return text


def input_arguments(grammar: Grammar, spelling: Spelling | None) -> Guide:
    """The arguments of a call whose input follows the grammar."""
    if spelling is None or not (spelling.parameters or spelling.quote):
        before = Regex(rf'\{{{_GAP}"{INPUT}": ?"')
        return Concat(before, GrammarInput(grammar, None), Regex(rf'"{_GAP}\}}'))
    start, _, end = spelling.write({INPUT: _STAND_IN}).partition(_STAND_IN)
    return Concat(start, GrammarInput(grammar, spelling.string_close), end)
