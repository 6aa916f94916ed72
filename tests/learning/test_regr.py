"""REGR_SLOPE, REGR_INTERCEPT and REGR_R2, on open rows and on rollups."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.support.datasets import make_dataset
from tests.support.models import customers, policy

FITS = "REGR_SLOPE(spend, age), REGR_INTERCEPT(spend, age), REGR_R2(spend, age)"
QUERY = f"SELECT plan, {FITS} FROM customers GROUP BY plan ORDER BY plan"


@pytest.mark.parametrize("keep", ["forever", "0d"])
def test_they_match_plain_sql_and_have_intervals(tmp_path, keep):
    rows = [row | {"age": None} if row["id"] % 7 == 0 else row for row in customers(1500)]
    text = policy(table=f"keep_rows: {keep}") + f"rollups:\n  fits:\n    sql: {QUERY.partition(' ORDER')[0]}"
    wanted = duckdb.from_arrow(pa.Table.from_pylist(rows)).query("customers", QUERY).fetchall()
    with make_dataset(tmp_path, text, customers=rows) as data:
        found = data.rows(QUERY, epsilon=10**7)
        np.testing.assert_allclose([row[1:] for row in found], [row[1:] for row in wanted], rtol=0.02)
        noisy = data.ask(QUERY, epsilon=0.1)
    for row, intervals in zip(noisy["rows"], noisy["intervals"], strict=True):
        assert 0 <= row[3] <= 1
        assert all(low <= value <= high for value, (low, high) in zip(row[1:], intervals[1:], strict=True))
