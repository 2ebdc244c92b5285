"""The shapes of a term. Negation is pushed down to single keywords, so no union is ever complemented.

Take {"not": {"anyOf": [{"type": "string"}, {"minimum": 5}]}}. A value fails the `anyOf` by failing both branches, and
fails a branch by failing one of its keywords. The first leaves all but strings. Only a number can fail `minimum`, so
the second leaves the numbers below 5, and these are the one shape of the whole.
"""

from collections.abc import Iterator
from typing import Any

from mask_service.automata.budget import spend
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.keywords import KeywordReader
from mask_service.compiler.schema.presence import Presence
from mask_service.compiler.schema.rivals import rivals
from mask_service.compiler.schema.shapes import EVERY_VALUE, NO_VALUE, Shapes
from mask_service.compiler.schema.terms import FALSE, TRUE, Atom, Term, both, negated
from mask_service.compiler.schema.unevaluated import UnevaluatedRewriter, having
from mask_service.compiler.schema.unions import UnionAlgebra
from mask_service.limits import Limits
from maskwire_proto.errors import GuideTooLarge
from maskwire_proto.keywords import APPLICATORS, REFERENCES, UNEVALUATED

_DEEPEST_PROOF = 12
_MANY_OBJECTS = 16
_UNCONDITIONAL = REFERENCES | {"allOf", "enum", "const"}


class _Circular(Exception):
    """A proof needs the shapes that it was started for."""


class NormalForm:
    def __init__(self, document: Document, limits: Limits) -> None:
        self.document = document
        self.presence = Presence()
        self.reader = KeywordReader(document, self.presence, limits)
        self.algebra = UnionAlgebra(self.presence, self.peek, limits)
        self._by_term: dict[Term, Shapes] = {TRUE: EVERY_VALUE, FALSE: NO_VALUE}
        self._in_progress: set[Atom] = set()
        self._proof_depth = 0

    def shapes(self, term: Term) -> Shapes:
        shapes = self._by_term.get(term)
        if shapes is None:
            if len(term) == 1:
                shapes = self._of_atom(term[0])
            elif term[:-1] in self._by_term:
                shapes = self._within(self._by_term[term[:-1]], term[-1:])
            else:
                # Negations come last, when there is least to take them from.
                shapes = self._within(EVERY_VALUE, tuple(sorted(term, key=lambda atom: not atom.is_positive)))
            self._by_term[term] = shapes
        return shapes

    def peek(self, term: Term) -> Shapes:
        """The term's shapes, or every value if they cannot be had yet."""
        if self._proof_depth >= _DEEPEST_PROOF:
            return self._by_term.get(term, EVERY_VALUE)
        self._proof_depth += 1
        try:
            return self.shapes(term)
        except _Circular:
            return EVERY_VALUE
        finally:
            self._proof_depth -= 1

    def is_empty(self, term: Term) -> bool:
        """True only if nothing satisfies the term. The engine finds the rest, as a least fixed point."""
        return not any(self.peek(term))

    def _of_atom(self, atom: Atom) -> Shapes:
        if atom in self._in_progress:
            if self._proof_depth:
                raise _Circular
            raise self.document.error("this schema refers to itself with no property or item in between", atom)
        if atom.is_positive and APPLICATORS.isdisjoint(atom.keywords):
            return self.reader.own_shapes(atom)
        self._in_progress.add(atom)
        try:
            return self._satisfying(atom) if atom.is_positive else self.algebra.join(list(self._failing(atom.opposite)))
        except GuideTooLarge as error:
            if error.pointer is not None:
                raise
            raise self.document.error(error.reason, atom, kind=GuideTooLarge) from None
        finally:
            self._in_progress.remove(atom)

    def _within(self, shapes: Shapes, term: Term, comes_first: bool = False, may_defer: bool = False) -> Shapes:
        for atom in term:
            if not any(shapes) or term == FALSE:
                return NO_VALUE
            if atom.is_positive:
                other = self.shapes((atom,))
                shapes = self.algebra.meet(other, shapes) if comes_first else self.algebra.meet(shapes, other)
            else:
                shapes = self._without(shapes, atom, may_defer)
        return shapes

    def _without(self, shapes: Shapes, negation: Atom, may_defer: bool) -> Shapes:
        inside = self.shapes((negation.opposite,))
        return self.algebra.without(shapes, inside, lambda: self.shapes((negation,)), may_defer)

    def _satisfying(self, atom: Atom) -> Shapes:
        """What always holds comes first, so that it can tell the branches of the rest apart."""
        shapes = self.reader.own_shapes(atom)
        keywords = list(atom.keywords)
        own_place = keywords.index("properties") if "properties" in keywords else -1
        applied = [(keyword, place < own_place) for place, keyword in enumerate(keywords) if keyword in APPLICATORS]
        leading = EVERY_VALUE
        for keyword, comes_first in applied:
            if keyword in _UNCONDITIONAL and comes_first:
                leading = self._unconditional(leading, atom, keyword)
        shapes = self.algebra.meet(leading, shapes)
        for keyword, comes_first in applied:
            if keyword in _UNCONDITIONAL and not comes_first:
                shapes = self._unconditional(shapes, atom, keyword)
        for keyword, comes_first in sorted(applied, key=lambda entry: entry[0] in UNEVALUATED):
            if keyword not in _UNCONDITIONAL:
                shapes = self._conditional(shapes, atom, keyword, comes_first)
        return shapes

    def _unconditional(self, shapes: Shapes, atom: Atom, keyword: str) -> Shapes:
        if keyword in ("enum", "const"):
            scalars, composites = self.reader.constants(atom, keyword)
            return self.algebra.meet(shapes, self.algebra.join([scalars, *map(self.shapes, composites)]))
        terms, met = self._conjuncts(atom, keyword), shapes
        for done, term in enumerate(terms, 1):
            met = self._within(met, term)
            # Conditions on one key add a shape each, and independent ones double the shapes.
            if len(met.objects) > max(_MANY_OBJECTS, 2 * done) * len(shapes.objects) and done > 1:
                for each in terms:
                    shapes = self.algebra.with_condition(shapes, self.shapes(each)) or self._within(shapes, each)
                return shapes
        return met

    def _conjuncts(self, atom: Atom, keyword: str) -> list[Term]:
        if keyword in REFERENCES:
            return [self.document.referenced(atom, keyword)]
        if keyword in UNEVALUATED:
            return [UnevaluatedRewriter(self.document, self.reader, keyword).rewritten(atom)]
        if keyword == "not":
            return [negated(self.reader.term(atom, keyword))]
        return self.reader.terms(atom, keyword)

    def _conditions(self, atom: Atom, keyword: str) -> list[tuple[Term, Term, Term]]:
        """Each is an if, a then and an else."""
        if keyword == "if":
            return [(self.reader.term(atom, "if"), self.reader.term(atom, "then"), self.reader.term(atom, "else"))]
        return [(having(name, atom), term, TRUE) for name, term in self.reader.dependent_terms(atom, keyword)]

    def _conditional(self, shapes: Shapes, atom: Atom, keyword: str, comes_first: bool) -> Shapes:
        if keyword == "anyOf":
            return self.algebra.join([self._within(shapes, t, comes_first) for t in self.reader.terms(atom, keyword)])
        if keyword == "oneOf":
            return self._exactly_one(shapes, self.reader.terms(atom, keyword), comes_first)
        if keyword == "not" or keyword in UNEVALUATED:
            return self._within(shapes, self._conjuncts(atom, keyword)[0])
        for condition, then, otherwise in self._conditions(atom, keyword):
            if then or otherwise:
                passed = self._within(self._tested(shapes, condition), then, comes_first)
                failed = self._within(self._within(shapes, negated(condition)), otherwise, comes_first)
                shapes = self.algebra.join([passed, failed])
        return shapes

    def _tested(self, shapes: Shapes, condition: Term) -> Shapes:
        """An `if` tests keys, and does not declare them."""
        inside = self.shapes(condition)
        objects = tuple(shape._replace(declared=None) if shape.declared else shape for shape in inside.objects)
        return self.algebra.meet(shapes, inside._replace(objects=objects))

    def _exactly_one(self, shapes: Shapes, terms: list[Term], comes_first: bool) -> Shapes:
        branches = [self._within(shapes, term, comes_first) for term in terms]
        alone = []
        for branch, others in zip(branches, rivals(branches, self.peek), strict=True):
            spend(len(others))
            for other in others:
                branch = self._within(branch, negated(terms[other]), may_defer=True)
            alone.append(branch)
        return self.algebra.join(alone)

    def _failing(self, atom: Atom) -> Iterator[Shapes]:
        """The ways to fail a subschema."""
        own = self.reader.own_shapes(atom)
        listed = self.reader.get(atom, "properties", dict) if own.objects else {}
        yield self.algebra.outside(own, {name: self.document.term(schema, atom) for name, schema in listed.items()})
        # Values of other types fail already.
        absent_types: dict[str, Any] = {kind: shapes for kind, shapes in own._asdict().items() if not shapes}
        typed = EVERY_VALUE._replace(**absent_types)
        for keyword in atom.keywords:
            if keyword in APPLICATORS:
                yield from self._failing_keyword(typed, atom, keyword)

    def _failing_keyword(self, typed: Shapes, atom: Atom, keyword: str) -> Iterator[Shapes]:
        if keyword in ("enum", "const"):
            scalars, composites = self.reader.constants(atom, keyword)
            yield self._none_of(self.algebra.meet(typed, self.algebra.outside(scalars, {})), composites)
        elif keyword == "anyOf":
            yield self._none_of(typed, self.reader.terms(atom, keyword))
        elif keyword == "oneOf":
            terms = self.reader.terms(atom, keyword)
            yield self._none_of(typed, terms)
            branches = [self._within(typed, term) for term in terms]
            for index, others in enumerate(rivals(branches, self.peek)):
                yield from (self._within(branches[index], terms[other]) for other in others if other > index)
        elif keyword in ("if", "dependencies", "dependentSchemas"):
            for condition, then, otherwise in self._conditions(atom, keyword):
                yield self._within(typed, both(condition, negated(then)))
                yield self._within(typed, both(negated(condition), negated(otherwise)))
        else:
            yield from (self._within(typed, negated(term)) for term in self._conjuncts(atom, keyword))

    def _none_of(self, shapes: Shapes, terms: list[Term]) -> Shapes:
        for term in terms:
            shapes = self._within(shapes, negated(term), may_defer=True)
        return shapes
