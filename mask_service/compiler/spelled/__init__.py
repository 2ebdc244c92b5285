"""Writes a schema's shapes as models write a tool's arguments, where that is not JSON. guide.proto has the fields."""

import itertools
from collections.abc import Sequence

from mask_service.automata.budget import unpaid
from mask_service.automata.memo import SCHEMA_CACHE_BYTES, memoised
from mask_service.compiler import program
from mask_service.compiler.json_text import JsonOptions
from mask_service.compiler.json_text.glue import Glue, glue_for
from mask_service.compiler.json_text.options import with_guidance
from mask_service.compiler.json_text.unsatisfiable import explain, with_unwritten_properties
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.pieces import Piece
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.ignored import misspelled_keywords
from mask_service.compiler.spelled.arrays import NotationWriter
from mask_service.compiler.spelled.exclusions import Exclusions, NarrowedForm
from mask_service.compiler.spelled.notations import ExcludingGlue, PythonGlue, QuotedGlue
from mask_service.compiler.spelled.parameters import ParameterWriter
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2


def spelled_part(
    options: JsonOptions, spelling: guide_pb2.Spelling, marks: bool, limits: Limits, ends: Sequence[str] = ()
) -> Piece:
    """`ends` close the tag around the value, so a string without delimiters of its own cannot hold them."""
    return _remembered((options, spelling.SerializeToString(deterministic=True), marks, tuple(ends)), limits)[0]


def _bytes_of(part: tuple[Piece, int]) -> int:
    return part[1]


@memoised(_bytes_of, SCHEMA_CACHE_BYTES)
def _remembered(key: tuple[JsonOptions, bytes, bool, tuple[str, ...]], limits: Limits) -> tuple[Piece, int]:
    options, spelling, marks, ends = key
    document = Document(options.schema, limits, options.extra_keys)
    options = with_guidance(options, document)
    json, notations, exclusions = _notations((spelling, options.whitespace), limits)
    form = NarrowedForm(document, exclusions, limits)
    message = guide_pb2.Spelling.FromString(spelling)
    # A strict spelling is read by someone else's parser, which may know no JSON.
    as_json = None if message.strict else ValueWriter(form, json, options.order, options.extra_keys, limits)
    writers: list[ValueWriter] = [NotationWriter(form, glue, options, as_json, limits) for glue in notations]
    written = [writer.objects.written for writer in writers]
    if message.HasField("parameters"):
        parameters = ParameterWriter(form, options, spelling, writers, as_json, marks, limits)
        piece = parameters.whole(ends)
        written.append(parameters.objects.written)
    else:
        piece = Piece(program.choice(each.whole(document.root_term) for each in writers))
    encoded = program.encode(piece.node)
    dead = program.dead_among(piece.node, encoded)
    plain = ValueWriter(form.exact, glue_for(options.whitespace, limits), options.order, options.extra_keys, limits)
    if piece.node not in dead:
        node = with_unwritten_properties(piece.node, itertools.chain(*written), dead, form.exact, plain, limits)
        node = program.with_warnings(node, misspelled_keywords(options.schema, limits))
        return piece._replace(node=node), len(options.schema) + program.bytes_held(encoded)
    if program.is_dead(program.encode(plain.whole(document.root_term))):
        raise explain(form.exact, plain)
    raise GuideError(
        "no value of the schema can be written in this spelling: a key or a string would hold a delimiter or an "
        "excluded text"
    )


@unpaid
def _bytes_of_notations(found: tuple[Glue, list[Glue], Exclusions]) -> int:
    return sum(program.bytes_held(program.encode(glue.any_value)) for glue in found[1])


@memoised(_bytes_of_notations)
def _notations(key: tuple[bytes, str | None], limits: Limits) -> tuple[Glue, list[Glue], Exclusions]:
    spelling, json = guide_pb2.Spelling.FromString(key[0]), glue_for(key[1], limits)
    exclusions = Exclusions(spelling.excluding, limits)
    if spelling.quote and spelling.python:
        raise GuideError("a spelling takes `quote` or `python`, and not both")
    if exclusions.texts:
        json = ExcludingGlue(json.gap, exclusions, limits)
    if spelling.quote:
        return json, [QuotedGlue(spelling.quote, json.gap, exclusions, limits, spelling.strict)], exclusions
    return json, [json, PythonGlue(json.gap, exclusions, limits)] if spelling.python else [json], exclusions
