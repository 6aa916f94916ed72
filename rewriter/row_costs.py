"""The most time that an expression takes on one row, in nanoseconds, whatever the row holds.

The figures are for the slowest input that was found for each function. `benchmarks/price.py` checks them.
"""

import re
from collections.abc import Callable

from policy.types import DOUBLE, TEXT, SqlType
from rewriter.tree import Call, Col, Expr, Lit

LONGEST = 4096
"""Text that a query builds is NULL if longer. Else nested doubling could exhaust memory on one row."""
STORED_TEXT = 100
"""The bytes that a private table's text is taken to have."""

Lengths = Callable[[Col], float]
"""The most bytes in a column of text."""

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
    **dict.fromkeys(("concat", "concat_ws", "lower", "upper", "reverse", "trim", "ltrim", "rtrim"), 100),
    **dict.fromkeys(("contains", "strpos", "replace", "split_part"), 100),
    **dict.fromkeys(("regexp_matches", "regexp_full_match", "regexp_extract"), 300),
    "to_text": 1000,
    **dict.fromkeys(("cast", "parse", "strptime", "make_date"), 2500),  # A failed cast writes a message.
}
_PER_BYTE = {
    **dict.fromkeys(("and", "or", "not", "is_null", "case", "when", "coalesce"), 0.0),
    **dict.fromkeys(("eq", "ne", "lt", "ge", "same", "in", "least", "greatest"), 0.1),
    **dict.fromkeys(("starts_with", "ends_with"), 0.1),
    **dict.fromkeys(("length", "left", "right", "substring", "finite", "concat", "concat_ws"), 4.0),
}
_ANY_OP, _ANY_BYTE = 5000, 40
"""For whatever the tables above leave out."""
_COSTLY = 60
_SEARCHES = ("contains", "strpos", "replace", "split_part", "like")
_NO_LONGER = (
    *("case", "when", "coalesce", "least", "greatest", "finite", "widen", "left", "right", "substring"),
    *("trim", "ltrim", "rtrim", "reverse", "split_part", "regexp_extract"),
)
_PATTERN_PIECE = re.compile(r"\\[xpP]\{[^}]*\}|\\.|\{([0-9]+)(?:,([0-9]*))?\}|.", re.DOTALL)
_WORDS = re.compile(r"(\(\?[is]+\))?(\\x\{[0-9a-f]+\}|\.\*|[\w ^$-]){0,40}")
"""A short pattern that has no choices to keep track of, as LIKE and ILIKE give."""


def cost_of(expr: Expr, lengths: Lengths) -> float:
    if not isinstance(expr, Call):
        return 0
    inner = sum(cost_of(arg, lengths) * expr.repeats(place) for place, arg in enumerate(expr.args))
    return inner + _own_cost(expr, [length_of(arg, lengths) for arg in expr.args])


def is_costly(call: Call) -> bool:
    """Whether it matters for how many rows of a batch the engine works it out."""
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
    return min(_built(expr, sizes), 4 * (LONGEST + 1))


def _built(call: Call, sizes: list[float]) -> float:
    """The bytes that it writes before they are cut to the longest text."""
    if call.op == "replace":
        return sizes[0] * max(1, sizes[2])
    if call.op == "concat_ws":
        return sum(sizes) + sizes[0] * len(sizes)
    return sum(sizes) if call.op in _FIXED else max([4 * LONGEST, *sizes])


def _own_cost(call: Call, sizes: list[float]) -> float:
    op, types = call.op, [call.type, *(arg.type for arg in call.args)]
    cost = _FIXED.get(op, _ANY_OP) * max(1, len(call.args) / 3) + _PER_BYTE.get(op, _ANY_BYTE) * sum(sizes)
    if op == "in":  # A long list becomes a hash table.
        return min(cost, 100 + sizes[0])
    if op in _SEARCHES:
        cost += sizes[0] * sizes[1] / 20
    if op.startswith("regexp") and isinstance(pattern := call.args[1], Lit):
        steps = _pattern_steps(str(pattern.value))
        cost += steps * (35 * steps if _WORDS.fullmatch(str(pattern.value)) else 90 * (sizes[0] + 1))
    if op in ("replace", "concat_ws") or op not in _FIXED:
        cost += 4 * _built(call, sizes) * (call.type == TEXT)
    if op == "mod" and call.type == DOUBLE:
        return 15_000
    if not any(map(_is_wide, types)):
        return cost
    divides = op in ("intdiv", "mod", "floor", "ceil", "round", "trunc", "cast")
    if divides or (op == "widen" and call.type == DOUBLE and types[1].scale):  # bit by bit
        return cost + 45 * max(type.digits for type in types)
    return cost + 10


def _is_wide(type: SqlType) -> bool:
    """The engine holds it in 128 bits."""
    return type.digits > (19 if type.kind == "integer" else 18)


def _pattern_steps(pattern: str) -> int:
    """Its length with the repeats written out. RE2 may take a step of each for every byte of the text."""
    total = sum(1 for _ in _PATTERN_PIECE.finditer(pattern))
    groups, last = [0], 0
    for piece in _PATTERN_PIECE.finditer(pattern):
        if piece[1]:
            groups[-1] += last * max(int(piece[2] or piece[1]) - 1, 0)
        elif piece[0] == "(":
            groups.append(1)
        else:
            last = groups.pop() + 1 if piece[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    # Inside [...] or \Q...\E a bracket is no group, so there every repeat is taken to cover everything.
    if re.search(r"\\Q|\[[^(]*\].*[()].*\]|\[[^\]]*[()]|\[\^?\]", pattern, re.DOTALL) and "{" in pattern:
        return total * 1000
    return sum(groups)
