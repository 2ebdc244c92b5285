"""What a plug-in does as its server starts. Whatever raises here stops the server."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gen_client.client import MaskClient
from gen_client.guides.kinds import Json
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary, vocabulary_of
from maskwire_proto.errors import AccessDenied, ignore_guide_warnings

_log = logging.getLogger("maskwire")


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put the decorated function in an attribute's place. It gets the stock one as its first argument."""
    stock = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, functools.wraps(stock)(lambda *given, **named: wrapper(stock, *given, **named)))

    return replace


@contextlib.contextmanager
def relying_on(package: str) -> Iterator[None]:
    """Around what the masks depend on. A plug-in reads private parts of its server, which any release may change."""
    try:
        yield
    except (ImportError, AttributeError, TypeError, AssertionError) as error:
        version = importlib.metadata.version(package)
        raise RuntimeError(f"maskwire cannot serve {package} {version}, which has changed: {error}") from error


@contextlib.contextmanager
def convenience(what: str) -> Iterator[None]:
    """Around a patch without which the masks are still right."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        _log.warning("maskwire goes on without %s, since the server has changed: %s", what, error)


def require(holds: bool, change: str) -> None:
    if not holds:
        raise AssertionError(change)


def announce(package: str, tested: Sequence[str], client: MaskClient) -> None:
    """Once the start-up check has passed."""
    if (version := importlib.metadata.version(package)).partition("+")[0] not in tested:
        _log.warning("maskwire was not tested with %s %s, but its start-up check has passed", package, version)
    _log.info("maskwire serves structured outputs: %r", client)


def probe_tokens(vocabulary: Vocabulary) -> list[int]:
    """Those of a, b and c, and EOS. Every back end agrees on where a regex of those letters allows them."""
    ordinary = {token: at for at, token in enumerate(vocabulary.tokens) if len(token) == 1 and vocabulary.is_text(at)}
    return [ordinary[b"a"], ordinary[b"b"], ordinary[b"c"], vocabulary.eos_ids[0]]


def start_client(
    tokenizer: Tokenizer,
    model_eos_ids: int | Iterable[int] | None,
    logit_count: int,
    options: Mapping[str, Any],
    model: str | None = None,
) -> MaskClient:
    """Its EOS ids are the tokenizer's and the model's, and its masks fit a row of logits."""
    ignore_guide_warnings()
    eos_ids = [model_eos_ids] if isinstance(model_eos_ids, int) else sorted(model_eos_ids or ())
    eos_ids = eos_ids if tokenizer.eos_token_id is None else [tokenizer.eos_token_id, *eos_ids]
    vocabulary = vocabulary_of(tokenizer, eos_ids)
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
    client._transport.prepare_fallback()
    # A service that is down may come back, but one that refuses the token will refuse it for good.
    if isinstance(cause := client._transport.status().fallback_cause, AccessDenied):
        client.close()
        raise AccessDenied(f"{cause}; check MASKWIRE_TOKEN")
    return client
