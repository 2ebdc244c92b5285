"""An object as tagged parameters.

In `<arg=city>Oslo</arg> <arg=days>7</arg>`, `open` is `<arg=`, `separator` is ` <arg=`, and every type of value has
the delimiters `>` and `</arg>`. That is the engine's object with other glue, so every rule on keys holds as in JSON.
Nothing but the schema says that `7` is a number here, so a reading labels each value by its delimiters' type.
"""

import functools
import re
from collections.abc import Sequence

from mask_service.automata import Automaton, Counted, python_regex
from mask_service.automata.memo import memoised
from mask_service.compiler import free_text, pieces, program
from mask_service.compiler.json_text import JsonOptions
from mask_service.compiler.json_text.glue import Glue, glue_for
from mask_service.compiler.json_text.objects import ObjectWriter
from mask_service.compiler.json_text.scalars import string_language
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import Node, RepeatState
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import BOOLEANS, NULL, ArrayShape, Shapes
from mask_service.compiler.schema.terms import TRUE, Term
from mask_service.compiler.spelled.arrays import ArraysOrJson
from mask_service.compiler.spelled.notations import IDENTIFIER, bare_keys, raw_strings, within
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

_TYPES = ("null", "boolean", "number", "array", "object", "string")
_CONTAINERS = ("array", "object")
_GLUE_BYTES = 16_384


class _ParameterGlue(Glue):
    def __init__(self, spelling: guide_pb2.Spelling, whitespace: str | None, limits: Limits) -> None:
        parameters = self.parameters = spelling.parameters
        values, self._is_strict = parameters.values, spelling.strict
        if set(values) - {"wrapped", "padded"} != set(_TYPES) or not all(values[name].open for name in values):
            raise GuideError(f"parameters need delimiters with an `open` for each of {', '.join(_TYPES)}")
        self._limits, self._gap = limits, pieces.language(Counted(glue_for(whitespace, limits).gap))
        raw = [kind for kind in ("wrapped", "string", "padded") if kind in values and parameters.raw_strings]
        if not all(self._bare(values[kind].close) for kind in raw):
            raise GuideError("a raw string needs a `close`")
        self.raw_texts = {kind: free_text.closed_by(self._bare(values[kind].close), limits) for kind in raw}
        self.delimiters = {kind: (self.text(one.open), self.text(one.close)) for kind, one in values.items()}
        texts = (parameters.empty, parameters.open, parameters.after_key, parameters.separator, parameters.close)
        self.of_objects = [self.text(text).node for text in texts]
        self._after_keys = {self._bare(parameters.after_key + one.open) or " " for one in values.values()}
        others = rf"[^\s<>{re.escape(''.join(sorted(text[0] for text in self._after_keys)))}]+"
        self._allowed = free_text.holding_none(spelling.excluding, limits)
        keys = python_regex(IDENTIFIER if spelling.strict else others, limits).automaton
        states = limits.max_automaton_states
        self._keys = keys.with_lengths(1, None, states).intersect(self._allowed, states)
        # Items are compared as they stand between their delimiters, as between quotes.
        self.quote = values["string"].open
        self.empty_array = program.EMPTY_TEXT
        self._item = self.text(parameters.nested.item_open), self.text(parameters.nested.item_close)
        self._close = self.text(parameters.nested.list_close).node
        if parameters.HasField("nested") and not (self._bare(parameters.nested.item_open) and raw):
            raise GuideError("nested parameters need an `item_open` and `raw_strings`")

    def _bare(self, delimiter: str) -> str:
        return delimiter.replace(self.parameters.gap, "")

    def text(self, delimiter: str) -> Piece:
        first, *rest = delimiter.split(self.parameters.gap) if self.parameters.gap else [delimiter]
        later = [piece for part in rest for piece in (self._gap, pieces.literal(part))]
        return pieces.concat([pieces.literal(first), *later])

    def key_spellings(self, name: str) -> list[bytes]:
        is_plain = name and not any(text in name for text in self._after_keys) and self._allowed.accepts(name)
        return [name.encode(errors="ignore")] if is_plain else []

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        # Nothing could make the second key repeat a first one that the schema does not name.
        if self.parameters.after_second_key and self._is_strict:
            return program.DEAD
        return program.lexeme(bare_keys(keys, members, self._keys, self._limits))

    def member_value(self, name: str | None, value: Node) -> Node:
        if not (after := self.parameters.after_second_key):
            return value
        key = [program.lexeme(Counted(self._keys))] if name is None else []
        return program.sequence([value, *key, pieces.literal((name or "") + after).node])

    def item(self, value: Node) -> Node:
        return program.sequence([self._item[0].node, value, self._item[1].node])

    def array(
        self, states: list[RepeatState], least: int, most: int | None, distinct: program.Distinct = program.Distinct.NO
    ) -> Node:
        return program.sequence([program.repeat(states, max(least, 1), most, None), self._close])

    def distinct_arrays(self, strings: Counted, others: Counted, least: int, most: int | None) -> list[Node]:
        delimiters = {(one.open, one.close) for one in map(self.parameters.values.__getitem__, _TYPES[:3])}
        if len(delimiters) > 1 and not others.is_empty:
            raise GuideError("`uniqueItems` in nested parameters needs null, Booleans and numbers to share delimiters")
        filled = self.raw_texts["string"].with_lengths(1, None, self._limits.max_automaton_states)
        scalars = python_regex(r"[^\[{].*", self._limits).automaton
        arrays = []
        for kind, language, allowed in (("string", strings, filled), ("number", others, scalars)):
            before, after = (piece.node for piece in self.delimiters[kind])
            between = program.sequence([after, self._item[1].node, self._item[0].node, before])
            states = [RepeatState(True, [(program.lexeme(within(language, allowed, self._limits)), 0)])]
            items = program.repeat(states, max(least, 1), most, between, program.Distinct.BY_TEXT)
            arrays.append(program.sequence([self.item(program.sequence([before, items, after])), self._close]))
        return arrays


@memoised(lambda _: _GLUE_BYTES)
def _glue(key: tuple[bytes, str | None], limits: Limits) -> _ParameterGlue:
    return _ParameterGlue(guide_pb2.Spelling.FromString(key[0]), key[1], limits)


def _of_types(shapes: Shapes, types: Sequence[str]) -> Shapes:
    return Shapes(
        shapes.constants & (NULL * ("null" in types) | BOOLEANS * ("boolean" in types)),
        shapes.numbers if "number" in types else (),
        shapes.strings if "string" in types else (),
        shapes.arrays if "array" in types else (),
        shapes.objects if "object" in types else (),
    )


class ParameterWriter:
    def __init__(
        self,
        form: NormalForm,
        options: JsonOptions,
        spelling: bytes,
        writers: list[ValueWriter],
        as_json: ValueWriter | None,
        marks: bool,
        limits: Limits,
    ) -> None:
        glue = self._glue = _glue((spelling, options.whitespace), limits)
        self._form, self._writers, self._marks, self._limits = form, writers, marks, limits
        parameters, value = glue.parameters, functools.cache(self._value)
        self.objects = ObjectWriter(form, glue, value, options.order, options.extra_keys, limits)
        self._arrays = ArraysOrJson(form, glue, lambda term: glue.item(value(term)), as_json, limits)
        self._pending: list[tuple[Node, Shapes]] = []
        self._nested = _CONTAINERS if parameters.HasField("nested") else ()
        self._types: dict[tuple[str, str], list[str]] = {}
        for name in _TYPES[:-1] if parameters.raw_strings else _TYPES:
            if name not in self._nested:
                self._types.setdefault((parameters.values[name].open, parameters.values[name].close), []).append(name)

    def whole(self, ends: Sequence[str]) -> Piece:
        term = self._form.document.root_term
        shapes = self._form.shapes(term)
        if not (objects := shapes.objects):
            return self._bare(term, shapes, ends)

        def without_empty() -> Node:
            return self._finished(self.objects.nodes([shape._replace(least=max(shape.least, 1)) for shape in objects]))

        is_bare = self._glue.text(self._glue.parameters.empty).without_empty is not None
        may_be_empty = is_bare and not all(shape.required or shape.least for shape in objects)
        return Piece(self._finished(self.objects.nodes(objects)), without_empty if may_be_empty else None)

    def _bare(self, term: Term, shapes: Shapes, ends: Sequence[str]) -> Piece:
        """A value that is no object has no parameters. It is written as inside one, without the delimiters."""
        allowed = self._glue.raw_texts.get("string")
        others = shapes._replace(strings=()) if allowed else shapes
        options = [Piece(writer.narrowed(term, others)) for writer in self._writers]
        if allowed:
            for end in ends:
                allowed = allowed.intersect(free_text.closed_by(end, self._limits), self._limits.max_automaton_states)
            languages = (string_language(shape, self._limits) for shape in shapes.strings)
            options += (pieces.language(within(language, allowed, self._limits)) for language in languages)
        return pieces.any_of(options)

    def _finished(self, options: list[Node]) -> Node:
        while self._pending:
            node, shapes = self._pending.pop()
            arrays = [option for shape in shapes.arrays for option in self._array(shape)]
            node.become(program.choice([*arrays, *self.objects.nodes(shapes.objects)]))
        return program.choice(options)

    def _array(self, shape: ArrayShape) -> list[Node]:
        """Unique items are compared without their delimiters, so a reading, which needs those, skips the comparison."""
        if self._marks and shape.unique:
            shape = shape._replace(unique=None)
            return [*self._arrays.nodes(shape), *self._arrays.as_json(shape)]
        return self._arrays.nodes(shape)

    def _value(self, term: Term) -> Node:
        shapes, options, values = self._form.shapes(term), [], self._glue.parameters.values
        for types in self._types.values():
            if any(kept := _of_types(shapes, types)):
                value = program.choice(writer.narrowed(term, kept) for writer in self._writers)
                options.append(self._delimited(value, types[0]))
        for kind in self._nested:
            if any(kept := _of_types(shapes, [kind])):
                self._pending.append((value := Node(), kept))
                options.append(self._delimited(value, kind))
        for kind, allowed in self._glue.raw_texts.items():
            strings = shapes.strings
            if "padded" in values and kind != "wrapped":
                free = self._form.shapes(TRUE).strings
                strings = tuple(shape for shape in strings if (shape in free) == (kind == "string"))
            if not strings:
                continue
            if shapes.constants & NULL and values[kind] == values["null"]:
                allowed = allowed.subtract(Automaton.from_words(["null", "None"]), self._limits.max_automaton_states)
            options.append(self._delimited(raw_strings(strings, allowed, self._limits), kind))
        return program.choice(options)

    def _delimited(self, value: Node, kind: str) -> Node:
        before, after = self._glue.delimiters[kind]
        piece = pieces.concat([before, Piece(value), after])
        return (marked(piece, kind) if self._marks else piece).node
