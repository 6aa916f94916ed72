"""Pins the allow-list: on hostile values, Spark gives what DuckDB gives, and raises on none."""

import math
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from itertools import product

import pyarrow as pa
import pytest

from chunks.ingest.people import person_sql
from chunks.spark.dialect import to_spark
from chunks.spark.rows import SparkRows
from chunks.spark.workspace import frame_of
from chunks.store.duck import connect
from policy.errors import Refused
from policy.load import parse_policy
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.facts import Facts, TableFacts
from rewriter.render import PRIVATE
from rewriter.tree import Names

POLICY = "budget: {epsilon: 1}\ntables: {t: {unit: id, keep_rows: forever}}"
MONEY = SqlType("decimal", 10, 2)
TYPES = {"id": INTEGER, "i": INTEGER, "j": INTEGER, "x": DOUBLE, "y": DOUBLE, "m": MONEY}
TYPES |= {"s": TEXT, "d": DATE, "ts": TIMESTAMP, "b": BOOLEAN}
KINDS = {"rows_t": {name: type.kind for name, type in TYPES.items()}}
INTEGERS = [None, 0, 1, -1, 7, -7, 2**63 - 1, -(2**63), 2**31, 3]
DOUBLES = [None, 0.0, 2.5, -2.5, 3.5, 1e308, -1e308, 5e-324, 2.0**63, 0.49999999999999994]
OTHERS = {
    "m": [None, *map(Decimal, ["0.00", "2.50", "-2.50", "-0.05", "99999999.99", "-99999999.99"])],
    "s": [None, "", "a", "a\\b", "${spark.app.name}", "it's", "é😀x", "a\nb", "A%", "1.5", " 12 "],
    "d": [None, date(1, 1, 1), date(1582, 10, 10), date(1969, 12, 31), date(2021, 1, 3), date.max],
    "ts": [None, datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999999), datetime.max],
    "b": [None, True, False],
}

SAME = [
    "i + j; i - j; i * j; -i; abs(i); i // j; i % j; i / j; m * m * i; m + i; m % j; m / j; sign(i); sign(m)",
    "x + y; x * y; x / y; x % y; floor(x); ceil(x); trunc(x); sign(x); floor(x * y); trunc(x * y); sqrt(x)",
    "ln(x); log10(x); log2(x); exp(x); pow(x, y); pow(x, 2); isnan(x * y * 0); isinf(x * y); isfinite(x * y)",
    "floor(m); ceil(m); trunc(m); round(m); round(m, 1); least(i, j); greatest(x, y); coalesce(m, i, 0)",
    "CAST(x AS BIGINT); CAST(m AS BIGINT); CAST(i * j AS BIGINT); CAST(i AS DECIMAL(5,2)); CAST(b AS BIGINT)",
    "CAST(x AS HUGEINT); CAST(x * 1.2345e25 AS HUGEINT); CAST(x * 3.1234e37 AS HUGEINT)",
    "CAST(m AS DECIMAL(4,1)); CAST(i AS DOUBLE); CAST(m AS DOUBLE); CAST(i AS TEXT); CAST(d AS TEXT)",
    "CAST(b AS TEXT); CAST(ts AS DATE); CAST(d AS TIMESTAMP); CAST(i * j AS TEXT); nullif(i, j); x < y",
    "i IN (1, 7); i NOT IN (1, 7); i IS NOT DISTINCT FROM j; b OR i > 0; NOT b AND m BETWEEN 0 AND 3",
    "CASE WHEN b THEN m WHEN i IS NULL THEN 1 END; d < DATE '1970-01-01'; ts >= TIMESTAMP '1970-01-01'",
    "year(d); quarter(d); month(ts); day(d); week(d); dayofweek(d); isodow(d); dayofyear(d); last_day(d)",
    "hour(ts); minute(ts); second(ts); date_trunc('month', d); date_trunc('week', d); date_trunc('hour', ts)",
    "date_trunc('year', ts); date_trunc('quarter', d); date_trunc('day', ts); date_trunc('second', ts)",
    "s || s; length(s); s < 'é'; s = '${spark.app.name}'; s = 'a\\b'; s = 'it''s'; s LIKE 'a\\%'",
    "s NOT LIKE '%a%'; left(s, 2); substring(s, 2, 2); strpos(s, 'x'); contains(s, ''); starts_with(s, 'a')",
    "ends_with(s, 'b'); s LIKE 'a%b'",
]
REFUSED = {
    "CAST(s AS BIGINT)": "CAST from text to integer",
    "CAST(x AS TEXT)": "CAST from double to text",
    "CAST(x AS DECIMAL(9,2))": "CAST from double to decimal",
    "round(x, 2)": "ROUND of a double",
    "regexp_matches(s, 'a+')": "REGEXP_MATCHES",
    "upper(s)": "UPPER",
    "d + INTERVAL 1 DAY": "interval",
    "date_part('century', d)": "century",
}


def rendered(expressions):
    facts = Facts(parse_policy(POLICY), {"t": TableFacts(TYPES)}, (), date.today())
    query = bind(parse(f"SELECT id, {', '.join(expressions)} FROM t").query, facts, (), "duckdb", Names())
    return PRIVATE.select(query.relation, [(f"v{n}", out[1]) for n, out in enumerate(query.outputs)])


@pytest.fixture(scope="module")
def both(spark, tmp_path_factory):
    """Runs DuckDB's SQL on each engine, and gives the rows of both, by their first column."""
    pairs = list(product(range(10), repeat=2))
    columns = {"id": range(len(pairs))}
    for names, values in (("ij", INTEGERS), ("xy", DOUBLES)):
        columns |= {name: [values[pair[side]] for pair in pairs] for side, name in enumerate(names)}
    columns |= {name: [values[n % len(values)] for n in range(len(pairs))] for name, values in OTHERS.items()}
    table = pa.table(columns | {"_person": columns["id"], "_chunk": columns["d"]})
    with closing(SparkRows(spark)) as rows, connect(tmp_path_factory.mktemp("duck")) as db:
        db.register("rows_t", table)
        rows.name("rows_t", frame_of(spark, table).repartition(1))

        def run(sql):
            tables = db.sql(sql).to_arrow_table(), rows.fetch(sql)
            return [sorted(zip(*(each.to_pylist() for each in t), strict=True)) for t in tables]

        yield run


def alike(a, b):
    if isinstance(a, float) and b is not None:  # LN, EXP and POWER may differ in the last bit
        return math.isclose(a, b, rel_tol=1e-15) or (a != a and b != b)
    return a == b


def test_every_allowed_expression_means_the_same(both):
    expressions = "; ".join(SAME).split("; ")
    ours, theirs = both(rendered(expressions))
    differences = {
        expression: (row[0], a, b)
        for row, other in zip(ours, theirs, strict=True)
        for expression, a, b in zip(expressions, row[1:], other[1:], strict=True)
        if not alike(a, b)
    }
    assert differences == {}


def test_sums_have_128_bits(both):
    ours, theirs = both(
        "SELECT id % 7, SUM(abs(CAST(i AS HUGEINT))), SUM(j), SUM(m), AVG(m), "
        "SUM(j) FILTER (y IS NOT NULL), bool_or(b), bool_and(b), "
        "COUNT(DISTINCT s), MAX(xor(i, CAST(d - DATE '1970-01-01' AS BIGINT))) FROM rows_t GROUP BY 1"
    )
    assert max(row[1] for row in ours) > 2**64
    assert all(alike(*pair) for rows in zip(ours, theirs, strict=True) for pair in zip(*rows, strict=True))


def test_the_differences_that_the_translation_exists_for(spark, tmp_path):
    differing = {
        "TRY_CAST(2.7 AS BIGINT)": (3, 2),
        "TRY_CAST('1.5' AS BIGINT)": (2, None),
        "CAST(1 AS DOUBLE) / 0": (math.inf, None),
        "sum(9223372036854775807) + sum(1)": (2**63, -(2**63)),
    }
    listed = f"SELECT {', '.join(differing)}, hash(1), "
    with connect(tmp_path) as db:
        *ours, our_hash, our_log = db.execute(listed + "TRY(ln(0))").fetchone()
        (person,) = db.execute(f"SELECT {person_sql(b'k', chr(39) * 2)}").fetchone()
    digest = "CAST(conv(left(md5('6b'), 16), 16, -10) AS BIGINT)"
    *theirs, their_hash, their_log, their_person = spark.sql(f"{listed} ln(0), {digest}").first()
    assert list(zip(ours, theirs, strict=True)) == list(differing.values())
    assert our_hash != their_hash
    assert (our_log, their_log) == (-math.inf, None)
    assert person == their_person
    assert spark.sql(to_spark("SELECT hash(1, NULL) <> hash(NULL, 1)", {})).first()[0]


@pytest.mark.parametrize(("expression", "name"), REFUSED.items())
def test_the_rest_is_refused_by_name(expression, name):
    with pytest.raises(Refused, match=f"{name}.* not supported on Spark"):
        to_spark(rendered([expression]), KINDS)


@pytest.mark.parametrize("sql", ["SELECT TRY(ln(x)) FROM rows_t", "SELECT sum(x ORDER BY x) FROM rows_t"])
def test_what_spark_has_no_form_of_is_refused(sql):
    with pytest.raises(Refused, match=r"TRY|SUM of doubles"):
        to_spark(sql, KINDS)
