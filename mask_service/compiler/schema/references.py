"""Where each subschema stands in its document, and what its references point to."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from mask_service.automata.budget import spend
from mask_service.compiler.schema.dialects import BY_MARKER, UNDECLARED, Dialect, Step, subschemas
from mask_service.compiler.schema.terms import Atom
from maskwire_proto.envelopes import HOLD_PARAMETERS, as_parameters, refuse_bare_fields, unwrapped
from maskwire_proto.errors import GuideError
from maskwire_proto.keywords import DOCUMENTS

_MISSING = object()
# Each starts with a literal, which `re` finds several times quicker than a choice.
_MAY_BE_ID = re.compile(r'id"(?<=["$]id")\s*:\s*"[^#]')
_ESCAPED_ID = re.compile(r"\\u00(?:24|69|64)")
_ESCAPED_LETTER = re.compile(r"\\u00[467]")
_ANCHORS = {"$dynamicRef": "$dynamicAnchor", "$recursiveRef": "$recursiveAnchor"}


def _entries(container: Any) -> Iterator[tuple[Step, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


class References:
    def __init__(self, whole: Any, text: str, extra_keys: bool) -> None:
        self.root, self._root_pointer = unwrapped(whole)
        if self._root_pointer.endswith(HOLD_PARAMETERS) and not extra_keys:
            self.root = as_parameters(self.root)
        refuse_bare_fields(self.root, self._root_pointer)
        self.dialect = UNDECLARED
        self.may_be_dynamic = 'Anchor"' in text or _ESCAPED_LETTER.search(text) is not None
        self._text = text
        self._targets: dict[tuple[int, str], Any] = {}
        self._anchors_by_resource: dict[int, dict[str | bool, Any]] = {}
        self._documents: dict[str, Any] = {}
        for holder in (whole, self.root):
            if type(holder) is not dict or DOCUMENTS not in holder:
                continue
            given = holder[DOCUMENTS]
            if not isinstance(given, dict) or not all(isinstance(one, dict | bool) for one in given.values()):
                raise GuideError("the documents must be a map from URIs to schemas", f"/{DOCUMENTS}")
            self._documents |= given
        if self._documents and isinstance(self.root, dict):
            self.root[DOCUMENTS] = self._documents
        self._uris = {id(one): uri.rstrip("#") for uri, one in self._documents.items() if isinstance(one, dict)}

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

    def _id_of(self, value: object, document: object = None) -> str | None:
        """By the rules of the draft that one of the other documents names, or else of the root's."""
        named = document.get("$schema") if isinstance(document, dict) and document is not self.root else None
        dialect = next((one for marker, one in BY_MARKER.items() if marker in str(named)), self.dialect)
        if not isinstance(value, dict) or (dialect.ref_hides_siblings and "$ref" in value):
            return None
        uri = value.get(dialect.id_keyword)
        return uri if isinstance(uri, str) and uri and not uri.startswith("#") else None

    @cached_property
    def _may_embed_resources(self) -> bool:
        ids = len(_MAY_BE_ID.findall(self._text)) + len(_ESCAPED_ID.findall(self._text))
        return bool(self._documents) or ids > (self._id_of(self.root) is not None)

    def _resources_around(self, schema: object) -> list[Any]:
        """The subschemas with an id of their own that hold this one, innermost first, and then its document."""
        around = [schema, *(parent for parent, _ in self._ancestry(schema))] if self._may_embed_resources else []
        end, document = next(((at, one) for at, one in enumerate(around) if id(one) in self._uris), (-1, self.root))
        return [*(value for value in around[:end] if self._id_of(value, document)), document]

    def document_around(self, schema: object) -> dict[str, Any] | None:
        """The one of the other documents that holds the subschema."""
        outermost = self._resources_around(schema)[-1] if self._documents else self.root
        return None if outermost is self.root else outermost

    def target(self, atom: Atom, keyword: str) -> Any:
        reference = atom.keywords[keyword]
        if not isinstance(reference, str):
            raise self.error(f"`{keyword}` must be a string", atom, keyword)
        resources = self._resources_around(atom.origin)
        key = (id(resources[0]), reference)
        if key not in self._targets:
            self._targets[key] = self._as_schema(self._look_up(reference, resources, atom, keyword))
        target = self._targets[key]
        return target if keyword == "$ref" else self._dynamic(target, atom, keyword)

    def _as_schema(self, target: Any) -> Any:
        """Any document may hold schemas, but one that is referred to as a whole must be one."""
        if id(target) not in self._uris:
            return target
        try:
            if unwrapped(target)[0] is target:
                refuse_bare_fields(target, "")
                return target
            reason = "this document is an envelope; pass the schema inside it"
        except GuideError as error:
            reason = error.reason
        raise self.error(reason, Atom({}, target))

    def _look_up(self, reference: str, resources: list[Any], atom: Atom, keyword: str) -> Any:
        if reference == "#" or reference.startswith("#/"):
            # Generators often give every subschema an id, and still point from the root.
            for resource in (resources[0], resources[-1]):
                if (target := _follow(resource, reference)) is not _MISSING:
                    return target
            raise self.error(f"the reference {reference!r} points to nothing", atom, keyword)
        from referencing.exceptions import InvalidAnchor, NoSuchAnchor, PointerToNowhere, Unresolvable

        try:
            base = self._uris.get(id(resources[-1]), "")
            for resource in reversed(resources):
                if (own := self._id_of(resource, resources[-1])) != base:
                    base = urljoin(base, own or "").partition("#")[0]
            return self._registry.resolver(base).lookup(reference).contents
        except (InvalidAnchor, NoSuchAnchor, PointerToNowhere):
            reason = f"the reference {reference!r} points to nothing"
        except Unresolvable:
            reason = f"{reference!r} is another document, which is never fetched; pass it in `documents`"
        except (AttributeError, TypeError, ValueError):
            reason = f"the reference {reference!r} cannot be followed, because it or the schema is malformed"
        raise self.error(reason, atom, keyword)

    @cached_property
    def _registry(self) -> Any:
        import referencing.jsonschema

        draft = getattr(referencing.jsonschema, self.dialect.name)
        others = [
            (uri.rstrip("#"), referencing.Resource.from_contents(one, default_specification=draft))
            for uri, one in self._documents.items()
        ]
        own = (self._id_of(self.root) or "").partition("#")[0], draft.create_resource(self.root)
        return referencing.Registry().with_resources([*others, own]).crawl()

    def _dynamic(self, target: Any, atom: Atom, keyword: str) -> Any:
        name = atom.keywords[keyword].partition("#")[2] if keyword == "$dynamicRef" else True
        if not isinstance(target, dict) or target.get(_ANCHORS[keyword]) != name:
            return target
        outermost = dict(atom.dialect.scope).get(name, id(target))
        return self.root if outermost == id(self.root) else self._parents[outermost][2]

    def entering(self, schema: dict[str, Any], dialect: Dialect) -> Dialect:
        """With the dynamic anchors of the subschema's resource, where no earlier resource has had one of that name."""
        resource = self._resources_around(schema)[0]
        if id(resource) not in self._anchors_by_resource:
            self._anchors_by_resource[id(resource)] = self._anchors(resource)
        if not (anchors := self._anchors_by_resource[id(resource)]):
            return dialect
        spend(1 + len(anchors) / 4)
        scope = {name: id(one) for name, one in anchors.items()} | dict(dialect.scope)
        return dialect._replace(scope=tuple(sorted(scope.items(), key=repr)))

    def _anchors(self, resource: dict[str, Any]) -> dict[str | bool, Any]:
        anchors: dict[str | bool, Any] = {True: resource} if resource.get("$recursiveAnchor") is True else {}
        pending = [resource]
        for schema in pending:
            spend(0.25)
            if isinstance(name := schema.get("$dynamicAnchor"), str):
                anchors.setdefault(name, schema)
            pending += (one for _, one in subschemas(schema) if type(one) is dict and not self._id_of(one))
        return anchors


def _follow(value: Any, reference: str) -> Any:
    for step in unquote(reference).split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(step.replace("~1", "/").replace("~0", "~"), _MISSING)
        elif isinstance(value, list) and step.isdecimal() and len(step) < 10 and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value
