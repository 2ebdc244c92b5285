"""Which rules use which, and what follows from that."""

from collections.abc import Callable, Iterable

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.rules import Body, Loop, OneOf, ParsedGrammar, Series, Use, may_be_empty


def components(roots: Iterable[str], successors: Callable[[str], Iterable[str]]) -> list[list[str]]:
    """Tarjan's strongly connected components, each after those that it reaches, and ending with its first one found."""
    found: list[list[str]] = []
    low: dict[str, float] = {}
    stack: list[str] = []
    path = [("", 0, iter(roots))]
    while path:
        name, place, rest = path[-1]
        for other in rest:
            if other not in low:
                low[other] = len(stack)
                path.append((other, len(stack), iter(successors(other))))
                stack.append(other)
                break
            if name and low[other] < low[name]:
                low[name] = low[other]
        else:
            path.pop()
            if name and low[name] == place:
                found.append(stack[place:][::-1])
                del stack[place:]
                low.update(dict.fromkeys(found[-1], float("inf")))
            elif name:
                low[path[-1][0]] = min(low[path[-1][0]], low[name])
    return found


def reachable(grammar: ParsedGrammar) -> list[list[str]]:
    """The components of the rules that the start uses. The others are dropped."""
    rules = grammar.rules
    groups = components([grammar.start], lambda name: [use.name for use in rules[name].uses])
    grammar.rules = {name: rules[name] for group in groups for name in group}
    return groups


def settle(grammar: ParsedGrammar, group: list[str]) -> bool:
    """Finds which rules of a component may be empty, and says whether it is recursive. Each must have a way out."""
    rules = grammar.rules
    if len(group) == 1 and all(use.name != group[0] for use in rules[group[0]].uses):
        rules[group[0]].may_be_empty = may_be_empty(rules[group[0]].body, rules)
        return False

    def finishes(body: Body) -> bool:
        if isinstance(body, Use):
            return body.name not in endless
        if isinstance(body, Series):
            return all(map(finishes, body.parts))
        if isinstance(body, OneOf):
            return any(map(finishes, body.parts))
        return not isinstance(body, Loop) or body.least == 0 or finishes(body.part)

    users: dict[str, dict[str, None]] = {name: {} for name in group}
    for name in group:
        for use in rules[name].uses:
            if use.name in users:
                users[use.name][name] = None
    endless = set(group)
    pending = dict.fromkeys(reversed(group))
    while pending:
        name, _ = pending.popitem()
        rule = rules[name]
        spend(0.2 + len(rule.uses) / 16)
        if name in endless and finishes(rule.body):
            endless.remove(name)
            pending |= users[name]
        if not rule.may_be_empty and may_be_empty(rule.body, rules):
            rule.may_be_empty = True
            pending |= users[name]
    if endless:
        # Blame a rule that is stuck by itself, and not one that only uses such a rule.
        names = [name for name in group if name in endless]
        cause = components(names, lambda name: [use.name for use in rules[name].uses if use.name in endless])[0]
        reason = "this rule can never finish, since each of its alternatives leads back to it"
        raise grammar.source.error(rules[cause[-1]].at, reason)
    return True
