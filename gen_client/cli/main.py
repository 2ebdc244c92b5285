"""The `maskwire` command. It exits with 1 if an output or a text fails, and with 2 if it cannot run."""

import argparse
import contextlib
import dataclasses
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gen_client.cli.schema_file import named_schema, named_tools, named_type
from gen_client.client import CompiledGuide, MaskClient
from gen_client.guides.base import Guide
from gen_client.guides.grammar import Grammar
from gen_client.guides.kinds import Choice, Json, Regex
from gen_client.matcher import Matcher
from gen_client.prompts.file import decoded
from gen_client.server.limits import ServerLimits
from gen_client.tokens.vocabulary import Tokenizer, byte_vocabulary
from gen_client.tools.guide import Tools
from maskwire_proto.errors import GuideError, GuideWarning, MaskError, TokenRejected


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model writes any character, and a pipe on Windows or in the C locale would refuse most.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return {"check": _check, "generate": _generate, "serve": _serve, "warm": _warm}[args.command](args)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except (MaskError, OSError, ValueError) as error:
        print(f"maskwire: {_advised(error, args)}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="maskwire", description="Make a model follow a regex, a schema or a grammar.")
    commands = parser.add_subparsers(dest="command", required=True)

    generate = commands.add_parser("generate", help="run a model under a guide")
    generate.add_argument("--model", required=True, metavar="NAME", help="a Hugging Face model's name or folder")
    _add_guide_options(generate, required=False)
    prompts = generate.add_mutually_exclusive_group(required=True)
    prompts.add_argument("prompt", nargs="?", metavar="PROMPT", help="its output is printed as it is generated")
    prompts.add_argument("--prompts", metavar="FILE", help="JSON Lines, CSV or a prompt a line; - is standard input")
    generate.add_argument(
        "--prompts-format", choices=["jsonl", "csv", "lines"], help="default: by the file's suffix or its first line"
    )
    generate.add_argument("--template", metavar="TEXT", help="makes each prompt from columns, as in 'Sum up: {text}'")
    generate.add_argument(
        "--output", type=Path, metavar="FILE", help="write the results here, and go on from those that it holds"
    )
    generate.add_argument(
        "--reasoning", type=_reasoning, metavar="on|off|N", help="let the model reason first, for at most N tokens"
    )
    generate.add_argument("--stop", action="append", default=[], metavar="REGEX", help="end at a match; repeatable")
    generate.add_argument("--spans", action="append", default=[], metavar="REGEX", help="report matches; repeatable")
    generate.add_argument(
        "--show-tokens",
        action="store_true",
        help="show each token, and where the guide overruled the model",
    )
    generate.add_argument(
        "--fetch-media", action="store_true", help="open the paths and URLs in a chat's images and audio"
    )
    generate.add_argument("--max-new-tokens", type=_positive, default=512, metavar="N", help="default: 512")
    generate.add_argument("--fit", action="store_true", help="close the output in time to be valid")
    generate.add_argument(
        "--no-describe", dest="describe", action="store_false", help="do not tell the model what the guide demands"
    )
    generate.add_argument(
        "--no-weigh",
        dest="weigh",
        action="store_false",
        help="only mask, and never go back",
    )
    generate.add_argument("--raw", action="store_true", help="do not use the chat template")
    generate.add_argument(
        "--temperature", type=float, metavar="T", help="0 is greedy; default: the model's own setting"
    )
    generate.add_argument("--seed", type=int, metavar="N", help="make sampling repeatable")
    generate.add_argument("--batch-size", type=_positive, default=8, metavar="N", help="default: 8")
    _add_device_options(generate)
    _add_service_options(generate, required=False)

    _add_serve_options(commands.add_parser("serve", help="answer OpenAI's chat completions with a model"))

    check = commands.add_parser("check", help="say whether a guide compiles, and where a text leaves it")
    _add_guide_options(check, required=True).add_argument(
        "--requests", metavar="FILE", help="a log in JSON Lines: say which requests vLLM and SGLang would refuse"
    )
    text = check.add_mutually_exclusive_group()
    text.add_argument("--tokenizer", metavar="NAME", help="compile for this one, as a grammar that names tokens needs")
    text.add_argument("text", nargs="?", metavar="TEXT")
    text.add_argument("--text-file", metavar="FILE", help="read the text from a file; - is standard input")

    warm = commands.add_parser("warm", help="fill the service's cache ahead of traffic")
    warm.add_argument("files", nargs="+", metavar="FILE", help="a schema, or a grammar in .gbnf, .ebnf or .lark")
    warm.add_argument("--tokenizer", action="append", required=True, metavar="NAME", help="a model's; repeatable")
    _add_json_options(warm)
    _add_service_options(warm, required=True)
    return parser


def _add_serve_options(serve: argparse.ArgumentParser) -> None:
    serve.add_argument("--model", required=True, metavar="NAME", help="a Hugging Face model's name or folder")
    serve.add_argument("--served-model-name", metavar="NAME", help="what clients call it; default: as in --model")
    serve.add_argument("--listen", default="127.0.0.1:8000", metavar="HOST:PORT", help="default: %(default)s")
    serve.add_argument("--api-key", metavar="KEY", help="needed beyond loopback; default: $MASKWIRE_API_KEY")
    serve.add_argument("--https-cert", metavar="FILE", help="serve HTTPS with this certificate")
    serve.add_argument("--https-key", metavar="FILE", help="its key")
    _add_device_options(serve)
    limits = serve.add_argument_group("limits")
    for limit in dataclasses.fields(ServerLimits):
        flag, about = "--" + limit.name.replace("_", "-"), f"{limit.metadata['about']}; default: {limit.default}"
        kind = _positive if limit.metadata["least"] else _count
        limits.add_argument(flag, type=kind, default=limit.default, metavar="N", help=about)
    _add_service_options(serve, required=False)


def _add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="a torch device; default: the accelerator, if there is one")
    parser.add_argument(
        "--dtype",
        choices=["auto", "float32", "bfloat16", "float16"],
        help="auto is the one that the model was saved in; default: float32 on a CPU, and auto elsewhere",
    )


def _add_service_options(parser: argparse.ArgumentParser, required: bool) -> None:
    service = parser.add_argument_group("mask service", "A bearer token is read from $MASK_SERVICE_TOKEN.")
    default = "" if required else "; default: the engine in this process"
    service.add_argument("--target", required=required, metavar="ADDRESS", help=f"HOST:PORT{default}")
    service.add_argument("--tls", action="store_true", help="use TLS with the usual root certificates")
    service.add_argument("--tls-ca", metavar="FILE", help="use TLS with these authorities")
    service.add_argument("--tls-cert", metavar="FILE", help="this client's certificate, for mutual TLS")
    service.add_argument("--tls-key", metavar="FILE", help="its key")
    service.add_argument("--allow-insecure", action="store_true", help="send the token beyond loopback without TLS")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _reasoning(text: str) -> bool | int:
    if not (text in ("on", "off") or text.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected on, off or a number of tokens, not {text!r}")
    return int(text) if text.isdecimal() else text == "on"


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _add_guide_options(parser: argparse.ArgumentParser, required: bool) -> Any:
    """Return the group of which one option names the guide."""
    kind = parser.add_mutually_exclusive_group(required=required)
    kind.add_argument("--schema", metavar="FILE[#/POINTER]", help="a JSON Schema, in JSON or YAML")
    kind.add_argument("--type", metavar="MODULE:CLASS", help="a Pydantic model, a dataclass or another type")
    kind.add_argument("--regex", metavar="PATTERN", help="a Python regex for the whole text")
    kind.add_argument("--grammar", type=Path, metavar="FILE", help="a grammar in GBNF or Lark")
    kind.add_argument("--choice", action="append", metavar="TEXT", help="one of the options; give it once for each")
    kind.add_argument("--tools", metavar="FILE", help="a list of tools' definitions, in JSON or YAML")
    parser.add_argument("--tool-choice", metavar="CHOICE", help="auto, required, none or a tool's name; default: auto")
    parser.add_argument("--start", metavar="RULE", help="the grammar's first rule; default: root or start")
    _add_json_options(parser)
    return kind


def _add_json_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--whitespace", metavar="REGEX", help="what may stand between JSON tokens")
    parser.add_argument(
        "--order", choices=["required", "schema", "any"], default="required", help="of an object's keys"
    )
    parser.add_argument("--extra-keys", action="store_true", help="allow keys that the schema does not name")


def _guide(args: argparse.Namespace) -> Guide | None:
    if args.start is not None and args.grammar is None:
        raise ValueError("--start goes with --grammar")
    if args.tools is not None:
        if args.whitespace is not None:
            raise ValueError("--whitespace does not go with --tools")
        return Tools(named_tools(args.tools), choice=args.tool_choice, order=args.order, extra_keys=args.extra_keys)
    if args.tool_choice is not None:
        raise ValueError("--tool-choice goes with --tools")
    if args.schema is not None or args.type is not None:
        return _json(named_schema(args.schema) if args.type is None else named_type(args.type), args)
    if args.whitespace is not None or args.order != "required" or args.extra_keys:
        raise ValueError("--whitespace, --order and --extra-keys go with --schema, --type or --tools")
    if args.grammar is not None:
        return _grammar(args.grammar, args.start)
    if args.choice is not None:
        if len(args.choice) < 2:
            raise ValueError("give --choice once for each option, as in --choice yes --choice no")
        return Choice(args.choice)
    return None if args.regex is None else Regex(args.regex)


def _json(schema: Any, args: argparse.Namespace) -> Guide:
    return Json(schema, order=args.order, extra_keys=args.extra_keys, whitespace=args.whitespace)


def _grammar(file: Path, start: str | None) -> Guide:
    return Grammar(io.StringIO(decoded(file.read_bytes(), str(file)), newline=None).read(), start=start)


def _advised(error: Exception, args: argparse.Namespace) -> str:
    """The error's message, and the flag that stands for its advice in this command."""
    if isinstance(error, GuideError) and error.suggested_start:
        return f"{error}; here, pass --start {shlex.quote(error.suggested_start)}"
    if isinstance(error, GuideError) and error.suggested_ref and getattr(args, "schema", None):
        return f"{error}, or pass --schema {shlex.quote(f'{args.schema}{error.suggested_ref}')}"
    return str(error)


def _generate(args: argparse.Namespace) -> int:
    guide = _guide(args)
    try:
        from gen_client.cli.generate import run
    except ModuleNotFoundError as error:
        raise ValueError(f"generating needs {error.name}: install maskwire with its `client` extra") from error
    return run(args, guide, _connection(args))


def _serve(args: argparse.Namespace) -> int:
    try:
        from gen_client.cli.serve import run
    except ModuleNotFoundError as error:
        raise ValueError(f"serving needs {error.name}: install maskwire with its `serve` extra") from error
    return run(args, _connection(args))


def _connection(args: argparse.Namespace) -> dict[str, Any]:
    tls = {name: getattr(args, name) for name in ("tls", "tls_ca", "tls_cert", "tls_key", "allow_insecure")}
    if args.target is not None:
        return {"target": args.target, "token": os.environ.get("MASK_SERVICE_TOKEN") or None, **tls}
    if any(tls.values()):
        raise ValueError("the TLS options go with --target")
    return {}


def _warm(args: argparse.Namespace) -> int:
    try:
        from gen_client.cli.warm import warm
    except ModuleNotFoundError as error:
        raise ValueError(f"warming needs {error.name}: install maskwire with its `client` extra") from error

    def read(file: str) -> Guide:
        if file.lower().endswith((".gbnf", ".ebnf", ".lark")):
            return _grammar(Path(file), None)
        return _json(named_schema(file), args)

    return warm(args.files, read, args.tokenizer, _connection(args))


def _tokenizer(name: str) -> Tokenizer:
    try:
        from transformers import AutoTokenizer
    except ModuleNotFoundError as error:
        raise ValueError("--tokenizer needs transformers: install maskwire with its `client` extra") from error
    return AutoTokenizer.from_pretrained(name)


def _check_requests(args: argparse.Namespace) -> int:
    from gen_client.cli.requests import check_requests

    if _guide(args) is not None or args.text is not None or args.text_file is not None:
        raise ValueError("--requests takes no text")
    log = sys.stdin.buffer.read() if args.requests == "-" else Path(args.requests).read_bytes()
    return check_requests(decoded(log, args.requests), _tokenizer(args.tokenizer) if args.tokenizer else None)


def _check(args: argparse.Namespace) -> int:
    if args.requests is not None:
        return _check_requests(args)
    try:
        guide = _guide(args)
        assert guide is not None
        client = MaskClient(_tokenizer(args.tokenizer) if args.tokenizer else byte_vocabulary())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GuideWarning)
            compiled = client.compile(guide)
    except GuideError as error:
        advice = "; pass --tokenizer" if not args.tokenizer and error.token_name else ""
        print(f"The guide does not compile: {_advised(error, args)}{advice}")
        return 1
    print("The guide compiles.")
    warned = [str(warning.message) for warning in caught]
    for line in warned:
        print(f"Warning, {line}")
    if isinstance(guide, Json):
        from gen_client.embedded import without_effect

        for line in without_effect(guide.text):
            if line not in warned:
                print(f"Note, {line}")
    text = args.text if args.text_file is None else _file_text(compiled, args.text_file)
    return 0 if text is None else _check_text(compiled, text)


def _file_text(guide: CompiledGuide, name: str) -> str:
    """An editor's line endings, and those at the file's end, count only if the guide takes them."""
    saved = decoded(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes(), name)
    plain = io.StringIO(saved, newline=None).read()
    for text in (saved, plain, plain.removesuffix("\n")):
        with contextlib.suppress(TokenRejected):
            if guide.matcher(prefix=text).is_complete:
                return text
    return plain.rstrip("\n")


def _check_text(guide: CompiledGuide, text: str) -> int:
    matcher = guide.matcher()
    for offset, character in enumerate(text):
        before = matcher.fork()
        try:
            for byte in character.encode(errors="surrogateescape"):
                matcher.advance(byte)
        except TokenRejected:
            line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
            print(f"The text leaves the guide at line {line}, column {column}: {character!r} is not allowed", end="")
            print(f" after {text[max(offset - 40, 0) : offset]!r}." if offset else " at the start.")
            print(f"Expected {_expected(before)}.")
            return 1
    if not matcher.is_complete:
        print(f"The text ends too early.\nExpected {_expected(matcher)}.")
        return 1
    if isinstance(guide.guide, Json) and guide.guide.python_type is not None:
        try:
            guide.guide.parse(text)
        except ValueError as error:
            print(f"The text follows the schema, but the type refuses it: {error}")
            return 1
    print("The text satisfies the guide.")
    return 0


def _expected(matcher: Matcher) -> str:
    if forced := matcher.forced_text().decode(errors="ignore"):
        return repr(forced[:60])
    allowed = matcher.allowed_tokens()
    characters = "".join(chr(byte) for byte in allowed if byte < 128)
    choices = [f"one of {characters!r}"] if characters else []
    if any(128 <= byte < 256 for byte in allowed):
        choices.append("certain characters beyond ASCII")
    if matcher.is_complete:
        choices.append("the end of the text")
    return " or ".join(choices)


if __name__ == "__main__":
    sys.exit(main())
