"""Arrays of unique items that a notation cannot compare. The engine compares values only as JSON, so they stay JSON."""

from collections.abc import Callable

from mask_service.compiler.json_text import JsonOptions
from mask_service.compiler.json_text.arrays import ArrayWriter
from mask_service.compiler.json_text.glue import Glue
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.program import Node
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import ArrayShape, Shapes
from mask_service.compiler.schema.terms import TRUE, Term
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge


class ArraysOrJson(ArrayWriter):
    """Without `as_json`, such an array is refused."""

    def __init__(
        self, form: NormalForm, glue: Glue, node_of: Callable[[Term], Node], as_json: ValueWriter | None, limits: Limits
    ) -> None:
        super().__init__(form, glue, node_of, limits)
        self._as_json = as_json

    def nodes(self, shape: ArrayShape) -> list[Node]:
        try:
            return super().nodes(shape)
        except GuideError as error:
            if isinstance(error, GuideTooLarge) or not shape.unique or self._as_json is None:
                raise
        return self.as_json(shape)

    def as_json(self, shape: ArrayShape) -> list[Node]:
        return [] if self._as_json is None else [self._as_json.narrowed(TRUE, Shapes(0, (), (), (shape,), ()))]


class NotationWriter(ValueWriter):
    def __init__(
        self, form: NormalForm, glue: Glue, options: JsonOptions, as_json: ValueWriter | None, limits: Limits
    ) -> None:
        super().__init__(form, glue, options.order, options.extra_keys, limits)
        self._arrays = ArraysOrJson(form, glue, self._node, as_json, limits)
