"""Both aggregators as processes on loopback, and many devices' uploads, for the demo and the benchmarks."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from chunks.store.home import Home
from federated.design import Wishes
from federated.leader import Leader
from federated.pairing import Pairing
from federated.partner import TOKEN_FILE
from federated.register import Round
from gateway.dataset import Dataset
from gateway.doors.rounds.accounts import RoundAccount
from hushql.device.link import ROUNDS
from policy.errors import Refused

_CONNECTIONS = 64
_START_SECONDS = 120


class Service:
    """A `hushql` command that serves. It keeps its port when it is started again."""

    def __init__(self, log: Path, *arguments: object) -> None:
        self.port, self._log, self._arguments = 0, log, list(map(str, arguments))
        self.start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        listen = ["--host", "127.0.0.1", "--port", str(self.port)]
        # The child imports from where this process does. Without -P, it would try the working folder first.
        command = [sys.executable, "-P", "-m", "gateway.cli", *self._arguments, *listen]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            )

    def wait_for(self, pattern: str) -> str:
        give_up = time.monotonic() + _START_SECONDS
        while not (found := re.search(pattern, self._log.read_text())):
            if self.process.poll() is not None or time.monotonic() > give_up:
                raise Refused(f"An aggregator did not start: {self._log.read_text().strip()}")
            time.sleep(0.02)
        return found[1]

    def wait(self) -> None:
        self.port = int(self.wait_for(r"http://127\.0\.0\.1:(\d+)\s"))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@dataclass(frozen=True)
class Fleet:
    dataset: Dataset
    leader: Leader
    """The leader's files, opened in this process as the owner's commands open them."""
    leader_service: Service
    partner_service: Service
    partner_key: str

    def open_round(self, wishes: Wishes) -> Round:
        return self.leader.open_round(wishes, RoundAccount(self.dataset.ledger, "the dataset's"))

    def enrol(self, count: int) -> list[str]:
        return [token for _, token in self.leader.devices.enrol(count)]


@contextmanager
def running_fleet(folder: Path, policy: str, *partner_options: object) -> Iterator[Fleet]:
    """Starts and pairs two aggregators, which keep their files in `folder`/leader and `folder`/partner."""
    Home.create(folder / "leader", policy)
    with ExitStack() as running:
        partner = Service(folder / "partner.log", "partner", "serve", folder / "partner", *partner_options)
        running.callback(partner.stop)
        dataset = running.enter_context(Dataset.open(folder / "leader"))
        leader = running.enter_context(Leader(dataset.home))
        gateway = Service(folder / "leader.log", "serve", folder / "leader")
        running.callback(gateway.stop)
        partner.wait()
        key = partner.wait_for(r"device: ([0-9a-f]{64})")
        token = (folder / "partner" / TOKEN_FILE).read_text().strip()
        leader.pair(Pairing(url=partner.url, token=token, public_key=key))
        gateway.wait()
        yield Fleet(dataset, leader, gateway, partner, key)


def request(round_id: str, token: str, body: bytes, route: str = "reports") -> bytes:
    head = (
        f"POST {ROUNDS}/{round_id}/{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n"
    )
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def send_all(port: int, requests: Sequence[bytes], connections: int = _CONNECTIONS) -> list[int]:
    """Each request's HTTP status, or 0 if it got no reply. Bare sockets cost the least time."""
    statuses, waiting = [0] * len(requests), iter(enumerate(requests))

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            for place, message in waiting:
                writer.write(message)
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
                statuses[place] = int(head.split()[1])
        finally:
            writer.close()

    async def run() -> None:
        await asyncio.gather(*(connection() for _ in range(connections)), return_exceptions=True)

    asyncio.run(run())
    return statuses
