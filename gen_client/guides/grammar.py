"""The guide for a context-free grammar."""

from dataclasses import dataclass
from typing import Literal, get_args

from gen_client.guides.base import Guide, brief, checked_text
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2

Syntax = Literal["gbnf", "lark"]


@dataclass(frozen=True, init=False, repr=False)
class Grammar(Guide[str]):
    """A grammar in GBNF or Lark. Without `syntax`, a text with a `name ::=` line is GBNF, and any other is Lark.

    `start` names the rule for the whole text, if that is not `root` in GBNF or `start` in Lark.
    """

    text: str
    syntax: Syntax | None = None
    start: str | None = None

    def __init__(self, text: str, *, syntax: Syntax | None = None, start: str | None = None) -> None:
        if syntax is not None and syntax not in get_args(Syntax):
            raise GuideError(f'syntax must be "gbnf" or "lark", not {brief(syntax)}')
        if start is not None:
            checked_text(start, "start", may_be_empty=False)
        vars(self).update(text=checked_text(text, "the grammar"), syntax=syntax, start=start)

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(
            grammar=guide_pb2.Grammar(text=self.text, syntax=self.syntax or "", start=self.start or "")
        )
