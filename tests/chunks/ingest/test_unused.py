"""Columns that nothing will read are checked, and not loaded."""

from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.ingest import staging
from chunks.ingest.command import ingest
from chunks.ingest.unused import unused_by
from policy.errors import BadInput
from policy.load import parse_policy
from tests.support.datasets import AMPLE_BUDGET, make_dataset

SQL = "SELECT COUNT(*), SUM(paid) FROM t"
ROWS = pa.table({"id": [1, 2], "paid": [3, 4], "born": [date(2000, 1, 1)] * 2})


def policy(sql=SQL, more=""):
    rollups = f"rollups: {{r: {{sql: '{sql}', noise: query}}}}"
    return (
        f"{AMPLE_BUDGET}\ntables: {{t: {{unit: id, keep_rows: 0d}}, u: {{public: true}}}}\n{rollups}\n{more}"
    )


@pytest.mark.parametrize(
    ("sql", "more"),
    [
        ('SELECT SUM("Net_Paid") FROM t', ""),
        ("SELECT COUNT(*) FROM t JOIN u USING (net_paid)", ""),
        ("SELECT COUNT(*) FROM t NATURAL JOIN u", ""),
        ("SELECT SUM(b) FROM t AS t(a, b)", ""),
        ("SELECT COUNT(*) FROM (SELECT * FROM t GROUP BY ALL)", ""),
        (SQL, "models: {m: {table: t, target: y, features: [x], where: net_paid > 0}}"),
        (SQL, "models: {m: {table: t, target: y, features: [net_paid]}}"),
        (SQL, "sketches: {s: {table: t, column: net_paid, epsilon: 1, buckets: 1024, hash: xxh64}}"),
    ],
)
def test_a_column_is_read_however_the_policy_reaches_it(sql, more):
    assert unused_by(parse_policy(policy()))("net_paid")
    assert not unused_by(parse_policy(policy(sql=sql, more=more)))("net_paid")


def test_an_unused_column_is_checked_all_the_same(tmp_path):
    assert unused_by(parse_policy(policy()))("born")
    with pytest.raises(BadInput, match="born"):
        make_dataset(tmp_path, policy(), t=ROWS.set_column(2, "born", pa.array([2**30, 0], pa.date32())))


def test_an_unused_column_stays_in_the_schema_whichever_files_have_its_type(tmp_path):
    files = [tmp_path / "a.parquet", tmp_path / "b.csv", tmp_path / "c.parquet"]
    pq.write_table(ROWS, files[0])
    files[1].write_text(f"id,paid,born\n3,5,{date.today()}\n")
    pq.write_table(ROWS.slice(1), files[2])
    with make_dataset(tmp_path, policy()) as data:
        ingest(data.home, [("t", str(file)) for file in files])
        assert list(data.home.contents().tables["t"].facts.columns) == ROWS.column_names
        assert [round(each) for each in data.rows(SQL)[0]] == [4, 16]


def test_a_seal_stops_rather_than_keep_a_column_that_was_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "unused_by", lambda _: "paid".__eq__)
    with pytest.raises(duckdb.Error, match="paid was not loaded"):
        make_dataset(tmp_path, policy(), t=ROWS)
