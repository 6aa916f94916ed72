"""Each quicker way to a result must give what the plain way gives."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.querying import engine, statements
from chunks.querying.engine import Engine
from mechanisms.keys import WEIGHT_UNIT
from policy.errors import Refused, TooLarge
from tests.support.datasets import make_dataset
from tests.support.family import FAMILY, totals
from tests.support.rollups import MEASURES, MONTHS, OPEN_MEASURES, Shop, exact, rollup


@pytest.mark.parametrize("stray", [False, True])
def test_a_join_on_the_parent_key_never_pairs_two_people(tmp_path, stray):
    orders = pa.table({"pid": [1, 1, 2], "oid": [10, 11, 20], "size": [1, 2, 4]})
    items = pa.table({"oid": [10, 10, 11, 20], "units": [1, 10, 100, 1000]})
    with make_dataset(tmp_path, FAMILY, orders=orders, items=items) as data:
        if stray:  # The item of person 2 now names an order of person 1.
            with data.home.reading() as snapshot:
                [file] = snapshot.row_files["items"]
            stored = pq.read_table(file)
            keys = pa.array([10 if oid == 20 else oid for oid in stored["oid"].to_pylist()])
            pq.write_table(stored.set_column(stored.column_names.index("oid"), "oid", keys), file)
        sql = "SELECT SUM(units * size) FROM items JOIN orders USING (oid)"
        assert totals(data, sql)[1] == [211 if stray else 4211]


def test_long_decimals_are_summed_exactly_and_cannot_overflow(tmp_path):
    most = Decimal("9999999999999.99")
    prices = pa.array([Decimal("0.25"), Decimal("1.50"), *[most] * 2000], pa.decimal128(15, 2))
    orders = pa.table({"pid": [1, 1, *[2] * 2000], "oid": range(2002), "price": prices})
    with make_dataset(tmp_path, FAMILY, orders=orders) as data:
        release, found = totals(data, "SELECT SUM(price * price) FROM orders")
        assert release.measures[0].type.kind == "decimal"
        assert found == [pytest.approx(2**20 + 2.3125, abs=0.01)]


@pytest.mark.parametrize("people", [0, 1, 40])
@pytest.mark.parametrize("shops", [None, ["a", "b"], list("abcdefghijkl")])
def test_totals_are_the_same_ungrouped_and_on_several_cores(tmp_path, monkeypatch, people, shops):
    rng = random.Random(people)
    ids = [rng.randrange(-(2**63), 2**63) for _ in range(people)]
    rows = [
        (rng.choice(ids), MONTHS[0], rng.choice([None, *"abcdefg"]), rng.choice([None, 1.0, -0.375]), 1)
        for _ in range(20 * people)
    ]
    shop = Shop(tmp_path).open_rows(rows)
    measures = [each for each in OPEN_MEASURES.values() if not each.once_per_group]

    def everything():
        gathered = shop.gather(shops, measures=measures)
        found = [
            shops
            or dict(zip(gathered.keys["shop"].to_pylist(), gathered.key_weights(WEIGHT_UNIT, 3), strict=True))
        ]
        for first in (0, 1):
            gathered.keep([group >= first for group in range(gathered.groups)])
            found.append(gathered.keys.to_pylist())
            for each in measures:
                found += [exact(gathered.sums(each, 3, norm)) for norm in (1, 2)]
                found.append(gathered.rung_counts(each, 2, False).tolist())
            found.append(gathered.distinct(MEASURES["items"], 2).tolist())
            found.append([[list(row) for row in each] for each in gathered.histograms(MEASURES["prices"], 3)])
        return found

    plain = everything()
    monkeypatch.setattr(engine.QuerySession, "_cores_for", lambda *_: 3)
    assert everything() == plain
    monkeypatch.setattr(engine.QuerySession, "_fits_ungrouped", lambda *_: True)
    assert everything() == plain


def test_a_kept_statement_reads_each_session_s_own_release(tmp_path, monkeypatch):
    shop, made = Shop(tmp_path), []
    create = statements.Statement.__init__
    monkeypatch.setattr(statements.Statement, "__init__", lambda *given: made.append(create(*given)))

    def ask(number):
        values = [number, -number][: number % 3] if number % 2 else [str(number)]
        table = pa.table({"x": pa.array(values, pa.int64() if number % 2 else pa.string())})
        with shared.session(shop.snapshot(), 60) as session:
            session.add_table("release_1", table)
            return session.public_values("SELECT x FROM release_1", 9, simple=True) == [(v,) for v in values]

    with closing(Engine(shop)) as shared, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(200)))
    assert 2 <= len(made) <= 8


def test_public_rows_are_kept_unless_they_read_a_release(tmp_path):
    shop, found = Shop(tmp_path), []
    with closing(Engine(shop)) as shared:
        for number in (1, 2):
            with shared.session(shop.snapshot(), 60) as session:
                session.add_table("release_1", pa.table({"x": [number]}))
                assert session.public_rows("FROM release_1", 9)["x"].to_pylist() == [number]
                found.append(session.public_rows("FROM range(3)", 9))
                with pytest.raises(TooLarge):
                    session.public_rows("FROM range(3)", 2)
    assert found[0] is found[1]


def test_simple_statements_keep_the_walls_and_the_limits(tmp_path):
    shop = Shop(tmp_path)
    shop.seal([(1, MONTHS[0], "secret", 1.0, 1)], rollup(9.0))
    with shop.session() as session:
        for sql in ('FROM "cells_by_shop"', f"FROM read_blob('{next(iter(shop.run_files.values()))}')"):
            with pytest.raises(Refused):
                session.public_values(sql, 9, simple=True)
        with pytest.raises(TooLarge, match="more than 9 rows"):
            session.public_values("FROM range(10)", 9, simple=True)
    with shop.session(timeout=0.2) as session, pytest.raises(TooLarge):
        session.public_values("SELECT sum(hash(range)) FROM range(1000000000000)", 9, simple=True)
