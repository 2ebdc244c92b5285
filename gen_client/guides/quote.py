"""Output that is word for word from a source."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from gen_client.guides.base import Guide, checked_text
from maskwire_proto import keywords
from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import QUOTE
from maskwire_proto.v1 import guide_pb2

QuoteUnit = Literal["word", "character", "line"]


@dataclass(frozen=True, repr=False)
class Quote(Guide[str]):
    """A run of one or more of `source`'s words, characters or lines, with whatever stands between them there.

    As `Annotated[str, Quote(source)]`, it is a field that must quote the source.
    """

    source: str
    unit: QuoteUnit = field(default="word", kw_only=True)

    def __post_init__(self) -> None:
        checked_text(self.source, "the source", may_be_empty=False)
        if self.unit not in get_args(QuoteUnit):
            raise GuideError(f'unit must be "word", "character" or "line", not {self.unit!r}')

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(quote=guide_pb2.Quote(source=self.source, unit=self.unit))

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        schema = handler(core_schema)
        options = map(handler.resolve_ref_schema, schema.get("anyOf", [schema]))
        if {option.get("type") for option in options} - {"null"} != {"string"}:
            raise GuideError("Quote annotates a str, as in Annotated[str, Quote(source)] or a list of those")
        keyword = {QUOTE: {"source": self.source, "unit": self.unit}}
        return {"allOf": [schema, keyword], "type": "string"} if QUOTE in schema else {**schema, **keyword}


def with_shared_quotes(schema: dict[str, Any]) -> dict[str, Any]:
    """Changes the schema so that it holds each source once, however many fields quote it."""
    users: dict[tuple[str, str], list[dict[str, Any]]] = {}
    pending: list[Any] = [schema]
    for value in pending:
        match value:
            case {keywords.QUOTE: {"source": str(source), "unit": str(unit)}}:
                users.setdefault((source, unit), []).append(value)
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    for number, group in enumerate(group for group in users.values() if len(group) > 1):
        schema.setdefault("$defs", {})[name := f"{QUOTE}-{number}"] = {QUOTE: group[0][QUOTE]}
        for user in group:
            if user.pop(QUOTE, None):
                user["allOf"] = [*user.get("allOf", ()), {"$ref": f"#/$defs/{name}"}]
    return schema
