import pytest

from chunks.ingest.command import ingest
from policy.errors import BadInput
from tests.support.datasets import make_dataset

POLICY = """
tables: {o: {unit: pid, columns: {item: integer}}, p: {public: true}}
rollups: {r: {sql: "SELECT size, COUNT(*) FROM o JOIN p USING (item) GROUP BY 1"}}
"""


def test_a_replaced_public_table_never_locks_sealed_cells_away(tmp_path):
    def replace(text):
        (file := tmp_path / "new.csv").write_text(text)
        ingest(data.home, [("p", str(file))], replace=True)

    orders = [{"pid": n, "item": 1} for n in range(50)]
    with make_dataset(tmp_path, POLICY, o=orders, p=[{"item": 1, "size": 3}]) as data:
        with pytest.raises(BadInput, match="rollup r has sealed"):
            replace("item,size\n1,3\n2,2.5\n")
        replace("Item,Size\n1,3\n")
        assert data.rows("SELECT size, COUNT(*) FROM o JOIN p USING (item) GROUP BY 1") == [[3, 50]]
