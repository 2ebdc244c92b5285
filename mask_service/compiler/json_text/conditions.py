"""An object's conditions as one formula, so that n independent `if`s are not 2^n objects.

Take "if `paid` is true, `receipt` is required". The values of `paid` fall into two classes, true and the rest. The
formula says that `paid` comes with just one of them, and that the first needs `receipt`. The engine follows each class
that the formula still allows, and the value that is written leaves one.
"""

from typing import NamedTuple

from mask_service.automata.budget import spend
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.presence import ALWAYS, NEVER, Diagrams, Formula
from mask_service.compiler.schema.shapes import ObjectShape
from mask_service.compiler.schema.terms import FALSE, Atom, Term, both


class ValueClass(NamedTuple):
    name: str
    term: Term
    satisfies: frozenset[Atom]


Tested = str | ValueClass


class Conditions:
    def __init__(self, shape: ObjectShape, form: NormalForm) -> None:
        self._shape = shape
        self._form = form
        # Its own diagrams put the keys of one condition side by side.
        self.diagrams: Diagrams[Tested] = Diagrams()
        tests: dict[str, dict[Atom, None]] = {}
        for name, term in (member for clause in shape.clauses for way in clause for member in way.members.items()):
            if term and term != FALSE and shape.members[name] != FALSE:
                tests.setdefault(name, {}).update((atom if atom.is_positive else atom.opposite, None) for atom in term)
        self.classes = {name: self._classes(name, list(atoms)) for name, atoms in tests.items()}

    def formula(self) -> Formula:
        diagrams, shape, parts = self.diagrams, self._shape, []
        untied = set(self.classes)
        for clause in shape.clauses:
            for name in (name for way in clause for name in way.members if name in untied):
                untied.remove(name)
                parts.append(self._tied(name))
            either = NEVER
            for way in clause:
                either = diagrams.either(either, self._holds(way))
            parts.append(either)
        whole = diagrams.copied(self._form.presence, shape.formula, str)
        for part in reversed(parts):
            whole = diagrams.both(part, whole)
        return diagrams.given(whole, lambda one: True if one in shape.required else None)

    def _classes(self, name: str, atoms: list[Atom]) -> list[ValueClass]:
        classes = [ValueClass(name, self._shape.members[name], frozenset())]
        for atom in atoms:
            spend(2 * len(classes))
            split = (
                ValueClass(name, both(one.term, (side,)), one.satisfies | {side})
                for one in classes
                for side in (atom, atom.opposite)
            )
            classes = [one for one in split if not self._form.is_empty(one.term)]
        return classes

    def _tied(self, name: str) -> Formula:
        diagrams, one, none = self.diagrams, NEVER, ALWAYS
        is_present, each = diagrams.all_of([name]), [diagrams.all_of([kind]) for kind in self.classes[name]]
        for has_class in reversed(each):
            one, none = diagrams.choose(has_class, none, one), diagrams.choose(has_class, NEVER, none)
        return diagrams.choose(is_present, one, none)

    def _holds(self, way: ObjectShape) -> Formula:
        diagrams = self.diagrams
        holds = diagrams.both(
            diagrams.all_of(sorted(way.required)), diagrams.copied(self._form.presence, way.formula, str)
        )
        for name, term in way.members.items():
            if term:
                fitting = diagrams.any_of(one for one in self.classes.get(name, ()) if one.satisfies.issuperset(term))
                holds = diagrams.both(holds, diagrams.choose(diagrams.all_of([name]), fitting, ALWAYS))
        return holds
