"""Filters that can't match, and what a refusal offers in their place."""

from datetime import date

import pytest

from policy.errors import Refused
from tests.support.datasets import make_dataset

POLICY = """
budget: {epsilon: 1000, delta: 0.01}
tables:
  sales:
    unit: pid
    keep_rows: forever
    time: {column: day, chunk: month, from: 2023-01-01, to: 2024-12-31}
    columns: {day: date, amount: {min: 0, max: 500}, channel: {values: [web, store]}, shop: text}
rollups:
  takings: {sql: "SELECT channel, SUM(amount) FROM sales GROUP BY ALL"}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [
        {"pid": p, "day": date(2024, 1 + p % 2, 5), "amount": 5, "channel": "web", "shop": "a"}
        for p in range(99)
    ]
    rows += [row | {"channel": "phone"} for row in rows]
    with make_dataset(tmp_path_factory.mktemp("offers"), POLICY) as made:
        made.ingest(date(2024, 1, 1), date(2024, 2, 29), sales=rows)
        made.seal(date(2024, 2, 1))
        yield made


def refusal_of(data, sql):
    before = data.spent()
    with pytest.raises(Refused) as refused:
        data.ask(sql)
    assert data.spent() == before
    return refused.value


@pytest.mark.parametrize(
    ("test", "hint"),
    [
        ("channel = 'Web'", "Did you mean 'web'?"),
        ("channel IN ('Store.', 'WEB')", "Did you mean 'store'?"),
        ("day < '2020-01-01'", "from 2024-01-01 to 2024-02-29"),
        ("YEAR(day) = 2023", "from 2024-01-01 to 2024-02-29"),
        ("amount > 500", "count as 500"),
        ("0 > amount", "count as 0"),
    ],
)
def test_a_filter_that_cannot_match_is_refused_for_free(data, test, hint):
    refusal = refusal_of(data, f"SELECT COUNT(*) FROM sales WHERE {test}")
    assert "Nothing can match" in refusal.message and hint in refusal.hint


@pytest.mark.parametrize(
    "test", ["channel NOT IN ('web', 'store')", "channel IN ('x', 'web')", "amount >= 500"]
)
def test_one_that_can_is_answered(data, test):
    assert data.ask(f"SELECT COUNT(*) FROM sales WHERE day >= '2024-02-01' AND {test}")["cost"]["epsilon"]


@pytest.mark.parametrize("test", ["channel = 'phone'", "channel IN ('Web', 'phone')"])
def test_rows_with_an_undeclared_value_can_match(data, test):
    answer = data.ask(f"SELECT COUNT(*) FROM sales WHERE day >= '2024-02-01' AND {test}", epsilon=100)
    assert answer["rows"][0][0] == pytest.approx(49, abs=5)
    assert any("not among the declared values" in note for note in answer["notes"])


@pytest.mark.parametrize("keys", ["DATE_TRUNC('month', day)", "MONTH(day), YEAR(day), channel"])
def test_time_that_no_batch_covers_has_no_mean(data, keys):
    sql = f"SELECT AVG(amount), {keys} FROM sales WHERE day >= '2024-02-01' GROUP BY ALL ORDER BY 2"
    for asked in (sql, f"{sql} DESC"):
        means = [row[0] for row in data.ask(asked)["rows"] if row[1] not in (2, "2024-02-01")]
        assert len(means) >= 10 and set(means) == {None}
    assert any(row[0] is not None for row in data.ask(sql)["rows"])


def test_one_empty_part_gets_a_note(data):
    part = "SELECT COUNT(*) FROM sales WHERE channel = "
    notes = data.ask(f"{part} 'web' UNION ALL {part} 'Store'", dry_run=True)["notes"]
    assert any("Did you mean 'store'?" in note for note in notes)


@pytest.mark.parametrize(
    ("sql", "offered"),
    [
        (
            "SELECT COUNT(*) FROM sales WHERE channel = 'web' AND amount > 3",
            "SELECT COUNT(*) FROM sales WHERE channel = 'web'",
        ),
        (
            "SELECT shop, channel, COUNT(*) FROM sales GROUP BY 1, 2 ORDER BY 3 DESC, shop",
            "SELECT channel, COUNT(*) FROM sales GROUP BY 1 ORDER BY 2 DESC",
        ),
        ("SELECT MEDIAN(amount), COUNT(*) FROM sales WHERE amount > 3", "SELECT COUNT(*) FROM sales"),
        ("SELECT MEDIAN(amount), AVG(amount) FROM sales", "SELECT AVG(amount) FROM sales"),
    ],
)
def test_the_nearest_queries_that_work(data, sql, offered):
    refusal = refusal_of(data, sql)
    in_open_time, nearest = (each["sql"] for each in refusal.ways_on["offers"])
    assert "sales.day >= CAST('2024-02-01' AS DATE)" in in_open_time and in_open_time in refusal.hint
    assert nearest == offered and refusal.ways_on["owner_can_help"]
