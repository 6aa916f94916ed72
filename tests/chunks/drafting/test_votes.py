import pytest

from chunks.drafting.votes import take_votes
from chunks.store.duck import connect


def test_a_million_people_fit_in_little_memory_and_a_sparse_column_keeps_its_voters(tmp_path, monkeypatch):
    monkeypatch.delenv("HUSHQL_MEMORY", raising=False)
    with connect(tmp_path, 10**8) as db:
        db.execute(
            "CREATE TABLE t AS SELECT i, i % 7 AS x, if(i < 30, 'a', '') AS rare FROM range(1000000) r(i)"
        )
        votes = take_votes(db, "t", ["x", "rare"], "i")
    assert [sum(each.cells.values()) for each in votes.values()] == pytest.approx([1000, 30])
