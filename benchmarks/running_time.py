"""What one person can do to a query's running time: each query on a dataset without them, and with them.

python -m benchmarks.running_time
"""

import random
import tempfile
import time
from pathlib import Path
from statistics import median

from policy.errors import TooLarge
from tests.support.datasets import SampleDataset, make_dataset

POLICY = """
limits: {LIMITS}
tables:
  events: {unit: pid, keep_rows: forever, columns: {pid: integer, x: integer, note: text}}
  numbers: {public: true, columns: {n: integer}}
"""
SETTINGS = {
    "fan_out lifted": "seconds: 3, fan_out: 1e15",
    "defaults": "seconds: 3",
    "pad_seconds: 1": "seconds: 0.8, pad_seconds: 1",
}
_LONG_TEXT = f"note || n || '{''.join(random.Random(0).choices('ab', k=4000))}'"
_SLOW = "'(a|b)*a(a|b){200}c'"
# Person 1 has one row, and person 2 a thousand.
QUERIES = {
    "nothing costly": "FROM events WHERE pid = 1",
    "1 row, joined to 10,000 public rows": "FROM events, numbers WHERE pid = 1 AND (x + n) % 7 = 1",
    "1 row, joined to 10,000 x 3,000": "FROM events, numbers a, numbers b "
    "WHERE pid = 1 AND b.n < 3000 AND (x + a.n + b.n) % 7 = 1",
    "1 row, a slow pattern 50 times": "FROM events, numbers "
    f"WHERE pid = 1 AND n < 50 AND regexp_matches({_LONG_TEXT}, {_SLOW})",
    "1 row, a costly public subquery": "FROM events WHERE pid = 1 AND x IN "
    "(SELECT (a.n + b.n) % 9999 FROM numbers a, numbers b WHERE b.n < 3000)",
    "1,000 rows, a quadratic subquery": "FROM events e WHERE pid = 2 AND "
    "(SELECT COUNT(*) FROM events f WHERE f.pid = e.pid AND (f.x + e.x) % 7 = 1) > 9",
    "1,000 rows, a self-join": "FROM events e JOIN events f USING (pid) "
    "WHERE pid = 2 AND (f.x + e.x) % 7 = 1",
}


def dataset(folder: Path, limits: str, with_them: bool) -> SampleDataset:
    # Ids on both sides of theirs, so that the files' statistics don't give the answer away early.
    people = [0, *range(3, 2000), *([1, *[2] * 1000] if with_them else [])]
    return make_dataset(
        folder,
        POLICY.replace("LIMITS", limits),
        events=[{"pid": pid, "x": x, "note": "abab"} for x, pid in enumerate(people)],
        numbers=[{"n": n} for n in range(10_000)],
    )


def milliseconds(data: SampleDataset, rest: str, repeats: int) -> str:
    sql, times, failed = f"SELECT COUNT(*) {rest}", [], False
    try:
        data.ask(sql, dry_run=True)
    except TooLarge:
        return "refused"
    for _ in range(repeats):
        began = time.perf_counter()
        try:
            data.ask(sql, epsilon=1, fresh=True)
        except TooLarge:
            failed = True
        times.append(time.perf_counter() - began)
    return f"{1000 * median(times):,.0f}{' (timed out)' * failed}"


def main(folder: Path) -> None:
    cells: dict[str, list[str]] = {name: [] for name in QUERIES}
    for number, limits in enumerate(SETTINGS.values()):
        with (
            dataset(folder / f"{number}-without", limits, with_them=False) as without,
            dataset(folder / f"{number}-with", limits, with_them=True) as with_them,
        ):
            for name, rest in QUERIES.items():
                pair = [
                    milliseconds(data, rest, 1 if "pad" in limits else 3) for data in (without, with_them)
                ]
                cells[name].append("refused" if pair == ["refused"] * 2 else " / ".join(pair))
    print(f"| ms without / with the person | {' | '.join(SETTINGS)} |\n|---|---|---|---|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
