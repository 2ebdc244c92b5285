"""Intersection, union and complement of the shapes of objects."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from mask_service.automata.budget import spend
from mask_service.automata.counted import tighter
from mask_service.compiler.schema.presence import ALWAYS, NEVER, Formula, Presence
from mask_service.compiler.schema.shapes import ANY_OBJECT, NO_VALUE, Keys, ObjectShape, Shapes, Witness
from mask_service.compiler.schema.terms import FALSE, TRUE, Term, both, negated


class ObjectAlgebra:
    def __init__(self, presence: Presence, peek: Callable[[Term], Shapes]) -> None:
        """`peek` gives a term's shapes, or every value if they cannot be had yet."""
        self._presence = presence
        self._peek = peek
        self._scalar_terms: dict[Shapes, Term] = {NO_VALUE: FALSE}

    def _is_empty(self, term: Term) -> bool:
        return not any(self._peek(term))

    def meet(self, first: ObjectShape, second: ObjectShape) -> ObjectShape | None:
        if first is ANY_OBJECT or second is ANY_OBJECT:
            return second if first is ANY_OBJECT else first
        spend(2 + len(first.members) // (8 if second.rules else 32) + len(second.members) // 8)
        required = first.required | second.required
        members = dict(first.members)
        for name in members if second.rules else ():
            if name not in second.members:
                members[name] = both(members[name], second.ruled_value(name))
        for name, term in second.members.items():
            members[name] = self._refined(first.value(name), term)
        for name in sorted(required):
            term = members[name]
            is_news = term != first.members.get(name) and term != second.members.get(name)
            if term == FALSE or (is_news and self._is_empty(term)):
                return None
        declared = first.declared if second.declared is None else second.declared
        if first.declared and second.declared is not None:
            declared = tuple(dict.fromkeys(first.declared + second.declared))
        shape = ObjectShape(
            members,
            declared,
            required,
            self._presence.both(first.formula, second.formula),
            tuple(dict.fromkeys(first.rules + second.rules)),
            both(first.names, second.names),
            max(first.least, second.least),
            tighter(first.most, second.most),
            tuple(dict.fromkeys(first.witnesses + second.witnesses)),
            frozenset(
                name
                for name in first.incidental | second.incidental
                if all(name in side.incidental or name not in side.members for side in (first, second))
            ),
            first.clauses + tuple(clause for clause in second.clauses if clause not in first.clauses),
        )
        return self.settled(shape)

    def _refined(self, term: Term, further: Term) -> Term:
        """Both, as the same term wherever that is easy to see, so that shapes which differ in nothing else merge."""
        joint = both(term, further)
        if joint in (term, further):
            return joint
        spend()
        if len(further) == 1 and not further[0].is_positive and self._is_empty(both(term, negated(further))):
            return term
        shapes = self._peek(term)
        if shapes.arrays or shapes.objects:
            return joint
        narrower = self._peek(joint)
        if narrower.arrays or narrower.objects:
            return joint
        return term if narrower == shapes else self._scalar_terms.setdefault(narrower, joint)

    def settled(self, shape: ObjectShape) -> ObjectShape | None:
        """The same shape, with what is already decided taken out of its formula and witnesses."""
        if shape.most is not None and shape.most < max(shape.least, len(shape.required)):
            return None
        formula, witnesses = shape.formula, []
        for witness in shape.witnesses:
            if self.may_be_unnamed(shape, witness) or witness.name:
                witnesses.append(witness)
                continue
            able = [
                name
                for name, term in shape.members.items()
                if witness.keys.may_hold(name) and not self._is_empty(both(term, witness.value))
            ]
            if able and (witness.value or not all(map(witness.keys.holds, able))):
                witnesses.append(witness)
            else:
                formula = self._presence.both(formula, self._presence.any_of(able))
        if formula > ALWAYS:
            formula = self._presence.given(formula, lambda name: self._is_present(shape, name))
        if formula == NEVER:
            return None
        if formula == shape.formula and not shape.witnesses:
            return shape
        return shape._replace(formula=formula, witnesses=tuple(witnesses))

    def _is_present(self, shape: ObjectShape, name: str) -> bool | None:
        return True if name in shape.required else False if shape.value(name) == FALSE else None

    def may_be_unnamed(self, shape: ObjectShape, witness: Witness) -> bool:
        return not any(
            (keys[:2] in ((None, ()), witness.keys[:2])) and self._is_empty(both(value, witness.value))
            for keys, value in shape.rules
        )

    def are_disjoint(self, first: ObjectShape, second: ObjectShape) -> bool:
        for name in sorted(first.required | second.required):
            spend()
            mine, theirs = first.value(name), second.value(name)
            if FALSE in (mine, theirs) or (mine and theirs and mine != theirs and self._is_empty(both(mine, theirs))):
                return True
        has_conditions = any(s.formula != ALWAYS or s.witnesses or s.most is not None for s in (first, second))
        return has_conditions and self.meet(first, second) is None

    def outside(self, shape: ObjectShape, declared_values: dict[str, Term]) -> Iterator[ObjectShape]:
        """Of a shape that one subschema's keywords give. `declared_values` is what its `properties` says."""
        required = shape.required
        if len(required) == 1 and declared_values.get(only := min(required), TRUE) not in (TRUE, FALSE):
            # The usual `if`. One shape covers both a missing key and a wrong value.
            yield ObjectShape({only: negated(declared_values[only])}, incidental=required)
            declared_values = {name: term for name, term in declared_values.items() if name != only}
            required = frozenset()
        keys_fit = self._presence.both(self._presence.all_of(sorted(required)), shape.formula)
        forbidden = self._presence.any_of(name for name, term in declared_values.items() if term == FALSE)
        if (formula := self._presence.either(self._presence.negated(keys_fit), forbidden)) != NEVER:
            yield _mentioning(self._presence.names(formula))._replace(formula=formula)
        if shape.least:
            yield ObjectShape({}, most=shape.least - 1)
        if shape.most is not None:
            yield ObjectShape({}, least=shape.most + 1)
        for keys, value in shape.rules:
            if value:
                yield _mentioning(sorted(keys.not_names))._replace(witnesses=(Witness(keys, negated(value)),))
        if shape.names:
            yield ObjectShape({}, witnesses=(Witness(Keys(), TRUE, negated(shape.names)),))
        for name, term in declared_values.items():
            if term and term != FALSE:
                # Objects that lack a required key are covered above, and leaving them out lets products shrink.
                present = shape.required | {name}
                members = dict.fromkeys(sorted(present), TRUE) | {name: negated(term)}
                spend(len(present) // 8)
                yield ObjectShape(members, required=present, incidental=present)

    def join(self, shapes: Iterable[ObjectShape]) -> tuple[ObjectShape, ...]:
        """Shapes that differ only in which keys are present become one."""
        merged: dict[Hashable, ObjectShape] = {}
        for shape in shapes:
            spend(1 + len(shape.members) // 8)
            declared = frozenset(shape.declared or ())
            values = frozenset(
                (name, term)
                for name, term in shape.members.items()
                if name in declared or term != (shape.ruled_value(name) if shape.rules else TRUE)
            )
            key = (values, shape.declared, shape.of_all_keys, tuple(map(id, shape.clauses)))
            merged[key] = self._merged(merged[key], shape) if key in merged else shape
        return tuple(merged.values())

    def widest(self, shapes: Iterable[ObjectShape]) -> list[ObjectShape]:
        """Their union, without the shapes that plainly lie inside another."""
        kept: list[ObjectShape] = []
        for shape in self.join(shapes):
            spend(len(kept) // 8)
            if not any(self._lies_inside(shape, other) for other in kept):
                kept = [*(other for other in kept if not self._lies_inside(other, shape)), shape]
        return kept

    def _lies_inside(self, inner: ObjectShape, outer: ObjectShape) -> bool:
        if not (outer.required <= inner.required and outer.least <= inner.least and outer.declared == inner.declared):
            return False
        if outer.clauses or tighter(outer.most, inner.most) != inner.most:
            return False
        lists = (outer.witnesses, inner.witnesses), (outer.rules, inner.rules), (outer.names, inner.names)
        if not all(item in held for needed, held in lists for item in needed):
            return False
        spend(len(outer.members) // 8)
        for name, term in outer.members.items():
            if term and both(value := inner.value(name), term) != value:
                return False
        if outer.formula in (ALWAYS, inner.formula):
            return True
        escapes = self._presence.both(inner.formula, self._presence.negated(outer.formula))
        return self._presence.given(escapes, lambda name: self._is_present(inner, name)) == NEVER

    def _merged(self, first: ObjectShape, second: ObjectShape) -> ObjectShape:
        required = first.required & second.required

        def condition(shape: ObjectShape) -> Formula:
            return self._presence.both(self._presence.all_of(sorted(shape.required - required)), shape.formula)

        deliberate = (first.members.keys() - first.incidental) | (second.members.keys() - second.incidental)
        return first._replace(
            members=first.members | second.members,
            required=required,
            formula=self._presence.either(condition(first), condition(second)),
            incidental=(first.incidental | second.incidental) - deliberate,
        )


def _mentioning(names: list[str]) -> ObjectShape:
    return ObjectShape(dict.fromkeys(names, TRUE), incidental=frozenset(names))
