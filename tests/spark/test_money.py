"""Currencies and marks for a missing value are read on Spark as on DuckDB."""

import duckdb
import pytest

from chunks.spark import commands
from chunks.store.home import Home
from policy.errors import BadInput
from tests.support.datasets import AMPLE_BUDGET

POLICY = f"""{AMPLE_BUDGET}
tables:
  sales:
    unit: id
    keep_rows: forever
    null_values: [unknown]
    columns: {{id: text, amount: "decimal(10,2)"}}
"""


def test_one_currency_in_all_batches(spark, tmp_path):
    home, file = Home.create(tmp_path / "home", POLICY), tmp_path / "sales.csv"
    file.write_text('id,amount\na,"$1,234.50"\nb,N/A\nc,unknown\n')
    commands.ingest(home, spark, [("sales", str(file))])
    stored = duckdb.read_parquet([str(path) for path in (tmp_path / "home").rglob("*.parquet")])
    assert stored.order("id").select("amount").fetchall() == [(1234.5,), (None,), (None,)]
    file.write_text("id,amount\nd,EUR 5.00\n")
    with pytest.raises(BadInput, match="amount"):
        commands.ingest(home, spark, [("sales", str(file))], append=True)
