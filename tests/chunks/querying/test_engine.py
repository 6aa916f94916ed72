import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest

from chunks.querying.engine import Engine
from policy.errors import Refused, TooLarge
from tests.support.rollups import MEASURES, MONTHS, ROWS_SQL, Shop, exact, rollup

ROWS = [(person, MONTHS[0], "secret", 1.0, 1) for person in range(5)]


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path).open_rows(ROWS)


def count(session, shop, **changes):
    release = replace(shop.release(keys=(), measures=[MEASURES["n"]]), **changes)
    return exact(session.gather(release, None).sums(MEASURES["n"], 9, 1))[0]


def test_the_public_database_has_no_private_data(shop):
    shop.seal(ROWS, rollup(9.0))
    with shop.session() as session:
        assert count(session, shop) == 10
        assert session.public_rows('FROM "rows_shops"', 9)["shop"].to_pylist() == ["a", "b"]
        for sql in (
            'FROM "rows_sales"',
            'FROM "cells_by_shop"',
            f"FROM read_parquet('{shop.row_files['sales'][0]}')",
            f"FROM read_blob('{shop.run_files[2]}')",
            "SET enable_external_access = true",
        ):
            with pytest.raises(Refused):
                session.public_rows(sql, 9)


def test_the_private_database_reads_only_its_tables(shop):
    other = shop.path / "other.csv"
    other.write_text("_owner,n\n1,1\n")
    with shop.session() as session, pytest.raises(TooLarge):
        count(session, shop, rows_sql=f"FROM read_csv('{other}')")


def test_public_rows_keep_order_names_and_limits(shop):
    with shop.session() as session:
        rows = session.public_rows(
            "SELECT range AS x, 1 // 0 AS x FROM range(200000) ORDER BY -range", 200_000
        )
        assert rows.column_names == ["x", "x"]
        assert rows.column(0).to_pylist() == list(range(200_000))[::-1]
        with pytest.raises(TooLarge, match="more than 3 rows"):
            session.public_rows("FROM range(1000000000000)", 3)


def test_a_release_is_seen_by_its_own_session_only(shop):
    with closing(Engine(shop)) as engine, engine.session(shop.snapshot(), 60) as session:
        for limit in (1, 3):
            session.add_table("first", pa.table({"x": [limit]}))
            assert session.public_rows("FROM first", 1)["x"].to_pylist() == [limit]
            assert count(session, shop, rows_sql=f"{ROWS_SQL}, first WHERE _person < x") == limit
        with engine.session(shop.snapshot(), 60) as other, pytest.raises(Refused):
            other.public_rows("FROM first", 1)


def test_failures_and_timeouts_on_private_rows_look_alike(shop, caplog):
    caplog.set_level("DEBUG")
    said = set()
    for timeout, rest in ((60, "WHERE CAST(shop AS INT) = 1"), (0.2, ", range(1000000000000)"), (0, "")):
        with shop.session(timeout) as session, pytest.raises(TooLarge) as failure:
            count(session, shop, rows_sql=ROWS_SQL + rest)
        said.add(failure.value.message + failure.value.hint)
    assert len(said) == 1
    assert "secret" not in said.pop() + caplog.text


def test_the_log_has_no_sql_and_no_line_for_a_limit(shop, caplog):
    caplog.set_level("DEBUG", "chunks.querying.engine")
    with shop.session(0.2) as session, pytest.raises(TooLarge):
        count(session, shop, rows_sql=ROWS_SQL + ", range(1000000000000)")
    assert not caplog.messages
    with shop.session() as session, pytest.raises(Refused):
        session.public_rows("SELECT missing = 'a name'", 1)
    assert caplog.messages == ["A query failed: BinderException"]


@pytest.mark.parametrize("keep_hot", [False, True])
def test_a_new_version_replaces_the_old_and_its_scratch(tmp_path, keep_hot):
    shop = Shop(tmp_path / "it's [a=1] *").open_rows(ROWS)
    with closing(Engine(shop, keep_hot)) as engine:
        with engine.session(shop.snapshot(), 60) as old:
            assert count(old, shop) == 5
            with engine.session(shop.open_rows(ROWS[1:]).snapshot(), 60) as new:
                assert (count(new, shop), count(old, shop)) == (4, 5)
        assert len(list(shop.path.glob("scratch*"))) == 1
    assert not list(shop.path.glob("scratch*"))


@pytest.mark.parametrize("spark", [None, "a session"])
def test_an_idle_server_forgets_an_old_version(shop, monkeypatch, spark):
    monkeypatch.setattr("chunks.querying.engine._STALE_CHECK_SECONDS", 0.01)
    with closing(Engine(shop, keep_hot=not spark)) as engine:
        engine.spark = spark
        with engine.session(shop.snapshot(), 60) as session:
            count(session, shop)
        assert list(shop.path.glob("scratch*"))
        shop.open_rows([])
        give_up = time.monotonic() + 30
        while list(shop.path.glob("scratch*")) and time.monotonic() < give_up:
            time.sleep(0.01)
        assert not list(shop.path.glob("scratch*"))


def test_hot_tables_are_read_once(shop):
    with shop.session(keep_hot=True) as session:
        count(session, shop)
        shop.row_files["sales"][0].unlink()
        assert count(session, shop) == 5


def test_threads_share_an_engine_over_many_runs(shop):
    shop.seal(ROWS, rollup(9.0, names=("n",)))
    shop.runs = [replace(shop.runs[0], id=run) for run in range(200)]
    shop.run_files = dict.fromkeys(range(200), shop.run_files[2])

    def ask(_):
        with engine.session(shop.snapshot(), 60) as session:
            return count(session, shop)

    with closing(Engine(shop, keep_hot=True)) as engine, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(ask, range(12))) == {5 * 201}
