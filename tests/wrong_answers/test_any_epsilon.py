"""Answers that must be right once noise is negligible, on open rows and on sealed cells."""

from datetime import date

import pyarrow as pa
import pytest
from pytest import approx

from gateway.answering.results.regrouping import UNDECLARED_KEYS
from policy.errors import Refused
from tests.support.cli import hushql
from tests.support.datasets import make_dataset


def one(shop, sql, **fields):
    [[value]] = shop.rows(sql, **fields)
    return value


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("ch = ch", 3200),
        ("ch = ch AND ch = ch", 3200),
        ("ch >= ch", 3200),
        ("NOT (ch <> ch)", 3200),
        ("ch IS NOT DISTINCT FROM ch", 4000),
        ("ch = ch OR ch IS NULL", 4000),
        ("ch = 'web' AND ch = 'app'", 0),
        ("ch = 'web' AND ch = 'web'", 1600),
        ("ch IN ('web', NULL)", 1600),
        ("ch NOT IN ('web', NULL)", 0),
    ],
)
def test_a_condition_keeps_its_meaning_for_nulls(shop, condition, rows):
    assert one(shop, f"SELECT COUNT(*) FROM o WHERE {condition}") == rows


def test_a_value_outside_its_range_counts_as_the_nearest_end(shop):
    total = 20 * sum(min(max(value, 10), 50) for value in range(200))
    assert shop.rows("SELECT SUM(capped), AVG(capped), SUM(capped) / COUNT(capped) FROM o") == [
        [approx(total, abs=2), approx(total / 4000, abs=0.01), approx(total / 4000, abs=0.01)]
    ]


def test_a_sum_of_two_columns_leaves_out_rows_where_one_is_null(shop):
    if shop.store == "open":
        assert one(shop, "SELECT SUM(a + b) FROM o") == 30_000
    else:
        with pytest.raises(Refused, match="where one is NULL"):
            shop.ask("SELECT SUM(a + b) FROM o")
    assert one(shop, "SELECT SUM(a) + SUM(b) FROM o") == 50_000


def test_groups_without_rows_are_not_ranked(shop):
    answer = shop.ask("SELECT name, AVG(amount) FROM o JOIN items USING (item) GROUP BY 1 ORDER BY 2 LIMIT 2")
    assert answer["rows"] == [["item 000", approx(90, abs=0.1)], ["item 001", approx(91, abs=0.1)]]
    assert any("told from empty" in note for note in answer["notes"])


def test_a_plain_table_still_has_its_empty_groups(shop):
    assert len(shop.rows("SELECT name, COUNT(*) FROM o JOIN items USING (item) GROUP BY 1")) == 800


@pytest.mark.parametrize(
    ("finish", "right"),
    [("COUNT(*)", 20), ("MIN(n)", 200), ("AVG(n)", 200), ("MEDIAN(n)", 200), ("SUM(n)", 4000)],
)
def test_groups_without_rows_are_not_aggregated(shop, finish, right):
    groups = "SELECT name, COUNT(*) n FROM o JOIN items USING (item) GROUP BY 1"
    assert one(shop, f"SELECT {finish} FROM ({groups})") == right


def test_withheld_groups_count_in_a_total(shop):
    groups = "SELECT code, COUNT(*) n FROM o GROUP BY 1"
    assert one(shop, f"SELECT SUM(n) FROM ({groups})") == 4000
    shares = shop.rows(f"SELECT code, n / SUM(n) OVER () FROM ({groups}) ORDER BY 1")
    assert shares == [[0, approx(0.25)], [1, approx(0.25)]]


@pytest.mark.parametrize("finish", ["COUNT(*)", "AVG(n)", "MIN(n)", "MEDIAN(n)"])
def test_what_rests_on_withheld_groups_is_null(shop, finish):
    assert one(shop, f"SELECT {finish} FROM (SELECT code, COUNT(*) n FROM o GROUP BY 1)") is None


def test_a_total_needs_no_group_to_be_shown(shop):
    assert one(shop, "SELECT SUM(n) FROM (SELECT code, COUNT(*) n FROM o WHERE code > 1 GROUP BY 1)") == 2000
    assert shop.rows("SELECT ch, COUNT(*) FROM o WHERE ch <> ch GROUP BY ROLLUP (ch)") == [[None, 0]]


def test_the_largest_group_does_not_rest_on_withheld_ones(shop):
    assert one(shop, "SELECT MAX(n) FROM (SELECT code, COUNT(*) n FROM o GROUP BY 1)") == 1000


def test_withheld_groups_may_be_the_largest(tmp_path):
    rows = [{"pid": n, "k": n % 5, "x": 1, "minus": -1} for n in range(500)]
    rows += [{"pid": n, "k": n, "x": 5000, "minus": -1} for n in range(500, 600)]
    groups = "(SELECT k, COUNT(*) n, SUM(x) s, SUM(minus) m FROM t GROUP BY 1)"
    policy = "tables: {t: {unit: pid, keep_rows: forever}}"
    with make_dataset(tmp_path, policy, t=pa.Table.from_pylist(rows)) as data:
        assert data.rows(f"SELECT MAX(n), MAX(s), MAX(m) FROM {groups}") == [[100, None, None]]
        assert one(data, f"SELECT SUM(s) FROM (FROM {groups} ORDER BY s DESC LIMIT 3)") is None
        assert one(data, f"SELECT SUM(n) FROM (FROM {groups} ORDER BY n DESC LIMIT 3)") == 300
        assert one(data, f"SELECT COUNT(*) FROM {groups} WHERE s >= 2000") is None
        assert one(data, f"SELECT COUNT(*) FROM {groups} WHERE n >= 50") == 5
        assert data.rows(f"SELECT RANK() OVER (ORDER BY n) FROM {groups}") == [[None]] * 5


@pytest.mark.parametrize("noise", ["query", "seal"])
def test_time_sealed_under_another_range_has_an_open_interval(tmp_path, noise):
    policy = """
    tables: {t: {unit: pid, columns: {x: {type: integer, min: 0, max: 50}}}}
    rollups: {r: {sql: "SELECT COUNT(*), SUM(x) FROM t", noise: NOISE}}
    """
    with make_dataset(
        tmp_path, policy.replace("NOISE", noise), t=[{"pid": n, "x": 80} for n in range(99)]
    ) as data:
        file = data.path / "policy.yaml"
        file.write_text(file.read_text().replace("max: 50", "max: 200"))
        assert hushql("policy", "apply", str(data.path)).status == 0
        [[(low, high)]] = data.ask("SELECT SUM(x) FROM t")["intervals"]
        assert low <= 99 * 80 <= high
        assert data.ask("SELECT COUNT(*) FROM t")["intervals"][0][0][1] < 105


def test_a_grand_total_has_the_rows_of_undeclared_keys(shop):
    rows = shop.rows("SELECT known, COUNT(*), SUM(a) FROM o GROUP BY ROLLUP (known) ORDER BY 1 NULLS LAST")
    assert rows == [*([key, 400, 4000] for key in range(9)), [None, 4000, 40_000]]


@pytest.mark.parametrize("shop", ["open"], indirect=True)
def test_rows_are_not_lost_in_a_join_to_groups_that_are_not_shown(shop):
    sql = "SELECT COUNT(*) FROM o JOIN (SELECT {0}, AVG(a) FROM o GROUP BY 1) USING ({0})"
    assert [one(shop, sql.format(key)) for key in ("item", "code", "known")] == [4000, None, None]


def test_the_interval_of_a_maximum_is_open_above(shop):
    answer = shop.ask("SELECT MAX(amount) FROM o", epsilon=5)
    [[value]], [[(low, high)]] = answer["rows"], answer["intervals"]
    assert low <= value and value > 100 and high > 10**18


def test_the_interval_of_a_rounded_value_is_rounded_too(shop):
    answer = shop.ask("SELECT ROUND(COUNT(*) + 6600, -3) FROM o", epsilon=10)
    assert (answer["rows"], answer["intervals"]) == ([[11_000]], [[[11_000, 11_000]]])


def test_a_capped_rollup_passes_its_note_on(tmp_path):
    policy = """
    tables:
      a: {unit: pid, time: {column: day, chunk: month, from: 2024-01-01, to: 2024-01-31}}
      b: {unit: pid, keep_rows: forever}
    rollups:
      pairs: {sql: SELECT COUNT(*) FROM a JOIN b USING (pid)}
    """
    rows = [{"pid": n % 50, "day": date(2024, 1, 1)} for n in range(100)]
    with make_dataset(tmp_path, policy, a=rows, b=rows) as data:
        answer = data.ask("SELECT COUNT(*) FROM a JOIN b USING (pid)")
    assert answer["rows"] == [[200]] and any("at most 10,000" in note for note in answer["notes"])


def test_a_join_whose_cap_cuts_gives_no_value(tmp_path):
    rows = [{"pid": n % 300, "x": n} for n in range(3600)]
    joins = "".join(f" JOIN t t{n} USING (pid)" for n in range(6))
    with make_dataset(tmp_path, "tables: {t: {unit: pid, keep_rows: forever}}", t=rows[:1200]) as data:
        assert data.rows(f"SELECT COUNT(*) FROM t {joins}") == [[approx(300 * 4**7, rel=1e-3)]]
        data.ingest(t=rows[1200:1500])
        assert data.rows(f"SELECT COUNT(*) FROM t {joins}") == [[None]]


def test_a_correlated_aggregate_that_misses_undeclared_keys_gives_null(tmp_path):
    policy = "tables: {t: {unit: pid, keep_rows: forever, columns: {c: {type: text, values: [a]}}}}"
    with make_dataset(tmp_path, policy, t=[{"pid": n, "c": "ab"[n % 2]} for n in range(100)]) as data:
        answer = data.ask("SELECT COUNT(*) FROM t WHERE (SELECT COUNT(*) FROM t x WHERE x.c = t.c) > 10")
    assert answer["rows"] == [[None]] and UNDECLARED_KEYS in answer["notes"]
