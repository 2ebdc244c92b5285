"""The client that compiles guides for one tokenizer, with the engine in this process or behind gRPC."""

import copy
import functools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from google.protobuf.message import DecodeError

from gen_client.batch import Batch
from gen_client.guides.base import Guide, Value
from gen_client.matcher import Matcher, checked_budget
from gen_client.prompts.content import Processor, ProcessorTokenizer
from gen_client.prompts.conventions import Conventions
from gen_client.prompts.template import ChatTemplate
from gen_client.stop_tokens import with_stops
from gen_client.tokens.forced import ForcedSplitter
from gen_client.tokens.vocabulary import Tokenizer, Vocabulary, vocabulary_of
from gen_client.tools.guide import with_format, with_tool_named
from gen_client.transport import BoundGuide, Transport
from maskwire_proto.errors import GuideError, GuideTooLarge, GuideWarning

if TYPE_CHECKING:
    from gen_client.integrations.transformers.processor import GuideLogitsProcessor


_Value = TypeVar("_Value")
_TEMPLATES_KEPT = 8


class CompiledGuide(Generic[Value]):
    """A guide bound to a client's vocabulary. It is thread-safe, and serves any number of sequences."""

    def __init__(self, client: "MaskClient", guide: Guide[Value], bound: BoundGuide) -> None:
        self.client = client
        self.guide = guide
        self._bound = bound

    def __repr__(self) -> str:
        return f"CompiledGuide({self.guide!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.client.compile, (self.guide,)

    def matcher(
        self, prefix: str = "", max_tokens: int | None = None, *, stop_token_ids: Iterable[int] = ()
    ) -> Matcher:
        """Start one sequence.

        Args:
            prefix: Text at the prompt's end that counts as already generated.
            max_tokens: A budget. The output is always complete within that many tokens, EOS included.
            stop_token_ids: More tokens that end this sequence. They are allowed exactly where EOS is, and never as
                text. If the guide can go on only with one of them, that step raises GuideError.
        """
        if not isinstance(prefix, str):
            raise TypeError(f"prefix must be a str, not {type(prefix).__name__}")
        budget = checked_budget(max_tokens)
        if isinstance(stop_token_ids, tuple) and not stop_token_ids:
            return self._bound.matcher(prefix.encode(), budget)
        start = functools.partial(self._start, prefix.encode())
        return with_stops(start, budget, self.client.vocabulary, stop_token_ids)

    def _start(self, prefix: bytes, max_tokens: int | None, stop_token_ids: Sequence[int]) -> Matcher:
        if not stop_token_ids:
            return self._bound.matcher(prefix, max_tokens)
        message = copy.copy(self.guide.message())
        message.stop_token_ids.extend(stop_token_ids)
        return self.client._transport.compile(message).matcher(prefix, max_tokens)

    def logits_processor(self, prefix: str = "", max_tokens: int | None = None) -> "GuideLogitsProcessor":
        """Make a processor for transformers' `model.generate`. `prefix` and `max_tokens` are as for `matcher`."""
        return self.client.logits_processor(self, prefix=prefix, max_tokens=max_tokens)


class MaskClient:
    """Compiles guides for one tokenizer, and computes their masks here or through a mask service.

    It is thread-safe and a context manager. It pickles as its tokenizer and options, without caches or connections.

    Args:
        tokenizer: A transformers tokenizer or a Vocabulary. A transformers processor lets prompts hold images and
            audio.
        target: The service's `HOST:PORT`. Without it the engine runs in this process.
        eos_token_ids: The tokens that end an output, in place of the tokenizer's own EOS.
        options: Without `target`, limits such as `max_cache_bytes`. With it, options of the connection, such as
            `timeout_seconds`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer | Processor | Vocabulary,
        *,
        target: str | None = None,
        eos_token_ids: int | Iterable[int] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(target, str | None):
            raise TypeError(f'target must be a str such as "masks:50051", not {target!r}')
        self.processor: Processor | None = None
        if hasattr(tokenizer, "tokenizer") and not hasattr(tokenizer, "convert_ids_to_tokens"):
            self.processor, tokenizer = tokenizer, tokenizer.tokenizer
        self.tokenizer: Tokenizer = None if isinstance(tokenizer, Vocabulary) else tokenizer
        self.chat_tokenizer: Tokenizer = ProcessorTokenizer(self.processor) if self.processor else self.tokenizer
        """The one whose chat template renders prompts."""
        self._options = options
        self._conventions: dict[str, Conventions] = {}
        if not isinstance(tokenizer, Vocabulary):
            tokenizer = vocabulary_of(tokenizer, eos_token_ids)
        elif eos_token_ids is not None:
            raise ValueError("a Vocabulary has its own eos_ids, so it takes no eos_token_ids")
        self.vocabulary = tokenizer
        self.target = target
        splitter = ForcedSplitter(self.tokenizer, self.vocabulary)
        if target is not None:
            options = {"model": _name_of(self.tokenizer), **options}
        self._transport = _transport(self.vocabulary, target, splitter, options)

    def __repr__(self) -> str:
        name = getattr(self.tokenizer, "name_or_path", "")
        return f"MaskClient({name!r}, {len(self.vocabulary.tokens)} tokens, target={self.target!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """The tokenizer and the options, without caches or connections."""
        eos_ids = None if self.tokenizer is None else self.vocabulary.eos_ids
        rebuild = functools.partial(type(self), target=self.target, eos_token_ids=eos_ids, **self._options)
        return rebuild, (self.vocabulary if self.tokenizer is None else self.processor or self.tokenizer,)

    def compile(self, guide: Guide[_Value] | CompiledGuide[_Value]) -> CompiledGuide[_Value]:
        """Compile a guide, or find it in the cache. A malformed, unsupported or unsatisfiable one raises GuideError."""
        if isinstance(guide, CompiledGuide):
            return guide if guide.client is self else self.compile(guide.guide)
        if not isinstance(guide, Guide):
            given = f"the class {guide.__name__}" if isinstance(guide, type) else f"a {type(guide).__name__}"
            raise GuideError(f"{given} is not a guide: wrap it in Json(...), Regex(...) or the like")
        try:
            guide = with_format(guide, lambda: self.conventions({}).tool_format)
            message = guide.message()
        except (RecursionError, DecodeError):
            raise GuideTooLarge("guides are nested deeper than a message allows, about 50 levels") from None
        try:
            bound = self._transport.compile(message)
        except GuideError as error:
            raise with_tool_named(error, guide, self._transport.compile) from None
        for text in bound.warnings:
            warnings.warn(text, GuideWarning, stacklevel=2)
        return CompiledGuide(self, guide, bound)

    def conventions(self, template_options: Mapping[str, Any]) -> Conventions:
        """Those of the tokenizer's chat template as it is now, under these options of `apply_chat_template`."""
        key = repr((getattr(self.tokenizer, "chat_template", None), template_options))
        if (known := self._conventions.get(key)) is None:
            known = Conventions(ChatTemplate(self.chat_tokenizer, self.vocabulary, template_options))
            self._conventions = dict([*self._conventions.items(), (key, known)][-_TEMPLATES_KEPT:])
        return known

    def logits_processor(
        self,
        guides: Guide | CompiledGuide | Sequence[Guide | CompiledGuide | None],
        *,
        prefix: str | Sequence[str] = "",
        max_tokens: int | None = None,
    ) -> "GuideLogitsProcessor":
        """Make a processor for `model.generate`, with one guide for all prompts, or a guide or None for each."""
        from gen_client.integrations.transformers.processor import GuideLogitsProcessor

        listed = guides if isinstance(guides, Sequence) and not isinstance(guides, str) else [guides]
        compiled = [None if guide is None else self.compile(guide) for guide in listed]
        return GuideLogitsProcessor(self, compiled, prefix=prefix, max_tokens=max_tokens)

    def batch(self) -> Batch:
        """Make a Batch, for a decode loop of your own."""
        return Batch(self._transport.rows(), self.vocabulary.eos_ids[0])

    def close(self) -> None:
        """End the client's connections and compile workers."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _name_of(tokenizer: Tokenizer) -> str:
    """Of a folder, only its own name: the path is nothing for the service to know."""
    name = str(getattr(tokenizer, "name_or_path", ""))
    return os.path.basename(os.path.abspath(name)) if os.path.isdir(name) else name


def _transport(
    vocabulary: Vocabulary, target: str | None, forced: ForcedSplitter, options: dict[str, Any]
) -> Transport:
    if target is None:
        from gen_client.embedded import EmbeddedTransport

        return EmbeddedTransport(vocabulary, forced, **options)
    from gen_client.remote.options import ConnectionOptions
    from gen_client.remote.transport import RemoteTransport

    return RemoteTransport(target, vocabulary.message(), forced, ConnectionOptions(**options))
