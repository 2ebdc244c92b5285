"""`maskwire check --requests`: which logged requests the plug-ins of vLLM and SGLang would answer with a 400."""

import functools
import io
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from gen_client.client import MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Choice, Regex
from gen_client.guides.structural_tag import StructuralTag
from gen_client.integrations.serving.settings import Settings, read_settings
from gen_client.integrations.serving.terms import FIT, Terms, admit, fit_in, refuse_stop_strings
from gen_client.integrations.serving.tools import arguments_guide
from gen_client.prompts.file import json_records
from gen_client.tokens.vocabulary import Tokenizer, byte_vocabulary
from maskwire_proto.errors import GuideError, GuideWarning

_Body = Mapping[str, Any]
_PROMPTS = ("messages", "prompt", "input", "input_ids", "text")
_ROOMS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens")
_COMPLETION_ROOM = 16  # The default of /v1/completions, in both servers.


def check_requests(log: str, tokenizer: Tokenizer | None) -> int:
    """Each record of the log is a request's body, or a line of OpenAI's batch format. The exit code is returned."""
    settings = read_settings(os.environ, compile_workers=1)
    options: dict[str, Any] = {"compile_workers": 1} | settings.local_options
    lines = json_records(io.StringIO(log, newline=None).read())
    refused = unread = 0
    with MaskClient(tokenizer or byte_vocabulary(), **options) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", GuideWarning)
        checker = _Checker(client, settings)
        for number, line in lines:
            try:
                for note in checker.check(_body_of(line)):
                    print(f"line {number}: note: {note}")
            except GuideError as error:
                advice = "; pass --tokenizer" if tokenizer is None and error.token_name else ""
                print(f"line {number}: 400: {error}{advice}")
                refused += 1
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                print(f"line {number}: not checked, as it is no request: {error}")
                unread += 1
    print(f"{refused} of {len(lines) - unread} requests would be refused.")
    return 1 if refused else 2 if unread or not lines else 0


def _body_of(line: str) -> _Body:
    entry = json.loads(line)
    body = entry.get("body", entry) if isinstance(entry, dict) else None
    if not isinstance(body, dict) or body.keys().isdisjoint(_PROMPTS):
        raise ValueError(f"expected an object with one of {', '.join(_PROMPTS)}, or with such a `body`")
    return {**body, **(body.get("extra_body") or {}), **(body.get("sampling_params") or {})}


def _guides(body: _Body, settings: Settings) -> Iterator[Guide[Any]]:
    text, structured = body.get("text"), body.get("structured_outputs") or {}
    whitespace = "" if structured.get("disable_any_whitespace") else structured.get("whitespace_pattern")
    as_json = functools.partial(settings.json, whitespace=whitespace)
    form: Any = body.get("response_format") or (text.get("format") if isinstance(text, dict) else None) or {}
    if form.get("type") == "json_schema":
        yield as_json(form.get("json_schema", form).get("schema", {}))
    elif form.get("type") == "structural_tag":
        yield StructuralTag(form)
    elif form.get("type") == "json_object" or structured.get("json_object"):
        yield as_json({"type": "object"})
    if structured == {"json_object": False}:
        raise GuideError("json_object must be true if it is set")
    if body.get("regex") == "":
        raise GuideError("regex is empty; leave it out for free text")
    kinds: dict[str, Any] = {"json": as_json, "json_schema": as_json, "regex": Regex, "choice": Choice}
    kinds |= {"grammar": Grammar, "ebnf": Grammar, "structural_tag": StructuralTag}
    for place in (body, structured):
        yield from (kind(place[name]) for name, kind in kinds.items() if place.get(name) is not None)


def _callable_functions(body: _Body) -> list[_Body]:
    """The servers compile only the tools that `tool_choice` leaves."""
    choice = body.get("tool_choice")
    name = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
    functions = [] if choice == "none" else [tool.get("function", tool) for tool in body.get("tools") or []]
    return [function for function in functions if name in (None, function.get("name"))]


class _Checker:
    def __init__(self, client: MaskClient, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._refusal = functools.lru_cache(1024)(self._refusal_of)  # A log repeats its guides.

    def _refusal_of(self, guide: Guide[Any], room: int | None) -> GuideError | None:
        try:
            admit(self._client.compile(guide), Terms(room=room))
        except GuideError as error:
            return error.with_traceback(None)
        return None

    def check(self, body: _Body) -> Iterator[str]:
        """Yield what is worth knowing of a request that is served, and raise the refusal of one that is not."""
        guides = list(_guides(body, self._settings))
        functions = _callable_functions(body)
        if not (guides or functions):
            return
        if body.get("use_beam_search") and (guides or body.get("tool_choice") not in (None, "auto")):
            raise GuideError("use_beam_search cannot go with structured outputs")
        room = None
        if fit_in(body).get(FIT, self._settings.fit):
            for name in ("stop", "stop_regex"):
                stops = body.get(name) or []
                refuse_stop_strings([stops] if isinstance(stops, str) else stops, self._client.vocabulary)
            default = _COMPLETION_ROOM if "prompt" in body and "max_tokens" not in body else None
            room = next(filter(None, map(body.get, _ROOMS)), default)
        if room is not None and functions and body.get("tool_choice") not in (None, "auto"):
            yield "whether the call fits max_tokens is not checked, as that depends on the model's format for calls"
            room = None
        if room is not None and self._client.tokenizer is None:
            room = None
            yield "pass --tokenizer to see whether the output fits max_tokens"
        for guide in guides:
            if error := self._refusal(guide, room):
                raise error.with_traceback(None)
        for function in functions:
            schema = function.get("parameters")
            if schema is not None and (error := self._refusal(arguments_guide(schema), None)):
                place = (error.pointer or "").removeprefix("/format/json_schema")
                cause = f"the tool {function.get('name')!r}, at #{place}: {error.reason}"
                if function.get("strict"):
                    raise GuideError(cause)
                yield f"{cause}; it would take any object"
