"""XGrammar's structural tag. The service reads and checks it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gen_client.guides.base import Guide
from gen_client.guides.schema_text import json_text
from maskwire_proto.errors import GuideError
from maskwire_proto.v1 import guide_pb2


@dataclass(frozen=True, init=False, repr=False)
class StructuralTag(Guide[str]):
    """XGrammar's structural tag, as a dict or JSON text, in its legacy or its current form."""

    text: str

    def __init__(self, spec: Mapping[str, Any] | str | bytes) -> None:
        if not isinstance(spec, Mapping | str | bytes):
            hint = "; pass its model_dump()" if hasattr(spec, "model_dump") else ""
            raise GuideError(f"a structural tag must be a dict or JSON text, not {type(spec).__name__}{hint}")
        vars(self).update(text=json_text(spec, "the structural tag"))

    def message(self) -> guide_pb2.Guide:
        return guide_pb2.Guide(structural_tag=self.text)
