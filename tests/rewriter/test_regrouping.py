"""Aggregates over released groups."""

import pytest

from rewriter.grouping_sets import NULL_KEYS
from rewriter.people.lowering import EMPTY_GROUPS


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
