"""The queries and policies that speed and accuracy are stated on. hushql is given no bounds."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import duckdb

from benchmarks import cdnow_accuracy
from chunks.ingest.command import ingest
from chunks.store.home import Home

AFTER_THE_LAST_ORDER = date(1999, 1, 1)

_REVENUE = "SUM(l_extendedprice * (1 - l_discount))"
_WITH_CUSTOMER = "JOIN customer ON o_custkey = c_custkey"
_LINES = f"lineitem JOIN orders ON l_orderkey = o_orderkey {_WITH_CUSTOMER}"

TPCH = {
    "W1": (0, "SELECT COUNT(*) FROM orders"),
    "W2": (1, "SELECT o_orderpriority, COUNT(*), SUM(o_totalprice) FROM orders GROUP BY 1"),
    "W3": (1, f"SELECT c_mktsegment, AVG(o_totalprice) FROM orders {_WITH_CUSTOMER} GROUP BY 1"),
    "W4": (1, "SELECT EXTRACT(year FROM o_orderdate), COUNT(DISTINCT o_custkey) FROM orders GROUP BY 1"),
    "W5": (2, f"SELECT l_returnflag, l_linestatus, {_REVENUE} FROM lineitem GROUP BY 1, 2"),
    "W6": (
        1,
        f"SELECT n_name, {_REVENUE} FROM {_LINES} JOIN nation ON c_nationkey = n_nationkey "
        "WHERE o_orderdate >= DATE '1994-01-01' AND o_orderdate < DATE '1995-01-01' GROUP BY 1",
    ),
    "W7": (1, "SELECT o_orderpriority, MEDIAN(o_totalprice) FROM orders GROUP BY 1"),
    "W8": (1, "SELECT o_clerk, COUNT(*) FROM orders GROUP BY 1"),
}
"""Each with its number of leading key columns."""
CDNOW = {name[:2]: (int("GROUP BY" in sql), sql) for name, (_, sql) in cdnow_accuracy.QUERIES.items()}
DISTINCT_COUNTS = ("W4", "C4", "C5")

ROLLUPS = {
    "by_segment": "SELECT o_orderpriority, c_mktsegment, COUNT(*), AVG(o_totalprice), "
    f"COUNT(DISTINCT o_custkey) FROM orders {_WITH_CUSTOMER} GROUP BY ALL",
    "by_priority": "SELECT o_orderpriority, COUNT(*), SUM(o_totalprice), COUNT(DISTINCT o_custkey), "
    "MEDIAN(o_totalprice) FROM orders GROUP BY ALL",
    "by_clerk": "SELECT o_clerk, COUNT(*) FROM orders GROUP BY ALL",
    "by_status": f"SELECT l_returnflag, l_linestatus, COUNT(*), {_REVENUE} FROM lineitem GROUP BY ALL",
    "by_nation": f"SELECT c_nationkey, {_REVENUE} FROM {_LINES} GROUP BY ALL",
}


def tpch_policy(keep_rows: str = "forever", protect: str = "person") -> str:
    return f"""
budget: {{epsilon: 1000000, delta: 0.5}}
protect: {protect}
tables:
  customer:
    unit: c_custkey
    keep_rows: forever
    columns:
      c_mktsegment: {{type: text, values: [AUTOMOBILE, BUILDING, FURNITURE, HOUSEHOLD, MACHINERY]}}
  orders:
    unit: o_custkey
    time: {{column: o_orderdate, chunk: month, from: 1992-01-01, to: 1998-08-31}}
    keep_rows: {keep_rows}
    columns:
      o_orderpriority: {{type: text, values: [1-URGENT, 2-HIGH, 3-MEDIUM, 4-NOT SPECIFIED, 5-LOW]}}
  lineitem:
    unit: {{via: l_orderkey, references: orders.o_orderkey}}
    keep_rows: {keep_rows}
    columns:
      l_returnflag: {{type: text, values: [A, N, R]}}
      l_linestatus: {{type: text, values: [F, O]}}
  nation: {{public: true}}
  region: {{public: true}}
  part: {{public: true}}
  partsupp: {{public: true}}
  supplier: {{public: true}}
rollups:
""" + "".join(f"  {name}:\n    sql: {sql}\n" for name, sql in ROLLUPS.items())


def cdnow_policy(keep_rows: str) -> str:
    return cdnow_accuracy.POLICY.replace("    columns:", f"    keep_rows: {keep_rows}\n    columns:")


@contextmanager
def ingested(policy: str, files: Mapping[str, Path]) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as folder:
        home = Home.create(Path(folder) / "home", policy)
        ingest(home, [(table, str(file)) for table, file in files.items()])
        yield home


def plain_duckdb(files: Mapping[str, Path]) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false")
    for table, file in files.items():
        db.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [str(file)])
    return db
