"""GBNF, as llama.cpp and XGrammar write it. A rule runs until the next `name ::=`."""

import re

from mask_service._automata import Expression, characters
from mask_service.automata.counted import ANY_CHARACTER
from mask_service.automata.unicode import LAST_CODE_POINT
from mask_service.compiler.grammar.rules import GrammarRule, GrammarSource, ParsedGrammar, Rules, Terminal, Use, word
from mask_service.compiler.grammar.syntax.gbnf_macros import MACROS, Argument
from mask_service.compiler.grammar.syntax.groups import (
    COUNT,
    BodyBuilder,
    LocatedError,
    joined_surrogates,
    likely_name,
    missing_start,
    note_overrun,
    number,
    rule_options,
    unexpected,
)
from mask_service.compiler.grammar.syntax.leaves import TOKEN, token_reference
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge

_FILLER = r"\s*+(?:#[^\r\n]*+\s*+)*+"
_NAME = r"[\w-]++(?:\.[\w-]++)*+"
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_ITEM = re.compile(
    rf"""{_FILLER}(?:
    (?P<string>{_STRING})
    |(?P<head>(?P<rule>{_NAME})(?:\[(?P<options>[^\]\n]*+)\])?\s*+::=)
    |(?P<macro>(?:{"|".join(MACROS)})\()
    |(?P<name>{_NAME})
    |(?P<bar>\|)
    |(?P<repeat>[*+?]|{COUNT})
    |(?P<open>\(=?)
    |(?P<close>\))
    |(?P<class>\[(?:[^\]\\]++|\\.)*+\])
    |(?P<any>\.)
    |(?P<token>!?(?:{TOKEN}))
    |(?P<end>\Z)
    |(?P<other>.))""".replace("#", r"\#"),
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ARGUMENT = re.compile(rf"{_FILLER}(?:({_NAME})\s*+=)?{_FILLER}({_STRING}|[0-9]++(?![\w-])|{_NAME}|[(),]|)", re.ASCII)
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_CLASS_ITEM = re.compile(rf"({_ESCAPE.pattern}|.)(?:-({_ESCAPE.pattern}|.))?", re.DOTALL)
_CONTROLS = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_FROM_OTHER_SYNTAXES = {
    "'": 'GBNF writes a string in double quotes, as in "a"',
    "/": 'GBNF starts a comment with #, and writes a regex as Regex("...")',
}


def _character(item: str) -> str:
    if len(item) == 1:
        return item
    if len(item) > 2 and int(item[2:], 16) <= LAST_CODE_POINT:
        return chr(int(item[2:], 16))
    if item[1].isalnum() and item[1] not in _CONTROLS:
        raise GuideError(f"unknown escape {item}")
    return _CONTROLS.get(item[1], item[1])


def _string(quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    return joined_surrogates(_ESCAPE.sub(lambda found: _character(found[0]), quoted[1:-1]))


def _class(text: str) -> Expression:
    negated = text[1] == "^"
    items = _CLASS_ITEM.findall(text, 1 + negated, len(text) - 1)
    ranges = [(ord(_character(first)), ord(_character(last or first))) for first, last in items]
    if any(first > last for first, last in ranges):
        raise GuideError(r"a range runs backwards; swap its ends, or write \- for a hyphen")
    return characters(ranges, negated)


def _arguments(text: str, at: int, depth: int) -> tuple[list[tuple[str, Argument]], int]:
    """Up to a `)` or the end of the text, each with its keyword if it has one, and the place after them."""
    if depth > 2:
        raise GuideTooLarge("these arguments are nested too deeply")
    found: list[tuple[str, Argument]] = []
    while True:
        match = _ARGUMENT.match(text, at)
        assert match
        keyword, item, at = match[1] or "", match[2], match.end()
        if not keyword and (item == ")" if depth else not item and at == len(text)):
            return found, at
        if item == "(":
            inner, at = _arguments(text, at, depth + 1)
            found.append((keyword, tuple(value for _, value in inner)))
        elif item[:1] == '"':
            found.append((keyword, _string(item)))
        elif item.isdigit():
            found.append((keyword, number(item)))
        elif item not in ("", ",", ")"):
            found.append((keyword, Use(item, match.start(2))))
        elif keyword or item != ",":
            raise GuideError("expected a string, a number, a name or a list in parentheses")


def read_gbnf(source: GrammarSource, start: str, limits: Limits) -> ParsedGrammar:
    text, place = source.text, 0
    rules: Rules = {}
    builder, rule = BodyBuilder(source, limits), None
    classes: dict[str, Expression] = {}
    match, kind = None, None
    try:
        while kind != "end":
            match = _ITEM.match(text, place)
            assert match
            kind, place = match.lastgroup or "", match.end()
            item = match[kind]
            if "\n" in item and kind in ("string", "class"):
                note_overrun(source, item, match.start(kind))
            if kind == "head" or kind == "end":
                if rule:
                    rule.body = builder.finish()
                if kind == "head":
                    # As in llama.cpp, a second definition replaces the first.
                    name = match["rule"]
                    rule = rules[name] = GrammarRule(word(""), match.start(kind))
                    source.heads.append((rule.at, name))
                    if match["options"] is not None:
                        given, _ = _arguments(match["options"], 0, 0)
                        named = (
                            (one.name, None) if not key and isinstance(one, Use) else (key, one) for key, one in given
                        )
                        rule.options = rule_options(name, named)
            elif rule is None:
                raise GuideError("expected a rule, as in `root ::= ...`")
            elif kind == "string":
                builder.parts.append(word(_string(item)))
            elif kind == "name":
                rule.uses.append(use := Use(item, place - len(item)))
                builder.parts.append(use)
            elif kind == "bar":
                builder.next_option()
            elif kind == "repeat":
                builder.repeat(item)
            elif kind == "open":
                builder.open(item, match.start(kind))
            elif kind == "close":
                body, opening = builder.close(item)
                if opening == "(":  # `(=` opens a hint for XGrammar's masks, which is no part of the language.
                    builder.parts.append(body)
            elif kind == "class":
                expression = classes.get(item) or classes.setdefault(item, _class(item))
                builder.parts.append(Terminal(expression, place - len(item)))
            elif kind == "any":
                builder.parts.append(Terminal(ANY_CHARACTER, place - 1))
            elif kind == "token":
                builder.parts.append(token_reference(item, match.start(kind)))
            elif kind == "macro":
                given, place = _arguments(text, place, 1)
                builder.parts.append(MACROS[item[:-1]](given, match.start(kind), rule.uses, limits))
            elif item in _FROM_OTHER_SYNTAXES:
                raise GuideError(_FROM_OTHER_SYNTAXES[item])
            else:
                raise unexpected(text, place - 1)
    except LocatedError as error:
        raise error.args[0] from None
    except GuideError as error:
        raise source.error(match.start(kind or 0) if match else 0, error) from None
    for use in (use for rule in rules.values() for use in rule.uses if use.name not in rules):
        raise source.error(use.at, f"the rule {use.name} is not defined{likely_name(use.name, rules)}")
    if start not in rules:
        raise missing_start(start, rules)
    return ParsedGrammar(source, rules, start)
