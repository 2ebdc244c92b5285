"""Texts that no key and no string may hold. A string with a pattern or a format is left to that."""

from collections.abc import Sequence

from mask_service.automata import Counted, Readings
from mask_service.compiler import free_text
from mask_service.compiler.schema.document import Document
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.shapes import Shapes, StringShape
from mask_service.compiler.schema.terms import Term
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError


class Exclusions:
    def __init__(self, texts: Sequence[str], limits: Limits) -> None:
        if not all(texts) or any("\\" in text for text in texts):
            raise GuideError("a text that is excluded from values must not be empty, or hold a backslash")
        self.texts = tuple(texts)
        self.allowed = free_text.holding_none(texts, limits)
        self._pattern = Readings(Counted(self.allowed))

    def narrowed(self, shapes: Shapes) -> Shapes:
        return shapes._replace(strings=tuple(map(self._string, shapes.strings))) if self.texts else shapes

    def _string(self, shape: StringShape) -> StringShape:
        if shape.values is not None:
            return shape._replace(values=frozenset(filter(self.allowed.accepts, shape.values)))
        return shape if shape.patterns or shape.formats else shape._replace(patterns=(self._pattern,))


class NarrowedForm(NormalForm):
    """For the writers. The shapes are found by another form, since narrowing would widen a negation."""

    def __init__(self, document: Document, exclusions: Exclusions, limits: Limits) -> None:
        self.exact, self._exclusions = NormalForm(document, limits), exclusions
        vars(self).update(vars(self.exact))

    def shapes(self, term: Term) -> Shapes:
        return self._exclusions.narrowed(self.exact.shapes(term))
