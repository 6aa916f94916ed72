"""HTTP from a device to the leader, or from the leader to the partner. Every call is safe to repeat."""

from typing import Any
from urllib.parse import urlsplit

from hushql.errors import InterfaceError
from hushql.transport import Transport

ROUNDS = "/federated/v1/rounds"


def is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1")


class Link(Transport):
    def __init__(
        self, url: str, token: str, *, timeout: float = 60, retries: int = 3, ca_file: str | None = None
    ) -> None:
        super().__init__(url, token, timeout, retries, ca_file)
        if urlsplit(url).scheme != "https" and not is_loopback(self._http.base_url.host):
            self.close()
            raise InterfaceError(f"{url} is plain HTTP, which is allowed only on loopback.", "Use https.")

    def upload(self, path: str, content: bytes) -> dict[str, Any]:
        return self._send("POST", path, content, {"Content-Type": "application/octet-stream"})
