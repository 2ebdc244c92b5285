"""Compiles GBNF and Lark. `syntax/` reads a text into rules, and the rest knows no syntax."""

import copy
import re

from mask_service.automata.budget import spend
from mask_service.compiler.grammar.dependencies import reachable, settle
from mask_service.compiler.grammar.lexing import Lexing
from mask_service.compiler.grammar.lowering import Lowering
from mask_service.compiler.grammar.recursion import remove_recursion
from mask_service.compiler.grammar.rule_options import apply_options, end_rival_text
from mask_service.compiler.grammar.rules import GrammarSource, Lowered, ParsedGrammar
from mask_service.compiler.grammar.syntax.gbnf import read_gbnf
from mask_service.compiler.grammar.syntax.lark import LarkGrammar, read_lark
from mask_service.compiler.grammar.syntax.lark_rules import resolve_lark
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_GBNF_RULE = re.compile(r"^[ \t]*+[\w.-]++(?:\[[^\n\]]*+\])?\s*+::=", re.MULTILINE)


class GrammarCompiler:
    """For all the grammars of one program. With `marks`, the program is for reading."""

    def __init__(self, limits: Limits, marks: bool) -> None:
        self._limits, self._marks = limits, marks
        self._barriers = 0

    def piece(self, text: str, syntax: str = "", start: str = "") -> Piece:
        if syntax not in ("", "gbnf", "lark"):
            raise GuideError(f'a grammar\'s syntax is "gbnf" or "lark", not {syntax[:40]!r}')
        if len(text.encode()) > self._limits.max_schema_bytes:
            raise GuideTooLarge(f"the grammar is larger than max_schema_bytes, {self._limits.max_schema_bytes}")
        spend(len(text) / 16)
        source = GrammarSource(text.removeprefix("\ufeff"))
        if syntax == "gbnf" or (not syntax and _GBNF_RULE.search(source.text)):
            return self._lowered(read_gbnf(source, start or "root", self._limits)).piece
        return self._lark(read_lark(source, self._limits), start or "start").piece

    def _lark(self, definitions: LarkGrammar, start: str = "start") -> Lowered:
        return self._lowered(resolve_lark(definitions, start, self._limits, self._lark))

    def _lowered(self, grammar: ParsedGrammar) -> Lowered:
        groups = reachable(grammar)
        if any(rule.options for rule in grammar.rules.values()):
            apply_options(grammar, self._limits, self._marks)
            groups = reachable(grammar)
        recursive = [group for group in groups if settle(grammar, group)]
        end_rival_text(grammar, self._limits)
        lexing = None
        if grammar.ignored or grammar.looks_ahead:
            lexing = Lexing(grammar, self._barriers, self._limits, self._marks)
            self._barriers += lexing.barrier_count
        # Lexing may still ask about the rules as they were written.
        rules = dict(grammar.rules)
        for group in recursive:
            rules |= {name: copy.copy(rules[name]) for name in group if lexing}
            remove_recursion(rules, group)
        piece = Lowering(rules, lexing, self._limits, grammar.source.error).whole(grammar.start)
        return Lowered(piece, rules, grammar)
