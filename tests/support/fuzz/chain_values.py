"""Evaluates chains on every edge value: nothing raises, each value is in range, and DuckDB agrees.

A chain's last step is judged on the values that the chain before it gave, so a documented difference
excuses one step and nothing that follows it.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa

from chunks.store.duck import connect_in_task
from policy.types import DOUBLE, TEXT
from rewriter import tree
from rewriter.render import PRIVATE
from rewriter.scalars.coercion import LONG_WHOLE
from rewriter.tree import Agg, Call, Col, Expr, Window
from tests.support.fuzz.chains import AGGREGATES, DIALECT_STEPS, IN_DUCKDB, WINDOWS, bisected, bound
from tests.support.fuzz.edges import rows_of

_OPERANDS = "xjgkue"
_RAISED = "-"
_IN_YEARS = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
_NOT_FINITE = ("inf", "-inf", "nan", "-nan")


def _plain_number(text):
    return text.replace("true", "1").replace("false", "0").replace("-nan", "nan")


def _same(type, ours, theirs):
    """Whether two values, as DuckDB writes them, are equal. Doubles may differ in their last digit."""
    if ours is None or theirs is None or not (type.is_time or type.is_number):
        return ours == theirs
    if type.is_time:
        return ours.removesuffix(" 00:00:00") == theirs.removesuffix(" 00:00:00")
    ours, theirs = _plain_number(ours), _plain_number(theirs)
    close = type == DOUBLE and math.isclose(float(ours), float(theirs), rel_tol=1e-14)
    return close or ours == theirs or Decimal(ours) == Decimal(theirs)


@dataclass(frozen=True)
class _Difference:
    """One row in which a step's value is not DuckDB's."""

    step: str
    expr: Expr
    """The step alone, on a column."""
    given: Expr
    """What that column holds."""
    operands: dict[str, str | None]
    ours: str | None
    theirs: str | None

    def has(self, op, test=lambda _: True):
        return any(isinstance(node, Call) and node.op == op and test(node) for node in tree.walk(self.expr))

    def takes(self, pattern):
        return any(re.search(pattern, value) for value in self.operands.values() if value)

    @property
    def largest(self):
        numbers = (re.fullmatch(r"-?\d*\.?\d+(e[-+]\d+)?", value or "") for value in self.operands.values())
        return max((abs(float(number[0])) for number in numbers if number), default=0)

    def __str__(self):
        operands = {name: value and value[:45] for name, value in self.operands.items()}
        ours, theirs = (value and value[:60] for value in (self.ours, self.theirs))
        return f"{self.step} gave {ours!r} and DuckDB {theirs!r} for {operands}"


def _not_finite(d):
    return d.ours is None and (d.theirs in _NOT_FINITE or (d.has("ln") and float(d.theirs) == 0))


def _reads_time(d):
    return d.has("parse", lambda cast: cast.type.is_time)


def _outside_years(d):
    if _reads_time(d):
        return d.takes(r"(?i)^\s*(0000|-|\d{5})|BC|inf|9999-12-31 24")
    return d.ours is None and d.expr.type.is_time and not _IN_YEARS.fullmatch(d.theirs)


def _too_long(d):
    after_long_text = isinstance(d.given, Call) and d.given.op == "finite" and d.operands["x"] is None
    return d.ours is None and d.expr.type == TEXT and (len(d.theirs) > 4096 or after_long_text)


def _exact_interval(d):
    if not (d.ours and d.theirs and d.has("shift") and d.largest > 2**53 / 1000):
        return False
    return abs(np.datetime64(d.ours, "us") - np.datetime64(d.theirs, "us")) <= np.timedelta64(64, "us")


def _too_many_digits(d):
    """One side or the other computes with doubles, or DuckDB drops a fraction to stay within 38 digits."""
    widened = d.has("widen", lambda wide: wide.type == DOUBLE and wide.args[0].type.is_exact)
    wide = d.given.type is LONG_WHOLE or d.given.type.sql == "HUGEINT" or d.given.type.digits == 38
    if not (widened or wide) or d.ours is None or d.theirs is None:
        return False
    if not d.expr.type.is_number:
        return widened and d.takes(r"[\d.]{16}")
    if d.has("mod") or (wide and any(map(d.has, ("case", "coalesce")))):
        return "." in d.ours + d.theirs
    error = abs(float(d.ours) - float(d.theirs))
    return (d.expr.type == DOUBLE or d.given.type is LONG_WHOLE) and error <= d.largest * 1e-14


DOCUMENTED = {
    "division by zero": _not_finite,
    "a date outside years 1 to 9999": _outside_years,
    "a cast that fails": lambda d: d.ours is None and "HUGEINT" in d.step and len(d.theirs.lstrip("-")) > 38,
    "a year of under four digits, or with `PM`": lambda d: (
        _reads_time(d) and d.takes(r"(?i)^\s*\d{1,3}\D| PM")
    ),
    "text compared with a number": lambda d: (
        "CAST" not in d.step and d.has("parse", lambda c: c.type == DOUBLE)
    ),
    "beyond 4,096 characters": _too_long,
    "`-0.0` as text": lambda d: d.expr.type == TEXT and d.takes(r"^-(0\.0|nan)$"),
    "over 20,000 years": lambda d: d.ours is None and "month -30 days" in d.step and d.largest > 240_000,
    "2^53 microseconds": _exact_interval,
    "`FLOOR` or `CEIL`": lambda d: d.step in ("floor($)", "ceil($)") and _same(DOUBLE, d.ours, d.theirs),
    "beyond 38 digits": _too_many_digits,
}
"""Where a step's value may differ from DuckDB's, each under some words of docs/analysts/sql.md."""


def _in_range(value, type):
    """Whether a value, as DuckDB writes it, is one that the type claims to hold."""
    if type.is_time:
        return _IN_YEARS.fullmatch(value)
    if not type.is_exact:
        return value not in _NOT_FINITE if type == DOUBLE else len(value) <= 4096
    whole, _, fraction = _plain_number(value).lstrip("-0").partition(".")
    return len(whole) <= type.digits - type.scale and len(fraction.rstrip("0")) <= type.scale


def _claims(expr, guarded=False):
    """The SQL and the type of each value within the expression, before the cast that would hide a breach."""
    if isinstance(expr, Call | Agg | Window) and not guarded:
        sql = replace(PRIVATE, arranges=False).expr(expr)
        if expr.type.is_exact or expr.type.is_time:
            yield sql[sql.index("(") + 1 : sql.rindex(" AS ")], expr.type
        elif isinstance(expr, Call) and expr.op == "finite":
            yield sql, expr.type
        elif not isinstance(expr, Call):
            yield sql, None
    for child in expr.args if isinstance(expr, Call) else ():
        yield from _claims(child, guarded=expr.op == "in_range")


class Values:
    """The table `t` has the edge values, and `before` has those and the value so far, as `x`."""

    def __init__(self):
        self.tally = Counter()
        self._db = connect_in_task()
        self._db.register("given", pa.concat_tables([rows_of(1, edges=True), rows_of(2, edges=False)]))
        self._db.execute("CREATE TABLE t AS FROM given")
        self._step = cache(self._step_on)

    def check(self, before, chains, *, totals=False):
        """The faults of `chains`, each `before` and one more step. With `totals`, of its aggregates too."""
        if faults := bisected([before], self._store):
            return faults
        self.tally[f"chains evaluated, {len(before.steps) + 1} deep"] += len(chains)
        faults = bisected(chains, lambda some: self._ranges(before, [each.steps[-1] for each in some]))
        faults += bisected(chains, lambda some: self._compare(before, some))
        if totals:
            faults += bisected(AGGREGATES, lambda some: self._ranges(before, some, " GROUP BY pid"))
            faults += bisected(WINDOWS, lambda some: self._ranges(before, some))
        return faults

    def _store(self, chains):
        value = PRIVATE.expr(chains[0].expr)
        self._db.execute(f"CREATE OR REPLACE TABLE before AS SELECT *, {value} AS x FROM t")
        return []

    def _columns(self, expressions, source):
        if not expressions:
            return []
        listed = ", ".join(f"CAST({sql} AS VARCHAR)" for sql in expressions)
        return list(zip(*self._db.execute(f"SELECT {listed} FROM {source}").fetchall(), strict=True))

    def _step_after(self, before, step):
        return self._step(step, before.expr.type, before.expr.type is LONG_WHOLE)

    def _step_on(self, step, type, whole):
        """The step on `x`: its tree, its claims, and plain SQL for it if DuckDB takes such operands."""
        if not (expr := bound(step, Col(type, "x"))):
            return None, [], None
        operand = "CAST(CASE WHEN abs(x) < 2 ** 53 THEN x ELSE 'NaN' END AS HUGEINT)" if whole else "x"
        if step in DIALECT_STEPS:
            return expr, list(_claims(expr)), None
        plain = IN_DUCKDB.get(step, step).replace("$", operand)
        plain = f"coalesce(TRY(coalesce('=' || CAST({plain} AS VARCHAR), '')), '{_RAISED}')"
        try:
            self._db.execute(f"SELECT {plain} FROM before LIMIT 0")
        except (duckdb.BinderException, duckdb.CatalogException, duckdb.OutOfRangeException):
            plain = None
        return expr, list(_claims(expr)), plain

    def _ranges(self, before, steps, grouping=""):
        claims = {claim: step for step in steps for claim in self._step_after(before, step)[1]}
        self.tally["ranges checked"] += len(claims)
        columns = self._columns([sql for sql, _ in claims], "before" + grouping)
        faults = []
        for ((sql, type), step), values in zip(claims.items(), columns, strict=True):
            if outside := [value for value in set(values) - {None} if type and not _in_range(value, type)]:
                place = f"{sql[:300]}\n    of {step} with $ = {before}"
                faults.append(
                    f"{sorted(value[:60] for value in outside)[:9]} lie outside {type!r}\n    in {place}"
                )
        return faults

    def _compare(self, before, chains):
        ours = self._columns([PRIVATE.expr(chain.expr) for chain in chains], "t")
        steps = [self._step_after(before, chain.steps[-1]) for chain in chains]
        theirs = iter(self._columns([plain for *_, plain in steps if plain], "before"))
        given = dict(zip(_OPERANDS, self._columns(_OPERANDS, "before"), strict=True))
        faults = []
        for chain, (expr, _, plain), own in zip(chains, steps, ours, strict=True):
            step = chain.steps[-1]
            for row, other in enumerate(next(theirs) if plain else ()):
                value = other[1:] if other else None
                self.tally["values compared with DuckDB's"] += other != _RAISED
                if other == _RAISED or own[row] == value or _same(expr.type, own[row], value):
                    continue
                operands = {
                    name: given[name][row] for name in re.findall(f"\\b[{_OPERANDS}]\\b", f"x {step}")
                }
                found = _Difference(step, expr, before.expr, operands, own[row], value)
                if not (words := next((words for words, test in DOCUMENTED.items() if test(found)), None)):
                    faults.append(f"{found}\n    in {chain}")
                    break
                self.tally[f"differences as documented: {words}"] += 1
        return faults
