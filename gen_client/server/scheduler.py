"""Runs the model for all requests, on one thread. Each joins the running batch after a pass over its own prompt."""

import contextlib
import queue
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gen_client.decoding.loop import DecodingLoop
from gen_client.decoding.refilling import RunningBatch
from gen_client.server.errors import ApiError, outage, reported
from gen_client.server.metrics import Metrics
from gen_client.server.response import ChoiceWriter, Object, usage
from gen_client.server.served_model import PreparedRequest, ServedModel
from gen_client.server.watchdog import limited_searches
from maskwire_proto.errors import ServiceUnavailable

_IDLE_SECONDS = 0.2
"""Python runs a signal's handler on the main thread, which a signal that another thread took does not wake."""


class Update(NamedTuple):
    choices: list[Object]
    usage: Object | None
    """Only a request's last update has it."""


@dataclass(eq=False)
class Completion:
    """One request in the scheduler's hands."""

    prepared: PreparedRequest
    send: Callable[[Update | ApiError], object]
    """Called on the scheduler's thread. Nothing follows an error."""
    is_wanted: bool = True
    """Any thread may clear it, and the rows then leave before the next pass."""
    writers: list[ChoiceWriter] = field(default_factory=list)


class Scheduler:
    def __init__(self, model: ServedModel, metrics: Metrics) -> None:
        self._model, self._limits, self._metrics = model, model.limits, metrics
        self._batch = RunningBatch(model.limits.batch_size)
        self._arrivals: queue.SimpleQueue[Completion] = queue.SimpleQueue()
        self._waiting: deque[Completion] = deque()
        self._running: list[Completion] = []

    def submit(self, completion: Completion) -> None:
        """From any thread."""
        self._arrivals.put(completion)

    def refuse_all(self, error: ApiError) -> None:
        """Ends every request that has come so far."""
        self._take_arrivals(waits=False)
        self._running += self._waiting
        self._waiting.clear()
        for completion in self._running.copy():
            self._end(completion, error)

    def step(self) -> None:
        """Starts one request and gives each running one a pass, or waits a moment for a request. On the main thread."""
        self._take_arrivals(waits=not (self._running or self._waiting))
        if self._waiting and self._has_room_for(self._waiting[0].prepared):
            self._start(self._waiting.popleft())
            self._send_updates()
        self._metrics.waiting.set(len(self._waiting))
        for loop in self._batch.loops:
            self._run_pass(loop)
        self._send_updates()

    def _take_arrivals(self, waits: bool) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._waiting.append(self._arrivals.get(waits and not self._waiting, _IDLE_SECONDS))
        self._waiting = deque(each for each in self._waiting if each.is_wanted)

    def _has_room_for(self, prepared: PreparedRequest) -> bool:
        """Rows are padded to the longest, so one long prompt beside many short ones would multiply its memory."""
        lengths = [
            each.prepared.prompt.input.length + len(writer.row)
            for each in self._running
            for writer in each.writers
            if not writer.has_ended
        ]
        rows, width = len(lengths) + prepared.request.n, max([prepared.prompt.input.length, *lengths])
        return not lengths or (rows <= self._limits.batch_size and rows * width <= self._limits.max_batch_tokens)

    def _start(self, completion: Completion) -> None:
        prepared = completion.prepared
        self._running.append(completion)
        if self._model.has_outage and prepared.prompt.guide is not None:
            return self._end(completion, outage())
        try:
            loops = prepared.job.start([prepared.prompt] * prepared.request.n)
            rows, vocabulary = enumerate(row for loop in loops for row in loop.rows), self._model.client.vocabulary
            completion.writers = [ChoiceWriter(at, row, prepared.request, vocabulary) for at, row in rows]
            for loop in loops:
                self._run_pass(loop)
                self._batch.fill_from(loop)
        except Exception as error:
            self._end(completion, self._failure(error))

    def _run_pass(self, loop: DecodingLoop) -> None:
        requests = (each.prepared.request for each in self._running)
        has_regexes = any(request.stop_regex or request.ban_regex for request in requests)
        self._metrics.batch_rows.observe(len(loop.live))
        try:
            with limited_searches() if has_regexes else contextlib.nullcontext():
                loop.run_pass()
        except ServiceUnavailable as error:
            self._failure(error)
        except Exception as error:
            owners = [each for each in self._running if any(writer.row in loop.rows for writer in each.writers)]
            failure = reported(error, is_shared=len(owners) > 1)
            for row in loop.live:
                row.abort(failure)

    def _failure(self, error: Exception) -> ApiError:
        """An outage ends every guided row at once, since all requests would stand still while each waited in turn."""
        failure = reported(error)
        if isinstance(error, ServiceUnavailable):
            self._model.has_outage = True
            for row in (writer.row for each in self._running for writer in each.writers):
                if row.transcript.guide is not None and not row.is_over:
                    row.abort(failure)
        return failure

    def _send_updates(self) -> None:
        for completion in self._running.copy():
            if not completion.is_wanted:
                self._end(completion, None)
                continue
            try:
                choices = [choice for writer in completion.writers if (choice := writer.read())]
            except Exception as error:
                self._end(completion, self._failure(error))
                continue
            if all(writer.has_ended for writer in completion.writers):
                self._end(completion, Update(choices, self._usage(completion)))
            elif choices:
                completion.send(Update(choices, None))
        self._metrics.running.set(len(self._running))

    def _usage(self, completion: Completion) -> Object:
        prompt_tokens = completion.prepared.prompt.input.length
        cached_tokens = min(completion.prepared.job.cached_tokens, prompt_tokens)
        new_tokens = sum(len(writer.row) for writer in completion.writers)
        for kind, count in ("prompt", prompt_tokens), ("cached", cached_tokens), ("completion", new_tokens):
            self._metrics.tokens.labels(kind).inc(count)
        return usage(prompt_tokens, cached_tokens, new_tokens)

    def _end(self, completion: Completion, last: Update | ApiError | None) -> None:
        self._running.remove(completion)
        for writer in completion.writers:
            writer.row.abort()
        if last is not None:
            completion.send(last)
