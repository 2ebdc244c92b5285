"""The errors that a client raises. They belong to the protocol, because the service raises the same ones."""

from maskwire_proto.errors import (
    GuideError,
    GuideTooLarge,
    InvalidOutput,
    MaskError,
    ServiceUnavailable,
    TokenRejected,
    VocabularyError,
)

__all__ = [
    "GuideError",
    "GuideTooLarge",
    "InvalidOutput",
    "MaskError",
    "ServiceUnavailable",
    "TokenRejected",
    "VocabularyError",
]
