"""Reads prompts from JSON Lines, CSV or plain lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gen_client.prompts.encoding import Prompt, listed_prompts

PromptFormat = Literal["jsonl", "csv", "lines"]
_COLUMNS = ("prompt", "system", "id")
_KEYS = ("messages", *_COLUMNS)
_JSON_LINE = re.compile(r'\s*(?:"(?:[^"\\\n]|\\.)*"[ \t]*$|(?:\[\s*)?\{\s*"|\[\s*")', re.MULTILINE)


@dataclass(frozen=True)
class PromptLine:
    number: int
    """In the file, from 1."""
    prompt: Prompt | None = None
    id: Any = None
    """The line's own "id", if it has one."""
    error: str | None = None
    """Why the line has no prompt."""


def decoded(data: bytes, what: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of {what} is not {error.encoding}: save the file as UTF-8") from error


def read_prompt_lines(data: bytes, format: PromptFormat | None = "jsonl") -> list[PromptLine]:
    """Blank lines are skipped. A bad line gives an entry with an error, so that it does not cost the others.

    A JSON line is a string, a list of chat messages, or an object with "prompt" or "messages". CSV has a header with
    a `prompt` column. With None for `format`, the first line decides.
    """
    text = io.StringIO(decoded(data, "the prompts"), newline=None).read()
    if format is None:
        is_csv = _header(text.lstrip().partition("\n")[0]) is not None
        format = "csv" if is_csv else "jsonl" if _JSON_LINE.match(text) else "lines"
    if format == "csv":
        return list(_read_csv(text))
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if format == "lines":
        return [PromptLine(number, line.strip()) for number, line in lines]
    if format != "jsonl":
        raise ValueError(f'format must be "jsonl", "csv" or "lines", not {format!r}')
    read = [_read_line(number, line) for number, line in lines]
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


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return value


def _read_line(number: int, line: str) -> PromptLine:
    try:
        value = json.loads(line, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        return PromptLine(number, error=f"the line is not JSON: {error.msg}: column {error.colno}")
    except (ValueError, RecursionError) as error:
        return PromptLine(number, error=f"the line cannot be read: {error}")
    return _entry(number, value if isinstance(value, dict) else {"prompt": value})


def _entry(number: int, record: dict[str, Any]) -> PromptLine:
    try:
        return PromptLine(number, _prompt(record), record.get("id"))
    except (TypeError, ValueError) as error:
        return PromptLine(number, id=record.get("id"), error=str(error))


def _prompt(record: dict[str, Any]) -> Prompt:
    if ("prompt" in record) == ("messages" in record):
        raise ValueError('an object needs either "prompt" or "messages"')
    if unknown := [key for key in record if key not in _KEYS]:
        raise ValueError(f'the key {unknown[0]!r} would have no effect: remove it, or keep your own data under "id"')
    prompt: Any = listed_prompts([record["prompt" if "prompt" in record else "messages"]])[0][0]
    if (system := record.get("system")) is not None:
        if not isinstance(system, str) or not isinstance(prompt, str):
            raise ValueError('"system" is a string, and goes with a "prompt" that is one')
        return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    # A template would print "User" as it is, or drop the message, and say nothing.
    for role in [message["role"] for message in prompt if isinstance(message, dict)]:
        if not isinstance(role, str) or not re.fullmatch("[a-z_]+", role):
            raise ValueError(f'a role is a word in lower case, such as "user", not {role!r}')
    return prompt  # type: ignore[no-any-return]


def _header(line: str) -> tuple[str, list[str]] | None:
    """The delimiter and the columns, if the line names a `prompt` column."""
    for delimiter in ",;\t|":
        names = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
        if "prompt" in names:
            return delimiter, names
    return None


def _read_csv(text: str) -> Iterator[PromptLine]:
    # A spreadsheet may have a title above its header.
    lines = io.StringIO(text)
    found = next(((number, header) for number, line in enumerate(lines, 1) if (header := _header(line))), None)
    if found is None:
        raise ValueError("the CSV has no header with a `prompt` column")
    skipped, (delimiter, names) = found
    for name in filter(None, names):
        if name not in _COLUMNS or names.count(name) > 1:
            raise ValueError(f"the column {name!r} would have no effect: the CSV takes one each of {_COLUMNS}")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), skipped + 1
    try:
        for row in reader:
            cells = {at: cell.strip() for at, cell in enumerate(row) if cell.strip()}
            record = {names[at]: cell for at, cell in cells.items() if at < len(names) and names[at]}
            if len(record) < len(cells):
                error = f"a cell has no column: put a text that holds {delimiter!r} in double quotes"
                yield PromptLine(number, id=record.get("id"), error=error)
            elif "prompt" in record:
                yield _entry(number, record)
            elif record:
                yield PromptLine(number, id=record.get("id"), error="the prompt is empty")
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the quotes of the CSV row at line {number} do not pair up: {error}") from error
