"""Errors as OpenAI's API reports them."""

import logging
import traceback
from http import HTTPStatus
from typing import Any

from maskwire_proto.errors import GuideError, ServiceUnavailable

_log = logging.getLogger("maskwire")


class ApiError(Exception):
    """`param` is the field of the request that caused it."""

    def __init__(
        self,
        message: str,
        param: str | None = None,
        *,
        status: HTTPStatus = HTTPStatus.BAD_REQUEST,
        code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
        kind = "rate_limit_error" if self.status == HTTPStatus.TOO_MANY_REQUESTS else kind
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def outage() -> ApiError:
    return ApiError("the mask service is unavailable", status=HTTPStatus.SERVICE_UNAVAILABLE)


def reported(error: Exception, *, is_shared: bool = False) -> ApiError:
    """What the client is told of an error that ended its request. One that is not the request's own fault is logged.

    With `is_shared`, it ended a pass for several requests, and may be about any of them.
    """
    if isinstance(error, ApiError):
        return error
    if isinstance(error, GuideError) and not is_shared:
        return ApiError(str(error))
    if isinstance(error, ServiceUnavailable):
        _log.error("the mask service is unavailable: %s", error)
        return outage()
    # An error's message may quote the prompt or the output, so only the client that sent the prompt gets it.
    _log.error("a request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    cause = "a pass that the request shared with others failed" if is_shared else error
    return ApiError(f"{type(error).__name__}: {cause}", status=HTTPStatus.INTERNAL_SERVER_ERROR)
