"""Arithmetic and functions of numbers."""

from policy.types import BOOLEAN, DOUBLE, SqlType
from rewriter.scalars.coercion import (
    LONG_WHOLE,
    as_double,
    as_number,
    call,
    exact_type,
    is_integer,
    literal,
    literal_whole,
    unify,
    widen,
)
from rewriter.tree import Call, Col, Expr, Lit

# The argument of each. Its guard sits inside the call, so the engine can't run the function without it.
DOUBLE_FUNCTIONS = {
    "sqrt": "CASE WHEN {0} >= 0 THEN {0} END",
    **dict.fromkeys(("ln", "log10", "log2"), "CASE WHEN {0} > 0 THEN {0} END"),
    **dict.fromkeys(("sin", "cos", "tan"), "CASE WHEN isfinite({0}) THEN {0} END"),
    **dict.fromkeys(("asin", "acos"), "CASE WHEN abs({0}) <= 1 THEN {0} END"),
    **dict.fromkeys(("cbrt", "exp", "atan", "degrees", "radians"), "{0}"),
}
_SLACK = 2.0**-50


def of_a_double(name: str, value: Expr) -> Expr:
    return call(name, f"{name}({DOUBLE_FUNCTIONS[name]})", DOUBLE, as_double(value, name.upper()))


def _additive(op: str, sign: str, left: Expr, right: Expr) -> Expr:
    args, type = unify([as_number(left, sign), as_number(right, sign)], sign)
    if type.is_exact:
        type = exact_type(type.digits + 1, type.scale)
    return call(op, f"{{0}} {sign} {{1}}", type, *(widen(arg, type) for arg in args))


def add(left: Expr, right: Expr) -> Expr:
    return _additive("add", "+", left, right)


def subtract(left: Expr, right: Expr) -> Expr:
    return _additive("sub", "-", left, right)


def negative(value: Expr) -> Expr:
    return subtract(literal(0), value)


def multiply(left: Expr, right: Expr) -> Expr:
    args = [as_number(left, "*"), as_number(right, "*")]
    type = LONG_WHOLE if all(is_integer(arg.type) for arg in args) else DOUBLE
    if all(arg.type.is_exact for arg in args):
        type = exact_type(sum(arg.type.digits for arg in args), sum(arg.type.scale for arg in args))
    if type.kind == "decimal":  # each factor keeps its scale, at the product's width
        args = [widen(arg, SqlType("decimal", type.digits, arg.type.scale)) for arg in args]
    else:
        args = [widen(arg, type) for arg in args]
    return call("mul", "{0} * {1}", type, *args)


def _divisor(right: Expr) -> str:
    return "{1}" if isinstance(right, Lit) and right.value else "nullif({1}, 0)"


def divide(left: Expr, right: Expr) -> Expr:
    left, right = as_double(left, "/"), as_double(right, "/")
    return call("div", f"{{0}} / {_divisor(right)}", DOUBLE, left, right)


def _room_for_sign(type: SqlType) -> SqlType:
    """A type that also holds each value's negative. For BIGINT that is HUGEINT, because of -2 ** 63."""
    return exact_type(type.digits) if type.kind == "integer" else type


def _division(op: str, sign: str, left: Expr, right: Expr) -> Expr:
    args, type = unify([as_number(left, sign), as_number(right, sign)], sign)
    right = args[1]  # The guards must see the number, and not a spelling of it such as '-1'.
    if not (isinstance(right, Lit) and right.value != -1):
        type = _room_for_sign(type)
    if type is LONG_WHOLE and op == "intdiv":
        return call("trunc", "trunc({0}, 0)", type, divide(*args))
    if type is LONG_WHOLE:
        args[0] = with_all_digits(args[0])
    return call(op, f"{{0}} {sign} {_divisor(right)}", type, *(widen(arg, type) for arg in args))


def with_all_digits(whole: Expr) -> Expr:
    """A whole number held as a double, but NULL where it is too large for its last digits to be right."""
    return call("finite", f"CASE WHEN abs({{0}}) < {2**53} THEN {{0}} END", LONG_WHOLE, whole)


def whole_divide(left: Expr, right: Expr) -> Expr:
    if not all(is_integer(as_number(side, "//").type) for side in (left, right)):
        return divide(left, right)  # as in DuckDB
    return _division("intdiv", "//", left, right)


def modulo(left: Expr, right: Expr) -> Expr:
    return _division("mod", "%", left, right)


def absolute(value: Expr) -> Expr:
    type = _room_for_sign((value := as_number(value, "ABS")).type)
    return call("abs", "abs({0})", type, widen(value, type))


def sign(value: Expr) -> Expr:
    return call("sign", "sign({0})", exact_type(1), as_number(value, "SIGN"))


def to_whole(name: str, value: Expr) -> Expr:
    """FLOOR or CEIL."""
    type = (value := as_number(value, name.upper())).type
    if is_integer(type):
        return value
    result = exact_type(type.digits - type.scale + 1) if type.is_exact else DOUBLE
    return call(name, f"{name}({{0}})", result, value if result.is_exact else widen(value, DOUBLE))


def to_places(name: str, value: Expr, places: Expr | None = None) -> Expr:
    """ROUND or TRUNC."""
    count = literal_whole(places, f"The places of {name.upper()}", -15, 15) if places else 0
    type = (value := as_number(value, name.upper())).type
    if type.is_exact and count >= type.scale:
        return value
    if type.digits == 38 and type.scale:  # The dropped places make room for a carry. Doubles would misround.
        kept = max(count, 0)
        result = exact_type(type.digits + 1 - type.scale + kept, kept)
        first = name if count >= 0 else "trunc"
        return widen(to_places(name, call(first, f"{first}({{0}}, {kept})", result, value), places), DOUBLE)
    roomy = result = LONG_WHOLE if is_integer(type) else DOUBLE
    if type.is_exact and type.digits < 38:  # rounding up may carry into one more digit
        roomy = SqlType("decimal", type.digits + 1, type.scale)
        result = exact_type(type.digits + 1 - type.scale + max(count, 0), max(count, 0))
    return call(name, f"{name}({{0}}, {count})", result, widen(value, roomy))


def round_half_even(value: Expr) -> Expr:
    template = "CASE WHEN abs({0} - trunc({0})) = 0.5 THEN 2 * round({0} / 2) ELSE round({0}) END"
    return call("round", template, DOUBLE, as_double(value, "ROUND"))


def nudged(value: Expr, direction: int = 0) -> Expr:
    """Moves a double that stands for an exact number past its own error: up, down, or at 0 away from zero.

    Otherwise 0.3 / 0.1 would be floored to 2.
    """
    if not direction:
        return multiply(value, literal(1 + _SLACK))
    return add(value, multiply(absolute(value), literal(direction * _SLACK)))


def width_bucket(value: Expr, first: Expr, last: Expr, count: Expr) -> Expr:
    buckets = literal_whole(count, "The number of buckets of WIDTH_BUCKET", 1, 10**9)
    args = [as_number(arg, "WIDTH_BUCKET") for arg in (value, first, last)]
    place = divide(multiply(literal(buckets), subtract(args[0], args[1])), subtract(args[2], args[1]))
    place = nudged(place) if all(arg.type.is_exact for arg in args) else place
    template = f"CASE WHEN {{0}} < 0 THEN -1 WHEN {{0}} >= {buckets} THEN {buckets} ELSE floor({{0}}) END + 1"
    return call("width_bucket", template, literal(buckets + 1).type, place)


def power(base: Expr, exponent: Expr) -> Expr:
    template = "pow({0}, {1})"
    if not (isinstance(exponent, Lit) and isinstance(exponent.value, int) and exponent.value >= 0):
        template = "pow(CASE WHEN {0} <> 0 OR {1} >= 0 THEN {0} END, {1})"
    return finite(call("pow", template, DOUBLE, as_double(base, "POWER"), as_double(exponent, "POWER")))


def logarithm(first: Expr, second: Expr | None = None) -> Expr:
    if second is None:
        return of_a_double("log10", first)
    if isinstance(first, Lit) and first.value in (2, 10):
        return of_a_double("log2" if first.value == 2 else "log10", second)
    return divide(of_a_double("ln", second), of_a_double("ln", first))


def classify(name: str, value: Expr) -> Expr:
    """ISNAN, ISINF or ISFINITE."""
    return call(name, f"{name}({{0}})", BOOLEAN, as_double(value, name.upper()))


def finite(value: Expr) -> Expr:
    """NULL in place of NaN and infinity. Stored doubles are finite already."""
    stored = isinstance(value, Col) and value.origin
    if value.type != DOUBLE or stored or (isinstance(value, Call) and value.op in ("finite", "widen")):
        return value
    return call("finite", "CASE WHEN isfinite({0}) THEN {0} END", value.type, value)


def canonical(value: Expr) -> Expr:
    """Makes -0.0 into 0.0, and NaN and infinity NULL, so a group can't show how a member wrote its key."""
    if value.type != DOUBLE or (isinstance(value, Col) and value.origin):
        return value
    return call("finite", "CASE WHEN {0} = 0 THEN 0 WHEN isfinite({0}) THEN {0} END", value.type, value)
