"""Free text that ends at the first occurrence of a trigger.

The trigger is a literal of its own, so that a special token may spell it. The text before it is a lexeme that holds
no trigger, and does not end in a way that would make one start earlier.
"""

from collections.abc import Sequence

from mask_service import _automata as expressions
from mask_service.automata import ANYTHING, Automaton, Counted
from mask_service.automata.budget import spend
from mask_service.automata.counted import ANY_TEXT
from mask_service.compiler import pieces
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits


def _ending_with(texts: Sequence[str], limits: Limits) -> Automaton:
    ending = expressions.sequence([ANY_TEXT, expressions.embed(Automaton.from_words(texts))])
    return ending.compile(limits.max_automaton_states)


def holding_none(texts: Sequence[str], limits: Limits) -> Automaton:
    if not texts:
        return ANYTHING
    return _ending_with(texts, limits).concat(ANYTHING, limits.max_automaton_states).complement()


def before(trigger: str, free: Automaton, triggers: Sequence[str], limits: Limits) -> Automaton:
    # Each place at which the trigger could start inside another is compared, and may be copied.
    spend(sum(1 + len(other) * (1 + other.count(trigger[0], 1) / 8) for other in triggers) / 128)
    starts = [
        other[:cut]
        for other in triggers
        for cut in range(1, len(other))
        if other[cut] == trigger[0] and trigger.startswith(other[cut:])
    ]
    return free.subtract(_ending_with(starts, limits), limits.max_automaton_states) if starts else free


def closed_by(close: str, limits: Limits) -> Automaton:
    """The texts that end at the first `close` after them, whatever whitespace it starts with."""
    trigger = close.strip() or close
    return before(close, holding_none([trigger], limits), [trigger], limits)


def text(until: str | None, max_tokens: int | None, excluding: Sequence[str], limits: Limits) -> Piece:
    free = holding_none([*excluding, until] if until else excluding, limits)
    if until:
        free = before(until, free, [until], limits)
    body = pieces.EMPTY if max_tokens == 0 else pieces.language(Counted(free), max_tokens)
    return pieces.concat([body, pieces.literal(until or "")])


def tagged(tags: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits) -> Piece:
    """Each tag is its `open`, and what must follow that."""
    rests: dict[str, list[Piece]] = {}
    for opening, rest in tags:
        rests.setdefault(opening, []).append(rest)
    wholes = [(opening, pieces.concat([pieces.literal(opening), pieces.any_of(rests[opening])])) for opening in rests]
    free, by_lead = _leads(wholes, excluding, limits)
    gap = pieces.language(Counted(free))
    if list(by_lead) == [free]:
        # Only one lexeme is live in the free text.
        return pieces.concat([gap, pieces.repeat(pieces.concat([pieces.any_of(by_lead[free]), gap]), 0, None)])
    return _led_tags(by_lead, gap)


def tagged_for_reading(wholes: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits) -> Piece:
    """The same texts, from each `open` and its whole tag. A reading takes as many tags as it can, then little text."""
    free, by_lead = _leads(wholes, excluding, limits)
    return _led_tags(by_lead, marked(pieces.language(Counted(free)), None, is_lazy=True))


def _leads(
    wholes: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits
) -> tuple[Automaton, dict[Automaton, list[Piece]]]:
    """The free text, and the tags by the free text that may come before them."""
    opens = list(dict.fromkeys(opening for opening, _ in wholes))
    free = holding_none([*opens, *excluding], limits)
    leads = {opening: before(opening, free, opens, limits) for opening in opens}
    by_lead: dict[Automaton, list[Piece]] = {}
    for opening, whole in wholes:
        by_lead.setdefault(leads[opening], []).append(whole)
    return free, by_lead


def _led_tags(by_lead: dict[Automaton, list[Piece]], last_gap: Piece) -> Piece:
    led = [pieces.concat([pieces.language(Counted(lead)), pieces.any_of(group)]) for lead, group in by_lead.items()]
    return pieces.concat([pieces.repeat(pieces.any_of(led), 0, None), last_gap])
