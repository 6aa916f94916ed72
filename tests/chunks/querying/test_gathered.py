from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from chunks.bounding.grouping import find_keys, match_domain
from mechanisms.bins import ROW_WEIGHT, bin_of
from mechanisms.keys import WEIGHT_UNIT
from policy.types import BOOLEAN, DATE, DOUBLE, TIMESTAMP, SqlType
from rewriter.plan import Key, SealedMeasure, Term
from tests.support.rollups import MEASURES, MONTHS, OPEN_MEASURES, ROWS_SQL, Shop, exact, rollup

JANUARY, FEBRUARY, _ = MONTHS
EARLY = [(1, JANUARY, "b", 1.5, 2), (1, FEBRUARY, "b", None, 3), (2, JANUARY, None, -4.0, 2)]
LATE = [(1, FEBRUARY, "a", 8.0, 5), (3, FEBRUARY, "b", 1.5, 2), (3, FEBRUARY, None, 0.25, None)]


@pytest.fixture(scope="module", params=["open", "sealed", "two runs", "both"])
def shop(request, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    if request.param == "open":
        return shop.open_rows(EARLY + LATE)
    shop.seal(EARLY + LATE if request.param == "sealed" else EARLY, rollup(100.0))
    if request.param == "two runs":
        shop.seal(LATE, rollup(5000.0))
    return shop.open_rows(LATE) if request.param == "both" else shop


def test_large_bounds_give_exact_totals(shop):
    gathered = shop.gather([None, "b", "empty", "a"])
    assert exact(gathered.sums(MEASURES["n"], 2.0**40, 1)) == [2, 3, 0, 1]
    assert exact(gathered.sums(MEASURES["n_price"], 100, 2)) == [2, 2, 0, 1]
    assert exact(gathered.sums(MEASURES["price"], 100, 2)) == [-3.75, 3, 0, 8]
    assert exact(gathered.sums(MEASURES["units"], 100, 1)) == [2, 7, 0, 5]
    assert gathered.distinct(MEASURES["items"], 100).tolist() == [1, 2, 0, 1]
    assert gathered.distinct(MEASURES["buyers"], 100).tolist() == [2, 2, 0, 1]
    assert [
        (bins.tolist(), weights.tolist()) for bins, weights in gathered.histograms(MEASURES["prices"], 100)
    ] == [
        (bin_of(np.array(values), 4).tolist(), [rows * ROW_WEIGHT] * len(values))
        for values, rows in (([-4.0, 0.25], 1), ([1.5], 2), ([], 0), ([8.0], 1))
    ]


def test_private_keys_are_sorted_and_can_be_dropped(shop):
    gathered = shop.gather()
    candidates = gathered.keys["shop"].to_pylist()
    assert len(candidates) == 3
    assert gathered.key_weights(WEIGHT_UNIT, 64)[candidates.index(None)] == WEIGHT_UNIT * 3 // 2
    with pytest.raises(ValueError, match="`keep` comes first"):
        gathered.histograms(MEASURES["prices"], 2)
    gathered.keep(np.array([key != "a" for key in candidates]))
    assert (gathered.groups, gathered.keys["shop"].to_pylist()) == (2, ["b", None])
    assert exact(gathered.sums(MEASURES["n"], 2, 1)) == [
        3,
        2,
    ]  # the dropped row no longer counts against its subject
    assert gathered.distinct(MEASURES["items"], 2).tolist() == [2, 1]
    gathered.keep(np.array([False, False]))
    assert (
        gathered.distinct(MEASURES["items"], 2).tolist() == gathered.histograms(MEASURES["prices"], 2) == []
    )


def test_undeclared_keys_are_pooled_or_dropped(shop):
    assert exact(shop.gather(["a"], complete=False).sums(MEASURES["n"], 9, 1)) == [1, 5]
    assert exact(shop.gather(["a"]).sums(MEASURES["n"], 1, 1)) == [1]
    assert shop.gather([]).groups == 0


def test_without_keys_there_is_one_group(shop):
    gathered = shop.gather(keys=())
    assert (gathered.groups, exact(gathered.sums(MEASURES["price"], 99, 1))) == (1, [7.25])
    assert gathered.distinct(MEASURES["buyers"], 1).tolist() == [3]


def test_norms_of_each_kind(tmp_path):
    gathered = Shop(tmp_path).open_rows(EARLY + LATE).gather()
    norms = {
        name: sorted(gathered.norms(OPEN_MEASURES[name], 1))
        for name in ("n", "price", "people", "items", "prices")
    }
    assert norms == {
        "n": [1, 2, 3],
        "price": [1.75, 4, 9.5],
        "people": [1, 2, 2],
        "items": [1, 1, 3],
        "prices": [1, 2, 2],
    }
    assert max(gathered.norms(MEASURES["n"], 2)) == 5**0.5


@pytest.mark.parametrize("sealed", [False, True])
def test_no_rows_at_all(tmp_path, sealed):
    shop = Shop(tmp_path)
    if sealed:
        report = shop.seal([], rollup())
        assert (report.cells, report.fewest_people) == (0, None)
    for gathered in (shop.gather(), shop.gather(["a"], complete=False), shop.gather(keys=())):
        zeros = [0] * gathered.groups
        assert len(gathered.norms(MEASURES["price"], 2)) == len(gathered.norms(MEASURES["items"], 1)) == 0
        assert (
            exact(gathered.sums(MEASURES["price"], 1, 1))
            == exact(gathered.sums(MEASURES["n"], 1, 2))
            == zeros
        )
        assert (
            gathered.distinct(MEASURES["items"], 1).tolist()
            == gathered.distinct(MEASURES["buyers"], 1).tolist()
            == zeros
        )
        gathered.keep([True] * gathered.groups)
        assert [len(bins) for bins, _ in gathered.histograms(MEASURES["prices"], 1)] == zeros
    assert shop.gather().key_weights(1, 1).tolist() == []


def test_terms_of_repeated_and_blanked_cells(tmp_path):
    shop = Shop(tmp_path)
    shop.seal(EARLY + LATE, rollup(100.0))
    cells = """
        SELECT _run, _band, _weight, shop, CASE WHEN shop = 'b' THEN price END AS x, n, prices,
               CASE WHEN shop = 'a' THEN items END AS items, 4611686018427387904 AS huge
        FROM "cells_by_shop", range(2)"""
    release = shop.release(keys=(), measures=[MEASURES[n] for n in ("price", "n", "items", "prices")])
    combined = (Term("x", "price", Fraction(3)), Term("n", "n", Fraction(-1, 2)))
    terms = {"price": combined, "n": (Term("huge", "n"),)}
    measures = {name: SealedMeasure(each, Fraction(1), 0, 0, False) for name, each in terms.items()}
    sealed = replace(release.sealed, cells_sql=cells, measures={**release.sealed.measures, **measures})
    with shop.session() as session:
        gathered = session.gather(replace(release, sealed=sealed), None)
    assert exact(gathered.sums(MEASURES["price"], None, 1)) == [2 * (3 * 3 - 6 / 2)]
    assert gathered.sums(MEASURES["n"], None, 1)[0][0].tolist() == [[10 * 2**62]]
    assert gathered.distinct(MEASURES["items"], None).tolist() == [1]
    assert gathered.histograms(MEASURES["prices"], None)[0][1].sum() == 2 * 5 * ROW_WEIGHT


def test_keys_of_every_type_match_between_rows_and_cells(tmp_path):
    columns = {
        Key("subject", DATE): "_chunk",
        Key('a "b"', TIMESTAMP): "CAST(_chunk AS TIMESTAMP)",
        Key("k0", BOOLEAN): "price > 0",
        Key("cell", DOUBLE): "price",
        Key("weight", SqlType("decimal", 9, 2)): "CAST(price AS DECIMAL(9,2))",
        Key("run", SqlType("integer", 30)): "CAST(units AS HUGEINT)",
    }
    named = ", ".join(f'''{sql} AS "{key.name.replace('"', '""')}"''' for key, sql in columns.items())
    rows_sql, keys = f"SELECT *, {named} FROM ({ROWS_SQL})", tuple(columns)
    shop = Shop(tmp_path).open_rows(EARLY)
    shop.seal(EARLY, replace(rollup(9.0), dimensions=keys, rows_sql=rows_sql))
    with shop.session() as session:
        gathered = session.gather(replace(shop.release(keys=keys), rows_sql=rows_sql), None)
    assert exact(gathered.sums(MEASURES["n"], 9, 1)) == [2, 2, 2]
    assert gathered.distinct(MEASURES["items"], 9).tolist() == [1, 1, 1]


def test_keys_match_across_arrow_chunks():
    def table(*parts):
        return pa.table({"k": pa.chunked_array(parts, pa.string())})

    tables = [table(["z"], [], [None, "a"], []), table(), table(["a", "q"], [])]
    keys, numbers = find_keys(tables)
    assert keys["k"].to_pylist() == ["a", "q", "z", None]
    assert [each.tolist() for each in numbers] == [[2, 3, 0], [], [0, 1]]
    assert [each.tolist() for each in match_domain(table([None, "q"]), tables, -1)] == [
        [-1, 0, -1],
        [],
        [-1, 1],
    ]
