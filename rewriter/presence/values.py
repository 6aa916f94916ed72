"""The imagined person's values: which of them are known, and what may be worked out from the others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any, Literal

from policy.calendar import Grain, chunk_of, next_chunk
from policy.model import Time
from policy.types import DATE, SqlType, quote_value
from rewriter import timeline, tree
from rewriter.evaluate import evaluate
from rewriter.facts import Facts
from rewriter.presence.events import Unknown
from rewriter.render import PUBLIC
from rewriter.scalars import dates, logic
from rewriter.scalars.coercion import unwidened
from rewriter.tree import Call, Col, Expr, Lit

Kind = Literal["known", "id", "time"] | int
"""An id is the same in all rows. Of a time only the period is known. With a number n, all above n are n."""
Values = dict[str, Any]
"""By a column's id."""
Place = Literal["first", "between", "last"]

COMPARISONS = ("lt", "ge", "eq", "ne")
_PLACES: tuple[Place, ...] = ("first", "between", "last")
_DIFFERENCE = re.compile(r"date_diff\('(year|quarter|month|day)'")


class FinerTime(Unknown):
    """The query tells apart times within a period."""


class RowOrder(FinerTime):
    """It depends on the order of a person's rows within a period."""


@dataclass(frozen=True)
class Periods:
    """With `placed`, a time's day in its period says if it is the person's first there, or their last."""

    clock: Time
    grain: Grain
    starts: tuple[date, ...]
    facts: Facts
    placed: bool = False

    def days(self, start: date) -> tuple[date, date]:
        last = next_chunk(start, self.grain) - timedelta(days=1)
        return max(start, self.clock.first), min(last, self.clock.last or self.facts.today)

    def times(self, start: date, type: SqlType) -> dict[Place, date]:
        first, last = self.days(start)
        places = _PLACES if self.placed and (last - first).days >= 2 else _PLACES[1:2]
        days = {place: first + timedelta(days=number) for number, place in enumerate(places)}
        return {place: day if type == DATE else _moment(day) for place, day in days.items()}

    def start_of(self, value: date) -> date:
        return chunk_of(_moment(value).date(), self.grain)

    def place_of(self, value: date) -> Place:
        times = self.times(self.start_of(value), DATE)
        return next(place for place, day in times.items() if day == _moment(value).date())

    def same_in_each(self, expr: Expr, column: Col) -> bool:
        if not timeline.by_day(expr, column, lambda day: chunk_of(day, self.grain) in self.starts):
            return False
        clock = replace(self.clock, chunk=self.grain)
        return timeline.split_chunks(expr, column, clock, self.facts).isdisjoint(self.starts)


class Kinds:
    def __init__(self, periods: Periods) -> None:
        self.periods, self.columns = periods, dict[str, Kind]()

    def of(self, expr: Expr) -> Kind:
        """Raises `Unknown` if its value on the imagined rows need not be that on real ones."""
        if isinstance(expr, Col):
            return self.columns.get(expr.id, "known")
        if not self.is_open(expr):
            return "known"
        if not isinstance(expr, Call):
            raise Unknown
        if self._is_of_the_period(expr):
            return "known"
        if carried := _carried(expr):
            return self._common(expr, carried)
        kinds = [self.of(arg) for arg in expr.args]
        if expr.op == "is_null" or set(kinds) == {"known"}:
            return "known"
        if expr.op in ("eq", "ne", "same") and set(kinds) == {"id"}:
            return "known"
        if expr.op in COMPARISONS and isinstance(least := kinds[0], int) and isinstance(expr.args[1], Lit):
            limit: Any = expr.args[1].value
            if limit is None or limit < least or (limit == least and expr.op in ("lt", "ge")):
                return "known"
        if "time" not in kinds:
            raise Unknown
        unit, day = _DIFFERENCE.match(expr.template), Col(DATE, "day")
        if not (unit and self.periods.same_in_each(dates.truncate(unit[1], day), day)):
            raise FinerTime
        return "known"

    def is_open(self, expr: Expr) -> bool:
        return any(self.columns.get(column.id, "known") != "known" for column in tree.free_columns(expr))

    def compares_times(self, expr: Expr) -> bool:
        """Whether it is a comparison that only some pairs of periods decide."""
        if not (isinstance(expr, Call) and expr.op in COMPARISONS and expr.args[0].type.is_time):
            return False
        if not all(map(tree.free_columns, expr.args)):
            return False
        return "time" in [self.of(arg) for arg in expr.args]

    def compare(self, test: Call, left: Any, right: Any) -> list[bool | None]:
        """The values that it may have."""
        if left is None or right is None:
            return [None]
        (a_low, a_high), (b_low, b_high) = map(self._ends, test.args, (left, right))
        alike = unwidened(test.args[0]).type == unwidened(test.args[1]).type
        is_time = alike and all(map(self._is_time, test.args)) and a_low == b_low
        a, b = map(self.periods.place_of, (left, right)) if is_time else ("between", "between")
        if test.op in ("lt", "ge"):
            holds, fails = a_high < b_low, a_low >= b_high or a == "last" or b == "first"
        else:
            holds, fails = a_low == a_high == b_low == b_high or a == b != "between", a_high < b_low
            fails |= b_high < a_low
        return [holds == (test.op in ("lt", "eq"))] if holds or fails else [True, False]

    def _ends(self, expr: Expr, value: date) -> tuple[datetime, datetime]:
        if not self._is_time(expr):
            return _moment(value), _moment(value)
        first, last = self.periods.days(self.periods.start_of(value))
        return _moment(first), datetime.combine(last, time.min if unwidened(expr).type == DATE else time.max)

    def _common(self, expr: Call, carried: Sequence[Expr]) -> Kind:
        if any(self.of(arg) != "known" for arg in expr.args if arg not in carried):
            raise Unknown
        kinds = {self.of(arg) for arg in carried if not tree.is_null_literal(arg)}
        if expr.op == "coalesce" and isinstance(last := carried[-1], Lit) and last.value == 0:
            kinds = {self.of(arg) for arg in carried[:-1]}
        if len(kinds) > 1:
            raise FinerTime if "time" in kinds else Unknown
        return next(iter(kinds), "known")

    def _is_time(self, expr: Expr) -> bool:
        """Whether it is the time of some row, or that time's day."""
        if isinstance(expr, Call) and (carried := _carried(expr)):
            times = [self._is_time(arg) for arg in carried if not tree.is_null_literal(arg)]
            return bool(times) and all(times) and self._common(expr, carried) == "time"
        return isinstance(expr, Col) and self.columns.get(expr.id) == "time"

    def _is_of_the_period(self, expr: Call) -> bool:
        """Whether it is a function of one time that is the same throughout each period."""
        columns: dict[Expr, Col] = {}

        def named(node: Expr) -> Expr:
            whole = isinstance(node, Call) and node.op in ("case", "coalesce", "least", "greatest")
            if (isinstance(node, Col) or (whole and node is not expr)) and self._is_time(node):
                return columns.setdefault(node, Col(node.type, f"time{len(columns)}"))
            return tree.map_children(node, named) if isinstance(node, Call) else node

        of_time = named(expr)
        if len(columns) != 1 or not timeline.only_of(of_time, column := next(iter(columns.values()))):
            return False
        return self.periods.same_in_each(of_time, column)


def _carried(call: Call) -> Sequence[Expr]:
    """The arguments of which it gives one, at most rounded down to the day."""
    if call.op in ("widen", "finite", "coalesce", "least", "greatest"):
        return call.args
    if call.op == dates.BY_DAY and call == dates.to_date(call.args[0]):
        return call.args
    return logic.case_results(call)


def _moment(value: date) -> datetime:
    return value if isinstance(value, datetime) else datetime.combine(value, time.min)


def values_of(exprs: Sequence[Expr], rows: Sequence[Mapping[str, Any]]) -> list[tuple[Any, ...]]:
    """Each expression's value in each row."""
    if all(isinstance(expr, Col) for expr in exprs):
        return [tuple(row[expr.id] for expr in exprs if isinstance(expr, Col)) for row in rows]
    read = sorted({column.id: column for column in tree.columns_read(exprs)}.items())
    given = [tuple(row[name] for name, _ in read) for row in rows]
    if not (distinct := list(dict.fromkeys(given))):
        return []
    listed = ", ".join(f"({', '.join(map(quote_value, (n, *each)))})" for n, each in enumerate(distinct))
    typed = "".join(f", CAST(col{n} AS {c.type.sql}) AS {name}" for n, (name, c) in enumerate(read, start=1))
    items = ", ".join(f"CAST({PUBLIC.expr(expr)} AS {expr.type.sql})" for expr in exprs)
    found = evaluate(f"SELECT {items} FROM (SELECT col0{typed} FROM (VALUES {listed})) ORDER BY col0")
    by_given = dict(zip(distinct, found, strict=True))
    return [by_given[each] for each in given]
