"""The normal form. No shape leaves out a valid value: nothing is narrowed until it is written as JSON text."""

from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from mask_service.automata import NumberSpec, Readings, SchemaPattern
from mask_service.compiler.schema.presence import ALWAYS, Formula
from mask_service.compiler.schema.terms import TRUE, Atom, Term, both

NULL, TRUE_VALUE, FALSE_VALUE = 1, 2, 4
BOOLEANS = TRUE_VALUE | FALSE_VALUE


class NumberShape(NamedTuple):
    spec: NumberSpec = NumberSpec()
    values: frozenset[Fraction | int] | None = None
    """If given, the shape is just these, and they all meet `spec`."""
    has_point: bool = False
    """The schema wrote a whole number among `values` with a decimal point."""


class StringShape(NamedTuple):
    least: int = 0
    most: int | None = None
    excluded: frozenset[str] = frozenset()
    values: frozenset[str] | None = None
    """If given, the shape is those of these that meet `formats` and `patterns`, and the fields above say nothing."""
    formats: frozenset[tuple[str, bool]] = frozenset()
    """Each name, and whether the string is of that format. Many are not regular, so they stay names."""
    patterns: tuple[Readings, ...] = ()
    """Patterns that match, and ways in which others fail. A proof takes what is possible, and a text what is sure."""


class Contains(NamedTuple):
    """From `least` to `most` of the items from index `start` on satisfy the term."""

    term: Term
    least: int = 1
    most: int | None = None
    start: int = 0


class ArrayShape(NamedTuple):
    prefix: tuple[Term, ...] = ()
    rest: Term = TRUE
    least: int = 0
    most: int | None = None
    contains: tuple[Contains, ...] = ()
    unique: Atom | None = None
    """The subschema that says that no two items are equal."""
    repeats: Atom | None = None
    """The subschema whose negation says that some two are."""

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class Keys(NamedTuple):
    """The keys that match `pattern`, if there is one, and none of `not_patterns` or `not_names`."""

    pattern: SchemaPattern | None = None
    not_patterns: tuple[SchemaPattern, ...] = ()
    not_names: frozenset[str] = frozenset()

    def holds(self, name: str) -> bool:
        """Under both readings of the patterns."""
        if name in self.not_names or (self.pattern is not None and not self.pattern.sure.accepts(name)):
            return False
        return not any(pattern.may_accept(name) for pattern in self.not_patterns)

    def may_hold(self, name: str) -> bool:
        if name in self.not_names or (self.pattern is not None and not self.pattern.may_accept(name)):
            return False
        return not any(pattern.sure.accepts(name) for pattern in self.not_patterns)


class Rule(NamedTuple):
    """Each of these keys has a value that satisfies the term."""

    keys: Keys
    value: Term


class Witness(NamedTuple):
    """One of these keys is present, satisfies `name`, and has a value that satisfies `value`."""

    keys: Keys
    value: Term
    name: Term = TRUE


class ObjectShape(NamedTuple):
    members: dict[str, Term]
    """All that the value of each key that the shape mentions must satisfy, `rules` included. Never changed."""
    declared: tuple[str, ...] | None = None
    """The members that `properties` lists, in order. None if it lists none, as in a free map."""
    required: frozenset[str] = frozenset()
    formula: Formula = ALWAYS
    rules: tuple[Rule, ...] = ()
    names: Term = TRUE
    least: int = 0
    most: int | None = None
    witnesses: tuple[Witness, ...] = ()
    incidental: frozenset[str] = frozenset()
    """The members that only a negation mentions."""
    clauses: tuple[tuple["ObjectShape", ...], ...] = ()
    """The object also has one shape of each clause. Multiplying them out is put off until the keys are settled."""

    @property
    def of_all_keys(self) -> Hashable:
        """What it says of the keys as a whole, and of no one member."""
        return self.rules, self.names, self.least, self.most, self.witnesses

    def value(self, name: str) -> Term:
        term = self.members.get(name)
        return self.ruled_value(name) if term is None else term

    @property
    def has_patterns(self) -> bool:
        return bool(self.rules) and any(keys.pattern or keys.not_patterns for keys, _ in self.rules)

    def under_both_readings(self) -> "ObjectShape":
        """Narrowed, so that each member also obeys the rules that only one reading of a pattern puts it under."""
        if not self.has_patterns:
            return self
        members = dict(self.members)
        for keys, value in self.rules:
            for name, term in members.items():
                if keys.may_hold(name) and not keys.holds(name):
                    members[name] = both(term, value)
        return self._replace(members=members)

    def ruled_value(self, name: str) -> Term:
        term = TRUE
        for keys, value in self.rules:
            if keys.holds(name):
                term = both(term, value)
        return term


class Condition(tuple[ObjectShape, ...]):
    """A clause whose shapes speak only of named keys. The engine follows it as a formula."""


class Shapes(NamedTuple):
    """A union. The constants are a bit set."""

    constants: int = 0
    numbers: tuple[NumberShape, ...] = ()
    strings: tuple[StringShape, ...] = ()
    arrays: tuple[ArrayShape, ...] = ()
    objects: tuple[ObjectShape, ...] = ()


ANY_NUMBER, ANY_STRING, ANY_ARRAY, ANY_OBJECT = NumberShape(), StringShape(), ArrayShape(), ObjectShape({})
ANY_INTEGER = NumberShape(NumberSpec(multiples=(1,)))
EVERY_VALUE = Shapes(NULL | BOOLEANS, (ANY_NUMBER,), (ANY_STRING,), (ANY_ARRAY,), (ANY_OBJECT,))
NO_VALUE = Shapes()
