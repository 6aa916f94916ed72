"""What every request passes first: the token, the analyst's limit, and a net for errors."""

from collections.abc import Callable
from dataclasses import dataclass

from anyio import CapacityLimiter
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.doors.connections import PIECE_BYTES
from gateway.doors.http.replies import failure_reply
from gateway.operations.events import Events
from policy.errors import RateLimited, Unauthorized, outcome_of
from policy.model import Limits


@dataclass
class Caller:
    """An analyst with open requests. Each has their own threads, and so queues only behind themselves."""

    name: str
    workers: CapacityLimiter
    open_requests: int = 0


class Guard:
    """ASGI middleware. It puts the request's `Caller` in the scope, without having read the body."""

    def __init__(
        self, app: ASGIApp, authenticate: Callable[[str], str], limits: Limits, events: Events
    ) -> None:
        self._limits = limits
        self._events = events
        self._app = app
        self._authenticate = authenticate
        self._callers: dict[str, Caller] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        replied = False

        async def send_and_note(message: Message) -> None:
            nonlocal replied
            replied = True
            # In pieces, so that a reply counts among its analyst's open requests until it has been read.
            body, start = message.get("body", b""), 0
            while len(body) - start > PIECE_BYTES:
                await send({**message, "body": body[start : start + PIECE_BYTES], "more_body": True})
                start += PIECE_BYTES
            await send({**message, "body": body[start:]} if start else message)

        caller = None
        try:
            if scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1/"):
                caller = scope["caller"] = self._admit(Headers(scope=scope))
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            if caller is None:
                self._events.note("http", outcome_of(error))
            reply = failure_reply(error)
            if not replied:
                await reply(scope, receive, send)
        finally:
            if caller:
                caller.open_requests -= 1
                if not caller.open_requests:
                    del self._callers[caller.name]

    def _admit(self, headers: Headers) -> Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthorized(
                "The request has no token.",
                "Send `Authorization: Bearer TOKEN`; the hushql command and client read HUSHQL_TOKEN.",
            )
        # One indexed read that never waits for a writer: cheaper than a hop to a thread.
        name = self._authenticate(token.strip())
        if name not in self._callers:
            self._callers[name] = Caller(name, CapacityLimiter(self._limits.running_queries))
        caller = self._callers[name]
        if caller.open_requests >= self._limits.open_requests:
            raise RateLimited(
                f"You already have {caller.open_requests} requests in progress.", "Wait for some to finish."
            )
        caller.open_requests += 1
        return caller
