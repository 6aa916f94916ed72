"""The most time that an expression takes on one row, in nanoseconds, whatever the row holds.

The figures are for the slowest input that was found for each function. `benchmarks/price.py` checks them.
"""

import math
import re
from collections.abc import Callable

from policy.types import DOUBLE, TEXT, SqlType
from rewriter.tree import Call, Col, Expr, Lit

LONGEST = 4096
"""Text that a query builds is NULL if longer. Else nested doubling could exhaust memory on one row."""
STORED_TEXT = 100
"""The assumed length, in bytes, of a text value in a private table."""

Lengths = Callable[[Col], float]
"""Gives the length in bytes of a text column's longest value."""

_FIXED = {
    **dict.fromkeys(("and", "or", "not", "is_null", "eq", "ne", "lt", "ge", "same", "in", "widen"), 4),
    **dict.fromkeys(("add", "sub", "abs", "sign", "isnan", "isinf", "isfinite", "subject"), 4),
    **dict.fromkeys(("case", "when", "coalesce", "least", "greatest", "clamp", "mul"), 10),
    **dict.fromkeys(("finite", "whole", "in_range", "sqrt", "degrees", "radians"), 15),
    **dict.fromkeys(("by_day", "hour", "minute", "second", "epoch", "truncate", "div"), 30),
    **dict.fromkeys(("intdiv", "mod", "floor", "ceil", "round", "trunc", "exp", "ln", "log2", "log10"), 60),
    **dict.fromkeys(("pow", "cbrt", "sin", "cos", "tan", "asin", "acos", "atan", "difference"), 200),
    **dict.fromkeys(("shift", "from_epoch", "strftime"), 300),
    **dict.fromkeys(("length", "left", "right", "substring", "starts_with", "ends_with", "like"), 40),
    **dict.fromkeys(("strlen", "width_bucket"), 60),
    **dict.fromkeys(("concat", "concat_ws", "lower", "upper", "reverse", "trim", "ltrim", "rtrim"), 100),
    **dict.fromkeys(("contains", "strpos", "replace", "split_part"), 100),
    **dict.fromkeys(("regexp_matches", "regexp_full_match", "regexp_extract"), 300),
    **dict.fromkeys(("regexp_replace", "regexp_replace_all", "reshape", "reverse_code_points"), 1000),
    "to_text": 1000,
    **dict.fromkeys(("cast", "parse", "strptime", "make_date"), 2500),  # A failed cast writes a message.
}
_PER_BYTE = {
    **dict.fromkeys(("and", "or", "not", "is_null", "case", "when", "coalesce"), 0.0),
    **dict.fromkeys(("eq", "ne", "lt", "ge", "same", "in", "least", "greatest"), 0.1),
    **dict.fromkeys(("starts_with", "ends_with"), 0.1),
    **dict.fromkeys(("length", "left", "right", "substring", "finite", "concat", "concat_ws"), 4.0),
    **dict.fromkeys(("regexp_replace_all", "reshape", "reverse_code_points"), 300.0),
}
_ANY_OP, _ANY_BYTE = 5000, 40
"""The cost for each call and for each byte of a function that the tables above leave out."""
_COSTLY = 60
_SEARCHES = ("contains", "strpos", "replace", "split_part", "like")
_NO_LONGER = (
    *("case", "when", "coalesce", "least", "greatest", "finite", "widen", "left", "right", "substring"),
    *("trim", "ltrim", "rtrim", "reverse", "split_part", "regexp_extract", "reverse_code_points"),
)
_PATTERN_PIECE = re.compile(
    r"(?s)\\[xpP]\{[\w^]*\}|\\[pP]\w|\\.|\{([0-9]+)(?:,([0-9]*))?\}|\[(?:\\.|[^]\\{])+\]|."
)
_UNCLEAR = re.compile(r"(?s)\\Q|\[[^(]*\].*[()].*\]|\[[^\]]*[()\[{]|\[\^?\]|\(\?[\w-]*\)\{")
"""Matches patterns in which a repeat's extent is unclear: brackets that may be no group, or flags."""
_CHOICE = re.compile(r"\||\)[*+?{]")
_WORDS = re.compile(r"(\(\?[is]+\))?(\\x\{[0-9a-f]+\}|\.\*|[\w ^$-]){0,40}")
"""Matches short patterns without alternatives, such as those made from LIKE and ILIKE."""


def cost_of(expr: Expr, lengths: Lengths, *, hashed: bool) -> float:
    """Nanoseconds for one row. Set `hashed` in a filter or a select list, where DuckDB hashes IN lists."""
    if not isinstance(expr, Call):
        return 0
    sizes, is_list = [length_of(arg, lengths) for arg in expr.args], expr.op == "in"
    inner = (cost_of(arg, lengths, hashed=hashed and not is_list) for arg in expr.args)
    own = min(_own_cost(expr, sizes), 100 + sizes[0] if hashed and is_list else math.inf)
    return own + sum(cost * expr.repeats(place) for place, cost in enumerate(inner))


def is_costly(call: Call) -> bool:
    """Whether the call is slow enough that running it for each row, or once a batch, shows in time."""
    return _own_cost(call, [length_of(arg, lambda _: STORED_TEXT) for arg in call.args]) >= _COSTLY


def length_of(expr: Expr, lengths: Lengths) -> float:
    """The most bytes of text in the value. Other types have none."""
    if expr.type != TEXT:
        return 0
    if isinstance(expr, Lit):
        return len(str(expr.value or "").encode())
    if isinstance(expr, Col):
        return lengths(expr)
    sizes = [length_of(part, lengths) for part in expr.children if isinstance(part, Expr)]
    if not isinstance(expr, Call) or expr.op in _NO_LONGER:  # An aggregate or a subquery picks a value.
        return max(sizes, default=0)
    if expr.op in ("lower", "upper"):
        return 1.5 * sizes[0]
    if expr.op in ("to_text", "by_day", "strftime"):
        return 42 + 5 * sum(sizes)
    cut = 4 * (LONGEST + 1) if expr.template.startswith("left(") else math.inf
    return min(_bytes_built(expr, sizes), cut)


def _bytes_built(call: Call, sizes: list[float]) -> float:
    """The most bytes of text that the call builds, before they are cut to `LONGEST`."""
    if call.op == "replace":
        return sizes[0] * max(1, sizes[2] / max(1, sizes[1] * isinstance(call.args[1], Lit)))
    if call.op == "regexp_replace_all":
        return sizes[0] + (sizes[0] + 1) * sizes[2]
    if call.op == "regexp_replace":
        return sizes[0] * (1 + str(getattr(call.args[2], "value", "")).count("\\")) + sizes[2]
    if call.op == "reshape":
        return sizes[0] + sizes[2]
    if call.op == "concat_ws":
        return sum(sizes) + sizes[0] * len(sizes)
    return sum(sizes) if call.op in _FIXED else max([4 * LONGEST, *sizes])


def _own_cost(call: Call, sizes: list[float]) -> float:
    op, types = call.op, [call.type, *(arg.type for arg in call.args)]
    cost = _FIXED.get(op, _ANY_OP) * max(1, len(call.args) / 3) + _PER_BYTE.get(op, _ANY_BYTE) * sum(sizes)
    if op == "in":  # One comparison after another.
        return 3 * cost
    if op in _SEARCHES:
        cost += sizes[0] * sizes[1] / 20
    if op.startswith("regexp") and isinstance(pattern := call.args[1], Lit):
        steps = _pattern_steps(str(pattern.value))
        search = 35 * steps if _WORDS.fullmatch(str(pattern.value)) else 90 * (sizes[0] + 1)
        if op == "regexp_replace_all":  # With a choice, each of many searches may read to the text's end.
            search = 90 * (sizes[0] + 1) * (1 + sizes[0] / 20 * bool(_CHOICE.search(str(pattern.value))))
        cost += steps * search
    if op in ("replace", "concat_ws", "regexp_replace", "regexp_replace_all") or op not in _FIXED:
        cost += 4 * _bytes_built(call, sizes) * (call.type == TEXT)
    if op == "mod" and call.type == DOUBLE:
        return 15_000
    if not any(map(_is_wide, types)):
        return cost
    divides = op in ("intdiv", "mod", "floor", "ceil", "round", "trunc", "cast")
    if divides or (op == "widen" and call.type == DOUBLE and types[1].scale):  # bit by bit
        return cost + 45 * max(type.digits for type in types)
    return cost + 10


def _is_wide(type: SqlType) -> bool:
    """Whether the engine holds the type in 128 bits."""
    return type.digits > (19 if type.kind == "integer" else 18)


def _pattern_steps(pattern: str) -> int:
    """A regular expression's length with its repeats written out: RE2's most steps for a byte of text."""
    groups, last, total, repeats = [0], 0, 0, 1
    for piece in _PATTERN_PIECE.finditer(pattern):
        # A class is a list of ranges to try, and a long one for a Unicode property.
        size = 1 + len(piece[0]) // 4 * (piece[0][0] == "[") + 20 * piece[0].lower().count("\\p")
        total += size
        if piece[1]:
            times = max(int(piece[2] or piece[1]), 1)
            groups[-1] += last * (times - 1)
            repeats = min(repeats * times, 1000)  # RE2 takes no more, however they are nested.
        elif piece[0] == "(":
            groups.append(1)
        else:
            last = groups.pop() + 1 if piece[0] == ")" and len(groups) > 1 else size
            groups[-1] += last
    return total * repeats if _UNCLEAR.search(pattern) else sum(groups)
