"""TPC-H, and a join of two sealed tables, against plain DuckDB."""

from datetime import date

import duckdb
import pytest

from benchmarks.side_by_side.workload import TPCH, plain_duckdb
from policy.errors import Refused
from tests.support import made_up
from tests.support.datasets import make_dataset
from tests.support.queries import SHARP, key_of
from tests.support.tpch import LIST_PEOPLE, tpch_files, tpch_queries

SCALE = 0.01
CLAIMS = """
tables:
  beneficiaries: {unit: DESYNPUF_ID, columns: {SP_DIABETES: {type: integer, values: [1, 2]}}}
  claims:
    unit: DESYNPUF_ID
    time: {column: CLM_ADMSN_DT, chunk: quarter, from: 2009-01-01, to: 2009-12-31}
    columns: {CLM_ADMSN_DT: date, CLM_PMT_AMT: "decimal(12,2)", CLM_UTLZTN_DAY_CNT: integer}
rollups:
  stays:
    sql: >
      SELECT SP_DIABETES, COUNT(*), AVG(CLM_PMT_AMT), SUM(CLM_UTLZTN_DAY_CNT), COUNT(DISTINCT DESYNPUF_ID)
      FROM claims JOIN beneficiaries USING (DESYNPUF_ID) GROUP BY ALL
"""


def assert_same(got, exact, keys, rel=1e-4):
    """Apart from empty public groups."""
    answers = {key_of(row, keys): row[keys:] for row in got}
    for row in exact:
        for mine, theirs in zip(answers.pop(key_of(row, keys)), key_of(row[keys:], len(row)), strict=True):
            is_number = isinstance(theirs, int | float)
            assert theirs is None or mine == (
                pytest.approx(theirs, rel=rel, abs=1e-3) if is_number else theirs
            )
    assert all(abs(values[0]) < 1 for values in answers.values())


def test_19_tpch_queries_run_as_written_and_3_are_refused(tmp_path):
    try:
        queries = tpch_queries()
    except OSError as error:
        pytest.skip(f"needs sqlglot's source package for the queries' text: {error}")
    keys = {1: 2, 2: 4, 7: 3, 9: 2, 16: 3} | dict.fromkeys((6, 14, 17, 19), 0)
    data = make_dataset(tmp_path, made_up.TPCH_POLICY, **tpch_files(SCALE))
    plain_tpch = plain_duckdb(tpch_files(SCALE))
    assert len(queries) == 22
    for number, sql in queries.items():
        if number in LIST_PEOPLE:
            with pytest.raises(Refused, match="list single people"):
                data.ask(sql)
            continue
        exact = plain_tpch.execute(sql).fetchall()
        if number == 13:  # groups of one person are withheld
            exact = [row for row in exact if row[1] > 1]
        assert_same(data.rows(sql, epsilon=SHARP), exact, keys.get(number, 1))


def test_the_workload_runs_open_half_sealed_and_sealed(tmp_path):
    files = {table: tpch_files(0.002)[table] for table in ("customer", "orders", "lineitem", "nation")}
    # With ten clerks, each has enough customers to be released.
    orders = f"SELECT * REPLACE (right(o_clerk, 1) AS o_clerk) FROM '{files['orders']}'"
    files["orders"] = tmp_path / "orders.parquet"
    duckdb.sql(orders).write_parquet(str(files["orders"]))
    data, plain_tpch = make_dataset(tmp_path, made_up.TPCH_POLICY, **files), plain_duckdb(files)
    for before in (None, date(1995, 1, 1), date(1999, 1, 1)):
        if before:
            data.seal(before)
        for name, (keys, sql) in TPCH.items():
            exact = plain_tpch.execute(sql).fetchall()
            rows = data.rows(sql, epsilon=SHARP)
            assert_same(rows, exact, keys, rel={"W4": 0.02, "W7": 0.004}.get(name, 1e-4))
    assert not list((data.path / "open" / "orders").glob("*"))


def test_claims_join_beneficiaries_although_neither_has_rows(tmp_path):
    files = made_up.claims(tmp_path, 1000)
    data, db = make_dataset(tmp_path, CLAIMS, **files), duckdb.connect()
    for table, file in files.items():
        db.execute(f"CREATE TABLE {table} AS FROM read_csv(?, sample_size = -1)", [str(file)])
    sql = (
        "SELECT b.SP_DIABETES, COUNT(*), AVG(CLM_PMT_AMT), AVG(CLM_UTLZTN_DAY_CNT), "
        "COUNT(DISTINCT b.DESYNPUF_ID) "
        "FROM beneficiaries b JOIN claims c ON c.DESYNPUF_ID = b.DESYNPUF_ID GROUP BY 1"
    )
    assert not list(data.path.rglob("*.parquet"))
    assert_same(data.rows(sql), db.execute(sql).fetchall(), 1, rel=0.03)
