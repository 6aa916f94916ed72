"""How ingest and seal on Spark grow with TPC-H's scale factor, beside the rollups' plain SQL on Spark.

    python benchmarks/spark_scale.py --policy POLICY [--master URL] [--data FOLDER] 0.1 1

The policy must keep the rows of customer, orders and lineitem, so that the seal can be timed by itself.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

from chunks.home import Home
from chunks.spark import commands
from chunks.spark.cluster import start

TABLES = ("customer", "orders", "lineitem")


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def driver_megabytes(spark):
    """Python's peak, and the JVM's heap after a collection. Under Connect the JVM is not ours to see."""
    python = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if not hasattr(spark, "_jvm"):
        return python, float("nan")
    spark._jvm.System.gc()
    runtime = spark._jvm.Runtime.getRuntime()
    return python, (runtime.totalMemory() - runtime.freeMemory()) / 2**20


def measure(spark, policy, data, folder):
    home = Home.create(folder, policy)
    sources = [(table, str(data / f"{table}.parquet")) for table in TABLES]
    for table, path in sources:
        spark.read.parquet(path).createOrReplaceTempView(table)
    rows = sum(spark.table(table).count() for table in TABLES)
    ingest = seconds(lambda: commands.ingest(home, spark, sources))
    plain = seconds(lambda: [spark.sql(rollup.sql).toArrow() for rollup in home.policy.rollups.values()])
    seal = seconds(lambda: commands.seal(home, spark, before=date(1999, 1, 1)))
    return rows, ingest, seal, plain, seal / plain, *driver_megabytes(spark)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scales", nargs="+")
    parser.add_argument("--policy", type=Path, required=True)
    parser.add_argument("--master", default="local-cluster[2,1,1024]")
    parser.add_argument("--data", type=Path, help="Holds, or gets, a folder tpchSCALE for each scale.")
    options = parser.parse_args()
    print("scale rows ingest_s seal_s plain_s seal/plain driver_python_MB driver_heap_MB")
    with tempfile.TemporaryDirectory() as scratch, start(options.master, Path(scratch)) as spark:
        for scale in options.scales:
            data = (options.data or Path(scratch)) / f"tpch{scale}"
            if not data.exists():
                generator = Path(sys.executable).with_name("tpchgen-cli")
                subprocess.run([generator, "parquet", "-s", scale, f"--output-dir={data}"], check=True)
            rows, *figures = measure(spark, options.policy.read_text(), data, Path(scratch, f"home{scale}"))
            print(scale, rows, *(f"{figure:.1f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
