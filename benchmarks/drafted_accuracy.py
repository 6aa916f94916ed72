"""Accuracy of `init`, `ingest` and `query` on three public files, with no edit to the drafted policy.

    python benchmarks/drafted_accuracy.py FOLDER [--seals 5] [--repeats 3]

FOLDER holds CDNOW_master.txt, Telco-Customer-Churn.csv and PUMS_dup.csv. Each seal is a fresh dataset, and
every epsilon is the draft's. Exits with 1 if a median error is above 15%, or many groups are missing.
"""

import argparse
import statistics
import sys
import tempfile
from datetime import date
from pathlib import Path

import duckdb

from chunks.drafting import draft_policy
from chunks.ingest.command import ingest
from chunks.reading import Expected, read_file
from chunks.store.home import Home
from gateway.answer import answer
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.json_values import json_value
from gateway.dataset import Dataset

MOST_ERROR = 0.15
FILES = {
    ("CDNOW_master.txt", "customer_id", "date"): [
        "SELECT COUNT(*) FROM t",
        "SELECT SUM(dollar_value) FROM t",
        "SELECT CAST(DATE_TRUNC('month', date) AS DATE), SUM(dollar_value) FROM t GROUP BY 1",
        "SELECT EXTRACT(year FROM date), COUNT(DISTINCT customer_id) FROM t GROUP BY 1",
    ],
    ("Telco-Customer-Churn.csv", "customerID"): [
        "SELECT COUNT(*) FROM t",
        "SELECT Contract, Churn, COUNT(*) FROM t GROUP BY 1, 2",
        "SELECT InternetService, AVG(MonthlyCharges) FROM t GROUP BY 1",
    ],
    ("PUMS_dup.csv", "pid"): [
        "SELECT COUNT(*) FROM t",
        "SELECT sex, married, COUNT(DISTINCT pid) FROM t GROUP BY 1, 2",
        "SELECT AVG(age) FROM t",
        "SELECT AVG(income) FROM t",
    ],
}


def measure(file: Path, columns: list[str], queries: list[str], seals: int, repeats: int) -> bool:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as db:
        scratch = Path(folder)
        draft = draft_policy(
            [f"t={file}"], units=columns[:1], times=columns[1:], scratch=scratch, today=date.today()
        )
        answers: dict[str, list[dict]] = {sql: [] for sql in queries}
        for number in range(seals):
            home = Home.create(scratch / str(number), draft.text)
            ingest(home, [("t", str(file))])
            with Dataset(home) as dataset:
                for sql in queries * repeats:
                    answers[sql].append(answer(dataset, None, QueryRequest(sql=sql, fresh=True)))
        read_file(db, file, "t", Expected(home.policy.tables["t"].columns), scratch=scratch)
        return all([report(file.name, sql, db.execute(sql).fetchall(), answers[sql]) for sql in queries])  # noqa: C419


def report(name: str, sql: str, exact_rows: list[tuple], answers: list[dict]) -> bool:
    exact = {tuple(map(json_value, row[:-1])): float(row[-1]) for row in exact_rows}
    errors, covered = [], []
    for each in answers:
        for row, intervals in zip(each["rows"], each["intervals"], strict=True):
            truth, (low, high) = exact[tuple(row[:-1])], intervals[-1]
            errors.append(abs(row[-1] / truth - 1))
            covered.append((low is None or low <= truth) and (high is None or truth <= high))
    error, shown = statistics.median(errors), len(errors) / (len(exact) * len(answers))
    print(
        f"{name:<25} error {error:6.2%}  covered {statistics.mean(covered):4.0%}  groups {shown:4.0%}  {sql}"
    )
    return error <= MOST_ERROR and shown > 0.8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seals", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    met = [
        measure(options.folder / name, columns, queries, options.seals, options.repeats)
        for (name, *columns), queries in FILES.items()
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
