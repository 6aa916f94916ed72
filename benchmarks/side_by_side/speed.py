"""Whole requests to a warm server, each timed in turn with plain DuckDB so that both meet the same load."""

import http.client
import json
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import duckdb

from benchmarks.side_by_side.targets import Targets
from benchmarks.side_by_side.workload import ROLLUPS, TPCH, ingested, plain_duckdb, tpch_policy
from chunks.store.home import Home
from gateway.dataset import Dataset
from tests.support.serving import server_process
from tests.support.tpch import LIST_PEOPLE, tpch_files, tpch_queries

REPEATS, SEALING_REPEATS = 5, 3
CLIENTS, LOAD_SECONDS = 16, 3
WORKLOAD = {name: sql for name, (_, sql) in TPCH.items()}

Times = dict[str, tuple[float, float]]
"""By query, hushql's best time and DuckDB's."""


class Client:
    def __init__(self, address: str, token: str) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=900)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def ask(self, sql: str) -> Any:
        return self._request("POST", "/v1/query", json.dumps({"sql": sql, "fresh": True}).encode())

    def health(self) -> Any:
        return self._request("GET", "/health", None)

    def _request(self, method: str, path: str, body: bytes | None) -> Any:
        self._connection.request(method, path, body, self._headers)
        reply = self._connection.getresponse()
        content = json.loads(reply.read())
        if reply.status != 200:
            raise RuntimeError(content)
        return content

    def close(self) -> None:
        self._connection.close()


@contextmanager
def serving(home: Home) -> Iterator[Callable[[], Client]]:
    with Dataset(home) as dataset:
        token = dataset.ledger.add_analyst(f"bench{time.time_ns()}", dataset.home.policy.budget.epsilon / 2)
    with server_process(home.path) as (url, _):
        yield partial(Client, url.removeprefix("http://"), token)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def compare(
    connect: Callable[[], Client], db: duckdb.DuckDBPyConnection, queries: Mapping[str, str]
) -> Times:
    times = {}
    for name, sql in queries.items():
        with closing(connect()) as client:
            client.ask(sql)
            actions = partial(client.ask, sql), lambda sql=sql: db.execute(sql).fetchall()
            ours, plain = map(min, zip(*(map(seconds, actions) for _ in range(REPEATS)), strict=True))
        print(
            f"  {name:<4}{ours * 1e3:9.1f} ms, DuckDB {plain * 1e3:7.1f} ms: {ours / plain:6.2f}", flush=True
        )
        times[name] = ours, plain
    return times


def mean_ratio(times: Times, *left_out: str) -> float:
    return geometric_mean(ours / plain for name, (ours, plain) in times.items() if name not in left_out)


def open_speed(home: Home, db: duckdb.DuckDBPyConnection, targets: Targets) -> Times:
    with serving(home) as connect:
        times = compare(connect, db, WORKLOAD)
        targets.at_most("open rows, W2 to W8, times DuckDB", mean_ratio(times, "W1"), 1.7)
        slowest = max(ours / plain for name, (ours, plain) in times.items() if name != "W1")
        targets.at_most("open rows, the slowest of W2 to W8, times DuckDB", slowest, 2.5)
        queries = {f"Q{n}": sql for n, sql in tpch_queries().items() if n not in LIST_PEOPLE}
        targets.at_most("open rows, 19 TPC-H queries", mean_ratio(compare(connect, db, queries)), 2)
    return times


def sealed_speed(
    home: Home, db: duckdb.DuckDBPyConnection, files: Mapping[str, Path], targets: Targets
) -> Times:
    kept = sum(f.stat().st_size for f in (*home.path.glob("sealed/*"), *home.path.glob("catalog*")))
    source = sum(files[table].stat().st_size for table in ("orders", "lineitem"))
    targets.at_most("sealed size, share of the sealed tables' Parquet", kept / source, 0.05)
    with serving(home) as connect:
        times = compare(connect, db, WORKLOAD)
        targets.at_most("sealed, W2 to W7, times DuckDB", mean_ratio(times, "W1", "W8"), 0.1)
        requests = Client.health, partial(Client.ask, sql=WORKLOAD["W2"])
        turns = [[_rate(connect, request) for request in requests] for _ in range(REPEATS)]
        health, queries = map(fmean, zip(*turns, strict=True))
    print(f"  {CLIENTS} clients: {queries:.0f} of W2 a second, {health:.0f} of /health")
    targets.at_least("load, share of the rate of /health", queries / health, 0.15)
    return times


def _rate(connect: Callable[[], Client], request: Callable[[Client], object]) -> float:
    began = time.perf_counter()

    def keep_asking(_: int) -> int:
        count = 0
        with closing(connect()) as client:
            while time.perf_counter() < began + LOAD_SECONDS:
                request(client)
                count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(keep_asking, range(CLIENTS))) / (time.perf_counter() - began)


def plain_load_and_rollups(files: Mapping[str, Path]) -> None:
    with closing(plain_duckdb(files)) as db:
        for sql in ROLLUPS.values():
            by_month = sql.replace("SELECT ", "SELECT DATE_TRUNC('month', o_orderdate), ")
            joined = by_month.replace(
                "lineitem GROUP", "lineitem JOIN orders ON l_orderkey = o_orderkey GROUP"
            )
            db.execute(joined).fetchall()


def sealing_speed(files: Mapping[str, Path], targets: Targets) -> None:
    def ingest_and_seal() -> None:
        with ingested(tpch_policy("0d"), files):
            pass

    actions = ingest_and_seal, partial(plain_load_and_rollups, files)
    ours, plain = map(min, zip(*(map(seconds, actions) for _ in range(SEALING_REPEATS)), strict=True))
    print(f"  ingest and seal {ours:.1f} s, DuckDB's load and rollups {plain:.1f} s")
    targets.at_most("ingest and seal, times DuckDB", ours / plain, 3)


def scaling(scale: float, targets: Targets) -> None:
    """A tenth of the data against all of it, under the memory limit that ingest has by default."""
    found = []
    for files in (tpch_files(scale / 10), tpch_files(scale)):
        db, began = plain_duckdb(files), time.perf_counter()
        with ingested(tpch_policy("0d"), files) as home:
            sealing = time.perf_counter() - began
            with serving(home) as connect:
                sealed = compare(connect, db, WORKLOAD)
        with ingested(tpch_policy(), files) as home, serving(home) as connect:
            found.append((sealing, sealed, compare(connect, db, WORKLOAD)))
    small, large = found

    def growth(place: int) -> float:
        return geometric_mean(large[place][name][0] / small[place][name][0] for name in WORKLOAD)

    targets.at_most("ten times the data, ingest and seal", large[0] / small[0], 12)
    targets.at_most("ten times the data, queries on open rows", growth(2), 12)
    targets.at_most("ten times the data, sealed queries", growth(1), 1.5)
