"""From the rows of the decoding loop to the choices of a response, whole or as the chunks of a stream."""

import json
from typing import Any

from gen_client.decoding.row import Row
from gen_client.decoding.streaming import Delta, DeltaReader
from gen_client.server.request import ChatRequest
from gen_client.tokens.vocabulary import Vocabulary
from gen_client.tools.guide import ToolCall

Object = dict[str, Any]
_LEAST_LOGPROB = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


class ChoiceWriter:
    """Follows one row. A response that is not streamed has just the last chunk, which then holds everything."""

    def __init__(self, index: int, row: Row, request: ChatRequest, vocabulary: Vocabulary) -> None:
        self._index, self.row, self._request, self._vocabulary = index, row, request, vocabulary
        row.alternative_count = request.top_logprobs
        self._reader = DeltaReader(row)
        self._sent_tokens = self._sent_calls = 0
        self._has_begun = self.has_ended = False

    def read(self) -> Object | None:
        """A choice with what has become final since the last, if there is anything to send."""
        if self.row.is_over:
            return None if self.has_ended else self._last()
        if not self._request.stream or not ((delta := self._reader.read()) or not self._has_begun):
            return None
        transcript, count = self.row.transcript, self.row.safe_count
        final_chars = transcript.kept_chars(count)
        while transcript.tokens.chars_before(count) > final_chars:
            count -= 1
        return self._choice(delta, count, None)

    def _last(self) -> Object:
        generation = self.row.generation()
        delta = self._reader.finish(generation)
        reason = "tool_calls" if self._sent_calls or delta.tool_calls else "stop"
        if generation.finish_reason == "length" or self.row.was_closed_early:
            reason = "length"
        transcript = self.row.transcript
        choice = self._choice(delta, min(transcript.kept_count, len(self.row) - transcript.has_eos), reason)
        if self._request.overruled:
            choice["overruled"] = [vars(each) for each in generation.overruled]
        self.has_ended = True
        return choice

    def _choice(self, delta: Delta, token_count: int, finish_reason: str | None) -> Object:
        is_streamed = self._request.stream
        message: Object = {}
        if not self._has_begun:
            message = {"role": "assistant", "content": None if delta.tool_calls else ""}
        if delta.reasoning:  # Servers disagree on the name, and so do their clients.
            message |= {"reasoning_content": delta.reasoning, "reasoning": delta.reasoning}
        if delta.content:
            message["content"] = delta.content
        if delta.tool_calls:
            calls = enumerate(map(_tool_call, delta.tool_calls), self._sent_calls)
            message["tool_calls"] = [{"index": at, **call} if is_streamed else call for at, call in calls]
        logprobs = None
        if self._request.logprobs:
            logprobs = {"content": list(map(self._token, range(self._sent_tokens, token_count)))}
        self._has_begun, self._sent_tokens = True, max(token_count, self._sent_tokens)
        self._sent_calls += len(delta.tool_calls)
        key = "delta" if is_streamed else "message"
        return {"index": self._index, key: message, "logprobs": logprobs, "finish_reason": finish_reason}

    def _token(self, at: int) -> Object:
        text, known = self.row.transcript.tokens, self._vocabulary.tokens
        data = bytes(text.data[text.bytes_before(at) : text.bytes_before(at + 1)])
        top = [
            _logprob(known[token_id] if token_id < len(known) else b"", logprob)
            for token_id, logprob in self.row.alternatives.get(at, ())
        ]
        return _logprob(data, self.row.logprobs[at]) | {"top_logprobs": top}


def _logprob(data: bytes, logprob: float) -> Object:
    token = data.decode(errors="backslashreplace")
    return {"token": token, "logprob": max(_LEAST_LOGPROB, logprob), "bytes": list(data)}


def _tool_call(call: ToolCall) -> Object:
    message = call.as_message()
    if function := message.get("function"):
        function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return message


def usage(prompt_tokens: int, cached_tokens: int, completion_tokens: int) -> Object:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }
