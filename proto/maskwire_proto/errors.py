"""The errors that maskwire raises, the same embedded and over gRPC."""

import warnings

# Those that can reach a caller, which `gen_client` exports.
__all__ = [
    "GuideError",
    "GuideTooLarge",
    "GuideWarning",
    "InvalidOutput",
    "MaskError",
    "ServiceUnavailable",
    "TokenRejected",
    "VocabularyError",
]


class MaskError(Exception):
    """The base of every maskwire error."""


class GuideError(MaskError):
    """A guide is malformed, unsupported, unsatisfiable or too large.

    `pointer` is the JSON Pointer of the cause inside a schema: "" for its root, None for other guides. The
    other fields say what would mend the guide, and are None where they do not apply.
    """

    def __init__(
        self,
        reason: str,
        pointer: str | None = None,
        *,
        tokens_needed: int | None = None,
        token_name: str | None = None,
        suggested_start: str | None = None,
        suggested_ref: str | None = None,
    ) -> None:
        super().__init__(reason, pointer)
        self.reason = reason
        self.pointer = pointer
        self.tokens_needed = tokens_needed
        """For a budget that is too small: no ending is known that takes fewer tokens, EOS included."""
        self.token_name = token_name
        """A token that a grammar names, and that the vocabulary lacks or that cannot stand there."""
        self.suggested_start = suggested_start
        """For a grammar that lacks its start rule: a rule that it has."""
        self.suggested_ref = suggested_ref
        """For a document that holds schemas and is not one: a `$ref` to one of them."""

    def __str__(self) -> str:
        return self.reason if self.pointer is None else f"at #{self.pointer}: {self.reason}"


class GuideTooLarge(GuideError):
    """A guide is past one of the limits."""


class GuideWarning(UserWarning):
    """A guide compiles, but not as it was surely meant: a property can never be written, or a keyword is misspelled."""


def ignore_guide_warnings() -> None:
    """A warning quotes a client's schema, which is not for a server's log, and Python would remember each for ever."""
    warnings.simplefilter("ignore", GuideWarning)


class TokenRejected(MaskError):
    """The guide does not allow this token, or this text, here."""


class VocabularyError(MaskError):
    """A tokenizer cannot be turned into a table of token bytes."""


class InvalidOutput(MaskError):
    """The generated `text` is cut short, or a validator refuses it. `pointer` is the field that a cut left open."""

    def __init__(self, reason: str, text: str, pointer: str | None = None) -> None:
        super().__init__(reason, text, pointer)
        self.pointer = pointer
        self.reason = reason
        self.text = text

    def __str__(self) -> str:
        return f"{self.reason}: {self.text!r}"


class MalformedData(MaskError):
    """A program, an index or a state is damaged, or was written by another version."""


class ServiceUnavailable(MaskError):
    """No replica of the mask service answered in time."""


class AccessDenied(ServiceUnavailable):
    """The mask service answered, and refused this client's token."""
