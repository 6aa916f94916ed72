"""What one subject contributes, and whether a query succeeds, must not depend on anybody else's rows."""

import random
from datetime import date

import pyarrow as pa
import pytest

from rewriter.planner import plan_query
from tests.support.datasets import make_dataset
from tests.support.queries import SHARP

PER_CHUNK = """
protect: person_per_chunk
tables:
  orders: {unit: pid, keep_rows: forever, time: {column: day, chunk: month, from: 2023-01-01, to: 2023-12-31}}
  items: {unit: {via: oid, references: orders.oid}, keep_rows: forever}
"""


def subjects_changed(data, sql, neighbour):
    totals = []
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        for text in (sql, neighbour):
            *_, release = plan_query(text, (), snapshot.facts).releases
            rows = session._fetch(f"SELECT _owner, SUM(m0::INT) FROM ({release.rows_sql}) GROUP BY 1")
            totals.append(dict(zip(*rows.to_pydict().values(), strict=True)))
    one, other = totals
    return sum(one.get(subject) != other.get(subject) for subject in {*one, *other})


def test_two_windows_agree_on_the_order_of_equal_rows(tmp_path):
    rng = random.Random(1)
    rows = pa.Table.from_pylist([{"pid": n // 12, "q": rng.randrange(3)} for n in range(36_000)])
    sql = (
        "SELECT SUM(up * down) FROM (SELECT ROW_NUMBER() OVER (PARTITION BY pid ORDER BY q) up, "
        "ROW_NUMBER() OVER (PARTITION BY pid ORDER BY q DESC) down FROM t WHERE pid <> {})"
    )
    with make_dataset(tmp_path, "tables: {t: {unit: pid, keep_rows: forever}}", t=rows) as data:
        assert subjects_changed(data, sql.format(-1), sql.format(7)) == 1


def test_a_joins_cap_does_not_tie_a_persons_chunks_together(tmp_path):
    orders = pa.Table.from_pylist(
        [{"pid": 1, "oid": n, "day": date(2023, 1 + n // 20, 1)} for n in range(240)]
    )
    sql = (
        "WITH i AS (FROM items WHERE oid >= {}) "
        "SELECT COUNT(*) FROM i a JOIN i b USING (oid) JOIN i c USING (oid) JOIN i d USING (oid)"
    )
    with make_dataset(tmp_path, PER_CHUNK, orders=orders, items=orders.select(["oid"])) as data:
        assert subjects_changed(data, sql.format(0), sql.format(20)) == 1


@pytest.mark.parametrize("operation", ["EXCEPT", "INTERSECT", "EXCEPT ALL", "INTERSECT ALL"])
def test_one_persons_rows_on_the_other_side_of_a_set_operation_reach_nobody_else(open_shop, operation):
    sql = (
        f"SELECT COUNT(*) FROM (SELECT channel, pid FROM orders {operation} "
        "SELECT channel, pid FROM orders WHERE qty > 2 AND pid <> {})"
    )
    assert subjects_changed(open_shop, sql.format(-1), sql.format(7)) == 1


def test_a_quoted_divisor_cannot_overflow_on_one_persons_row(open_shop):
    lowest = "CAST(CASE WHEN pid = 7 THEN '-9223372036854775808' ELSE '0' END AS BIGINT)"
    assert open_shop.rows(f"SELECT COUNT(*) FROM people WHERE {lowest} // '-1' > 0", epsilon=SHARP) == [[1]]


@pytest.mark.parametrize("number", ["pid * 0e0", "CAST(pid AS DOUBLE) * 1e308 * 1e308 * 0"])
@pytest.mark.parametrize("shown", ["CAST(x AS VARCHAR) || name", "CONCAT(x, name)"])
def test_one_persons_spelling_of_a_double_does_not_reach_others(open_shop, number, shown):
    sql = (
        f"SELECT COUNT(*) FROM (SELECT pid, -1 * {number} AS x FROM people WHERE pid = {{}} "
        f"UNION ALL SELECT pid, {number} FROM people) WHERE EXISTS (FROM products WHERE {shown} LIKE '-%')"
    )
    assert all(subjects_changed(open_shop, sql.format(pid), sql.format(700)) <= 1 for pid in (1, 7, 59))
