"""Tools without `strict`. Their arguments are enforced too, but a schema that cannot be must not fail the request.

The front end writes one guide for all of a request's tools, so it finds out first which schemas compile.
"""

import asyncio
import json
import logging
import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from gen_client.client import MaskClient
from gen_client.guides.structural_tag import StructuralTag
from gen_client.integrations.serving.metrics import unenforced_tools
from gen_client.integrations.serving.settings import read_settings
from gen_client.tokens.vocabulary import byte_vocabulary
from maskwire_proto.caching import Cache, single_flight
from maskwire_proto.errors import GuideError, ignore_guide_warnings

ANY_OBJECT = {"type": "object"}
# OpenAI's meaning of a function without `parameters`. The servers would take any JSON value, such as an array.
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_CACHE_BYTES = 32 << 20
_log = logging.getLogger("maskwire")


def arguments_guide(schema: object) -> StructuralTag:
    """A tool's schema, as a server's tag holds it."""
    return StructuralTag({"format": {"type": "json_schema", "json_schema": schema}})


def _function_of(tool: Any) -> Any:
    """A chat's tool holds its function, and the Responses API's is one."""
    return getattr(tool, "function", tool)


def _is_loose(function: Any) -> bool:
    return hasattr(function, "parameters") and not getattr(function, "strict", True)


class ToolSchemas:
    def __init__(self) -> None:
        self._verdicts: Cache[str, tuple[bool, int]] = Cache(_CACHE_BYTES, lambda verdict: verdict[1])
        unenforced_tools()

    @cached_property
    def _client(self) -> MaskClient:
        ignore_guide_warnings()  # The API server may be another process than the engine.
        # Workers keep the compiler off the API server's loop. With two, a heavy schema holds up no other.
        options: dict[str, Any] = {"compile_workers": 2} | read_settings(os.environ, compile_workers=2).local_options
        return MaskClient(byte_vocabulary(), **options)

    def _compiles(self, function: Any) -> bool:
        def judge(text: str) -> tuple[bool, int]:
            try:
                single_flight(self, lambda: self._client).compile(arguments_guide(function.parameters))
            except GuideError as error:
                _log.warning("maskwire lets the tool %r take any object: %r", function.name, str(error))
                return False, len(text)
            return True, len(text)

        return self._verdicts.get_or_build(json.dumps(function.parameters), judge)[0]

    async def prepare(self, tools: Iterable[Any] | None) -> None:
        """Compile on a thread, so that `as_enforced` need not hold up the loop."""
        for function in filter(_is_loose, map(_function_of, tools or ())):
            if function.parameters is not None and self._verdicts.get(json.dumps(function.parameters)) is None:
                await asyncio.to_thread(self._compiles, function)

    def as_enforced(self, tools: Iterable[Any], *, makes_strict: bool) -> list[Any]:
        """The tools from which the server should write its guide. The prompt keeps the request's own."""
        return [self._as_enforced(tool, makes_strict) for tool in tools]

    def _as_enforced(self, tool: Any, makes_strict: bool) -> Any:
        function = _function_of(tool)
        is_loose, is_bare = _is_loose(function), getattr(function, "parameters", {}) is None
        if not (is_loose or is_bare):
            return tool
        changes: dict[str, Any] = {"strict": True} if makes_strict and is_loose else {}
        if is_bare:
            changes["parameters"] = dict(_NO_ARGUMENTS)
        elif not self._compiles(function):
            unenforced_tools().inc()
            changes["parameters"] = dict(ANY_OBJECT)
        changed = function.model_copy(update=changes)
        return changed if function is tool else tool.model_copy(update={"function": changed})
