"""The body of a request for a chat completion. A field that is not listed here is refused, unless it is null."""

from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gen_client.guides.kinds import KeyOrder
from gen_client.server.errors import ApiError

_MOST_PHRASES, _MOST_PHRASE_CHARS = 256, 1000


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _only_data(url: object) -> object:
    if isinstance(url, str) and not url.startswith("data:"):
        raise ValueError("the server opens no path or URL, so send the image itself as a data: URL")
    return url


_Phrase = Annotated[str, Field(min_length=1, max_length=_MOST_PHRASE_CHARS)]
_Phrases = Annotated[list[_Phrase], Field(max_length=_MOST_PHRASES), BeforeValidator(_as_list)]
_Object = dict[str, Any]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class _TextPart(_Fields):
    type: Literal["text"]
    text: str


class _Image(_Fields):
    url: Annotated[str, BeforeValidator(_only_data)]
    detail: Literal["auto", "high"] = "auto"


class _ImagePart(_Fields):
    type: Literal["image_url"]
    image_url: _Image


class _Audio(_Fields):
    data: str
    format: str


class _AudioPart(_Fields):
    type: Literal["input_audio"]
    input_audio: _Audio


_Part = Annotated[_TextPart | _ImagePart | _AudioPart, Field(discriminator="type")]


class Message(_Fields):
    """Its other keys go to the chat template, since clients send back all that a response's message held."""

    model_config = ConfigDict(extra="allow")
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_Part], Field(fail_fast=True), BeforeValidator(_as_parts)] = []
    tool_calls: Annotated[list[_Object], Field(fail_fast=True)] = []
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> "Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def for_template(self) -> _Object:
        message = self.model_dump(exclude_unset=True)
        return message | {"content": message.get("content") or ""}


class _NamedSchema(_Fields):
    name: str = ""
    description: str = ""
    schema_: _Object = Field(alias="schema")
    strict: bool = True
    """The schema is enforced either way."""


class _PlainFormat(_Fields):
    type: Literal["text", "json_object"]


class SchemaFormat(_Fields):
    type: Literal["json_schema"]
    json_schema: _NamedSchema


class TagFormat(_Fields):
    model_config = ConfigDict(extra="allow")
    type: Literal["structural_tag"]


class StructuredOutputs(_Fields):
    """vLLM's names, and the options of `Json` that it lacks."""

    json_: _Object | str | None = Field(default=None, alias="json")
    json_object: Literal[True] | None = None
    regex: str | None = None
    choice: Annotated[list[str], Field(fail_fast=True)] | None = None
    grammar: str | None = None
    structural_tag: _Object | str | None = None
    whitespace_pattern: str | None = None
    order: KeyOrder = "required"
    extra_keys: bool = False


class _Replacement(_Fields):
    find: Annotated[_Phrases, Field(min_length=1)]
    replace: Annotated[str, Field(max_length=_MOST_PHRASE_CHARS)]
    max_replacements: Annotated[int, Field(ge=0)] | None = None


class _StreamOptions(_Fields):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class ChatRequest(_Fields):
    model: str | None = None
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: Annotated[int, Field(ge=1)] = 1
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    stop: _Phrases = []
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0

    response_format: Annotated[_PlainFormat | SchemaFormat | TagFormat, Field(discriminator="type")] | None = None
    structured_outputs: StructuredOutputs = StructuredOutputs()
    tools: Annotated[list[_Object], Field(fail_fast=True)] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    chat_template_kwargs: dict[str, Any] = {}

    seed: Annotated[int, Field(ge=-(1 << 63), lt=1 << 64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    logit_bias: Annotated[dict[str, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=1024)] = {}

    # maskwire's own.
    stop_regex: _Phrases = []
    ban: _Phrases = []
    ban_regex: _Phrases = []
    replace: Annotated[list[_Replacement], Field(max_length=_MOST_PHRASES)] = []
    fit: bool = Field(default=False, validation_alias=AliasChoices("fit", "maskwire_fit"))
    overruled: bool = False
    reasoning: Any = None
    describe: bool = True
    weigh: bool = True

    # These label a request, or ask for what the server does anyway.
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    metadata: _Object = {}
    store: Literal[False] = False
    service_tier: Literal["auto", "default"] = "auto"
    modalities: list[Literal["text"]] = []

    @property
    def media_count(self) -> int:
        return sum(not isinstance(part, _TextPart) for message in self.messages for part in message.content)

    @property
    def text(self) -> str:
        parts = (part for message in self.messages for part in message.content)
        return "".join(part.text for part in parts if isinstance(part, _TextPart))


def read_request(body: bytes) -> ChatRequest:
    try:
        given = pydantic_core.from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ApiError(f"the body is not JSON: {error}") from None
    if not isinstance(given, dict):
        raise ApiError("the body must be a JSON object")
    try:
        return ChatRequest.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    param = _path_in(given, first["loc"])
    if first["type"] == "extra_forbidden":
        raise ApiError(f"{param} is not supported, and would have no effect", param, code="unsupported_parameter")
    raise ApiError(f"{param}: {first['msg'].removeprefix('Value error, ')}", param)


def _path_in(value: Any, location: tuple[int | str, ...]) -> str:
    """As OpenAI writes one: `messages[0].content`. Pydantic's also names the member of each union that it tried."""
    path, follows_tag = "", False
    for step in location:
        if follows_tag := not follows_tag and isinstance(value, dict) and value.get("type") == step:
            continue
        if isinstance(value, list) and isinstance(step, int):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(value, dict):
            path, value = f"{path}.{step}", value.get(step)
    return path.removeprefix(".")
