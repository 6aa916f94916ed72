"""Median relative error and interval coverage of a `noise: seal` rollup of the CDNOW purchases.

Usage: python benchmarks/noisy_accuracy.py CDNOW_master.txt [SEALS]
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from chunks.ingest.command import ingest
from chunks.store.home import Home
from gateway.answer import answer
from gateway.answering.quotes.request import QueryRequest
from gateway.dataset import Dataset
from policy.errors import Refused

POLICY = """
budget: {{epsilon: 100000000}}
seal: {{epsilon: {epsilon}}}
tables:
  purchases:
    unit: customer_id
    time: {{column: date, chunk: month, from: 1997-01-01, to: 1998-06-30}}
    keep_rows: {keep}
    columns: {{number_of_cds: integer, dollar_value: "decimal(10,2)"}}
rollups:
  sales:
    noise: seal
    sql: SELECT number_of_cds >= 3, COUNT(*), SUM(dollar_value), SUM(number_of_cds),
      COUNT(DISTINCT customer_id) FROM purchases GROUP BY 1
"""
QUERIES = {
    "count": "SELECT COUNT(*) FROM purchases",
    "revenue": "SELECT SUM(dollar_value) FROM purchases",
    "revenue by month": "SELECT DATE_TRUNC('month', date), SUM(dollar_value) FROM purchases GROUP BY 1",
    "mean": "SELECT number_of_cds >= 3, AVG(dollar_value) FROM purchases WHERE year(date) = 1998 GROUP BY 1",
    "buyers by month": "SELECT strftime(date, '%Y%m'), COUNT(DISTINCT customer_id) FROM purchases GROUP BY 1",
    "buyers by year": "SELECT year(date), COUNT(DISTINCT customer_id) FROM purchases GROUP BY 1",
}


def answers(source: str, epsilon: int, keep: str) -> Iterator[tuple[str, list[tuple[float, list[float]]]]]:
    """For each query that is not refused, its last column's values and intervals."""
    with tempfile.TemporaryDirectory() as folder:
        home = Home.create(Path(folder, "home"), POLICY.format(epsilon=epsilon, keep=keep))
        ingest(home, [("purchases", source)])
        with Dataset(home) as dataset:
            for name, sql in QUERIES.items():
                try:
                    found = answer(dataset, None, QueryRequest(sql=sql, epsilon=1_000_000, delta=0))
                except Refused:
                    continue
                pairs = zip(found["rows"], found["intervals"], strict=True)
                yield name, [(row[-1], ends[-1]) for row, ends in pairs]


def main(source: str, seals: str = "10") -> None:
    truth = dict(answers(source, 1, "forever"))  # Open rows at a huge epsilon give the exact answers.
    for epsilon in (1, 10, 100, 300):
        results = defaultdict(list)
        for _ in range(int(seals)):
            for name, found in answers(source, epsilon, "0d"):
                for (value, (low, high)), (exact, _) in zip(found, truth[name], strict=True):
                    results[name].append((abs(value / exact - 1), low <= exact <= high))
        for name in QUERIES:
            errors, covered = zip(*results[name], strict=True) if results[name] else ((), ())
            summary = (
                f"{statistics.median(errors):.1%}, covered {sum(covered)} of {len(covered)}" if errors else ""
            )
            print(f"seal epsilon {epsilon}, {name}: {summary or 'refused'}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
