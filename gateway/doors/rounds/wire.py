"""What both aggregators' routes share. They are plain ASGI, because each report is a request of its own."""

import asyncio

from starlette.types import Receive, Scope

from policy.errors import HushqlError, TooLarge, Unavailable

_UPLOAD_SECONDS = 60


class NoSuchRoute(HushqlError):
    code = "not_found"
    http_status = 404


def bearer(scope: Scope) -> bytes:
    scheme, _, token = next((v for k, v in scope["headers"] if k == b"authorization"), b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


async def read_body(receive: Receive, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > limit:
                    raise TooLarge(f"The request is larger than {limit:,} bytes.")
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        pass
    raise Unavailable("The request's body did not arrive in full.", "Send it again.")
