"""Accuracy of six queries on the CDNOW purchases, answered from sealed chunks at epsilon 1.

    python benchmarks/cdnow_accuracy.py path/to/CDNOW_master.txt [--seals 20] [--repeats 3]

Each seal is a fresh dataset, so the choice of bounds counts as error too. Exits with 1 if a target is missed.
"""

import argparse
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from chunks.ingest.command import ingest
from chunks.store.home import Home
from gateway.answer import answer
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.json_values import json_value
from gateway.dataset import Dataset

POLICY = """
budget: {epsilon: 100000, delta: 0.01}
seal: {epsilon: 1}
tables:
  purchases:
    unit: customer_id
    time: {column: date, chunk: month, from: 1997-01-01, to: 1998-06-30}
    columns: {customer_id: text, date: date, number_of_cds: integer, dollar_value: "decimal(10,2)"}
rollups:
  sales:
    sql: >
      SELECT number_of_cds >= 3 AS bulk,
             COUNT(*), SUM(dollar_value), SUM(number_of_cds), COUNT(DISTINCT customer_id)
      FROM purchases GROUP BY 1
"""

MONTH = "DATE_TRUNC('month', date)"
QUERIES = {
    "C1 purchases": (0.03, "SELECT COUNT(*) FROM purchases"),
    "C2 revenue": (0.04, "SELECT SUM(dollar_value) FROM purchases"),
    "C3 revenue by month": (0.05, f"SELECT {MONTH}, SUM(dollar_value) FROM purchases GROUP BY 1"),
    "C4 buyers by month": (0.02, f"SELECT {MONTH}, COUNT(DISTINCT customer_id) FROM purchases GROUP BY 1"),
    "C5 buyers by year": (
        0.02,
        "SELECT EXTRACT(year FROM date), COUNT(DISTINCT customer_id) FROM purchases GROUP BY 1",
    ),
    "C6 mean by bulk": (
        0.05,
        "SELECT number_of_cds >= 3, AVG(dollar_value) FROM purchases "
        "WHERE date >= DATE '1998-01-01' GROUP BY 1",
    ),
}
"""The most median error that each query may have, and its SQL. The last column is the noisy one."""

LEAST_COVERAGE = 0.85
WIDEST_IN_ERROR_LIMITS = 10


@dataclass
class Score:
    exact: dict[tuple[str, ...], float]
    errors: list[float] = field(default_factory=list)
    half_widths: list[float] = field(default_factory=list)
    covered: list[bool] = field(default_factory=list)

    def add(self, result: dict[str, Any]) -> None:
        """A missing group or interval counts against the answer."""
        cells = {
            key_of(row): (row[-1], intervals[-1])
            for row, intervals in zip(result["rows"], result["intervals"], strict=True)
        }
        for key, exact in self.exact.items():
            value, interval = cells.get(key, (0, None))
            self.errors.append(abs(value - exact) / exact)
            self.half_widths.append((interval[1] - interval[0]) / 2 / exact if interval else math.inf)
            self.covered.append(bool(interval) and interval[0] <= exact <= interval[1])


def key_of(row: Any) -> tuple[str, ...]:
    return tuple(str(json_value(value)).removesuffix("T00:00:00") for value in row[:-1])


def plain_purchases(data: Path) -> duckdb.DuckDBPyConnection:
    lines = [line.split() for line in data.read_text().splitlines()[1:] if line.strip()]
    db = duckdb.connect()
    db.execute(
        "CREATE TABLE purchases AS SELECT unnest(?) AS customer_id, "
        "strptime(unnest(?), '%Y%m%d')::DATE AS date, unnest(?)::BIGINT AS number_of_cds, "
        "unnest(?)::DECIMAL(10, 2) AS dollar_value",
        [list(column) for column in zip(*lines, strict=True)],
    )
    return db


def exact_answers(data: Path) -> dict[str, Score]:
    with plain_purchases(data) as db:
        return {
            name: Score({key_of(row): float(row[-1]) for row in db.execute(sql).fetchall()})
            for name, (_, sql) in QUERIES.items()
        }


def seal_and_score(data: Path, repeats: int, scores: dict[str, Score]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Home.create(Path(folder) / "home", POLICY)
        ingest(home, [("purchases", str(data))])
        with Dataset(home, keep_hot=True) as dataset:
            for name, (_, sql) in QUERIES.items():
                for _ in range(repeats):
                    scores[name].add(answer(dataset, None, QueryRequest(sql=sql, fresh=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description="Accuracy on the CDNOW purchases, from sealed chunks.")
    parser.add_argument("data", type=Path, help="CDNOW_master.txt")
    parser.add_argument("--seals", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="answers to each query for each seal")
    arguments = parser.parse_args()
    if not arguments.data.is_file() or min(arguments.seals, arguments.repeats) < 1:
        parser.error("give the path of CDNOW_master.txt, and at least one seal and one repeat")

    scores = exact_answers(arguments.data)
    for _ in range(arguments.seals):
        seal_and_score(arguments.data, arguments.repeats, scores)

    print(f"{'query':<22}{'median error':>13}{'limit':>7}{'coverage':>10}{'half-width':>12}")
    missed = False
    for name, score in scores.items():
        limit = QUERIES[name][0]
        error, half_width = statistics.median(score.errors), statistics.median(score.half_widths)
        coverage = statistics.fmean(score.covered)
        met = error <= limit and coverage >= LEAST_COVERAGE and half_width <= WIDEST_IN_ERROR_LIMITS * limit
        missed |= not met
        figures = f"{error:>13.2%}{limit:>7.0%}{coverage:>10.0%}{half_width:>12.1%}"
        print(f"{name:<22}{figures}{'' if met else '  MISSED'}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
