"""The result of generating one sequence."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from gen_client.guides.kinds import AnyOf, Concat, Guide, Repeat, Tag, Tagged
from gen_client.results.reading import Reading, read
from gen_client.results.values import field_ranges, tool_calls_of, value_of
from gen_client.tokens.spans import Pattern, Span, SpanFinder
from gen_client.tokens.text import TokenText
from gen_client.tools.guide import ToolCall, Tools
from maskwire_proto.errors import InvalidOutput, ServiceUnavailable

FinishReason = Literal["complete", "stop", "length", "budget"]


@dataclass(frozen=True)
class Generation:
    text: str
    """Without EOS. Other special tokens stay in it."""
    token_ids: list[int]
    """The new tokens, with the EOS that ended them. After a stop, the last may run on past `text`."""
    logprobs: list[float]
    """Of each token: the model's own, before any mask, penalty or temperature."""
    finish_reason: FinishReason
    is_complete: bool
    """The text satisfies the guide."""
    _tokens: TokenText = field(repr=False, compare=False)
    _guide: Guide | None = field(repr=False, compare=False)
    _prefix: str = field(repr=False, compare=False)

    @cached_property
    def value(self) -> Any:
        """The parsed JSON or Pydantic object, the list of a Repeat's or Tagged's completed bodies, or else the text."""
        if self._guide is None:
            return self.text
        return value_of(self._reading, self._prefix + self.text)

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """Raises InvalidOutput if the output was cut short, since a call may be missing."""
        if self._guide is None:
            return []
        if not self.is_complete:
            raise InvalidOutput("the output was cut short; raise max_new_tokens, or pass fit=True", self.text)
        return tool_calls_of(self._reading, self._prefix + self.text)

    @cached_property
    def fields(self) -> dict[str, Span]:
        """The span of each value inside `value`, by JSON Pointer. A string's includes its quotes."""
        if self._guide is None:
            return {}
        skipped = len(self._prefix)
        return {
            pointer: self._finder.at(max(start - skipped, 0), max(end - skipped, 0))
            for pointer, (start, end) in field_ranges(self._reading, self._prefix + self.text).items()
        }

    def spans(self, pattern: Pattern) -> list[Span]:
        """A span for each match in `text`, with indices into `token_ids`."""
        return self._finder.matches(pattern)

    @property
    def _finder(self) -> SpanFinder:
        return SpanFinder(self._tokens, self.text, self.logprobs)

    @cached_property
    def _reading(self) -> Reading:
        guide, text = self._guide, self._prefix + self.text
        assert guide is not None
        if not isinstance(guide, AnyOf | Concat | Repeat | Tag | Tagged | Tools):
            return Reading(guide, 0, len(text), is_cut=not self.is_complete)
        # At the length limit, the last number of a list may have been about to go on.
        may_go_on = self.finish_reason == "length" and isinstance(guide, Repeat)
        reading = read(guide, text, is_cut=may_go_on or not self.is_complete)
        if reading is None:
            raise InvalidOutput("the output does not follow its guide", self.text)
        return reading


class GenerationInterrupted(ServiceUnavailable):
    """The service was lost during `generate`. `generations` has the finished rows in order, and None for the others."""

    def __init__(self, reason: str, generations: list[Generation | None]) -> None:
        super().__init__(reason, generations)
        self.generations = generations

    def __str__(self) -> str:
        return str(self.args[0])
