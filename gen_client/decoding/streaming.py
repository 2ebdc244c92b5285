"""What `stream` returns."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, Self, TypeVar

from gen_client.decoding.job import Job
from gen_client.decoding.preparation import PreparedPrompt
from gen_client.decoding.row import Row
from gen_client.guides.base import Value
from gen_client.prompts.reasoning import answer_of
from gen_client.results.generation import Generation
from gen_client.results.parts import PartReader
from gen_client.results.values import NO_VALUE_YET, ValueParser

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


class TextStream(Pulled[str], Generic[Value]):
    """Pieces of text that are final."""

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
