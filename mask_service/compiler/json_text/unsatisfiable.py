"""Says why nothing satisfies a schema: the innermost subschema at fault, and the fewest of its keywords that clash."""

from collections.abc import Iterator
from typing import Any

from mask_service.automata.budget import spend
from mask_service.compiler import program
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.schema.dialects import Step
from mask_service.compiler.schema.document import shown
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.terms import FALSE, Atom, Term
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import REFERENCES

_CHECK_BYTES_PER_STEP = 256
_READINGS_CLASH = (
    "no value satisfies this schema both as written and as a validator reads it, which ignores keywords of a later "
    'draft than `$schema` names, `"required": true`, and before 2019-09 the siblings of `$ref`; name a later draft, '
    "or list the keys in `required`"
)


def explain(form: NormalForm, writer: ValueWriter) -> GuideError:
    try:
        return _Explainer(form, writer).explain()
    except GuideTooLarge:
        return GuideError("no value satisfies the schema", "")


class _Explainer:
    def __init__(self, form: NormalForm, writer: ValueWriter) -> None:
        self._form = form
        self._writer = writer

    def _is_dead(self, term: Term) -> bool:
        encoded = program.encode(self._writer.whole(term))
        spend(len(encoded) // _CHECK_BYTES_PER_STEP)
        return program.is_dead(encoded)

    def explain(self) -> GuideError:
        document = self._form.document
        term, visited = document.root_term, set()
        if term == FALSE:
            return GuideError("no value satisfies the schema `false`", "")
        while True:
            (atom,) = term
            if atom in visited:
                reason = "every value would have to hold another without end; make the recursive part optional"
                return document.error(f"no value satisfies this schema: {reason}", atom)
            visited.add(atom)
            if readings := document.readings_of(atom):
                if not self._is_dead(term := readings[0]) or term == FALSE:
                    return document.error(_READINGS_CLASH, atom)
                continue
            core = self._core(atom)
            inner = next((entry for entry in self._needed(atom, core) if self._is_dead(entry[0])), None)
            if inner is None:
                return document.error(self._clash(atom, core), atom)
            term, steps = inner
            if term == FALSE:
                return document.error("a value is required here, and `false` allows none", atom, *steps)

    def _core(self, atom: Atom) -> dict[str, Any]:
        core = atom.keywords
        for keyword in atom.keywords:
            rest = {other: value for other, value in core.items() if other != keyword}
            try:
                if self._is_dead((Atom(rest, atom.origin, atom.dialect),)):
                    core = rest
            except GuideTooLarge:
                raise
            except GuideError:
                # Without the keyword, the schema holds something unsupported, and the writer stopped half way.
                raise GuideTooLarge("the schema cannot be taken apart") from None
        return core

    def _needed(self, atom: Atom, core: dict[str, Any]) -> Iterator[tuple[Term, tuple[Step, ...]]]:
        """The subschemas that some part of every value must satisfy."""
        document, reader = self._form.document, self._form.reader
        for keyword in core:
            if keyword in REFERENCES:
                yield document.referenced(atom, keyword), (keyword,)
            elif keyword == "allOf" or (keyword in ("anyOf", "oneOf") and len(core[keyword]) == 1):
                yield from ((term, (keyword, index)) for index, term in enumerate(reader.terms(atom, keyword)))
            elif keyword == "properties":
                for name in core.get("required", ()):
                    if name in core[keyword]:
                        yield document.term(core[keyword][name], atom), (keyword, name)
            elif keyword == "contains" or (keyword == "items" and isinstance(core[keyword], dict)):
                yield reader.term(atom, keyword), (keyword,)

    def _clash(self, atom: Atom, core: dict[str, Any]) -> str:
        listed = [f'"{keyword}": {shown(value)}' for keyword, value in core.items()]
        reason = f"no value satisfies {' and '.join(listed)}{' together' if len(listed) > 1 else ''}"
        if any(shape.repeats for shape in self._form.shapes((atom,)).arrays):
            return f"{reason}, but for arrays with equal items, and a negated `uniqueItems` cannot be enforced"
        return reason
