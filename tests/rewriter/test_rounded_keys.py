"""Long keys that are compared as doubles can be equal without being the same."""

from datetime import date

import pyarrow as pa

from tests.support.datasets import make_dataset
from tests.support.family import FAMILY, totals

ROUNDED = "FROM items i JOIN orders o ON CAST(i.oid AS DOUBLE) = CAST(o.oid AS DOUBLE)"


def test_keys_that_are_equal_only_as_doubles_pair_nobody(tmp_path):
    orders = pa.table({"pid": range(50), "oid": [2**60 + pid for pid in range(50)]})
    with make_dataset(tmp_path, FAMILY, orders=orders, items=pa.table({"oid": [2**60]})) as data:
        assert totals(data, f"SELECT COUNT(*) {ROUNDED}")[1] == [1]


def test_keys_that_are_equal_only_as_doubles_do_not_tie_a_child_to_one_chunk(tmp_path):
    timed = "unit: pid, time: {column: day, chunk: month, from: 2020-01-01, to: 2020-12-31}"
    policy = "protect: person_per_chunk" + FAMILY.replace("unit: pid", timed)
    orders = pa.table({"pid": [1, 1], "oid": [2**60, 2**60 + 1], "day": [date(2020, 1, 1), date(2020, 2, 1)]})
    with make_dataset(tmp_path, policy, orders=orders, items=orders.select(["oid"])) as data:
        assert totals(data, "SELECT COUNT(*) FROM items JOIN orders USING (oid)")[0].stability == 1
        assert totals(data, f"SELECT COUNT(*) {ROUNDED}")[0].stability == 2


def test_keys_that_are_equal_only_through_a_double_keep_their_groups(tmp_path):
    orders = pa.table({"pid": range(100), "oid": range(100), "sku": [2**60 + pid % 2 for pid in range(100)]})
    pub = pa.table({"k": [2**60], "d": [2.0**60]})
    with make_dataset(tmp_path, FAMILY + "  pub: {public: true}\n", orders=orders, pub=pub) as data:
        sql = "SELECT sku, COUNT(*) FROM orders JOIN pub ON sku = d AND d = k GROUP BY 1"
        assert data.rows(sql) == [[2**60, 50], [2**60 + 1, 50]]
