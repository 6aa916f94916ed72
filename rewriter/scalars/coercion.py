"""Literals, and the conversions that SQL makes without being asked."""

import math
import re
import sys
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

from policy.errors import Refused, TooLarge
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, NULL, TEXT, TIMESTAMP, SqlType, Value, quote_value
from rewriter.evaluate import evaluate
from rewriter.render import PUBLIC
from rewriter.row_costs import cost_of
from rewriter.tree import Call, Expr, Lit, is_null_literal

TRUE = Lit(BOOLEAN, True)
FALSE = Lit(BOOLEAN, False)

LONG_WHOLE = replace(DOUBLE)
"""The DOUBLE that whole numbers become beyond 38 digits. It equals DOUBLE, and only `is` tells them apart."""

# The engine reads 01/02/20 as a day of the year 1, and takes PM for a time zone, which it drops.
_MISREAD_TIME = r"(?i)^\s*\d{{1,3}}\D|\spm"
_MOST_NANOSECONDS = 10**9
_YEARS = {DATE: (date.min, date.max), TIMESTAMP: (datetime.min, datetime.max)}


def call(op: str, template: str, type: SqlType, *args: Expr) -> Expr:
    """Builds a `Call`, or evaluates it to a literal if every argument is one."""
    node = Call(type, op, template, args)
    if not all(isinstance(arg, Lit) for arg in args):
        return node
    if cost_of(node, lambda _: 0, hashed=True) > _MOST_NANOSECONDS:  # DuckDB can't be stopped within a call.
        raise TooLarge(
            f"{op.upper()} would take too long on these literals.", "Shorten the text or the pattern."
        )
    sql = PUBLIC.expr(node)
    value = evaluate(f"SELECT {within_years(sql, type) if type.is_time else sql}")[0][0]
    return Lit(type, None) if value is None else literal(float(value) if type == DOUBLE else value)


def within_years(sql: str, type: SqlType) -> str:
    """SQL for the same date or timestamp, but NULL outside years 1 to 9999."""
    first, last = map(quote_value, _YEARS[type])
    return f"CASE WHEN {sql} BETWEEN {first} AND {last} THEN {sql} END"


def exact_type(digits: int, scale: int = 0) -> SqlType:
    """The type that holds every number of so many digits; beyond 38 digits there is only DOUBLE."""
    if digits > 38:
        return DOUBLE if scale else LONG_WHOLE
    if scale:
        return SqlType("decimal", max(digits, scale), scale)
    return SqlType("integer", 20 if digits == 19 else digits)  # 19 is kept for what is known to fit BIGINT


def is_integer(type: SqlType) -> bool:
    """Whether SQL would have an integer here, however many digits it may take."""
    return type.kind == "integer" or type is LONG_WHOLE


def literal(value: Value) -> Lit:
    if value is None:
        return Lit(NULL, None)
    if isinstance(value, bool):
        return Lit(BOOLEAN, value)
    if isinstance(value, str):
        if re.search("[\0\ud800-\udfff]", value):
            raise Refused("Text in a query may not hold NUL or a lone surrogate.", "Remove that character.")
        return Lit(TEXT, value)
    if isinstance(value, date):
        return Lit(TIMESTAMP if isinstance(value, datetime) else DATE, value)
    if isinstance(value, float):
        return Lit(DOUBLE, value if math.isfinite(value) else None)
    number = Decimal(value)
    if not number.is_finite():
        return Lit(DOUBLE, None)
    scale = max(0, -int(number.as_tuple().exponent))
    type = exact_type(max(number.adjusted() + 1, 1) + scale, scale)
    return literal(float(number)) if type == DOUBLE else Lit(type, number if scale else int(number))


def widen(expr: Expr, type: SqlType) -> Expr:
    """Converts the expression to a type that holds all its values, so that it cannot fail."""
    if expr.type == type:
        return expr
    if isinstance(expr, Lit):
        value = expr.value
        if isinstance(value, int | Decimal) and type.is_number:
            value = float(value) if type == DOUBLE else int(value) if isinstance(value, bool) else value
        elif type == TIMESTAMP and isinstance(value, date):
            value = datetime(value.year, value.month, value.day)
        return Lit(type, value)
    if expr.type.sql == type.sql and expr.type.kind == type.kind:
        return expr
    return Call(type, "widen", "CAST({0} AS BIGINT)" if expr.type == BOOLEAN else "{0}", (expr,))


def unwidened(expr: Expr) -> Expr:
    while isinstance(expr, Call) and expr.op == "widen":
        expr = expr.args[0]
    return expr


def unguarded(expr: Expr) -> Expr:
    """Like `unwidened`, and also without the checks that make an infinite or oversized value NULL."""
    expr = unwidened(expr)
    return unguarded(expr.args[0]) if isinstance(expr, Call) and expr.op == "finite" else expr


def unrounded(expr: Expr) -> Expr:
    """Like `unwidened`, but it keeps a widening that can make two different values equal."""
    inner = unwidened(expr)
    rounds = expr.type == DOUBLE and inner.type.is_exact and inner.type.digits > sys.float_info.dig
    return expr if rounds else inner


def try_cast(type: SqlType) -> str:
    """The template of a cast that gives NULL for what the type does not hold. HUGEINT alone has 39 digits."""
    cast = f"TRY_CAST({{0}} AS {type.sql})"
    return f"TRY_CAST({cast} AS DECIMAL({type.digits},0))" if type.sql == "HUGEINT" else cast


def parse_text(text: Expr, type: SqlType) -> Expr:
    """Casts text to another type. What does not parse is NULL, or is refused if it is a literal."""
    template = try_cast(type)
    if type.is_time:
        in_range = within_years(template, type)
        template = f"CASE WHEN NOT regexp_matches({{0}}, '{_MISREAD_TIME}') THEN {in_range} END"
    parsed = call("parse", template, type, text)
    if isinstance(text, Lit) and text.value is not None and is_null_literal(parsed):
        hint = "Write dates as '1998-12-31'." if type.is_time else "Correct the literal."
        raise Refused(f"{text.value!r} is not a valid {type}.", hint)
    return parsed


def common_type(left: SqlType, right: SqlType) -> SqlType | None:
    if left == right != DOUBLE or right == NULL:
        return left
    if left == NULL:
        return right
    if left.is_time and right.is_time:
        return TIMESTAMP
    left, right = (exact_type(1) if side == BOOLEAN else side for side in (left, right))
    if not (left.is_number and right.is_number):
        return None
    if DOUBLE in (left, right):
        return LONG_WHOLE if is_integer(left) and is_integer(right) else DOUBLE
    if left.kind == right.kind == "integer":
        return max(left, right, key=lambda type: type.digits)
    scale = max(left.scale, right.scale)
    return exact_type(max(left.digits - left.scale, right.digits - right.scale) + scale, scale)


def unify(exprs: list[Expr], what: str, *, parse_columns: bool = False) -> tuple[list[Expr], SqlType]:
    """Converts all to one type, parsing quoted literals, and with `parse_columns` other text too."""
    other = next((expr.type for expr in exprs if expr.type not in (TEXT, NULL)), None)
    if other:
        exprs = [
            _adapt(expr, other) if expr.type == TEXT and (parse_columns or isinstance(expr, Lit)) else expr
            for expr in exprs
        ]
    type = NULL
    for expr in exprs:
        joint = common_type(type, expr.type)
        if joint is None:
            raise Refused(f"{what} mixes {type} and {expr.type}.", "CAST one of them to the other's type.")
        type = joint
    return [widen(expr, type) for expr in exprs], type


def _adapt(text: Expr, other: SqlType) -> Expr:
    if not other.is_number:
        has_clock = isinstance(text, Lit) and ":" in str(text.value)
        return parse_text(text, TIMESTAMP if other == DATE and has_clock else other)
    parsed = parse_text(text, DOUBLE)
    if isinstance(text, Lit) and isinstance(parsed, Lit) and parsed.value is not None and other.is_exact:
        try:
            return literal(Decimal(str(text.value)))
        except ArithmeticError:
            return parsed
    return parsed


def as_number(expr: Expr, what: str) -> Expr:
    if expr.type in (NULL, BOOLEAN):
        return widen(expr, exact_type(1))
    if expr.type == TEXT and isinstance(expr, Lit):
        return _adapt(expr, exact_type(1))
    if not expr.type.is_number:
        raise Refused(
            f"{what} needs a number, not {expr.type}.",
            "Write CAST(x AS DOUBLE), or ask the owner to declare the column's type in the policy.",
        )
    return expr


def as_double(expr: Expr, what: str) -> Expr:
    return widen(as_number(expr, what), DOUBLE)


def as_text(expr: Expr, what: str) -> Expr:
    if expr.type not in (TEXT, NULL):
        raise Refused(f"{what} needs text, not {expr.type}.", "Write CAST(x AS VARCHAR).")
    return widen(expr, TEXT)


def as_time(expr: Expr, what: str) -> Expr:
    if expr.type == TEXT and isinstance(expr, Lit):
        return _adapt(expr, DATE)
    if not expr.type.is_time and expr.type != NULL:
        raise Refused(f"{what} needs a date or a timestamp, not {expr.type}.", "Write CAST(x AS DATE).")
    return widen(expr, DATE) if expr.type == NULL else expr


def as_whole(expr: Expr, what: str) -> Expr:
    if (expr := as_number(expr, what)).type is LONG_WHOLE:
        return call("cast", try_cast(INTEGER), INTEGER, expr)
    if expr.type.kind != "integer":
        raise Refused(f"{what} needs a whole number, not {expr.type}.", "Write CAST(x AS INTEGER).")
    return expr


def within(whole: Expr, low: int, high: int) -> Expr:
    """The same whole number, but NULL outside the range."""
    template = f"CASE WHEN {{0}} BETWEEN {low} AND {high} THEN {{0}} END"
    return call("whole", template, literal(max(-low, high)).type, whole)


def literal_text(expr: Expr, what: str, longest: int = 1000) -> str:
    if not (isinstance(expr, Lit) and isinstance(expr.value, str) and len(expr.value) <= longest):
        raise Refused(
            f"{what} must be a quoted literal of at most {longest} characters.",
            "It is checked before any row is read, so it cannot come from a column.",
        )
    return expr.value


def literal_whole(expr: Expr, what: str, low: int, high: int) -> int:
    expr = as_number(expr, what) if isinstance(expr, Lit) and expr.type == TEXT else expr
    if not (isinstance(expr, Lit) and type(expr.value) is int and low <= expr.value <= high):
        raise Refused(
            f"{what} must be a literal whole number from {low} to {high}.", "Write the number itself."
        )
    return expr.value
