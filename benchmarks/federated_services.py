"""Both aggregators as processes: their rate of reports against bare decryption's, and a round under SIGKILL.

    python benchmarks/federated_services.py [--reports 20000] [--kills 12]

A rate runs from the first upload to the last verdict, over HTTP and with every report on disk. Bare
decryption opens both ciphertexts of a report. Both count processor seconds, so other work matters little.
Exits with 1 if a rate is under a fifth of bare decryption's, or a check fails.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import threading
import time
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from federated import check
from federated.design import Wishes
from federated.register import Round
from federated.storage import public_key
from gateway.demo.federated import BINS, POLICY, SCORES
from gateway.demo.fleet import Fleet, request, running_fleet, send_all
from gateway.doors.terminal.embedded import Embedded
from hushql.device import field
from hushql.device.sharing import Layout, decrypt, encrypt
from policy.errors import HushqlError

LEAST_SHARE = 0.2
RELAYED_AT_ONCE = 200
NO_NOISE = Decimal(10**6)


def bare_rates(layout: Layout, count: int = 2000) -> tuple[float, float, float]:
    """Reports a second: decrypting both shares, the leader's check alone, and that with its decryption."""
    key, ids = X25519PrivateKey.generate(), [os.urandom(16) for _ in range(500)]
    own, other = (encrypt(bytes(size), public_key(key), b"L", b"") for size in (8 * layout.length, 32))
    shares, seconds = field.random(500 * layout.length).reshape(500, -1), []
    for sealed in (own, other):
        start = time.process_time()
        for _ in range(count):
            decrypt(sealed, key, b"L", b"")
        seconds.append((time.process_time() - start) / count)
    start = time.process_time()
    for _ in range(count // 100):
        check.leader_proof(layout, shares, check.sketch(layout, bytes(32), ids, shares))
    checking = (time.process_time() - start) / (5 * count)
    return 1 / sum(seconds), 1 / checking, 1 / (checking + seconds[0])


def processor_seconds(fleet: Fleet) -> float:
    """What both services have used so far. Linux only."""
    files = (Path(f"/proc/{each.process.pid}/stat") for each in (fleet.leader_service, fleet.partner_service))
    return sum(int(ticks) for file in files for ticks in file.read_text().split()[13:15]) / os.sysconf(
        "SC_CLK_TCK"
    )


def reports_for(fleet: Fleet, current: Round, count: int) -> list[tuple[str, bytes]]:
    layout = current.layout
    return [(token, layout.seal(layout.vector([n % 40]))) for n, token in enumerate(fleet.enrol(count))]


def rate(fleet: Fleet, count: int, relayed: bool) -> bool:
    current = fleet.open_round(Wishes("quality", min_batch=1, add=True))
    reports = reports_for(fleet, current, count)
    requests = [request(current.id, token, report) for token, report in reports]
    if relayed:
        groups = (reports[start : start + RELAYED_AT_ONCE] for start in range(0, count, RELAYED_AT_ONCE))
        requests = [
            request(current.id, g[0][0], b"".join(t.encode() + r for t, r in g), "relayed") for g in groups
        ]
    before, used, start = bare_rates(current.layout), processor_seconds(fleet), time.perf_counter()
    assert set(send_all(fleet.leader_service.port, requests, 4 if relayed else 128)) == {200}
    while fleet.leader.status(current)["accepted"] < count:
        time.sleep(0.02)
    served = count / (time.perf_counter() - start)
    per_core = count / (processor_seconds(fleet) - used)
    bare, checking, leading = np.mean([before, bare_rates(current.layout)], axis=0)
    fleet.leader.cancel(current.id)
    how = f"{RELAYED_AT_ONCE} reports a request" if relayed else "one report a request"
    print(f"{how}: {per_core:,.0f}/s, {per_core / bare:.2f} of bare decryption's {bare:,.0f}/s")
    print(
        f"  by the clock: {served:,.0f}/s, {served / bare:.2f} of it, at a load of {os.getloadavg()[0]:.1f}"
    )
    print(f"  the leader's check alone: {checking:,.0f}/s; with its decryption: {leading:,.0f}/s", flush=True)
    return bool(per_core >= LEAST_SHARE * bare)


def kills(fleet: Fleet, folder: Path, count: int, times: int) -> bool:
    """A device repeats its upload until it is acknowledged, and never after. So a lost report would show."""
    current = fleet.open_round(Wishes("quality", epsilon=NO_NOISE, min_batch=1, add=True))
    waiting = [request(current.id, token, report) for token, report in reports_for(fleet, current, count)]
    services, pace = itertools.cycle((fleet.leader_service, fleet.partner_service)), count // times

    def under_fire(work, seconds: float) -> None:
        victim = next(services)
        timer = threading.Timer(random.uniform(0, seconds), victim.kill)
        timer.start()
        work()
        timer.join()
        victim.start()
        victim.wait()

    def upload(most: int) -> None:
        statuses = send_all(fleet.leader_service.port, waiting[:most])
        waiting[:most] = [
            message for message, status in zip(waiting, statuses, strict=False) if status != 200
        ]

    def close() -> None:
        with suppress(HushqlError):
            fleet.leader.close_round(current.id)

    for _ in range(times):
        under_fire(lambda: upload(pace), pace / 2000)
    upload(count)
    for _ in range(2):
        under_fire(close, 0.05)
    close()
    rows = [row for row in Embedded(fleet.dataset).query(SCORES.query_sql(BINS))["rows"] if row[1] >= 0]
    exact = sorted(row[2] for row in rows) == sorted(np.bincount(np.arange(count) % 40).tolist())
    counted = sum(row[2] for row in rows)
    left, runs = list(folder.glob("**/shares/*")), len(fleet.dataset.home.contents().runs)
    print(f"{times + 2} kills: {counted:,.0f} of {count:,} reports counted, every cell exact: {exact}")
    print(f"  chunks stored: {runs}; files of shares left: {len(left)}")
    return exact and not waiting and not left and runs == 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=12)
    options = parser.parse_args()
    policy = POLICY.replace("epsilon: 10,", f"epsilon: {2 * NO_NOISE},")
    with (
        tempfile.TemporaryDirectory() as folder,
        running_fleet(Path(folder), policy, "--epsilon", 2 * NO_NOISE, "--min-batch", 1) as fleet,
    ):
        met = [rate(fleet, options.reports, relayed) for relayed in (False, True)]
        met.append(not options.kills or kills(fleet, Path(folder), options.reports, options.kills))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
