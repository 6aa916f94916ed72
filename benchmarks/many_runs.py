"""The error of queries by month, where every month was sealed in a run of its own.

    python -m benchmarks.many_runs CDNOW_master.txt [cdnow|tpch] [--seals 3] [--scale 0.1]

`cdnow` asks for the monthly report over 18 seals, with a drafted policy. `tpch` asks queries by month over 80
seals, here and in a copy of 0.1.0 that git unpacks. Every seal is a fresh dataset, so its noise counts as
error. All is at epsilon 1 under `protect: person`. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks import cdnow_accuracy

# Some names are taken second-hand, as these two modules have them in 0.1.0 too.
from benchmarks.side_by_side.accuracy import QueryRequest, Score
from benchmarks.side_by_side.workload import Home, ingest, plain_duckdb, tpch_policy
from chunks.drafting import draft_policy
from gateway.answer import answer
from gateway.dataset import Dataset
from policy.calendar import chunks_between, next_chunk
from tests.support.tpch import CHECKOUT, tpch_files

RELEASE = "9b268de"
MOST_REVENUE_ERROR, MOST_TIMES_THE_RELEASE, LEAST_COVERAGE = 0.08, 0.5, 0.9
REPEATS = 10
AMPLE = "budget: {epsilon: 1000, delta: 0.01}"
"""A draft's own budget doesn't last for so many fresh answers."""
REPORT = {"revenue": "SUM(dollar_value)", "orders": "COUNT(*)", "buyers": "COUNT(DISTINCT customer_id)"}
_ORDERS, _REVENUE, _BUYERS = "COUNT(*)", "SUM(o_totalprice)", "COUNT(DISTINCT o_custkey)"
TPCH = {
    "orders": ([], [_ORDERS]),
    "revenue": ([], [_REVENUE]),
    "buyers": ([], [_BUYERS]),
    "all three": ([], [_ORDERS, _REVENUE, _BUYERS]),
    "mean price": ([], ["AVG(o_totalprice)"]),
    "median price": ([], ["MEDIAN(o_totalprice)"]),
    "orders and revenue by priority": (["o_orderpriority"], [_ORDERS, _REVENUE]),
}
"""Each query's keys beside the month, and its aggregates."""
_IN_A_CHECKOUT = """
import json, runpy, sys
from pathlib import Path
found = runpy.run_path(sys.argv[1])["tpch_scores"](Path(sys.argv[2]), int(sys.argv[3]))
print(json.dumps({name: (each.errors, each.covered) for name, each in found.items()}))
"""


def seal_monthly(home: Home, db, table: str, column: str) -> None:
    [(first, last)] = db.execute(f"SELECT MIN({column}), MAX({column}) FROM {table}").fetchall()
    for month in chunks_between(first, last, "month"):
        file, end = home.path.parent / f"{month}.parquet", next_chunk(month, "month") - timedelta(days=1)
        db.sql(f"FROM {table} WHERE {column} BETWEEN ? AND ?", params=[month, end]).to_parquet(str(file))
        ingest(home, [(table, str(file))], first=month, last=end)


def by_month(table: str, column: str, keys: list[str], aggregates: list[str]) -> str:
    selected = [f"STRFTIME({column}, '%Y-%m')", *keys, *aggregates]
    return f"SELECT {', '.join(selected)} FROM {table} GROUP BY ALL"


def add_scores(dataset: Dataset, db, sql: str, scores: list[Score], repeats: int, **fields: str) -> None:
    """To one score for each of the last columns. A missing value is 100% off."""
    keys = -len(scores)
    for _ in range(repeats):
        found = answer(dataset, None, QueryRequest(sql=sql, fresh=True, **fields))
        rows = {
            tuple(row[:keys]): (row, ends)
            for row, ends in zip(found["rows"], found["intervals"], strict=True)
        }
        for exact in db.execute(sql).fetchall():
            row, intervals = rows.get(exact[:keys], ([None] * len(exact),) * 2)
            for score, want, have, ends in zip(
                scores, exact[keys:], row[keys:], intervals[keys:], strict=True
            ):
                score.errors.append(abs((have or 0) / float(want) - 1))
                low, high = ends or (None, None)
                score.covered.append((low is None or low <= want) and (high is None or want <= high))


def intervals_hold(scores: Mapping[str, Score]) -> bool:
    return all(fmean(each.covered) >= LEAST_COVERAGE for each in scores.values())


def cdnow_report(file: Path, seals: int) -> bool:
    sql = by_month("purchases", "date", [], list(REPORT.values()))
    scores = {mechanism: {name: Score() for name in REPORT} for mechanism in ("laplace", "auto")}
    with cdnow_accuracy.plain_purchases(file) as db:
        for _ in range(seals):
            with tempfile.TemporaryDirectory() as folder:
                draft = draft_policy(
                    [f"purchases={file}"],
                    units=["customer_id"],
                    times=["date"],
                    scratch=Path(folder),
                    today=date.today(),
                )
                home = Home.create(
                    Path(folder) / "home", re.sub(r"(?m)^budget:.*(\n .*)*", AMPLE, draft.text)
                )
                seal_monthly(home, db, "purchases", "date")
                with Dataset(home) as dataset:
                    for mechanism, own in scores.items():
                        add_scores(dataset, db, sql, list(own.values()), REPEATS, mechanism=mechanism)
    print(f"{'CDNOW, 18 seals':<32}{'laplace':>24}{'auto':>26}")
    for name in REPORT:
        print(f"{name:<32}{scores['laplace'][name]}  {scores['auto'][name]}")
    return scores["auto"]["revenue"].error <= MOST_REVENUE_ERROR and intervals_hold(scores["auto"])


def tpch_scores(tables: Path, seals: int) -> dict[str, Score]:
    """It runs in 0.1.0 too."""
    db, scores = plain_duckdb({"orders": tables / "orders.parquet"}), {name: Score() for name in TPCH}
    # The workload's rollups of orders, without those of line items.
    policy = tpch_policy("0d").partition("  by_status:")[0]
    for _ in range(seals):
        with tempfile.TemporaryDirectory() as folder:
            home = Home.create(Path(folder) / "home", policy)
            ingest(home, [("customer", str(tables / "customer.parquet"))])
            seal_monthly(home, db, "orders", "o_orderdate")
            with Dataset(home) as dataset:
                for name, (keys, aggregates) in TPCH.items():
                    sql = by_month("orders", "o_orderdate", keys, aggregates)
                    add_scores(dataset, db, sql, [scores[name]] * len(aggregates), REPEATS)
    return scores


def scores_in(checkout: Path, tables: Path, seals: int) -> dict[str, Score]:
    command = [sys.executable, "-P", "-c", _IN_A_CHECKOUT, __file__, str(tables), str(seals)]
    printed = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, stdout=subprocess.PIPE
    ).stdout
    return {name: Score(*each) for name, each in json.loads(printed).items()}


def tpch_against_the_release(tables: Path, seals: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        packed = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "x", "-C", folder], input=packed.stdout, check=True)
        before, now = (scores_in(each, tables, seals) for each in (Path(folder), CHECKOUT))
    ratios = {name: now[name].error / before[name].error for name in TPCH}
    print(f"{'TPC-H, 80 seals':<32}{'0.1.0':>24}{'now':>26}")
    for name, ratio in ratios.items():
        print(f"{name:<32}{before[name]}  {now[name]}  {ratio:.2f} times")
    print(f"Geometric mean: {(ratio := geometric_mean(ratios.values())):.2f} times the error of 0.1.0")
    return ratio <= MOST_TIMES_THE_RELEASE and intervals_hold(now)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cdnow", type=Path)
    parser.add_argument("part", nargs="?", choices=("cdnow", "tpch"))
    parser.add_argument("--seals", type=int, default=3)
    parser.add_argument("--scale", type=float, default=0.1)
    options, met = parser.parse_args(), []
    if options.part != "tpch":
        met.append(cdnow_report(options.cdnow, 2 * options.seals))
    if options.part != "cdnow":
        met.append(tpch_against_the_release(tpch_files(options.scale)["orders"].parent, options.seals))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
