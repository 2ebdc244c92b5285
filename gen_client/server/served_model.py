"""A model as a server holds it, which turns each request into a job for the scheduler."""

import secrets
from dataclasses import dataclass
from http import HTTPStatus

from jinja2 import TemplateError

from gen_client.client import MaskClient
from gen_client.decoding.job import Job
from gen_client.decoding.model.call import Model
from gen_client.decoding.model.prompt_cache import PromptCache
from gen_client.decoding.model.quirks import context_length
from gen_client.decoding.plan import Feature, make_plan
from gen_client.decoding.preparation import PreparedPrompt
from gen_client.guides.kinds import Regex
from gen_client.server.errors import ApiError
from gen_client.server.limits import ServerLimits
from gen_client.server.request import ChatRequest
from gen_client.server.translation import guide_of, may_need_masks, options_of, template_variables
from maskwire_proto.errors import TokenRejected

_CACHED_SEQUENCES = 256
"""Each look-up reads them all."""
_CHARS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class PreparedRequest:
    request: ChatRequest
    job: Job
    prompt: PreparedPrompt


class ServedModel:
    """Thread-safe. It never runs the model."""

    def __init__(self, name: str, model: Model, client: MaskClient, limits: ServerLimits) -> None:
        self.name, self._model, self.client, self.limits = name, model, client, limits
        self.context = min(context_length(model), limits.max_context)
        if not client.conventions({}).template.exists:
            raise ValueError(f"{name} has no chat template, so it cannot answer chats")
        self._variables = template_variables(getattr(client.chat_tokenizer, "chat_template", None))
        can_cache = limits.cache_bytes and make_plan(model, {"num_beams": 1}).has(Feature.PREFIX_REUSE)
        self.cache = PromptCache(limits.cache_bytes, max_sequences=_CACHED_SEQUENCES) if can_cache else None
        self.has_outage = False
        """The scheduler sets it when the mask service fails, and the next request that gets an answer clears it."""

    def prepare(self, request: ChatRequest) -> PreparedRequest:
        """Renders the chat and compiles the guide, which may take seconds."""
        self._check(request)
        if self.has_outage and may_need_masks(request):
            # Under a cached guide, the wait for the service would come in a pass, and hold up every request.
            self.client.compile(Regex(secrets.token_hex(8)))
            self.has_outage = False
        try:
            return self._prepared(request)
        except (ValueError, TypeError, TemplateError, TokenRejected, RecursionError) as error:
            raise ApiError(str(error)) from None

    def _check(self, request: ChatRequest) -> None:
        if request.model not in (None, self.name):
            message = f"the model {request.model!r:.200} is not served here: ask for {self.name!r}"
            raise ApiError(message, "model", status=HTTPStatus.NOT_FOUND, code="model_not_found")
        if request.n > self.limits.batch_size:
            raise ApiError(f"n may be {self.limits.batch_size} at most, the server's --batch-size", "n")
        if request.media_count > self.limits.max_media:
            raise ApiError(f"a request may hold {self.limits.max_media} images and audio clips at most", "messages")
        if request.top_logprobs and not request.logprobs:
            raise ApiError("top_logprobs has an effect only with logprobs", "top_logprobs")
        if len({request.max_tokens, request.max_completion_tokens} - {None}) > 1:
            raise ApiError("max_tokens and max_completion_tokens differ", "max_tokens")
        # A chat that is far too long is refused before all of it has been rendered and tokenised.
        text, count = request.text, 0
        for end in range(_CHARS_AT_ONCE, len(text), _CHARS_AT_ONCE):
            count += len(self.client.tokenizer.encode(text[end - _CHARS_AT_ONCE : end], add_special_tokens=False))
            if count > 2 * self.context:
                raise self._too_long(f"the messages take more than {count}")

    def _prepared(self, request: ChatRequest) -> PreparedRequest:
        guide = guide_of(request)
        options = options_of(request, self._variables, len(self.client.vocabulary.tokens))
        compiled = None if guide is None else self.client.compile(guide)
        chat = [message.for_template() for message in request.messages]

        def within(limit: int) -> PreparedRequest:
            job = Job(self._model, self.client, max_new_tokens=limit, cache=self.cache, **options)
            return PreparedRequest(request, job, job.request(chat, compiled, ""))

        asked = request.max_completion_tokens or request.max_tokens
        prepared = within(limit := min(asked or self.limits.max_new_tokens, self.context))
        length = prepared.prompt.input.length
        if length + (asked or 1) > self.context:
            raise self._too_long(f"the messages take {length}" + (f" and max_tokens is {asked}" if asked else ""))
        if request.n > 1 and request.n * length > self.limits.max_batch_tokens:
            most = f"the server's --max-batch-tokens, {self.limits.max_batch_tokens}"
            raise ApiError(f"{request.n} copies of the messages' {length} tokens are more than {most}", "n")
        return prepared if length + limit <= self.context else within(self.context - length)

    def _too_long(self, cause: str) -> ApiError:
        message = f"the maximum context length is {self.context} tokens, but {cause}"
        return ApiError(message, "messages", code="context_length_exceeded")
