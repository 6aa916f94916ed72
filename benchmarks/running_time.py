"""What one person does to a query's running time, beside the price and the delay that are to hide it.

    python -m benchmarks.running_time

Each query singles out a person who is there, and one who is not. The gap is the median difference in
processor time. `tells` is that gap over the standard deviation of the delay at epsilon 1. The noise of an
answer at epsilon 1 gives 0.71 by the same measure, and the run fails if a query that was answered tells more.
"""

import random
import sys
import tempfile
import time
from datetime import date
from pathlib import Path
from statistics import mean, median, stdev

import pyarrow as pa

from gateway.answering.waiting import SLEEP, duration
from policy.errors import TooLarge
from tests.support.datasets import SampleDataset, make_dataset

POLICY = """
tables:
  o:
    unit: pid
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-01-31}
    keep_rows: forever
"""
ROUNDS, SECONDS = 300, 8
"""For each query, whichever ends first."""
_HUNDRED = ", ".join(f"({n})" for n in range(100))
_LONG, _SOUGHT = f"'{'a' * 4000}'", f"'{'a' * 2000}`b'"
# The person has 100 rows, and only the last one's amount is above 500.
QUERIES = {
    "counts one row, past everybody else's largest value": "WHERE pid = {} AND amount > 500",
    "counts 100 rows": "WHERE pid = {}",
    "groups them by a private key": "WHERE pid = {} GROUP BY amount",
    "joins them to themselves": "JOIN o p USING (pid) WHERE pid = {}",
    "joins them to themselves, 7 ways": "".join(f"JOIN o o{n} USING (pid) " for n in range(6))
    + "WHERE pid = {}",
    "joins everybody's slow rows to them": "JOIN (SELECT DISTINCT pid FROM o WHERE pid = {}) USING (pid) "
    "WHERE CAST(note AS DATE) IS NULL",
    "searches 4,000 letters for each": f"WHERE pid = {{}} AND STRPOS({_LONG} || amount, {_SOUGHT}) > 0",
    "searches one text for all but them": f"WHERE STRPOS(IF(pid = {{}}, 'b', {_LONG}), {_SOUGHT}) > 0",
    "searches 10,000 times for each": f", (VALUES {_HUNDRED}) u(u), (VALUES {_HUNDRED}) v(v) "
    f"WHERE pid = {{}} AND STRPOS({_LONG} || pid || u || v, {_SOUGHT}) > 0",
}


def measured(data: SampleDataset, rest: str) -> tuple[float, list[float]]:
    """The gap, and the delays."""
    gaps, waits, began = [], [], time.monotonic()
    SLEEP.set(waits.append)
    while len(gaps) < ROUNDS and (len(gaps) < 15 or time.monotonic() < began + SECONDS):
        took = {}
        for person in random.sample([7000, 7001], 2):
            took[person] = -time.process_time()
            data.ask(f"SELECT COUNT(*) FROM o {rest.format(person)}", epsilon=1, fresh=True)
            took[person] += time.process_time()
        gaps.append(took[7000] - took[7001])
    return abs(median(gaps)), waits


def main(folder: Path) -> int:
    rows = {
        "pid": [n % 2000 for n in range(4000)] + [7000] * 100,
        "amount": [n % 200 for n in range(4099)] + [999],
        "day": [date(2024, 1, 1)] * 4100,
        "note": [f"n{n}" for n in range(4100)],
    }
    make_dataset(folder, POLICY, o=pa.table(rows)).close()
    most = 0.0
    print("| the query | gap | mean delay | tells |\n|---|---|---|---|")
    with SampleDataset.open(folder / "home", keep_hot=True) as data:
        for name, rest in QUERIES.items():
            try:
                gap, waits = measured(data, rest)
            except TooLarge:
                print(f"| {name} | | refused | |")
                continue
            most = max(most, tells := gap / stdev(waits))
            print(f"| {name} | {duration(gap)} | {duration(mean(waits))} | {tells:.2f} |", flush=True)
    return int(most > 0.71)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
