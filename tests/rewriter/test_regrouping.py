"""Aggregates over released groups."""

import pytest

from gateway.release.run import UNDECLARED_KEYS
from rewriter.grouping_sets import NULL_KEYS
from rewriter.people.lowering import EMPTY_GROUPS
from tests.support.datasets import make_dataset


@pytest.mark.parametrize(
    ("outer", "key", "noted"), [("AVG", "day", True), ("SUM", "day", False), ("AVG", "category", False)]
)
def test_a_note_says_when_empty_groups_change_the_answer(open_shop, outer, key, noted):
    sql = f"SELECT {outer}(n) FROM (SELECT {key}, COUNT(*) n FROM orders GROUP BY 1)"
    assert (EMPTY_GROUPS in open_shop.ask(sql, dry_run=True)["notes"]) == noted


@pytest.mark.parametrize(("key", "noted"), [("channel", True), ("QUARTER(day)", False)])
def test_a_note_says_when_subtotals_may_miss_null_keys(open_shop, key, noted):
    sql = f"SELECT COUNT(*) FROM orders GROUP BY ROLLUP ({key})"
    assert (NULL_KEYS in open_shop.ask(sql, dry_run=True)["notes"]) == noted


def test_a_note_says_when_a_correlated_aggregate_misses_undeclared_keys(tmp_path):
    policy = "tables: {t: {unit: pid, keep_rows: forever, columns: {c: {type: text, values: [a]}}}}"
    with make_dataset(tmp_path, policy, t=[{"pid": n, "c": "ab"[n % 2]} for n in range(100)]) as data:
        answer = data.ask("SELECT COUNT(*) FROM t WHERE (SELECT COUNT(*) FROM t x WHERE x.c = t.c) > 10")
    assert UNDECLARED_KEYS in answer["notes"]
