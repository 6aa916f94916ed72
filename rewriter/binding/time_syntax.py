"""Binds the syntax that names a unit of time, and + and -, which may move a date."""

from sqlglot import exp

from policy.errors import Refused
from policy.types import DATE
from rewriter.binding.dialects.base import Dialect
from rewriter.binding.parse import anonymous_name, only, shown
from rewriter.binding.scope import Bind
from rewriter.scalars import dates, numbers, spans
from rewriter.scalars.coercion import as_time, as_whole, literal, literal_text
from rewriter.tree import Expr, Lit

_UTC = ("utc", "etc/utc", "gmt", "z", "+00", "+00:00")


def bind_time(node: exp.Expr, bind: Bind, meaning: Dialect) -> Expr | None:
    match node:
        case exp.Add() | exp.Sub():
            return _add_or_subtract(node, bind, meaning)
        case exp.Extract():
            unit, value = _unit(node.this, bind), bind(node.expression)
            is_function = node.args.get("date_part")
            return (
                meaning.apply("date_part", [literal(unit), value])
                if is_function
                else meaning.extract(unit, value)
            )
        case exp.DateTrunc() | exp.TimestampTrunc():
            only(node, ("this", "unit", "input_type_preserved"))
            value = as_time(bind(node.this), "DATE_TRUNC")
            return meaning.typed("date_trunc", dates.truncate(_unit(node.unit, bind), value), [value])
        case exp.DateDiff():
            only(node, ("this", "expression", "unit", "date_part_boundary"))
            start, end = bind(node.expression), bind(node.this)
            whole_units = meaning.counts_whole_units and not node.args.get("date_part_boundary")
            return dates.difference(_unit(node.unit, bind), start, end, whole_units=whole_units)
        case exp.DateAdd():
            only(node, ("this", "expression", "unit"))
            span = _span(node.expression, bind) or spans.of_units(
                bind(node.expression), _unit(node.unit, bind)
            )
            return _shifted(bind(node.this), span, meaning)
        case exp.AtTimeZone():
            return _in_zone(bind(node.this), bind(node.args["zone"]), meaning)
        case exp.Anonymous() if anonymous_name(node) == "timezone" and len(node.expressions) == 2:
            return _in_zone(bind(node.expressions[1]), bind(node.expressions[0]), meaning)
        case exp.DateBin():
            only(node, ("this", "expression"))
            width = _span(node.this, bind)
            for unit in spans.UNITS:
                if width == spans.of_units(literal(1), unit):
                    return dates.truncate(unit, bind(node.expression))
            raise Refused(f"{shown(node)} is supported only for a width of 1 unit.", "Use DATE_TRUNC.")
    return None


def _unit(node: exp.Expr | None, bind: Bind) -> str:
    if node is None or isinstance(node, exp.Var):
        return node.name if node else "day"
    return literal_text(bind(node), "A unit of time")


def _in_zone(value: Expr, zone: Expr, meaning: Dialect) -> Expr:
    """Times are held as their zone's clocks showed them, so that zone alone changes nothing."""
    name, own = literal_text(zone, "A time zone", 100).lower(), meaning.zone()
    if name != own.lower() and not (name in _UTC and own.lower() in _UTC):
        raise Refused(f"AT TIME ZONE is supported only for {own}.", "Add or subtract an INTERVAL.")
    return meaning.typed("at time zone", as_time(value, "AT TIME ZONE"), [])


def _shifted(value: Expr, span: spans.Span, meaning: Dialect, *, backwards: bool = False) -> Expr:
    return meaning.typed("shift", spans.shift(value, span, backwards=backwards), [value])


def _add_or_subtract(node: exp.Add | exp.Sub, bind: Bind, meaning: Dialect) -> Expr:
    adding = isinstance(node, exp.Add)
    if span := _span(node.expression, bind):
        return _shifted(bind(node.this), span, meaning, backwards=not adding)
    if adding and (span := _span(node.this, bind)):
        return _shifted(bind(node.expression), span, meaning)
    left, right = bind(node.this), bind(node.expression)
    if adding and right.type.is_time:
        left, right = right, left
    if not left.type.is_time:
        result = numbers.add(left, right) if adding else numbers.subtract(left, right)
        return meaning.typed("+", result, [left, right])
    if left.type == DATE and right.type.is_number:
        return spans.shift(left, spans.of_units(as_whole(right, "Adding days"), "day"), backwards=not adding)
    if left.type == DATE and not adding and (right.type == DATE or isinstance(right, Lit)):
        return meaning.days_between(right, left)
    raise Refused(
        f"{shown(node)} is not supported.", "Use DATE_DIFF('second', start, end), or add an INTERVAL."
    )


def _span(node: exp.Expr, bind: Bind) -> spans.Span | None:
    """Binds an INTERVAL, or a multiple of one. None for any other node."""
    if isinstance(node, exp.Paren):
        return _span(node.this, bind)
    if isinstance(node, exp.Neg) and (span := _span(node.this, bind)):
        return spans.times(span, literal(-1))
    if isinstance(node, exp.Mul):
        for interval, factor in ((node.this, node.expression), (node.expression, node.this)):
            if span := _span(interval, bind):
                return spans.times(span, bind(factor))
    is_cast = isinstance(node, exp.Cast) and node.args["to"].is_type("interval")
    if not (is_cast or isinstance(node, exp.Interval)) or node.this is None:
        return None
    if isinstance(node.args.get("unit"), exp.IntervalSpan):
        raise Refused(f"{shown(node)} is not supported.", "Add each unit as an interval of its own.")
    amount, unit = bind(node.this), node.text("unit")
    if unit and not node.args.get("fraction_in_string"):  # '1.5 days' keeps its fraction; '1.5' DAY doesn't
        return spans.of_units(amount, unit)
    if not (isinstance(amount, Lit) and isinstance(amount.value, str)):
        raise Refused(f"The interval {shown(node)} is not understood.", "Write it as INTERVAL 3 MONTH.")
    return spans.of_text(f"{amount.value} {unit}".strip())
