"""Terms: conjunctions of a document's subschemas and their negations.

A shape holds terms for its keys and items, and their own shapes are found only when needed. A document has finitely
many terms, so intersections and complements of recursive schemas come to an end.
"""

from typing import Any

from mask_service.automata.budget import spend
from mask_service.compiler.schema.dialects import UNDECLARED, Dialect


class Atom:
    """A subschema, or its negation."""

    __slots__ = ("_opposite", "dialect", "is_positive", "keywords", "origin")

    def __init__(self, keywords: dict[str, Any], origin: object, dialect: Dialect = UNDECLARED) -> None:
        self.keywords = keywords
        """Only those that assert something. Where the compiler wrote them, a subschema may be a term."""
        self.origin = origin
        """The object in the document that errors point to."""
        self.dialect = dialect
        self.is_positive = True
        self._opposite: Atom | None = None

    @property
    def opposite(self) -> "Atom":
        if self._opposite is None:
            other = Atom(self.keywords, self.origin, self.dialect)
            other.is_positive, other._opposite = False, self
            self._opposite = other
        return self._opposite


Term = tuple[Atom, ...]
"""In the order of the document, which gives the order of keys."""

_EVERYTHING = Atom({}, None)
TRUE: Term = ()
FALSE: Term = (_EVERYTHING.opposite,)


def both(first: Term, second: Term) -> Term:
    if not first or second == FALSE:
        return second
    if not second or first in (FALSE, second):
        return first
    spend(len(first) * len(second) / 32)
    added = tuple(atom for atom in second if atom not in first)
    if any(atom._opposite in first for atom in added):
        return FALSE
    return first + added


def negated(term: Term) -> Term:
    """Of a term with at most one atom, as each subschema's is."""
    if not term:
        return FALSE
    (atom,) = term
    return TRUE if term == FALSE else (atom.opposite,)
