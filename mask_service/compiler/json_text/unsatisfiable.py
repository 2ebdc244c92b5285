"""Says why nothing satisfies a schema: the innermost subschema at fault, and the fewest of its keywords that clash.

An optional property that nothing satisfies is simply never written. That is seldom meant, so it earns a warning.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from mask_service.automata.budget import budget_of, spend
from mask_service.compiler import program
from mask_service.compiler.json_text.objects import Written
from mask_service.compiler.json_text.values import ValueWriter
from mask_service.compiler.program import Node
from mask_service.compiler.schema.dialects import Step
from mask_service.compiler.schema.document import shown
from mask_service.compiler.schema.normal_form import NormalForm
from mask_service.compiler.schema.terms import FALSE, TRUE, Atom, Term
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import APPLICATORS, REFERENCES

_CHECK_BYTES_PER_STEP = 256
_WARNINGS_SHARE = 4
_DEPEND_ON = {
    "unevaluatedProperties": APPLICATORS | {"properties", "patternProperties", "additionalProperties", "then", "else"},
    "unevaluatedItems": APPLICATORS | {"prefixItems", "items", "additionalItems", "contains", "then", "else"},
    "additionalProperties": {"properties", "patternProperties"},
    "items": {"prefixItems"},
}
"""Keywords that speak of whatever their siblings leave over. Without those siblings they would forbid more."""
_READINGS_CLASH = (
    "no value satisfies this schema both as written and as a validator reads it, which ignores keywords of a later "
    'draft than `$schema` names, `"required": true`, and before 2019-09 the siblings of `$ref`; name a later draft, '
    "or list the keys in `required`"
)


def explain(form: NormalForm, writer: ValueWriter) -> GuideError:
    try:
        return _Explainer(form, writer).explain(form.document.root_term)
    except GuideTooLarge:
        return GuideError("no value satisfies the schema", "")


def with_unwritten_properties(
    root: Node, written: Iterable[Written], dead: set[Node], form: NormalForm, writer: ValueWriter, limits: Limits
) -> Node:
    """Looking for them has a budget of its own, so that it never makes a compile fail."""
    if not dead:
        return root
    texts: list[str] = []
    with contextlib.suppress(GuideError), budget_of(limits.max_schema_steps // _WARNINGS_SHARE):
        texts.extend(map(str, _Explainer(form, writer).never_written(written, dead)))
    return program.with_warnings(root, texts)


def _requires(parent: Atom, name: str) -> bool:
    names = parent.origin.get("required") if isinstance(parent.origin, dict) else None
    return isinstance(names, list) and name in names


class _Explainer:
    def __init__(self, form: NormalForm, writer: ValueWriter) -> None:
        self._form = form
        self._writer = writer

    def _is_dead(self, term: Term) -> bool:
        encoded = program.encode(self._writer.whole(term))
        spend(len(encoded) // _CHECK_BYTES_PER_STEP)
        return program.is_dead(encoded)

    def never_written(self, written: Iterable[Written], dead: set[Node]) -> Iterator[GuideError]:
        """For each entry of `properties` whose value is dead in every object that was written from it."""
        document = self._form.document
        alive: dict[frozenset[str], set[str]] = {}
        """For the keys that an object lists, those that may be written in some such object."""
        for declared, values in written:
            spend(len(declared) / 64)
            names = (name for name, value in zip(declared, values, strict=False) if value not in dead)
            alive.setdefault(frozenset(declared), set()).update(names)
        suspects = {name for keys, names in alive.items() for name in keys - names}
        # Several subschemas of one object may list the same key. Their entries are judged together.
        entries: dict[tuple[str, frozenset[str]], list[tuple[Atom, Term]]] = {}
        for schema, dialect in document.walk(document.root, document.dialect) if suspects else ():
            if not isinstance(listed := schema.get("properties"), dict) or suspects.isdisjoint(listed):
                continue
            spend(len(alive) * len(listed) / 256)
            parent, objects = Atom({}, schema, dialect), [keys for keys in alive if keys.issuperset(listed)]
            for name in filter(suspects.__contains__, listed):
                if objects and not any(name in alive[keys] for keys in objects):
                    term = document.term(listed[name], parent, "properties", name)
                    entries.setdefault((name, objects[0]), []).append((parent, term))
        causes: set[str | None] = set()
        required = {key for key, found in entries.items() if any(_requires(parent, key[0]) for parent, _ in found)}
        for key in sorted(entries, key=required.__contains__):
            name, found = key[0], entries[key]
            if any(term == FALSE or (term and term[0].keywords.get("not") in ({}, True)) for _, term in found):
                continue
            parent, term = next((entry for entry in found if self._is_dead(entry[1])), (found[-1][0], TRUE))
            place = document.error("its object's subschemas together allow it no value", parent, "properties", name)
            cause = self.explain(term) if term else place
            # An optional object that needs this property has already been named for the same cause.
            if cause.pointer in causes and key in required:
                continue
            causes.add(cause.pointer)
            reason = cause.reason if cause.pointer == place.pointer else cause
            yield GuideError(f"the property {shown(name)} is never written: {reason}", place.pointer)

    def explain(self, term: Term) -> GuideError:
        document, visited = self._form.document, set()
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
        for keyword in dict.fromkeys([*filter(core.__contains__, _DEPEND_ON), *core]):
            if any(keyword in _DEPEND_ON[other] for other in _DEPEND_ON.keys() & core.keys() - {keyword}):
                continue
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
