"""Functions of dates and timestamps. Every result lies within years 1 to 9999, or is NULL."""

import re
from collections.abc import Collection

from policy.errors import Refused, did_you_mean
from policy.types import DATE, DOUBLE, TEXT, TIMESTAMP
from rewriter.scalars.coercion import (
    as_double,
    as_text,
    as_time,
    as_whole,
    call,
    exact_type,
    literal_text,
    widen,
    within,
    within_years,
)
from rewriter.scalars.logic import slots
from rewriter.tree import Expr

_CLOCK_UNITS = ("hour", "minute", "second")
_UNITS = ("decade", "year", "quarter", "month", "week", "day", *_CLOCK_UNITS)
_PARTS = (*_UNITS, "century", "isoyear", "dow", "isodow", "doy", "epoch")
_SPELLINGS = {
    "dayofweek": "dow", "weekday": "dow", "dayofweekiso": "isodow", "dayofyear": "doy", "dayofmonth": "day",
    "weekofyear": "week", "mon": "month", "min": "minute", "sec": "second", "centurie": "century",
    "millennia": "millennium",
}  # fmt: skip
_DAY_CODES = "YymdbBaAjUWuwGV%"
_CLOCK_CODES = "HIMSpfg"

BY_DAY = "by_day"
"""The op of a call whose value depends only on the day of its first argument."""


def unit_named(name: str, known: Collection[str]) -> str:
    unit = name.lower().removesuffix("s")
    unit = _SPELLINGS.get(unit, unit)
    if unit not in known:
        raise Refused(f"The time unit {name.lower()!r} is not supported here.", did_you_mean(unit, known))
    return unit


def in_range(value: Expr) -> Expr:
    return call("in_range", within_years("{0}", value.type), value.type, value)


def part_named(name: str) -> str:
    return unit_named(name, _PARTS)


def part(name: str, value: Expr) -> Expr:
    unit, value = part_named(name), as_time(value, name.upper())
    if unit == "epoch":
        return call("epoch", "epoch({0})", DOUBLE, value)
    return call(unit if unit in _CLOCK_UNITS else BY_DAY, f"date_part('{unit}', {{0}})", exact_type(4), value)


def truncate(name: str, value: Expr) -> Expr:
    unit, value = unit_named(name, _UNITS), as_time(value, "DATE_TRUNC")
    if unit in _CLOCK_UNITS:
        return call("truncate", f"date_trunc('{unit}', {{0}})", TIMESTAMP, widen(value, TIMESTAMP))
    start = call(BY_DAY, f"date_trunc('{unit}', {{0}})", value.type, value)
    # The first year and the first week begin on the first day, but the first decade begins in the year 0.
    return in_range(start) if unit == "decade" else start


def microseconds(value: Expr) -> Expr:
    """Of the minute."""
    return call("second", "microsecond({0})", exact_type(8), as_time(value, "EXTRACT"))


def to_milliseconds(value: Expr) -> Expr:
    return call("truncate", "date_trunc('millisecond', {0})", TIMESTAMP, widen(value, TIMESTAMP))


def to_date(value: Expr) -> Expr:
    return value if value.type == DATE else call(BY_DAY, "CAST({0} AS DATE)", DATE, value)


def named(name: str, value: Expr) -> Expr:
    """LAST_DAY, MONTHNAME or DAYNAME."""
    return call(BY_DAY, f"{name}({{0}})", DATE if name == "last_day" else TEXT, as_time(value, name.upper()))


def difference(name: str, start: Expr, end: Expr, *, whole_units: bool = False) -> Expr:
    """DATE_DIFF: counts the boundaries crossed, as DuckDB does, or whole units, as Presto does."""
    unit, function = unit_named(name, _UNITS), "date_sub" if whole_units else "date_diff"
    ends = (widen(as_time(value, "DATE_DIFF"), TIMESTAMP) for value in (start, end))
    return call("difference", f"{function}('{unit}', {{0}}, {{1}})", exact_type(12), *ends)


def _codes(format: Expr, what: str) -> set[str]:
    codes = set(re.findall(r"%-?(.?)", literal_text(format, f"The format of {what}", 100), re.DOTALL))
    for code in sorted(codes - set(_DAY_CODES + _CLOCK_CODES)):
        known = " ".join(f"%{known}" for known in _DAY_CODES + _CLOCK_CODES)
        raise Refused(f"%{code} is not supported in the format of {what}.", f"Use {known}.")
    return codes


def format_time(value: Expr, format: Expr) -> Expr:
    op = "strftime" if _codes(format, "STRFTIME") & set(_CLOCK_CODES) else BY_DAY
    call("check", "strftime(TIMESTAMP '2000-01-01', {0})", TEXT, format)
    return call(op, "strftime({0}, {1})", TEXT, as_time(value, "STRFTIME"), format)


def parse_time(value: Expr, format: Expr, *others: Expr) -> Expr:
    """`others` are tried in turn, and must each begin `format`."""
    if _codes(format, "STRPTIME") & set("jUWuwGV"):
        raise Refused("STRPTIME does not take week or day-of-year codes.", "Use %Y, %m and %d.")
    call("check", "try_strptime('', {0})", TIMESTAMP, format)
    formats = f"[{slots(1 + len(others), first=1)}]" if others else "{1}"
    args = as_text(value, "STRPTIME"), format, *others
    return in_range(call("strptime", f"try_strptime({{0}}, {formats})", TIMESTAMP, *args))


def make_date(year: Expr, month: Expr, day: Expr) -> Expr:
    parts = (within(as_whole(value, "MAKE_DATE"), 1, 9999) for value in (year, month, day))
    template = "CAST(try_strptime({0} || '/' || {1} || '/' || {2}, '%Y/%m/%d') AS DATE)"
    return in_range(call("make_date", template, DATE, *parts))


def from_epoch(seconds: Expr) -> Expr:
    micros = "TRY_CAST(CASE WHEN abs({0}) < 3e11 THEN {0} END * 1e6 AS BIGINT)"
    seconds = as_double(seconds, "TO_TIMESTAMP")
    return in_range(call("from_epoch", f"make_timestamp({micros})", TIMESTAMP, seconds))
