"""Free text that ends at the first occurrence of a trigger.

The trigger is a literal of its own, so that a special token may spell it. The text before it is a lexeme that holds
no trigger, and does not end in a way that would make one start earlier.
"""

import bisect
from collections.abc import Callable, Sequence

from mask_service import _automata as expressions
from mask_service.automata import ANYTHING, Automaton, Counted
from mask_service.automata.budget import spend
from mask_service.automata.counted import ANY_TEXT, memory_of
from mask_service.automata.memo import memoised
from mask_service.compiler import pieces, program
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits


def _ending_with(texts: Sequence[str], limits: Limits) -> Automaton:
    ending = expressions.sequence([ANY_TEXT, expressions.embed(Automaton.from_words(texts))])
    return ending.compile(limits.max_automaton_states)


def holding_none(texts: Sequence[str], limits: Limits) -> Automaton:
    return _holding_none(tuple(sorted(set(texts))), limits).automaton if texts else ANYTHING


@memoised(memory_of)
def _holding_none(texts: tuple[str, ...], limits: Limits) -> Counted:
    return Counted(_ending_with(texts, limits).concat(ANYTHING, limits.max_automaton_states).complement())


def before(leaders: Sequence[str], free: Automaton, triggers: Sequence[str], limits: Limits) -> dict[str, Automaton]:
    """For each leader, the free text that does not end in the start of a trigger that the leader would finish."""
    ordered, firsts = sorted(leaders), {leader[0] for leader in leaders}
    starts: dict[str, list[str]] = {leader: [] for leader in leaders}
    for other in triggers:
        # Each place at which a leader could start inside the trigger is compared, and may be copied.
        cuts = [cut for cut in range(1, len(other)) if other[cut] in firsts]
        spend((1 + len(other) * (1 + len(cuts) / 8)) / 128)
        for cut in cuts:
            at = bisect.bisect_left(ordered, rest := other[cut:])
            while at < len(ordered) and ordered[at].startswith(rest):
                spend((8 + cut) / 128)
                starts[ordered[at]].append(other[:cut])
                at += 1
    return {
        leader: free.subtract(_ending_with(texts, limits), limits.max_automaton_states) if texts else free
        for leader, texts in starts.items()
    }


def closed_by(close: str, limits: Limits) -> Automaton:
    """The texts that end at the first `close` after them, whatever whitespace it starts with."""
    trigger = close.strip() or close
    return before([close], holding_none([trigger], limits), [trigger], limits)[close]


def text(
    until: str | None, max_tokens: int | None, excluding: Sequence[str], limits: Limits, max_chars: int | None = None
) -> Piece:
    free = holding_none([*excluding, until] if until else excluding, limits)
    if until:
        free = before([until], free, [until], limits)[until]
    if max_tokens is not None and max_chars is not None:
        # The engine counts tokens or characters, and not both.
        free, max_chars = free.with_lengths(0, max_chars, limits.max_automaton_states), None
    body = pieces.EMPTY if max_tokens == 0 else pieces.language(Counted(free, 0, max_chars), max_tokens)
    return pieces.concat([body, pieces.literal(until or "")])


def tagged(tags: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits) -> Piece:
    """Each tag is its `open`, and what must follow that."""
    rests: dict[str, list[Piece]] = {}
    for opening, rest in tags:
        rests.setdefault(opening, []).append(rest)
    wholes = [(opening, pieces.concat([pieces.literal(opening), pieces.any_of(rests[opening])])) for opening in rests]
    return _led(*_leads(wholes, excluding, limits), True, _plain)


def triggered(
    wholes: Sequence[tuple[str, Piece]], excluding: Sequence[str], loops: bool, takes_special: bool, limits: Limits
) -> Piece:
    """Free text in which each trigger starts its piece. Unless it `loops`, the first such piece is the end.

    Unlike in `tagged`, an excluded text may not run from the free text into a trigger, and the free text may take
    special tokens.
    """
    return _led(
        *_leads(wholes, excluding, limits, straddling=excluding),
        loops,
        _with_special_tokens if takes_special else _plain,
    )


def _plain(text: Automaton) -> Piece:
    return pieces.language(Counted(text))


def _with_special_tokens(text: Automaton) -> Piece:
    return pieces.with_flags(_plain(text), program.TAKES_SPECIAL)


def _led(
    free: Automaton, by_lead: dict[Automaton, list[Piece]], loops: bool, piece_of: Callable[[Automaton], Piece]
) -> Piece:
    gap = piece_of(free)
    if list(by_lead) == [free]:
        # Only one lexeme is live in the free text.
        return among(gap, pieces.any_of(by_lead[free]), loops)
    tag = _led_tag(by_lead, piece_of)
    return _led_tags(tag, gap) if loops else pieces.any_of([tag, gap])


def among(gap: Piece, tag: Piece, loops: bool) -> Piece:
    """A gap, and then any number of tags that each have one after them, or at most one tag that has none."""
    later = pieces.repeat(pieces.concat([tag, gap]), 0, None) if loops else pieces.any_of([tag, pieces.EMPTY])
    return pieces.concat([gap, later])


def tagged_for_reading(wholes: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits) -> Piece:
    """The same texts, from each `open` and its whole tag. A reading takes as many tags as it can, then little text."""
    free, by_lead = _leads(wholes, excluding, limits)
    return _led_tags(_led_tag(by_lead, _plain), marked(_plain(free), None, is_lazy=True))


def _leads(
    wholes: Sequence[tuple[str, Piece]], excluding: Sequence[str], limits: Limits, straddling: Sequence[str] = ()
) -> tuple[Automaton, dict[Automaton, list[Piece]]]:
    """The free text, and the tags by the free text that may come before them."""
    opens = list(dict.fromkeys(opening for opening, _ in wholes))
    free = holding_none([*opens, *excluding], limits)
    leads = before(opens, free, [*opens, *straddling], limits)
    by_lead: dict[Automaton, list[Piece]] = {}
    for opening, whole in wholes:
        by_lead.setdefault(leads[opening], []).append(whole)
    return free, by_lead


def _led_tag(by_lead: dict[Automaton, list[Piece]], piece_of: Callable[[Automaton], Piece]) -> Piece:
    led = [pieces.concat([piece_of(lead), pieces.any_of(group)]) for lead, group in by_lead.items()]
    return pieces.any_of(led)


def _led_tags(led_tag: Piece, last_gap: Piece) -> Piece:
    return pieces.concat([pieces.repeat(led_tag, 0, None), last_gap])
