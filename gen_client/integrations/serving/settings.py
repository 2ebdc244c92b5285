"""The variables that set a plug-in up. One that cannot take effect raises, and so stops the server."""

import dataclasses
import re
import typing
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from gen_client.embedded import LIMIT_TYPES
from gen_client.guides.kinds import Json, KeyOrder
from gen_client.remote.options import ConnectionOptions

METRICS_DIR = "MASKWIRE_METRICS_DIR"
"""vLLM's API server sets it for its engines."""
# `maskwire serve` reads the key, and may share an environment with a server.
_OF_OTHERS = (METRICS_DIR, "MASKWIRE_API_KEY")
_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_CONNECTION_TYPES = {field.name: field.type for field in dataclasses.fields(ConnectionOptions)}
_DEFAULT_TYPES = {"fit": bool, "order": KeyOrder, "extra_keys": bool}
# Kubernetes sets these in every pod, for each Service whose name starts with `maskwire`.
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$")
_SERVICE_URL = ("tcp://", "udp://", "sctp://")


@dataclasses.dataclass(frozen=True)
class Settings:
    client_options: Mapping[str, Any]
    fit: bool = False
    order: KeyOrder = "required"
    extra_keys: bool = False

    def json(self, schema: object, whitespace: str | None = None) -> Json[Any]:
        return Json(schema, whitespace=whitespace, order=self.order, extra_keys=self.extra_keys)

    @property
    def meets_outages(self) -> bool:
        """There is a service, and no fallback."""
        return "target" in self.client_options and self.client_options["fallback"] is None

    @property
    def local_options(self) -> dict[str, Any]:
        """For an embedded client that only checks guides. A service's limits are not known here."""
        return {} if "target" in self.client_options else dict(self.client_options)


def read_settings(environ: Mapping[str, str], compile_workers: int = 4) -> Settings:
    """MASKWIRE is `embedded` or the service's target, and MASKWIRE_NAME is the setting or client's option `name`."""
    _refuse_unknown(environ)
    options: dict[str, Any] = {"compile_workers": compile_workers}
    target = environ.get("MASKWIRE", "").strip()
    embedded_types = LIMIT_TYPES | {"compile_workers": int}
    if target.lower() in ("", "embedded", "off"):
        return Settings(options | _values(environ, embedded_types), **_values(environ, _DEFAULT_TYPES))
    if ":" not in target:
        raise ValueError(f"MASKWIRE must be embedded, off or the service's HOST:PORT, not {target!r}")
    for name in LIMIT_TYPES.keys() - _CONNECTION_TYPES.keys():
        if environ.get(_variable(name)):
            raise ValueError(f"{_variable(name)} is for MASKWIRE=embedded: set this limit on the service")
    options |= {"target": target, "fallback": "embedded"} | _values(environ, _CONNECTION_TYPES)
    return Settings(options, **_values(environ, _DEFAULT_TYPES))


def _refuse_unknown(environ: Mapping[str, str]) -> None:
    known = [*map(_variable, [*_DEFAULT_TYPES, *LIMIT_TYPES, *_CONNECTION_TYPES]), *_OF_OTHERS]
    for variable, value in environ.items():
        is_link = _SERVICE_LINK.search(variable) or (variable.endswith("_PORT") and value.startswith(_SERVICE_URL))
        if variable.startswith("MASKWIRE_") and variable not in known and not is_link:
            likely = get_close_matches(variable, known, 1, 0.85)
            raise ValueError(f"{variable} is no setting" + (f"; did you mean {likely[0]}?" if likely else ""))


def _variable(name: str) -> str:
    return f"MASKWIRE_{name.upper()}"


def _values(environ: Mapping[str, str], types: Mapping[str, Any]) -> dict[str, Any]:
    texts = {name: environ.get(_variable(name), "").strip() for name in types}
    return {name: _parsed(name, text, types[name]) for name, text in texts.items() if text}


def _parsed(name: str, text: str, annotation: Any) -> object:
    types = typing.get_args(annotation) or (annotation,)
    if name == "fallback" and text == "none":
        return None
    if typing.get_origin(annotation) is typing.Literal and text not in types:
        raise ValueError(f"{_variable(name)} must be one of {', '.join(types)}, not {text!r}")
    try:
        if bool in types:
            return _FLAGS[text.lower()]
        return next((number(text) for number in (int, float) if number in types), text)
    except (KeyError, ValueError):
        expected = "true or false" if bool in types else "a whole number" if int in types else "a number"
        raise ValueError(f"{_variable(name)} must be {expected}, not {text!r}") from None
