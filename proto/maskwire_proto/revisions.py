"""Which revision of guide.proto a guide needs, so that a replica never follows a guide that it reads only in part.

Protobuf skips the fields that a reader does not know, and JSON Schema the keywords. An older replica would therefore
compile a newer guide without complaint, into wider masks. So a replica states its revision, and the client compares.

Raise GUIDE_REVISION, and add to the tables below, with every new field, and whenever an older replica would allow a
text that the guide no longer does.
"""

from collections.abc import Iterator

from google.protobuf.message import Message

from maskwire_proto.v1.mask_service_pb2 import CompileResponse

GUIDE_REVISION = 2

# The first revision that reads each of these fields as this one does. The fields inside them need no entry.
_FIELDS = {
    # Revision 0 had `json`, but allowed a key twice and skipped `x-quote`, `required_order` and several keywords.
    "Guide.json": 1,
    "Guide.grammar": 1,
    "Guide.structural_tag": 1,
    "Guide.quote": 1,
    "Repeat.separator_guide": 1,
    "Tagged.excluding": 1,
    "Guide.stop_token_ids": 2,
    "Grammar.escaped": 2,
}
# The same for words in the text of a schema, a grammar or a structural tag.
_WORDS = {"x-guidance": 2}
_SOURCE_FIELDS = ("Json.schema", "Grammar.text", "Guide.structural_tag")


def stated_revision(response: CompileResponse) -> int:
    """Revisions 0 and 1 state none, but only 1 answers a request's `start`."""
    return response.guide_revision or int(response.HasField("start"))


def needed_revision(guide: Message) -> tuple[int, str]:
    """The oldest revision that reads all of the guide, and the field or word that needs it."""
    return max(_needs(guide), default=(0, ""))


def has_unknown_fields(message: Message) -> bool:
    """Whether a later revision wrote something in the message, at any depth, that this one would skip."""
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    return known.ByteSize() < message.ByteSize()


def _needs(message: Message) -> Iterator[tuple[int, str]]:
    for field, value in message.ListFields():
        name = f"{message.DESCRIPTOR.name}.{field.name}"
        if name in _FIELDS:
            yield _FIELDS[name], name
        if name in _SOURCE_FIELDS:
            yield from ((revision, word) for word, revision in _WORDS.items() if word in value)
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in [value] if isinstance(value, Message) else value:
                yield from _needs(part)
