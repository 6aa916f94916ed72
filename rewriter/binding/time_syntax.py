"""Binds the syntax that names a unit of time, and + and -, which may move a date."""

import re
from collections.abc import Callable

from sqlglot import exp

from policy.errors import Refused
from policy.types import DATE
from rewriter.binding.parse import only, shown
from rewriter.scalars import dates, numbers
from rewriter.scalars.coercion import literal
from rewriter.tree import Expr, Lit

Bind = Callable[[exp.Expr], Expr]
Span = list[tuple[Expr, str]]


def bind_time(node: exp.Expr, bind: Bind) -> Expr | None:
    match node:
        case exp.Add() | exp.Sub():
            return _add_or_subtract(node, bind)
        case exp.Extract():
            return dates.part(node.this.name, bind(node.expression))
        case exp.DateTrunc() | exp.TimestampTrunc():
            only(node, ("this", "unit", "input_type_preserved"))
            return dates.truncate(node.text("unit"), bind(node.this))
        case exp.DateDiff():
            only(node, ("this", "expression", "unit", "date_part_boundary"))
            start, end = bind(node.expression), bind(node.this)
            whole_units = not node.args.get("date_part_boundary")
            return dates.difference(node.text("unit") or "day", start, end, whole_units=whole_units)
        case exp.DateAdd():
            only(node, ("this", "expression", "unit"))
            span = _span(node.expression, bind) or [(bind(node.expression), node.text("unit") or "day")]
            return _shift(bind(node.this), span)
        case exp.DateBin():
            only(node, ("this", "expression"))
            span = _span(node.this, bind) or []
            if len(span) != 1 or span[0][0] != literal(1):
                raise Refused(f"{shown(node)} is supported only for a width of 1 unit.", "Use DATE_TRUNC.")
            return dates.truncate(span[0][1], bind(node.expression))
    return None


def _add_or_subtract(node: exp.Add | exp.Sub, bind: Bind) -> Expr:
    adding = isinstance(node, exp.Add)
    if span := _span(node.expression, bind):
        return _shift(bind(node.this), span, backwards=not adding)
    if adding and (span := _span(node.this, bind)):
        return _shift(bind(node.expression), span)
    left, right = bind(node.this), bind(node.expression)
    if adding and right.type.is_time:
        left, right = right, left
    if not left.type.is_time:
        return numbers.add(left, right) if adding else numbers.subtract(left, right)
    if left.type == DATE and right.type.is_number:
        return _shift(left, [(right, "day")], backwards=not adding)
    if left.type == DATE and not adding and (right.type == DATE or isinstance(right, Lit)):
        return dates.difference("day", right, left)
    raise Refused(
        f"{shown(node)} is not supported.", "Use DATE_DIFF('second', start, end), or add an INTERVAL."
    )


def _shift(value: Expr, span: Span, *, backwards: bool = False) -> Expr:
    for amount, unit in span:
        value = dates.shift(value, numbers.negative(amount) if backwards else amount, unit)
    return value


def _span(node: exp.Expr, bind: Bind) -> Span | None:
    """The amounts and units of an interval; None if the node is no interval."""
    if isinstance(node, exp.Paren):
        return _span(node.this, bind)
    if isinstance(node, exp.Mul):
        for interval, factor in ((node.this, node.expression), (node.expression, node.this)):
            if span := _span(interval, bind):
                return [(numbers.multiply(amount, bind(factor)), unit) for amount, unit in span]
    is_cast = isinstance(node, exp.Cast) and node.args["to"].is_type("interval")
    if not (is_cast or isinstance(node, exp.Interval)) or node.this is None:
        return None
    amount = bind(node.this)
    if unit := node.text("unit"):
        return [(amount, unit)]
    words = str(amount.value) if isinstance(amount, Lit) else ""
    if not re.fullmatch(r"(\s*[+-]?\d{1,10}\s*[A-Za-z]+)+\s*", words):
        raise Refused(f"The interval {shown(node)} is not understood.", "Write it as INTERVAL 3 MONTH.")
    return [(literal(int(count)), unit) for count, unit in re.findall(r"([+-]?\d+)\s*([A-Za-z]+)", words)]
