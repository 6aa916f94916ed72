"""Replies as they go out. Every error has one shape, and none quotes an unexpected exception."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from gateway.operations.rates import MustWait
from policy.errors import HushqlError, RateLimited, Unauthorized

log = logging.getLogger("hushql")

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Internal(HushqlError):
    code = "internal"
    http_status = 500


def json_reply(body: dict[str, Any], status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    text = json.dumps(body, separators=(",", ":"), allow_nan=False)
    return Response(text, status, {**_HEADERS, **(headers or {})}, "application/json")


def failure_reply(error: Exception) -> Response:
    reply = json_reply(*describe_failure(error))
    if isinstance(error, Unauthorized):
        reply.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, RateLimited):
        reply.headers["Retry-After"] = str(error.seconds if isinstance(error, MustWait) else 1)
    return reply


def error_body(code: str, message: str, hint: str, **more: object) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, "hint": hint, **more}}


def describe_failure(error: Exception) -> tuple[dict[str, Any], int]:
    """The body and the status that an analyst gets for `error`."""
    told = safe_to_show(error, "A request failed")
    return error_body(told.code, told.message, told.hint, **told.ways_on), told.http_status


def safe_to_show(error: Exception, what: str) -> HushqlError:
    """An unexpected exception is logged as `what`, and replaced by an error that tells nothing of it."""
    if isinstance(error, HushqlError):
        return error
    log_unexpected(what, error)
    return Internal("The server failed unexpectedly.", "Tell the dataset's owner; their log has more.")


def log_unexpected(what: str, error: Exception) -> None:
    """Log the type and the stack, but not the exception's text, which may quote a private value."""
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s with %s at:\n%s", what, type(error).__name__, stack)
