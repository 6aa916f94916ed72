"""python -m benchmarks.side_by_side.serving [PART]: commands, first queries and many runs."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import duckdb

from benchmarks.side_by_side.speed import WORKLOAD, seconds, serving
from benchmarks.side_by_side.targets import Targets
from benchmarks.side_by_side.workload import ingested, tpch_policy
from chunks.ingest.command import ingest
from chunks.store.home import Home
from policy.calendar import chunks_between, next_chunk
from tests.support.tpch import tpch_files

HUSHQL = Path(sys.executable).with_name("hushql")
REPEATS, WARM_REPEATS, DAYS = 20, 5, 300
LATE_MONTHS = chunks_between(date(1998, 3, 1), date(1998, 7, 1), "month")

SHOP = """
budget: {epsilon: 1000000, delta: 0.5}
tables:
  sales:
    unit: buyer
    time: {column: day, chunk: day, from: 2020-01-01, to: 2020-12-31}
    keep_rows: 0d
    columns:
      kind: {type: text, values: [k0, k1, k2, k3, k4, k5, k6]}
rollups:
  by_kind:
    sql: SELECT kind, COUNT(*), SUM(price), MEDIAN(price) FROM sales GROUP BY kind
"""
SHOP_QUERIES = {
    "count and sum by kind": "SELECT kind, COUNT(*), SUM(price) FROM sales GROUP BY 1",
    "mean by month": "SELECT DATE_TRUNC('month', day), AVG(price) FROM sales GROUP BY 1",
    "median by kind": "SELECT kind, MEDIAN(price) FROM sales GROUP BY 1",
}


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, capture_output=True)


def start_up(files: Mapping[str, Path], targets: Targets) -> None:
    """Whole processes, in turns, and the best of each."""
    with ingested(tpch_policy("0d"), files) as home:
        commands = {
            "import duckdb": (sys.executable, "-P", "-c", "import duckdb"),
            "budget": (HUSHQL, "budget", home.path),
            "--help": (HUSHQL, "--help"),
            "analyst list": (HUSHQL, "analyst", "list", home.path),
            "log": (HUSHQL, "log", home.path),
            "status": (HUSHQL, "status", home.path),
            "query": (HUSHQL, "query", home.path, WORKLOAD["W2"], "--fresh"),
        }
        turns = [[seconds(partial(run, *each)) for each in commands.values()] for _ in range(REPEATS)]
    best = dict(zip(commands, map(min, zip(*turns, strict=True)), strict=True))
    for name, taken in best.items():
        print(f"  {name:<14}{taken * 1e3:7.0f} ms: {taken / best['import duckdb']:5.2f}")
    targets.at_most("hushql budget, times importing DuckDB", best["budget"] / best["import duckdb"], 2)


def first_after_ingest(files: Mapping[str, Path], targets: Targets, keep_rows: str, *asked: str) -> None:
    """Each query as soon as `hushql ingest` of a month has ended, over the median of its next answers."""
    with tempfile.TemporaryDirectory() as folder, closing(duckdb.connect()) as db:

        def batch(first: date, end: date) -> dict[str, Path]:
            orders = f"FROM '{files['orders']}' WHERE o_orderdate >= '{first}' AND o_orderdate < '{end}'"
            lines = f"FROM '{files['lineitem']}' WHERE l_orderkey IN (SELECT o_orderkey {orders})"
            paths = {table: Path(folder) / f"{table}-{first}.parquet" for table in ("orders", "lineitem")}
            for path, rows in zip(paths.values(), (orders, lines), strict=True):
                db.execute(f"COPY ({rows}) TO '{path}'")
            return paths

        start, day = date(1992, 1, 1), timedelta(days=1)
        home = Home.create(Path(folder) / "home", tpch_policy(keep_rows))
        early = [(name, str(file)) for name, file in {**files, **batch(start, LATE_MONTHS[0])}.items()]
        ingest(home, early, first=start, last=LATE_MONTHS[0] - day)
        ratios: dict[str, list[float]] = {name: [] for name in asked}
        with serving(home) as connect, closing(connect()) as client:
            asks = {name: partial(client.ask, WORKLOAD[name]) for name in asked}
            for name, ask in asks.items():
                print(f"  {name} after the start: {seconds(ask):.1f} s", flush=True)
            for month in LATE_MONTHS:
                end = next_chunk(month, "month")
                sources = [f"{table}={file}" for table, file in batch(month, end).items()]
                taken = seconds(
                    partial(run, HUSHQL, "ingest", home.path, *sources, "--from", month, "--to", end - day)
                )
                firsts, line = {name: seconds(ask) for name, ask in asks.items()}, ""
                for name, first in firsts.items():
                    warm = median(seconds(asks[name]) for _ in range(WARM_REPEATS))
                    ratios[name].append(first / warm)
                    line += f"; {name} first {first * 1e3:.1f} ms, warm {warm * 1e3:.1f} ms"
                print(f"  {month:%Y-%m}: ingest {taken:.1f} s{line}", flush=True)
    worst = max(map(median, ratios.values()))
    targets.at_most(f"keep_rows {keep_rows}, first query after an ingest, times a warm one", worst, 3)


def daily_shop(folder: Path, days: int) -> Home:
    """A run for each day, with 2,000 sales to some of 20,000 buyers."""
    home = Home.create(folder / f"shop{days}", SHOP)
    with closing(duckdb.connect()) as db:
        for number in range(days):
            day, file = date(2020, 1, 1) + timedelta(days=number), folder / "sales.parquet"
            db.execute(
                f"COPY (SELECT (hash(i, 1) % 20000)::BIGINT AS buyer, DATE '{day}' AS day, "
                "'k' || hash(i, 2) % 7 AS kind, round(exp(hash(i, 3) % 500 / 100), 2) AS price "
                f"FROM range({number * 2000}, {number * 2000 + 2000}) AS t(i)) TO '{file}'"
            )
            ingest(home, [("sales", str(file))], first=day, last=day)
    return home


def many_runs(targets: Targets) -> None:
    """Two servers are asked in turns, and the best time of each counts."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        homes, ratios = [daily_shop(Path(folder), days) for days in (1, DAYS)], []
        clients = [stack.enter_context(closing(stack.enter_context(serving(home))())) for home in homes]
        for name, sql in SHOP_QUERIES.items():
            turns = [[seconds(partial(each.ask, sql)) for each in clients] for _ in range(REPEATS + 1)]
            one, many = map(min, zip(*turns, strict=True))
            print(
                f"  {name:<22}{one * 1e3:6.1f} ms after 1 run, {many * 1e3:6.1f} ms after {DAYS}; "
                f"the first took {turns[0][0] * 1e3:.0f} and {turns[0][1] * 1e3:.0f} ms"
            )
            ratios.append(many / one)
    targets.at_most(f"sealed query after {DAYS} runs, times one after 1", geometric_mean(ratios), 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("start-up", "first-query", "many-runs"))
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    arguments, targets = parser.parse_args(), Targets()
    if arguments.part in (None, "start-up"):
        start_up(tpch_files(arguments.scale), targets)
    if arguments.part in (None, "first-query"):
        first_after_ingest(tpch_files(arguments.scale), targets, "0d", "W2")
        first_after_ingest(tpch_files(arguments.scale), targets, "forever", "W2", "W5")
    if arguments.part in (None, "many-runs"):
        many_runs(targets)
    return int(bool(targets.missed))


if __name__ == "__main__":
    sys.exit(main())
