"""Turns left recursion into loops, since the engine takes none.

Less the empty text, each rule of a cycle is `base | A tail | B tail ...`, where no base starts with a rule of the
cycle. `sum ::= sum "+" product | product` is then `product ("+" product)*`. With several rules, each is solved like
that in turn and put into the later ones, as in Gaussian elimination. The results share their parts.
"""

from collections import defaultdict
from collections.abc import Container

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.dependencies import components
from mask_service.compiler.grammar.rules import (
    NO_TEXT,
    Body,
    Filled,
    GrammarRule,
    Labelled,
    Loop,
    OneOf,
    Rules,
    Series,
    Use,
    may_be_empty,
    one_of,
    series,
)
from maskwire_proto import captures

_BASE = ""
_Equation = dict[str, list[Body]]
"""By the rule that they follow, the tails; under _BASE, the bases."""


def remove_recursion(rules: Rules, group: list[str]) -> None:
    """Of one component: all left recursion, and the right recursion of a rule that is nothing but a loop."""
    members = set(group)
    starts = {name: [one for one in _first_uses(rules[name].body, rules) if one in members] for name in group}
    for cycle in components(reversed(group), starts.__getitem__):
        if len(cycle) > 1 or cycle[0] in starts[cycle[0]]:
            _solve(rules, cycle)
        elif len(group) == 1 and rules[cycle[0]].capture is None:
            _loop_from_right_recursion(rules[cycle[0]], cycle[0])


def _first_uses(body: Body, rules: Rules) -> list[str]:
    if isinstance(body, Use):
        return [body.name]
    if isinstance(body, Loop):
        return _first_uses(body.part, rules)
    found = []
    if isinstance(body, Series | OneOf):
        for part in body.parts:
            found += _first_uses(part, rules)
            if isinstance(body, Series) and not may_be_empty(part, rules):
                break
    return found


def _then(*parts: Body) -> Body:
    spend(0.2)
    return series([part for part in parts if part is not NO_TEXT])


def _equation(body: Body, rules: Rules, cycle: Container[str]) -> _Equation:
    equation: _Equation = defaultdict(list)

    def add(part: Body, *rest: Body) -> None:
        for name, bodies in _equation(part, rules, cycle).items():
            equation[name].append(_then(one_of(bodies), *rest))

    if not any(name in cycle for name in _first_uses(body, rules)):
        if body is not NO_TEXT:
            equation[_BASE].append(Filled(body) if may_be_empty(body, rules) else body)
    elif isinstance(body, Use):
        equation[body.name].append(NO_TEXT)
    elif isinstance(body, OneOf):
        for part in body.parts:
            add(part)
    elif isinstance(body, Series):
        for index, part in enumerate(body.parts):
            spend(len(body.parts) / 32)
            add(part, *body.parts[index + 1 :])
            if not may_be_empty(part, rules):
                break
    elif isinstance(body, Loop) and body.most != 0:
        add(
            body.part,
            NO_TEXT if body.most == 1 else Loop(body.part, max(body.least - 1, 0), body.most and body.most - 1),
        )
    return equation


def _solve(rules: Rules, cycle: list[str]) -> None:
    members = set(cycle)
    equations = {name: _equation(rules[name].body, rules, members) for name in cycle}
    is_captured = any(rules[name].capture is not None for name in cycle)
    for name, equation in equations.items():
        # All matches of the cycle's rules start where the outermost does, so only their ends need marks.
        if (capture := rules[name].capture) is not None:
            end = Labelled(NO_TEXT, captures.END + capture)
            equation.update({first: [_then(one_of(bodies), end)] for first, bodies in equation.items()})

    for name in cycle:
        equation = equations.pop(name)
        tails = one_of(equation.pop(name)) if name in equation else NO_TEXT
        loop = NO_TEXT if tails is NO_TEXT else Loop(tails, 0, None)
        rests = {first: one_of(bodies) for first, bodies in equation.items()}
        spend(len(equations) / 64)
        for later in equations.values():
            if name in later:
                tail = _then(loop, one_of(later.pop(name)))
                for first, rest in rests.items():
                    later[first].append(_then(rest, tail))

        rule = rules[name]
        start = one_of([_then(Use(f"{first}+", rule.at), rest) if first else rest for first, rest in rests.items()])
        if not equations and not is_captured and not rule.may_be_empty and loop is not NO_TEXT:
            # In `e ::= e "+" e | "-" e | n`, the outer loop takes whatever that of the last `e` could. Without the
            # inner one, a long sum has one reading and no stack.
            operand = Use(f"{name} operand", rule.at)
            done: dict[Body, Body] = {}
            rules[operand.name] = GrammarRule(_ending_with(start, name, operand, done), rule.at)
            start, loop = operand, Loop(_ending_with(tails, name, operand, done), 0, None)
        rules[f"{name}+"] = GrammarRule(_then(start, loop), rule.at)
        filled: Body = Use(f"{name}+", rule.at)
        empty = NO_TEXT if rule.capture is None else Labelled(NO_TEXT, captures.WHOLE + rule.capture)
        filled = Labelled(filled, captures.START) if is_captured else filled
        rule.body, rule.capture = OneOf([filled, empty]) if rule.may_be_empty else filled, None


def _ending_with(body: Body, name: str, other: Use, done: dict[Body, Body]) -> Body:
    """With `other` wherever the rule `name` comes last."""
    if body not in done:
        done[body] = body
        if isinstance(body, Use) and body.name == name:
            done[body] = other
        elif isinstance(body, OneOf):
            done[body] = OneOf([_ending_with(part, name, other, done) for part in body.parts])
        elif isinstance(body, Series) and body.parts:
            done[body] = Series([*body.parts[:-1], _ending_with(body.parts[-1], name, other, done)])
        elif isinstance(body, Loop) and body.most == 1:
            done[body] = Loop(_ending_with(body.part, name, other, done), body.least, 1)
    return done[body]


def _loop_from_right_recursion(rule: GrammarRule, name: str) -> None:
    """`a ::= x a | y` is `x* y`, which may become one lexeme."""
    items: list[Body] = []
    ends: list[Body] = []

    def sort(before: list[Body], body: Body) -> None:
        spend(0.1 + len(before) / 32)
        if isinstance(body, Use) and body.name == name:
            items.append(series(before))
        elif isinstance(body, OneOf):
            for part in body.parts:
                sort(before, part)
        elif isinstance(body, Series) and body.parts:
            sort([*before, *body.parts[:-1]], body.parts[-1])
        elif isinstance(body, Loop) and (body.least, body.most) == (0, 1):
            sort(before, OneOf([body.part, NO_TEXT]))
        else:
            ends.append(_then(*before, body))

    sort([], rule.body)
    if len(items) == sum(use.name == name for use in rule.uses):
        rule.body = _then(Loop(one_of(items), 0, None), one_of(ends))
