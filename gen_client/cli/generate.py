"""`maskwire generate`. Results go to standard output or `--output`, and everything else to standard error."""

import argparse
import contextlib
import functools
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import transformers
from jinja2 import TemplateError
from rich.console import Console
from tqdm import tqdm

from gen_client.cli.loading import load_model, loaders
from gen_client.cli.output_file import OutputFile, locked_for_appending
from gen_client.client import CompiledGuide, MaskClient
from gen_client.decoding.api import generations, stream
from gen_client.decoding.job import Job
from gen_client.decoding.model.call import Model
from gen_client.decoding.streaming import TextStream
from gen_client.guides.base import Guide
from gen_client.guides.kinds import Json
from gen_client.prompts.content import has_media
from gen_client.prompts.file import PromptFormat, PromptLine, read_prompt_lines
from gen_client.results.generation import Generation, GenerationInterrupted
from gen_client.results.views import as_terminal_text
from gen_client.tokens.spans import Span
from gen_client.tools.guide import Tools
from maskwire_proto.errors import GuideTooLarge, InvalidOutput, TokenRejected

_CUT_SHORT = "the output was cut short; raise --max-new-tokens, or pass --fit"
_BATCHES_AT_ONCE = 64
"""Prompts are encoded this far ahead, and the batch runs empty in between."""
_OPTIONS = ("stop", "fit", "raw", "describe", "weigh", "fetch_media", "max_new_tokens", "seed", "reasoning")
_FORMATS: dict[str, PromptFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}


def run(args: argparse.Namespace, guide: Guide | None, connection: dict[str, Any]) -> int:
    # Whatever can be refused is refused before the model is loaded.
    for pattern in [*args.stop, *args.spans]:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regex: {error}") from error
    if args.seed is not None and args.seed < 0:
        raise ValueError(f"--seed must not be negative, and is {args.seed}")
    if args.prompts is None:
        if (args.prompts_format, args.template, args.output) != (None, None, None):
            raise ValueError("--prompts-format, --template and --output go with --prompts")
        return _generate(args, guide, connection)
    lines = _prompt_lines(args)
    if args.output is None:
        return _generate(args, guide, connection, lines)
    settings = [getattr(args, name) for name in ("model", "dtype", "temperature", "spans", "type", *_OPTIONS)]
    definitions = guide.definitions if isinstance(guide, Tools) else None
    message = guide and guide.message().SerializeToString(deterministic=True)
    with locked_for_appending(args.output) as file:
        output = OutputFile(file, lines, (settings, message, definitions))
        if output.done:
            print(f"maskwire: {args.output} already holds {output.done} of {len(lines)} lines", file=sys.stderr)
        if output.done == len(lines):
            return int(not _report(output.failures, len(lines)))
        return _generate(args, guide, connection, lines, output)


def _prompt_lines(args: argparse.Namespace) -> list[PromptLine]:
    data = sys.stdin.buffer.read() if args.prompts == "-" else Path(args.prompts).read_bytes()
    form = args.prompts_format or _FORMATS.get(Path(args.prompts).suffix.lower())
    lines = read_prompt_lines(data, form, template=args.template)
    if not any(line.prompt is not None for line in lines):
        cause = f": in line {lines[0].number}, {lines[0].error}" if lines else ""
        raise ValueError(f"{args.prompts} holds no prompts{cause}")
    return lines


def _generate(
    args: argparse.Namespace,
    guide: Guide | None,
    connection: dict[str, Any],
    lines: Sequence[PromptLine] | None = None,
    output: OutputFile | None = None,
) -> int:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    kind, reader = loaders(args.model, any(has_media(line.prompt) for line in lines or ()))
    with MaskClient(reader.from_pretrained(args.model), **connection) as client:
        compiled = None if guide is None else client.compile(guide)
        command = _Command(args, load_model(args.model, kind, args.device, args.dtype), client, compiled)
        succeeded = command.run_one(args.prompt) if lines is None else command.run_lines(lines, output)
    return 0 if succeeded else 1


class _Command:
    def __init__(self, args: argparse.Namespace, model: Model, client: MaskClient, guide: CompiledGuide | None) -> None:
        self._args, self._model, self._client, self._guide = args, model, client, guide
        self._is_json = guide is not None and isinstance(guide.guide, Json)
        self._has_tools = guide is not None and isinstance(guide.guide, Tools)
        self._options = {name: getattr(args, name) for name in _OPTIONS}
        if args.temperature is not None:
            self._options["temperature"] = args.temperature
        self._generated = 0
        """The lines so far that have a text, with those of earlier runs."""

    @functools.cached_property
    def _job(self) -> Job:
        """It hands each prompt in turn a seed of its own, so a new one goes on after those that have been used."""
        job = Job(self._model, self._client, **self._options)
        job.skip_seeds(self._generated)
        return job

    def run_one(self, prompt: str) -> bool:
        try:
            pieces = stream(self._model, self._client, prompt, guide=self._guide, **self._options)
            if self._has_tools or self._args.reasoning:
                _print_apart(pieces)
            else:
                for piece in pieces:
                    print(piece, end="", flush=True)
                print(flush=True)
        except (TemplateError, IndexError) as error:
            raise ValueError(_failure(error)) from error
        result = pieces.generation
        assert result is not None
        for span in self._spans(result):
            probability = math.exp(span.logprob or 0)
            print(f"tokens {span.start}:{span.end}  p={probability:.3g}  {span.text!r}", file=sys.stderr)
        self._show_tokens(result)
        if (fault := self._fault(result)) is not None:
            print(f"maskwire: {fault}", file=sys.stderr)
        return fault is None

    def _fault(self, result: Generation) -> str | None:
        if not result.is_complete:
            return _CUT_SHORT
        try:
            if self._is_json and self._args.type is None:
                _ = result.fields  # A number may have been cut.
            elif self._args.regex is None and self._args.grammar is None:
                # Runs a type's validators, and finds a cut in the reasoning, in an option or before a call.
                _ = result.value
        except InvalidOutput as error:
            return _CUT_SHORT if result.finish_reason == "length" else str(error)
        return None

    def run_lines(self, lines: Sequence[PromptLine], output: OutputFile | None) -> bool:
        done = failures = 0
        if output is not None:
            done, failures, self._generated = output.done, output.failures, output.generated
        size = self._args.batch_size * _BATCHES_AT_ONCE
        with tqdm(total=len(lines), initial=done, unit="prompt", disable=None) as bar:
            for start in range(done, len(lines), size):
                for line, result in self._results(lines[start : start + size]):
                    failures += self._write(line, result, output)
                    self._generated += not isinstance(result, str)
                    bar.update()
        return _report(failures, len(lines))

    def _results(self, lines: Sequence[PromptLine]) -> Iterator[tuple[PromptLine, Generation | str]]:
        """Each line with its result or its error, as soon as those before it have theirs."""
        prompts = [line.prompt for line in lines if line.prompt is not None]
        guides, prefixes, done = [self._guide] * len(prompts), [""] * len(prompts), 0
        job = self._job  # What is wrong with the options is no line's fault.
        try:
            results = generations(job, self._client, prompts, guides, prefixes, self._args.batch_size)
            for line in lines:
                yield line, line.error or next(results)
                done += 1
            return
        except GenerationInterrupted as error:
            # An output file must have no gaps, and the next run makes these again.
            if self._args.output is not None:
                raise
            good = [line for line in lines[done:] if line.prompt is not None]
            yield from ((line, kept) for line, kept in zip(good, error.generations, strict=True) if kept is not None)
            raise
        except (TemplateError, TypeError, ValueError, IndexError, GuideTooLarge, TokenRejected) as error:
            failure = _failure(error)
        del self._job  # The rows that had started took seeds with them.
        # The template refused a chat, or a text ran past the model's context or a limit of the masks. Find out which.
        if len(lines) == 1:
            yield lines[0], lines[0].error or failure
            return
        middle = (done + len(lines)) // 2
        for half in filter(None, (lines[done:middle], lines[middle:])):
            yield from self._results(half)

    def _write(self, line: PromptLine, result: Generation | str, output: OutputFile | None) -> bool:
        record: dict[str, Any] = {"line": line.number} | ({} if line.id is None else {"id": line.id})
        record |= {"columns": line.columns} if line.columns else {}
        value = ""
        if isinstance(result, str):
            record["error"] = result
        else:
            record |= {"text": result.text, "finish_reason": result.finish_reason}
            if (fault := self._fault(result)) is not None:
                record["error"] = fault
            elif self._is_json:
                # As written, since a float would round a long number and turn 1e999 into Infinity, which is not JSON.
                value = ', "value": ' + re.sub(r"[\r\n]\s*", "", result.fields[""].text)
            elif self._args.choice:
                record |= {"value": result.value, "probabilities": result.probabilities}
            elif self._has_tools:
                record |= {"content": result.message["content"], "tool_calls": result.message.get("tool_calls", [])}
            elif (content := result.message["content"]) != result.text:
                record["content"] = content
            if result.reasoning is not None:
                record["reasoning"] = result.reasoning
            if self._args.spans:
                names = ("start", "end", "text", "logprob")
                record["spans"] = [{name: getattr(span, name) for name in names} for span in self._spans(result)]
            self._show_tokens(result)
        record |= {} if output is None else {"input_hash": output.input_hash(line)}
        text = json.dumps(record, ensure_ascii=False).removesuffix("}") + value + "}"
        if output is None:
            tqdm.write(text)
            sys.stdout.flush()
        else:
            output.append(text)
        return "error" in record

    def _spans(self, result: Generation) -> list[Span]:
        return [span for pattern in self._args.spans for span in result.spans(pattern)]

    def _show_tokens(self, result: Generation) -> None:
        if self._args.show_tokens:
            console = Console(stderr=True)
            has_colour = not console.no_color and console.color_system is not None
            console.print(as_terminal_text(result._token_views(), has_colour), soft_wrap=True)


def _print_apart(pieces: TextStream) -> None:
    """The content, and then each call as a line of JSON. Reasoning goes to standard error."""
    calls: list[str] = []
    has_content = has_reasoning = False
    # The caller reports an output that was cut short.
    with contextlib.suppress(InvalidOutput):
        for delta in pieces.deltas():
            print(delta.reasoning, end="", file=sys.stderr, flush=True)
            has_reasoning |= bool(delta.reasoning)
            if has_reasoning and delta.content and not has_content:
                print(file=sys.stderr, flush=True)
            print(delta.content, end="", flush=True)
            has_content |= bool(delta.content)
            calls += [json.dumps(call.as_message(), ensure_ascii=False) for call in delta.tool_calls]
    if has_reasoning and not has_content:
        print(file=sys.stderr, flush=True)
    print(*[""] * has_content, *calls, sep="\n", flush=True)


def _report(failures: int, count: int) -> bool:
    if failures:
        print(f'maskwire: {failures} of {count} lines failed; see their "error"', file=sys.stderr)
    return not failures


def _failure(error: Exception) -> str:
    hint = ". Is the text longer than the model's context?" if isinstance(error, IndexError) else ""
    return f"{type(error).__name__}: {error}{hint}"
