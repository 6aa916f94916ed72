"""Breaks aggregates into the totals that are clipped and noised. Equal totals are drawn once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from policy.errors import Refused
from policy.model import Policy
from policy.types import BOOLEAN, DATE, DOUBLE, TIMESTAMP, SqlType
from rewriter.algebra import polynomial
from rewriter.binding.sketches import SET, SketchAgg
from rewriter.people.tracked import UNIT, Tracked, link_of
from rewriter.plan import Flip, Measure, StatisticKind
from rewriter.ranges import Range, range_of
from rewriter.scalars import dates, logic, numbers
from rewriter.scalars.coercion import TRUE, as_double, call, literal, unguarded, unwidened, widen
from rewriter.spelling import spell
from rewriter.tree import (
    COVARIANCES,
    JUST_PAST,
    QUANTILES,
    VARIANCES,
    Agg,
    Aggregate,
    Call,
    Col,
    Expr,
    Lit,
    is_null_literal,
    uncapped,
)

_BITS = {"double": 8, "integer": 12, "date": 16, "timestamp": 26}
"""Bins per octave, as a power of two: whole numbers below 8,192 and all dates get a bin of their own."""
_COMPARISONS = ("eq", "ne", "lt", "ge")


@dataclass(frozen=True)
class Total:
    """One total to clip and noise. Totals compare by meaning, so that a variance and a SUM share one."""

    kind: Literal["count", "sum", "distinct", "histogram"]
    value: Expr = field(compare=False)
    flip: Flip | None = None
    written: Expr | None = None
    """For a sketch, its argument as the analyst wrote it. `value` has the person in place of an id."""
    extreme: Literal["min", "max"] | None = None
    meaning: object = field(init=False, repr=False)

    def __post_init__(self) -> None:
        meaning: object = self.value
        if self.kind in ("count", "sum") and not is_null_literal(self.value):
            form = polynomial(self.value)
            meaning = form.atoms if self.kind == "count" else (form.atoms, frozenset(form.terms.items()))
        object.__setattr__(self, "meaning", meaning)


ROWS = Total("count", TRUE)


def statistic_of(agg: Agg, rows: Tracked) -> tuple[StatisticKind, tuple[Total, ...]]:
    value = agg.args[0] if agg.args else TRUE
    if isinstance(agg, SketchAgg):
        total = Total("distinct", _with_person_for_id(value, rows), agg.flip, value)
        return ("sketch" if agg.func == SET else "total"), (total,)
    if agg.func == "count" and agg.distinct:
        return "total", (Total("distinct", _with_person_for_id(value, rows)),)
    if agg.distinct:
        raise Refused(
            f"{agg.func.upper()}(DISTINCT ...) is not supported of ids, under a correlation or in a rollup.",
            "Remove DISTINCT.",
        )
    if agg.func == "count":
        return "total", (_count(value, rows),)
    if agg.func == "sum":
        return "total", (Total("sum", value),)
    if agg.func == "avg":
        return "avg", (_count(value, rows), Total("sum", value))
    if agg.func in VARIANCES:
        sums: tuple[Expr, ...] = (value, numbers.multiply(value, value))
    elif agg.func in COVARIANCES:
        # Adding 0 times the other makes each NULL wherever either is, as SQL drops such pairs.
        x, y = (numbers.add(a, numbers.multiply(literal(0), b)) for a, b in (agg.args, agg.args[::-1]))
        squared = {"corr": (x, y), "regr_r2": (x, y), "regr_slope": (y,), "regr_intercept": (y,)}
        squares = [numbers.multiply(each, each) for each in squared.get(agg.func, ())]
        value, sums = x, (x, y, numbers.multiply(x, y), *squares)
    elif agg.func in (*QUANTILES, "min", "max") and (value.type.is_number or value.type.is_time):
        if agg.func in QUANTILES:
            return "quantile", (Total("histogram", value),)
        end = cast(Literal["min", "max"], agg.func)
        return end, (Total("histogram", value, extreme=end),)
    elif agg.func == "the":
        raise Refused(
            "The query would pick a value from one person's row, in a scalar subquery or with ANY_VALUE.",
            "Use an aggregate such as AVG or MEDIAN, or match the subquery on the person's column.",
        )
    else:
        raise Refused(
            f"{agg.func.upper()} of {value.type} values across people has no private form.",
            "Count the rows for each value instead, with GROUP BY.",
        )
    return cast(StatisticKind, agg.func), (_count(value, rows), *(Total("sum", part) for part in sums))


def _count(value: Expr, rows: Tracked) -> Total:
    link = link_of(value, rows.links)
    is_there = (link and not link.nullable) or (isinstance(value, Lit) and value.value is not None)
    return ROWS if is_there else Total("count", value)


def never_null(value: Expr, aggregate: Aggregate, rows: Tracked) -> bool:
    """Whether the value is there in each row that the aggregate reads, so that COUNT(*) counts it."""
    block = uncapped(aggregate.input)
    grouped = (leaf for leaf in block.leaves if isinstance(leaf, Aggregate))
    tested: set[Expr] = {column for leaf in grouped for column, agg in leaf.aggs if agg.func == "count"}
    for test in (part for each in block.conditions for part in logic.conjuncts(each)):
        if isinstance(test, Call) and test.op in _COMPARISONS:
            tested.update(map(unwidened, test.args))
        elif isinstance(test, Call) and test.op == "in":
            tested.add(unwidened(test.args[0]))
        elif isinstance(opposite := logic.negate(test), Call) and opposite.op == "is_null":
            tested.add(unwidened(opposite.args[0]))

    def is_there(expr: Expr) -> bool:
        expr = unwidened(expr)
        if expr in tested or _count(expr, rows) == ROWS:
            return True
        if not isinstance(expr, Call):
            return False
        if expr.op == "coalesce":
            return any(map(is_there, expr.args))
        parts = (
            expr.args if expr.op in ("add", "sub", "mul") and expr.type.is_exact else logic.case_results(expr)
        )
        return expr.op == "is_null" or (bool(parts) and all(map(is_there, parts)))

    return is_there(value)


def share_of(agg: Agg) -> float:
    """A quantile's share. A noisy draw needs a wider step than `JUST_PAST` to settle a tie."""
    return min(agg.quantile + 1e-6 * (side_of(agg) > 0), 1)


def side_of(agg: Agg) -> int:
    if agg.func != "quantile_disc":
        return 0
    return 1 if agg.quantile - round(agg.quantile, 9) > JUST_PAST / 2 else -1


def witness_of(agg: Agg, totals: Mapping[Total, str], rows: Tracked) -> str | None:
    """The name of a count among `totals` that is 0 only if the aggregate has nothing to work on."""
    first = statistic_of(agg, rows)[1][0]
    if first.kind not in ("count", "sum"):
        return None
    of_ids = (t for t in totals if t.kind == "distinct" and not t.flip)
    of_any_row = [ROWS, *(t for t in of_ids if t.value == rows.person or _count(t.value, rows) == ROWS)]
    return next((totals[t] for t in (_count(first.value, rows), *of_any_row) if t in totals), None)


def filtered(value: Expr) -> tuple[Expr, Expr]:
    """The condition and the value of `CASE WHEN condition THEN value END`, which is what FILTER binds to."""
    if isinstance(value, Call) and value.op == "case":
        branches, otherwise = logic.case_parts(value)
        if len(branches) == 1 and is_null_literal(otherwise):
            return branches[0]
    return TRUE, value


def _with_person_for_id(value: Expr, rows: Tracked) -> Expr:
    condition, counted = filtered(value)
    link = link_of(counted, rows.links)
    if not (link and link.kind == UNIT and rows.person):
        return value
    condition = logic.all_of([condition, *([logic.negate(logic.is_null(counted))] * link.nullable)])
    return rows.person if condition == TRUE else logic.case([(condition, rows.person)])


def describe(total: Total, name: str, rows: Tracked, policy: Policy) -> tuple[Measure, Expr]:
    """Returns the plan's `Measure` for a total, and the expression that gives each row's value."""
    value = total.value
    if total.kind == "count":
        label = "COUNT(*)" if total == ROWS else f"COUNT({spell(value)})"
        type = BOOLEAN if value.type.kind == "null" else value.type
        return Measure(name, "count", type, label=label), value
    if total.kind == "distinct":
        people = filtered(value)[1] == rows.person
        label = f"COUNT(DISTINCT {'person' if people else spell(value)})"
        measure = Measure(name, "distinct", value.type, once_per_group=people, label=label, flip=total.flip)
        return measure, value
    low, high = value_range(value, policy)
    if total.kind == "sum":
        return Measure(name, "sum", value.type, low, high, label=f"SUM({spell(value)})"), value
    source = unguarded(value).type
    kind = source.kind if source.kind in _BITS else "double"
    whole, label = kind in ("integer", "date"), f"quantiles of {spell(value)}"
    if value.type.is_time:
        day = 1 if value.type == DATE else 86_400
        low, high = -719_162 * day, 2_932_896 * day  # years 1 to 9999
        value = numbers.divide(dates.part("epoch", value), literal(86_400 // day))
    measure = Measure(name, "histogram", DOUBLE, low, high, _BITS[kind], whole, label=label)
    return replace(measure, extreme=total.extreme), as_double(value, "A quantile")


def summed_exactly(measure: Measure, value: Expr) -> tuple[Measure, Expr]:
    """Sums a long decimal as a decimal and not as a double, whose order-free sum takes twice as long.

    The sum clamps such a decimal, at this scale to 10 ** 23 or more, much as it does a double.
    """
    exact = unwidened(value)
    was_decimal = value.type == DOUBLE and exact.type.kind == "decimal"
    if measure.kind == "sum" and was_decimal and exact.type.scale <= 4:
        return replace(measure, type=exact.type), exact
    return measure, value


def as_result(number: Expr, type: SqlType) -> Expr:
    """Converts a released double to the type that SQL gives its aggregate."""
    if type == DATE:
        seconds = numbers.multiply(numbers.to_places("round", number), literal(86_400))
        return dates.to_date(dates.from_epoch(seconds))
    if type == TIMESTAMP:
        return dates.from_epoch(number)
    if type == DOUBLE:
        return number
    most = 9e18 if type.sql == "BIGINT" else 0.999999 * 10.0 ** (type.digits - type.scale)
    held = f"CASE WHEN {{0}} > {most:e} THEN {most:e} WHEN {{0}} < -{most:e} THEN -{most:e} ELSE {{0}} END"
    return call("cast", f"TRY_CAST({held} AS {type.sql})", type, widen(number, DOUBLE))


def value_range(expr: Expr, policy: Policy) -> Range:
    expr = unguarded(expr)
    if expr.type == BOOLEAN:
        return 0, 1
    if isinstance(expr, Lit) and expr.type.is_number and expr.value is not None:
        return float(str(expr.value)), float(str(expr.value))
    if isinstance(expr, Col) and expr.origin and expr.type.is_number:
        return range_of(expr, policy)
    if isinstance(expr, Call) and expr.op == "case":
        results = [result for result in logic.case_results(expr) if not is_null_literal(result)]
        return _hull([end for result in results for end in value_range(result, policy)])
    if isinstance(expr, Call) and expr.op in ("add", "sub", "mul"):
        left, right = (value_range(arg, policy) for arg in expr.args)
        apply = {"add": float.__add__, "sub": float.__sub__, "mul": float.__mul__}[expr.op]
        ends = [None if a is None or b is None else apply(float(a), float(b)) for a in left for b in right]
        low, high = _hull(ends)
        return (0 if expr.op == "mul" and expr.args[0] == expr.args[1] else low), high
    return (0, None) if isinstance(expr, Call) and expr.op in ("abs", "sqrt", "length") else (None, None)


def _hull(ends: list[float | None]) -> Range:
    known = [end for end in ends if end is not None and abs(end) < 1e30]
    return (min(known), max(known)) if known and len(known) == len(ends) else (None, None)
