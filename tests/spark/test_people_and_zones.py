"""Rows as people, guests, folded ids and zones, which must come out on Spark as they do on DuckDB."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq

from chunks.ingest.command import ingest
from chunks.spark import commands
from tests.support.datasets import AMPLE_BUDGET
from tests.support.spark import twins

TIME = "time: {column: at, chunk: month, from: 2024-01-01, to: 2024-02-29, zone: Europe/Berlin}"
OPEN = f"keep_rows: forever, {TIME}, columns: {{at: timestamp}}"
POLICY = f"""{AMPLE_BUDGET}
tables:
  orders: {{unit: who, missing_unit: own_person, unit_case: fold, {OPEN}}}
  items: {{unit: {{via: order_id, references: orders.id}}, keep_rows: forever}}
  known: {{unit: who, missing_unit: skip, {OPEN}}}
  answers: {{unit: {{row: true}}, {OPEN}}}
"""
ORDERS = """id,who,at
1,Ann,2024-01-31T22:59:59Z
2,ANN,2024-01-31T23:00:00Z
3,,2024-01-31 23:30:00
4,NULL,2024-02-01
"""


def stored(home, table):
    rows = pq.read_table(home.files(home.contents().tables[table].files))
    return rows.drop_columns(["_batch"] if "_batch" in rows.column_names else []).to_pylist()


def test_both_engines_find_the_same_people_and_months(spark, tmp_path):
    (tmp_path / "orders.csv").write_text(ORDERS)
    (tmp_path / "known.csv").write_text(ORDERS)
    (tmp_path / "items.csv").write_text("order_id\n1\n3\n3\n4\n")
    instants = [datetime.fromisoformat("2024-01-31T23:00Z")] * 3
    pq.write_table(pa.table({"at": instants}), tmp_path / "answers.parquet")
    sources = [(path.stem, str(path)) for path in tmp_path.iterdir()]
    duck, on_spark = twins(tmp_path, POLICY)
    ingest(duck, sources)
    commands.ingest(on_spark, spark, sources)
    for table, people in (("orders", 3), ("items", 3), ("known", 1)):
        rows = sorted(stored(on_spark, table), key=repr)
        assert rows == sorted(stored(duck, table), key=repr)
        assert len({row["_person"] for row in rows}) == people
    assert {row["id"]: row["_chunk"].month for row in stored(on_spark, "orders")} == {
        "1": 1,
        "2": 2,
        "3": 1,
        "4": 2,
    }
    answers = stored(on_spark, "answers")
    assert len({row["_person"] for row in answers}) == 3
    assert {row["at"] for row in answers} == {datetime(2024, 2, 1)}
