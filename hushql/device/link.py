"""HTTP from a device to the leader, or from the leader to the partner. Every call is safe to repeat."""

from typing import Any

from hushql.transport import Transport

ROUNDS = "/federated/v1/rounds"


class Link(Transport):
    _instead_of_plain_http = "Use https."

    def __init__(
        self, url: str, token: str, *, timeout: float = 60, retries: int = 3, ca_file: str | None = None
    ) -> None:
        super().__init__(url, token, timeout, retries, ca_file)

    def upload(self, path: str, content: bytes) -> dict[str, Any]:
        return self._send("POST", path, content, {"Content-Type": "application/octet-stream"})
