"""XGrammar's structural tags.

In a `tag` from `<think>` to `</think>` around `any_text`, nothing says that the text stops at `</think>`. Free text
leaves out the end of the nearest tag around it by itself, so each format is compiled with those ends.

The servers' tags spell special tokens as text, as XGrammar does. So here free text and regexes take special tokens, and
an EOS token may spell the end of a tag or a constant.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mask_service.compiler import counts, free_text, pieces, program
from mask_service.compiler.grammar import GrammarCompiler
from mask_service.compiler.json_text import JsonOptions, json_part
from mask_service.compiler.pieces import Piece
from mask_service.compiler.spelled import spelled_part
from mask_service.compiler.structural.fields import TagFormat, Token, read_format, schema_format
from mask_service.compiler.structural.styles import STYLES
from mask_service.limits import Limits
from maskwire_proto.envelopes import as_parameters
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.v1 import guide_pb2

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)
_LONGEST_GAP = 80
"""Where XGrammar has no bound, and a model may write blanks for ever."""


def structural_tag(text: str, grammars: GrammarCompiler, one_line: bool, limits: Limits) -> Piece:
    return _FormatCompiler(grammars, one_line, limits).piece(read_format(text, limits), _Around())


class _Around(NamedTuple):
    """The depth of a format, and what ends the nearest tag around it."""

    depth: int = 0
    texts: Sequence[str] = ()
    tokens: Sequence[Token] = ()


def _token(tokens: Sequence[Token], negated: bool = False) -> Piece:
    ids = [(token, token) for token in tokens if isinstance(token, int)]
    return Piece(program.tokens(ids, sorted({token for token in tokens if isinstance(token, str)}), negated))


def _last_literal(text: str) -> Piece:
    return pieces.with_flags(pieces.literal(text), program.TAKES_EOS)


def _free_tokens(excluded: Sequence[Token], most: int | None = None) -> Piece:
    return pieces.repeat(_token(excluded, negated=True), 0, most)


class _FormatCompiler:
    def __init__(self, grammars: GrammarCompiler, one_line: bool, limits: Limits) -> None:
        self._grammars, self._one_line, self._limits = grammars, one_line, limits

    def piece(self, given: TagFormat, around: _Around) -> Piece:
        if around.depth > self._limits.max_nesting:
            raise GuideTooLarge(f"formats are nested deeper than max_nesting, {self._limits.max_nesting}")
        try:
            piece = self._piece(given, around._replace(depth=around.depth + 1))
        except GuideError as error:
            raise error if error.pointer is not None else type(error)(error.reason, given.pointer) from None
        # A regular format may have been compiled anew from its parts' expressions.
        is_text = given.kind in ("regex", "any_text") or (piece.expression and given.kind != "grammar")
        # Text that took the token which ends its tag would run on past that end.
        return pieces.with_flags(piece, program.TAKES_SPECIAL) if is_text and not around.tokens else piece

    def _piece(self, given: TagFormat, around: _Around) -> Piece:
        match given.kind:
            case "const_string":
                return _last_literal(given["value"])
            case "regex":
                # As in XGrammar, classes are ASCII and a dot takes a newline.
                return counts.regex("(?as)" + given["pattern"], self._limits)
            case "grammar":
                return self._grammars.piece(given["grammar"], "lark" if given["syntax"] == "lark" else "gbnf")
            case "json_schema":
                return self._schema(given, around)
            case "qwen_xml_parameter":
                inner = schema_format(given["json_schema"], "qwen_xml", f"{given.pointer}/json_schema")
                return self._schema(inner, around)
            case "any_text":
                excluded = [*given["excludes"], *around.texts]
                return free_text.text(None, given["max_tokens"], excluded, self._limits, given["max_chars"])
            case "token":
                return _token([given["token"]])
            case "exclude_token":
                return _token([*given["exclude_tokens"], *around.tokens], negated=True)
            case "any_tokens":
                return _free_tokens([*given["exclude_tokens"], *around.tokens], given["max_tokens"])
            case "sequence" | "or":
                parts = [self.piece(part, around) for part in given.each("elements")]
                return pieces.any_of(parts) if given.kind == "or" else counts.concat(parts, self._limits)
            case "optional":
                return pieces.any_of([self.piece(given.inner("content"), around), pieces.EMPTY])
            case "plus" | "star":
                content = self.piece(given.inner("content"), around)
                return counts.repeat(content, int(given.kind == "plus"), None, self._limits)
            case "repeat":
                least, most = given["min"], None if given["max"] == -1 else given["max"]
                if most is not None and most < least:
                    raise GuideError(f"`max`, {most}, is less than `min`, {least}")
                return counts.repeat(self.piece(given.inner("content"), around), least, most, self._limits)
            case "tag":
                return self._any_tag([given], around)
            case "tags_with_separator":
                tag, most = self._any_tag(given.each("tags", "tag"), around), 1 if given["stop_after_first"] else None
                return pieces.repeat(tag, int(given["at_least_one"]), most, given["separator"])
            case "triggered_tags":
                return self._triggered(given, around)
            case "token_triggered_tags":
                return self._token_triggered(given, around)
        rules = [(rule[0], self.piece(given.inner("rules", n, 1), around)) for n, rule in enumerate(given["rules"])]
        if given.kind == "dispatch":
            wholes = [(trigger, pieces.concat([pieces.literal(trigger), rest])) for trigger, rest in rules]
            excluded = [*given["excludes"], *around.texts]
            return free_text.triggered(wholes, excluded, given["loop"], not around.tokens, self._limits)
        call = pieces.any_of([pieces.concat([_token([trigger]), rest]) for trigger, rest in rules])
        free = _free_tokens([*(trigger for trigger, _ in rules), *given["exclude_tokens"], *around.tokens])
        return free_text.among(free, call, given["loop"])

    def _schema(self, given: TagFormat, around: _Around) -> Piece:
        if given["style"] not in STYLES:
            raise GuideError(f"`style` must be one of {', '.join(STYLES)}, not {given['style']!r}")
        most, schema = given["max_whitespace_cnt"], given["json_schema"]
        if self._one_line:
            whitespace = "" if most == 0 else " ?"
        else:
            whitespace = rf"[ \t\r\n]{{0,{_LONGEST_GAP if most is None else most}}}"
        text = schema if isinstance(schema, str) else _ENCODER.encode(as_parameters(schema))
        options = JsonOptions(text, whitespace, "any" if given["any_order"] else "schema", False)
        try:
            if given["style"] == "json" and not given["excludes"]:
                return Piece(json_part(options, self._limits))
            spelling = guide_pb2.Spelling(excluding=given["excludes"])
            spelling.MergeFrom(STYLES[given["style"]])
            return spelled_part(options, spelling, False, self._limits, around.texts)
        except GuideError as error:
            place = given.values.get("at", f"{given.pointer}/json_schema")
            raise type(error)(error.reason, place + (error.pointer or "")) from None

    def _after_begin(self, tag: TagFormat, around: _Around) -> Piece:
        if isinstance(tag["end"], dict):
            token = tag.inner("end", kind="token")["token"]
            end, inside = _token([token]), _Around(around.depth, tokens=[token])
        else:
            texts = [tag["end"]] if isinstance(tag["end"], str) else tag["end"]
            end, inside = pieces.any_of([*map(_last_literal, texts)]), _Around(around.depth, [*filter(None, texts)])
        return pieces.concat([self.piece(tag.inner("content"), inside), end])

    def _any_tag(self, tags: Sequence[TagFormat], around: _Around) -> Piece:
        by_text, options = [], []
        for tag in tags:
            rest = self._after_begin(tag, around)
            if isinstance(tag["begin"], str):
                by_text.append((tag["begin"], rest))
            else:
                options.append(pieces.concat([_token([tag.inner("begin", kind="token")["token"]]), rest]))
        return pieces.any_of([pieces.after_literals(by_text), *options])

    def _triggered(self, given: TagFormat, around: _Around) -> Piece:
        groups: dict[str, list[TagFormat]] = {trigger: [] for trigger in given["triggers"]}
        lengths = sorted(set(map(len, groups)))
        for tag in given.each("tags", "tag"):
            starts = {tag["begin"][:length] for length in lengths} if isinstance(tag["begin"], str) else set()
            if len(found := starts & groups.keys()) != 1:
                reason = f"`begin` must be a string that starts with exactly one trigger; it starts with {len(found)}"
                raise GuideError(reason, tag.pointer)
            groups[found.pop()].append(tag)
        wholes = [(trigger, self._any_tag(tags, around)) for trigger, tags in groups.items()]
        excluded = [*given["excludes"], *around.texts]
        call = pieces.any_of([whole for _, whole in wholes])
        return _calls(
            given, call, lambda loops: free_text.triggered(wholes, excluded, loops, not around.tokens, self._limits)
        )

    def _token_triggered(self, given: TagFormat, around: _Around) -> Piece:
        tags, triggers = given.each("tags", "tag"), given["trigger_tokens"]
        begins = [tag.inner("begin", kind="token")["token"] for tag in tags]
        for tag, begin in zip(tags, begins, strict=True):
            # Only the tokenizer knows whether an id and a text are one token.
            if begin not in triggers and all(type(trigger) is type(begin) for trigger in triggers):
                raise GuideError("`begin` must be one of `trigger_tokens`", tag.pointer)
        call = self._any_tag(tags, around)
        free = _free_tokens([*triggers, *begins, *given["exclude_tokens"], *around.tokens])
        return _calls(given, call, lambda loops: free_text.among(free, call, loops))


def _calls(given: TagFormat, call: Piece, among_text: Callable[[bool], Piece]) -> Piece:
    """With `at_least_one`, no free text comes before the first call."""
    if not given["at_least_one"]:
        return among_text(not given["stop_after_first"])
    return call if given["stop_after_first"] else pieces.concat([call, among_text(True)])
