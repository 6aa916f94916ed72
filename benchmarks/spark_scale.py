"""Ingest and seal on Spark at two TPC-H scale factors, beside the rollups' plain SQL in the same session.

    python -m benchmarks.spark_scale [--master URL] [--repeats N] [SMALL LARGE]

It exits with 1 if a target is missed. The executors must see this machine's temporary and cache folders.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benchmarks.side_by_side.targets import Targets
from benchmarks.side_by_side.workload import AFTER_THE_LAST_ORDER, ROLLUPS, tpch_policy
from chunks.spark import commands
from chunks.spark.cluster import Spark, start
from chunks.store.home import Home
from tests.support.tpch import tpch_files

TABLES = ("customer", "orders", "lineitem")
MOST_TIMES_PLAIN = 3
FLAT = 1.25
"""The driver holds the cells, whose sketches and histograms fill up a little as the data grows."""


@dataclass(frozen=True)
class Figures:
    rows: int
    seconds: dict[str, float]
    megabytes: dict[str, float]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def plain_rollups(spark: Spark) -> None:
    """By month, as a seal stores them, and straight from the source files."""
    for sql in ROLLUPS.values():
        by_month = sql.replace("SELECT ", "SELECT DATE_TRUNC('month', o_orderdate), ")
        joined = by_month.replace("lineitem GROUP", "lineitem JOIN orders ON l_orderkey = o_orderkey GROUP")
        spark.sql(joined).toArrow()


def seal_a_copy(spark: Spark, home: Home) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copy = Home.open(shutil.copytree(home.path, Path(folder, "home")))
        return seconds(partial(commands.seal, copy, spark, before=AFTER_THE_LAST_ORDER))


def driver_megabytes(spark: Spark) -> dict[str, float]:
    found = {"Python's peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
    if hasattr(spark, "_jvm"):  # Under Connect the JVM is not ours to see.
        for _ in range(2):  # Spark's cleaner frees what the first collection finds unused.
            time.sleep(1)
            spark._jvm.System.gc()
        runtime = spark._jvm.Runtime.getRuntime()
        found["the JVM's live heap"] = (runtime.totalMemory() - runtime.freeMemory()) / 2**20
    return found


def measure(spark: Spark, scale: float, repeats: int) -> Figures:
    """The seal and the plain SQL take turns, so that both meet the same load."""
    files = {table: tpch_files(scale)[table] for table in TABLES}
    sources = [(table, str(file)) for table, file in files.items()]
    for table, file in sources:
        spark.read.parquet(file).createOrReplaceTempView(table)
    with tempfile.TemporaryDirectory() as folder:
        kept, erased = (Home.create(Path(folder, keep), tpch_policy(keep)) for keep in ("forever", "0d"))
        times = {
            "ingest": seconds(partial(commands.ingest, kept, spark, sources)),
            "ingest that seals": seconds(partial(commands.ingest, erased, spark, sources)),
        }
        turns = [(seal_a_copy(spark, kept), seconds(partial(plain_rollups, spark))) for _ in range(repeats)]
    times["seal"], times["plain SQL"] = map(median, zip(*turns, strict=True))
    rows = sum(pq.read_metadata(file).num_rows for file in files.values())
    return Figures(rows, times, driver_megabytes(spark))


def show(scale: float, figures: Figures) -> None:
    print(f"scale factor {scale:g}, {figures.rows:,} rows")
    for what, value in figures.seconds.items():
        print(f"  {what:<30}{value:8.1f} s")
    for what, value in figures.megabytes.items():
        print(f"  {'driver, ' + what:<30}{value:8.0f} MB", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("small", type=float, nargs="?", default=0.1)
    parser.add_argument("large", type=float, nargs="?", default=1)
    parser.add_argument("--master", default="local-cluster[2,1,1024]")
    parser.add_argument("--repeats", type=int, default=3, help="of the seal and the plain SQL, for a median")
    options = parser.parse_args()
    targets, found = Targets(), []
    with tempfile.TemporaryDirectory() as scratch, start(options.master, Path(scratch)) as spark:
        measure(spark, options.small, options.repeats)  # warms the JVMs, for both sides
        for scale in (options.small, options.large):
            found.append(figures := measure(spark, scale, options.repeats))
            show(scale, figures)
            ratio = figures.seconds["seal"] / figures.seconds["plain SQL"]
            targets.at_most(f"seal at scale factor {scale:g}, times plain SQL", ratio, MOST_TIMES_PLAIN)
    small, large = found
    for what in ("ingest", "ingest that seals", "seal"):
        growth = large.seconds[what] / small.seconds[what]
        targets.at_most(f"growth of the time, {what}", growth, options.large / options.small)
    for what, value in large.megabytes.items():
        targets.at_most(f"growth of the driver's memory, {what}", value / small.megabytes[what], FLAT)
    return 1 if targets.missed else 0


if __name__ == "__main__":
    sys.exit(main())
