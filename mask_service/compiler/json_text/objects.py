"""Objects: their members in order, their condition on presence, and classes of unnamed keys."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from mask_service.automata.budget import spend
from mask_service.compiler import program
from mask_service.compiler.json_text import scalars
from mask_service.compiler.json_text.conditions import Conditions, Tested
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.json_text.key_classes import key_classes
from mask_service.compiler.json_text.object_cases import ObjectCases
from mask_service.compiler.program import (
    CLASS_OF,
    IN_FORMULA,
    MAX_MARKS,
    OPTIONAL,
    REQUIRED,
    Node,
    ObjectLayout,
    Unnamed,
)
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.presence import ALWAYS, NEVER, Diagrams, Formula, Name
from mask_service.compiler.schema.shapes import ObjectShape
from mask_service.compiler.schema.terms import FALSE, TRUE, Term, both
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge

Order = Literal["required", "schema", "any"]

_MOST_COUNTED_KEYS = 63


class Written(NamedTuple):
    """Of an object that has been written: the keys that its `properties` list, and first of all their values' nodes."""

    declared: Sequence[str]
    values: Sequence[Node]


def _branches(
    diagrams: Diagrams[Name], formula: Formula, shape: ObjectShape, members: Sequence[Name], roles: list[int]
) -> list[tuple[int, int, int]]:
    """Gives the keys that the formula tests their role."""
    places = {member: index for index, member in enumerate(members)}
    tested = [places[member] for member in diagrams.names(formula) if roles[places[member]] < CLASS_OF]
    if len(tested) > _MOST_COUNTED_KEYS and (shape.least or shape.most is not None):
        raise GuideTooLarge(f"an object with a count of properties has conditions on over {_MOST_COUNTED_KEYS}")
    for place in tested:
        roles[place] = IN_FORMULA
    diagram = diagrams.diagram(formula, tests_all=shape.least > 0)
    return [(places[member], absent, present) for member, absent, present in diagram]


class ObjectWriter:
    def __init__(
        self,
        form: NormalForm,
        glue: Glue,
        node_of: Callable[[Term], Node],
        order: Order,
        extra_keys: bool,
        limits: Limits,
    ) -> None:
        self._form = form
        self._glue = glue
        self._node_of = node_of
        self._order = order
        self._extra_keys = extra_keys
        self._limits = limits
        self._cases = ObjectCases(form, limits)
        self.written: list[Written] = []

    def nodes(self, shapes: Sequence[ObjectShape]) -> list[Node]:
        settled = (
            case if case.formula == ALWAYS and case.most is None else self._form.algebra.objects.settled(case)
            for case in map(ObjectShape.under_both_readings, self._cases.of(shapes, self._extra_keys))
        )
        return [self._node(case) for case in settled if case is not None]

    def _node(self, shape: ObjectShape) -> Node:
        if len(shape.witnesses) > MAX_MARKS:
            raise GuideTooLarge(f"an object must have unnamed keys of more than {MAX_MARKS} kinds")
        members, required, declared = shape.members, shape.required, shape.declared or ()
        spend(1 + len(members) // 4)
        names = declared if len(declared) == len(members) else tuple(dict.fromkeys((*declared, *members)))
        roles = [REQUIRED if name in required else OPTIONAL for name in names]
        values = [self._glue.member_value(name, self._node_of(members[name])) for name in names]
        self.written.append(Written(declared, values))
        formula = []
        if shape.clauses:
            conditions = Conditions(shape, self._form)
            if (whole := conditions.formula()) == NEVER:
                return program.DEAD
            classes = [one for of_name in conditions.classes.values() for one in of_name]
            roles += (CLASS_OF + names.index(one.name) for one in classes)
            values += (self._glue.member_value(one.name, self._node_of(one.term)) for one in classes)
            tested: list[Tested] = [*names, *classes]
            formula = _branches(conditions.diagrams, whole, shape, tested, roles)
        elif shape.formula != ALWAYS:
            formula = _branches(self._form.presence, shape.formula, shape, names, roles)
        spelled_members, spellings = [], []
        for index, name in enumerate(names):
            for spelling in self._glue.key_spellings(name):
                spelled_members.append(index)
                spellings.append(spelling)
        layout = ObjectLayout(
            shape.least,
            shape.most,
            *self._ordered_and_gated(roles[: len(declared)]),
            len(shape.witnesses),
            roles,
            values,
            self._unnamed(shape),
            formula,
            spelled_members,
            spellings,
        )
        return program.json_object(self._glue.of_objects, layout)

    def _ordered_and_gated(self, declared: Sequence[int]) -> tuple[int, int]:
        if self._order != "required":
            return len(declared) if self._order == "schema" else 0, 0
        # Required keys with no other before them have fixed places, which need no bits in a state.
        return len(list(itertools.takewhile(REQUIRED.__eq__, declared))), len(declared)

    def _unnamed(self, shape: ObjectShape) -> list[Unnamed]:
        if not (shape.names or shape.witnesses or shape.has_patterns):
            term = TRUE
            for _, value in shape.rules:
                term = both(term, value)
            if term == FALSE or (key := self._glue.other_key(None, [*shape.members])) is program.DEAD:
                return []
            return [Unnamed(key, self._glue.member_value(None, self._node_of(term)), 0)]
        unnamed = []
        names = [shape.names, *(witness.name for witness in shape.witnesses)]
        is_terse = (
            shape.has_patterns
            or any(keys.pattern or keys.not_patterns for keys, _, _ in shape.witnesses)
            or any(scalars.is_terse(self._form.shapes(term).strings) for term in names)
        )
        for keys, term, witnesses in key_classes(shape, self._form, self._limits):
            if (key := self._glue.other_key(keys, [*shape.members], is_terse)) is not program.DEAD:
                for value, marks in self._marked(shape, term, witnesses):
                    unnamed.append(Unnamed(key, self._glue.member_value(None, self._node_of(value)), marks))
        return unnamed

    def _marked(self, shape: ObjectShape, term: Term, provable: tuple[int, ...]) -> Iterator[tuple[Term, int]]:
        """A key earns the marks of the witnesses whose condition its value meets."""
        free = sum(1 << index for index in provable if not shape.witnesses[index].value)
        conditional = [index for index in provable if shape.witnesses[index].value]
        for size in range(len(conditional) + 1):
            for chosen in itertools.combinations(conditional, size):
                value = term
                for index in chosen:
                    value = both(value, shape.witnesses[index].value)
                yield value, free + sum(1 << index for index in chosen)
