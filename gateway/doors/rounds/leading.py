"""The leader inside `hushql serve`: routes for devices, and a thread that moves rounds on.

    GET  /federated/v1/rounds               the configs of the open rounds
    POST /federated/v1/rounds/ID/reports    one report
    POST /federated/v1/rounds/ID/relayed    many, each after its device's token

Until the owner has paired, enrolled a device or scheduled a round, nothing of this is loaded.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.dataset import Dataset
from gateway.doors.background import repeating
from gateway.doors.http.replies import failure_reply, json_reply, log, log_unexpected
from gateway.doors.rounds.accounts import RoundAccount
from gateway.doors.rounds.wire import NoSuchRoute, bearer, read_body
from policy.errors import HushqlError, Refused, Unauthorized, Unavailable

if TYPE_CHECKING:
    from federated.leader import Leader
    from federated.reports import Upload

MAX_RELAYED_BYTES = 8 * 2**20
_ROUNDS = "/federated/v1/rounds"
_MOST_WAITING_BYTES = 256 * 2**20
_IDLE_SECONDS = 1.0
_GATHER_SECONDS = 0.002
_RETRY_SECONDS = 1.0

Outcomes = list[HushqlError | None]


@contextmanager
def leading(dataset: Dataset, app: ASGIApp) -> Iterator[ASGIApp]:
    """Yields `app` with the devices' routes in front of it."""
    with ExitStack() as resources:
        door = DeviceDoor(dataset, app, resources)
        with repeating(door.move_rounds_on, "rounds"):
            yield door


class DeviceDoor:
    def __init__(self, dataset: Dataset, app: ASGIApp, resources: ExitStack) -> None:
        self._home, self._app, self._resources = dataset.home, app, resources
        self._account = RoundAccount(dataset.ledger, "the dataset's")
        self._loaded: Leader | None = None
        self._loading = threading.Lock()
        self._waiting: dict[str, list[tuple[list[Upload], asyncio.Future[Outcomes]]]] = defaultdict(list)
        self._waiting_bytes = 0
        self._writer: asyncio.Task[None] | None = None
        self._failures: dict[str, tuple[float, str]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(_ROUNDS):
            return await self._app(scope, receive, send)
        try:
            reply = await self._route(scope, receive)
        except Exception as error:
            reply = failure_reply(error)
        await reply(scope, receive, send)

    def move_rounds_on(self) -> float:
        """Opens what the schedules call for, and takes one step of each round. Returns how long to wait."""
        busy = False
        with self._logging("rounds"):
            if leader := self._leader():
                for rollup in filter(self._may_try, self._home.policy.rounds):
                    with self._logging(rollup):
                        if opened := leader.open_due(rollup, self._account):
                            log.info("Opened the round of %s for %s.", rollup, opened.recipe.day)
                for round_id in filter(self._may_try, leader.unsettled()):
                    with self._logging(round_id):
                        busy |= leader.step(round_id)
        return 0 if busy else _IDLE_SECONDS

    def _may_try(self, what: str) -> bool:
        return self._failures.get(what, (0, ""))[0] <= time.monotonic()

    @contextmanager
    def _logging(self, what: str) -> Iterator[None]:
        """Catches a failure of `what` and delays its retry. A lasting failure is logged once."""
        try:
            yield
            self._failures.pop(what, None)
        except Exception as error:
            cause = error.message if isinstance(error, HushqlError) else type(error).__name__
            is_new = self._failures.get(what, (0, ""))[1] != cause
            self._failures[what] = time.monotonic() + _RETRY_SECONDS, cause
            if is_new and isinstance(error, HushqlError):
                log.error("Federated work (%s) will be tried again: %s %s", what, error.message, error.hint)
            elif is_new:
                log_unexpected(f"Federated work ({what}) will be tried again. It failed", error)

    def _leader(self) -> "Leader | None":
        with self._loading:
            if self._loaded is None and (
                self._home.policy.rounds or (self._home.path / "federated").exists()
            ):
                from federated.leader import Leader

                self._loaded = self._resources.enter_context(Leader(self._home))
            return self._loaded

    async def _route(self, scope: Scope, receive: Receive) -> Response:
        leader = self._loaded or await asyncio.to_thread(self._leader)
        if leader is None:
            raise Unauthorized(
                "This server has no enrolled devices.", "The owner adds them with `hushql device enrol`."
            )
        device = leader.devices.identify(bearer(scope))
        match [scope["method"], *scope["path"].removeprefix(_ROUNDS).split("/")]:
            case ["GET", ""]:
                return Response(f'{{"rounds":[{",".join(leader.offers())}]}}', media_type="application/json")
            case ["POST", "", round_id, "reports"]:
                report = await read_body(receive, leader.report_bytes(round_id))
                [refusal] = await self._admit(leader, round_id, [(device, report)])
                if refusal:
                    raise refusal
                return Response(b"{}", media_type="application/json")
            case ["POST", "", round_id, "relayed"]:
                size = leader.report_bytes(round_id)
                body = await read_body(receive, MAX_RELAYED_BYTES)
                outcomes = await self._admit(leader, round_id, leader.devices.unpack(body, size))
                return json_reply(
                    {"refused": {n: error.message for n, error in enumerate(outcomes) if error}}
                )
        raise NoSuchRoute(
            "There is no such route for devices.", "docs/developers/federated-protocol.md lists them."
        )

    async def _admit(self, leader: "Leader", round_id: str, uploads: "list[Upload]") -> Outcomes:
        """Stores the uploads. Those that arrive while a commit is under way share the next one."""
        if not uploads:
            raise Refused("The request holds no report.")
        size = sum(len(report) for _, report in uploads)
        if self._waiting_bytes + size > _MOST_WAITING_BYTES:
            raise Unavailable("Too many reports are waiting to be stored.", "Try again later.")
        stored: asyncio.Future[Outcomes] = asyncio.get_running_loop().create_future()
        self._waiting[round_id].append((uploads, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write(leader))
        self._waiting_bytes += size
        try:
            return await stored
        finally:
            self._waiting_bytes -= size

    async def _write(self, leader: "Leader") -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)  # A commit costs as much as several reports.
            round_id = next(iter(self._waiting))
            requests = self._waiting.pop(round_id)
            try:
                together = [upload for uploads, _ in requests for upload in uploads]
                outcomes = iter(await asyncio.to_thread(leader.admit, round_id, together))
            except Exception as error:
                for _, stored in requests:
                    if not stored.cancelled():
                        stored.set_exception(error)
            else:
                for uploads, stored in requests:
                    own = [next(outcomes) for _ in uploads]
                    if not stored.cancelled():
                        stored.set_result(own)
