"""Filters on a timestamp that cut through a day, beside sealed months."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

from policy.errors import Refused
from tests.support.datasets import make_dataset
from tests.support.shop import plain_duckdb

POLICY = """
tables:
  visits:
    unit: pid
    keep_rows: forever
    time: {column: seen, chunk: month, from: 2023-01-01, to: 2023-04-30}
    columns: {seen: timestamp}
rollups:
  total: {sql: "SELECT COUNT(*) FROM visits"}
"""
VISITS = pa.Table.from_pylist(
    [{"pid": n, "seen": datetime(2023, 1, 1) + timedelta(hours=6 * n)} for n in range(480)]
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("visits"), POLICY, visits=VISITS) as dataset:
        dataset.seal(date(2023, 3, 1))
        yield dataset


@pytest.mark.parametrize(
    "where",
    [
        "seen BETWEEN '2023-02-01' AND '2023-03-20'",
        "seen <= '2023-03-01'",
        "seen < '2023-02-01' OR seen > '2023-04-02 09:00'",
        "seen BETWEEN '2023-03-02 10:00' AND '2023-03-09 11:00' OR seen > '2023-04-01'",
    ],
)
def test_a_cut_in_open_time_is_answered(data, where):
    sql = f"SELECT COUNT(*) FROM visits WHERE {where}"
    assert data.rows(sql) == [list(plain_duckdb({"visits": VISITS}).execute(sql).fetchone())]


@pytest.mark.parametrize(
    "where",
    [
        "seen <= '2023-02-28'",
        "seen > '2023-02-28 12:00'",
        "seen BETWEEN '2023-01-05 10:00' AND '2023-01-05 13:00' OR seen > '2023-04-01'",
    ],
)
def test_a_cut_in_sealed_time_is_refused(data, where):
    with pytest.raises(Refused, match="finer than that"):
        data.ask(f"SELECT COUNT(*) FROM visits WHERE {where}")
