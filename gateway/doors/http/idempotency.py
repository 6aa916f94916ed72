"""Run a request at most once per Idempotency-Key, across threads, processes and restarts."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

import hushql
from gateway.doors.http.replies import describe_failure, error_body, json_reply
from gateway.ledger import Ledger, LedgerUnavailable
from gateway.ledger.failures import was_charged
from policy.errors import RateLimited, Refused, Unauthorized, Unavailable
from rewriter.patience import Dropped

MAX_KEY_LENGTH = 255

_LOST = "This request was started earlier and may have been charged, but its reply was not kept."
_EXPIRED = (
    "This request was made before an upgrade or an erasure and may have been charged, but its reply expired."
)
_FAILED = "This request was charged earlier, and then failed:"
_RESEND = "Check your history, then send it again with a new Idempotency-Key."


def reply_once(
    ledger: Ledger, caller: str, key: str, query: BaseModel, run: Callable[[], dict[str, Any]]
) -> Response:
    """Runs the request, or replays its key's reply. A replay is free, as the caller learns nothing new."""
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise Refused(f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters.", "Use a random UUID.")
    known: dict[str, Any] = {"asked": _digest(repr(query)), "release": hushql.__version__}
    with _alone(ledger.path.with_name("requests") / _digest(f"{caller}/{key}")):
        if earlier := ledger.stored_reply(caller, key):
            if earlier.get("release") != known["release"]:  # It may be wrong, and a retry never pays twice.
                return json_reply(error_body("reply_lost", _EXPIRED, _RESEND), 409)
            if earlier["asked"] != known["asked"]:
                raise Refused("This Idempotency-Key was used for another request.", "Use a new one for each.")
            return json_reply(earlier["body"], earlier["status"], {"Idempotent-Replayed": "true"})
        # Should the process die after the charge, a retry finds this and does not pay again.
        lost = error_body("reply_lost", _LOST, _RESEND)
        ledger.record_reply(caller, key, known | {"body": lost, "status": 409})
        try:
            body, status = run(), 200
        except (RateLimited, Unauthorized, Dropped):  # Nothing was charged, so a later retry may run.
            ledger.forget_reply(caller, key)
            raise
        except Exception as error:  # kept too, because a time-out has been paid for
            body, status = describe_failure(error)
            if status == Unavailable.http_status:
                # Clients retry a 503 by themselves. That must run the request, unless it would pay twice.
                with suppress(LedgerUnavailable):
                    if was_charged(error):
                        failed = error_body("reply_lost", f"{_FAILED} {body['error']['message']}", _RESEND)
                        ledger.record_reply(caller, key, known | {"body": failed, "status": 409})
                    else:
                        ledger.forget_reply(caller, key)
                raise
        with suppress(LedgerUnavailable):  # a full disk must not withhold an answer that was paid for
            ledger.record_reply(caller, key, known | {"body": body, "status": status})
        return json_reply(body, status)


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Hold a lock that the system frees if the process dies, and leave no file behind."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    while True:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:  # else the last holder removed it while we waited
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
        finally:
            os.close(descriptor)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
