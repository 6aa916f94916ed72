"""`hushql partner serve`: the partner aggregator, which answers its leader and nobody else."""

import asyncio
import fcntl
import hmac
import threading
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from chunks.store.locks import flock
from federated import messages
from federated.partner import TOKEN_FILE, Partner, Terms
from gateway.doors.background import repeating
from gateway.doors.http.replies import failure_reply, json_reply, log_unexpected
from gateway.doors.listening import http_server, listen, require_tls, signals_stop, url_of
from gateway.doors.rounds.accounts import RoundAccount
from gateway.doors.rounds.wire import NoSuchRoute, bearer, read_body
from gateway.ledger import Ledger
from gateway.text.tables import tell
from hushql.device.config import describe_fault
from policy.calendar import Grain
from policy.errors import BadInput, Refused, Unauthorized
from policy.model import Budget

_TIDY_SECONDS = 3600.0


class PartnerDoor:
    def __init__(self, partner: Partner, terms: Terms) -> None:
        self._token = partner.token
        self._calls: dict[str, tuple[type[messages.Message], Callable[[Any], messages.Message | None]]] = {
            "hello": (messages.Message, lambda _: messages.Hello(public_key=partner.public_key)),
            "open": (messages.Open, lambda call: partner.open_round(call, terms)),
            "check": (messages.Check, partner.check),
            "decide": (messages.Decide, partner.decide),
            "release": (messages.Close, partner.release),
            "forget": (messages.About, partner.forget),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = json_reply(await self._route(scope, receive))
        except Exception as error:
            reply = failure_reply(error)
        await reply(scope, receive, send)

    def call(self, name: str, body: bytes) -> dict[str, Any]:
        kind, act = self._calls[name]
        try:
            message = kind.model_validate_json(body)
        except ValidationError as error:
            raise Refused(f"The call is not valid: {describe_fault(error)}.") from None
        return reply.model_dump(mode="json") if (reply := act(message)) else {}

    async def _route(self, scope: Scope, receive: Receive) -> dict[str, Any]:
        if scope["path"] == "/health":
            return {"status": "ok"}
        if not hmac.compare_digest(bearer(scope), self._token):
            raise Unauthorized(
                "This is not the leader's token.", f"It is in {TOKEN_FILE}, in the partner's HOME."
            )
        prefix, _, name = scope["path"].rpartition("/")
        if scope["method"] != "POST" or prefix != messages.PREFIX or name not in self._calls:
            raise NoSuchRoute("The partner has no such route.")
        return await asyncio.to_thread(self.call, name, await read_body(receive, messages.MAX_BYTES))


def serve_partner(
    home: Path,
    host: str,
    port: int,
    *,
    epsilon: Decimal,
    renew: Grain | None,
    min_batch: int,
    allow_exact: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_proxy: bool,
) -> None:
    """Makes HOME on the first start. Serves until SIGTERM or SIGINT."""
    require_tls(host, tls_cert, behind_proxy)
    account = f"ledger-{renew}.sqlite" if renew else "ledger.sqlite"  # A ledger adds up by one rule for good.
    with (
        listen(host, port) as listener,
        closing(Partner(home)) as partner,
        flock(home / "shares", fcntl.LOCK_EX | fcntl.LOCK_NB) as alone,
        Ledger(home / account, Budget(epsilon=epsilon, renew=renew)) as ledger,
    ):
        if not alone:  # Two of them could each draw a round's noise.
            raise BadInput(f"A partner is already serving {home}.", "Stop it first.")
        terms = Terms(RoundAccount(ledger, "the partner's").charge, min_batch, allow_exact)
        server = http_server(PartnerDoor(partner, terms), threading.Event(), tls_cert, tls_key)

        def tidy() -> float:
            try:
                partner.tidy()
            except Exception as error:
                log_unexpected("Deleting old shares failed", error)
            return _TIDY_SECONDS

        with signals_stop(server), repeating(tidy, "tidy"):
            tell(
                f"The hushql partner is serving {url_of(listener, tls=tls_cert is not None)}\n"
                f"Public key, for the leader and every device: {partner.public_key}\n"
                f"The leader's token is in {home / TOKEN_FILE}"
            )
            server.run([listener])
