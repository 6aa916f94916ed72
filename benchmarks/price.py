"""Tests the price against the clock: the processor time that a worst-case person adds, over their price.

    python -m benchmarks.price [PLANS]

Each plan is a shape of query around a generated expression. It runs with and without a number of people who
have 100 rows each of slow values, and the difference is divided by that number. A ratio above 1 is a price
that is too low, and fails the run if it comes up again. Then one person is singled out whose rows lie far
apart, each in a batch of other people's.
"""

import random
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from statistics import median

import pyarrow as pa

from gateway.answering.time_price import checked_price
from gateway.answering.waiting import SLEEP
from policy.errors import Refused, TooLarge
from rewriter.planner import plan_query
from tests.support.datasets import SampleDataset, make_dataset

POLICY = """
tables:
  e:
    unit: pid
    keep_rows: KEPT
    time: {column: day, chunk: month, from: 2020-01-01, to: 2020-12-31}
    columns: {kind: {type: text, values: [a, b, c]}}
  u: {unit: pid, keep_rows: forever}
  pub: {public: true}
rollups:
  cells:
    sql: "SELECT kind, x, s, COUNT(*), SUM(f), MEDIAN(f) FROM e GROUP BY ALL"
    bounds: {COUNT(*): 100}
    noise: query  # Cells at rest are there whatever the rows, and have no price.
"""
CROWDS = (0, 4, 40, 1000)
SECONDS = 0.4
"""A plan runs on the largest crowd whose price is within this."""

FIRST = {
    "number": ("a.x", "a.big", "a.f", "a.d", "a.w"),
    "text": ("a.s", "a.ab", "a.accents"),
    "time": ("a.day",),
}
STEPS = {
    ("number", "number"): (
        *("{} + 1", "{} * a.x", "{} / 3", "{} % 7", "{} % (a.x + 1)", "ROUND({}, 1)", "FLOOR({})", "SIN({})"),
        *("LN({})", "POWER({}, 0.3)", "CAST({} AS INTEGER)", "CAST({} AS DECIMAL(10, 2))", "GREATEST({}, 3)"),
        *("CASE WHEN a.x % 2 = 0 THEN {} ELSE 1 END", "CAST({} AS DOUBLE)", "ABS({})"),
        "WIDTH_BUCKET({}, 0, a.f, 10)",
    ),
    ("number", "text"): ("CAST({} AS VARCHAR)",),
    ("text", "text"): (
        *("UPPER({})", "REVERSE({})", "TRIM({}, 'aé')", "{} || a.s", "REPLACE({}, 'a', 'aaaaaaaa')"),
        *("SUBSTRING({}, 2, 900)", "SPLIT_PART({}, 'a', 90)", f"'{'a' * 2000}' || {{}}"),
        "REGEXP_EXTRACT({}, '(a*)(b*)(a|b)*', 3)",
        *("REGEXP_REPLACE({}, '^a+', '')", r"REGEXP_REPLACE({}, '(.)', '\1\1', 'g')"),
        "REGEXP_REPLACE({}, '.*c|.', '-', 'g')",
    ),
    ("text", "number"): (
        *("LENGTH({})", f"STRPOS({{}}, '{'a' * 90}b')", "CAST({} AS DECIMAL(30, 2))", "CAST({} AS DOUBLE)"),
        *("CAST({} LIKE '%aab%ac%' AS INT)", "CAST({} ILIKE '%ab%c%' AS INT)", "CAST({} < a.s AS INT)"),
        *("CAST(REGEXP_MATCHES({}, 'a.{{30}}c') AS INT)", "STRLEN({})"),
    ),
    ("text", "time"): ("CAST({} AS DATE)", "STRPTIME({}, '%Y-%m-%d')"),
    ("time", "time"): ("DATE_TRUNC('week', {})", "{} + INTERVAL 1 MONTH", "LAST_DAY({})"),
    ("time", "text"): ("STRFTIME({}, '%V %B %Y')",),
    ("time", "number"): ("YEAR({})", "DATE_DIFF('month', {}, a.day)"),
}  # fmt: skip
_OWN = "FROM e b WHERE b.pid = a.pid"
SHAPES = {
    "count": "SELECT COUNT(*) FROM e a WHERE {} IS DISTINCT FROM -1",
    "sum": "SELECT SUM({}) FROM e a",
    "public keys": "SELECT kind, COUNT(*), AVG({}) FROM e a GROUP BY 1",
    "private keys": "SELECT s, SUM({}) FROM e a GROUP BY 1",
    "count by private keys": "SELECT ab, COUNT({}) FROM e a GROUP BY 1",
    "correlation": "SELECT CORR({}, f) FROM e a",
    "median": "SELECT kind, MEDIAN({}) FROM e a GROUP BY 1",
    "distinct": "SELECT COUNT(DISTINCT s), COUNT(DISTINCT {}) FROM e a",
    "join": "SELECT COUNT({}) FROM e a JOIN u USING (pid) WHERE u.age > 0",
    "public join": "SELECT SUM({} + n) FROM e a JOIN pub ON a.x % 2 = parity",
    "public subquery": "SELECT SUM((SELECT MAX(n + {}) FROM pub WHERE n < 20)) FROM e a",
    "self-join": "SELECT SUM({} + b.x) FROM e a JOIN e b USING (pid)",
    "outer self-join": "SELECT COUNT(b.s) FROM e a FULL JOIN e b "
    "ON a.pid = b.pid AND b.x IS DISTINCT FROM {}",
    "five-way self-join": "SELECT COUNT({}) FROM e a"
    + "".join(f" JOIN e e{n} USING (pid)" for n in range(4)),
    "exists": f"SELECT COUNT(*) FROM e a WHERE EXISTS (SELECT 1 {_OWN} AND b.s <> a.s AND b.x <> {{}})",
    "subquery": f"SELECT SUM((SELECT AVG(b.f + {{}}) {_OWN})) FROM e a",
    "latest": f"SELECT SUM((SELECT b.x {_OWN} AND b.x IS DISTINCT FROM {{}} ORDER BY b.f LIMIT 1)) FROM e a",
    "rank": "SELECT SUM(r) FROM (SELECT ROW_NUMBER() OVER (PARTITION BY pid ORDER BY s, {}) r FROM e a)",
    "frame": "SELECT SUM(r) FROM (SELECT MEDIAN({}) OVER (PARTITION BY pid ORDER BY f "
    "ROWS BETWEEN 40 PRECEDING AND 40 FOLLOWING) r FROM e a)",
    "small windows": "SELECT SUM(r) FROM (SELECT COUNT(DISTINCT {}) OVER (PARTITION BY pid, x) r FROM e a)",
    "inner groups": "SELECT SUM(v) FROM (SELECT STDDEV({}) + ARG_MAX(x, s) v FROM e a GROUP BY pid, x)",
    "union": "SELECT SUM(v) FROM (SELECT {} v FROM e a UNION ALL SELECT f FROM e)",
}
ON_CELLS = (
    "SELECT COUNT(*) FROM e",
    "SELECT kind, COUNT(*), AVG(f) FROM e GROUP BY 1",
    "SELECT s, COUNT(*) FROM e GROUP BY 1",
    "SELECT kind, MEDIAN(f) FROM e GROUP BY 1",
    "SELECT COUNT(*) FROM e WHERE UPPER(s || s) NOT LIKE '%AAB%'",
    "SELECT COUNT(*) FROM e, pub WHERE (x + n) % 7 <> 1",
)
_MANY = " + ".join(f"ABS(SIGN(ABS(c + {n}) - 1) + {n})" for n in range(40))
SCATTERED = tuple(
    f"SELECT SUM({_MANY}) FROM ({rows})"
    for rows in (
        "SELECT CASE WHEN pid = 0 THEN 1 ELSE 0 END c FROM u",
        "SELECT CASE WHEN pid = 0 THEN 1 END c FROM u",
        "SELECT n c FROM u LEFT JOIN pub ON n = pid",
    )
)


def expression(rng: random.Random) -> str:
    """Of a number, up to four functions deep, and more where it takes those to come back to a number."""
    kind = rng.choice(["number", *FIRST])
    sql, steps = rng.choice(FIRST[kind]), rng.randrange(5)
    while steps > 0 or kind != "number":
        after, step = rng.choice([(b, step) for (a, b), own in STEPS.items() if a == kind for step in own])
        sql, kind, steps = f"({step.format(sql)})", after, steps - 1
    return sql


def dataset(folder: Path, heavy: int, kept: str) -> SampleDataset:
    rng = random.Random(0)
    people = [*range(-200, 0), *(person for person in range(heavy) for _ in range(100))]
    rows = range(len(people))
    events = {
        "pid": people,
        "day": [date(2020, 1, 1) + timedelta(rng.randrange(366)) for _ in rows],
        "kind": [rng.choice("abc") for _ in rows],
        "x": [row % 100 for row in rows],
        "big": [rng.getrandbits(62) for _ in rows],
        "f": [rng.random() * 10 ** rng.choice([0, 300]) for _ in rows],
        "d": pa.array([Decimal(rng.getrandbits(45)) / 100 for _ in rows], pa.decimal128(18, 2)),
        "w": pa.array([Decimal(rng.getrandbits(90)) / 10**4 for _ in rows], pa.decimal128(34, 4)),
        "s": [f"{row:a>100}" for row in rows],
        "ab": ["".join(rng.choices("ab", k=100)) for _ in rows],
        "accents": [f"{row:é>50}" for row in rows],
    }
    users = pa.table({"pid": range(-200, heavy), "age": [40] * (200 + heavy)})
    public = pa.table({"n": range(60), "parity": [0, 1] * 30})
    with make_dataset(folder, POLICY.replace("KEPT", kept), e=pa.table(events), u=users, pub=public) as data:
        return SampleDataset.open(data.path, keep_hot=True)


def scattered(folder: Path, person: int) -> SampleDataset:
    people = [1000 + row if row % 2048 else person for row in range(100 * 2048)]
    policy = "tables: {u: {unit: pid, keep_rows: forever}, pub: {public: true}}"
    with make_dataset(folder, policy, u=pa.table({"pid": people}), pub=pa.table({"n": [0]})) as data:
        return SampleDataset.open(data.path, keep_hot=True)


def price(data: SampleDataset, sql: str) -> float:
    data.ask(sql, epsilon=1000, dry_run=True)
    with data.home.reading() as snapshot:
        prepared = data.preparations.of(plan_query(sql, (), snapshot.facts), snapshot, 60)
    return checked_price((release.price for release in prepared), snapshot.facts.policy.limits).price


def added(pair: tuple[SampleDataset, SampleDataset], sql: str, repeats: int) -> float:
    def seconds(data: SampleDataset) -> float:
        began = time.process_time()
        data.ask(sql, epsilon=10, fresh=True)
        return time.process_time() - began

    without, with_them = map(min, zip(*(map(seconds, pair) for _ in range(repeats)), strict=True))
    return with_them - without


def ratio(crowds: dict[int, SampleDataset], sql: str) -> float:
    priced = price(crowds[0], sql)
    size = max(size for size in CROWDS[1:] if size * priced <= SECONDS or size == CROWDS[1])
    for repeats in (3, 9):
        if (found := added((crowds[0], crowds[size]), sql, repeats) / size / priced) <= 1:
            return found
    print(f"too low by {found:.2f} at {priced * 1e6:,.0f} µs: {sql[:300]}", flush=True)
    return found


def main(folder: Path, plans: int) -> int:
    SLEEP.set(lambda _: None)
    rng, ratios, refused = random.Random(1), {name: [] for name in (*SHAPES, "sealed cells")}, 0
    with ExitStack() as stack:
        rows, cells = (
            {size: stack.enter_context(dataset(folder / f"{kept}{size}", size, kept)) for size in CROWDS}
            for kept in ("forever", "0d")
        )
        ratios["sealed cells"] = [ratio(cells, sql) for sql in ON_CELLS]
        absent, present = (stack.enter_context(scattered(folder / f"apart{n}", n)) for n in (1, 0))
        ratios["scattered rows"] = [
            added((absent, present), sql, 15) / price(absent, sql) for sql in SCATTERED
        ]
        for number in range(plans):
            name = list(SHAPES)[number % len(SHAPES)]
            try:
                sql = SHAPES[name].format(expression(rng) if number >= len(SHAPES) else "a.x")
                ratios[name].append(ratio(rows, sql))
            except (Refused, TooLarge):
                refused += 1
    print("| shape | plans | median | highest |\n|---|---|---|---|")
    everything = [found for own in ratios.values() for found in own]
    for name, own in (ratios | {"all": everything}).items():
        if own:
            print(f"| {name} | {len(own)} | {median(own):.2f} | {max(own):.2f} |")
    print(f"{refused} more were refused.")
    return int(max(everything) > 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 330))
