"""Proves a derived tool format on whole turns, before any model writes under it.

The template renders an answer, a call, two calls and text before a call, each with and without reasoning. The guide
that `generate` would use must take each to its end, and read back just what went in. A wrong call must not pass.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from gen_client.prompts.derivation import refusal
from gen_client.prompts.history import THOUGHT_KEYS, Message
from gen_client.prompts.reasoning import before_body
from gen_client.prompts.template import ANSWER, KEYS, NAMES, THOUGHT, VALUES, calling
from gen_client.prompts.turn import Conventions, Turn, TurnRequest, fit_turn
from gen_client.results.content import content_of
from gen_client.results.parts import PartReader
from gen_client.results.values import ValueParser
from gen_client.tokens.text import TokenText
from gen_client.tools.formats import ToolFormat
from gen_client.tools.guide import Tools

_ROW = {"type": "object", "properties": {"zqitem": {"type": "string"}}}
_PROPERTIES = {KEYS[0]: {"type": "string"}, KEYS[1]: {"type": "integer"}, "zqrows": {"type": "array", "items": _ROW}}
_TOOLS = [{"name": name, "parameters": {"properties": _PROPERTIES}} for name in NAMES]
_FIRST, _SECOND = {KEYS[0]: VALUES[0], KEYS[1]: 7351}, {"zqrows": [{"zqitem": VALUES[1]}]}
_WRONG = {KEYS[1]: VALUES[0]}

_Reading = tuple[str | None, str, list[tuple[str, Any]]]
"""The reasoning, the content, and each call's name and arguments."""


def prove(conventions: Conventions, form: ToolFormat) -> None:
    """Raises GuideError at the first turn that fails."""
    turn = fit_turn(conventions, TurnRequest(Tools(_TOOLS, format=form)), conventions.template.prompt)
    answer: Message = {"role": "assistant", "content": ANSWER}
    messages = [answer, calling(_FIRST), {**calling(_FIRST), "content": ANSWER}]
    messages += [calling(_FIRST, _SECOND) if form.separator is not None else calling(_SECOND)]
    thoughts = [{}, dict.fromkeys(THOUGHT_KEYS, THOUGHT)]
    for message, thought in itertools.product(messages, thoughts):
        texts = list(_written(conventions, turn, {**message, **thought}))
        readings = [_read(turn, text) for text in texts]
        calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", ())]
        text = texts[0]
        expected = [(THOUGHT if THOUGHT in text else None, ANSWER if ANSWER in text else "", calls)]
        if THOUGHT in text and not (turn.block and turn.block.close):
            # Reasoning without markers passes for content. Were it masked, the model would be pushed into a call.
            expected += [reading for reading in readings if reading and reading[2] == calls]
        if calls and message["content"]:
            # A template may write text beside a call as reasoning, or have no place for it that a model could use.
            expected.append((ANSWER, "", calls))
            if not any(readings) or NAMES[0] not in text:
                continue
        if text and not any(reading in expected for reading in readings):
            outcome = "would be masked" if readings[0] is None else f"would be read as {readings[0]!r}"
            raise refusal(f"its turn {text!r} {outcome}")
    for thought in thoughts:
        for text in _written(conventions, turn, {**calling(_WRONG), **thought}):
            if text and _read(turn, text) is not None:
                raise refusal(f"its turn {text!r} would pass with a word in the place of an integer")


def _written(conventions: Conventions, turn: Turn, message: Message) -> Iterator[str]:
    """What the model writes after the prompt, up to EOS. If the template writes no EOS, each place where it may be."""
    template, markers = conventions.template, conventions.markers
    assert template.quirks is not None
    whole = template.turn_under(template.quirks, message)
    text = template.before_eos(whole)
    ends_with_eos, lead = text != whole, before_body(text)
    # A past turn need not show the block as the prompt leaves it.
    if turn.block is None or not turn.block.close:
        text = text.partition(markers.close)[2] if markers.close and markers.close in lead else text
    elif turn.block.is_open and markers.open in lead:
        text = text.partition(markers.open)[2]
    elif turn.block.is_open and text and markers.close not in lead:
        text = markers.close + text
    yield text
    if not ends_with_eos:
        yield text.removesuffix(template.plain_turn.partition(ANSWER)[2]).rstrip()


def _read(turn: Turn, text: str) -> _Reading | None:
    assert turn.guide is not None
    match = PartReader(turn.guide, text).read(TokenText.empty(), 0, is_cut=False)
    if match is None:
        return None
    calls = [(call.name, call.arguments) for call in ValueParser(text).tool_calls(match)]
    return (turn.block and turn.block.thought(text)) or None, content_of(text, turn.block, match).strip(), calls
