"""From a guide's message to a program. A message may come from any client, so all of it is checked."""

from mask_service.automata import Automaton, Counted, python_regex_tree
from mask_service.automata.budget import budget_of, spend
from mask_service.compiler import free_text, pieces, program
from mask_service.compiler.json_text import JsonOptions, compile_json, json_part
from mask_service.compiler.pieces import Piece
from mask_service.limits import Limits
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.v1 import guide_pb2


def compile_guide(guide: guide_pb2.Guide, limits: Limits) -> bytes:
    try:
        with budget_of(limits.max_schema_steps):
            if guide.HasField("json"):
                return compile_json(_json_options(guide.json, one_line=False), limits).program
            encoded = program.encode(_Compiler(limits).piece(guide, 0, one_line=False).node)
    except RecursionError:
        raise GuideTooLarge("the guide is nested too deeply") from None
    if program.is_dead(encoded):
        raise GuideError("no text satisfies the guide")
    return encoded


def _json_options(json: guide_pb2.Json, one_line: bool) -> JsonOptions:
    whitespace = json.whitespace if json.HasField("whitespace") else " ?" if one_line else None
    return JsonOptions(json.schema, whitespace, json.any_order, json.extra_keys)


class _Compiler:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def piece(self, guide: guide_pb2.Guide, depth: int, one_line: bool) -> Piece:
        if depth > self._limits.max_nesting:
            raise GuideTooLarge(f"guides are nested deeper than max_nesting, {self._limits.max_nesting}")
        match guide.WhichOneof("kind"):
            case "literal":
                return pieces.literal(guide.literal)
            case "regex":
                return pieces.regex(python_regex_tree(guide.regex, self._limits))
            case "json":
                return Piece(json_part(_json_options(guide.json, one_line), self._limits))
            case "choice":
                return pieces.options(guide.choice.options)
            case "fsm":
                return self._fsm(guide.fsm)
            case "concat":
                return self._concat(guide.concat, depth, one_line)
            case "any_of":
                return pieces.any_of([self.piece(part, depth + 1, one_line) for part in guide.any_of.parts])
            case "repeat":
                return self._repeat(guide.repeat, depth, one_line)
            case "text":
                return self._text(guide.text)
            case "tagged":
                return self._tagged(guide.tagged, depth, one_line)
        raise GuideError("the guide is of no kind that this version knows")

    def _concat(self, concat: guide_pb2.Guides, depth: int, one_line: bool) -> Piece:
        parts: list[Piece] = []
        for part in concat.parts:
            try:
                parts.append(self.piece(part, depth + 1, one_line))
            except GuideError as error:
                # The text before a schema says which one it is: for a tool, it holds the name.
                if parts and part.HasField("json") and (lead := concat.parts[len(parts) - 1].literal):
                    raise type(error)(f"{error.reason} (in the schema after {lead[-80:]!r})", error.pointer) from None
                raise
        return pieces.concat(parts)

    def _fsm(self, fsm: guide_pb2.Fsm) -> Piece:
        spend(sum(1 + len(state.edges) for state in fsm.states) / 8)
        states = [(state.accepting, [(e.first, e.last, e.target) for e in state.edges]) for state in fsm.states]
        return pieces.language(Counted(Automaton.from_edges(states, self._limits.max_automaton_states)))

    def _repeat(self, repeat: guide_pb2.Repeat, depth: int, one_line: bool) -> Piece:
        most = repeat.max if repeat.HasField("max") else None
        if most is not None and (repeat.endless or most < repeat.min):
            raise GuideError("a repeat's max must be at least its min, and an endless repeat takes none")
        is_line = "\n" in repeat.separator and not repeat.separator.strip("\r\n")
        part = self.piece(repeat.part, depth + 1, one_line or is_line)
        repeated = pieces.repeat(part, repeat.min, most, repeat.separator)
        if not repeat.endless:
            return repeated
        if program.is_dead(program.encode(part.node if repeat.separator else part.non_empty())):
            raise GuideError("an endless repeat needs a part that matches some text")
        return Piece(program.sequence([repeated.node, program.NEVER_ENDS]))

    def _text(self, text: guide_pb2.Text) -> Piece:
        if not all(text.excluding) or (text.HasField("until") and not text.until):
            raise GuideError("`until` and the strings of `excluding` must not be empty")
        max_tokens = text.max_tokens if text.HasField("max_tokens") else None
        return free_text.text(text.until or None, max_tokens, list(text.excluding), self._limits)

    def _tagged(self, tagged: guide_pb2.Tagged, depth: int, one_line: bool) -> Piece:
        if not tagged.tags or not all(tag.open for tag in tagged.tags):
            raise GuideError("tagged text needs one or more tags, each with an `open` that is not empty")
        tags = [
            (tag.open, pieces.concat([self.piece(tag.body, depth + 1, one_line), pieces.literal(tag.close)]))
            for tag in tagged.tags
        ]
        return free_text.tagged(tags, self._limits)
