"""Writes a schema's shapes as models write a tool's arguments, where that is not JSON. guide.proto has the fields."""

from mask_service.automata.memo import memoised
from mask_service.compiler import program
from mask_service.compiler.json_text import JsonOptions
from mask_service.compiler.json_text.glue import Glue, glue_for
from mask_service.compiler.json_text.unsatisfiable import explain
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.pieces import Piece
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.spelled.notations import PythonGlue, QuotedGlue
from mask_service.compiler.spelled.parameters import ParameterWriter
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2


def spelled_part(options: JsonOptions, spelling: guide_pb2.Spelling, marks: bool, limits: Limits) -> Piece:
    return _remembered((options, spelling.SerializeToString(deterministic=True), marks, limits), limits)[0]


def _bytes_of(part: tuple[Piece, int]) -> int:
    return part[1]


@memoised(_bytes_of)
def _remembered(key: tuple[JsonOptions, bytes, bool, Limits], limits: Limits) -> tuple[Piece, int]:
    options, spelling = key[0], guide_pb2.Spelling.FromString(key[1])
    form = NormalForm(Document(options.schema, limits), limits)
    json = glue_for(options.whitespace, limits)

    def writer(glue: Glue) -> ValueWriter:
        return ValueWriter(form, glue, options.order, options.extra_keys, limits)

    writers = [writer(glue) for glue in _notations(spelling, json, limits)]
    if spelling.HasField("parameters"):
        piece = ParameterWriter(form, spelling.parameters, writers, key[2], limits).whole(options)
    else:
        piece = Piece(program.choice(each.whole(form.document.root_term) for each in writers))
    encoded = program.encode(piece.node)
    if not program.is_dead(encoded):
        return piece, len(options.schema) + program.bytes_held(encoded)
    if program.is_dead(program.encode((plain := writer(json)).whole(form.document.root_term))):
        raise explain(form, plain)
    raise GuideError("no value of the schema can be written in this spelling: a key or a string would hold a delimiter")


def _notations(spelling: guide_pb2.Spelling, json: Glue, limits: Limits) -> list[Glue]:
    if spelling.quote and spelling.python:
        raise GuideError("a spelling takes `quote` or `python`, and not both")
    if spelling.quote:
        return [QuotedGlue(spelling.quote, json.gap, limits)]
    return [json, PythonGlue(json.gap, limits)] if spelling.python else [json]
