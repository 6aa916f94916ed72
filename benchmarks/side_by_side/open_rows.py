"""python -m benchmarks.side_by_side.open_rows [PART]. Exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.side_by_side.serving import HUSHQL, LATE_MONTHS, WARM_REPEATS, run
from benchmarks.side_by_side.speed import WORKLOAD, open_speed, seconds, serving
from benchmarks.side_by_side.targets import Targets
from benchmarks.side_by_side.workload import ingested, plain_duckdb, tpch_policy
from chunks.ingest.command import ingest
from chunks.store.home import Home
from policy.calendar import next_chunk
from tests.support.tpch import tpch_files

ASKED = "W2", "W5"
"""One query on each table that grows."""


def first_after_ingest(files: Mapping[str, Path], targets: Targets) -> None:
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
        home = Home.create(Path(folder) / "home", tpch_policy())
        early = [(name, str(file)) for name, file in {**files, **batch(start, LATE_MONTHS[0])}.items()]
        ingest(home, early, first=start, last=LATE_MONTHS[0] - day)
        ratios: dict[str, list[float]] = {name: [] for name in ASKED}
        with serving(home) as connect, closing(connect()) as client:
            asks = {name: partial(client.ask, WORKLOAD[name]) for name in ASKED}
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
                    line += f"; {name} first {first * 1e3:.0f} ms, warm {warm * 1e3:.0f} ms"
                print(f"  {month:%Y-%m}: ingest {taken:.1f} s{line}", flush=True)
    worst = max(map(median, ratios.values()))
    targets.at_most("open rows, first query after an ingest, times a warm one", worst, 3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("warm", "first"))
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    arguments, targets = parser.parse_args(), Targets()
    os.environ.setdefault("HUSHQL_MEMORY", "12GB")  # Plain DuckDB runs without a tight limit too.
    files = tpch_files(arguments.scale)
    if arguments.part != "first":
        with ingested(tpch_policy(), files) as home, closing(plain_duckdb(files)) as db:
            open_speed(home, db, targets)
    if arguments.part != "warm":
        first_after_ingest(files, targets)
    return int(bool(targets.missed))


if __name__ == "__main__":
    sys.exit(main())
