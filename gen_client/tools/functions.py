"""Python functions and classes as tools: their definitions, and their arguments in their parameters' types."""

import functools
import inspect
import json
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from gen_client.guides.schema_text import schema_text
from gen_client.tools.arguments import without_decimals
from maskwire_proto.errors import GuideError


@dataclass(frozen=True)
class Signature:
    """It holds the types and not the function, so that a guide can be pickled wherever they can."""

    decimals: str
    """The `decimal_places` of the arguments."""
    parameters: tuple[tuple[str, Any, Any], ...] = field(default=(), hash=False)
    """Each name and type, and the default if that is a Pydantic `Field`. Empty for a class, which converts its own."""

    def __getstate__(self) -> dict[str, Any]:
        return {"decimals": self.decimals, "parameters": self.parameters}

    @functools.cached_property
    def _model(self) -> Any:
        return _model_of("arguments", self.parameters)

    def typed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises ValueError if a validator refuses them."""
        if not self.parameters:
            return arguments
        values = dict(self._model.model_validate_json(json.dumps(without_decimals(arguments)))).values()
        # A function whose default is a `Field` would be handed that object, and not the default inside it.
        pairs = zip(self.parameters, values, strict=True)
        return arguments | {key: value for (key, _, default), value in pairs if key in arguments or default is not None}


def name_of(tool: Any) -> str | None:
    name = getattr(tool, "__name__", None)
    return name_of(tool.func) if name is None and isinstance(tool, functools.partial) else name


def described(tool: Any) -> tuple[dict[str, Any], Signature]:
    """With the tool's `name`, `description` and `parameters`. What a `partial` has bound is hidden from the model."""
    from docstring_parser import parse
    from pydantic.fields import FieldInfo

    from gen_client.guides.pydantic.decimals import decimal_places

    if not isinstance(name := name_of(tool), str) or not name.isidentifier():
        raise GuideError(f"the tool {tool!r} has no name: define it with `def`")
    function, bound = tool, set[str]()
    while isinstance(function, functools.partial):
        bound.update(function.keywords)
        function = function.func
    docstring = parse(inspect.cleandoc(getattr(tool, "__dict__", {}).get("__doc__") or function.__doc__ or ""))
    parameters = [] if isinstance(tool, type) else _parameters_of(tool, function, bound, name)
    model = tool if isinstance(tool, type) else _model_of(name, parameters)
    try:
        schema = json.loads(schema_text(model)[0])
    except GuideError as error:
        raise type(error)(f"{error.reason} (in the tool {name!r})", error.pointer) from error
    for parameter in docstring.params:
        if parameter.description and isinstance(inner := schema.get("properties", {}).get(parameter.arg_name), dict):
            inner.setdefault("description", parameter.description)
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    kept = tuple((key, hint, default if isinstance(default, FieldInfo) else None) for key, hint, default in parameters)
    definition = {"name": name, "description": (docstring.description or "").strip(), "parameters": schema}
    return definition, Signature(decimal_places(model), kept)


def _parameters_of(tool: Any, function: Any, bound: set[str], name: str) -> list[tuple[str, Any, Any]]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise GuideError(f"an annotation of the tool {name!r} cannot be resolved: {error}") from None
    parameters = []
    for key, parameter in inspect.signature(tool).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise GuideError(f"the tool {name!r} has the parameter `{parameter}`, which a call cannot name")
        if key not in bound:
            default = ... if parameter.default is parameter.empty else parameter.default
            parameters.append((key, hints.get(key, Any), default))
    return parameters


def _model_of(name: str, parameters: Sequence[tuple[str, Any, Any]]) -> Any:
    from pydantic import ConfigDict, Field, create_model

    # A parameter may have a name that no field can, such as `schema` or `_id`.
    fields: dict[str, Any] = {
        f"field{index}": (Annotated[hint, Field(alias=key)], default)
        for index, (key, hint, default) in enumerate(parameters)
    }
    return create_model(name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)
