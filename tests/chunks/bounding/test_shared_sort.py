"""Rollups that share one sort of their rows keep what plain SQL finds."""

import math
import random
from decimal import Decimal

import duckdb
import pyarrow as pa

from chunks.bounding import rollup_clip
from rewriter.rollups import plan_rollups
from tests.support.datasets import make_dataset

QUERIES = {
    "plain": "SELECT COUNT(*), SUM(price), COUNT(price) FROM visits",
    "by_ratio": "SELECT ratio, COUNT(*), SUM(units), COUNT(DISTINCT pid) FROM visits GROUP BY ALL",
    "by_two": "SELECT shop, units % 3, SUM(price * units), COUNT(DISTINCT ratio) FROM visits GROUP BY ALL",
    "filtered": "SELECT shop, COUNT(*), SUM(price) FROM visits WHERE units > 4 GROUP BY ALL",
}
POLICY = "tables:\n  visits: {unit: pid, keep_rows: 0d}\nrollups:\n" + "".join(
    f'  {name}: {{sql: "{sql}", noise: query}}\n' for name, sql in QUERIES.items()
)


def test_rollups_of_one_join_share_their_rows_and_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(rollup_clip, "SLICE_ROWS", 400)
    rng = random.Random(2)
    choices = {
        "pid": range(150),
        "shop": [None, "", "a", "é"],
        "ratio": [None, 0.0, -0.0, 1.5, -2.0],
        "units": [None, *range(9)],
        "price": [None, Decimal("0.10"), Decimal("-12.34"), Decimal("99.99")],
    }
    visits = pa.table({name: rng.choices(values, k=1500) for name, values in choices.items()})
    with make_dataset(tmp_path, POLICY, visits=visits) as data, duckdb.connect() as db:
        with data.home.reading() as snapshot:
            assert len({plan.rows_sql for plan in plan_rollups(QUERIES, snapshot.facts)}) == 2
        db.register("visits", visits)
        for sql in (f"{sql} ORDER BY ALL" for sql in QUERIES.values()):
            for ours, exact in zip(data.rows(sql), db.execute(sql).fetchall(), strict=True):
                for a, b in zip(ours, exact, strict=True):
                    assert a == b or math.isclose(float(a or 0), float(b or 0), rel_tol=0.03, abs_tol=1.1), (
                        sql
                    )


def test_a_bound_that_fits_badly_in_many_rollups_makes_few_warnings(tmp_path):
    rollup = "{sql: 'SELECT COUNT(*) FROM visits', bounds: {'COUNT(*)': 1}}"
    policy = "tables:\n  visits: {unit: pid, keep_rows: 0d}\nrollups:\n"
    with make_dataset(tmp_path, policy + "".join(f"  r{n}: {rollup}\n" for n in range(6))) as data:
        warnings = data.ingest(visits=[{"pid": n % 3} for n in range(90)]).warnings
    assert len(warnings) == 3 and "4 more rollups" in warnings[-1]
