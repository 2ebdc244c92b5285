"""Writes a schema's shapes as the JSON texts that a model may produce. All narrowing happens here."""

import re
from typing import NamedTuple

from mask_service.automata.memo import SCHEMA_CACHE_BYTES, memoised
from mask_service.compiler import program
from mask_service.compiler.json_text.glue import glue_for
from mask_service.compiler.json_text.options import JsonOptions as JsonOptions
from mask_service.compiler.json_text.options import with_guidance
from mask_service.compiler.json_text.unsatisfiable import explain, with_unwritten_properties
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.ignored import misspelled_keywords
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.limits import Limits

_REFERENCE = re.compile(r"\$(ref|dynamicRef|recursiveRef)")
"""A recursion with no way out is dead too."""


class CompiledJson(NamedTuple):
    root: program.Node
    program: bytes


def compile_json(options: JsonOptions, limits: Limits, may_be_dead: bool = False) -> CompiledJson:
    form = NormalForm(Document(options.schema, limits, options.extra_keys), limits)
    options = with_guidance(options, form.document)
    writer = ValueWriter(form, glue_for(options.whitespace, limits), options.order, options.extra_keys, limits)
    root = program.with_warnings(writer.whole(form.document.root_term), misspelled_keywords(options.schema, limits))
    encoded = program.encode(root)
    if may_be_dead and not writer.may_have_dead_nodes and not _REFERENCE.search(options.schema):
        return CompiledJson(root, encoded)
    if root in (dead := program.dead_among(root, encoded)):
        raise explain(form, writer)
    warned = with_unwritten_properties(root, writer.objects.written, dead, form, writer, limits)
    return CompiledJson(warned, encoded if warned is root else program.encode(warned))


def _bytes_of(part: tuple[program.Node, int]) -> int:
    return part[1]


@memoised(_bytes_of, SCHEMA_CACHE_BYTES)
def _remembered(options: JsonOptions, limits: Limits) -> tuple[program.Node, int]:
    root, encoded = compile_json(options, limits)
    return root, len(options.schema) + program.bytes_held(encoded)


def json_part(options: JsonOptions, limits: Limits) -> program.Node:
    """For a schema inside a larger guide. It is remembered, so changing one tool of many compiles only that one."""
    return _remembered(options, limits)[0]
