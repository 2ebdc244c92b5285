"""What a plug-in does as its server starts. Whatever is wrong here raises, and so stops the server."""

import dataclasses
import importlib.metadata
import os
import typing
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from gen_client.client import MaskClient
from gen_client.embedded import LIMIT_TYPES
from gen_client.guides.kinds import Json
from gen_client.remote.options import ConnectionOptions
from gen_client.tokens.vocabulary import Tokenizer, vocabulary_of

COMPILE_WORKERS = 4
_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_CONNECTION_TYPES = {field.name: field.type for field in dataclasses.fields(ConnectionOptions)}


def require_version(package: str, known: Iterable[str]) -> None:
    """`known` holds series, such as "0.36". A plug-in reads private parts of its server, which any other may change."""
    version = importlib.metadata.version(package)
    if ".".join(version.split(".")[:2]) not in known:
        raise RuntimeError(f"maskwire works with {package} {' or '.join(known)}, and this is {version}")


def client_options(environ: Mapping[str, str]) -> dict[str, Any]:
    """MASKWIRE is `embedded` or the service's target, and MASKWIRE_NAME is MaskClient's option `name`."""
    _refuse_misspellings(environ)
    options: dict[str, Any] = {"compile_workers": COMPILE_WORKERS}
    target = environ.get("MASKWIRE", "").strip()
    types: Mapping[str, Any] = LIMIT_TYPES | {"compile_workers": int}
    if target not in ("", "embedded"):
        options |= {"target": target, "fallback": "embedded"}
        types = _CONNECTION_TYPES
        for name in LIMIT_TYPES.keys() - types.keys():
            if environ.get(_variable(name)):
                raise ValueError(f"{_variable(name)} is for MASKWIRE=embedded: set this limit on the service")
    for name, annotation in types.items():
        if text := environ.get(_variable(name), "").strip():
            options[name] = _parsed(name, text, typing.get_args(annotation) or (annotation,))
    return options


def _refuse_misspellings(environ: Mapping[str, str]) -> None:
    """Not every unknown name is one: Kubernetes sets MASKWIRE_PORT and others for a Service of that name."""
    known = [*LIMIT_TYPES, *_CONNECTION_TYPES]
    for variable in environ:
        name = variable.removeprefix("MASKWIRE_").lower()
        if (
            variable.startswith("MASKWIRE_")
            and name not in known
            and (likely := get_close_matches(name, known, 1, 0.8))
        ):
            raise ValueError(f"{variable} is no setting; did you mean {_variable(likely[0])}?")


def _variable(name: str) -> str:
    return f"MASKWIRE_{name.upper()}"


def _parsed(name: str, text: str, types: tuple[Any, ...]) -> object:
    if name == "fallback" and text == "none":
        return None
    try:
        if bool in types:
            return _FLAGS[text.lower()]
        return next((number(text) for number in (int, float) if number in types), text)
    except (KeyError, ValueError):
        expected = "true or false" if bool in types else "a whole number" if int in types else "a number"
        raise ValueError(f"{_variable(name)} must be {expected}, not {text!r}") from None


def start_client(
    tokenizer: Tokenizer,
    model_eos_ids: int | Iterable[int] | None,
    logit_count: int,
    options: Mapping[str, Any] | None = None,
    model: str | None = None,
) -> MaskClient:
    """Its EOS ids are the tokenizer's and the model's, and its masks fit a row of logits."""
    eos_ids = [model_eos_ids] if isinstance(model_eos_ids, int) else sorted(model_eos_ids or ())
    eos_ids = eos_ids if tokenizer.eos_token_id is None else [tokenizer.eos_token_id, *eos_ids]
    vocabulary = vocabulary_of(tokenizer, eos_ids)
    options = client_options(os.environ) if options is None else options
    if model and options.get("target"):
        options = {"model": model, **options}
    if len(vocabulary.tokens) <= logit_count:
        client = MaskClient(tokenizer, eos_token_ids=eos_ids, **options)
    else:  # As Gemma 3's tokenizer, which has a token that the model cannot write.
        special_ids = frozenset(token for token in vocabulary.special_ids if token < logit_count)
        written = dataclasses.replace(vocabulary, tokens=vocabulary.tokens[:logit_count], special_ids=special_ids)
        client = MaskClient(written, **options)
    # This connects, sends the vocabulary and builds the index of a string, so that no request pays for them.
    client.compile(Json({"type": "string"})).matcher(prefix='"').allowed_tokens()
    return client
