"""The result of generating one sequence."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, cast

from gen_client.guides.base import Guide, Value, brief
from gen_client.guides.reasoning import Reasoned, ReasoningBlock, answer_of
from gen_client.results.captures import capture_ranges
from gen_client.results.content import content_of, has_markup
from gen_client.results.json_fields import open_fields
from gen_client.results.parts import ParseNode, PartReader
from gen_client.results.values import ValueParser, may_lack_calls
from gen_client.results.views import TokenView, as_html
from gen_client.tokens.spans import Pattern, Span, SpanFinder
from gen_client.tokens.text import TokenText
from gen_client.tools.guide import ToolCall, tools_in
from maskwire_proto.errors import InvalidOutput, ServiceUnavailable

FinishReason = Literal["complete", "stop", "length", "budget"]


class Refusal(NamedTuple):
    at: int
    wanted: str
    allowed_probability: float


@dataclass(frozen=True)
class Overruled:
    """A step at which the masks refused the model's favourite token."""

    index: int
    """The step's place in `token_ids`."""
    wanted: str
    """The text of that favourite."""
    allowed_probability: float
    """What the model gave all the allowed tokens together."""
    pointer: str | None
    """The field that was open, as in `fields`, or None outside any."""


@dataclass(frozen=True)
class Generation(Generic[Value]):
    """One output, with its parsed value, its tokens and their probabilities. It pickles without its client."""

    text: str
    """The new text, without EOS. Other special tokens stay in it."""
    token_ids: list[int]
    """The new tokens, with the EOS that ended them. After a stop, the last may run on past `text`."""
    logprobs: list[float]
    """The model's own log-probability of each token, before any mask, penalty or temperature."""
    finish_reason: FinishReason
    """It is "budget" if `fit` closed the output early, or if `reasoning=N` cut its reasoning."""
    is_complete: bool
    """Whether the text satisfies the guide."""
    _tokens: TokenText = field(compare=False)
    _guide: Guide | None = field(compare=False)
    _prefix: str = field(compare=False)
    _block: ReasoningBlock | None = field(compare=False, default=None, kw_only=True)
    _call_ids: int = field(compare=False, default=0, kw_only=True)
    """Seeds the ids of calls, so that they are the same in a stream, `value`, `tool_calls` and a pickled copy."""
    _is_cut: bool = field(compare=False)
    """A limit ended the text, so more might have followed."""
    prompt: str = field(compare=False, default="", kw_only=True)
    """The text that the model was shown, with all that was added to tell it of the guide."""
    _pieces: Sequence[bytes] = field(compare=False, default=(), kw_only=True)
    """The bytes of each token, with any that `text` leaves out."""
    _forced: Sequence[bool] = field(compare=False, default=(), kw_only=True)
    """For each token, whether the guide allowed no other text."""
    _refusals: Sequence[Refusal] = field(compare=False, default=(), kw_only=True)
    _option_probabilities: Mapping[str, float] | None = field(compare=False, default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"Generation({brief(self.text)}, {len(self.token_ids)} tokens, finish_reason={self.finish_reason!r})"

    def _repr_html_(self) -> str:
        return as_html(self._token_views(), self.finish_reason)

    def _token_views(self) -> list[TokenView]:
        refusals = {refusal.at: refusal[1:] for refusal in self._refusals}
        return [
            TokenView(data.decode(errors="backslashreplace"), math.exp(logprob), is_forced, *refusals.get(at, ()))
            for at, (data, logprob, is_forced) in enumerate(zip(self._pieces, self.logprobs, self._forced, strict=True))
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Cached properties are left out, since some hold the engine's objects."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)}

    @cached_property
    def value(self) -> Value:
        """The parsed JSON or Pydantic object, the list of a Repeat's or Tagged's completed bodies, or else the text.

        Raises InvalidOutput if the length limit may have cut it, or a validator refuses it.
        """
        if self._guide is None:
            answer = answer_of(self.text, self._block)
            if self._is_cut and self.reasoning and not answer:
                raise InvalidOutput("the output was cut short in its reasoning; raise max_new_tokens", self.text)
            return cast(Value, answer)
        return cast(Value, self._parser.value(self._match, self.is_complete))

    @cached_property
    def overruled(self) -> list[Overruled]:
        """The steps at which the masks refused the model's favourite token."""
        if not self._refusals:
            return []
        starts = [len(self._prefix) + self._tokens.chars_before(refusal.at) for refusal in self._refusals]
        pointers = open_fields(
            self._parser.field_ranges(self._match, keeps_open=True), self._prefix + self.text, starts
        )
        return [Overruled(*refusal, pointer) for refusal, pointer in zip(self._refusals, pointers, strict=True)]

    @cached_property
    def probabilities(self) -> dict[Value, float] | None:
        """For a Choice, a boolean or an enum as the whole guide, each value's probability among them.

        None for any other guide, and where the options were not weighed.
        """
        if self._option_probabilities is None:
            return None
        guide: Any = self._guide.parts[Reasoned.ANSWER] if isinstance(self._guide, Reasoned) else self._guide
        return {guide.parse(text): probability for text, probability in self._option_probabilities.items()}

    @property
    def reasoning(self) -> str | None:
        """The text of the reasoning without its markers, or None if there is none or it is empty."""
        return (self._block and self._block.thought(self.text)) or None

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn, to append to the chat. Raises InvalidOutput if a call may have been cut short."""
        calls = self._calls(is_typed=False) if self._guide is not None and tools_in(self._guide) else []
        content = content_of(self._prefix + self.text, self._block, self._match if has_markup(self._guide) else None)
        message: dict[str, Any] = {"role": "assistant", "content": content}
        if self.reasoning is not None:
            message["reasoning_content"] = self.reasoning
        return message | ({"tool_calls": [call.as_message() for call in calls]} if calls else {})

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """The calls in order. Raises InvalidOutput if a cut may have cost one, or a validator refuses one."""
        return [] if self._guide is None else self._calls(is_typed=True)

    def _calls(self, is_typed: bool) -> list[ToolCall]:
        if not self.is_complete or (self._is_cut and may_lack_calls(self._match)):
            raise self._parser.cut_short(self._match)
        return self._parser.tool_calls(self._match, is_typed=is_typed)

    @cached_property
    def fields(self) -> dict[str, Span]:
        """The span of each value inside `value`, by JSON Pointer. A string's includes its quotes."""
        if self._guide is None:
            return {}
        self._parser.check_whole(self._match, self.is_complete)
        return {pointer: self._span(*found) for pointer, found in self._parser.field_ranges(self._match).items()}

    @cached_property
    def captures(self) -> dict[str, list[Span]]:
        """For each rule of a Grammar that has `[capture]`, the span of each match that has ended."""
        ranges = {} if self._guide is None else capture_ranges(self._reading)
        return {name: [self._span(*one) for one in found] for name, found in ranges.items()}

    def _span(self, start: int, end: int) -> Span:
        """`start` and `end` count characters, those of the prefix too."""
        return self._finder.at(max(start - len(self._prefix), 0), max(end - len(self._prefix), 0))

    def spans(self, pattern: Pattern) -> list[Span]:
        """A span for each match in `text`, with indices into `token_ids`."""
        return self._finder.matches(pattern)

    @cached_property
    def _finder(self) -> SpanFinder:
        return SpanFinder(self._tokens, self.text, self.logprobs)

    @cached_property
    def _parser(self) -> ValueParser:
        return ValueParser(self._prefix + self.text, self._call_ids)

    @cached_property
    def _match(self) -> ParseNode:
        assert self._guide is not None
        if not self._is_cut and not self._guide.inner():
            return ParseNode(self._guide, 0, 0, len(self._prefix + self.text))
        return self._reading

    @cached_property
    def _reading(self) -> ParseNode:
        assert self._guide is not None
        # Only a cut can fall inside a character.
        size = len(self._tokens.data if self._is_cut else self.text.encode())
        match = PartReader(self._guide, self._prefix).read(self._tokens, size, is_cut=self._is_cut)
        if match is None:
            raise InvalidOutput("the output does not follow its guide", self.text)
        return match


class GenerationInterrupted(ServiceUnavailable):
    """The service was lost during `generate`. `generations` has the finished rows in order, and None for the others."""

    def __init__(self, reason: str, generations: list[Generation | None]) -> None:
        super().__init__(reason, generations)
        self.generations = generations

    def __str__(self) -> str:
        return str(self.args[0])
