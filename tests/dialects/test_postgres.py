"""The Postgres dialect against a real PostgreSQL. benchmarks/postgres_meaning.py compares many more."""

import random
from decimal import Decimal

import pytest

from policy.errors import Refused
from rewriter.binding.dialects.postgres import Postgres
from rewriter.scalars import numbers
from tests.support.postgres_meaning import FORMS, Comparison
from tests.support.real_postgres import real_postgres

D = "DATE '1997-03-09'"


@pytest.fixture(scope="module")
def postgres():
    with real_postgres() as server, server.connect() as connection:
        yield connection


@pytest.fixture(scope="module")
def comparison(postgres):
    return Comparison(postgres)


@pytest.mark.parametrize("depth", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_generated_expressions_have_postgresqls_values(comparison, depth):
    before = comparison.tally["expressions compared"]
    faults = comparison.faults(random.Random(depth), FORMS, depth)
    assert not faults, "\n".join(faults)
    assert comparison.tally["expressions compared"] - before > 0.8 * len(FORMS)


def test_the_comparison_sees_duckdbs_meaning(comparison, monkeypatch):
    monkeypatch.setattr(Postgres, "divide", lambda _, left, right: numbers.divide(left, right))
    assert "PostgreSQL" in comparison.fault("k / 2")


@pytest.mark.parametrize(
    "expression",
    [
        f"to_char({D}, 'Mon YYYY FMMonth Day D HH')",
        "to_char(d, 'YYYY-\"Q\"Q IYYY-IW WW W DDD DY ID')",
        "to_char(d, 'FMWW FMW FMIW FMDDD')",
        "d >= to_date('Mar 1998', 'Mon YYYY')",
        "s >= to_timestamp('1998-01-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US')",
        "d >= '1998-01-01 12:00:00'",
        "d BETWEEN '1998-01-01T05:01:17Z' AND '2021-01-03T00:00:17.123Z'",
        "date_trunc('month', d) >= '1998-01-01 12:00:00'",
        "date_trunc('year'::VARCHAR, d) = '1998-01-01'",
        "date_trunc('week', d + INTERVAL '1 day') + INTERVAL '-1 day'",
        "timezone('UTC', s)",
        "s <= '1997-12-31 23:59:59.9999999'",
        "s < TIMESTAMPTZ '1998-01-01 10:00 UTC'",
        "d IN (s, '1998-01-01 12:00')",
        "regexp_replace(t, '^0*', '#', 'g')",
        "ceil(extract(month from d) / 3)",
        "floor(k) / 2 + round(k) / 2",
        "floor((m - 0.0) / 0.1) * 0.1",
        "round(100.0 * k / 7, 1) || '%'",
        "round(1.005 / 1, 2)",
        "div(7.5, 2)",
        "extract(second from s)",
        "round(f)",
        "substring(t from '2')",
        "substr(t, -2)",
        "0.00000000001234::numeric * 1e12",
        "DATE '2024-02-29' + INTERVAL '1 year 1 month'",
        "TIMESTAMP '1970-01-01' + 1700000000 * INTERVAL '1 second'",
        "regexp_replace(t, '^\\s+|\\s+$', '', 'g')",
    ],
)
def test_what_tools_and_reports_send_is_answered(comparison, expression):
    before = comparison.tally["expressions compared"]
    assert comparison.fault(expression) is None
    assert comparison.tally["expressions compared"] == before + 1


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(k::int) / count(*) FROM x",
        "SELECT sum(k) / count(*) FROM x",
        "SELECT sum(1) FILTER (WHERE b) * 100 / count(*) FROM x",
        "SELECT sum(CASE WHEN b THEN 1 ELSE 0 END) * 100 / count(*) FROM x",
        "SELECT sum(k::int * k::int + 1) / 7 FROM x",
        "SELECT sum(length(t)::bigint) / 7 FROM x",
        "SELECT a / 7 + b / 7 FROM (SELECT sum(k) AS a, sum(k::int) AS b FROM x) t",
        "SELECT y / 7 FROM (SELECT extract(year FROM d) AS y FROM x GROUP BY 1) t ORDER BY 1",
        "SELECT v / 2 FROM (SELECT 1 AS v UNION ALL SELECT floor(3.5)) t ORDER BY 1",
        "SELECT v / 2 FROM (VALUES (1), (3.)) t(v) ORDER BY 1",
        "SELECT round(avg(v)) + round(avg(v::float8)) FROM (VALUES (2), (3)) t(v)",
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY v DESC) FROM (VALUES (1), (2), (3), (4)) t(v)",
        "SELECT count(j.k) FROM (x JOIN (VALUES (1), (2)) v(k) USING (k)) AS j",
        "SELECT count(*) FROM x WHERE k <> ALL (SELECT id FROM x WHERE b)",
        "SELECT k FROM x ORDER BY k DESC LIMIT '7'::integer OFFSET CAST(1 AS BIGINT)",
    ],
)
def test_queries_have_postgresqls_rows(comparison, postgres, sql):
    def plain(values):
        return [float(value) if isinstance(value, Decimal) else value for value in values]

    assert plain(comparison.ours(sql)) == pytest.approx(plain(value for (value,) in postgres.execute(sql)))


def test_any_keyword_may_follow_as(comparison, postgres):
    words = [word for (word,) in postgres.execute("SELECT word FROM pg_get_keywords()")]
    named = ", ".join(f"1 AS {word}" for word in words)
    assert comparison.ours(f"SELECT t.select FROM (SELECT {named}) t") == [1]


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("to_char(d, 'DDth')", "th is not supported"),
        ("to_char(s, 'SSSS')", "SSSS"),
        ("to_char(m, '999.9')", "TO_CHAR"),
        ("to_date(t, 'YY-MM')", "TO_DATE"),
        ("to_date('1998 Mar', 'Mon YYYY')", "does not fit"),
        (r"t ~ '\bx'", r"\b"),
        ("substring(t from 'a|ab')", "SUBSTRING"),
        ("regexp_replace(t, 'b*', '-', 'g')", "empty text"),
        ("regexp_matches(t, 'a')", "REGEXP_MATCHES"),
        ("d + INTERVAL '10:30' MINUTE TO SECOND", "MINUTE TO SECOND"),
        ("s > '1997-03-09 12:30 AM'", "12:30 AM"),
        ("(k / 10.0) % 0.1", "quotient"),
        ("t::char(3)", "CHAR(3)"),
        ("(m / 3)::text", "quotient"),
        ("'1.5'::int", "not a valid INT"),
        ("s AT TIME ZONE 'Asia/Tokyo'", "AT TIME ZONE"),
        ("date_trunc('month', d) - d", "timestamps"),
    ],
)
def test_what_is_not_built_is_refused_by_name(comparison, expression, name):
    with pytest.raises(Refused) as refusal:
        comparison.ours(f"SELECT {expression} FROM x")
    assert name in refusal.value.message
