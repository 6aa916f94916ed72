"""Dimensions that put a number or a date into bands, and what an expression of that column is in each band.

`BAND(x)` gives each row a key on a fixed ladder of round numbers, and a seal lists the edges that it keeps
(`chunks.sealing.band_edges`). `FLOOR(x / w)`, `x // w`, `YEAR(d)` and `DATE_TRUNC` make bands too. An
expression *cuts* a band if it takes several values there. All of this reads public facts alone.
"""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

from policy.calendar import Grain, chunks_between
from policy.errors import Refused
from policy.model import Policy
from policy.types import DATE, DOUBLE, TIMESTAMP, quote_value
from rewriter import tree
from rewriter.ranges import range_of
from rewriter.scalars import dates
from rewriter.scalars.coercion import literal_text, unguarded, unwidened
from rewriter.tree import Call, Col, Expr, Lit

BAND = "band"
JUST_ABOVE = 1e-9
"""A round number can have a band of this relative width, so that `x > 50` is as exact as `x >= 50`."""
_STEP = "pow(10, floor(log10(greatest(abs(CAST({0} AS DOUBLE)), 1e-4))) - 1)"
_STEPS = f"round(CAST({{0}} AS DOUBLE) / {_STEP}, 9)"
_OF_NUMBER = f"(floor({_STEPS}) + ceil({_STEPS})) / 2 * {_STEP}"
"""A number of two significant digits stays as it is, and any other becomes the middle between two such."""
_OF_DATE = {unit: f"CAST(date_trunc('{unit}', {{0}}) AS DATE)" for unit in ("month", "year")}
_UNITS: dict[str, Grain] = {"year": "year", "quarter": "quarter", "month": "month"}
_FIRST_DAY, _LAST_DAY = date(1900, 1, 1), date(2100, 1, 1)
_POINTS, _MOST_BANDS = 366, 2500
_FAR = 1e15
_TESTS = ("lt", "ge", "eq", "ne", "in", "same", "is_null")
_ROUNDINGS = ("floor", "ceil", "round", "trunc", "cast")


def band(value: Expr, unit: Expr | None = None) -> Expr:
    """BAND(number), BAND(date) or BAND(date, 'year')."""
    column, finest = unwidened(value), literal_text(unit, "The unit of BAND") if unit else "month"
    if isinstance(column, Col) and column.type.is_number and not unit:
        return Call(DOUBLE, BAND, _OF_NUMBER, (column,))
    if isinstance(column, Col) and column.type.is_time and finest in _OF_DATE:
        return Call(DATE, BAND, _OF_DATE[finest], (column,))
    raise Refused("BAND takes one column of numbers or dates.", "Write BAND(price), or BAND(born, 'year').")


def band_kind(key: Expr) -> str | None:
    """`number`, `month` or `year`, if the key is a BAND."""
    if not (isinstance(key := unguarded(key), Call) and key.op == BAND):
        return None
    return next((unit for unit, template in _OF_DATE.items() if template == key.template), "number")


def check_no_band(*nodes: tree.Node) -> None:
    if any(call.op == BAND for call in tree.find(Call, *nodes)):
        raise Refused(
            "BAND can only be a whole dimension of a rollup, and not with `noise: seal`.",
            "In a query, write the edges that you want, with CASE or FLOOR.",
        )


@dataclass(frozen=True)
class Bands:
    """The bands of one column. The first and the last are open-ended."""

    column: Col
    edges: tuple[float, ...]
    """Where each band but the first begins. Dates are day numbers."""

    def points_sql(self, exprs: Sequence[Expr]) -> str:
        """Rows of `band`, `place`, `weight` and the column. The weights of a band's points add up to 1.

        They lie evenly from its start to its end, and at each literal. An open band has them near its edge.
        """
        marks, rows, starts = self._marks(exprs), [], [self._first_from(edge) for edge in self.edges]
        ends = [starts[0] - self._reach(starts[0]), *starts, starts[-1] + self._reach(starts[-1])]
        for number, (low, end) in enumerate(itertools.pairwise(ends)):
            least = max(self._unit, (abs(end) or 1) * 1e-12)
            if end - low < max(2 * JUST_ABOVE * (abs(low) or 1), 1.5 * least) and 0 < number < len(starts):
                rows += [f"({number}, {low:.17e}, {low:.17e}, 1, []::DOUBLE[])"] * (end > low)
                continue
            own = (m for m in marks if (number == 0 or m >= low) and (number == len(starts) or m < end))
            steps, listed = min(round((end - low) / least), _POINTS), ", ".join(f"{m:.17e}" for m in own)
            rows.append(f"({number}, {low:.17e}, {end - least:.17e}, {steps}, [{listed}]::DOUBLE[])")
        bands = f"(VALUES {', '.join(rows)}) AS bands(band, low, top, steps, marks)"
        even = "low + (top - low) * place / greatest(steps - 1, 1)"
        points = (
            f"SELECT band, place, 1 / steps AS weight, {even} AS point "
            f"FROM (SELECT *, unnest(range(steps)) AS place FROM {bands}) "
            f"UNION ALL SELECT band, steps, 0, unnest(marks) FROM {bands}"
        )
        typed = f"SELECT band, place, weight, {self._typed('point')} AS {self.column.id} FROM ({points})"
        return f"FROM ({typed}) WHERE {self.column.id} IS NOT NULL"

    @property
    def _unit(self) -> float:
        """The least difference between two values, or 0."""
        type = self.column.type
        return 1 if type == DATE else 10.0**-type.scale if type.is_exact else 0

    def _first_from(self, edge: float) -> float:
        return (
            math.ceil(edge / self._unit * (1 - math.copysign(1e-13, edge))) * self._unit
            if self._unit
            else edge
        )

    def _reach(self, edge: float) -> float:
        return 3650 if self.column.type.is_time else max(round(abs(edge)), 1)

    def _marks(self, exprs: Sequence[Expr]) -> list[float]:
        """Each literal and its neighbours, and points all along the open bands."""
        far = [1.0, float(date.max.toordinal())] if self.column.type.is_time else [-_FAR, _FAR]
        found = _literals(self.column, exprs)
        near = (
            each + sign * (self._unit or max(abs(each), 1) * 1e-10) for each in found for sign in (-1, 0, 1)
        )
        ladder = (
            () if self.column.type.is_time else (s * 10 ** (k / 16) for s in (-1, 1) for k in range(-64, 240))
        )
        outside = (each for each in ladder if not self.edges[0] <= each < self.edges[-1])
        return sorted({*far, *outside, *(each for each in near if far[0] < each < far[1])})

    def _typed(self, number: str) -> str:
        type = self.column.type
        if type == TIMESTAMP:
            micros = f"CAST(floor(({number} - {date(1970, 1, 1).toordinal()}) * 86400e6) AS BIGINT)"
            return f"make_timestamp({micros})"
        if type == DATE:
            return f"{quote_value(date.min)} + CAST({number} - 1 AS INTEGER)"
        return f"TRY_CAST({number} AS {type.sql})"


def unlisted_bands(column: Col, kind: str, exprs: Sequence[Expr]) -> Bands:
    """Of a BAND in exact cells, which have any key of the ladder: usual edges, and those near literals."""
    near = _literals(column, exprs)
    if kind != "number":
        days = {*chunks_between(_FIRST_DAY, _LAST_DAY, "year")}
        days |= {*chunks_between(date(1990, 1, 1), date(2040, 1, 1), "month")} if kind == "month" else set()
        return Bands(column, tuple(sorted(float(day.toordinal()) for day in days)))
    powers = {0, 1, 2, *(math.floor(math.log10(abs(each))) for each in near if 1e-4 <= abs(each) < _FAR)}
    sizes = {float(f"{n / 2}e{power}") for power in powers for n in range(2, 21)}
    edges = {0.0, *sizes, *(-each for each in sizes if min(near, default=0) < 0)}
    edges |= {each + (abs(each) or 1) * JUST_ABOVE for each in edges}
    edges |= {n * 10.0**power for n in (1, 2, 5) for power in range(3, 7)} | {-1.0, -10.0, -100.0, -1000.0}
    whole = range(101) if column.type.kind == "integer" else ()
    return Bands(column, tuple(sorted(edges | {*map(float, whole)})))


def fixed_bands(key: Expr, exprs: Sequence[Expr], policy: Policy) -> Bands | None:
    """Of a dimension in ordinary SQL. Endless bands of one width are told apart only where `exprs` can."""
    key = unguarded(key)
    if isinstance(key, Call) and key.op == dates.BY_DAY and isinstance(column := key.args[0], Col):
        unit = re.match(r"date_part\('(year)'|date_trunc\('(year|quarter|month)'", key.template)
        starts = chunks_between(_FIRST_DAY, _LAST_DAY, _UNITS[unit[1] or unit[2]]) if unit else ()
        return Bands(column, tuple(float(each.toordinal()) for each in starts)) if starts else None
    if not (found := _width(key)):
        return None
    column, width, toward_zero = found
    low, high = range_of(column, policy)
    steps = {math.floor(each / width) + more for each in _literals(column, exprs) for more in (-1, 0, 1, 2)}
    if low is not None and high is not None and (high - low) / width < _MOST_BANDS:
        steps = set(range(math.floor(low / width), math.floor(high / width) + 2))
    elif not all(_only_compared(column, each) for each in exprs):
        return None
    edges = (step * width + (toward_zero and step < 0) for step in steps if step or not toward_zero)
    return Bands(column, tuple(sorted(edges))) if len(steps) > 1 else None


def hides_a_value(expr: Expr, bands: Bands) -> bool:
    """Whether the points may miss one of its values, as for `x = FLOOR(x)`."""
    column = bands.column
    if not isinstance(expr, Call) or column.type.is_time or _undone(expr, column, set()) is not None:
        return False
    varying = [arg for arg in expr.args if not isinstance(arg, Lit)]
    is_seen = expr.op in ("case", "coalesce") or (expr.op in _TESTS and len(varying) == 1)
    return any(
        hides_a_value(arg, bands)
        if _undone(arg, column, set()) is None
        else not (is_seen or is_stepped(arg, bands))
        for arg in varying
    )


def _undone(expr: Expr, column: Col, values: set[float]) -> set[float] | None:
    """Where the column is about when `expr` reaches the values. None unless it only rises or only falls."""
    if expr == column:
        return values
    if not (isinstance(expr, Call) and expr.type.is_number):
        return None
    own, *others = sorted(expr.args, key=lambda arg: isinstance(arg, Lit))
    if not all(isinstance(each, Lit) for each in others):
        return None
    by, is_first = (_number(others[0]) if others else None) or 0, own is expr.args[0]
    if expr.op in (*_ROUNDINGS, "intdiv"):
        values = {value + step for value in values for step in (-1, -0.5, 0, 0.5, 1)}
    if expr.op in ("add", "sub"):
        values = {v - by if expr.op == "add" else v + by if is_first else by - v for v in values}
    elif by and (expr.op == "mul" or (is_first and expr.op in ("div", "intdiv"))):
        values = {value / by if expr.op == "mul" else value * by for value in values}
    elif expr.op not in (*_ROUNDINGS, "widen", "finite", "whole", "least", "greatest"):
        return None
    return _undone(own, column, values)


def is_stepped(expr: Expr, bands: Bands) -> bool:
    """Whether it has few enough values in a band for the points to find them."""
    if expr == bands.column:
        return expr.type.kind == "integer" and {3, 4} <= {*bands.edges}
    if not isinstance(expr, Call) or expr.type.kind == "boolean":
        return True
    steps = expr.op in (*_ROUNDINGS, "intdiv", "sign", "difference", dates.BY_DAY)
    return (steps and (expr.op != "cast" or expr.type.kind == "integer")) or all(
        is_stepped(arg, bands) for arg in expr.args
    )


def _width(key: Expr) -> tuple[Col, float, bool] | None:
    """The column and w of FLOOR(x / w) or x // w, also times a number, and whether it is the latter."""
    if isinstance(key, Call) and key.op == "mul":
        for own, factor in itertools.permutations(map(unguarded, key.args)):
            key = own if (_number(factor) or 0) > 0 else key
    floors = isinstance(key, Call) and key.op == "floor"
    ratio = unguarded(key.args[0]) if isinstance(key, Call) and floors else key
    if isinstance(ratio, Call) and ratio.op == ("div" if floors else "intdiv"):
        column, width = unguarded(ratio.args[0]), _number(ratio.args[1]) or 0
        if isinstance(column, Col) and width > 0:
            return column, width, not floors
    return None


def _only_compared(column: Col, expr: Expr) -> bool:
    tests = isinstance(expr, Call) and expr.op in _TESTS
    if tests and all(isinstance(arg, Lit) or unguarded(arg) == column for arg in getattr(expr, "args", ())):
        return True
    return expr != column and all(_only_compared(column, arg) for arg in getattr(expr, "args", ()))


def _literals(column: Col, exprs: Sequence[Expr]) -> set[float]:
    """The values of the column that it is compared with, also through arithmetic."""
    found = set()
    for test in (call for call in tree.find(Call, *exprs) if call.op in _TESTS):
        alike = (each for each in test.args if each.type.is_time == column.type.is_time)
        compared = {number for each in alike if (number := _number(each)) is not None}
        for side in test.args:
            found |= compared if column.type.is_time else _undone(side, column, compared) or set()
    return set(filter(math.isfinite, found))


def _number(expr: Expr) -> float | None:
    value = expr.value if isinstance(expr, Lit) else None
    if isinstance(value, datetime):
        return (value - datetime.min) / timedelta(days=1) + 1
    if isinstance(value, date):
        return value.toordinal()
    return float(value) if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else None
