"""What a request asks beside its guide, and whether that can be had.

With `maskwire_fit`, 100 tokens of room and `</think>` as one token, the answer's reserve is 25. If the model still
reasons after 74 tokens, `</think>` is forced. If it stops after 10, the answer gets the other 90.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gen_client.client import CompiledGuide, MaskClient
from gen_client.integrations.serving.metrics import OptionError
from gen_client.matcher import Matcher, mask_words
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import GuideError

FIELD_PREFIX = "maskwire_"
FIT = "maskwire_fit"
# Of the room. The reserve is the first of these that the answer fits.
_RESERVED_SHARES = (1 / 4, 1 / 2, 3 / 4)
_PROMPT_TAIL = 64


class Terms(NamedTuple):
    stop_token_ids: tuple[int, ...] = ()
    room: int | None = None
    """With `maskwire_fit`, how many tokens it may generate."""
    reasoning_end_length: int | None = None
    """If it may reason first, the tokens that it takes to end that."""
    min_tokens: int = 0
    """If the masks must keep it from stopping sooner, since the server would leave it no token at the guide's end."""
    opener: tuple[int, ...] = ()
    """If the prompt has opened no reasoning block, the tokens that do. Any other start is the answer's."""


def wants_fit(extra_arguments: Mapping[str, Any] | None, default: bool = False) -> bool:
    for name in extra_arguments or ():
        if name != FIT and str(name).startswith(FIELD_PREFIX):
            raise OptionError(f"{name!r:.60} is not a field of maskwire's, whose only one is {FIT}")
    value = (extra_arguments or {}).get(FIT, default)
    if value not in (0, 1):
        raise OptionError(f"{FIT} must be true or false, or 1 or 0, not {value!r}")
    return bool(value)


def fit_in(body: Mapping[str, Any]) -> dict[str, bool]:
    """As extra arguments, what a request's body says of FIT: at its top, or where either server takes them."""
    places = (body, body.get("vllm_xargs"), body.get("custom_params"))
    said = [(FIT in place, wants_fit(place)) for place in places if isinstance(place, Mapping)]
    values = {value for is_given, value in said if is_given}
    if len(values) > 1:
        raise OptionError(f"{FIT} is given as both true and false")
    return {FIT: values.pop()} if values else {}


def refuse_stop_strings(stops: Iterable[str], vocabulary: Vocabulary) -> None:
    """For a request with FIT. The text of an EOS token, which chat templates add, ends the output anyway."""
    for stop in stops:
        if not any(stop == vocabulary.tokens[token].decode(errors="replace") for token in vocabulary.eos_ids):
            raise OptionError(
                f"the stop string {stop!r:.60} could cut the output, which {FIT} is to complete: "
                f"leave it out, or set {FIT} to false"
            )


def refuse_stops_in_reasoning(stop_token_ids: Iterable[int], end_ids: Iterable[int]) -> None:
    if both := set(stop_token_ids).intersection(end_ids):
        raise OptionError(f"stop_token_ids holds {min(both)}, which ends the reasoning, so the answer would never come")


def missing_opener(
    vocabulary: Vocabulary, prompt: Sequence[int], opener: Sequence[int], end: Sequence[int]
) -> tuple[int, ...]:
    """The opener, unless the prompt ends inside a reasoning block. Texts are compared, as tokens may merge."""

    def text_of(tokens: Sequence[int]) -> bytes:
        texts, count = vocabulary.tokens, len(vocabulary.tokens)
        return b"".join([texts[token] for token in tokens if 0 <= token < count])  # An image's ids lie outside.

    opens, ends = text_of(opener), text_of(end)
    if not (opens and ends):
        return ()
    # No block outlasts its turn, so a message that mentions the opener opens none.
    closers = [ends, *filter(None, (text_of([token]) for token in vocabulary.eos_ids))]
    text = text_of(prompt[-_PROMPT_TAIL:])
    if not any(marker in text for marker in (opens, *closers)):
        text = text_of(prompt)
    return () if text.rfind(opens) > max(map(text.rfind, closers)) else tuple(opener)


def tokens_of_marker(client: MaskClient, tokenizer: Any, marker: str | None) -> Sequence[int]:
    """None of them if they do not spell it, as when a parser frames reasoning by ids."""
    tokens = tokenizer.encode(marker, add_special_tokens=False) if marker else []
    texts = client.vocabulary.tokens
    is_spelled = all(token < len(texts) for token in tokens) and b"".join(map(texts.__getitem__, tokens)).strip()
    return tokens if marker and is_spelled == marker.strip().encode() else ()


def admit(compiled: CompiledGuide[Any], terms: Terms) -> tuple[Matcher, int | None]:
    """The request's matcher, with its first mask known, and its budget. It may be slow, and raises GuideError."""

    def start(budget: int | None) -> tuple[Matcher, int | None]:
        matcher = compiled.matcher(max_tokens=budget, stop_token_ids=terms.stop_token_ids)
        matcher.fill_mask(np.empty(mask_words(len(compiled.client.vocabulary.tokens)), np.int32))
        return matcher, budget

    if terms.room is None or terms.reasoning_end_length is None:
        return start(terms.room)
    markers = len(terms.opener) + terms.reasoning_end_length
    room = terms.room - markers
    for share in _RESERVED_SHARES:
        with contextlib.suppress(GuideError):
            return start(int(room * share))
    try:
        admitted = start(max(room, 1))
    except GuideError as error:
        if error.tokens_needed is None:
            raise
        needed = error.tokens_needed
    else:
        if room >= 1:
            return admitted
        needed = 1
    needed += markers
    raise GuideError(
        f"max_tokens is {terms.room}, but the shortest known output takes {needed} tokens or more, "
        "EOS and the end of reasoning included",
        tokens_needed=needed,
    )
