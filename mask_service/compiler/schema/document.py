"""A schema document: its subschemas as terms."""

import contextlib
import json
import re
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, NoReturn

from mask_service.automata.budget import spend
from mask_service.compiler.schema.dialects import (
    AUTHORS_READING,
    BOTH_READINGS,
    BY_MARKER,
    DRAFTS_READING,
    MAY_WIDEN,
    UNDECLARED,
    UNSUPPORTED_MARKERS,
    Dialect,
    Step,
    subschemas,
)
from mask_service.compiler.schema.references import References
from mask_service.compiler.schema.terms import FALSE, TRUE, Atom, Term
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import ASSERTIONS, REFERENCES

_REQUIRED_FLAG = re.compile(r'required"\s*:\s*[tf]')
_ESCAPED_NAME = re.compile(r"\\u00[267]")
_ONLY_REFS_FOLLOWED = 32
_BESIDE_TYPE = (ASSERTIONS | {"$schema"}) - {"type"}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse_constant)


def _parse(text: str, limits: Limits) -> Any:
    if len(text) > limits.max_schema_bytes or len(text.encode()) > limits.max_schema_bytes:
        raise GuideTooLarge(f"the schema is larger than max_schema_bytes, {limits.max_schema_bytes}")
    spend(len(text) / 128)
    try:
        root = _DECODER.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise GuideError(f"the schema is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except ValueError as error:
        raise GuideError(f"the schema cannot be read: {error}") from None
    except InvalidOperation:
        raise GuideTooLarge("a number in the schema has too large an exponent") from None
    if text.count("{") + text.count("[") > limits.max_nesting:
        level = [root] if isinstance(root, dict | list) else []
        for _ in range(limits.max_nesting):
            inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
            if not (level := [item for item in inner if type(item) is dict or type(item) is list]):
                break
        if level:
            raise GuideTooLarge(f"the schema is nested deeper than max_nesting, {limits.max_nesting}")
    return root


class Document:
    def __init__(self, text: str, limits: Limits, extra_keys: bool = False) -> None:
        self._text = text
        self._may_have_flags = bool(_REQUIRED_FLAG.search(text) or _ESCAPED_NAME.search(text))
        self._references = References(_parse(text, limits), text, extra_keys)
        self.root = self._references.root
        self._terms: dict[Hashable, Term] = {}
        self._has_two_readings: dict[int, bool] = {}
        self._of_both: dict[Atom, list[Term]] = {}
        self._by_type: dict[str, Term] = {}
        self._refs_in_a_row = 0
        self.dialect = self._declared(self.root, UNDECLARED) if isinstance(self.root, dict) else UNDECLARED
        self._references.dialect = self.dialect
        self.root_term = self.term(self.root, Atom({}, self.root, self.dialect))

    def term(self, schema: Any, parent: Atom, *steps: Step) -> Term:
        """The term of the subschema at `steps` from `parent`."""
        if type(schema) is dict:
            if type(name := schema.get("type")) is str and name in self._by_type and _BESIDE_TYPE.isdisjoint(schema):
                return self._by_type[name]
            return self._term(schema, parent.dialect)
        if isinstance(schema, bool):
            return TRUE if schema else FALSE
        if isinstance(schema, tuple):
            return schema
        raise self.error(f"a schema must be an object, true or false, not {shown(schema)}", parent, *steps)

    def _term(self, schema: dict[str, Any], dialect: Dialect) -> Term:
        if dialect.reading != BOTH_READINGS and not self._reads_two_ways(schema, dialect):
            dialect = dialect._replace(reading=BOTH_READINGS)
        if self._references.may_be_dynamic:
            dialect = self._references.entering(schema, dialect)
        is_usual = dialect.reading == BOTH_READINGS and not dialect.scope
        key = id(schema) if is_usual else (id(schema), dialect.reading, dialect.scope)
        term = self._terms.get(key)
        if term is None:
            term = self._terms[key] = self._new_term(schema, dialect)
        return term

    def _new_term(self, schema: dict[str, Any], dialect: Dialect) -> Term:
        if "$schema" in schema:
            dialect = self._declared(schema, dialect)
        keywords = (
            dialect.as_drafted(schema)
            if dialect.reading == DRAFTS_READING
            else dialect.as_meant(schema, self._may_have_flags)
        )
        if len(keywords) == 1 and (name := keywords.get("type")) in ("string", "integer", "number", "boolean"):
            # Most subschemas are one of these, and sharing them shares all later work.
            return self._by_type.get(name) or self._by_type.setdefault(name, (Atom(keywords, schema),))
        may_widen = dialect.reading == BOTH_READINGS and not MAY_WIDEN.isdisjoint(keywords)
        if may_widen and self._reads_two_ways(schema, dialect):
            readings = [self._term(schema, dialect._replace(reading=one)) for one in (AUTHORS_READING, DRAFTS_READING)]
            self._of_both[atom := Atom({"allOf": readings}, schema)] = readings
            return (atom,)
        if "$ref" in keywords and len(keywords) == 1:
            atom = Atom({"$ref": keywords["$ref"]}, schema, dialect)
            if self._refs_in_a_row >= _ONLY_REFS_FOLLOWED:
                return (atom,)
            self._refs_in_a_row += 1
            try:
                return self.referenced(atom, "$ref")
            finally:
                self._refs_in_a_row -= 1
        return (Atom(keywords, schema, dialect),) if keywords else TRUE

    def readings_of(self, atom: Atom) -> list[Term]:
        """The author's and the draft's, if the atom stands for both."""
        return self._of_both.get(atom, [])

    def _reads_two_ways(self, schema: dict[str, Any], dialect: Dialect) -> bool:
        """Whether the readings differ in this subschema, or in any that it uses."""
        known = self._has_two_readings
        if id(schema) not in known:
            if not (self._may_have_flags or self._may_name_a_draft):
                return False
            reached = []
            for inner, inner_dialect in self.walk(schema, dialect, lambda one: known.get(id(one)) is False):
                if known.get(id(inner)) or inner_dialect.as_meant(
                    inner, self._may_have_flags
                ) != inner_dialect.as_drafted(inner):
                    known[id(schema)] = known[id(inner)] = True
                    return True
                reached.append(id(inner))
            known.update(dict.fromkeys(reached, False))
        return known[id(schema)]

    @cached_property
    def _may_name_a_draft(self) -> bool:
        return '"$schema"' in self._text or _ESCAPED_NAME.search(self._text) is not None

    def walk(
        self, start: Any, dialect: Dialect, skip: Callable[[object], bool] | None = None, with_definitions: bool = False
    ) -> Iterator[tuple[dict[str, Any], Dialect]]:
        """A subschema and those that it holds or refers to, each once. It passes over what is broken."""
        pending, seen = [(start, dialect)], set()
        while pending:
            schema, dialect = pending.pop()
            if type(schema) is not dict or id(schema) in seen or (skip and skip(schema)):
                continue
            seen.add(id(schema))
            spend(0.5 + len(schema) / 16)
            with contextlib.suppress(GuideError):
                dialect = self._declared(schema, dialect)
            yield schema, dialect
            inner = [one for steps, one in subschemas(schema) if with_definitions or steps[0] in ASSERTIONS]
            for keyword in filter(REFERENCES.__contains__, schema):
                with contextlib.suppress(GuideError):
                    inner.append(self._references.target(Atom(schema, schema), keyword))
            pending += ((one, dialect) for one in reversed(inner))

    def _declared(self, schema: dict[str, Any], inherited: Dialect) -> Dialect:
        uri = schema.get("$schema")
        if not isinstance(uri, str):
            return inherited
        if any(marker in uri for marker in UNSUPPORTED_MARKERS):
            raise self.error("drafts before 4 are not supported", Atom({}, schema), "$schema")
        named = next((dialect for marker, dialect in BY_MARKER.items() if marker in uri), None)
        return inherited if named is None else named._replace(reading=inherited.reading, scope=inherited.scope)

    def error(self, reason: str, atom: Atom, *steps: Step, kind: type[GuideError] = GuideError) -> GuideError:
        return self._references.error(reason, atom, *steps, kind=kind)

    def referenced(self, atom: Atom, keyword: str) -> Term:
        target = self._references.target(atom, keyword)
        if (document := self._references.document_around(target)) is not None:
            atom = Atom({}, atom.origin, self._declared(document, atom.dialect))
        return self.term(target, atom, keyword)


def shown(value: object) -> str:
    text = json.dumps(value, default=lambda other: float(other) if isinstance(other, Decimal) else "...")
    return text if len(text) <= 60 else text[:57] + "..."
