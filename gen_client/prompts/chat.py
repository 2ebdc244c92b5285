"""Renders a chat through its template, with a guide's tools and the past calls in the form that the template takes."""

import json
from collections.abc import Sequence
from typing import Any

from gen_client.prompts.conventions import Conventions
from gen_client.prompts.history import (
    Message,
    TemplateQuirks,
    with_calls_as,
    with_calls_as_text,
    with_instruction,
    with_roles,
)
from gen_client.tools.formats import NAMED_FORMATS, ToolFormat
from gen_client.tools.guide import Tools

_EXAMPLE = {"id": "a1b2c3d4e", "function": {"name": "tool_name", "arguments": {"parameter": "value"}}}
_NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}, "required": []}


def render_chat(conventions: Conventions, messages: list[Any], tools: Sequence[Tools], **options: Any) -> Any:
    """What `apply_chat_template` makes of the chat and the tools, once the control tokens in them are escaped."""
    template, escaped = conventions.template, conventions.escaped
    options |= {key: escaped(options[key]) for key in ("tools", "documents") if key in options}
    listed = {tool["function"]["name"]: escaped(tool) for each in tools for tool in each.definitions}
    definitions = options.pop("tools", None) or list(listed.values())
    form = tools[0].written_as if tools else NAMED_FORMATS["hermes"]
    messages = with_calls_as(messages, template.quirks or TemplateQuirks())
    # A turn that the model is to go on with is the caller's own, markers and all.
    past = len(messages) - (options["continue_final_message"] and messages[-1]["role"] == "assistant")
    messages[:past] = map(conventions.escaped_message, messages[:past])
    if template.quirks is None:
        messages = with_calls_as_text(messages, form.write, keeps_results=template.shows_tools)
    messages = with_roles(messages, template.drops, names_developer="developer" in template.source)
    if listed and not template.shows_tools:
        messages = with_instruction(messages, _instruction(list(listed.values()), form), template.takes_system)
    try:
        return template.apply(messages, template.quirks, tools=definitions or None, **options)
    except Exception:
        if not listed:
            raise
    # The template may take for granted what a definition is free to leave out.
    for tool in listed.values():
        function = tool["function"]
        function |= {"description": function.get("description", "")}
        function |= {"parameters": _described(function.get("parameters", {}))}
    return template.apply(messages, template.quirks, tools=list(listed.values()), **options)


def _described(schema: Any) -> Any:
    """Some templates add each description to a text, or ask for its length."""
    properties = {
        name: {"description": "", **inner} if isinstance(inner, dict) else inner
        for name, inner in schema.get("properties", {}).items()
    }
    return _NO_PARAMETERS | schema | {"properties": properties}


def _instruction(definitions: list[Message], form: ToolFormat) -> str:
    lines = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in definitions)
    return f"You can call these tools:\n{lines}\n\nTo call one, write:\n{form.write([_EXAMPLE]).strip()}"
