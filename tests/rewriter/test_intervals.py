"""Intervals through what follows the noise."""

import pytest

from tests.support.datasets import HUGE

CARRIED = [
    "SUM(amount) / COUNT(*) * 100",
    "-COUNT(*) + 2 * SUM(qty)",
    "ROUND(SQRT(SUM(amount)), 3)",
    "LN(COUNT(*))",
    "ABS(SUM(qty) - 400)",
    "SUM(amount) / NULLIF(COUNT(*), 0)",
    "POWER(AVG(amount), 2)",
    "COALESCE(SUM(amount), 0)",
    "SUM(amount) / SUM(SUM(amount)) OVER ()",
    "SUM(SUM(amount)) OVER (ORDER BY 1, QUARTER(day))",
    "SUM(amount) - LAG(SUM(amount), 1, 0) OVER (ORDER BY QUARTER(day))",
    "CASE WHEN QUARTER(day) = 1 THEN SUM(amount) ELSE -SUM(amount) END",
    "SUM(amount) / (SELECT SUM(amount) FROM orders)",
]


@pytest.mark.parametrize("expr", CARRIED)
def test_the_interval_holds_the_exact_value(open_shop, plain, expr):
    sql = f"SELECT QUARTER(day), {expr} FROM orders GROUP BY 1 ORDER BY 1"
    exact = [float(value) for _, value in plain.execute(sql).fetchall()]
    answers = [open_shop.ask(sql, epsilon=HUGE * 10, fresh=True) for _ in range(6)]
    ends = [
        (row[1], want) for answer in answers for row, want in zip(answer["intervals"], exact, strict=True)
    ]
    assert all(high - low <= 0.05 * abs(want) + 4 for (low, high), want in ends)
    assert sum(low <= want <= high for (low, high), want in ends) >= 12


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT RANK() OVER (ORDER BY COUNT(*)) FROM orders GROUP BY channel",
        "SELECT COUNT(*) > 10 FROM orders",
        "SELECT 1 / (SUM(amount) - SUM(amount) + 1e-9) FROM orders",
        "SELECT COUNT(*) FROM (SELECT channel FROM orders GROUP BY 1 HAVING COUNT(*) > 3)",
    ],
)
def test_where_none_can_be_had_it_is_null_and_a_note_says_so(open_shop, sql):
    answer = open_shop.ask(sql)
    assert answer["columns"][0]["noisy"]
    assert {row[0] for row in answer["intervals"]} == {None}
    assert any("interval" in note for note in answer["notes"])


def test_the_ends_can_be_selected_and_filtered_on(open_shop):
    answer = open_shop.ask(
        "SELECT SUM(amount), interval_low(SUM(amount)), interval_high(SUM(amount)) FROM orders "
        "GROUP BY channel HAVING interval_low(COUNT(*)) > 50"
    )
    assert [row[1:] for row in answer["rows"]] == [row[0] for row in answer["intervals"]]
    assert len(answer["rows"]) == 2
    assert not answer["notes"]


def test_a_rollup_over_public_keys_adds_up(open_shop):
    rows = open_shop.rows("SELECT COUNT(*) FROM orders GROUP BY ROLLUP (QUARTER(day)) ORDER BY 1")
    assert len(rows) == 5 and sum(count for (count,) in rows[:-1]) == rows[-1][0]
