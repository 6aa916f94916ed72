import secrets
from datetime import date

import pytest

from chunks.sealing.command import seal
from policy.errors import BadInput, Refused
from tests.support.store import ORDERS, SHOP, Store, decoded

JAN, FEB, MAR, APR = (date(2024, month, 1) for month in (1, 2, 3, 4))
ROWS = [("bob", "2024-01-05", 3), ("ann", "2024-01-06", 4), ("bob", "2024-02-05", 5)]
CUSTOMERS = [("ann", "a"), ("bob", "b")]
TWO_ORDERS = [(1, "ann", "2024-01-05"), (2, "bob", "2024-02-05")]


def test_no_id_can_be_found_after_sealing(tmp_path):
    ids = [secrets.token_hex(20) for _ in range(60)]
    store = Store(tmp_path, keep="30d")
    store.ingest(purchases=[(pid, f"2024-0{n % 3 + 1}-10", n) for n, pid in enumerate(ids)])
    people = [str(row["_person"]) for row in store.rows("purchases")]
    text = decoded(store.home.path)
    assert all(each in text for each in ids + people)
    store.set_day("2025-01-01")
    seal(store.home)
    text = decoded(store.home.path)
    assert not any(each in text for each in ids + people)
    assert store.sealed_count("sales") == 60


def test_0d_seals_at_once_and_reports(tmp_path):
    store = Store(tmp_path)
    report = store.ingest(purchases=ROWS)
    assert store.facts.tables["purchases"].watermark == date.max
    assert not list(store.home.path.rglob("*.parquet")) and store.sealed_count("sales") == 3
    text = "\n".join(report.lines())
    for part in (
        "read 3 rows",
        "6 chunks",
        "Rollup sales: 2 cells, 2 with under 5",
        "lies above that, in bands",
        "spent",
    ):
        assert part in text
    (receipt,) = (receipt for each in store.home.contents().seals for receipt in each.receipts)
    assert (receipt.when, receipt.table, receipt.rollups) == (store.now, "purchases", ("sales",))


def test_facts_do_not_show_which_chunks_hold_rows(tmp_path):
    def public_facts(name, rows):
        (tmp_path / name).mkdir()
        store = Store(tmp_path / name, keep="forever")
        store.ingest(purchases=rows)
        seal(store.home, before=MAR)
        runs = [(run.id, run.chunks, list(run.bounds)) for run in store.facts.runs]
        return store.facts.tables, store.facts.version, runs

    assert public_facts("full", ROWS) == public_facts("empty", [])


def test_a_later_batch_that_seals_at_once_states_its_period(tmp_path):
    store = Store(tmp_path)
    store.ingest(purchases=ROWS)
    late = store.write("purchases", [("cy", "2024-02-07", 1)])
    with pytest.raises(BadInput, match="must state the period"):
        store.ingest(purchases=late)
    store.ingest(FEB, date(2024, 3, 31), purchases=late)
    assert store.facts.runs[1].chunks == {FEB, MAR} and store.sealed_count("sales") == 4


def test_chunks_fall_due_by_the_clock(tmp_path):
    store = Store(tmp_path, keep="10d")
    store.ingest(purchases=ROWS)
    store.set_day("2024-02-10")
    assert not seal(store.home).changed
    store.set_day("2024-02-11")
    assert seal(store.home, by_hand=False).changed
    assert store.facts.tables["purchases"].watermark == FEB
    assert (len(store.rows("purchases")), store.sealed_count("sales")) == (1, 2)
    store.set_day("2024-04-11")
    store.ingest(purchases=[("cy", "2024-03-01", 1), ("cy", "2024-04-01", 1)])
    assert store.facts.runs[1].chunks == {FEB, MAR}
    assert (len(store.rows("purchases")), store.sealed_count("sales")) == (1, 4)
    store.set_day("2024-01-01")
    assert not seal(store.home).changed


def test_late_rows_are_sealed_and_the_rest_stay_open(tmp_path):
    store = Store(tmp_path, keep="forever")
    store.ingest(purchases=ROWS)
    seal(store.home, before=date(2024, 2, 29))
    mixed = store.write("purchases", [("cy", "2024-01-07", 1), ("cy", "2024-02-07", 1)])
    with pytest.raises(BadInput, match="outside the batch's period") as stop:
        store.ingest(purchases=mixed)
    assert "--from" in stop.value.hint
    store.ingest(JAN, MAR, purchases=mixed)
    assert [run.chunks for run in store.facts.runs] == [{JAN}, {JAN}]
    assert (len(store.rows("purchases")), store.sealed_count("sales")) == (2, 3)


def test_before_seals_children_too_and_leaves_tables_without_time(tmp_path):
    store = Store(tmp_path, ORDERS, keep="forever", epsilon=1)
    store.ingest(customers=CUSTOMERS, orders=TWO_ORDERS, items=[(1, 5), (2, 6)])
    assert store.home.seal_costs() == []
    report = seal(store.home, before=FEB)
    assert [len(store.rows(table)) for table in ("customers", "orders", "items")] == [2, 1, 1]
    assert store.home.seal_costs() == [(store.now, report.epsilon_spent, 0)]
    assert 0 < report.epsilon_spent <= 1


def test_a_parent_sent_again_serves_the_join_and_is_counted_once(tmp_path):
    store = Store(tmp_path, ORDERS)
    ann, bob = store.write("customers", CUSTOMERS[:1]), store.write("customers", CUSTOMERS[1:])
    store.ingest(customers=(ann, bob))
    orders, before = store.write("orders", TWO_ORDERS), store.state()
    with pytest.raises(Refused, match="erased") as stop:
        store.ingest(orders=orders)
    assert ann.name in stop.value.hint and bob.name in stop.value.hint
    with pytest.raises(Refused, match="1 row unmatched") as stop:
        store.ingest(orders=orders, customers=ann)
    assert ann.name not in stop.value.hint and bob.name in stop.value.hint
    assert store.state() == before
    store.ingest(orders=orders, customers=(ann, bob))
    store.ingest(MAR, APR, orders=[(3, "ann", "2024-03-05")], customers=ann)
    assert (store.sealed_count("people"), store.sealed_count("by_segment")) == (2, 3)


def test_children_of_erased_parents_are_never_skipped_as_bad_rows(tmp_path):
    store = Store(tmp_path, ORDERS, keep="forever")
    orders = store.write("orders", [*TWO_ORDERS, (3, "", "2024-01-09")])
    store.ingest(skip_bad_rows=True, customers=CUSTOMERS, orders=orders)
    seal(store.home, before=FEB)
    items = store.write("items", [(1, 5), (2, 6)])
    with pytest.raises(BadInput, match="erased") as stop:
        store.ingest(skip_bad_rows=True, items=items)
    assert f"orders={orders.name}" in stop.value.hint
    store.ingest(items=items, orders=orders)
    assert store.facts.tables["items"].watermark == FEB
    assert (store.sealed_count("revenue"), store.sealed_count("by_segment")) == (1, 1)
    assert (len(store.rows("items")), len(store.rows("orders"))) == (1, 1)


def test_a_joined_table_must_have_been_ingested(tmp_path):
    with pytest.raises(Refused, match="customers, which has not been ingested"):
        Store(tmp_path, ORDERS).ingest(orders=TWO_ORDERS)


LONGER_LIVED_ITEMS = ORDERS.replace("oid}\n    keep_rows: KEEP", "oid}\n    keep_rows: 60d")


@pytest.fixture
def unchecked_retention(monkeypatch):
    """`init` refuses such a policy. The seal must hold without that check too."""
    monkeypatch.setattr("chunks.store.home.check_parents_outlast_children", lambda policy: None)


@pytest.mark.usefixtures("unchecked_retention")
def test_a_parent_that_is_due_waits_for_its_open_children(tmp_path):
    store = Store(tmp_path, LONGER_LIVED_ITEMS, keep="10d", customers_keep="forever")
    store.ingest(customers=CUSTOMERS, orders=TWO_ORDERS, items=[(1, 5), (2, 6)])
    store.set_day("2024-02-20")
    assert any("orders is due" in warning for warning in seal(store.home).warnings)
    assert len(store.rows("orders")) == 2
    store.set_day("2024-12-01")
    seal(store.home)
    assert (store.rows("orders"), store.rows("items"), store.sealed_count("revenue")) == ([], [], 2)


@pytest.mark.usefixtures("unchecked_retention")
def test_a_parent_is_not_sealed_at_once_under_open_children(tmp_path):
    store = Store(tmp_path, LONGER_LIVED_ITEMS)
    with pytest.raises(Refused, match="Cannot seal orders: items has open chunks"):
        store.ingest(customers=CUSTOMERS, orders=TWO_ORDERS, items=[(1, 5)])
    orders = store.write("orders", TWO_ORDERS)
    store.ingest(customers=CUSTOMERS, orders=orders)
    with pytest.raises(Refused, match="sooner than its keep_rows"):
        store.ingest(orders=orders, items=[(1, 5)])


def test_min_people_stops_only_a_seal_by_hand(tmp_path):
    store = Store(tmp_path, SHOP + "    min_people: 3\n", keep="10d")
    store.ingest(purchases=ROWS)
    store.set_day("2024-03-20")
    before = store.state()
    with pytest.raises(Refused, match="min_people is 3"):
        seal(store.home)
    with pytest.raises(Refused, match="min_people is 3"):
        store.ingest(purchases=[("cy", "2024-04-01", 1)])
    assert store.state() == before
    assert any("min_people" in warning for warning in seal(store.home, by_hand=False).warnings)
    assert store.rows("purchases") == []


def test_a_seal_that_would_keep_nothing_is_refused(tmp_path):
    store = Store(tmp_path, SHOP.partition("rollups:")[0], keep="forever")
    store.ingest(purchases=ROWS)
    with pytest.raises(Refused, match="keep nothing"):
        seal(store.home, before=APR)
    assert len(store.rows("purchases")) == 3
