"""Reads prompts from JSON Lines."""

import json
import re
from dataclasses import dataclass
from typing import Any

from gen_client.prompts.encoding import Prompt, listed_prompts


@dataclass(frozen=True)
class PromptLine:
    number: int
    """In the file, from 1."""
    prompt: Prompt | None = None
    id: Any = None
    """The line's own "id", if it has one."""
    error: str | None = None
    """Why the line has no prompt."""


def read_prompt_lines(data: bytes) -> list[PromptLine]:
    """Each line is a string, a list of chat messages, or an object with "prompt" or "messages". Blank ones are skipped.

    A bad line gives an entry with an error, so that it does not cost the others.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of the prompts is not {error.encoding}: save the file as UTF-8") from error
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    read = [_read_line(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    # Some lines of an indented document are JSON by themselves, and would pass for prompts.
    if len(read) > 1 and read[0].error is not None and _is_json(text):
        raise ValueError("the prompts are one JSON value over several lines: write one a line, as `jq -c '.[]'` does")
    return read


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _read_line(number: int, line: str) -> PromptLine:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        return PromptLine(number, error=f"the line is not JSON: {error.msg}: column {error.colno}")
    except (ValueError, RecursionError) as error:
        return PromptLine(number, error=f"the line cannot be read: {error}")
    line_id = None
    if isinstance(value, dict):
        if ("prompt" in value) == ("messages" in value):
            return PromptLine(number, id=value.get("id"), error='an object needs either "prompt" or "messages"')
        line_id, value = value.get("id"), value.get("prompt", value.get("messages"))
    try:
        (prompt,), _ = listed_prompts([value] if not isinstance(value, dict) else value)
    except TypeError as error:
        return PromptLine(number, id=line_id, error=str(error))
    # A template would print "User" as it is, or drop the message, and say nothing.
    for role in [] if isinstance(prompt, str) else [message["role"] for message in prompt]:
        if not isinstance(role, str) or not re.fullmatch("[a-z_]+", role):
            return PromptLine(number, id=line_id, error=f'a role is a word in lower case, such as "user", not {role!r}')
    return PromptLine(number, prompt, line_id)
