"""Evaluates chains on every edge value: nothing raises, each value is in range, and DuckDB agrees.

A chain's last step is judged on the values that the chain before it gave, so a documented difference
excuses one step and nothing that follows it.
"""

import re
from collections import Counter
from functools import cache

import duckdb
import pyarrow as pa

from chunks.duck import connect_in_task
from policy.types import DOUBLE
from rewriter.render import PRIVATE
from rewriter.scalars.coercion import LONG_WHOLE
from rewriter.tree import Agg, Call, Col, Window
from tests.support.fuzz.chains import bisected, bound
from tests.support.fuzz.differences import DOCUMENTED, IN_YEARS, NOT_FINITE, Difference, plain_number, same
from tests.support.fuzz.edges import rows_of
from tests.support.fuzz.steps import AGGREGATES, IN_DUCKDB, WINDOWS

_OPERANDS = "xjgkue"
_RAISED = "-"


def _in_range(value, type):
    """Whether a value, as DuckDB writes it, is one that the type claims to hold."""
    if type.is_time:
        return IN_YEARS.fullmatch(value)
    if not type.is_exact:
        return value not in NOT_FINITE if type == DOUBLE else len(value) <= 4096
    whole, _, fraction = plain_number(value).lstrip("-0").partition(".")
    return len(whole) <= type.digits - type.scale and len(fraction.rstrip("0")) <= type.scale


def _claims(expr, guarded=False):
    """The SQL and the type of each value within the expression, before the cast that would hide a breach."""
    if isinstance(expr, Call | Agg | Window) and not guarded:
        sql = PRIVATE.expr(expr)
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
        plain = IN_DUCKDB.get(step, step).replace("$", operand)
        plain = f"coalesce(TRY(coalesce('=' || CAST({plain} AS VARCHAR), '')), '{_RAISED}')"
        try:
            self._db.execute(f"SELECT {plain} FROM before LIMIT 0")
        except (duckdb.BinderException, duckdb.OutOfRangeException):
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
                if other == _RAISED or own[row] == value or same(expr.type, own[row], value):
                    continue
                operands = {
                    name: given[name][row] for name in re.findall(f"\\b[{_OPERANDS}]\\b", f"x {step}")
                }
                found = Difference(step, expr, before.expr, operands, own[row], value)
                if not (words := next((words for words, test in DOCUMENTED.items() if test(found)), None)):
                    faults.append(f"{found}\n    in {chain}")
                    break
                self.tally[f"differences as documented: {words}"] += 1
        return faults
