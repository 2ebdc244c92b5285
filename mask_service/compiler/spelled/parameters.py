"""An object as tagged parameters.

In `<arg=city>Oslo</arg> <arg=days>7</arg>`, `open` is `<arg=`, `separator` is ` <arg=`, and every type of value has
the delimiters `>` and `</arg>`. That is the engine's object with other glue, so every rule on keys holds as in JSON.
Nothing but the schema says that `7` is a number here, so a reading labels each value by its delimiters' type.
"""

import functools
import re
from collections.abc import Sequence

from mask_service.automata import Automaton, Counted, python_regex
from mask_service.compiler import free_text, pieces, program
from mask_service.compiler.json_text import JsonOptions
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.json_text.objects import ObjectWriter
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.marks import marked
from mask_service.compiler.pieces import Piece
from mask_service.compiler.program import Node
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import BOOLEANS, NULL, Shapes
from mask_service.compiler.schema.terms import Term
from mask_service.compiler.spelled.notations import bare_keys, raw_strings
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

_TYPES = ("null", "boolean", "number", "array", "object", "string")
_Parameters = guide_pb2.Spelling.Parameters


class _ParameterGlue(Glue):
    def __init__(self, parameters: _Parameters, limits: Limits) -> None:
        self._limits = limits
        texts = (parameters.empty, parameters.open, "", parameters.separator, parameters.close)
        self.of_objects = [pieces.literal(text).node for text in texts]
        self._after_keys = {delimiters.open for delimiters in parameters.values.values()}
        self._keys = python_regex(rf"[^\s<>{re.escape(''.join(text[0] for text in self._after_keys))}]+", limits)

    def key_spellings(self, name: str) -> list[bytes]:
        return [name.encode(errors="ignore")] if name and not any(text in name for text in self._after_keys) else []

    def other_key(self, keys: Counted | None, members: Sequence[str], is_terse: bool = False) -> Node:
        allowed = self._keys.automaton.with_lengths(1, None, self._limits.max_automaton_states)
        return program.lexeme(bare_keys(keys, members, allowed, self._limits))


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
        self, form: NormalForm, parameters: _Parameters, writers: list[ValueWriter], marks: bool, limits: Limits
    ) -> None:
        values = parameters.values
        if set(values) - {"wrapped"} != set(_TYPES) or not all(values[name].open for name in values):
            raise GuideError(f"parameters need delimiters with an `open` for each of {', '.join(_TYPES)}")
        raw = [kind for kind in ("wrapped", "string") if kind in values and parameters.raw_strings]
        if not all(values[kind].close for kind in raw):
            raise GuideError("a raw string needs a `close`")
        self._raw_texts = {kind: free_text.closed_by(values[kind].close, limits) for kind in raw}
        self._form, self._parameters, self._writers, self._limits = form, parameters, writers, limits
        self._marks = marks
        self._types: dict[tuple[str, str], list[str]] = {}
        for name in _TYPES[:-1] if parameters.raw_strings else _TYPES:
            self._types.setdefault((values[name].open, values[name].close), []).append(name)

    def whole(self, options: JsonOptions) -> Piece:
        glue, form = _ParameterGlue(self._parameters, self._limits), self._form
        value = functools.cache(self._value)
        writer = ObjectWriter(form, glue, value, options.order, options.extra_keys, self._limits)
        objects = form.shapes(form.document.root_term).objects

        def without_empty() -> Node:
            return program.choice(writer.nodes([shape._replace(least=max(shape.least, 1)) for shape in objects]))

        may_be_empty = not self._parameters.empty and not all(shape.required or shape.least for shape in objects)
        return Piece(program.choice(writer.nodes(objects)), without_empty if may_be_empty else None)

    def _value(self, term: Term) -> Node:
        shapes, options = self._form.shapes(term), []
        for types in self._types.values():
            if any(kept := _of_types(shapes, types)):
                value = program.choice(writer.narrowed(term, kept) for writer in self._writers)
                options.append(self._delimited(value, types[0]))
        for kind, allowed in self._raw_texts.items():
            if shapes.constants & NULL and self._parameters.values[kind] == self._parameters.values["null"]:
                allowed = allowed.subtract(Automaton.from_words(["null", "None"]), self._limits.max_automaton_states)
            options.append(self._delimited(raw_strings(shapes.strings, allowed, self._limits), kind))
        return program.choice(options)

    def _delimited(self, value: Node, kind: str) -> Node:
        delimiters = self._parameters.values[kind]
        piece = pieces.concat([pieces.literal(delimiters.open), Piece(value), pieces.literal(delimiters.close)])
        return (marked(piece, kind) if self._marks else piece).node
