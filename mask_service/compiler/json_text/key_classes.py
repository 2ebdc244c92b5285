"""Splits an object's unnamed keys into disjoint classes, by what its rules and witnesses say of them.

With the patterns `^a` for integers and `z$` for values of at least 5, there are four: "az" is under both rules, "ab"
and "bz" are each under one, and "b" is under none. A class whose term is plainly false is dropped. Where the two
readings of a pattern differ on a key, it obeys the rules of both, and is no witness.
"""

from typing import NamedTuple

from mask_service.automata import ANYTHING, Automaton, Counted
from mask_service.automata.budget import spend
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
    base = _strings(shape.names, form, limits)
    classes = {(TRUE, tuple[int, ...]()): base.automaton}
    # Rules that forbid keys come first: what they leave is often plain enough to need one reading of the others.
    tests = [(keys, value, tuple[int, ...]()) for keys, value in sorted(shape.rules, key=lambda r: r.value != FALSE)]
    tests += [(witness.keys, witness.name, (index,)) for index, witness in enumerate(shape.witnesses)]
    for keys, tested, witness in tests:
        before, classes = classes, {}
        value = TRUE if witness else tested
        named = scalars.unrolled(_strings(tested, form, limits), limits) if witness else ANYTHING
        for (term, witnesses), language in before.items():
            spend(2 + language.state_count // 4)
            held = _among(language, keys, limits, surely=bool(witness))
            held = held.intersect(named, max_states) if witness else held
            inside = (both(term, value), witnesses + witness), held
            outside = (term, witnesses), language.subtract(held, max_states)
            for label, part in (inside, outside):
                if not part.is_empty and label[0] != FALSE:
                    classes[label] = classes[label].union(part, max_states) if label in classes else part
    return [KeyClass(base._replace(automaton=language), *label) for label, language in classes.items()]


def _strings(term: Term, form: NormalForm, limits: Limits) -> Counted:
    return scalars.united((scalars.string_language(shape, limits) for shape in form.shapes(term).strings), limits)


def _among(language: Automaton, keys: Keys, limits: Limits, surely: bool) -> Automaton:
    """The words that are such keys under both readings of the patterns, or under either."""
    max_states = limits.max_automaton_states
    if keys.pattern is not None:
        matches = keys.pattern.sure if surely else keys.pattern.possible_among(language)
        language = language.intersect(scalars.unrolled(matches, limits), max_states)
    for pattern in keys.not_patterns:
        matches = pattern.possible_among(language) if surely else pattern.sure
        language = language.subtract(scalars.unrolled(matches, limits), max_states)
    return language
