"""Decides whether the model reasons in its turn, and makes the prompt and the guide agree on that.

A prompt that asks for `<think>` under masks that forbid it gets an answer at chance. So the prompt is classified by
where it leaves the reasoning block, the caller's settings by whether they want reasoning, and a table gives the action.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from gen_client.guides.base import Guide, all_parts, changed_copy, rewritten
from gen_client.guides.kinds import AnyOf, Concat, Regex, Repeat, Tag, Tagged, Text
from gen_client.guides.markup import MARKER, closer_spellings
from gen_client.guides.reasoning import Reasoned, ReasoningBlock
from gen_client.prompts.reasoning import TurnMarkers, usual_markers
from gen_client.prompts.template import ChatTemplate
from gen_client.tools.guide import Tools, tools_in

_GAP = Regex(r"[ \n]{0,4}")


class Conventions(Protocol):
    """What is known of a template before its tool format, which is proved with the turns that are fitted here."""

    template: ChatTemplate

    @property
    def markers(self) -> TurnMarkers: ...


@dataclass(frozen=True)
class TurnRequest:
    """What the caller asks of one turn."""

    guide: Guide | None = None
    reasoning: bool | int | None = None
    prefix: str = ""
    continued: str = ""
    """The assistant's last message, if the model is to go on with it."""
    is_raw: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.reasoning, int | None) or (self.reasoning or 0) < 0:
            raise ValueError(f"reasoning must be True, False or a number of tokens, not {self.reasoning!r}")


class Turn(NamedTuple):
    prompt: str
    """As the model is to see it, without the prefix."""
    guide: Guide | None
    """The caller's own, or one that has a place for reasoning before it."""
    block: ReasoningBlock | None = None


class _Block(Enum):
    """Where the prompt and the prefix leave the reasoning block."""

    UNMARKED = auto()
    """Neither the template nor the guide has markers for one."""
    IN_GUIDE = auto()
    ABSENT = auto()
    """The model could open one."""
    SKIPPED = auto()
    """There is none, and the prefix begins the answer."""
    OPEN = auto()
    BEGUN = auto()
    """The prefix holds reasoning."""
    CLOSED = auto()


class _Wish(Enum):
    """Without the `reasoning` option, it is allowed where the turn starts with free text, and otherwise unwanted."""

    ASKED = auto()
    ALLOWED = auto()
    UNWANTED = auto()
    FORBIDDEN = auto()


class _Action(Enum):
    ANSWER = auto()
    REASON = auto()
    """The guide gets a place for reasoning."""
    FOLLOW_GUIDE = auto()
    CLOSE = auto()
    ADD_EMPTY = auto()
    """The prompt gets an empty block."""
    ADD_EMPTY_UNLESS_SWITCHED = auto()
    """A template with a switch has already said it in the way that its model knows."""
    FORBID_OPENING = auto()


_NO_MARKERS = (
    "the chat template has no markers for reasoning, so do not ask this model for any; "
    'in Python, a guide can have its own, as in Concat(Text(until="</think>"), ...)'
)
_TOO_LATE = "the prompt ends inside the assistant's answer, so it is too late for reasoning"
_IN_PREFIX = "the prefix holds reasoning, so it does not go with reasoning=False"
_OWN_PLACE = "the guide has its own {close!r}, so it takes no reasoning={reasoning}"
_LEFT_OPEN = "the raw prompt leaves {open!r} open, so the model would reason: close it"
_ANSWER, _REASON, _FOLLOW_GUIDE, _CLOSE, _ADD_EMPTY, _ADD_EMPTY_UNLESS_SWITCHED, _FORBID_OPENING = _Action
_Table = dict[_Block, tuple[_Action | str, ...]]
"""A column for each wish, in their order. A string is a refusal."""
_CHAT_ACTIONS: _Table = {
    _Block.UNMARKED: (_NO_MARKERS, _ANSWER, _ANSWER, _ANSWER),
    _Block.IN_GUIDE: (_FOLLOW_GUIDE, _FOLLOW_GUIDE, _FOLLOW_GUIDE, _OWN_PLACE),
    _Block.ABSENT: (_REASON, _REASON, _ADD_EMPTY_UNLESS_SWITCHED, _ADD_EMPTY),
    _Block.SKIPPED: (_TOO_LATE, _ANSWER, _ADD_EMPTY_UNLESS_SWITCHED, _ADD_EMPTY),
    _Block.OPEN: (_REASON, _REASON, _CLOSE, _CLOSE),
    _Block.BEGUN: (_REASON, _REASON, _REASON, _IN_PREFIX),
    _Block.CLOSED: (_TOO_LATE, _ANSWER, _ANSWER, _ANSWER),
}
_RAW_ACTIONS: _Table = _CHAT_ACTIONS | {
    # A raw prompt is never changed, so only the guide can keep a block shut, and only the model can close one.
    _Block.ABSENT: (_REASON, _REASON, _ANSWER, _FORBID_OPENING),
    _Block.SKIPPED: (_TOO_LATE, _ANSWER, _ANSWER, _FORBID_OPENING),
    _Block.OPEN: (_REASON, _REASON, _REASON, _LEFT_OPEN),
}


def thinking_switch(conventions: Conventions, request: TurnRequest) -> bool | None:
    """How to set the template's switch for reasoning, or None to leave it as it is."""
    if request.reasoning is not None:
        return bool(request.reasoning)
    markers = conventions.markers
    written = "".join([request.prefix, request.continued, *_fixed_texts(request.guide)])
    has_own_block = bool(markers.close) and (markers.open in written or markers.close in written)
    is_allowed = _wish(request, markers, conventions.template.is_told_to_think) is _Wish.ALLOWED
    return None if is_allowed or has_own_block else False


def fit_turn(conventions: Conventions, request: TurnRequest, prompt: str) -> Turn:
    """For a raw prompt, or a chat that was rendered under `thinking_switch`."""
    prefix, guide = request.prefix, request.guide
    had_prefix, prompt = bool(prefix) and prompt.endswith(prefix), prompt.removesuffix(prefix)
    markers = _markers(conventions, request, prompt)
    prompt = _with_room_for_reasoning(request, markers, prompt)
    is_open = _is_open(conventions, request, markers, prompt)
    block = _classified(request, markers, prompt, is_open, had_prefix)
    if block in (_Block.ABSENT, _Block.SKIPPED) and _starts_in_answer(conventions.template, request, markers, prompt):
        block = _Block.CLOSED
    is_told = conventions.template.is_told_to_think or _overrides_switch(conventions, request, markers, block)
    action = (_RAW_ACTIONS if request.is_raw else _CHAT_ACTIONS)[block][_wish(request, markers, is_told).value - 1]
    limit = None if isinstance(request.reasoning, bool) else request.reasoning
    if action is _FOLLOW_GUIDE and limit:
        action = _OWN_PLACE
    if isinstance(action, str):
        raise ValueError(action.format(open=markers.open, close=markers.close, reasoning=request.reasoning))

    if action is _FOLLOW_GUIDE:
        starts_inside = guide is not None and _starts_free(guide) and markers.close in _fixed_texts(guide)[0]
        return Turn(prompt, guide, ReasoningBlock(markers.open, markers.close, is_open or starts_inside, prefix))
    if action is _REASON:
        reasoning = ReasoningBlock(
            markers.open, markers.close, is_open, prefix, markers.answer_open, limit, markers.answer_close
        )
        return Turn(prompt, _after_reasoning(guide, markers, reasoning), reasoning)
    if action is _FORBID_OPENING:
        guide = _framed(_excluding(guide or Text(), markers.open), markers, "")
    elif action is _CLOSE:
        prompt = prompt.rstrip() + markers.empty_rest
    elif not markers.answer_open and (
        action is _ADD_EMPTY or (action is _ADD_EMPTY_UNLESS_SWITCHED and not conventions.template.has_switch)
    ):
        prompt += markers.open + markers.empty_rest
    return _answering(request, markers, prompt, guide)


def _wish(request: TurnRequest, markers: TurnMarkers, is_told_to_think: bool) -> _Wish:
    if request.reasoning is not None:
        return _Wish.ASKED if request.reasoning else _Wish.FORBIDDEN
    is_free = is_told_to_think or request.guide is None or _starts_free(request.guide)
    return _Wish.ALLOWED if is_free and not _begins_answer(request.prefix, markers) else _Wish.UNWANTED


def _begins_answer(prefix: str, markers: TurnMarkers) -> bool:
    return bool(prefix.strip()) and not (prefix.lstrip().startswith(markers.open) or markers.open.startswith(prefix))


def _overrides_switch(conventions: Conventions, request: TurnRequest, markers: TurnMarkers, block: _Block) -> bool:
    """The switch would have closed the block, had the chat not asked for reasoning, as `/think` does in SmolLM3's."""
    is_unclosed = block in (_Block.ABSENT, _Block.OPEN) and not (request.is_raw or request.continued)
    template = conventions.template
    return is_unclosed and not template.builds_tokens and _ends_closed(template.prompt_without_thinking, markers)


def _starts_in_answer(template: ChatTemplate, request: TurnRequest, markers: TurnMarkers, prompt: str) -> bool:
    """For a prompt with no open block: the template has opened the answer's section, or would have opened a block."""
    if markers.answer_open and prompt.endswith(markers.answer_open):
        return True
    opens_blocks = template.prompt_with_thinking.rstrip().endswith(markers.open)
    return opens_blocks and bool(markers.answer_close) and not request.is_raw


def _ends_closed(prompt: str, markers: TurnMarkers) -> bool:
    return prompt.rstrip().endswith(markers.close) and not markers.close_starts_turns


def _classified(request: TurnRequest, markers: TurnMarkers, prompt: str, is_open: bool, had_prefix: bool) -> _Block:
    if not markers.close:
        return _Block.UNMARKED
    if any(markers.open in text or markers.close in text for text in _fixed_texts(request.guide)):
        return _Block.IN_GUIDE
    prefix_opens = request.prefix.lstrip().startswith(markers.open)
    if is_open:
        return _Block.BEGUN if prefix_opens or had_prefix or markers.close in request.prefix else _Block.OPEN
    is_closed = bool(request.continued) or _ends_closed(prompt, markers)
    if prefix_opens and (had_prefix or not is_closed):
        return _Block.BEGUN
    if is_closed:
        return _Block.CLOSED
    return _Block.SKIPPED if _begins_answer(request.prefix, markers) else _Block.ABSENT


def _with_room_for_reasoning(request: TurnRequest, markers: TurnMarkers, prompt: str) -> str:
    """Reopens an empty block that the template wrote, and takes out an opening that the prefix has too."""
    if request.is_raw or request.continued or not markers.close:
        return prompt
    opening, close = re.escape(markers.open), re.escape(markers.close)
    if request.reasoning or markers.open in request.prefix or markers.close in request.prefix:
        prompt = re.sub(rf"({opening}\n?)\s*{close}\s*\Z", r"\1", prompt)
    return re.sub(rf"{opening}\s*\Z", "", prompt) if request.prefix.lstrip().startswith(markers.open) else prompt


def _is_open(conventions: Conventions, request: TurnRequest, markers: TurnMarkers, prompt: str) -> bool:
    if not markers.close:
        return False
    if request.continued:
        return all(text.rfind(markers.open) > text.rfind(markers.close) for text in (request.continued, prompt))
    return _ends_in_block(conventions, prompt, markers) if request.is_raw else prompt.rstrip().endswith(markers.open)


def _ends_in_block(conventions: Conventions, prompt: str, markers: TurnMarkers) -> bool:
    """For a raw prompt. A marker within a sentence, or in an earlier turn, is only spoken of."""
    template = conventions.template
    before, found, thought = prompt.rpartition(markers.open)
    header = template.header.partition(markers.open)[0].strip()
    if not found or markers.close in thought or template.before_eos(thought) != thought:
        return False
    if header and header in thought:
        return False
    starts_line = before.rstrip(" ")[-1:] in ("", "\n", ">", ":")
    return starts_line or not thought.strip() or (bool(header) and before.rstrip().endswith(header))


def _markers(conventions: Conventions, request: TurnRequest, prompt: str) -> TurnMarkers:
    """The template's, or else those that the prompt leaves open or the guide names."""
    if (markers := conventions.markers).close:
        return markers
    ending = (prompt if request.is_raw else "".join(prompt.rsplit(maxsplit=1)[-1:])) + request.prefix
    named, texts = usual_markers(ending), (ending, ending.removesuffix(request.prefix))
    if named is None or not any(_ends_in_block(conventions, text, named) for text in texts):
        named = usual_markers(fixed := " ".join(_fixed_texts(request.guide)))
        if named is None or named.close not in fixed:
            return markers
    return markers._replace(open=named.open, close=named.close, empty_rest=f"\n\n{named.close}\n\n")


def _answering(request: TurnRequest, markers: TurnMarkers, prompt: str, guide: Guide | None) -> Turn:
    """Where the template puts a marker before an answer, the prompt gets it, unless a call may come in its place."""
    opening, close = markers.answer_open, markers.answer_close
    is_inside = bool(request.continued) or prompt.endswith(opening)
    may_call = guide is not None and bool(tools_in(guide))
    if may_call:
        # A prefix that starts as no message does is the answer's text.
        start = request.prefix.lstrip()[:1]
        leads = [opening, *(tools.written_as.lead for tools in tools_in(guide or Text()))]
        opens = bool(start) and not any(lead.lstrip().startswith(start) for lead in leads)
    else:
        opens = guide is not None or request.reasoning is not None
    if opens and not (is_inside or request.is_raw):
        prompt, is_inside = prompt + opening, True
    block = ReasoningBlock("", "", False, request.prefix, "" if is_inside else opening, answer_close=close)
    if guide is None:
        return Turn(prompt, None, block if opening or close else None)
    if is_inside or opens:
        guide = rewritten(guide, _inside_answer)
        markers = markers._replace(answer_open="")
    if request.is_raw or not (markers.answer_open or close):
        return Turn(prompt, guide)
    return Turn(prompt, _framed(guide, markers, ""), block)


def _inside_answer(part: Guide) -> Guide | None:
    return part.in_format(part.written_as.inside_answer(), is_final=True) if isinstance(part, Tools) else None


def _after_reasoning(guide: Guide | None, markers: TurnMarkers, block: ReasoningBlock) -> Guide | None:
    if guide is None and not block.max_tokens:
        return None
    thought = _thought(markers, block.max_tokens)
    answer = guide or Text()
    if not block.is_open:
        thought = AnyOf(Concat(_GAP, block.open, thought), Concat(block.close, _GAP), "")
        answer = _excluding(answer, block.open)
    return _framed(answer, markers, thought)


def _thought(markers: TurnMarkers, max_tokens: int | None) -> Guide:
    """At its limit it closes with the template's own layout. After a bare marker a model goes on with its sentence."""
    if not max_tokens or markers.empty_rest == markers.close:
        return Concat(Text(until=markers.close, max_tokens=max_tokens), _GAP)
    # In an empty block, the first of two newlines belongs to the opening.
    ending = re.sub(r"\A\n+", "\n", markers.empty_rest)
    cut = Concat(Text(max_tokens=max_tokens, excluding=[markers.close]), ending, _GAP)
    return AnyOf(Concat(Text(until=markers.close, max_tokens=max_tokens - 1), _GAP), cut)


def _framed(answer: Guide, markers: TurnMarkers, thought: Guide | str) -> Guide:
    if isinstance(answer, Tools) and answer.written_as.is_framed:
        return Reasoned(thought, answer, "")
    opening, close = markers.answer_open, markers.answer_close
    lead = Concat(thought, AnyOf(opening, opening.lstrip(), "")) if opening else thought
    if first := MARKER.search(close):
        answer = _excluding(answer, first[0])
    return Reasoned(lead, answer, AnyOf(*closer_spellings(close)) if close else "")


def _starts_free(part: Guide | str) -> bool:
    if isinstance(part, Tools):
        return part.allowed.mode != "required"
    if isinstance(part, AnyOf):
        return any(map(_starts_free, part.parts))
    if isinstance(part, Concat | Repeat | Tag):
        return _starts_free(next((inner for inner in part.inner() if inner != ""), ""))
    return isinstance(part, Text | Tagged)


def _fixed_texts(guide: Guide | None) -> list[str]:
    """Its literals, and what ends its free texts."""
    parts = (
        () if guide is None else all_parts(rewritten(guide, lambda part: Text() if isinstance(part, Tools) else None))
    )
    return [part if isinstance(part, str) else part.until or "" for part in parts if isinstance(part, str | Text)]


def _excluding(guide: Guide, marker: str) -> Guide:
    def change(part: Guide) -> Guide | None:
        is_free = isinstance(part, Text | Tagged | Tools)
        return changed_copy(part, excluding=(*vars(part)["excluding"], marker)) if is_free else None

    return rewritten(guide, change)
