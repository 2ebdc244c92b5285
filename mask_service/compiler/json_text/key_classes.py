"""Splits an object's unnamed keys into disjoint classes, by what its rules and witnesses say of them.

With the patterns `^a` for integers and `z$` for values of at least 5, there are four: "az" is under both rules, "ab"
and "bz" are each under one, and "b" is under none. A class whose term is plainly false is dropped.
"""

from typing import NamedTuple

from mask_service.automata import ANYTHING, Automaton, Counted
from mask_service.compiler.json_text import scalars
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import Keys, ObjectShape
from mask_service.compiler.schema.terms import FALSE, TRUE, Term, both
from mask_service.limits import Limits


class KeyClass(NamedTuple):
    keys: Counted
    """It may hold the members' names, which the engine keeps out."""
    value: Term
    witnesses: tuple[int, ...]
    """Those that a key of this class can be."""


def key_classes(shape: ObjectShape, form: NormalForm, limits: Limits) -> list[KeyClass]:
    max_states = limits.max_automaton_states
    tests = [(_language(keys, limits), value, tuple[int, ...]()) for keys, value in shape.rules]
    for index, (keys, _, name) in enumerate(shape.witnesses):
        named = scalars.unrolled(_strings(name, form, limits), limits)
        tests.append((_language(keys, limits).intersect(named, max_states), TRUE, (index,)))
    base = _strings(shape.names, form, limits)
    classes = {(TRUE, tuple[int, ...]()): base.automaton}
    for tested, value, witness in tests:
        before, classes = classes, {}
        for (term, witnesses), language in before.items():
            form.budget.spend(2 + language.state_count // 2)
            inside = (both(term, value), witnesses + witness), language.intersect(tested, max_states)
            outside = (term, witnesses), language.subtract(tested, max_states)
            for label, part in (inside, outside):
                if not part.is_empty and label[0] != FALSE:
                    classes[label] = classes[label].union(part, max_states) if label in classes else part
    return [KeyClass(base._replace(automaton=language), *label) for label, language in classes.items()]


def _strings(term: Term, form: NormalForm, limits: Limits) -> Counted:
    return scalars.united((scalars.string_language(shape, limits) for shape in form.shapes(term).strings), limits)


def _language(keys: Keys, limits: Limits) -> Automaton:
    language = ANYTHING if keys.pattern is None else scalars.unrolled(keys.pattern, limits)
    for pattern in keys.not_patterns:
        language = language.subtract(scalars.unrolled(pattern, limits), limits.max_automaton_states)
    return language
