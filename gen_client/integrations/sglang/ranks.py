"""Each of SGLang's ranks has a scheduler and matchers. If one dropped a request alone, the others would hang.

So a rank that has no mask for a request does not end it. The ranks of one batch tell each other of such requests as
they apply a step's masks, and then all end them. Pipeline stages share nothing but tokens, so there the last stage
answers a failure with a token that stands for it, and every stage ends the request on that.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as distributed

from gen_client.tokens.vocabulary import Vocabulary
from maskwire_proto.errors import MaskError, ServiceUnavailable


def guided_in(grammar: Any) -> Any:
    """The plug-in's object in a request's grammar, which may be a wrapper for reasoning, a future or None."""
    inner = getattr(grammar, "grammar", grammar)
    return inner if hasattr(inner, "agreed_failure") else None


def spare_token(vocabulary: Vocabulary, logit_count: int) -> int:
    """One that no model means to write: an id without text, or else the last special token that is no EOS."""
    if logit_count > len(vocabulary.tokens):
        return logit_count - 1
    unused = [token for token, text in enumerate(vocabulary.tokens) if not text and token not in vocabulary.eos_ids]
    if spare := unused or vocabulary.special_ids.difference(vocabulary.eos_ids):
        return max(spare)
    raise RuntimeError("with pipeline parallelism, maskwire needs a tokenizer that has a special token besides EOS")


class Ranks:
    def __init__(self) -> None:
        self.groups: list[Any] = []
        """Process groups on the CPU that together span the ranks of this rank's batch."""
        self.failure_token: int | None = None
        """Only with pipeline stages."""
        self.requests: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    @property
    def is_alone(self) -> bool:
        return not self.groups and self.failure_token is None

    def agree(self, has_failed_here: bool) -> None:
        """All ranks call this once in each guided step. Without a failure it costs an all-reduce of one number."""
        failures: dict[str, Exception] = {}
        for name, req in list(self.requests.items()) if has_failed_here else ():
            guided = None if req.finished() else guided_in(req.grammar)
            if guided and guided.agreed_failure is None and (cause := guided.failure):
                failures[name] = cause if isinstance(cause, MaskError) else RuntimeError(repr(cause))
        for group in self.groups:
            distributed.all_reduce(count := torch.tensor(len(failures), device="cpu"), group=group)
            if count:
                gathered: list[Any] = [None] * distributed.get_world_size(group)
                distributed.all_gather_object(gathered, failures, group=group)
                failures = {name: cause for of_rank in gathered for name, cause in of_rank.items()}
        for name, cause in failures.items():
            if (req := self.requests.get(name)) is not None and (guided := guided_in(req.grammar)):
                guided.agreed_failure = cause
                if self.failure_token is not None:
                    guided.fail(cause)

    def ending_failure(self, guided: Any, new_tokens: Iterable[int]) -> Exception | None:
        """Why the request ends now, on every rank."""
        cause: Exception | None = guided.agreed_failure if self.groups else guided.failure
        if self.failure_token is None:
            return cause
        if self.failure_token in new_tokens:
            own = cause or guided.failure  # Only the last stage applies masks, so the others' ranks never agree.
            return own or ServiceUnavailable("the last pipeline stage has no mask for this request; see its log")
        return None
