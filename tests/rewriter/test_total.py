"""No expression that the binder takes can raise, whatever one person's row holds."""

import itertools
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from chunks.duck import connect
from policy import types
from policy.errors import HushqlError, Refused, TooLarge
from policy.load import parse_policy
from rewriter import tree
from rewriter.binding.functions import FUNCTIONS, INTERVAL_ENDS
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.facts import Facts, TableFacts
from rewriter.planner import plan_query
from rewriter.render import PRIVATE

EXTREMES = {
    "i": (types.INTEGER, pa.int64(), [0, -1, 1, 13, 2**63 - 1, -(2**63), None]),
    "f": (types.DOUBLE, pa.float64(), [0.0, -1.0, 0.5, 1e308, -1e308, 5e-324, None]),
    "m": (
        types.SqlType("decimal", 18, 2),
        pa.decimal128(18, 2),
        [Decimal("9" * 16 + ".99"), Decimal("-0.01"), 0],
    ),
    "w": (
        types.SqlType("decimal", 38, 20),
        pa.decimal128(38, 20),
        [Decimal("9" * 18 + "." + "9" * 20), 0, -1],
    ),
    "t": (
        types.TEXT,
        pa.string(),
        ["", "n/a", "é\\", "1e999", "nan", "infinity", "0000-01-01", "9" * 50, "2020-01-01 00:00:00+99"],
    ),
    "d": (types.DATE, pa.date32(), [date.min, date.max, None]),
    "s": (types.TIMESTAMP, pa.timestamp("us"), [datetime.min, datetime.max]),
    "b": (types.BOOLEAN, pa.bool_(), [True, False, None]),
}
POLICY = parse_policy("budget: {epsilon: 1}\ntables: {x: {public: true}}")
FACTS = Facts(POLICY, {"x": TableFacts({name: spec[0] for name, spec in EXTREMES.items()})}, (), date.today())

# Columns, and values that only an expression can make: infinity, NaN, 38 digits, the year 0.
OPERANDS = [
    *EXTREMES,
    "(f * f)",
    "(f * f - f * f)",
    "(i * i)",
    "CAST(t AS DATE)",
    "DATE_TRUNC('decade', d)",
]
UNITS = ["decade", "year", "quarter", "month", "week", "day", "hour", "second"]
ONE = [
    *(f"{name}($)" for name in FUNCTIONS if name.isidentifier() and name not in INTERVAL_ENDS),
    *(f"CAST($ AS {to})" for to in ["INT", "HUGEINT", "DECIMAL(4,3)", "DECIMAL(38,30)", "DOUBLE", "DATE"]),
    *(f"CAST($ AS {to})" for to in ["TIMESTAMP", "VARCHAR", "BOOLEAN"]),
    *(f"DATE_TRUNC('{unit}', $)" for unit in UNITS),
    *(f"DATE_DIFF('{unit}', $, DATE '9999-12-31')" for unit in UNITS),
    *(f"$ {sign} INTERVAL (i) {unit}" for unit in UNITS for sign in "+-"),
    *(
        f"$ {sign} INTERVAL {count} {unit}"
        for count, unit in [(10**4, "year"), (10**7, "day")]
        for sign in "+-"
    ),
    "-$",
    "$ // -1",
    "$ % -1",
    "$ // 0",
    "$ / 0",
    "ROUND($, 1)",
    "ROUND($, -15)",
    "TRUNC($, 15)",
    "POWER($, -1)",
    "POWER($, 0.5)",
    "$ LIKE '%!_' ESCAPE '!'",
    "$ ILIKE 'É%'",
    "STRFTIME($, '%Y %j %G %V %A %f %y')",
    "STRPTIME($, '%Y-%m-%d')",
    "MAKE_DATE($, i, i)",
    "REGEXP_EXTRACT($, '(a)|(.)', 2)",
    "SUBSTRING(t, $, $)",
    "SPLIT_PART(t, t, $)",
    "$ IN (1, 2.5)",
    "$ > 9223372036854775807",
    "$ + 1 > 0.5",
    "$ * 2 = 1",
    "$ - 1 < -5",
]
TWO = [
    "$ + $",
    "$ - $",
    "$ * $",
    "$ / $",
    "$ // $",
    "$ % $",
    "$ < $",
    "$ = $",
    "$ || $",
    "POWER($, $)",
    "COALESCE($, $)",
    "LEFT($, $)",
    "LOG($, $)",
]
AGGREGATES = [
    "SUM($)",
    "AVG($)",
    "STDDEV($)",
    "CORR($, f)",
    "COVAR_POP($, $)",
    "MEDIAN($)",
    "QUANTILE_DISC($, 0.3)",
    "SUM($) OVER ()",
    "AVG($) OVER (ORDER BY i)",
    "LAG($, 1, 0) OVER ()",
]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    # The lists' lengths differ, so cycling through them pairs each value with many others.
    columns = {
        name: pa.array([values[(row + row // 9 * shift) % len(values)] for row in range(189)], arrow)
        for shift, (name, (_, arrow, values)) in enumerate(EXTREMES.items())
    }
    connection = connect(tmp_path_factory.mktemp("spill"))
    connection.register("incoming", pa.table(columns))
    connection.execute("CREATE TABLE rows_x AS FROM incoming; SET threads = 1")
    return connection


@pytest.mark.parametrize("templates", [ONE, TWO, AGGREGATES], ids=["one", "two", "aggregates"])
def test_no_value_makes_an_expression_raise(db, templates):
    ran = 0
    for template in templates:
        pairs = itertools.product(OPERANDS, repeat=2) if templates is TWO else ((x, x) for x in OPERANDS)
        selects = []
        for first, second in pairs:
            sql = f"SELECT {template.replace('$', first, 1).replace('$', second)} FROM x"
            try:
                query = bind(parse(sql).query, FACTS, (), "duckdb", tree.Names())
            except Refused:
                continue
            selects.append(
                f"SELECT max(hash(v)) FROM ({PRIVATE.select(query.relation, [('v', query.outputs[0][1])])})"
            )
        for select in selects:
            try:
                db.execute(select).fetchall()
            except Exception as error:
                pytest.fail(f"{select}: {error}")
        ran += len(selects)
    assert ran > 3 * len(templates)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "(" * 3000 + "1" + ")" * 3000,
        "SELECT " + "SQRT(" * 25 + "f" + ")" * 25 + " FROM x",
        "SELECT " + " + ".join(["f"] * 3000) + " FROM x",
        "WITH t0 AS (FROM x)"
        + "".join(f", t{n + 1} AS (SELECT 1 FROM t{n} a, t{n} b)" for n in range(40))
        + " FROM t40",
        "SELECT f AS a0" + "".join(f", a{n} + a{n} AS a{n + 1}" for n in range(60)) + " FROM x",
    ],
    ids=["brackets", "guards", "chain", "ctes", "aliases"],
)
def test_a_query_that_would_blow_up_is_refused(sql):
    with pytest.raises(HushqlError) as refusal:
        plan_query(sql, (), FACTS)
    assert isinstance(refusal.value, TooLarge)
