"""Past calls and their results, from the forms that APIs give them to the one that a template reads."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from gen_client.tools.arguments import without_decimals
from gen_client.tools.custom import INPUT
from gen_client.tools.formats import SHORT_ID

Message = Mapping[str, Any]
THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
"""Where templates look for a past turn's reasoning."""
RESULT_TAGS = ("<tool_response>", "</tool_response>")
"""Around a result, where the template has no place for one."""


class TemplateQuirks(NamedTuple):
    string_arguments: bool = False
    content: Literal["kept", "absent", "null"] = "kept"
    """What a turn's content must be for it to write the turn's calls."""
    short_ids: bool = False
    """It refuses an id that is not a `SHORT_ID`."""
    named_ids: bool = False
    """It writes a call's id and not its name, so the id must hold the name."""


def _arguments(function: Mapping[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise ValueError(f"the arguments of a past call of {function['name']!r} are not JSON: {error}") from None
    if not isinstance(arguments, Mapping):
        raise ValueError(f"the arguments of a past call of {function['name']!r} are not an object")
    return dict(without_decimals(arguments))


def _as_function_call(call: Any) -> Any:
    """A custom tool is shown to the model as a function."""
    if not isinstance(call, Mapping) or not isinstance(custom := call.get("custom"), Mapping):
        return call
    return {"id": call.get("id"), "function": {"name": custom.get("name"), "arguments": {INPUT: custom.get(INPUT, "")}}}


def _id(given: str, name: str, index: int, quirks: TemplateQuirks) -> str:
    if quirks.named_ids:
        return f"functions.{name}:{index}"
    if quirks.short_ids and not re.fullmatch(SHORT_ID, given):
        return hashlib.sha256(given.encode()).hexdigest()[:9]
    return given


def with_calls_as(messages: Sequence[Message], quirks: TemplateQuirks) -> list[Message]:
    """Copies, in which every call has an id, and every result has its call's id and name.

    Adjacent results are put in their calls' order, which is all that matches them in a template that writes no ids.
    """
    copies: list[Message] = []
    waiting: dict[str, dict[str, str]] = {}
    called: dict[str, dict[str, str]] = {}
    places: dict[str, int] = {}
    ranks: list[int] = []
    count = 0
    for original in messages:
        # Templates ask whether a key is there, and not whether it is null.
        message = {key: value for key, value in original.items() if value is not None}
        message.setdefault("content", "")
        if legacy := message.pop("function_call", None):
            message["tool_calls"] = [legacy]
        if calls := message.pop("tool_calls", None):
            message |= {"content": message["content"] if quirks.content == "kept" else None, "tool_calls": []}
            waiting = {}
        # Some templates write the content beside a call as its reasoning, and refuse to have both.
        if (thought := message.get("reasoning_content") or message.get("reasoning")) and not (
            calls and message["content"]
        ):
            message = dict.fromkeys(THOUGHT_KEYS, thought) | message
        for call in map(_as_function_call, calls or ()):
            function = call.get("function", call) if isinstance(call, Mapping) else None
            if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
                raise ValueError(f'a past call must be like {{"function": {{"name": ...}}}}, not {call!r:.80}')
            given = call.get("id") or f"call{count:05}"
            waiting[given] = called[given] = {"name": name, "tool_call_id": (key := _id(given, name, count, quirks))}
            arguments: Any = _arguments(function)
            arguments = json.dumps(arguments, ensure_ascii=False) if quirks.string_arguments else arguments
            function = {"name": name, "arguments": arguments}
            message["tool_calls"].append({**call, "type": "function", "id": key, "function": function})
            places[key] = count
            count += 1
        if message["role"] in ("tool", "function"):
            if (given := message.get("tool_call_id")) and given not in called:
                raise ValueError(f"the tool_call_id {given!r} is that of no call in an earlier message's tool_calls")
            given = given or next(iter(waiting), "")
            answered = waiting.pop(given, called.get(given, {}))
            message |= {"role": "tool", "content": _result_text(message["content"]), **answered}
        copies.append(message)
        ranks.append(places.get(message.get("tool_call_id", ""), count))
    runs = itertools.groupby(zip(ranks, copies, strict=True), lambda pair: pair[1]["role"] == "tool")
    return [each for is_result, run in runs for _, each in (sorted(run, key=itemgetter(0)) if is_result else run)]


def _result_text(content: Any) -> Any:
    parts = content if isinstance(content, list) else []
    if parts and all(isinstance(part, Mapping) and part.get("type") in ("text", "image", "audio") for part in parts):
        return "".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts
    return content if isinstance(content, str) else json.dumps(without_decimals(content), ensure_ascii=False)


def joined(first: Any, second: Any, gap: str = "\n\n") -> Any:
    """Two contents, each a text or a list of parts."""
    if not (first and second):
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second
    parts = [[{"type": "text", "text": each}] if isinstance(each, str) else each for each in (first, gap, second)]
    return [part for listed in parts for part in listed]


def with_calls_as_text(
    messages: Sequence[Message], write: Callable[[list[Any]], str], keeps_results: bool
) -> list[Message]:
    """For a template that has no place for calls. Results come from the user in one turn, unless it keeps them.

    The messages are from `with_calls_as`.
    """
    copies: list[Message] = []
    follows_result = False
    for message in messages:
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            rest = {key: value for key, value in message.items() if key != "tool_calls"}
            message = rest | {"content": joined(content, write(calls), "\n")}
        elif role == "tool" and not keeps_results:
            content = joined(joined(RESULT_TAGS[0], content, "\n"), RESULT_TAGS[1], "\n")
            message = {"role": "user", "content": content}
        if follows_result and message["role"] == "user":
            message = {**message, "content": joined(copies.pop()["content"], content, "\n")}
        copies.append(message)
        follows_result = role == "tool" and not keeps_results
    return copies


def with_roles(messages: Sequence[Message], drops: Callable[[str], bool], names_developer: bool) -> list[Message]:
    """OpenAI's developer is the system of other models. A message that the template would drop is refused."""
    copies = [
        {**message, "role": "system"}
        if message["role"] == "developer" and (not names_developer or drops("developer"))
        else message
        for message in messages
    ]
    for role in {message["role"] for message in copies} - {"user", "assistant", "tool"}:
        if drops(role):
            raise ValueError(f"the chat template has no place for a {role!r} message")
    return copies


def with_instruction(messages: Sequence[Message], text: str, takes_system: bool) -> list[Message]:
    """In the system's turn, or else ahead of the first message."""
    first, *rest = messages
    if first["role"] in ("system", "developer"):
        return [{**first, "content": joined(first["content"], text)}, *rest]
    if takes_system:
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": joined(text, first["content"])}, *rest]
