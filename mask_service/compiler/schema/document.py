"""A schema document: its subschemas as terms, their places, and the references between them."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import unquote, urljoin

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
from mask_service.compiler.schema.terms import FALSE, TRUE, Atom, Term
from mask_service.limits import Limits
from maskwire_proto.envelopes import unwrapped
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.keywords import ASSERTIONS, REFERENCES

_MISSING = object()
_MAY_BE_ID = re.compile(r'"\$?id"\s*:\s*"[^#]|\\u00(?:24|69|64)')
_REQUIRED_FLAG = re.compile(r'"required"\s*:\s*[tf]')
_ESCAPED_NAME = re.compile(r"\\u00[267]")
_ONLY_REFS_FOLLOWED = 32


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


def _entries(container: Any) -> Iterator[tuple[Step, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


class Document:
    def __init__(self, text: str, limits: Limits) -> None:
        self._text = text
        self._may_have_flags = bool(_REQUIRED_FLAG.search(text) or _ESCAPED_NAME.search(text))
        self.root, self._root_pointer = unwrapped(_parse(text, limits))
        self._terms: dict[int | tuple[int, int], Term] = {}
        self._has_two_readings: dict[int, bool] = {}
        self._of_both: dict[Atom, list[Term]] = {}
        self._targets: dict[tuple[int, str], Any] = {}
        self._by_type: dict[str, Term] = {}
        self._refs_in_a_row = 0
        self.dialect = self._declared(self.root, UNDECLARED) if isinstance(self.root, dict) else UNDECLARED
        self.root_term = self.term(self.root, Atom({}, self.root, self.dialect))

    def term(self, schema: Any, parent: Atom, *steps: Step) -> Term:
        """The term of the subschema at `steps` from `parent`."""
        if type(schema) is dict:
            return self._term(schema, parent.dialect)
        if isinstance(schema, bool):
            return TRUE if schema else FALSE
        if isinstance(schema, tuple):
            return schema
        raise self.error(f"a schema must be an object, true or false, not {shown(schema)}", parent, *steps)

    def _term(self, schema: dict[str, Any], dialect: Dialect) -> Term:
        if dialect.reading != BOTH_READINGS and not self._reads_two_ways(schema, dialect):
            dialect = dialect._replace(reading=BOTH_READINGS)
        key = id(schema) if dialect.reading == BOTH_READINGS else (id(schema), dialect.reading)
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
                    inner.append(self._target(Atom(schema, schema), keyword))
            pending += ((one, dialect) for one in reversed(inner))

    def _declared(self, schema: dict[str, Any], inherited: Dialect) -> Dialect:
        uri = schema.get("$schema")
        if not isinstance(uri, str):
            return inherited
        if any(marker in uri for marker in UNSUPPORTED_MARKERS):
            raise self.error("drafts before 4 are not supported", Atom({}, schema), "$schema")
        named = next((dialect for marker, dialect in BY_MARKER.items() if marker in uri), None)
        return inherited if named is None else named._replace(reading=inherited.reading)

    def error(self, reason: str, atom: Atom, *steps: Step, kind: type[GuideError] = GuideError) -> GuideError:
        path = [*(step for _, step in reversed(list(self._ancestry(atom.origin)))), *steps]
        return kind(
            reason, self._root_pointer + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
        )

    @cached_property
    def _parents(self) -> dict[int, tuple[Any, Step, Any]]:
        """Each container's parent, its key there, and itself. Few schemas need this, so it is built on demand."""
        parents = {}
        pending = [self.root] if isinstance(self.root, dict | list) else []
        for container in pending:
            for step, child in _entries(container):
                if type(child) is dict or type(child) is list:
                    parents[id(child)] = (container, step, child)
                    pending.append(child)
        return parents

    def _ancestry(self, value: object) -> Iterator[tuple[Any, Step]]:
        while value is not self.root and id(value) in self._parents:
            value, step, _ = self._parents[id(value)]
            yield value, step

    def _id_of(self, value: object) -> str | None:
        if not isinstance(value, dict) or (self.dialect.ref_hides_siblings and "$ref" in value):
            return None
        uri = value.get(self.dialect.id_keyword)
        return uri if isinstance(uri, str) and uri and not uri.startswith("#") else None

    @cached_property
    def _may_embed_resources(self) -> bool:
        return len(_MAY_BE_ID.findall(self._text)) > (self._id_of(self.root) is not None)

    def _resources_around(self, schema: object) -> list[Any]:
        """The subschemas with an id of their own that hold this one, innermost first, and then the root."""
        around = [schema, *(parent for parent, _ in self._ancestry(schema))] if self._may_embed_resources else []
        return [*(value for value in around if value is not self.root and self._id_of(value)), self.root]

    def referenced(self, atom: Atom, keyword: str) -> Term:
        return self.term(self._target(atom, keyword), atom, keyword)

    def _target(self, atom: Atom, keyword: str) -> Any:
        reference = atom.keywords[keyword]
        if not isinstance(reference, str):
            raise self.error(f"`{keyword}` must be a string", atom, keyword)
        resources = self._resources_around(atom.origin)
        key = (id(resources[0]), reference)
        if key not in self._targets:
            self._targets[key] = self._look_up(reference, resources, atom, keyword)
        target = self._targets[key]
        return target if keyword == "$ref" else self._dynamic(target, atom, keyword)

    def _look_up(self, reference: str, resources: list[Any], atom: Atom, keyword: str) -> Any:
        if reference == "#" or reference.startswith("#/"):
            # Generators often give every subschema an id, and still point from the root.
            for resource in (resources[0], self.root):
                if (target := _follow(resource, reference)) is not _MISSING:
                    return target
            raise self.error(f"the reference {reference!r} points to nothing", atom, keyword)
        from referencing.exceptions import InvalidAnchor, NoSuchAnchor, PointerToNowhere, Unresolvable

        try:
            base = ""
            for resource in reversed(resources):
                base = urljoin(base, self._id_of(resource) or "").partition("#")[0]
            return self._registry.resolver(base).lookup(reference).contents
        except (InvalidAnchor, NoSuchAnchor, PointerToNowhere):
            reason = f"the reference {reference!r} points to nothing"
        except Unresolvable:
            reason = f"{reference!r} is another document, which is never fetched; copy it into `$defs`"
        except (AttributeError, TypeError, ValueError):
            reason = f"the reference {reference!r} cannot be followed, because it or the schema is malformed"
        raise self.error(reason, atom, keyword)

    @cached_property
    def _registry(self) -> Any:
        import referencing.jsonschema

        resource = getattr(referencing.jsonschema, self.dialect.name).create_resource(self.root)
        uri = (self._id_of(self.root) or "").partition("#")[0]
        return referencing.Registry().with_resource(uri, resource).crawl()

    def _dynamic(self, target: Any, atom: Atom, keyword: str) -> Any:
        """The target of a dynamic reference, if it is the same on every path to it."""
        anchor = "$dynamicAnchor" if keyword == "$dynamicRef" else "$recursiveAnchor"
        name = atom.keywords[keyword].partition("#")[2] if keyword == "$dynamicRef" else True
        if not isinstance(target, dict) or target.get(anchor) != name:
            return target
        spend(len(self._parents) / 32)
        everything = [self.root, *(value for _, _, value in self._parents.values())]
        rivals = [value for value in everything if isinstance(value, dict) and value.get(anchor) == name]
        outermost = [rival for rival in rivals if self._resources_around(rival)[0] is self.root]
        if outermost or len(rivals) == 1:
            return (outermost or rivals)[0]
        raise self.error(f"the target of this `{keyword}` depends on the path to it; use `$ref`", atom, keyword)


def _follow(value: Any, reference: str) -> Any:
    for step in unquote(reference).split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(step.replace("~1", "/").replace("~0", "~"), _MISSING)
        elif isinstance(value, list) and step.isdecimal() and len(step) < 10 and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def shown(value: object) -> str:
    text = json.dumps(value, default=lambda other: float(other) if isinstance(other, Decimal) else "...")
    return text if len(text) <= 60 else text[:57] + "..."
