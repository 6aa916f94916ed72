"""How often 95% intervals hold the exact answer, over shapes of data that strain the choice of a bound.

    python -m benchmarks.coverage [--trials N] [--only SHAPE] [--moments]

Each trial makes new data of one shape, and asks of its open rows, of cells at rest, and of cells with
`noise: seal`. Each seal and query has epsilon 1. A NULL claims nothing, so it is counted apart.
`--moments` asks for means and deviations of open rows, of shapes that strain a centre.
Under 90% for a shape fails the run.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from gateway.answering.waiting import SLEEP
from tests.support.datasets import make_dataset

POLICY = """
budget: {epsilon: 1000}
tables:
  t:
    unit: pid
    keep_rows: forever
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-06-30}
    columns: {g: {type: integer, values: [0, 1, 2, 3, 4]}}
rollups:
  r: {sql: "SELECT g, COUNT(*), SUM(x) FROM t GROUP BY g"}
"""
QUERIES = {
    "count": "SELECT COUNT(*) FROM t",
    "sum": "SELECT SUM(x) FROM t",
    "mean": "SELECT AVG(x) FROM t",
    "counts by group": "SELECT g, COUNT(*) FROM t GROUP BY 1 ORDER BY 1",
    "sums by group": "SELECT g, SUM(x) FROM t GROUP BY 1 ORDER BY 1",
}
MOMENTS = {
    "mean": "SELECT AVG(x) FROM t",
    "deviation": "SELECT STDDEV(x) FROM t",
    "means by group": "SELECT g, AVG(x) FROM t GROUP BY 1 ORDER BY 1",
}
TARGET = 0.9


def people(rng, count, rows, x, group=None):
    """For each person: their number of rows, the value in each, and their group."""
    groups = rng.integers(0, 5, count) if group is None else group
    return np.array([np.broadcast_to(each, count) for each in (rows, x, groups)], float)


def usual(rng, count, group=None):
    return people(rng, count, 1 + rng.poisson(2, count), rng.uniform(10, 100, count), group)


def pareto(rng, index, count=10_000):
    return people(
        rng, count, np.minimum(1 + rng.pareto(index, count), 10**5), 20 * (1 + rng.pareto(3, count))
    )


def years(rng, odd, value=0, most_rows=1):
    born = np.append(np.full(odd, value), np.rint(rng.normal(1980, 10, 10_000 - odd)))
    return [people(rng, 10_000, rng.integers(1, most_rows + 1, 10_000), born)]


def heavy_users_differ(rng):
    rows = np.minimum(1 + rng.pareto(1.5, 10_000), 10**5).astype(int)
    return [people(rng, 10_000, rows, rng.normal(100 + 10 * np.log(rows)))]


SHAPES = {
    "even": lambda rng: [usual(rng, 5000)],
    "lognormal": lambda rng: [people(rng, 5000, 1 + rng.poisson(2, 5000), rng.lognormal(3, 1.3, 5000))],
    "Pareto 2": lambda rng: [pareto(rng, 2)],
    "Pareto 1.5": lambda rng: [pareto(rng, 1.5)],
    "sparse": lambda rng: [people(rng, 10_000, 2, 0), people(rng, 150, 1, rng.lognormal(9, 0.8, 150))],
    "few heavy people": lambda rng: [people(rng, 60, 2000, rng.uniform(10, 100, 60))],
    "heavy minority": lambda rng: [people(rng, 20_000, 1, 50), people(rng, 200, 500, 50)],
    "two populations": lambda rng: [usual(rng, 4000), people(rng, 1000, 3, rng.uniform(5000, 20_000, 1000))],
    "one skewed group": lambda rng: [
        people(rng, 8000, 4, 50, rng.integers(1, 5, 8000)),
        people(rng, 40, 12, 50, 0),
    ],
    "both signs": lambda rng: [people(rng, 5000, 2, rng.standard_t(3, 5000) * 100 + 10)],
    "few people": lambda rng: [usual(rng, 150)],
}
FOR_MOMENTS = {
    name: SHAPES[name] for name in ("even", "lognormal", "Pareto 2", "Pareto 1.5", "both signs")
} | {
    "years": lambda rng: years(rng, 0),
    "years, 12 of them 0": lambda rng: years(rng, 12),
    "years, 25 of them 0": lambda rng: years(rng, 25),
    "years in 1 to 5 rows, 12 people's 0": lambda rng: years(rng, 12, most_rows=5),
    "years, 60 of them 9999": lambda rng: years(rng, 60, 9999),
    "heavy users differ": heavy_users_differ,
    "a heavy minority differs": lambda rng: [
        usual(rng, 10_000),
        people(rng, 100, 600, rng.normal(20, 5, 100)),
    ],
}
EXTREME = {"three extreme people": lambda rng: [usual(rng, 5000), people(rng, 3, 1, 10**7)]}
"""No private answer can show them. These and the next are listed to show that limit, and have no target."""
EXTREME_FOR_MOMENTS = {
    "years, 3 of them 0": lambda rng: years(rng, 3),
    "years, 12 of them 9999": lambda rng: years(rng, 12, 9999),
}


def rows_of(rng, parts):
    rows, x, group = np.concatenate(parts, axis=1)
    pid = np.repeat(np.arange(len(rows)), rows.astype(int))
    day = np.datetime64("2024-01-01") + rng.integers(0, 182, len(pid))
    return pa.table({"pid": pid, "day": day, "g": group[pid].astype(int), "x": x[pid]})


def outcomes(data, t, queries=QUERIES):
    """For each cell: its query, and None for a NULL, or whether it held, its error and its half-width."""
    for name, sql in queries.items():
        answer = data.ask(sql, epsilon=1, fresh=True)
        for exact, row, ends in zip(
            duckdb.sql(sql).fetchall(), answer["rows"], answer["intervals"], strict=True
        ):
            exact, value = exact[-1], row[-1]
            if value is None:
                yield name, None
            else:
                low, high = ends[-1]
                yield name, (low <= exact <= high, abs(value / exact - 1), (high - low) / 2 / abs(exact))


def measure(shape, trials, moments):
    found = defaultdict(list)
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        table = rows_of(rng, shape(rng))
        with tempfile.TemporaryDirectory() as folder, make_dataset(Path(folder), POLICY, t=table) as data:
            if moments:
                for name, outcome in (each for _ in range(4) for each in outcomes(data, table, MOMENTS)):
                    found[name].append((name, outcome))
                continue
            found["open"] += outcomes(data, table)
            data.seal(date(2024, 7, 1))
            found["sealed"] += outcomes(data, table)
            with make_dataset(
                Path(folder, "noisy"), POLICY.replace('"}', '", noise: seal}'), t=table
            ) as noisy:
                noisy.seal(date(2024, 7, 1))
                found["noisy"] += outcomes(noisy, table)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--only", action="append")
    parser.add_argument("--moments", action="store_true")
    options = parser.parse_args()
    shapes, extreme = (FOR_MOMENTS, EXTREME_FOR_MOMENTS) if options.moments else (SHAPES, EXTREME)
    if unknown := set(options.only or ()) - {*shapes, *extreme}:
        parser.error(f"{unknown.pop()!r} is none of the shapes: {'; '.join([*shapes, *extreme])}")
    SLEEP.set(lambda _: None)
    print("| shape | case | held | in its worst query | NULL | median error | median half-width |")
    print("|---" * 7 + "|")
    missed = False
    for name in options.only or [*shapes, *extreme]:
        for stored, cells in measure((shapes | extreme)[name], options.trials, options.moments).items():
            given = [(query, outcome) for query, outcome in cells if outcome]
            held, errors, widths = np.array([outcome for _, outcome in given]).T
            asked = np.array([query for query, _ in given])
            worst, query = min((held[asked == query].mean(), query) for query in set(asked))
            width = f"{np.median(widths):.1%}" if np.median(widths) < 10**6 else "open"
            print(
                f"| {name} | {stored} | {held.mean():.1%} | {worst:.0%}, {query} | "
                f"{1 - len(given) / len(cells):.0%} | {np.median(errors):.1%} | {width} |",
                flush=True,
            )
            missed |= name in shapes and held.mean() < TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
