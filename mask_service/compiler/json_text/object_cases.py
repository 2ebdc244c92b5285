"""Splits object shapes into cases that the engine can follow: no clauses but conditions, and no witness of a member.

{"properties": {"a": true}, "not": {"additionalProperties": {"type": "string"}}} has a witness: some key's value is no
string. In one case that key is `a`, which becomes required and no string. In the other the witness stays, and the
engine keeps the object open until an unnamed key meets it.
"""

from collections.abc import Sequence

from mask_service.automata.counted import tighter
from mask_service.compiler.json_text import scalars
from mask_service.compiler.json_text.key_classes import key_classes
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import Condition, Keys, ObjectShape, Rule, Witness
from mask_service.compiler.schema.terms import FALSE, TRUE
from mask_service.limits import Limits

_MANY_CASES = 128
_FEW_KEYS = 256


class ObjectCases:
    def __init__(self, form: NormalForm, limits: Limits) -> None:
        self._form = form
        self._algebra = form.algebra.objects
        self._limits = limits

    def of(self, shapes: Sequence[ObjectShape], extra_keys: bool) -> list[ObjectShape]:
        if not extra_keys:
            closed = (self._without_invented_keys(shape) for shape in shapes)
            if cases := self._of_all([shape for shape in closed if shape is not None]):
                return cases
        return self._of_all(shapes)

    def _of_all(self, shapes: Sequence[ObjectShape]) -> list[ObjectShape]:
        cases = [case for shape in shapes for case in self._split(shape)]
        return self._algebra.widest(cases) if len(cases) > len(shapes) else cases

    def _without_invented_keys(self, shape: ObjectShape) -> ObjectShape | None:
        if shape.declared is None or any(keys.pattern is None for keys, _ in shape.rules):
            return shape
        if not (shape.rules or shape.incidental or shape.witnesses or shape.least):
            return shape._replace(rules=(Rule(Keys(not_names=frozenset(shape.members)), FALSE),))
        named = [name for name in shape.members if name not in shape.incidental]
        if not shape.rules and shape.least > sum(not self._form.is_empty(shape.members[name]) for name in named):
            return shape
        patterns = tuple(keys.pattern for keys, _ in shape.rules if keys.pattern)
        rule = Rule(Keys(None, patterns, frozenset(named)), FALSE)
        return self._algebra.meet(shape, ObjectShape(dict.fromkeys(named, TRUE), rules=(rule,)))

    def _split(self, shape: ObjectShape) -> list[ObjectShape]:
        if not (shape.clauses or shape.witnesses or shape.names):
            return [shape]
        kept = tuple(clause for clause in shape.clauses if isinstance(clause, Condition))
        rest = shape._replace(clauses=tuple(clause for clause in shape.clauses if not isinstance(clause, Condition)))
        cases = [
            case for plain in self._multiplied_out(rest) for case in self._by_witness(self._with_scarce_keys(plain))
        ]
        return [named._replace(clauses=kept) for case in cases if (named := self._with_names_checked(case)) is not None]

    def _multiplied_out(self, shape: ObjectShape) -> Sequence[ObjectShape]:
        """Past `_MANY_CASES`, an object is told from other branches by its keys alone wherever that is possible."""
        for by_keys in (False, True):
            cases: Sequence[ObjectShape] = [shape._replace(clauses=())]
            for clause in shape.clauses:
                cases = self._algebra.widest(met for case in cases for met in self._meeting(case, clause, by_keys))
                if len(cases) > _MANY_CASES and not by_keys:
                    break
            else:
                break
        return cases

    def _meeting(self, case: ObjectShape, clause: Sequence[ObjectShape], by_keys: bool) -> list[ObjectShape]:
        ways = [met for way in clause if (met := self._algebra.meet(case, way)) is not None]
        same_values = [met for met in ways if all(term == case.value(name) for name, term in met.members.items())]
        known = (case.required, case.formula, case.of_all_keys)
        if any((met.required, met.formula, met.of_all_keys) == known and not met.clauses for met in same_values):
            return [case]
        return [plain for met in (same_values or ways if by_keys else ways) for plain in self._multiplied_out(met)]

    def _with_scarce_keys(self, shape: ObjectShape) -> ObjectShape:
        """Keys that could be a witness must not run out. If few they become members, or else the count is capped."""
        members, most = dict(shape.members), shape.most
        for keys, value, witnesses in key_classes(shape, self._form, self._limits) if shape.witnesses else ():
            if witnesses and (keys.max_length is not None or keys.automaton.length_range()[1] is not None):
                names = scalars.few_words(keys, _FEW_KEYS + len(shape.members), self._limits)
                members = {**dict.fromkeys(names or (), value), **members}
                most = tighter(most, _FEW_KEYS if names is None else None)
        return shape._replace(members=members, most=most)

    def _by_witness(self, shape: ObjectShape) -> Sequence[ObjectShape]:
        """A witness is either one of the members, or stays to be met by an unnamed key."""
        cases: Sequence[ObjectShape] = [shape._replace(witnesses=())]
        for witness in shape.witnesses:
            ways = [
                ObjectShape({name: witness.value}, required=frozenset([name]))
                for name in shape.members
                if self._may_testify(name, witness)
            ]
            met = [self._algebra.meet(case, way) for case in cases for way in ways]
            if self._algebra.may_be_unnamed(shape, witness):
                met += [case._replace(witnesses=(*case.witnesses, witness)) for case in cases]
            cases = self._algebra.widest(case for case in met if case is not None)
        return cases

    def _may_testify(self, name: str, witness: Witness) -> bool:
        return witness.keys.holds(name) and scalars.accepts_string(self._form.shapes(witness.name), name, self._limits)

    def _with_names_checked(self, shape: ObjectShape) -> ObjectShape | None:
        if not shape.names:
            return shape
        allowed = self._form.shapes(shape.names)
        refused = {name: FALSE for name in shape.members if not scalars.accepts_string(allowed, name, self._limits)}
        return self._algebra.meet(shape, ObjectShape(refused))
