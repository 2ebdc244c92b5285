"""Reads what a subschema says of a value by itself, without its references and Boolean keywords."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from mask_service.automata import NumberSpec, Readings, SchemaPattern, string_format
from mask_service.automata.number_spec import Exact
from mask_service.automata.quotes import quotes_of
from mask_service.compiler.schema import shapes
from mask_service.compiler.schema.dialects import Step
from mask_service.compiler.schema.document import Document, shown
from mask_service.compiler.schema.presence import ALWAYS, Presence
from mask_service.compiler.schema.shapes import (
    ArrayShape,
    Contains,
    Keys,
    NumberShape,
    ObjectShape,
    Rule,
    Shapes,
    StringShape,
)
from mask_service.compiler.schema.terms import TRUE, Atom, Term, both
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import ARRAY_KEYWORDS, NUMBER_KEYWORDS, OBJECT_KEYWORDS, QUOTE, STRING_KEYWORDS

_TYPES = {
    "null": Shapes(shapes.NULL),
    "boolean": Shapes(shapes.BOOLEANS),
    "integer": Shapes(numbers=(shapes.ANY_INTEGER,)),
    "number": Shapes(numbers=(shapes.ANY_NUMBER,)),
    "string": Shapes(strings=(shapes.ANY_STRING,)),
    "array": Shapes(arrays=(shapes.ANY_ARRAY,)),
    "object": Shapes(objects=(shapes.ANY_OBJECT,)),
}
_LARGEST_COUNT = 2**31 - 1
_LARGEST_EXPONENT = 1000
_ONLY_STR = frozenset([str])
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}


class KeywordReader:
    def __init__(self, document: Document, presence: Presence, limits: Limits) -> None:
        self._patterns: dict[tuple[str, int | None], SchemaPattern] = {}
        self._document = document
        self._presence = presence
        self._limits = limits

    def own_shapes(self, atom: Atom) -> Shapes:
        """At most one shape of each type, whose terms each have at most one atom, but for the members'."""
        keywords = atom.keywords
        typed = self._types(atom) if "type" in keywords else shapes.EVERY_VALUE
        if len(keywords) == 1 and typed is not shapes.EVERY_VALUE:
            return typed
        constants, numbers, strings, arrays, objects = typed
        if numbers and not NUMBER_KEYWORDS.isdisjoint(keywords):
            numbers = self._numbers(atom, numbers[0].spec.multiples)
        if strings and not STRING_KEYWORDS.isdisjoint(keywords):
            strings = self._strings(atom)
        if arrays and not ARRAY_KEYWORDS.isdisjoint(keywords):
            arrays = (self._array(atom),)
        if objects and not OBJECT_KEYWORDS.isdisjoint(keywords):
            objects = (self._object(atom),)
        return Shapes(constants, numbers, strings, arrays, objects)

    def get(self, atom: Atom, keyword: str, kind: type) -> Any:
        """The keyword's value, or an empty one of its kind."""
        if keyword not in atom.keywords:
            return kind()
        value = atom.keywords[keyword]
        if type(value) is not kind:
            raise self._document.error(f"`{keyword}` must be {_KINDS[kind]}, not {shown(value)}", atom, keyword)
        return value

    def term(self, atom: Atom, keyword: str) -> Term:
        return self._document.term(atom.keywords.get(keyword, True), atom, keyword)

    def terms(self, atom: Atom, keyword: str) -> list[Term]:
        listed = self.get(atom, keyword, list)
        return [self._document.term(schema, atom, keyword, index) for index, schema in enumerate(listed)]

    def dependent_terms(self, atom: Atom, keyword: str) -> list[tuple[str, Term]]:
        """Each key, and what the object must satisfy if it has that key."""
        return [
            (name, self._document.term(schema, atom, keyword, name))
            for name, schema in self.get(atom, keyword, dict).items()
            if keyword == "dependentSchemas" or type(schema) is not list
        ]

    def constants(self, atom: Atom, keyword: str) -> tuple[Shapes, list[Term]]:
        """The scalars of an `enum` or a `const`, and a term for each array or object."""
        values = self.get(atom, keyword, list) if keyword == "enum" else [atom.keywords[keyword]]
        strings = [value for value in values if type(value) is str]
        constants, numbers, has_point, composites = 0, set[Exact](), False, []
        for value in values if len(strings) < len(values) else ():
            if value is None or type(value) is bool:
                constants |= shapes.NULL if value is None else shapes.TRUE_VALUE if value else shapes.FALSE_VALUE
            elif type(value) is int:
                numbers.add(value)
            elif type(value) is Decimal:
                numbers.add(number := self._exact(value, atom, keyword))
                has_point |= number.denominator == 1
            elif type(value) is not str:
                composites.append(_composite(value, atom))
        return Shapes(
            constants,
            (NumberShape(values=frozenset(numbers), has_point=has_point),) if numbers else (),
            (StringShape(values=frozenset(strings)),) if strings else (),
        ), composites

    def _types(self, atom: Atom) -> Shapes:
        written = atom.keywords["type"]
        if type(written) is str and written in _TYPES and "nullable" not in atom.keywords:
            return _TYPES[written]
        names = written if type(written) is list else [written]
        for name in names:
            if type(name) is not str or name not in _TYPES:
                raise self._document.error(f"{shown(name)} is not a type: use {', '.join(_TYPES)}", atom, "type")
        if atom.keywords.get("nullable") is True:
            names = [*names, "null"]
        return Shapes(
            shapes.NULL * ("null" in names) | shapes.BOOLEANS * ("boolean" in names),
            (shapes.ANY_NUMBER,) if "number" in names else (shapes.ANY_INTEGER,) * ("integer" in names),
            (shapes.ANY_STRING,) * ("string" in names),
            (shapes.ANY_ARRAY,) * ("array" in names),
            (shapes.ANY_OBJECT,) * ("object" in names),
        )

    def _exact(self, value: object, atom: Atom, keyword: str) -> Exact:
        if type(value) is Decimal and max(abs(value.adjusted()), len(value.as_tuple().digits)) > _LARGEST_EXPONENT:
            reason = f"the number has more than {_LARGEST_EXPONENT} digits"
            raise self._document.error(reason, atom, keyword, kind=GuideTooLarge)
        if type(value) is int:
            return value
        if type(value) is Decimal:
            return Fraction(value)
        raise self._document.error(f"`{keyword}` must be a number, not {shown(value)}", atom, keyword)

    def _bound(self, atom: Atom, inclusive: str, exclusive: str, sign: int) -> tuple[Exact | None, bool]:
        keywords = atom.keywords
        bound = self._exact(keywords[inclusive], atom, inclusive) if inclusive in keywords else None
        strict = keywords.get(exclusive, False)
        if type(strict) is bool:
            return bound, strict and bound is not None
        strict = self._exact(strict, atom, exclusive)
        return (strict, True) if bound is None or strict * sign >= bound * sign else (bound, False)

    def _numbers(self, atom: Atom, multiples: tuple[Exact, ...]) -> tuple[NumberShape, ...]:
        if "multipleOf" in atom.keywords:
            step = self._exact(atom.keywords["multipleOf"], atom, "multipleOf")
            if step <= 0:
                raise self._document.error("`multipleOf` must be greater than 0", atom, "multipleOf")
            multiples = tuple(sorted({*multiples, step}))
        low = self._bound(atom, "minimum", "exclusiveMinimum", 1)
        high = self._bound(atom, "maximum", "exclusiveMaximum", -1)
        return (NumberShape(NumberSpec(*low, *high, multiples)),)

    def _count(self, atom: Atom, keyword: str) -> int:
        count = atom.keywords[keyword]
        if type(count) is not int or count < 0:
            exact = self._exact(count, atom, keyword)
            if exact < 0 or exact.denominator != 1:
                raise self._document.error(f"`{keyword}` must be a whole number, not {shown(count)}", atom, keyword)
            count = int(exact)
        return count

    def _counts(self, atom: Atom, low: str, high: str, default: int = 0) -> tuple[int, int | None]:
        least = self._count(atom, low) if low in atom.keywords else default
        most = self._count(atom, high) if high in atom.keywords else None
        if least > _LARGEST_COUNT:
            raise self._document.error(f"`{low}` is above {_LARGEST_COUNT}", atom, low, kind=GuideTooLarge)
        # No output is that long.
        return least, None if most is None or most >= _LARGEST_COUNT else most

    def _pattern(self, pattern: str, atom: Atom, *steps: Step, longest: int | None = None) -> SchemaPattern:
        try:
            if (pattern, longest) not in self._patterns:
                self._patterns[pattern, longest] = SchemaPattern(pattern, self._limits, longest)
        except GuideError as error:
            raise self._document.error(error.reason, atom, *steps, kind=type(error)) from None
        return self._patterns[pattern, longest]

    def _strings(self, atom: Atom) -> tuple[StringShape, ...]:
        least, most = self._counts(atom, "minLength", "maxLength")
        has_pattern = "pattern" in atom.keywords
        patterns = (
            (self._pattern(self.get(atom, "pattern", str), atom, "pattern", longest=most),) if has_pattern else ()
        )
        name = self.get(atom, "format", str)
        formats = frozenset([(name, True)] if string_format(name) else ())
        return (StringShape(least, most, formats=formats, patterns=(*patterns, *self._quotes(atom))),)

    def _quotes(self, atom: Atom) -> tuple[Readings, ...]:
        if QUOTE not in atom.keywords:
            return ()
        quote = {"unit": "word", **self.get(atom, QUOTE, dict)}
        try:
            if set(quote) != {"source", "unit"} or not all(type(value) is str for value in quote.values()):
                raise GuideError(f"`{QUOTE}` takes the string `source`, and may have the string `unit`")
            return (quotes_of(quote["source"], quote["unit"], self._limits),)
        except GuideError as error:
            raise self._document.error(error.reason, atom, QUOTE, kind=type(error)) from None

    def tuple_keywords(self, atom: Atom) -> tuple[str, str]:
        """The keywords for the first items and for the rest."""
        is_old_form = type(atom.keywords.get("items")) is list and "prefixItems" not in atom.keywords
        return ("items", "additionalItems") if is_old_form else ("prefixItems", "items")

    def _array(self, atom: Atom) -> ArrayShape:
        first, rest = self.tuple_keywords(atom)
        contains: tuple[Contains, ...] = ()
        if "contains" in atom.keywords:
            contains = (Contains(self.term(atom, "contains"), *self._counts(atom, "minContains", "maxContains", 1)),)
        return ArrayShape(
            tuple(self.terms(atom, first)) if first in atom.keywords else (),
            self.term(atom, rest),
            *self._counts(atom, "minItems", "maxItems"),
            contains,
            atom if self.get(atom, "uniqueItems", bool) else None,
        )

    def _names(self, names: object, atom: Atom, *steps: Step) -> Sequence[str]:
        if type(names) is not list or not _ONLY_STR.issuperset(map(type, names)):
            raise self._document.error(f"this must be an array of strings, not {shown(names)}", atom, *steps)
        return names

    def _rules(self, atom: Atom, members: dict[str, Term]) -> tuple[Rule, ...]:
        rules = []
        for text, schema in self.get(atom, "patternProperties", dict).items():
            pattern = self._pattern(text, atom, "patternProperties", text)
            rules.append(Rule(Keys(pattern), self._document.term(schema, atom, "patternProperties", text)))
        if "additionalProperties" in atom.keywords:
            patterns = tuple(rule.keys.pattern for rule in rules if rule.keys.pattern)
            rules.append(Rule(Keys(None, patterns, frozenset(members)), self.term(atom, "additionalProperties")))
        return tuple(rules)

    def _object(self, atom: Atom) -> ObjectShape:
        keywords, term = atom.keywords, self._document.term
        listed = self.get(atom, "properties", dict)
        members = {name: term(schema, atom, "properties", name) for name, schema in listed.items()}
        required = self._names(keywords["required"], atom, "required") if "required" in keywords else ()
        mentioned, conditions, formula = list(required), [], ALWAYS
        for keyword in filter(keywords.__contains__, ("dependencies", "dependentRequired")):
            for name, others in self.get(atom, keyword, dict).items():
                if keyword == "dependentRequired" or type(others) is list:
                    mentioned += (name, *self._names(others, atom, keyword, name))
                    has_it, has_others = self._presence.all_of([name]), self._presence.all_of(others)
                    conditions.append(self._presence.choose(has_it, has_others, ALWAYS))
        # A diagram grows cheaply only at its top.
        for condition in reversed(conditions):
            formula = self._presence.both(condition, formula)
        shape = ObjectShape(
            members,
            tuple(members) or None,
            frozenset(required),
            formula,
            self._rules(atom, members) if "additionalProperties" in keywords or "patternProperties" in keywords else (),
            self.term(atom, "propertyNames") if "propertyNames" in keywords else TRUE,
            *self._counts(atom, "minProperties", "maxProperties"),
        )
        if "patternProperties" in keywords:
            for name, value in members.items():
                members[name] = both(value, shape.ruled_value(name))
        for name in mentioned:
            if name not in members:
                members[name] = shape.ruled_value(name)
        return shape


def _composite(value: list[Any] | dict[str, Any], atom: Atom) -> Term:
    def equal_to(item: object) -> Term:
        return (Atom({"const": item}, atom.origin),)

    keywords: dict[str, Any]
    if isinstance(value, list):
        keywords = {"type": "array", "prefixItems": list(map(equal_to, value)), "items": False, "minItems": len(value)}
    else:
        properties = {name: equal_to(item) for name, item in value.items()}
        keywords = {"type": "object", "properties": properties, "required": list(value), "additionalProperties": False}
    return (Atom(keywords, atom.origin),)
