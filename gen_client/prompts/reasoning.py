"""The markers between which a model reasons, read from its chat template."""

import re
from typing import NamedTuple

from gen_client.guides.markup import MARKER, common_end, common_start
from gen_client.prompts.history import THOUGHT_KEYS, with_calls_as
from gen_client.prompts.template import ANSWER, ARGUMENTS, NAMES, ChatTemplate, calling

_THOUGHT = "zqthought"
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


def _rendered_markers(template: ChatTemplate) -> TurnMarkers | None:
    thought = dict.fromkeys(THOUGHT_KEYS, _THOUGHT)
    messages = [{"role": "assistant", "content": ANSWER, **thought}]
    if template.quirks is not None:
        messages += map(dict, with_calls_as([{**calling(ARGUMENTS), **thought}], template.quirks))
    turns = [template.turn(message, template.quirks).partition(_THOUGHT) for message in messages]
    if not (turns := [turn for turn in turns if turn[1]]):
        return None
    # What follows both before an answer and before a call closes the block. From one turn, its first marker does.
    afters = [re.split(f"{ANSWER}|{NAMES[0]}", after)[0] for _, _, after in turns]
    first = MARKER.search(afters[0])
    close = common_start(*afters) if len(afters) > 1 else afters[0][: first.end() if first else None]
    # The prompt may have opened the block, or an empty one.
    opening = turns[0][0].strip()
    before = "".join(template.after_question(each, template.quirks).rpartition(_THOUGHT)[0] for each in messages)
    if not opening and close.strip() not in template.header:
        opening = template.header.removeprefix(common_start(template.header, before)).strip()
    if not opening and (markers := list(MARKER.finditer(before))):
        opening = before[markers[-1].start() :].strip()
    if not (opening and close.strip()):
        return None
    return TurnMarkers(opening, close.strip(), close_starts_turns=close.strip() in before)


def turn_markers(template: ChatTemplate) -> TurnMarkers:
    markers = usual_markers(template.header) or _rendered_markers(template) or usual_markers(template.source)
    markers = markers or TurnMarkers()
    lead, answered, ending = template.plain_turn.partition(ANSWER)
    if not answered:
        lead = ""
    empty_rest = f"\n\n{markers.close}\n\n"
    if markers.close and markers.close in lead:
        before = template.after_question({"role": "assistant", "content": ANSWER}).partition(ANSWER)[0]
        empty_rest = before.rpartition(markers.open)[2] if markers.open in before else lead
        lead = lead.rpartition(markers.close)[2]
    ending = template.before_eos(ending)
    if template.quirks is not None:
        called = template.before_eos(template.turn_under(template.quirks, calling(ARGUMENTS)))
        ending = ending.removesuffix(common_end(ending, called))
    is_wrapped = bool(lead.strip())
    return markers._replace(
        empty_rest=empty_rest, answer_open=lead.lstrip(), answer_close=ending.strip() if is_wrapped else ""
    )
