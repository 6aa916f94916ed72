"""`sync` after other batches, and with children that lag behind their parents."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.sourced import ORDERS, at_time, by_month, new_home, policy, succeeds

JOINED = "SUM(pieces) FROM items JOIN orders ON order_id = id"
ITEMS = [(order[0], order[0]) for order in ORDERS]


def with_items(orders, items, keep):
    more = f"""items:
    unit: {{via: order_id, references: orders.id}}
    keep_rows: {keep}
    source: '{items}'
    columns: {{pieces: integer}}"""
    return f"{policy(orders, keep, more, end='')}  pieces: {{sql: SELECT {JOINED}}}"


def shop(folder, orders=ORDERS, items=ITEMS, ids="integer"):
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.execute(f"CREATE TABLE orders (id {ids}, who text, at text, paid numeric(10,2))")
        db.execute(f"CREATE TABLE items (order_id {ids}, pieces integer)")
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
        db.executemany("INSERT INTO items VALUES (?, ?)", items)
        db.commit()
    return [f"sqlite:///{folder}/shop.db#{table}" for table in ("orders", "items")]


def put(file, rows):
    file.parent.mkdir(exist_ok=True)
    header = "id,who,at,paid" if file.parent.name == "orders" else "order_id,pieces"
    file.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def test_sync_goes_on_from_the_middle_of_a_sealed_month(tmp_path):
    urls = shop(tmp_path, items=[*ITEMS, (77, 1), (None, 1)])
    with at_time("2024-02-15T12:00Z"):
        home = new_home(tmp_path, with_items(*urls, "0d"))
        assert "left out 2 rows without a parent" in succeeds("ingest", home, *urls)
    with at_time("2024-03-02T12:00Z"):
        succeeds("sync", home)
        assert by_month(home, JOINED) == {1: 3, 2: 7}


@pytest.mark.thorough
@pytest.mark.parametrize("keep", ["0d", "forever"])
def test_a_child_catches_up_with_its_parent(tmp_path, keep):
    urls = shop(tmp_path)
    with at_time("2024-04-02T12:00Z"):
        home = new_home(tmp_path, with_items(*urls, keep))
        for month in ("2024-01", "2024-02"):
            succeeds("ingest", home, urls[0], "--period", month)
        succeeds("sync", home)
        assert by_month(home, JOINED) == {1: 3, 2: 7, 3: 5}


@pytest.mark.thorough
def test_a_childs_file_may_come_a_month_after_its_parents(tmp_path):
    orders, items = tmp_path / "orders", tmp_path / "items"
    put(orders / "1.csv", ORDERS[:2])
    put(items / "1.csv", ITEMS[:2])
    with at_time("2024-02-02T12:00Z"):
        home = new_home(tmp_path, with_items(orders, items, "0d"))
        succeeds("sync", home)
    put(orders / "2.csv", ORDERS[2:4])
    with at_time("2024-03-02T12:00Z"):
        succeeds("sync", home)
    put(orders / "3.csv", ORDERS[4:5])
    put(items / "2.csv", ITEMS[2:4])
    put(items / "3.csv", [ITEMS[4], (1, 100)])
    with at_time("2024-04-02T12:00Z"):
        assert "left out 1 row without a parent in 2024-03-01" in succeeds("sync", home)
        assert by_month(home, JOINED) == {1: 3, 2: 7, 3: 5}


@pytest.mark.thorough
def test_an_undone_month_comes_back_from_a_later_months_file_too(tmp_path):
    put(tmp_path / "orders" / "a.csv", ORDERS[:1])
    put(tmp_path / "orders" / "b.csv", ORDERS[1:4])
    with at_time("2024-02-02T12:00Z"):
        home = new_home(tmp_path, policy(tmp_path / "orders", "forever", end=""))
        succeeds("sync", home)
    with at_time("2024-03-02T12:00Z"):
        succeeds("sync", home)
        succeeds("undo", home, 1)
        succeeds("sync", home)
        assert by_month(home) == {1: 3, 2: 12.25}


@pytest.mark.thorough
def test_long_numeric_ids_stay_exact(tmp_path):
    orders = [(10**17 + order[0], *order[1:]) for order in ORDERS]
    urls = shop(tmp_path, orders, [(10**17 + order, pieces) for order, pieces in ITEMS], ids="numeric")
    home = new_home(tmp_path, with_items(*urls, "forever"))
    succeeds("ingest", home, *urls, "--period", "2024-01")
    assert by_month(home, JOINED) == {1: 3}
    succeeds("init", tmp_path / "draft", urls[0], "--unit", "id")
