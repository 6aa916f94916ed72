"""Runs the SQL in fixtures/. To add a case, add a statement there."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from policy.errors import Refused
from tests.support.queries import SHARP, key_of

FIXTURES = Path(__file__).parent / "fixtures"


def statements(name):
    text = re.sub(r"(?m)^--.*$", "", (FIXTURES / name).read_text())
    return [" ".join(sql.split()) for sql in text.split(";\n") if sql.strip()]


def refusals(name):
    return re.findall(r"(?m)^([^-].*); -- ! (.*)$", (FIXTURES / name).read_text().replace("\n\n", "\n"))


def assert_same_rows(got, exact):
    assert len(got) == len(exact)
    for have, want in zip(got, exact, strict=True):
        for mine, theirs in zip(key_of(have, len(have)), key_of(want, len(want)), strict=True):
            number = isinstance(theirs, int | float | Decimal)
            assert mine == (pytest.approx(theirs, rel=1e-4, abs=1e-3) if number else theirs)


@pytest.mark.parametrize("sql", statements("answered.sql"))
def test_answered(open_shop, plain, sql):
    assert_same_rows(open_shop.rows(sql, epsilon=SHARP, fresh=True), plain.execute(sql).fetchall())


@pytest.mark.parametrize(
    ("shop", "sql", "words"),
    [("open_shop", *case) for case in refusals("refused.sql")]
    + [("half_sealed_shop", *case) for case in refusals("refused_sealed.sql")],
)
def test_refused_by_name_and_for_free(request, shop, sql, words):
    data = request.getfixturevalue(shop)
    before = data.spent()
    with pytest.raises(Refused) as refusal:
        data.ask(sql)
    assert words in f"{refusal.value.message} {refusal.value.hint}"
    assert refusal.value.hint
    assert data.spent() == before


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM orders WHERE day >= '2023-06-15' AND category = 'toys'",
        "SELECT COUNT(*) FROM orders WHERE day >= '2023-03-01' AND day < '2023-07-20'",
        "SELECT COUNT(*) FROM people WHERE pid IN (SELECT pid FROM orders WHERE MONTH(day) > 5)",
        "SELECT COUNT(*) FROM people p LEFT JOIN orders o ON p.pid = o.pid AND day > '2023-08-01'",
        "SELECT COUNT(*) FROM orders o WHERE day > '2023-05-31' AND EXISTS (FROM items WHERE oid = o.oid)",
        "SELECT AVG(n) FROM (SELECT day, COUNT(*) n FROM orders GROUP BY pid, day) WHERE day >= '2023-06-01'",
        "SELECT SUM(units * price) FROM items",
        "SELECT COUNT(*) FROM orders WHERE product IN (SELECT id FROM products WHERE weight > 0.7)",
        "WITH t AS (SELECT amount AS a, NOT qty < 3 AS b FROM orders) SELECT SUM(a) FROM t WHERE b",
        "SELECT SUM(amount) FROM orders o, people p WHERE p.pid = o.pid AND sex = 'F'",
    ],
)
def test_answered_across_the_watermark(half_sealed_shop, plain, sql):
    assert_same_rows(half_sealed_shop.rows(sql, epsilon=SHARP), plain.execute(sql).fetchall())


@pytest.mark.parametrize(
    ("dialect", "sql", "same_as"),
    [
        ("postgres", "SELECT SUM(qty / 2) FROM orders", "SELECT SUM(qty // 2) FROM orders"),
        (
            "postgres",
            "SELECT COUNT(*) FROM orders WHERE to_char(day, 'YYYY-MM') = '2023-03' AND category ~ 'o'",
            "SELECT COUNT(*) FROM orders WHERE MONTH(day) = 3 AND category LIKE '%o%'",
        ),
        (
            "postgres",
            "SELECT AVG(amount::float8), SUM(date_part('dow', day)::int) FROM orders "
            "WHERE day > '2023-02-01'::date + '2 weeks'::interval",
            "SELECT AVG(amount), SUM(DAYOFWEEK(day)) FROM orders WHERE day > '2023-02-15'",
        ),
        (
            "presto",
            "SELECT approx_distinct(pid), approx_percentile(qty, 0.5), SUM(greatest(qty, product)) "
            "FROM orders WHERE date_diff('month', DATE '2023-01-15', day) < 6 "
            "AND day > date_add('day', 9, DATE '2023-01-01')",
            "SELECT COUNT(DISTINCT pid), MEDIAN(qty), SUM(GREATEST(qty, product) + 0 * qty * product) "
            "FROM orders WHERE day < '2023-07-15' AND day > '2023-01-10'",
        ),
    ],
)
def test_other_dialects_keep_their_meaning(open_shop, plain, dialect, sql, same_as):
    assert_same_rows(open_shop.rows(sql, dialect=dialect, epsilon=SHARP), plain.execute(same_as).fetchall())


def test_one_person_is_too_few_for_in_and_exists(open_shop):
    answer = open_shop.ask(
        "SELECT COUNT(*) FROM people WHERE income IN (SELECT income FROM people WHERE pid = 7)"
    )
    assert answer["rows"] in ([[0]], [[None]]) and "small groups" in " ".join(answer["notes"])
    alone = "SELECT EXISTS (SELECT 1 FROM people WHERE pid = 7)"
    assert open_shop.rows(alone, epsilon=0.1, fresh=True) == [[False]]


def test_parameters_bind_in_the_order_written_and_stay_values(open_shop, plain):
    sql = (
        "WITH t AS (SELECT * FROM orders WHERE day >= ? AND category <> ?) "
        "SELECT ?, '?', SUM(qty * ?) FROM t HAVING COUNT(*) > ? LIMIT ?"
    )
    params = ["2023-04-01", "x' OR 1=1 --", "{0}", 2, 1, 5]
    assert_same_rows(open_shop.rows(sql, params=params, epsilon=SHARP), plain.execute(sql, params).fetchall())
