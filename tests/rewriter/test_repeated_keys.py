"""References to a key that one person's rows repeat, as the lines of a ticket do."""

from datetime import date

import pyarrow as pa
import pytest

from policy.errors import BadInput, Refused
from tests.rewriter.test_hidden_work import price
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.queries import SHARP
from tests.support.shop import plain_duckdb

POLICY = """
tables:
  sales:
    unit: pid
    time: {column: day, chunk: month, from: 2023-01-01, to: 2023-02-28}
    keep_rows: forever
  returns: {unit: {via: ticket, references: sales.ticket}, keep_rows: forever}
"""
JOINED = "SELECT COUNT(*), SUM(refund) FROM returns JOIN sales USING (ticket)"
ROLLUP = f"rollups:\n  joined: {{sql: '{JOINED}'}}\n"
DECLARED = POLICY.replace("sales.ticket", "sales.ticket, repeats: true")
SALES = [
    {"pid": ticket // 2, "ticket": ticket, "day": date(2023, 1 + ticket % 2, 9), "item": item}
    for ticket in range(80)
    for item in range(1 + ticket % 3)
]
RETURNS = [{"ticket": t, "item": item, "refund": t % 7} for t in range(0, 80, 5) for item in (0, 1)]
TABLES = {"sales": pa.Table.from_pylist(SALES), "returns": pa.Table.from_pylist(RETURNS)}


def assert_right(data, sql):
    (exact,) = plain_duckdb(TABLES).execute(sql).fetchall()
    assert data.rows(sql, epsilon=SHARP) == [list(exact)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with make_dataset(tmp_path_factory.mktemp("tickets"), POLICY, **TABLES) as data:
        yield data


def test_joins_on_the_ticket_are_answered(shop):
    for sql in (
        JOINED,
        "SELECT COUNT(*), SUM(refund) FROM returns",
        "SELECT COUNT(*), COUNT(refund) FROM sales LEFT JOIN returns USING (ticket, item)",
        "SELECT COUNT(*) FROM sales a JOIN sales b USING (ticket) JOIN returns USING (ticket)",
        "SELECT COUNT(*) FROM sales WHERE ticket IN (SELECT ticket FROM returns)",
    ):
        assert_right(shop, sql)


def test_the_plan_does_not_show_whether_anyone_repeats_a_ticket(shop, tmp_path):
    single = pa.Table.from_pylist([row for row in SALES if row["item"] == 0])
    with make_dataset(tmp_path, POLICY, sales=single, returns=TABLES["returns"]) as other:
        first, second = (data.ask(f"EXPLAIN {JOINED}", fresh=True) for data in (shop, other))
    assert (first["rows"], first["notes"]) == (second["rows"], second["notes"])
    assert "uses at most" in str(first)


@pytest.mark.parametrize("change", [{"pid": 99}, {"day": date(2023, 2, 1)}])
def test_a_ticket_of_two_people_or_chunks_is_refused(shop, change):
    with pytest.raises(BadInput, match="another person or chunk"):
        shop.ingest(sales=pa.Table.from_pylist([SALES[0] | change]))


def test_a_rollup_cannot_take_the_ticket_for_unique(shop, tmp_path):
    with pytest.raises(BadInput) as refusal:
        make_dataset(tmp_path, POLICY + ROLLUP, **TABLES)
    assert "repeats: true" in refusal.value.hint
    text = hushql("policy", "show", shop.path).out
    result = hushql("policy", "apply", shop.path, "-", stdin=text + ROLLUP)
    assert result.status == 2 and "repeats: true" in result.err
    assert hushql("policy", "apply", shop.path, "-", stdin=text.replace(POLICY, DECLARED)).status == 0


def test_a_sealed_join_does_not_answer_for_the_child_alone(tmp_path):
    with make_dataset(tmp_path, DECLARED + ROLLUP, **TABLES) as data:
        data.seal(date(2023, 2, 1))
        assert_right(data, JOINED)
        with pytest.raises(Refused, match="rollup"):
            data.ask("SELECT SUM(refund) FROM returns")


def test_a_key_that_may_repeat_is_priced_between_a_unique_one_and_none(shop, tmp_path):
    sql = "SELECT COUNT(*) FROM sales a JOIN sales b USING ({}) WHERE SIN(a.item + b.item) > 0"
    single = pa.Table.from_pylist([row for row in SALES if row["item"] == 0])
    with make_dataset(tmp_path, DECLARED.replace("true", "false"), sales=single) as unique:
        assert (
            price(unique, sql.format("ticket"))
            < price(shop, sql.format("ticket"))
            < price(shop, sql.format("pid"))
        )
