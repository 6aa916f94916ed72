"""Where a step's value may differ from plain DuckDB's: the cases that docs/sql.md lists, and no others."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from policy.types import DOUBLE, TEXT
from rewriter import tree
from rewriter.scalars.coercion import LONG_WHOLE
from rewriter.tree import Call, Expr

IN_YEARS = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?")
NOT_FINITE = ("inf", "-inf", "nan", "-nan")


def plain_number(text):
    return text.replace("true", "1").replace("false", "0").replace("-nan", "nan")


def same(type, ours, theirs):
    """Whether two values, as DuckDB writes them, are equal. Doubles may differ in their last digit."""
    if ours is None or theirs is None or not (type.is_time or type.is_number):
        return ours == theirs
    if type.is_time:
        return ours.removesuffix(" 00:00:00") == theirs.removesuffix(" 00:00:00")
    ours, theirs = plain_number(ours), plain_number(theirs)
    close = type == DOUBLE and math.isclose(float(ours), float(theirs), rel_tol=1e-14)
    return close or ours == theirs or Decimal(ours) == Decimal(theirs)


@dataclass(frozen=True)
class Difference:
    """One row in which a step's value is not DuckDB's."""

    step: str
    expr: Expr
    """The step alone, on a column."""
    given: Expr
    """What that column holds."""
    operands: dict[str, str | None]
    ours: str | None
    theirs: str | None

    def has(self, op, test=lambda _: True):
        return any(isinstance(node, Call) and node.op == op and test(node) for node in tree.walk(self.expr))

    def takes(self, pattern):
        return any(re.search(pattern, value) for value in self.operands.values() if value)

    @property
    def largest(self):
        numbers = (re.fullmatch(r"-?\d*\.?\d+(e[-+]\d+)?", value or "") for value in self.operands.values())
        return max((abs(float(number[0])) for number in numbers if number), default=0)

    def __str__(self):
        operands = {name: value and value[:45] for name, value in self.operands.items()}
        ours, theirs = (value and value[:60] for value in (self.ours, self.theirs))
        return f"{self.step} gave {ours!r} and DuckDB {theirs!r} for {operands}"


def _not_finite(d):
    return d.ours is None and (d.theirs in NOT_FINITE or (d.has("ln") and float(d.theirs) == 0))


def _reads_time(d):
    return d.has("parse", lambda cast: cast.type.is_time)


def _outside_years(d):
    if _reads_time(d):
        return d.takes(r"(?i)^\s*(0000|-|\d{5})|BC|inf|9999-12-31 24")
    return d.ours is None and d.expr.type.is_time and not IN_YEARS.fullmatch(d.theirs)


def _too_long(d):
    after_long_text = isinstance(d.given, Call) and d.given.op == "finite" and d.operands["x"] is None
    return d.ours is None and d.expr.type == TEXT and (len(d.theirs) > 4096 or after_long_text)


def _exact_interval(d):
    if not (d.ours and d.theirs and d.has("shift") and d.largest > 2**53 / 1000):
        return False
    return abs(np.datetime64(d.ours, "us") - np.datetime64(d.theirs, "us")) <= np.timedelta64(64, "us")


def _too_many_digits(d):
    """One side or the other computes with doubles, or DuckDB drops a fraction to stay within 38 digits."""
    widened = d.has("widen", lambda wide: wide.type == DOUBLE and wide.args[0].type.is_exact)
    wide = d.given.type is LONG_WHOLE or d.given.type.sql == "HUGEINT" or d.given.type.digits == 38
    if not (widened or wide) or d.ours is None or d.theirs is None:
        return False
    if not d.expr.type.is_number:
        return widened and d.takes(r"[\d.]{16}")
    if d.has("mod") or (d.has("case") and wide):
        return "." in d.ours + d.theirs
    error = abs(float(d.ours) - float(d.theirs))
    return (d.expr.type == DOUBLE or d.given.type is LONG_WHOLE) and error <= d.largest * 1e-14


DOCUMENTED = {
    "division by zero": _not_finite,
    "a date outside years 1 to 9999": _outside_years,
    "a cast that fails": lambda d: d.ours is None and "HUGEINT" in d.step and len(d.theirs.lstrip("-")) > 38,
    "a year of under four digits, or with `PM`": lambda d: (
        _reads_time(d) and d.takes(r"(?i)^\s*\d{1,3}\D| PM")
    ),
    "text compared with a number": lambda d: (
        "CAST" not in d.step and d.has("parse", lambda c: c.type == DOUBLE)
    ),
    "beyond 4,096 characters": _too_long,
    "`-0.0` as text": lambda d: d.expr.type == TEXT and d.takes(r"^-(0\.0|nan)$"),
    "over 20,000 years": lambda d: d.ours is None and "month -30 days" in d.step and d.largest > 240_000,
    "2^53 microseconds": _exact_interval,
    "`FLOOR` or `CEIL`": lambda d: d.step in ("floor($)", "ceil($)") and same(DOUBLE, d.ours, d.theirs),
    "beyond 38 digits": _too_many_digits,
}
"""Each under some of the words that the docs have for it."""
