"""Which leaves may follow which. Only lazy rules and some look-aheads need to know."""

from collections import defaultdict

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.rules import (
    Body,
    Filled,
    Labelled,
    Loop,
    OneOf,
    Rules,
    Series,
    Terminal,
    Use,
    Word,
    may_be_empty,
)

Leaves = frozenset[Word | Terminal]
_NO_LEAVES: Leaves = frozenset()


def expected_leaves(rules: Rules, start: str) -> dict[Word | Terminal | None, Leaves]:
    """For each leaf, those that may come next in some text. For None, those that may come first."""
    firsts: dict[str, Leaves] = defaultdict(frozenset)
    afters: dict[str, Leaves] = defaultdict(frozenset)
    expected: dict[Word | Terminal | None, Leaves] = defaultdict(frozenset)

    def first(body: Body, after: Leaves) -> Leaves:
        """What the body may start with. On the way it notes that `after` may follow the body."""
        spend(0.2 + len(after) / 128)
        if isinstance(body, Word | Terminal):
            expected[body] |= after
            return frozenset([body])
        if isinstance(body, Use):
            afters[body.name] |= after
            return firsts[body.name]
        if isinstance(body, OneOf):
            return _NO_LEAVES.union(*(first(part, after) for part in body.parts))
        if isinstance(body, Series):
            own = _NO_LEAVES
            for part in reversed(body.parts):
                found = first(part, after)
                own, after = (own | found, after | found) if may_be_empty(part, rules) else (found, found)
            return own
        assert isinstance(body, Loop | Filled | Labelled)
        found = first(body.part, after)
        return first(body.part, found) if isinstance(body, Loop) and body.most != 1 else found

    size = -1
    while size != (size := sum(map(len, [*firsts.values(), *afters.values()]))):
        for name in [*rules, *reversed(rules)]:
            firsts[name] = first(rules[name].body, afters[name])
    expected[None] = firsts[start]
    return expected
