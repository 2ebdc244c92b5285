"""From a guide's message to a program. A message may come from any client, so all of it is checked."""

import copy
import functools

from mask_service._automata import Expression
from mask_service.automata import Automaton, Counted, python_regex
from mask_service.automata.budget import budget_of, spend
from mask_service.automata.counted import compile_counted
from mask_service.automata.python_syntax import python_expression
from mask_service.automata.quotes import quotes_of
from mask_service.compiler import counts, free_text, pieces, program
from mask_service.compiler.grammar import GrammarCompiler
from mask_service.compiler.json_text import JsonOptions, compile_json, json_part
from mask_service.compiler.json_text.objects import Order
from mask_service.compiler.marks import ProgramWithMarks, marked, with_marks
from mask_service.compiler.pieces import Piece
from mask_service.compiler.spelled import spelled_part
from mask_service.compiler.spelled.escapes import escaped
from mask_service.compiler.structural import structural_tag
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.v1 import guide_pb2


def compile_guide(guide: guide_pb2.Guide, limits: Limits, may_be_dead: bool = False) -> bytes:
    """With `may_be_dead`, it is left to binding to refuse a guide that no text satisfies, without saying why."""
    if guide.stop_token_ids:
        plain = copy.copy(guide)
        plain.ClearField("stop_token_ids")
        return program.with_stop_tokens(compile_guide(plain, limits, may_be_dead), guide.stop_token_ids)
    try:
        with budget_of(limits.max_schema_steps):
            if guide.HasField("json") and not guide.json.HasField("spelling"):
                return compile_json(_json_options(guide.json, one_line=False), limits, may_be_dead).program
            encoded = program.encode(_Compiler(limits).piece(guide, 0, one_line=False).node)
    except RecursionError:
        raise GuideTooLarge("the guide is nested too deeply") from None
    if not may_be_dead and program.is_dead(encoded):
        raise GuideError("no text satisfies the guide")
    return encoded


def compile_for_reading(guide: guide_pb2.Guide, limits: Limits) -> ProgramWithMarks:
    """The same texts, with each part labelled by its number in the guide around it. The whole guide is part 0."""
    with budget_of(limits.max_schema_steps):
        return with_marks(_Compiler(limits, marks=True).part(guide, 0, 0, one_line=False).node)


def is_blank(pattern: str, limits: Limits) -> bool:
    """The regex matches only whitespace."""

    def holds(expression: Expression) -> bool:
        repetition = expression.repetition
        parts = [repetition[0]] if repetition else max(expression.sequence_parts, expression.choice_parts, key=len)
        if counts.is_one_lexeme(expression) or not (repetition or len(parts) > 1):
            automaton = compile_counted(expression, limits.max_automaton_states).automaton
            return automaton.subtract(blanks, limits.max_automaton_states).is_empty
        return all(map(holds, parts))

    with budget_of(limits.max_schema_steps):
        blanks = python_regex(r"\s*", limits).automaton
        return holds(python_expression(pattern, limits))


def _json_options(json: guide_pb2.Json, one_line: bool) -> JsonOptions:
    whitespace = json.whitespace if json.HasField("whitespace") else " ?" if one_line else None
    if json.any_order and json.required_order:
        raise GuideError("any_order and required_order do not go together")
    order: Order = "any" if json.any_order else "required" if json.required_order else "schema"
    return JsonOptions(json.schema, whitespace, order, json.extra_keys)


class _Compiler:
    def __init__(self, limits: Limits, marks: bool = False) -> None:
        self._limits = limits
        self._marks = marks
        self._grammars = GrammarCompiler(limits, marks)
        # A quote's node is large, so equal ones share it.
        self._quote = functools.cache(pieces.language)

    def part(self, guide: guide_pb2.Guide, number: int, depth: int, one_line: bool) -> Piece:
        piece = self.piece(guide, depth, one_line)
        return marked(piece, number, is_lazy=guide.HasField("text")) if self._marks else piece

    def piece(self, guide: guide_pb2.Guide, depth: int, one_line: bool) -> Piece:
        if depth > self._limits.max_nesting:
            raise GuideTooLarge(f"guides are nested deeper than max_nesting, {self._limits.max_nesting}")
        if guide.stop_token_ids:
            raise GuideError("only the outermost guide may have stop_token_ids")
        match guide.WhichOneof("kind"):
            case "literal":
                return pieces.literal(guide.literal)
            case "regex":
                return counts.regex(guide.regex, self._limits)
            case "json" if guide.json.HasField("spelling"):
                return spelled_part(_json_options(guide.json, one_line), guide.json.spelling, self._marks, self._limits)
            case "json":
                return Piece(json_part(_json_options(guide.json, one_line), self._limits))
            case "grammar":
                piece = self._grammars.piece(guide.grammar.text, guide.grammar.syntax, guide.grammar.start)
                return escaped(piece) if guide.grammar.escaped else piece
            case "choice":
                return pieces.options(guide.choice.options)
            case "fsm":
                return self._fsm(guide.fsm)
            case "concat":
                return self._concat(guide.concat, depth, one_line)
            case "any_of":
                options = enumerate(guide.any_of.parts)
                return pieces.any_of([self.part(part, number, depth + 1, one_line) for number, part in options])
            case "repeat":
                return self._repeat(guide.repeat, depth, one_line)
            case "text":
                return self._text(guide.text)
            case "tagged":
                return self._tagged(guide.tagged, depth, one_line)
            case "structural_tag":
                return structural_tag(guide.structural_tag, self._grammars, one_line, self._limits)
            case "quote":
                return self._quote(quotes_of(guide.quote.source, guide.quote.unit or "word", self._limits).sure)
        raise GuideError("the guide is of no kind that this version knows")

    def _concat(self, concat: guide_pb2.Guides, depth: int, one_line: bool) -> Piece:
        parts: list[Piece] = []
        for part in concat.parts:
            try:
                parts.append(self.part(part, len(parts), depth + 1, one_line))
            except GuideError as error:
                # The text before a schema says which one it is: for a tool, it holds the name.
                if parts and part.HasField("json") and (lead := concat.parts[len(parts) - 1].literal):
                    raise type(error)(f"{error.reason} (in the schema after {lead[-80:]!r})", error.pointer) from None
                raise
        return counts.concat(parts, self._limits)

    def _fsm(self, fsm: guide_pb2.Fsm) -> Piece:
        spend(sum(1 + len(state.edges) for state in fsm.states) / 8)
        states = [(state.accepting, [(e.first, e.last, e.target) for e in state.edges]) for state in fsm.states]
        return pieces.language(Counted(Automaton.from_edges(states, self._limits.max_automaton_states)))

    def _repeat(self, repeat: guide_pb2.Repeat, depth: int, one_line: bool) -> Piece:
        most = repeat.max if repeat.HasField("max") else None
        if most is not None and (repeat.endless or most < repeat.min):
            raise GuideError("a repeat's max must be at least its min, and an endless repeat takes none")
        is_line = "\n" in repeat.separator and not repeat.separator.strip("\r\n")
        part = self.part(repeat.part, 0, depth + 1, one_line or is_line)
        if not repeat.HasField("separator_guide"):
            if not repeat.endless:
                return counts.repeat(part, repeat.min, most, self._limits, repeat.separator)
            repeated = pieces.repeat(part, repeat.min, most, repeat.separator)
            item = part.node if repeat.separator else part.non_empty()
            return self._endless(repeated, item, pieces.literal(repeat.separator))
        if repeat.separator:
            raise GuideError("a repeat takes a separator or a separator_guide, not both")
        # The engine's own separator is neither empty nor recursive, so this one is the start of each later item.
        separator = self.part(repeat.separator_guide, 1, depth + 1, one_line)
        if most == 0:
            return pieces.EMPTY
        later, least = counts.concat([separator, part], self._limits), max(repeat.min - 1, 0)
        if repeat.endless:
            return pieces.concat([part, self._endless(pieces.repeat(later, least, None), later.non_empty(), separator)])
        some = counts.concat([part, counts.repeat(later, least, most and most - 1, self._limits)], self._limits)
        return some if repeat.min else pieces.any_of([some, pieces.EMPTY])

    def _endless(self, repeated: Piece, item: program.Node, separator: Piece) -> Piece:
        if program.is_dead(program.encode(item)):
            raise GuideError("an endless repeat needs a part that matches some text")
        end = program.NEVER_ENDS
        if self._marks:
            # A reading may stop at this node, so on either side of a separator.
            end = program.choice([end, program.sequence([separator.node, end])])
        return Piece(program.sequence([repeated.node, end]))

    def _text(self, text: guide_pb2.Text) -> Piece:
        if not all(text.excluding) or (text.HasField("until") and not text.until):
            raise GuideError("`until` and the strings of `excluding` must not be empty")
        max_tokens = text.max_tokens if text.HasField("max_tokens") else None
        return free_text.text(text.until or None, max_tokens, list(text.excluding), self._limits)

    def _tag(self, tag: guide_pb2.Tagged.Tag, depth: int, one_line: bool) -> Piece:
        body = self.part(tag.body, 1, depth + 1, one_line)
        return pieces.concat([marked(pieces.literal(tag.open), 0), body, marked(pieces.literal(tag.close), 2)])

    def _tagged(self, tagged: guide_pb2.Tagged, depth: int, one_line: bool) -> Piece:
        if not tagged.tags or not all(tag.open for tag in tagged.tags):
            raise GuideError("tagged text needs one or more tags, each with an `open` that is not empty")
        if not all(tagged.excluding):
            raise GuideError("the strings of `excluding` must not be empty")
        if self._marks:
            wholes = [
                (tag.open, marked(self._tag(tag, depth, one_line), number)) for number, tag in enumerate(tagged.tags)
            ]
            return free_text.tagged_for_reading(wholes, list(tagged.excluding), self._limits)
        tags = [
            (tag.open, pieces.concat([self.piece(tag.body, depth + 1, one_line), pieces.literal(tag.close)]))
            for tag in tagged.tags
        ]
        return free_text.tagged(tags, list(tagged.excluding), self._limits)
