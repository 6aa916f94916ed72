"""HTTP to the gateway, with retries that never pay twice."""

import json
import os
import re
import time
from typing import Any

from hushql.errors import InterfaceError, OperationalError, Unauthorized, error_for
from hushql.plain_http import is_loopback

_RETRY_STATUSES = (429, 502, 503, 504)
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_SETTINGS = re.compile("(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|SSLKEYLOGFILE")


def _bad_environment(error: Exception) -> InterfaceError:
    """Names the variables that httpx reads. Their values, and so its own message, may hold a password."""
    names = ", ".join(sorted(filter(_SETTINGS.fullmatch, os.environ))) or "the system's settings"
    socks = " A SOCKS proxy needs `pip install 'httpx[socks]'`." if isinstance(error, ImportError) else ""
    return InterfaceError(
        f"Can't set up a connection with this machine's proxy or certificates ({type(error).__name__}).",
        f"Check {names}.{socks}",
    )


def _seconds_until(retry_after: str) -> float:
    """The header holds seconds or, from some proxies, a date."""
    from email.utils import parsedate_to_datetime

    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


class Transport:
    _instead_of_plain_http = (
        "Use https. On a network that you trust, allow it with allow_http=True, --allow-http "
        "or HUSHQL_ALLOW_HTTP=1."
    )

    def __init__(
        self,
        url: str,
        token: str,
        timeout: float,
        retries: int,
        ca_file: str | None,
        allow_http: bool = False,
    ) -> None:
        import ssl

        import httpx

        try:
            base = httpx.URL(url)
        except (httpx.InvalidURL, TypeError, ValueError):
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or base.userinfo or base.query:
            raise InterfaceError("That is not a gateway's URL.", "One looks like http://127.0.0.1:8000.")
        is_plain, is_local = base.scheme == "http", is_loopback(base.host)
        if is_plain and not (is_local or allow_http):
            raise InterfaceError(
                f"{url} is plain HTTP, which keeps a token safe only on loopback.",
                self._instead_of_plain_http,
            )
        if not (token.isascii() and token.isprintable()):
            raise Unauthorized("The token holds characters that no token has.", "Copy it again.")
        verify: ssl.SSLContext | bool = True
        if ca_file:
            try:
                verify = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise InterfaceError(f"Can't load the certificates in {ca_file}: {error.strerror}.") from None
        elif is_plain:  # loading the usual certificates would take longer than a query
            verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._url = url
        self._retries = max(retries, 0)
        self._longest_wait = timeout
        try:
            self._http = httpx.Client(
                base_url=base,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
                verify=verify,
                follow_redirects=False,
                # Naming a transport shuts out a proxy in the environment, which could read a plain request.
                transport=httpx.HTTPTransport(verify=verify) if is_plain or is_local else None,
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise _bad_environment(error) from None

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> dict[str, Any]:
        return self._send("GET", path, None, {})

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        headers = {"Content-Type": "application/json", "Idempotency-Key": os.urandom(16).hex()}
        return self._send("POST", path, json.dumps(body, default=str), headers)

    def _send(
        self, method: str, path: str, content: str | bytes | None, headers: dict[str, str]
    ) -> dict[str, Any]:
        import httpx

        attempt = 0
        while True:
            is_last = attempt == self._retries
            pause = min(_FIRST_PAUSE_SECONDS * 3**attempt, _LONGEST_PAUSE_SECONDS)
            try:
                reply = self._http.request(method, path, content=content, headers=headers)
                asked = _seconds_until(reply.headers.get("Retry-After", ""))
                if is_last or reply.status_code not in _RETRY_STATUSES or asked > self._longest_wait:
                    return self._read(reply.status_code, reply.content)
                pause = max(pause, asked)
            except httpx.RequestError as error:
                if is_last:
                    raise OperationalError(
                        f"No reply from {self._url}: {str(error).rstrip('.') or type(error).__name__}.",
                        "Check the URL, and that `hushql serve` is running.",
                    ) from error
            time.sleep(pause)
            attempt += 1

    def _read(self, status: int, content: bytes) -> dict[str, Any]:
        if 300 <= status < 400:
            raise OperationalError(
                f"{self._url} redirects elsewhere (HTTP {status}), and a token never follows.",
                "Use the gateway's own URL. It may start with https.",
            )
        try:
            body = json.loads(content)
            if status == 200 and isinstance(body, dict):
                return body
            error = error_for(*(str(body["error"][field]) for field in ("code", "message", "hint")))
        except (ValueError, KeyError, TypeError):
            error = OperationalError(
                f"{self._url} did not reply as a hushql gateway does (HTTP {status}).", "Check the URL."
            )
        raise error
