"""A LIMIT that cuts nothing, IN for a missing id, and ties between two values."""

import pytest

from gateway.answering.results.regrouping import LEFT_OUT
from tests.support.datasets import make_dataset

POLICY = """
tables:
  visits:
    unit: pid
    missing_unit: own_person
    keep_rows: forever
    columns: {pid: integer, x: integer, shop: {type: integer, values: [0, 1, 2, 3]}}
"""
GUESTS, KNOWN = 100, 400


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Shop 2 has two visits, and shop 3 none."""
    rows = [{"pid": n + 1, "shop": 2 if n < 2 else n % 2, "x": n % 4 + 1} for n in range(KNOWN)]
    rows += [{"pid": None, "shop": 0, "x": 9}] * GUESTS
    with make_dataset(tmp_path_factory.mktemp("edges"), POLICY, visits=rows) as made:
        yield made


@pytest.mark.parametrize("rest", ["LIMIT 4", "ORDER BY 2 DESC LIMIT 10000", "ORDER BY 1 LIMIT 10000"])
def test_a_limit_that_cuts_nothing_keeps_faint_groups(data, rest):
    answer = data.ask(f"SELECT shop, COUNT(*) FROM visits GROUP BY 1 {rest}", epsilon=0.5, fresh=True)
    assert sorted(shop for shop, _ in answer["rows"]) == [0, 1, 2, 3]
    assert LEFT_OUT not in answer["notes"]


@pytest.mark.parametrize(
    ("sql", "shops"),
    [
        ("SELECT shop, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1 LIMIT 100", [0, 1, 2]),
        ("SELECT shop, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1 DESC LIMIT 2", [2, 1]),
        ("SELECT shop, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1 DESC LIMIT 100 OFFSET 1", [1, 0]),
    ],
)
def test_a_limit_shows_no_group_that_is_surely_empty(data, sql, shops):
    assert [row[0] for row in data.rows(sql, fresh=True)] == shops


def test_a_join_can_make_a_limit_cut(data):
    counts = "SELECT shop, COUNT(*) AS n FROM visits GROUP BY 1"
    sql = f"SELECT shop, n FROM ({counts}), (VALUES (1), (2), (3), (4), (5)) t(k) ORDER BY 1 DESC LIMIT 5"
    assert [shop for shop, _ in data.rows(sql, epsilon=1, fresh=True)] == [1] * 5


@pytest.mark.parametrize(
    ("test", "rows"),
    [
        ("pid NOT IN ({} x = 7)", KNOWN + GUESTS),
        ("pid NOT IN ({} x = 1)", 300),
        ("(pid IN ({} x = 7)) IS NULL", 0),
        ("(pid IN ({} x = 1)) IS NULL", GUESTS),
    ],
)
def test_a_missing_id_is_not_in_a_subquery_without_rows(data, test, rows):
    test = test.format("SELECT pid FROM visits WHERE pid IS NOT NULL AND")
    assert data.rows(f"SELECT COUNT(*) FROM visits WHERE {test}") == [[rows]]


@pytest.mark.parametrize(
    "rest",
    [
        "COUNT(*) FROM visits WHERE pid IN ({}) OR x = 7",
        "COUNT(*) FILTER (WHERE pid IN ({})) FROM visits",
        "COUNT(*) / 3 FROM visits WHERE pid IS NOT NULL AND pid NOT IN ({})",
    ],
)
def test_in_pays_for_no_search_where_a_missing_id_cannot_matter(data, rest):
    answer = data.ask("SELECT " + rest.format("SELECT pid FROM visits WHERE pid IS NOT NULL AND x = 1"))
    assert answer["rows"] == [[100]]
    assert not any("IN and EXISTS" in note for note in answer["notes"])


@pytest.mark.parametrize("people", [4, pytest.param(KNOWN, marks=pytest.mark.thorough)])
def test_a_discrete_percentile_takes_the_first_value_in_its_order(data, people):
    wanted = {"0.5 ASC": 2, "0.5 DESC": 3, "0.25 ASC": 1, "0.25 DESC": 4, "0.3 ASC": 2, "0.3 DESC": 3}
    calls = ("PERCENTILE_DISC({}) WITHIN GROUP (ORDER BY x {})".format(*each.split()) for each in wanted)
    sql = f"SELECT {', '.join(calls)} FROM visits WHERE pid <= {people}"
    assert data.rows(sql, epsilon=10**7) == [list(wanted.values())]
