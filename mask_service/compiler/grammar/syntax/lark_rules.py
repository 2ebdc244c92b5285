"""From Lark's definitions to rules: templates are filled in, and terminals become leaves."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from mask_service import _automata as expressions
from mask_service.automata.budget import spend
from mask_service.automata.counted import embedded
from mask_service.compiler import counts
from mask_service.compiler.grammar.neighbours import Neighbours
from mask_service.compiler.grammar.rules import (
    Body,
    GrammarRule,
    Loop,
    Lowered,
    OneOf,
    ParsedGrammar,
    Series,
    Terminal,
    Use,
    Word,
    word,
)
from mask_service.compiler.grammar.syntax import lark_terminals as terminals
from mask_service.compiler.grammar.syntax.groups import LocatedError, likely_name, missing_start
from mask_service.compiler.grammar.syntax.lark import AllOf, AnyBut, LarkDefinition, LarkGrammar, Spelled, TemplateUse
from mask_service.compiler.grammar.syntax.lark_terminals import LIBRARY, Lexical
from mask_service.compiler.grammar.syntax.leaves import token_reference
from mask_service.compiler.json_text import JsonOptions, json_part
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_STARTS_JSON = expressions.characters([(ord(first), ord(first)) for first in '{["-0123456789tfn'])
_NOT_BLANK = expressions.characters([(0, 32)], negated=True)
_SHORT_TERMINAL = 256
"""In characters, once unrolled. Such a terminal is not compiled just to see whether it fits."""
_MANY_WORDS = 256
"""A terminal that lists more strings is kept as a list of words, which is far smaller than its automaton."""
_Bindings = dict[str, Body]
"""A template's arguments, resolved, by parameter."""


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper() or "." in name


def _listed(expression: expressions.Expression) -> list[str] | None:
    """The texts of a choice among plain strings."""
    if len(options := expression.choice_parts) == 1:
        return None if expression.text is None else [expression.text]
    texts: list[str] = []
    for option in options:
        if (found := _listed(option)) is None:
            return None
        texts += found
    return texts


def _too_large_for_lexing(lexical: Lexical, limits: Limits) -> Piece | None:
    """Lexing needs a terminal as one automaton. One that is too large for that is treated as a `%lark` is."""
    expression = lexical.expression
    is_short = expression.unrolled_size <= _SHORT_TERMINAL
    if is_short or lexical.is_lazy or expression.has_assertion or counts.unrolled(expression, limits):
        return None
    return counts.regular(expression, limits)


def _undefined(name: str, known: Iterable[str]) -> str:
    advice = f"; add %import common.{name}" if f"common.{name}" in LIBRARY else likely_name(name, known)
    return f"the {'terminal' if _is_terminal(name) else 'rule'} {name} is not defined{advice}"


class _Resolver:
    def __init__(self, found: LarkGrammar, limits: Limits, nested: Callable[[LarkGrammar], Lowered]) -> None:
        self._found, self._limits, self._nested = found, limits, nested
        self._grammar = ParsedGrammar(found.source, {}, "")
        self._pending: list[tuple[GrammarRule, LarkDefinition, _Bindings]] = []
        self._lexicals: dict[object, Lexical | None] = {}
        """None while a terminal is being built."""
        self._terminals: dict[Lexical, Terminal] = {}
        self._instances: dict[tuple[object, ...], str] = {}
        self._in_parts = functools.cache(_too_large_for_lexing)
        self._inner: list[tuple[Terminal, Lowered]] = []

    def _error(self, at: int, reason: str | GuideError) -> LocatedError:
        return LocatedError(self._found.source.error(at, reason))

    def grammar(self, start: str) -> ParsedGrammar:
        found, grammar = self._found, self._grammar
        for path, at in found.imported.values():
            if path not in LIBRARY:
                reason = f"{path} cannot be imported; only the terminals of common and unicode can"
                raise self._error(at, reason + likely_name(path, LIBRARY))
        known = dict.fromkeys((*found.named, *found.imported, *sorted(found.declared)))
        for use, definition in found.mentioned:
            if use.name not in known and use.name not in definition.parameters:
                raise self._error(use.at, _undefined(use.name, known))
        if start not in found.named:
            raise missing_start(start, found.named)

        top = grammar.rules[" start"] = GrammarRule(word(""), found.named[start].at)
        top.body, grammar.start = self._body(Use(start, top.at), {}, top.uses), " start"
        while self._pending:
            rule, definition, bindings = self._pending.pop()
            rule.body = self._body(definition.body, bindings, rule.uses)
            if (options := definition.options) and options.stop:
                options = dataclasses.replace(options, stop=self._body(options.stop, bindings, rule.uses))
            rule.options = options
        for definition in found.ignored:
            grammar.ignored.append(self._terminal(self._lexical(definition.body), definition.at))
        for leaf, inner in self._inner if grammar.looks_ahead else ():
            leaf.expression = self._starts(inner)
        return grammar

    def _starts(self, inner: Lowered) -> expressions.Expression:
        """What a nested grammar may start with, so that a look-ahead before it rules it out only with cause."""
        most_states, neighbours = self._limits.max_automaton_states, Neighbours(inner.rules, inner.grammar.start)
        firsts = (
            expressions.literal(leaf.text[0]) if isinstance(leaf, Word) else leaf.expression
            for leaf in (*neighbours.leaves_in(neighbours.first), *inner.grammar.ignored)
        )
        try:
            starts = expressions.choice(
                embedded(first.compile(most_states).prefixes().with_lengths(1, 1, most_states)) for first in firsts
            ).compile(most_states)
        except GuideTooLarge:
            return _NOT_BLANK  # A large count is not unrolled for this.
        return embedded(starts.intersect(_NOT_BLANK.compile(most_states), most_states))

    def _rule(self, name: str, definition: LarkDefinition, bindings: _Bindings, at: int) -> Use:
        if name not in self._grammar.rules:
            rule = self._grammar.rules[name] = GrammarRule(word(""), definition.at)
            self._pending.append((rule, definition, bindings))
        return Use(name, at)

    def _body(self, body: Body, bindings: _Bindings, uses: list[Use]) -> Body:
        if isinstance(body, Word):
            return body
        if isinstance(body, Series | OneOf):
            spend(len(body.parts) / 8)
            return type(body)([self._body(part, bindings, uses) for part in body.parts]) if body.parts else body
        if isinstance(body, Loop):
            return Loop(self._body(body.part, bindings, uses), body.least, body.most)
        if isinstance(body, Use) and body.name in bindings:
            resolved = bindings[body.name]
        elif isinstance(body, TemplateUse) or (isinstance(body, Use) and not _is_terminal(body.name)):
            resolved = self._use(body, bindings)
        else:
            return self._leaf(body)
        if isinstance(resolved, Use):
            uses.append(resolved)
        return resolved

    def _use(self, use: Use | TemplateUse, bindings: _Bindings) -> Use:
        name, given = use.name, use.arguments if isinstance(use, TemplateUse) else []
        if (definition := self._found.named.get(name)) is None:
            raise self._error(use.at, f"{name} has no definition in this grammar, so it cannot be used like this")
        if len(given) != len(definition.parameters):
            raise self._error(use.at, f"{name} takes {len(definition.parameters)} arguments, not {len(given)}")
        if not given:
            return self._rule(name, definition, {}, use.at)
        # Each argument becomes a rule, which keeps nested templates small and their instances comparable.
        arguments = [self._argument(argument, bindings, use.at) for argument in given]
        key = (name, *(argument.name for argument in arguments))
        spend(10)
        if len(self._instances) > self._limits.max_regex_length // 10:
            raise self._error(use.at, GuideTooLarge("the templates make too many rules; does one grow its arguments?"))
        instance = self._instances.setdefault(key, f"{name} {len(self._instances)}")
        return self._rule(instance, definition, dict(zip(definition.parameters, arguments, strict=True)), use.at)

    def _argument(self, argument: Body, bindings: _Bindings, at: int) -> Use:
        uses: list[Use] = []
        body = self._body(argument, bindings, uses)
        if isinstance(body, Use):
            return body
        key = (
            body.text
            if isinstance(body, Word)
            else body.expression
            if isinstance(body, Terminal) and not body.piece
            else body,
        )
        name = self._instances.setdefault(key, f" {len(self._instances)}")
        self._grammar.rules.setdefault(name, GrammarRule(body, at, uses))
        return Use(name, at)

    def _leaf(self, body: Body) -> Body:
        assert isinstance(body, Use | Spelled | AllOf | AnyBut | LarkGrammar)
        if isinstance(body, LarkGrammar):
            try:
                inner = self._nested(body)
            except GuideError as error:
                raise LocatedError(error) from None
            self._inner.append((leaf := Terminal(_NOT_BLANK, body.at, piece=inner.piece), inner))
            return leaf
        if isinstance(body, Spelled) and body.kind in ("token", "%json"):
            try:
                if body.kind == "token":
                    return token_reference(body.text, body.at)
                node = json_part(JsonOptions(body.text, None, "required", False), self._limits)
                return Terminal(_STARTS_JSON, body.at, piece=Piece(node))
            except GuideError as error:
                raise self._error(body.at, error) from None
        lexical = self._lexical(body)
        if lexical.text is not None:
            return word(lexical.text)
        if len(texts := _listed(lexical.expression) or ()) > _MANY_WORDS:
            return OneOf([word(text) for text in texts])
        if self._found.ignored and (piece := self._in_parts(lexical, self._limits)):
            return Terminal(_NOT_BLANK, body.at, piece=piece)
        definition = self._found.named.get(body.name) if isinstance(body, Use) else None
        return self._terminal(lexical, (definition or body).at)

    def _terminal(self, lexical: Lexical, at: int) -> Terminal:
        """Each use is a leaf of its own, since a lazy rule may narrow one and not the others."""
        if (first := self._terminals.get(lexical)) is None:
            try:
                first = self._terminals[lexical] = terminals.as_terminal(lexical, at, self._limits)
            except GuideError as error:
                raise self._error(at, error) from None
            self._grammar.looks_ahead |= first.forbidden is not None
        return Terminal(first.expression, at, first.weight, first.automaton, first.forbidden)

    def _lexical(self, body: Body) -> Lexical:
        if isinstance(body, Word):
            return Lexical(expressions.literal(body.text), len(body.text), text=body.text)
        if isinstance(body, Series | OneOf | Loop):
            return self._composed(body)
        assert isinstance(body, Use | Spelled | AllOf | AnyBut | LarkGrammar | TemplateUse)
        key = body.name if isinstance(body, Use) else (body.kind, body.text) if isinstance(body, Spelled) else body
        if key not in self._lexicals:
            self._lexicals[key] = None
            try:
                self._lexicals[key] = self._single(body)
            except GuideError as error:
                raise self._error(body.at, error) from None
        if (lexical := self._lexicals[key]) is None:
            raise self._error(body.at, f"the terminal {key} holds itself; only a rule may be recursive")
        return lexical

    def _composed(self, body: Series | OneOf | Loop) -> Lexical:
        parts = [self._lexical(part) for part in ([body.part] if isinstance(body, Loop) else body.parts)]
        weight = sum(part.weight for part in parts)
        spend(0.3 + min(weight, 1 << 30) / 64)
        inner = [part.expression for part in parts]
        if isinstance(body, Loop):
            expression = expressions.repeat(inner[0], body.least, body.most)
        elif isinstance(body, Series):
            expression = expressions.sequence(inner)
        else:
            # The library tries longer alternatives first, which counts in a terminal with a lazy repeat.
            inner.sort(key=lambda one: (one.longest is not None, -(one.longest or 0), -one.shortest))
            expression = expressions.choice(inner)
        is_lazy, reach = any(part.is_lazy for part in parts), max((part.reach for part in parts), default=0)
        return Lexical(expression, weight, is_lazy, reach)

    def _single(self, body: Body) -> Lexical:
        limits = self._limits
        if isinstance(body, Spelled):
            return terminals.of_spelled(body, limits)
        if isinstance(body, AnyBut):
            return terminals.of_automaton(self._lexical(body.part).automaton(limits).complement())
        if isinstance(body, AllOf):
            parts = (self._lexical(part).automaton(limits) for part in body.parts)
            return terminals.of_automaton(
                functools.reduce(lambda a, b: a.intersect(b, limits.max_automaton_states), parts)
            )
        if not isinstance(body, Use) or not _is_terminal(body.name):
            raise GuideError("a terminal, an operand of & or ~, and what is ignored cannot hold a rule")
        if definition := self._found.named.get(body.name):
            if definition.options or definition.parameters:
                raise self._error(definition.at, "options and parameters belong on a rule, not on a terminal")
            return self._lexical(definition.body)
        if (path := self._found.imported.get(body.name, (body.name,))[0]) in LIBRARY:
            return terminals.of_regex(LIBRARY[path], limits)
        if body.name in self._found.declared:
            raise GuideError(f"{body.name} comes from %declare, so a post-lexer must supply it, which is not supported")
        raise GuideError(f"the terminal {body.name} is not defined")


def resolve_lark(
    found: LarkGrammar, start: str, limits: Limits, nested: Callable[[LarkGrammar], Lowered]
) -> ParsedGrammar:
    """`nested` compiles a `%lark {...}`."""
    try:
        return _Resolver(found, limits, nested).grammar(start)
    except LocatedError as error:
        raise error.args[0] from None
