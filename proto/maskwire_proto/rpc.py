"""The service's names and ids, and how errors cross the wire in both directions."""

import hashlib

import grpc

from maskwire_proto.errors import (
    GuideError,
    GuideTooLarge,
    MaskError,
    ServiceUnavailable,
    TokenRejected,
    VocabularyError,
)
from maskwire_proto.v1.mask_service_pb2 import Error

SERVICE = "maskwire.v1.MaskService"
ERROR_KEY = "maskwire-error-bin"
MODEL_KEY = "maskwire-model-bin"
MAX_MODEL_BYTES = 128

# gRPC clients refuse trailing metadata of more than 8 KiB.
_MAX_TEXT_BYTES = 2000
_MAX_NAME_BYTES = 500
_GUIDE_ERROR_FIELDS = ("pointer", "tokens_needed", "token_name", "suggested_start", "suggested_ref")

STATUS = {
    Error.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Error.BAD_GUIDE: grpc.StatusCode.INVALID_ARGUMENT,
    Error.GUIDE_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Error.BAD_VOCABULARY: grpc.StatusCode.INVALID_ARGUMENT,
    Error.VOCABULARY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Error.TOKEN_REJECTED: grpc.StatusCode.INVALID_ARGUMENT,
    Error.UNKNOWN_VOCABULARY: grpc.StatusCode.NOT_FOUND,
    Error.UNKNOWN_GUIDE: grpc.StatusCode.NOT_FOUND,
    Error.STATE_FORGOTTEN: grpc.StatusCode.NOT_FOUND,
    Error.OTHER_VERSION: grpc.StatusCode.FAILED_PRECONDITION,
    Error.REQUEST_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Error.RESPONSE_FULL: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Error.OVERLOADED: grpc.StatusCode.UNAVAILABLE,
    Error.FAULT: grpc.StatusCode.INTERNAL,
}


class Refusal(Exception):
    """Raised inside the service, it carries an Error to the handler that ends the call with it."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.reason)
        self.error = error


def refusal(kind: Error.Kind.ValueType, reason: str) -> Refusal:
    return Refusal(Error(kind=kind, reason=reason))


def vocabulary_label(vocabulary_id: bytes) -> str:
    """How metrics name a model whose client gives no name."""
    return vocabulary_id.hex()[:12]


def vocabulary_id(serialized_vocabulary: bytes) -> bytes:
    return hashlib.sha256(serialized_vocabulary).digest()


def clip(text: str, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """At most that much of the text, with no lone surrogate, which a schema may hold and protobuf may not."""
    return text.encode(errors="backslashreplace")[:max_bytes].decode(errors="ignore")


def to_message(error: GuideError | VocabularyError) -> Error:
    if isinstance(error, VocabularyError):
        return Error(kind=Error.BAD_VOCABULARY, reason=clip(str(error)))
    return Error(
        kind=Error.GUIDE_TOO_LARGE if isinstance(error, GuideTooLarge) else Error.BAD_GUIDE,
        reason=clip(error.reason),
        pointer=None if error.pointer is None else clip(error.pointer),
        tokens_needed=error.tokens_needed,
        token_name=error.token_name and clip(error.token_name, _MAX_NAME_BYTES),
        suggested_start=error.suggested_start and clip(error.suggested_start, _MAX_NAME_BYTES),
        suggested_ref=error.suggested_ref and clip(error.suggested_ref, _MAX_NAME_BYTES),
    )


def to_exception(error: Error) -> MaskError:
    fields = {field.name: value for field, value in error.ListFields() if field.name in _GUIDE_ERROR_FIELDS}
    match error.kind:
        case Error.BAD_GUIDE:
            return GuideError(error.reason, **fields)
        case Error.GUIDE_TOO_LARGE:
            return GuideTooLarge(error.reason, **fields)
        case Error.BAD_VOCABULARY | Error.VOCABULARY_TOO_LARGE:
            return VocabularyError(error.reason)
        case Error.TOKEN_REJECTED:
            return TokenRejected(error.reason)
    return ServiceUnavailable(f"the mask service refused the request: {error.reason}")
