"""The items of an array with `uniqueItems`.

Texts are the cheapest to compare, so each value gets one spelling where it can. Otherwise the engine compares values.
"""

import json
from collections.abc import Iterable

from mask_service.automata import Automaton, Counted
from mask_service.automata.budget import spend
from mask_service.compiler import program
from mask_service.compiler.json_text import scalars
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.json_text.value_counts import ValueCounts
from mask_service.compiler.program import Distinct, Node
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import ANY_ARRAY, ANY_OBJECT, ArrayShape, ObjectShape, Shapes
from mask_service.compiler.schema.terms import FALSE, Atom, Term
from mask_service.limits import Limits

_DEEPEST_CONSTANT = 32


def _containers(shapes: Shapes, narrows: bool) -> list[ArrayShape | ObjectShape]:
    """With `narrows`, a type that the schema leaves open is narrowed to the scalars."""
    found: list[ArrayShape | ObjectShape] = [*shapes.arrays, *shapes.objects]
    if narrows and shapes.strings and shapes.numbers:
        return [shape for shape in found if shape is not ANY_ARRAY and shape is not ANY_OBJECT]
    return found


class DistinctItems:
    def __init__(self, form: NormalForm, glue: Glue, source: Atom, limits: Limits) -> None:
        self._form = form
        self._glue = glue
        self._source = source
        self._limits = limits
        self._languages: dict[Term, tuple[Counted, Counted]] = {}

    def comparison(self, terms: Iterable[Term], has_due_items: bool) -> Distinct:
        """Only a comparison of texts keeps a token budget where items are due after the first."""
        for shapes in map(self._form.shapes, terms):
            if any(self._only_text(shape, 0) is None for shape in _containers(shapes, has_due_items)):
                return Distinct.BY_VALUE
        return Distinct.BY_TEXT

    def node(self, term: Term) -> Node:
        strings, others = self._of(term)
        is_terse = scalars.is_terse(self._form.shapes(term).strings)
        return program.choice([program.lexeme(strings, quotes=2, is_terse=is_terse), program.lexeme(others)])

    def only_node(self, term: Term) -> Node:
        """Where all items share a term, listed strings need no decoding to be compared, and so take no odd escapes."""
        shapes = self._form.shapes(term).strings
        if not shapes or any(shape.values is None for shape in shapes):
            return self.node(term)
        spellings = [scalars.string_spellings(value) for shape in shapes for value in scalars.listed_strings(shape)]
        if any(len(ways) > 1 for ways in spellings):
            return self.node(term)
        quoted = Counted(Automaton.from_words(ways[0].decode() for ways in spellings))
        return program.lexeme(scalars.united([quoted, self._of(term)[1]], self._limits))

    def quoted_arrays(self, shape: ArrayShape, least: int, most: int | None) -> list[Node]:
        if shape.prefix or shape.contains:
            reason = "`uniqueItems` beside `prefixItems` or `contains` is enforced only where arguments are JSON"
            raise self._form.document.error(reason, self._source, "uniqueItems")
        return self._glue.distinct_arrays(*self._of(shape.rest), least, most)

    def require_enough(self, terms: Iterable[Term], needed: int, distinct: Distinct) -> None:
        """Otherwise an early item could take the only value that a later one has."""
        counts = ValueCounts(self._form, needed, self._limits)
        for term in terms if needed > 1 else ():
            by_value = distinct is Distinct.BY_VALUE
            if (counts.at_least(term) if by_value else sum(map(counts.of_language, self._of(term)))) < needed:
                reason = (
                    f"`uniqueItems` cannot be enforced where {needed} items are needed and one of them may have fewer "
                    "values than that; list the allowed arrays in an `enum`"
                )
                raise self._form.document.error(reason, self._source, "uniqueItems")

    def _of(self, term: Term) -> tuple[Counted, Counted]:
        """The decoded strings, and the texts of the other values."""
        if term not in self._languages:
            shapes, limits = self._form.shapes(term), self._limits
            texts = scalars.constant_texts(shapes.constants) + self._composites(shapes)
            others = [scalars.canonical_numbers(shape, limits) for shape in shapes.numbers]
            others += [Counted(Automaton.from_words(texts))] if texts else []
            strings = (scalars.string_language(shape, limits) for shape in shapes.strings)
            self._languages[term] = scalars.united(strings, limits), scalars.united(others, limits)
        return self._languages[term]

    def _composites(self, shapes: Shapes) -> list[str]:
        texts = []
        for shape in _containers(shapes, narrows=True):
            if (text := self._only_text(shape, 0)) is None:
                reason = "`uniqueItems` over arrays or objects is enforced only where arguments are JSON"
                raise self._form.document.error(reason, self._source, "uniqueItems")
            texts.append(text)
        return texts

    def _only_value(self, term: Term, depth: int) -> str | None:
        shapes = self._form.shapes(term)
        listed = [shape.values for shape in shapes.numbers] + [shape.values for shape in shapes.strings]
        if depth > _DEEPEST_CONSTANT or None in listed:
            return None
        texts: list[str | None] = [
            *scalars.constant_texts(shapes.constants),
            *(scalars.plain_decimal(value) for shape in shapes.numbers for value in shape.values or ()),
            *(json.dumps(value) for shape in shapes.strings for value in scalars.listed_strings(shape)),
        ]
        composites = _containers(shapes, narrows=False)
        if len(texts) + len(composites) != 1:
            return None
        return texts[0] if texts else self._only_text(composites[0], depth + 1)

    def _only_text(self, shape: ArrayShape | ObjectShape, depth: int) -> str | None:
        """The shape's value, if it has just one. Keys are sorted, so that equal objects are equal texts."""
        spend()
        if isinstance(shape, ArrayShape):
            is_fixed = shape == ArrayShape(shape.prefix, FALSE, len(shape.prefix))
            labels, terms, brackets = [tuple[str, ...]()] * len(shape.prefix), list(shape.prefix), "[]"
        else:
            shape = shape.under_both_readings()
            names = sorted(shape.required)
            is_closed = any(keys[:2] == (None, ()) and value == FALSE for keys, value in shape.rules)
            has_no_others = all(term == FALSE for name, term in shape.members.items() if name not in shape.required)
            is_plain = shape == ObjectShape(shape.members, shape.declared, shape.required, rules=shape.rules)
            is_fixed = is_closed and has_no_others and is_plain
            labels, brackets = [(json.dumps(name), ":") for name in names], "{}"
            terms = [shape.members[name] for name in names]
        if not is_fixed:
            return None
        tokens: list[str] = []
        for label, term in zip(labels, terms, strict=True):
            if (value := self._only_value(term, depth)) is None:
                return None
            tokens += (",", *label, value)
        return self._glue.shortest_gap().join([brackets[0], *tokens[1:], brackets[1]])
