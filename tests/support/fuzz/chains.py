"""Chains: an edge value, passed through one step after another.

A step is a function, an operator or a cast, as SQL with `$` for the value that it takes. The names, types and
units come from the rewriter's own tables. j, g, k, u and e are other columns of the row: an integer, a
double, a decimal, a text and a timestamp.
"""

from dataclasses import dataclass, field
from datetime import date
from functools import cache

from policy.errors import HushqlError
from policy.load import parse_policy
from policy.types import INTEGER
from rewriter.binding import aggregates, windows
from rewriter.binding.dialects.base import TYPES
from rewriter.binding.expressions import bind_expr
from rewriter.binding.functions import FUNCTIONS, INTERVAL_ENDS
from rewriter.binding.parse import parse
from rewriter.binding.scope import Binder, Field, Scope
from rewriter.binding.select import bind_query
from rewriter.facts import Facts
from rewriter.render import PRIVATE
from rewriter.scalars import dates, spans
from rewriter.tree import Col, Expr, Window
from tests.support.fuzz.edges import COLUMNS

_CALLS = {
    "=": ["$ = j", "$ = u", "$ = 0.5", "$ = DATE '9999-12-31'"],
    "<>": ["$ <> g"],
    "<": ["$ < k", "$ < e", "$ < -9223372036854775807", "$ < TIMESTAMP '0001-01-01 00:00:01'"],
    ">": ["$ > 9223372036854775807", "$ > DATE '9999-12-30'", "$ > 'a'"],
    "<=": ["$ <= 99999999999999999999999999999999999999"],
    ">=": ["$ >= 0.00000000000000000001", "$ >= TIMESTAMP '9999-12-31 23:59:59.999999'"],
    "between": ["$ BETWEEN -1 AND 9999.5"],
    "is not distinct": ["$ IS NOT DISTINCT FROM $"],
    "is distinct": ["$ IS DISTINCT FROM j"],
    "not": ["NOT $"],
    "if": ["IF(j < 0, $, 0.5)", "IF($, e, DATE '0001-01-01')"],
    "coalesce": ["COALESCE($, k)", "COALESCE($, e)"],
    "nullif": ["NULLIF($, 0)"],
    "*": ["$ * $", "$ * j", "$ * k", "$ * g", "$ * -1", "$ * 99999999999999"],
    "//": ["$ // j", "j // $", "$ // -1"],
    "%": ["$ % j", "k % $", "$ % -1", "$ % 7"],
    "negative": ["-$"],
    "power": ["POWER($, g)", "POWER($, 2)", "POWER(0, $)"],
    "log": ["LOG($)", "LOG($, g)"],
    "pi": ["$ * PI()"],
    "round": ["ROUND($)", "ROUND($, 1)", "ROUND($, -1)", "ROUND($, -15)", "ROUND($, 15)"],
    "trunc": ["TRUNC($)", "TRUNC($, -2)", "TRUNC($, 15)"],
    "||": ["$ || u", "$ || ' 24:00:00'"],
    **{name: [f"{name}($, u)"] for name in ("starts_with", "ends_with", "contains", "strpos")},
    "substring": ["SUBSTRING($, j)", "SUBSTRING($, 2, j)", "SUBSTRING(u, $, $)"],
    **{name: [f"{name}($, j)", f"{name}(u, $)"] for name in ("left", "right")},
    "replace": ["REPLACE($, 'a', 'aa')", "REPLACE($, '-', '')", "REPLACE(u, $, '99')"],
    "split_part": ["SPLIT_PART($, u, j)", "SPLIT_PART(u, '-', $)"],
    "concat_ws": ["CONCAT_WS(u, $, j)"],
    "regexp_matches": ["REGEXP_MATCHES($, '^.9|é')"],
    "regexp_full_match": ["REGEXP_FULL_MATCH($, '9.*')"],
    "regexp_extract": ["REGEXP_EXTRACT($, '(a)|(.)', 2)"],
    "regexp_replace": ["REGEXP_REPLACE($, '^0+|É', '', 'i')", r"REGEXP_REPLACE($, '(.?)', '\1\1-', 'g')"],
    "width_bucket": ["WIDTH_BUCKET($, 0, 100, 7)", "WIDTH_BUCKET(j, $, g, 1000000000)"],
    "date_part": ["DATE_PART('doy', $)"],
    "date_sub": [f"DATE_SUB('{unit}', $, e)" for unit in ("month", "second")],
    "strftime": [
        "STRFTIME($, '%Y-%m-%d')",
        f"STRFTIME($, '%{' %'.join(dates._DAY_CODES + dates._CLOCK_CODES)}')",
    ],
    "strptime": ["STRPTIME($, '%Y-%m-%d %H:%M:%S')"],
    "try_strptime": ["TRY_STRPTIME($, '%Y-%m-%d')"],
    "to_date": ["TO_DATE($, '%Y')"],
    "make_date": ["MAKE_DATE($, 12, 31)", "MAKE_DATE(9999, $, $)"],
}
_SYNTAX = [
    "$ + $", "$ + j", "$ + 0.5", "$ + 1", "$ + g", "$ - k", "j - $", "$ - 9223372036854775807", "$ / g",
    "j / $", "$ IS NULL", "$ IS TRUE", "$ AND j > 0", "$ OR j > 0", "$ IN (1, 2.5, 9999, -1, 0, NULL)",
    "$ IN ('a', '')", "CASE $ WHEN 0 THEN 99 ELSE -99 END", "GREATEST($, j)", "LEAST($, e)", "LEAST($, u)",
    "CONCAT($, $)", "TRIM($)", "LTRIM($, u)", "RTRIM($, '9')",
    "$ LIKE '9%9'", "$ LIKE '\U0010ffff%'", "$ LIKE '%!_' ESCAPE '!'", "$ ILIKE 'É_%'",
    "EXTRACT(epoch FROM $)", "TIME_BUCKET(INTERVAL 1 WEEK, $)", "$ - DATE '0001-01-01'",
    "DATE '9999-12-31' + $", "DATE_ADD($, INTERVAL 1 DAY)", "$ - INTERVAL 1 MICROSECOND",
    "$ + INTERVAL 9998 YEAR", "$ + INTERVAL '1 day 1 year 1 month'", "$ - INTERVAL '1.5 months'",
    "$ + j * INTERVAL 1 SECOND", "$ - INTERVAL (j) MONTH", "$ + g * INTERVAL 1 DAY",
    "e + $ * INTERVAL '1 month -30 days 1 hour'", "TIMESTAMP '1970-01-01' + $ * INTERVAL 1 SECOND",
    "DATE '9999-12-31' - INTERVAL 2 DAY * $",
]  # fmt: skip
_TYPES = [
    *{type.sql: None for type in TYPES.values()},
    *(f"DECIMAL({size})" for size in ("4,3", "4,4", "18,0", "38,0", "38,30")),
]

STEPS = [
    *(sql for name in FUNCTIONS if name not in INTERVAL_ENDS for sql in _CALLS.get(name, [f"{name}($)"])),
    *_SYNTAX,
    *(f"CAST($ AS {type})" for type in _TYPES),
    *(f"DATE_TRUNC('{unit}', $)" for unit in dates._UNITS),
    *(f"DATE_DIFF('{unit}', e, $)" for unit in dates._UNITS),
    *(f"DATE '0001-01-01' + INTERVAL ($) {unit}" for unit in spans.UNITS),
]

_IN_POSTGRES = [
    "ROUND($)", "ROUND($ / 3.0, 2)", "FLOOR($ / 0.1)", "DIV($, k)", "CAST($ AS INT)", "CAST($ AS NUMERIC)",
    "CAST($ AS NUMERIC(9, 2))", "CAST($ AS TEXT)", "CAST($ AS VARCHAR(3))", "CAST($ AS BOOLEAN)",
    "REVERSE($)", "SUBSTR($, j, j)", "SUBSTRING($ FROM '(.)9+')", "SPLIT_PART($, u, j)", "TRIM($)",
    "$ ~* '\\y9.'", "$ SIMILAR TO '(a|9)%'", "REGEXP_REPLACE($, '[^9]+', '<\\&>', 'g')",
    "EXTRACT(second FROM $)", "TO_CHAR($, 'Month FMYYYY WW Q D am HH:MI:SS.MS')", "TO_DATE($, 'YYYY-MM-DD')",
    "TO_TIMESTAMP($, 'YYYY-MM-DD HH24:MI:SS.US')", "$ = ANY('{1,NULL}')", "CAST($ AS TIMESTAMP)",
]  # fmt: skip
_IN_TRINO = [
    "$ / k", "TRY_CAST($ AS SMALLINT)", "CAST($ AS DECIMAL)", "SUBSTR($, j, j)", "SPLIT_PART($, u, j)",
    "REPLACE($, u, '--')", "REGEXP_EXTRACT($, '(a)|(9+)', 2)", "WIDTH_BUCKET($, g, j, 9)", "MILLISECOND($)",
    "FROM_UNIXTIME($)", "DATE_FORMAT($, '%x-%v %r %f')", "DATE_PARSE($, '%Y-%m-%d %T.%f')",
]  # fmt: skip
DIALECT_STEPS = {
    f"/* {dialect} */ {step}": dialect
    for dialect, steps in (("postgres", _IN_POSTGRES), ("trino", _IN_TRINO))
    for step in steps
}
"""Steps with another dialect's meaning. No query can mix them, so they join only the checks of values."""

IN_DUCKDB = {
    "identity($)": "$",
    "DATE '9999-12-31' + $": "DATE '9999-12-31' + CAST($ AS INTEGER)",
    "TO_DATE($, '%Y')": "CAST(STRPTIME($, '%Y') AS DATE)",
    "to_timestamp($)": "CAST(to_timestamp($) AS TIMESTAMP)",
}
"""Where plain DuckDB spells a step differently."""

_SECOND_ARGUMENT = {"quantile_cont": "0.9999999999999999", "quantile_disc": "0.3"}
_SPELLED = {"count_distinct": "COUNT(DISTINCT $)", "the": "ANY_VALUE($)"}
AGGREGATES = [
    _SPELLED.get(name)
    or (f"{name}($, {_SECOND_ARGUMENT.get(name, 'g')})" if name in aggregates._PAIRS else f"{name}($)")
    for name in dict.fromkeys(aggregates._NAMES.values())
    if name != "grouping"
] + ["SUM(DISTINCT $)"]
WINDOWS = [
    *(f"{call} OVER (PARTITION BY pid ORDER BY j ROWS 3 PRECEDING)" for call in AGGREGATES),
    *(f"{call} OVER (PARTITION BY pid)" for call in ("SUM($)", "AVG($)", "FIRST_VALUE($)", "LAST_VALUE($)")),
    *(f"{call} OVER (PARTITION BY pid ORDER BY j)" for call in ("LAG($, 1, 0.5)", "LEAD($)")),
    *(f"{name}() OVER (PARTITION BY pid ORDER BY $)" for name, _ in windows._RANKS.values()),
    "NTILE(3) OVER (PARTITION BY pid, $)",
]

_FACTS = Facts(parse_policy("budget: {epsilon: 1}\ntables: {t: {public: true}}"), {}, (), date(2024, 1, 1))
_FIELDS = tuple(
    Field("t", name, Col(type, name, ("t", name))) for name, type in (COLUMNS | {"pid": INTEGER}).items()
)


@cache
def _syntax(step):
    return parse(f"SELECT {step.replace('$', 'x')}", DIALECT_STEPS.get(step, "duckdb")).query.expressions[0]


def bound(step, value=None):
    """The step's tree, with `value` for its `$`. None if the rewriter refuses it."""
    fields = (*_FIELDS, Field("t", "x", value)) if value else _FIELDS
    try:
        binder = Binder(_FACTS, (), DIALECT_STEPS.get(step, "duckdb"), bind_query)
        expr = bind_expr(_syntax(step), Scope(binder, fields))
        if isinstance(expr, Window):
            PRIVATE.expr(expr)  # which refuses some
        return expr
    except HushqlError:
        return None


@dataclass(frozen=True)
class Chain:
    start: str
    steps: tuple[str, ...]
    expr: Expr = field(compare=False, repr=False)

    @classmethod
    def of(cls, start, *steps):
        chain = cls(start, (), bound(start))
        for step in steps:
            chain = chain.then(step)
        return chain

    def then(self, step):
        expr = bound(step, self.expr)
        return expr and Chain(self.start, (*self.steps, step), expr)

    def longer(self):
        """One for each step that takes this chain's value."""
        return list(filter(None, map(self.then, (*STEPS, *DIALECT_STEPS))))

    def extended(self, rng):
        """With one more step, at random."""
        return next(filter(None, map(self.then, rng.sample(STEPS, len(STEPS)))))

    def __str__(self):
        sql = self.start
        for step in self.steps:
            sql = step.replace("$", sql if sql.isidentifier() else f"({sql})")
        return sql


def bisected(items, check):
    """`check` gives a batch's faults, or raises. Then the halves are checked, to find the item at fault."""
    try:
        return check(items) if items else []
    except Exception as error:
        if len(items) > 1:
            half = len(items) // 2
            if faults := bisected(items[:half], check) + bisected(items[half:], check):
                return faults
        cause = str(error).partition("\n")[0][:300]
        return [f"{type(error).__name__}: {cause}\n    in {' ; '.join(map(str, items))}"]
