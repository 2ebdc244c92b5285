"""Reads prompts from JSON Lines, CSV or plain lines, and fills a template from their columns."""

import csv
import io
import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from gen_client.prompts.encoding import Prompt, listed_prompts

PromptFormat = Literal["jsonl", "csv", "lines"]
_OWN_KEYS = ("messages", "prompt", "system", "id")
_REQUEST_KEYS = {"max_tokens", "max_new_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "seed"}
_REQUEST_KEYS |= {"tools", "tool_choice", "response_format"}
"""Beside a prompt in JSON, these are meant as options, so passing them through would ignore them in silence."""
_EMPTY = "the prompt is empty"
_JSON_LINE = re.compile(r'\s*(?:"(?:[^"\\\n]|\\.)*"[ \t]*$|(?:\[\s*)?\{\s*"|\[\s*")', re.MULTILINE)
_INDENTED = re.compile(r"\s*(?:\[\s*\{|[\[{])[ \t]*\n")
_ITEM_START = re.compile(r"[^\s,]")


@dataclass(frozen=True)
class PromptLine:
    number: int
    """In the file, from 1."""
    prompt: Prompt | None = None
    id: Any = None
    """The line's own "id", if it has one."""
    error: str | None = None
    """Why the line has no prompt."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The line's other keys or cells."""


class _Template:
    """Text with `{column}` fields. Names match in any case, and a cell's own braces stay text."""

    def __init__(self, text: str) -> None:
        advice = "write a column as {name}, and a brace of its own twice"
        try:
            self._parts = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ValueError(f"the template cannot be read ({error}): {advice}") from None
        fields = [(name, spec or conversion) for _, name, spec, conversion in self._parts if name is not None]
        if not fields or any(more or not name.strip() for name, more in fields):
            raise ValueError(f"the template must name columns, and nothing else in braces: {advice}")
        self.names = list(dict.fromkeys(_folded(name) for name, _ in fields))

    def filled(self, record: dict[str, Any]) -> str:
        cells = {_folded(key): "" if value is None else value for key, value in record.items()}
        if missing := [name for name in self.names if name not in cells]:
            raise ValueError(f"the template names {missing[0]!r}, which the line lacks")
        texts = {
            key: cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False) for key, cell in cells.items()
        }
        if not any(texts[name].strip() for name in self.names):
            raise ValueError(_EMPTY)
        return "".join(text + (texts[_folded(name)] if name else "") for text, name, _, _ in self._parts)


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def decoded(data: bytes, what: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of {what} is not {error.encoding}: save the file as UTF-8") from error


def read_prompt_lines(
    data: bytes, format: PromptFormat | None = "jsonl", *, template: str | None = None
) -> list[PromptLine]:
    """Blank lines are skipped. A bad line gives an entry with an error, so that it does not cost the others.

    A JSON line, or an item of a JSON array, is a string, a list of chat messages, or an object with "prompt" or
    "messages". CSV has a header with a `prompt` column. With None for `format`, the first line decides. A `template`
    such as "Translate: {text}" makes each prompt from the columns that it names. A plain line is the column `prompt`.
    """
    text = io.StringIO(decoded(data, "the prompts"), newline=None).read()
    form = None if template is None else _Template(template)
    needed = ["prompt"] if form is None else form.names
    if format is None:
        is_json = bool(_JSON_LINE.match(text))
        is_csv = _header(text.lstrip().partition("\n")[0], needed) is not None or not (is_json or needed == ["prompt"])
        format = "csv" if is_csv else "jsonl" if is_json else "lines"
    if format == "csv":
        return list(_read_csv(text, needed, form))
    if format == "lines":
        return [_entry(number, {"prompt": line.strip()}, form) for number, line in _lines(text)]
    if format != "jsonl":
        raise ValueError(f'format must be "jsonl", "csv" or "lines", not {format!r}')
    return [_read_line(number, record, form) for number, record in json_records(text)]


def _lines(text: str) -> list[tuple[int, str]]:
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def json_records(text: str) -> list[tuple[int, str]]:
    """The text of each record, in JSON Lines or in one JSON array, after the number of the line where it starts."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        # Some lines of an indented document are JSON by themselves, and would pass for records.
        if _INDENTED.match(text):
            raise ValueError(f"the file is indented like one JSON value, but is not one: {error}") from None
        return _lines(text)
    if not isinstance(whole, list) or _is_one_prompt(whole):
        return [(_lines(text)[0][0], text)]
    records, decoder, number, start, end = [], json.JSONDecoder(), 1, 0, text.index("[") + 1
    for _ in whole:
        last, start = start, next(_ITEM_START.finditer(text, end)).start()
        number, end = number + text.count("\n", last, start), decoder.raw_decode(text, start)[1]
        records.append((number, text[start:end]))
    return records


def _is_one_prompt(items: list[Any]) -> bool:
    """They are the messages of a chat, or token ids."""
    try:
        return listed_prompts(items)[1]
    except TypeError:
        return False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return value


def _read_line(number: int, line: str, template: _Template | None) -> PromptLine:
    try:
        value = json.loads(line, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        return PromptLine(number, error=f"the line is not JSON: {error.msg}: column {error.colno}")
    except (ValueError, RecursionError) as error:
        return PromptLine(number, error=f"the line cannot be read: {error}")
    record = value if isinstance(value, dict) else {"prompt": value}
    if template is None and (options := [key for key in _REQUEST_KEYS if record.get(key) is not None]):
        error_text = f"the key {min(options)!r} would have no effect: options are the same for all lines"
        return PromptLine(number, id=record.get("id"), error=error_text)
    return _entry(number, record, template)


def _entry(number: int, record: dict[str, Any], template: _Template | None) -> PromptLine:
    # In "Which files does {system} need?", that column is data and no system message.
    own = _OWN_KEYS if template is None else ("id",) if "system" in template.names else ("system", "id")
    columns = {key: value for key, value in record.items() if key not in own}
    given = {key: value for key, value in record.items() if key in own}
    try:
        given |= {} if template is None else {"prompt": template.filled(record)}
        return PromptLine(number, _prompt(given), record.get("id"), columns=columns)
    except (TypeError, ValueError) as error:
        return PromptLine(number, id=record.get("id"), error=str(error), columns=columns)


def _prompt(record: dict[str, Any]) -> Prompt:
    # A table that was saved as JSON has every key in every line, with null for an empty cell.
    values = [record[key] for key in ("prompt", "messages") if key in record]
    if not values or (len(values) > 1 and None not in values):
        raise ValueError('an object needs either "prompt" or "messages", or a template over its keys')
    given = next((value for value in values if value is not None), "")
    if isinstance(given, str) and not given.strip():
        raise ValueError(_EMPTY)
    if isinstance(given, int):  # In a list, it would pass for a token's id.
        raise TypeError(f"a prompt is a string or a list of messages, not {json.dumps(given)}: put it in quotes")
    prompt: Any = listed_prompts([given])[0][0]
    if (system := record.get("system")) is not None:
        if not isinstance(system, str) or not isinstance(prompt, str):
            raise ValueError('"system" is a string, and goes with a "prompt" that is one')
        return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    # A template would print "User" as it is, or drop the message, and say nothing.
    for role in [message["role"] for message in prompt if isinstance(message, dict)]:
        if not isinstance(role, str) or not re.fullmatch("[a-z_]+", role):
            raise ValueError(f'a role is a word in lower case, such as "user", not {role!r}')
    return prompt  # type: ignore[no-any-return]


def _header(line: str, needed: Iterable[str]) -> tuple[str, list[str]] | None:
    """The delimiter and the columns' names, if the line has all that are needed."""
    csv.field_size_limit(max(csv.field_size_limit(), len(line)))
    for delimiter in ",;\t|":
        names = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        if set(map(_folded, names)).issuperset(needed):
            while not names[-1]:
                names.pop()
            # pandas gives its index no name.
            names = [name or f"column {at}" for at, name in enumerate(names, 1)]
            return delimiter, [_folded(name) if _folded(name) in _OWN_KEYS else name for name in names]
    return None


def _read_csv(text: str, needed: list[str], template: _Template | None) -> Iterator[PromptLine]:
    # A spreadsheet may have a title above its header.
    lines = io.StringIO(text)
    found = next(((number, header) for number, line in enumerate(lines, 1) if (header := _header(line, needed))), None)
    if found is None:
        advice = "" if template else ", and no template names others"
        raise ValueError(f"the CSV has no header with a `{'` and a `'.join(needed)}` column{advice}")
    skipped, (delimiter, names) = found
    name, count = Counter(map(_folded, names)).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the CSV has {count} columns named {name!r}: rename one")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(names) - len(row))
            record = {
                name: cell or (None if name in ("system", "id") else "")
                for name, cell in zip(names, cells, strict=False)
            }
            # Files that were joined repeat their header.
            is_header = len(names) > 1 and list(map(_folded, cells[: len(names)])) == list(map(_folded, names))
            if any(cells[len(names) :]):
                error = f"a cell has no column: put a text that holds {delimiter!r} in double quotes"
                yield PromptLine(number, id=record.get("id"), error=error)
            elif any(cells) and not is_header:
                yield _entry(number, record, template)
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the quotes of the CSV row at line {number} do not pair up: {error}") from error
