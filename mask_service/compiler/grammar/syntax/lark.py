"""Lark, as the `lark` library and llguidance write it, from a text to its definitions. Names are resolved later."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from mask_service.automata.unicode import LAST_CODE_POINT
from mask_service.compiler.grammar.rules import NO_TEXT, Body, GrammarSource, Loop, OneOf, RuleOptions, Use, word
from mask_service.compiler.grammar.syntax.groups import (
    COUNT,
    BodyBuilder,
    LocatedError,
    joined_surrogates,
    note_overrun,
    number,
    rule_options,
    unexpected,
)
from mask_service.compiler.grammar.syntax.leaves import TOKEN
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_COMMENT = r"(?://|\#)[^\r\n]*+"
_NAME = r"[A-Za-z_](?:\w|-(?!>))*+"
_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
_REGEX = r"/(?!/)(?:[^/\\]++|\\.)++/"
_ITEM = re.compile(
    rf"""\s*+(?:(?:{_COMMENT}|\\[ ]*+\r?\n)\s*+)*+(?:
    (?P<range>(?P<first>{_STRING})\s*+\.\.\s*+(?P<last>{_STRING}))
    |(?P<string>{_STRING}(?:i(?!\w))?)
    |(?P<head>(?:(?<!\S)[!?]{{1,2}})?(?P<rule>{_NAME})[ \t]*+(?:\{{(?P<parameters>[\w\s,]*+)\}})?(?:\.[+-]?\d++)?[ \t]*+
        (?:\[(?P<options>(?:{_STRING}|{_REGEX}|[^\]"'/:])*+)\])?[ \t]*+:(?!:))
    |(?P<template>{_NAME}[ \t]*+\{{(?!\s*+[\d,]))
    |(?P<name>{_NAME})
    |(?P<bar>\|)
    |(?P<repeat>[*+?]|{COUNT})
    |(?P<open>[(\[])
    |(?P<close>[)\]])
    |(?P<regex>{_REGEX}[imslux]*+(?!\w)|{_REGEX})
    |(?P<alias>->\s*+{_NAME})
    |(?P<count>~\s*+(?P<least>\d++)(?:\s*+\.\.\s*+(?P<most>\d++))?)
    |(?P<sign>[&~,}}])
    |(?P<token>!?(?:{TOKEN}))
    |(?P<directive>%\w++\s*+)
    |(?P<end>\Z)
    |(?P<other>.))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_LINE_END = re.compile(rf"(?:[^\n\\/#]++|{_COMMENT}\r*+|\\[ ]*+\r?\n)*+\n")
"""Matches the filler between two items if a line ends in it, and no backslash joins it to the next."""
_OPERANDS = frozenset(("range", "string", "template", "name", "open", "regex", "token"))
_IMPORT = re.compile(rf"([\w.]++)(?:[ \t]*+\(([\w\s,]*+)\)|[ \t]*+->[ \t]*+({_NAME}))?", re.ASCII)
_DECLARED = re.compile(r"[\w \t]*+", re.ASCII)
_OPTION = re.compile(rf"\s*+(\w++)\s*+(?:=\s*+({_STRING}i?|{_REGEX}[imslux]*+|[\w.-]++)\s*+)?(?:,|\Z)", re.ASCII)
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_CONTROLS = dict(zip('fnrt"\\', '\f\n\r\t"\\', strict=True))
_PARAMETERS = "rules with a parameter, as in `name::_` and `%if`, are not supported"
_NOT_SUPPORTED = {
    "@": "references to other grammars, as in @name, are not supported; use %lark {...} or %json {...}",
    ":": _PARAMETERS,
}
_HARMLESS_SETTINGS = {
    "no_forcing": (True, False),
    "allow_initial_skip": (True,),
    "allow_invalid_utf8": (False,),
    "ignore_once": (False,),
}


@dataclass(slots=True, eq=False)
class Spelled(Body):
    """A leaf that is built only if it is used."""

    kind: str
    """regex, caseless, range, token, or a directive: %json or %regex."""
    text: str
    at: int


@dataclass(slots=True, eq=False)
class TemplateUse(Body):
    name: str
    arguments: list[Body]
    at: int


@dataclass(slots=True, eq=False)
class AllOf(Body):
    parts: list[Body]
    at: int


@dataclass(slots=True, eq=False)
class AnyBut(Body):
    part: Body
    at: int


@dataclass(slots=True)
class LarkDefinition:
    body: Body
    at: int
    parameters: list[str] = field(default_factory=list)
    options: RuleOptions | None = None


@dataclass(slots=True, eq=False)
class LarkGrammar(Body):
    """Of one grammar. As a body it is a `%lark {...}`."""

    source: GrammarSource
    at: int = 0
    named: dict[str, LarkDefinition] = field(default_factory=dict)
    imported: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The whole path of each, and its place."""
    declared: set[str] = field(default_factory=set)
    ignored: list[LarkDefinition] = field(default_factory=list)
    mentioned: list[tuple[Use | TemplateUse, LarkDefinition]] = field(default_factory=list)


def _escaped(found: re.Match[str]) -> str:
    """As in the library, a backslash that starts no escape stays."""
    item = found[0]
    if item[1] in "xuU" and (len(item) == 2 or int(item[2:], 16) > LAST_CODE_POINT):
        raise GuideError(f"malformed escape {item}")
    return chr(int(item[2:], 16)) if len(item) > 2 else _CONTROLS.get(item[1], item)


def _string(quoted: str) -> str:
    return joined_surrogates(_ESCAPE.sub(_escaped, quoted[1:-1])) if "\\" in quoted else quoted[1:-1]


def _literal(item: str, at: int) -> Body:
    if item[0] == "/":
        return Spelled("regex", item, at)
    return Spelled("caseless", _string(item[:-1]), at) if item[-1] == "i" else word(_string(item))


class _LarkBuilder(BodyBuilder):
    """`~` and `&` wait among the parts as bodies of nothing, until their operands are known."""

    has_signs = False

    @property
    def may_end(self) -> bool:
        """No group is open, and no operator waits for what follows it."""
        return not self._outer and bool(self.parts) and not _is_waiting(self.parts[-1])

    def add(self, part: Body) -> None:
        while self.has_signs and self.parts and isinstance(sign := self.parts[-1], AnyBut) and sign.part is sign:
            part = AnyBut(part, sign.at)
            self.parts.pop()
        self.parts.append(part)

    def add_sign(self, sign: str, at: int) -> None:
        self.has_signs = True
        waiting = AllOf([], at) if sign == "&" else AnyBut(NO_TEXT, at)
        if isinstance(waiting, AnyBut):
            waiting.part = waiting
        self.parts.append(waiting)

    def count(self, least: int, most: int | None) -> None:
        if self.parts and _is_waiting(self.parts[-1]):
            raise GuideError("there is nothing to repeat")
        super().count(least, most)

    def option(self) -> Body:
        signs = [part for part in self.parts if _is_waiting(part)] if self.has_signs else []
        if not signs:
            return super().option()
        whole, parts, self.parts = AllOf([], 0), self.parts, []
        for part in [*parts, AllOf([], 0)]:
            if not _is_waiting(part):
                self.parts.append(part)
                continue
            if not isinstance(part, AllOf) or not self.parts:
                raise GuideError("a ~ or & before this lacks its operand")
            whole.parts.append(super().option())
            whole.at, self.parts = whole.at or part.at, []
        return whole


def _is_waiting(part: Body) -> bool:
    return (isinstance(part, AllOf) and not part.parts) or (isinstance(part, AnyBut) and part.part is part)


class _LarkReader:
    def __init__(self, source: GrammarSource, limits: Limits, place: int = 0, depth: int = 0) -> None:
        self._source, self._limits, self._depth = source, limits, depth
        self.place = place
        self._found = LarkGrammar(source, place)
        self._builder = _LarkBuilder(source, limits)
        self._definition: LarkDefinition | None = None
        self._earlier: Body | None = None
        """What the definition in hand extends."""
        self._modifier = ""
        self._templates: list[TemplateUse] = []

    def read(self) -> LarkGrammar:
        text = self._source.text
        while True:
            match = _ITEM.match(text, self.place)
            assert match
            kind, self.place = match.lastgroup or "", match.end()
            item, at = match[kind], match.start(kind)
            try:
                if self._modifier and kind != "head":
                    raise GuideError(f"expected a definition after {self._modifier}")
                if kind == "end" or (item == "}" and self._depth and not self._templates):
                    if kind == "end" and self._depth:
                        raise GuideError("a %lark { is never closed")
                    self._finish()
                    return self._found
                # The library ends a definition with its line. To read on would hide a lost `|` or `:`.
                if kind in _OPERANDS and _LINE_END.match(text, match.start(), at) and self._builder.may_end:
                    raise GuideError("a new line starts with `name:` or `|`, unless the one before ends in a backslash")
                if kind == "regex" and "\n" in item:
                    note_overrun(self._source, item, at)
                if kind == "head":
                    self._head(match, at)
                elif kind == "directive":
                    self._directive(item.rstrip(), at)
                elif kind == "other":
                    raise GuideError(_NOT_SUPPORTED[item]) if item in _NOT_SUPPORTED else unexpected(text, at)
                else:
                    self._item(kind, item, match, at)
            except GuideError as error:
                raise LocatedError(self._source.error(at, error)) from None

    def _item(self, kind: str, item: str, match: re.Match[str], at: int) -> None:
        builder = self._builder
        if self._definition is None:
            raise GuideError(
                _PARAMETERS
                if self._source.text.startswith("::_", self.place)
                else "expected a rule, as in Lark's `start: ...` or GBNF's `root ::= ...`"
            )
        if kind == "string" or kind == "regex":
            builder.add(_literal(item, at))
        elif kind == "name":
            self._found.mentioned.append((use := Use(item, at), self._definition))
            builder.add(use)
        elif kind == "bar":
            builder.next_option()
        elif kind == "repeat":
            builder.repeat(item)
        elif kind == "open":
            builder.open(item, at)
        elif kind == "close":
            body, _ = builder.close(item)
            builder.add(body if item == ")" else Loop(body, 0, 1))
        elif kind == "count":
            builder.count(number(match["least"]), number(match["most"] or match["least"]))
        elif kind == "range":
            first, last = _string(match["first"]), _string(match["last"])
            if len(first) != 1 or len(last) != 1 or first > last:
                raise GuideError('a range goes from one character up to another, as in "a".."z"')
            builder.add(Spelled(kind, first + last, at))
        elif kind == "token":
            builder.add(Spelled(kind, item, at))
        elif kind == "template":
            self._templates.append(TemplateUse(item[:-1].rstrip(), [], at))
            self._found.mentioned.append((self._templates[-1], self._definition))
            builder.open("{", at)
        elif item in ("&", "~"):
            builder.add_sign(item, at)
        elif kind == "sign":
            argument, _ = builder.close(item)
            self._templates[-1].arguments.append(argument)
            builder.open("{", at) if item == "," else builder.add(self._templates.pop())
        # What is left is an alias, which only shapes the library's trees.

    def _finish(self) -> None:
        if self._definition is not None:
            body = self._builder.finish()
            self._definition.body = body if self._earlier is None else OneOf([body, self._earlier])
        self._definition = self._earlier = None

    def _head(self, match: re.Match[str], at: int) -> None:
        self._finish()
        name, named, modifier = match["rule"], self._found.named, self._modifier
        self._source.heads.append((at, name))
        self._definition, self._modifier = (
            LarkDefinition(NO_TEXT, at, re.findall(r"\w+", match["parameters"] or "")),
            "",
        )
        if (name in named or name in self._found.imported) != bool(modifier):
            raise GuideError(f"{modifier} needs an earlier definition" if modifier else f"{name} is defined twice")
        if modifier == "%extend":
            imported = self._found.imported.get(name)
            self._earlier = named[name].body if name in named else imported and Use(*imported)
            self._definition.options = named[name].options if name in named else None
        if match["options"] is not None:
            self._definition.options = rule_options(name, self._options(match["options"], match.start("options")))
        named[name] = self._definition

    def _options(self, text: str, at: int) -> list[tuple[str, object]]:
        found: list[tuple[str, object]] = []
        place, text = 0, text.rstrip()
        while place < len(text):
            if not (match := _OPTION.match(text, place)):
                raise GuideError("options are written as in `name[lazy, max_tokens=9]: ...`")
            key, value, place = match[1], match[2], match.end()
            if key in ("stop", "suffix") and value:
                is_literal = value[0] in "\"'/"
                body = _literal(value, at) if is_literal else Use(value, at + match.start(2))
                # An empty stop is the end of the sequence, where the rule may end anyway.
                found += [] if body is NO_TEXT else [(key, body)]
            elif value and value[0] == '"' == value[-1]:
                found.append((key, _string(value)))
            else:
                found.append((key, number(value) if value and value.isdigit() else value and Use(value, at)))
        return found

    def _json(self) -> tuple[str, object]:
        try:
            value, end = json.JSONDecoder(parse_int=str).raw_decode(self._source.text, self.place)
        except json.JSONDecodeError as error:
            raise LocatedError(self._source.error(error.pos, f"this is not JSON: {error.msg}")) from None
        text, self.place = self._source.text[self.place : end], end
        return text, value

    def _directive(self, name: str, at: int) -> None:
        found, text = self._found, self._source.text
        if name in ("%json", "%regex", "%lark") and self._definition:
            self._builder.add(self._inner() if name == "%lark" else Spelled(name, self._json()[0], at))
            return
        if name == "%if":
            raise GuideError(_PARAMETERS)
        self._finish()
        self._source.heads.append((at, name))
        if name == "%ignore":
            found.ignored.append(definition := LarkDefinition(NO_TEXT, at))
            self._definition = definition
        elif name in ("%override", "%extend"):
            self._modifier = name
        elif name == "%declare" and (match := _DECLARED.match(text, self.place)):
            found.declared.update(match[0].split())
            self.place = match.end()
        elif name == "%import" and (match := _IMPORT.match(text, self.place)):
            self.place = match.end()
            for path in (
                [match[1]] if match[2] is None else [f"{match[1]}.{one}" for one in re.findall(r"\w+", match[2])]
            ):
                if (alias := match[3] or path.rpartition(".")[2]) in found.named:
                    raise GuideError(f"{alias} is defined twice")
                found.imported[alias] = path, at
        elif name in ("%llguidance", "%grammar_options") and isinstance(settings := self._json()[1], dict):
            for key, value in settings.items():
                if value not in _HARMLESS_SETTINGS.get(key, ()):
                    raise GuideError(f"the setting {key} is not supported with this value")
        else:
            raise GuideError(f"{name} is not supported here")

    def _inner(self) -> LarkGrammar:
        if not self._source.text.startswith("{", self.place):
            raise GuideError("%lark takes a grammar in braces")
        if self._depth >= self._limits.max_nesting:
            raise GuideTooLarge(f"grammars are nested more than max_nesting, {self._limits.max_nesting}, deep")
        outer = self._source.heads[-1][1]
        reader = _LarkReader(self._source, self._limits, self.place + 1, self._depth + 1)
        inner, self.place = reader.read(), reader.place
        self._source.heads.append((self.place, outer))
        return inner


def read_lark(source: GrammarSource, limits: Limits) -> LarkGrammar:
    try:
        return _LarkReader(source, limits).read()
    except LocatedError as error:
        raise error.args[0] from None
