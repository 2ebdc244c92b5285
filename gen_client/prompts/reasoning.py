"""The markers between which a model reasons, read from its chat template."""

import re
from typing import NamedTuple

from gen_client.guides.markup import MARKER, common_start
from gen_client.prompts.history import THOUGHT_KEYS, Message, with_calls_as
from gen_client.prompts.template import ANSWER, ARGUMENTS, IDS, NAMES, THOUGHT, ChatTemplate, calling

_WORD = "(?:think(?:ing)?|thought|reasoning)"
_USUAL_MARKER = re.compile(rf"</?(?:\w+:)?{_WORD}>|\[/?{_WORD.upper()}\]|◁/?{_WORD}▷")


class TurnMarkers(NamedTuple):
    open: str = ""
    close: str = ""
    """Both are empty if the template knows no reasoning."""
    empty_rest: str = ""
    """What follows `open` in a block with nothing in it, up to the answer."""
    answer_open: str = ""
    answer_close: str = ""
    """What stands around an answer that is text."""
    close_starts_turns: bool = False
    """`close` also stands before the reasoning, so a prompt that ends with it has closed nothing."""


def usual_markers(text: str) -> TurnMarkers | None:
    """Those of the first marker in the text that says by its name that it is one, as `</think>` does."""
    if (found := _USUAL_MARKER.search(text)) is None:
        return None
    opening = found[0].replace("/", "")
    return TurnMarkers(opening, f"{opening[0]}/{opening[1:]}")


def before_body(turn: str) -> str:
    """A probe turn up to its answer or its first call's name or id."""
    return re.split(f"{ANSWER}|{NAMES[0]}|{IDS[0]}", turn)[0]


def _probes(template: ChatTemplate, **fields: str) -> list[Message]:
    """An answer, and a call if the template writes any."""
    calls = [] if template.quirks is None else with_calls_as([{**calling(ARGUMENTS), **fields}], template.quirks)
    return [{"role": "assistant", "content": ANSWER, **fields}, *calls]


def _close(afters: list[str], leads: list[str]) -> str:
    """From what follows the reasoning in each turn, and what starts the same turn if it has no reasoning.

    What follows both before an answer and before a call closes the block. From one turn, its first marker does.
    """
    afters = [after.rstrip() for after in afters]
    owns = [after.removesuffix(lead.strip()) for after, lead in zip(afters, leads, strict=True)]
    first = MARKER.search(afters[0])
    if len(afters) > 1:
        return common_start(*(own if own.strip() else after for own, after in zip(owns, afters, strict=True)))
    return owns[0] if owns[0].strip() and owns != afters else afters[0][: first.end() if first else None]


def _rendered_markers(template: ChatTemplate) -> TurnMarkers | None:
    messages = _probes(template, **dict.fromkeys(THOUGHT_KEYS, THOUGHT))
    turns = [template.turn(message, template.quirks).partition(THOUGHT) for message in messages]
    plain = [template.turn(message, template.quirks) for message in _probes(template)]
    leads = [before_body(bare) for bare, turn in zip(plain, turns, strict=True) if turn[1]]
    if not (turns := [turn for turn in turns if turn[1]]):
        return None
    close = _close([before_body(after) for _, _, after in turns], leads).strip()
    # The prompt may have opened the block, or an empty one.
    opening = turns[0][0].strip()
    before = "".join(template.after_question(each, template.quirks).rpartition(THOUGHT)[0] for each in messages)
    if not opening and close not in template.header:
        opening = template.header.removeprefix(common_start(template.header, before)).strip()
    if not opening:
        # Where sections share their markers, the last one alone would open an answer too.
        endings = (before[marker.start() :].strip() for marker in reversed(list(MARKER.finditer(before))))
        opening = next((ending for ending in endings if ending not in close + leads[0]), "")
    if not (opening and close):
        return None
    return TurnMarkers(opening, close, close_starts_turns=close in before)


def _switched_off_rest(template: ChatTemplate, markers: TurnMarkers) -> str:
    """The rest of the empty block that the template's switch writes, if it writes one."""
    rest = template.prompt_without_thinking.rpartition(markers.open)[2]
    return rest if rest.strip() == markers.close else ""


def turn_markers(template: ChatTemplate) -> TurnMarkers:
    markers = usual_markers(template.header) or _rendered_markers(template) or usual_markers(template.source)
    if markers is None and template.has_switch:
        markers = _rendered_markers(template.with_thinking())
    markers = markers or TurnMarkers()
    lead, answered, ending = template.plain_turn.partition(ANSWER)
    if not answered:
        lead = ""
    empty_rest = f"\n\n{markers.close}\n\n"
    if markers.close and markers.close in lead:
        before = template.after_question({"role": "assistant", "content": ANSWER}).partition(ANSWER)[0]
        empty_rest = before.rpartition(markers.open)[2] if markers.open in before else lead
        lead = lead.rpartition(markers.close)[2]
    elif lead.strip() or len(MARKER.findall(markers.close)) > 1:
        empty_rest = markers.close
    elif markers.close and (rest := _switched_off_rest(template, markers)):
        empty_rest = rest
    opening, close = lead if lead.strip() else "", template.before_eos(ending)
    # Unless EOS ends every turn, a lone marker is the template's own end of turn, and one of the model's stop tokens.
    is_closed = bool(opening and close.strip()) or len(MARKER.findall(close)) > (not template.ends_turns_with_eos)
    return markers._replace(
        empty_rest=empty_rest.removesuffix(opening), answer_open=opening, answer_close=close if is_closed else ""
    )
