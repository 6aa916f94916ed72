"""From the rewriter's bound expressions to the forms that a device evaluates, and their public ranges."""

import math
import operator
import re
from datetime import date
from typing import Any

from hushql.device import forms
from hushql.device.forms import Form
from policy.errors import Refused
from policy.model import Policy
from policy.types import BOOLEAN, DOUBLE, SqlType, Value
from rewriter.scalars import logic
from rewriter.spelling import spell
from rewriter.tree import Call, Col, Expr, Lit

Range = tuple[float, float]

_ANY = (-math.inf, math.inf)
_TIME_RANGES = {
    "hour": (0, 23),
    "minute": (0, 59),
    "month": (1, 12),
    "day": (1, 31),
    "dow": (0, 6),
    "isodow": (1, 7),
}
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_SAME_VALUE = ("widen", "finite", "whole", "in_range")


def literal_form(value: Value, type: SqlType) -> Form:
    if value is None:
        return ["null"]
    text = value.isoformat() if isinstance(value, date) else str(value)
    return ["literal", type.kind, text.lower() if isinstance(value, bool) else text]


def to_form(expr: Expr) -> Form:
    if isinstance(expr, Lit):
        return literal_form(expr.value, expr.type)
    if isinstance(expr, Col) and expr.origin:
        return ["column", expr.origin[1].lower(), expr.type.kind]
    if isinstance(expr, Call):
        args = [to_form(arg) for arg in expr.args]
        to_number = expr.op == "widen" and expr.type.is_number
        if to_number and (expr.type == DOUBLE or expr.args[0].type == BOOLEAN):
            return ["double" if expr.type == DOUBLE else "exact", *args]
        if expr.op in _SAME_VALUE:
            return args[0]
        if expr.op == "round":
            return ["round", *args, ["literal", "integer", str(_places(expr))]]
        if expr.op == "cast" and expr.type.kind == "integer" and expr.args[0].type == DOUBLE:
            return ["exact", ["round_even", *args]]  # SQL rounds this one cast's halves to even.
        if expr.op == "cast" and expr.type.is_exact:
            return ["exact", ["round", *args, ["literal", "integer", str(expr.type.scale)]]]
        if (unit := _time_part(expr)) in forms.TIME_PARTS:
            return ["part", ["literal", "text", unit], *args]
        if (expr.op in forms.STRICT or expr.op in forms.LENIENT) and (expr.op != "trim" or len(args) == 1):
            return [expr.op, *args]
    raise Refused(
        f"A device cannot compute {spell(expr)}.",
        "Have the device's app compute it as a column. docs/owners/federated.md lists what devices evaluate.",
    )


def in_zone(part: Any, zone: str) -> Any:
    """Any part of a config, with its columns of times read as the clocks of the zone show them."""
    if isinstance(part, dict):
        return {name: in_zone(each, zone) for name, each in part.items()}
    if not isinstance(part, list | tuple) or zone == "UTC":
        return part
    is_time = len(part) == 3 and part[0] == "column" and part[2] in forms.TIMES
    return [*part, zone] if is_time else [in_zone(each, zone) for each in part]


def _places(rounding: Call) -> int:
    return int(rounding.template.rpartition(",")[2].rstrip(")"))


def _time_part(expr: Call) -> str:
    found = re.match(r"date_part\('(\w+)'", expr.template)
    return found[1] if found else ""


def bare(expr: Expr) -> Expr:
    """The expression without the conversions that leave its value as it is."""
    while isinstance(expr, Call) and expr.op in _SAME_VALUE:
        expr = expr.args[0]
    return expr


def is_whole(expr: Expr) -> bool:
    expr = bare(expr)
    if isinstance(expr, Call):
        if expr.op in ("least", "greatest", "coalesce", "add", "sub", "mul", "case"):
            return all(map(is_whole, expr.args))
        if expr.op in ("floor", "ceil") or (expr.op == "round" and _places(expr) <= 0):
            return True
    if isinstance(expr, Lit) and expr.type.is_number:
        return expr.value is None or float(str(expr.value)).is_integer()
    return expr.type.kind in ("integer", "boolean")


def range_of(expr: Expr, policy: Policy) -> Range:
    """Where the value lies if the columns keep to what is declared. An end may be infinite."""
    expr = bare(expr)
    if expr.type == BOOLEAN:
        return 0, 1
    if not expr.type.is_number:
        return _ANY
    if isinstance(expr, Lit) and expr.value is not None:
        return _hull([float(str(expr.value))])
    origin = expr.origin if isinstance(expr, Col) else None
    if origin and (column := policy.tables[origin[0]].columns.get(origin[1])):
        low, high = _hull([float(str(value)) for value in column.values or () if value is not None])
        return low if column.min is None else column.min, high if column.max is None else column.max
    return _call_range(expr, policy) if isinstance(expr, Call) else _ANY


def _call_range(expr: Call, policy: Policy) -> Range:
    args = expr.args
    if expr.op == "case":
        branches, otherwise = logic.case_parts(expr)
        args = (*(result for _, result in branches), otherwise)
    args = tuple(arg for arg in args if not (isinstance(arg, Lit) and arg.value is None))
    ranges = [range_of(arg, policy) for arg in args]
    low, high = _hull([end for each in ranges for end in each])
    # LEAST and GREATEST skip NULL, so only a literal is sure to limit them.
    literals = [each[0] for each, arg in zip(ranges, args, strict=True) if isinstance(arg, Lit)]
    if expr.op in ("case", "coalesce", "least", "greatest"):
        return (
            max([low, *literals]) if expr.op == "greatest" else low,
            min([high, *literals]) if expr.op == "least" else high,
        )
    if expr.op in ("floor", "ceil", "round", "cast"):
        down = math.ceil if expr.op == "ceil" else math.floor
        up = math.floor if expr.op == "floor" else math.ceil
        return down(low) if math.isfinite(low) else low, up(high) if math.isfinite(high) else high
    if expr.op == "abs":
        return 0, max(-low, high)
    if len(ranges) == 2:
        left, right = ranges
        if expr.op == "mod":
            return (0 if left[0] >= 0 else -max(map(abs, right))), max(map(abs, right))
        if expr.op in ("div", "intdiv") and right[0] <= 0 <= right[1]:
            return _ANY
        if apply := _ARITHMETIC.get(expr.op.removeprefix("int")):
            ends = [apply(a, b) for a in left for b in right]
            truncates = expr.op == "intdiv"
            return _hull([math.trunc(end) if truncates and math.isfinite(end) else end for end in ends])
    return _TIME_RANGES.get(_time_part(expr), _ANY)


def _hull(ends: list[float]) -> Range:
    return (min(ends), max(ends)) if ends and not any(map(math.isnan, ends)) else _ANY
