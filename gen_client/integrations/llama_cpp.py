"""Guides for llama-cpp-python. Neither torch nor transformers is needed."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gen_client.client import CompiledGuide, MaskClient
from gen_client.guides.base import Guide
from gen_client.masking.in_place import apply_masks
from gen_client.matcher import Matcher, mask_words
from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import VocabularyError

_RIVAL_OPTIONS = ("grammar", "response_format", "tools", "functions")


def _vocabulary_of(llm: Any) -> Vocabulary:
    import llama_cpp  # Not above, where `from gen_client import *` would need it.

    vocab, ids = llama_cpp.llama_model_get_vocab(llm.model), range(llm.n_vocab())
    eos_ids = tuple(token_id for token_id in ids if llama_cpp.llama_vocab_is_eog(vocab, token_id))
    if not eos_ids:
        raise VocabularyError("the model has no token that ends a sequence")
    # What a completion's text shows of each. That is nothing for a control token, and in 0.3.16 for one of over 32
    # bytes, so those are never allowed.
    tokenizer = llama_cpp.LlamaTokenizer(llm)
    return Vocabulary([tokenizer.detokenize([token_id]) for token_id in ids], frozenset(eos_ids), eos_ids)


class _CompletionProcessor:
    """It runs in a C callback, which would swallow an exception and go on unconstrained. So it keeps the error."""

    def __init__(
        self, start: Callable[[int], Matcher], vocabulary: Vocabulary, earlier: Callable[..., np.ndarray[Any, Any]]
    ) -> None:
        self._start = start
        self._earlier = earlier
        self._matcher: Matcher | None = None
        self._prompt_length = 0
        self._eos_id = vocabulary.eos_ids[0]
        self._mask = np.empty(mask_words(len(vocabulary.tokens)), np.int32)
        self._error: BaseException | None = None

    def __call__(self, token_ids: np.ndarray[Any, Any], scores: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        try:
            if self._matcher is None:
                self._matcher, self._prompt_length = self._start(len(token_ids)), len(token_ids)
            for token_id in token_ids[self._prompt_length + self._matcher.token_count :].tolist():
                self._matcher.advance(token_id)
            self._matcher.fill_mask(self._mask)
            scores = self._earlier(token_ids, scores)
            return apply_masks(scores, self._mask)
        except BaseException as error:
            self._error = self._error or error
            return np.where(np.arange(len(scores)) == self._eos_id, 0, -np.inf)

    def checked(self, answer: Any) -> Any:
        if self._error is not None:
            raise self._error
        if self._matcher is None:
            raise RuntimeError("the guide had no effect, since this chat handler does not pass on logits_processor")
        return answer


def _biasing(biases: Mapping[Any, float]) -> Callable[..., Any]:
    """Given a `logit_bias`, llama-cpp-python 0.3.16 drops every processor."""

    def biased(token_ids: np.ndarray[Any, Any], scores: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        scores = scores.copy()
        scores[[int(token_id) for token_id in biases]] += [float(bias) for bias in biases.values()]
        return scores

    return biased


class GuidedLlama:
    """A `llama_cpp.Llama` whose completions follow guides. `options` are MaskClient's, such as `target`.

    Its methods are the model's own, with a `guide`. With `fit`, the output is complete within `max_tokens` and the
    model's context.
    """

    def __init__(self, llm: Any, **options: Any) -> None:
        self.llm = llm
        self.client = MaskClient(_vocabulary_of(llm), **options)

    def create_completion(self, prompt: Any, *, guide: Guide | CompiledGuide, fit: bool = False, **options: Any) -> Any:
        """As for a chat, `max_tokens` is by default the rest of the context."""
        return self._complete(self.llm.create_completion, prompt, guide, fit, {"max_tokens": None} | options)

    def create_chat_completion(
        self, messages: Any, *, guide: Guide | CompiledGuide, fit: bool = False, **options: Any
    ) -> Any:
        return self._complete(self._chat, messages, guide, fit, options)

    def _chat(self, messages: Any, **options: Any) -> Any:
        """The chat handler adds its template's stop strings to the caller's, and they would cut a guide's text."""
        complete, was_patched = self.llm.create_completion, "create_completion" in vars(self.llm)
        self.llm.create_completion = lambda *args, **given: complete(*args, **given | {"stop": options.get("stop")})
        try:
            return self.llm.create_chat_completion(messages, **options)
        finally:
            if was_patched:
                self.llm.create_completion = complete
            else:
                del self.llm.create_completion

    def _complete(
        self, create: Callable[..., Any], prompt: Any, guide: Guide | CompiledGuide, fit: bool, options: dict[str, Any]
    ) -> Any:
        if self.llm.draft_model is not None:
            raise ValueError("a guide cannot go with draft_model, which shows its processors unverified tokens")
        if rivals := [name for name in _RIVAL_OPTIONS if options.get(name)]:
            raise ValueError(f"a guide cannot go with {rivals[0]}, which constrains the output too")
        if fit and options.get("stop"):
            raise ValueError("fit cannot go with stop, which could cut the output short")
        compiled = self.client.compile(guide)

        def start(prompt_length: int) -> Matcher:
            room, wanted = self.llm.n_ctx() - prompt_length, options.get("max_tokens") or 0
            return compiled.matcher(max_tokens=(wanted if 0 < wanted < room else room) if fit else None)

        from llama_cpp import LogitsProcessorList

        earlier = LogitsProcessorList(options.get("logits_processor") or ())
        if biases := options.pop("logit_bias", None):
            earlier.append(_biasing(biases))
        processor = _CompletionProcessor(start, self.client.vocabulary, earlier)
        answer = create(prompt, **options | {"logits_processor": LogitsProcessorList([processor])})
        return map(processor.checked, answer) if isinstance(answer, Iterator) else processor.checked(answer)
