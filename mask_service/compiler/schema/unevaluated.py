"""Rewrites `unevaluatedProperties` and `unevaluatedItems` in terms of other keywords.

What a subschema evaluates depends on which of its branches hold. So the keyword becomes one case for each way in which
they can, and in each case it is a plain `additionalProperties` or `items`.

{"properties": {"a": true}, "if": C, "then": {"properties": {"b": true}}, "unevaluatedProperties": false}

Let C be {"required": ["a"]}. The key `b` is evaluated only where C holds, so no one list of names will do: {"a": 1,
"b": 2} is valid and {"b": 2} is not. The keyword becomes an `anyOf` of two cases:

    C      and {"properties": {"a": true, "b": true}, "additionalProperties": false}
    not C  and {"properties": {"a": true}, "additionalProperties": false}

Independent conditions multiply the cases. A branch that evaluates nothing adds none.
"""

from typing import Any, NamedTuple

from mask_service.automata.budget import spend
from mask_service.compiler.schema.dialects import DRAFT_2019
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.keywords import KeywordReader
from mask_service.compiler.schema.terms import FALSE, TRUE, Atom, Term, both, negated
from maskwire_proto.keywords import REFERENCES

_CASE_STEPS = 20


class _Case(NamedTuple):
    """Where `condition` holds, this much is evaluated."""

    condition: Term = TRUE
    everything: bool = False
    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    leading: int = 0
    contained: tuple[Term, ...] = ()


_NOTHING = [_Case()]


class UnevaluatedRewriter:
    def __init__(self, document: Document, reader: KeywordReader, keyword: str) -> None:
        self._document = document
        self._reader = reader
        self._keyword = keyword
        self._of_keys = keyword == "unevaluatedProperties"

    def rewritten(self, atom: Atom) -> Term:
        """Equal to the keyword wherever the rest of the subschema holds."""
        rest = self._reader.term(atom, self._keyword)
        cases = self._cases(atom)
        written: list[Any] = []
        for case in cases:
            parts = [(condition,) for condition in case.condition]
            if not case.everything:
                parts.append((Atom(self._plain(case, rest, atom), atom.origin),))
            written.append((Atom({"allOf": parts}, atom.origin),))
        return (Atom({"anyOf": written}, atom.origin),)

    def _plain(self, case: _Case, rest: Term, atom: Atom) -> dict[str, Any]:
        if self._of_keys:
            listed = {"properties": dict.fromkeys(case.names, True)} if case.names else {}
            return {**listed, "patternProperties": dict.fromkeys(case.patterns, True), "additionalProperties": rest}
        item = (Atom({"anyOf": [rest, *case.contained]}, atom.origin),) if case.contained else rest
        return {"prefixItems": [True] * case.leading, "items": item}

    def _own(self, atom: Atom) -> _Case:
        keywords, get = atom.keywords, self._reader.get
        if self._of_keys:
            names, patterns = tuple(get(atom, "properties", dict)), tuple(get(atom, "patternProperties", dict))
            return _Case(TRUE, "additionalProperties" in keywords, names, patterns)
        first, rest = self._reader.tuple_keywords(atom)
        counts = "contains" in keywords and atom.dialect.name != DRAFT_2019.name
        contained = (self._reader.term(atom, "contains"),) if counts else ()
        return _Case(TRUE, rest in keywords, leading=len(get(atom, first, list)), contained=contained)

    def _inner(self, term: Term) -> list[_Case]:
        if not term or term == FALSE:
            return _NOTHING
        return [_Case(everything=True)] if self._keyword in term[0].keywords else self._cases(term[0])

    def _when(self, condition: Term, cases: list[_Case]) -> list[_Case]:
        return self._product([_Case(condition)], cases)

    def _either_way(self, condition: Term, then: list[_Case], otherwise: list[_Case]) -> list[_Case]:
        if then == otherwise == _NOTHING:
            return _NOTHING
        return self._when(condition, then) + self._when(negated(condition), otherwise)

    def _cases(self, atom: Atom) -> list[_Case]:
        """They cover the values that satisfy the subschema, and do not overlap there."""
        reader, own = self._reader, self._own(atom)
        if own.everything:
            return [own]
        factors = [self._inner(term) for term in reader.terms(atom, "allOf")]
        factors += [self._inner(self._document.referenced(atom, key)) for key in atom.keywords if key in REFERENCES]
        factors += [self._either_way(term, self._inner(term), _NOTHING) for term in reader.terms(atom, "anyOf")]
        branches = [(term, self._inner(term)) for term in reader.terms(atom, "oneOf")]
        if any(cases != _NOTHING for _, cases in branches):
            factors.append([case for term, cases in branches for case in self._when(term, cases)])
        if "if" in atom.keywords:
            condition, then, otherwise = (reader.term(atom, keyword) for keyword in ("if", "then", "else"))
            passed = self._product(self._inner(condition), self._inner(then))
            factors.append(self._either_way(condition, passed, self._inner(otherwise)))
        for keyword in ("dependencies", "dependentSchemas") if self._of_keys else ():
            for name, term in reader.dependent_terms(atom, keyword):
                factors.append(self._either_way(having(name, atom), self._inner(term), _NOTHING))
        cases = [own]
        for factor in factors:
            cases = self._product(cases, factor)
        return cases

    def _product(self, first: list[_Case], second: list[_Case]) -> list[_Case]:
        spend(_CASE_STEPS * len(first) * len(second))
        return [
            _Case(
                condition,
                a.everything or b.everything,
                a.names + b.names,
                a.patterns + b.patterns,
                max(a.leading, b.leading),
                a.contained + b.contained,
            )
            for a in first
            for b in second
            if (condition := both(a.condition, b.condition)) != FALSE
        ]


def having(name: str, atom: Atom) -> Term:
    """The objects with this key."""
    return (Atom({"type": "object", "required": [name]}, atom.origin),)
