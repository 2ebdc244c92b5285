"""What `stream` returns."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from gen_client.decoding.job import Job
from gen_client.decoding.preparation import PreparedPrompt
from gen_client.decoding.row import Row
from gen_client.guides.base import Value
from gen_client.guides.reasoning import answer_of
from gen_client.results.content import content_of, has_markup
from gen_client.results.generation import Generation
from gen_client.results.parts import PartReader
from gen_client.results.values import NO_VALUE_YET, ValueParser
from gen_client.tools.guide import ToolCall, tools_in
from maskwire_proto.errors import InvalidOutput

_Item = TypeVar("_Item")
_END: Any = object()


class Pulled(Iterator[_Item], AsyncIterator[_Item]):
    """Works only while it is being read. Under `async for` the work runs in a thread, so the event loop goes on."""

    def __init__(self, items: Iterator[_Item]) -> None:
        self._items = items
        self._pending: asyncio.Future[_Item] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Item:
        return next(self._items)

    async def __anext__(self) -> _Item:
        # A thread cannot be cancelled, so after a time-out its item waits for the next call.
        pending = self._pending = self._pending or asyncio.ensure_future(asyncio.to_thread(next, self._items, _END))
        await asyncio.wait([pending])
        self._pending = None
        if (item := pending.result()) is _END:
            raise StopAsyncIteration
        return item

    def close(self) -> None:
        """End the generation, and free its cache."""
        self._items, self._pending = iter(()), None


@dataclass(frozen=True)
class Delta:
    """What an assistant's message has gained. It is false if that is nothing."""

    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """Each call comes once, when it is whole."""

    def __bool__(self) -> bool:
        return bool(self.reasoning or self.content or self.tool_calls)


class DeltaReader:
    """Follows one row, and parts its text into reasoning, content and calls. Joined, its deltas are the row's message.

    It reads the row, so use it between the steps of the row's loop.
    """

    def __init__(self, row: Row) -> None:
        self._row = row
        transcript = row.transcript
        guide = transcript.guide and transcript.guide.guide
        self._reader = PartReader(guide, transcript.prefix) if guide and has_markup(guide) else None
        listed = tools_in(guide) if guide else []
        self._markers = [marker for tools in listed for marker in tools.content_closers]
        self._markers += [transcript.block.answer_close.lstrip()] if transcript.block else []
        self._has_tools = bool(listed)
        self._reasoning, self._content = "", ""
        self._calls: list[ToolCall] = []

    def read(self) -> Delta:
        """What has become final since the last delta, while the row goes on."""
        transcript = self._row.transcript
        return self._up_to(transcript.tokens.text[: transcript.kept_chars(self._row.safe_count)])

    def finish(self, generation: Generation) -> Delta:
        """The rest, once the row is over. A call that the length limit cut short is left out."""
        try:
            content = generation.message["content"]
        except InvalidOutput:
            if generation.finish_reason != "length":
                raise
            return self._up_to(generation.text, is_last=True)
        return self._gain(generation.reasoning, content, generation.tool_calls if self._has_tools else [])

    def _up_to(self, text: str, is_last: bool = False) -> Delta:
        transcript = self._row.transcript
        block, tokens, whole = transcript.block, transcript.tokens, transcript.prefix + text
        match, calls = None, self._calls
        if self._reader is not None:
            size = len(tokens.data) if is_last else len(text.encode())
            if (match := self._reader.read(tokens, size, is_cut=True)) is None:
                return Delta()
            calls = ValueParser(whole, self._row.call_ids).tool_calls(match, calls, may_go_on=True)
        reasoning = None if block is None else block.thought(text, may_go_on=not is_last)
        return self._gain(reasoning, content_of(whole, block, match, self._markers), calls)

    def _gain(self, reasoning: str | None, content: str, calls: list[ToolCall]) -> Delta:
        new_calls = tuple(calls[len(self._calls) :])
        delta = Delta((reasoning or "")[len(self._reasoning) :], content[len(self._content) :], new_calls)
        self._reasoning += delta.reasoning
        self._content += delta.content
        self._calls += new_calls
        return delta


class TextStream(Pulled[str], Generic[Value]):
    """What `stream` returns. Under `for` or `async for`, it yields pieces of text that are final."""

    def __init__(self, job: Job, request: PreparedPrompt) -> None:
        self.generation: Generation[Value] | None = None
        """The whole result, once the last piece has been read."""
        self._request = request
        self._row: Row | None = None
        self._sent = 0
        super().__init__(self._generate(job))

    def values(self) -> Pulled[Any]:
        """The value so far, each time it grows, and last the generation's `value`. Open JSON is plain data."""
        return Pulled(self._values())

    def deltas(self) -> Pulled[Delta]:
        """The reasoning, the content and the calls apart, without markers. Joined, they are the generation's `message`.

        Like that, it raises InvalidOutput if the length limit ended the text where a call could still have come.
        """
        return Pulled(self._deltas())

    def _deltas(self) -> Iterator[Delta]:
        reader = None
        try:
            for _ in self:
                assert self._row is not None
                reader = reader or DeltaReader(self._row)
                if self.generation is None and (delta := reader.read()):
                    yield delta
        except GeneratorExit:
            self.close()
            raise
        if self._row is not None and self.generation is not None:
            if delta := (reader or DeltaReader(self._row)).finish(self.generation):
                yield delta
            self.generation.message  # noqa: B018

    def _generate(self, job: Job) -> Iterator[str]:
        (loop,) = job.start([self._request])
        self._row = row = loop.rows[0]
        for _ in loop.run():
            if not row.is_over and (final := row.transcript.kept_chars(row.safe_count)) > self._sent:
                start, self._sent = self._sent, final
                yield row.transcript.tokens.text[start:final]
        self.generation = row.generation()
        if rest := self.generation.text[self._sent :]:
            yield rest

    def _values(self) -> Iterator[Any]:
        guide, prefix = self._request.guide, self._request.prefix
        reader = None if guide is None else PartReader(guide.guide, prefix)
        last = NO_VALUE_YET
        try:
            for _ in self:
                if self.generation is None and (value := self._so_far(reader)) is not NO_VALUE_YET and value != last:
                    yield (last := value)
        except GeneratorExit:
            self.close()
            raise
        if self.generation is not None and ((value := self.generation.value) != last or type(value) is not type(last)):
            yield value

    def _so_far(self, reader: PartReader | None) -> object:
        assert self._row is not None
        tokens = self._row.transcript.tokens
        text = tokens.text[: self._sent]
        if reader is None:
            return answer_of(text, self._request.input.turn.block) or NO_VALUE_YET
        match = reader.read(tokens, len(text.encode()), is_cut=True)
        return (
            NO_VALUE_YET
            if match is None
            else ValueParser(self._request.prefix + text, self._row.call_ids).so_far(match)
        )
