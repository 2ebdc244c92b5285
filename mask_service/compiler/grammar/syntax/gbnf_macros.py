"""XGrammar's macros: `TagDispatch`, `TokenTagDispatch`, `Regex`, `Substring`, `Token` and `ExcludeToken`."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from mask_service._automata import Automaton, literal
from mask_service.automata import python_regex
from mask_service.automata.python_syntax import python_expression
from mask_service.compiler import free_text, pieces
from mask_service.compiler.grammar.rules import Body, Loop, OneOf, Series, Terminal, Use, one_of
from mask_service.compiler.grammar.syntax.leaves import substrings, token_leaf
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError

Argument = str | int | Use | tuple["Argument", ...]
"""A name, also `true` or `false`, is a Use."""
_Given = list[tuple[str, Argument]]
_Item = TypeVar("_Item")


def _sorted(given: _Given, *keywords: str) -> tuple[list[Argument], dict[str, Argument]]:
    for keyword, _ in given:
        if keyword and keyword not in keywords:
            raise GuideError(f"the argument {keyword} is not supported")
    return [value for keyword, value in given if not keyword], {keyword: value for keyword, value in given if keyword}


def _each(values: Argument | list[Argument], kind: type[_Item], what: str) -> list[_Item]:
    if not isinstance(values, tuple | list) or not all(isinstance(value, kind) for value in values):
        raise GuideError(f"expected {what}")
    return [value for value in values if isinstance(value, kind)]


def _flag(named: dict[str, Argument], keyword: str, default: bool) -> bool:
    value = named.get(keyword)
    if value is not None and not (isinstance(value, Use) and value.name in ("true", "false")):
        raise GuideError(f"{keyword} is true or false")
    return value.name == "true" if isinstance(value, Use) else default


def _triggers(pairs: list[Argument], kind: type[_Item], uses: list[Use]) -> list[tuple[_Item, Use]]:
    found: list[tuple[_Item, Use]] = []
    for pair in pairs:
        match pair:
            case (trigger, Use() as use) if isinstance(trigger, kind) and pair[0] != "":
                found.append((trigger, use))
                uses.append(use)
            case _:
                raise GuideError("expected pairs of a trigger, which is not empty, and a rule")
    return found


def _dispatch(free: Body, led: Sequence[tuple[Body, Body]], loops: bool) -> Body:
    """`led` has each tag, with the free text that may come before it."""
    if not led:
        return free
    if all(lead is free for lead, _ in led):
        # Only one leaf is live in the free text.
        tags = one_of([tag for _, tag in led])
        return Series([free, Loop(Series([tags, free]), 0, None) if loops else Loop(tags, 0, 1)])
    tags = one_of([Series(pair) for pair in led])
    return Series([Loop(tags, 0, None), free]) if loops else OneOf([tags, free])


def _tag_dispatch(given: _Given, at: int, uses: list[Use], limits: Limits) -> Body:
    pairs, named = _sorted(given, "loop_after_dispatch", "excludes", "stop_eos", "stop_str")
    if named.get("stop_str") or not _flag(named, "stop_eos", True):
        raise GuideError(
            "stop_str and stop_eos=false are not supported; put the string in excludes, and after the macro"
        )
    tags = _triggers(pairs, str, uses)
    excluded = _each(named.get("excludes", ()), str, "strings in excludes")
    opens = [opening for opening, _ in tags]
    free = free_text.holding_none([*opens, *filter(None, excluded)], limits)
    leads = free_text.before(opens, free, [*opens, *excluded], limits)
    leaf: Callable[[Automaton], Body] = functools.cache(lambda automaton: Terminal.of(automaton, at))
    led = [
        (
            leaf(leads[opening]),
            Series([Terminal(literal(opening), at, piece=pieces.literal(opening)), use]),
        )
        for opening, use in tags
    ]
    return _dispatch(leaf(free), led, _flag(named, "loop_after_dispatch", True))


def _ids(ids: Sequence[int], negated: bool, at: int) -> Terminal:
    return token_leaf([(token, token) for token in ids], [], negated, at)


def _token_tag_dispatch(given: _Given, at: int, uses: list[Use], limits: Limits) -> Body:
    pairs, named = _sorted(given, "loop_after_dispatch", "excludes")
    tags = _triggers(pairs, int, uses)
    excluded = _each(named.get("excludes", ()), int, "token ids in excludes")
    free = Loop(_ids([*(token for token, _ in tags), *excluded], True, at), 0, None)
    led = [(free, Series([_ids([token], False, at), use])) for token, use in tags]
    return _dispatch(free, led, _flag(named, "loop_after_dispatch", True))


def _regex(given: _Given, at: int, uses: list[Use], limits: Limits) -> Body:
    patterns, named = _sorted(given, "json_string", "flags")
    texts = _each([*patterns, named.get("flags", "")], str, "a pattern, and flags as a string")
    if len(texts) != 2 or texts[1].strip("imsu"):
        raise GuideError("Regex takes one pattern, and flags among i, m, s and u")
    pattern = f"(?a{texts[1].replace('u', '')}){texts[0]}"
    expression = python_expression(pattern, limits)
    in_json = _flag(named, "json_string", False)
    if not in_json and not expression.has_assertion:
        return Terminal(expression, at, len(pattern))
    automaton = expression.compile(limits.max_automaton_states)
    if in_json:
        unescaped = python_regex(r'[^"\\\x00-\x1f]*', limits).automaton
        automaton = automaton.intersect(unescaped, limits.max_automaton_states)
    return Terminal.of(automaton, at)


def _substring(given: _Given, at: int, uses: list[Use], limits: Limits) -> Body:
    return Terminal.of(substrings(_each(_sorted(given)[0], str, "strings"), limits), at)


def _token(given: _Given, at: int, uses: list[Use], limits: Limits, negated: bool = False) -> Body:
    return _ids(_each(_sorted(given)[0], int, "token ids"), negated, at)


MACROS: dict[str, Callable[[_Given, int, list[Use], Limits], Body]] = {
    "TagDispatch": _tag_dispatch,
    "TokenTagDispatch": _token_tag_dispatch,
    "Regex": _regex,
    "Substring": _substring,
    "Token": _token,
    "ExcludeToken": functools.partial(_token, negated=True),
}
"""Each takes its arguments, its place, and its rule's uses, to which it adds."""
