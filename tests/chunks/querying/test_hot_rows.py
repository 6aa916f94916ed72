"""A server's tables in memory outlast a batch that only adds rows, and nothing else."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from chunks.bounding.grouping import match_domain
from chunks.querying import engine, hot_rows
from chunks.sealing.command import seal
from chunks.upkeep.erase import erase
from tests.support.datasets import SampleDataset, make_dataset

POLICY = """
tables:
  sales:
    unit: pid
    keep_rows: forever
    columns: {units: integer}
    time: {column: day, chunk: month, from: 2020-01-01, to: 2020-12-31}
  shops: {public: true}
rollups:
  all: {sql: "SELECT COUNT(*) FROM sales"}
"""
BY_SHOP = "SELECT shop, COUNT(*), SUM(units) FROM sales GROUP BY 1 ORDER BY 1"
JOINED = "SELECT town, COUNT(*) FROM sales JOIN shops USING (shop) GROUP BY 1 ORDER BY 1"


def month(number, *shops):
    rows = [
        {"pid": pid, "day": date(2020, number, 9), "shop": shop, "units": 2}
        for shop in shops
        for pid in range(9)
    ]
    return {"first": date(2020, number, 1), "last": date(2020, number, 28), "sales": rows}


@pytest.fixture
def served(tmp_path, monkeypatch):
    loads, load = [], hot_rows.HotTable.load

    def noted(db, name, *given, **named):
        loads.append(name)
        return load(db, name, *given, **named)

    monkeypatch.setattr(hot_rows.HotTable, "load", noted)
    with make_dataset(tmp_path, POLICY) as plain, SampleDataset(plain.home, keep_hot=True) as data:
        data.ingest(**month(1, "a", "b"), shops=[{"shop": "a", "town": "x"}])
        assert data.rows(BY_SHOP) == [["a", 9, 18], ["b", 9, 18]]
        yield data, loads


def test_added_rows_and_new_values_show_without_a_new_load(served):
    data, loads = served
    assert data.rows(JOINED) == [["x", 9]]
    data.ingest(**month(2, "b", "c"))
    assert data.rows(BY_SHOP) == [["a", 9, 18], ["b", 18, 36], ["c", 9, 18]]
    data.ingest(**month(1, "a", None))
    data.ingest(**month(3, "c"))
    assert data.rows(BY_SHOP) == [["a", 18, 36], ["b", 18, 36], ["c", 18, 36], [None, 9, 18]]
    assert data.rows(JOINED) == [["x", 18]]
    assert data.rows("SELECT COUNT(DISTINCT units), COUNT(*) FROM sales WHERE shop = 'c'") == [[1, 18]]
    assert loads.count("sales") == 1


def test_a_coded_key_is_read_alike_in_every_batch_and_query(served, monkeypatch):
    data, _ = served
    data.ingest(**month(2, "c", None))
    monkeypatch.setattr(engine, "_BATCH_ROWS", 5)
    monkeypatch.setattr(engine.QuerySession, "_cores_for", lambda *_: 2)
    for _ in range(2):
        assert data.rows(
            "SELECT shop, COUNT(*) FROM sales WHERE shop IN ('c', 'z') GROUP BY 1 ORDER BY 1"
        ) == [["c", 9], ["z", 0]]
        found = data.rows(
            "SELECT shop, COUNT(*), MEDIAN(units) FROM sales WHERE shop <> 'a' OR shop IS NULL GROUP BY 1"
        )
        assert [row[:2] for row in found] == [["b", 9], ["c", 9], [None, 9]]


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("listed", ["", "AND shop IN ('a', 'b', 'c', 'y', 'z')"], ids=["private", "public"])
def test_one_row_never_decides_whether_a_list_or_a_dictionary_is_hashed(served, monkeypatch, cores, listed):
    data, _ = served
    batch = month(2, "c")
    data.ingest(**batch | {"sales": [batch["sales"][0] | {"units": 7}]})
    monkeypatch.setattr(engine.QuerySession, "_cores_for", lambda *_: cores)
    encode, index_in, hashed = pc.dictionary_encode, pc.index_in, []

    def noted(plain):
        def call(*arrays, **options):
            if arrays[-1].type == pa.string():
                hashed[-1].add((plain, len(arrays[-1])))
            return plain(*arrays, **options)

        return call

    monkeypatch.setattr(pc, "dictionary_encode", noted(encode))
    monkeypatch.setattr(pc, "index_in", noted(index_in))
    for units in (7, 8):
        hashed.append(set())
        data.rows(f"SELECT shop, COUNT(*) FROM sales WHERE units = {units} {listed} GROUP BY 1", epsilon=1)
    assert hashed[0] == hashed[1] != set()


def test_parts_with_different_dictionaries_are_never_mixed_up():
    column = pa.chunked_array([pa.array(each).dictionary_encode() for each in (["a"], ["b"])])
    with pytest.raises(ValueError, match="different dictionaries"):
        match_domain(pa.table({"k": ["a", "b"]}), [pa.table({"k": column})], -1)


def test_odd_texts_and_more_of_them_than_a_byte_can_number_are_added_without_a_fault(served, caplog):
    data, loads = served
    shops = ["A", "a'\\\"", "\N{SHOPPING TROLLEY}", "x" * 5000, "NULL", *(f"s{n}" for n in range(260))]
    batch = month(2, *shops)
    data.ingest(**batch | {"sales": pa.Table.from_pylist(batch["sales"])})
    found = data.rows("SELECT shop, COUNT(*) FROM sales GROUP BY 1", epsilon=10**8)
    assert sorted(found) == sorted([shop, 9] for shop in ("a", "b", *shops))
    assert loads == ["sales"] and not caplog.records and not data.engine._current.private.on_disk


def test_a_query_that_began_earlier_keeps_its_rows(served):
    data, _ = served
    with data.home.reading() as snapshot:
        pass
    with data.engine.session(snapshot, 60) as earlier:
        data.ingest(**month(2, "c"))
        assert len(data.rows(BY_SHOP)) == 3
        assert len(earlier._fetch('FROM "rows_sales"')) == 18
    assert data.rows("SELECT COUNT(*) FROM sales") == [[27]]


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda data: erase(data.home, "3"), 24),
        (lambda data: erase(data.home, "nobody"), 27),
        (lambda data: data.ingest(**month(1, "z"), replace=True), 18),
        (lambda data: seal(data.home, before=date(2020, 2, 1)), 27),
    ],
    ids=["erase", "erase nobody", "replace", "seal"],
)
def test_what_may_remove_a_row_ends_the_copy(served, change, left):
    data, loads = served
    instance = data.engine._current.private._instance
    change(data)
    data.ingest(**month(2, "c"))
    assert data.rows("SELECT COUNT(*) FROM sales") == [[left]]
    assert loads.count("sales") == 2 and not instance.users


def test_a_new_public_file_shows(served):
    data, _ = served
    assert data.rows(JOINED) == [["x", 9]]
    data.ingest(shops=[{"shop": "b", "town": "y"}], append=True)
    assert data.rows(JOINED) == [["x", 9], ["y", 9]]
