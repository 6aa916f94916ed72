"""CAST, which always behaves as TRY_CAST."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime

from policy.calendar import parse_moment, wall_time
from policy.errors import Refused
from policy.types import BOOLEAN, DATE, DOUBLE, NULL, TEXT, TIMESTAMP, SqlType
from rewriter.scalars import dates, numbers
from rewriter.scalars.coercion import LONG_WHOLE, as_number, call, parse_text, try_cast, widen
from rewriter.scalars.logic import as_condition
from rewriter.scalars.text import to_text
from rewriter.tree import Expr, Lit


def local(moment: datetime, zone: Callable[[], str]) -> Lit:
    """Tables hold what the clocks of their zone showed, so a time with an offset is converted to that."""
    try:
        return Lit(TIMESTAMP, wall_time(moment, zone()) if moment.tzinfo else moment)
    except OverflowError:
        raise Refused(f"{moment} lies outside the years 1 to 9999.", "Give a nearer time.") from None


def in_zone(value: Expr, zone: Callable[[], str]) -> Expr:
    """For a literal that is cast to TIMESTAMPTZ. A cast to TIMESTAMP would drop its offset."""
    if value.type != TEXT:
        return value
    if not isinstance(value, Lit):
        raise Refused("Only a literal can be cast from text to TIMESTAMPTZ.", "Cast it to TIMESTAMP.")
    if value.value is None:
        return value
    try:
        return local(parse_moment(re.sub(r"(?i) (UTC|GMT)$", "+00:00", str(value.value))), zone)
    except ValueError:
        raise Refused(
            f"{value.value!r} is not a valid TIMESTAMPTZ.", "Write it as '1998-12-31 23:30:00+02'."
        ) from None


def parse_strictly(value: Expr, type: SqlType, readings: Mapping[str, str]) -> Expr:
    """Casts text that fits one of our own patterns, by that pattern's SQL. Any other text is NULL."""
    whens = (f"WHEN regexp_full_match({{0}}, '{pattern}') THEN {sql}" for pattern, sql in readings.items())
    return call("parse", f"CASE {' '.join(whens)} END", type, value)


def cast(value: Expr, type: SqlType) -> Expr:
    source = value.type
    if source is LONG_WHOLE and type == DOUBLE:
        return call("widen", "{0}", DOUBLE, value)
    if source in (type, NULL):
        return widen(value, type)
    if type == TEXT:
        return to_text(value)
    if source == TEXT:
        return numbers.finite(parse_text(value, type))
    if source.is_time and type.is_time:
        return dates.to_date(value) if type == DATE else widen(value, type)
    if source.is_time or type.is_time:
        raise Refused(f"A {source} cannot be cast to {type}.", "Use EPOCH, STRFTIME or STRPTIME.")
    if type == BOOLEAN:
        return as_condition(value)
    value = as_number(value, "CAST")
    source = value.type
    room = (18 if type.sql == "BIGINT" else type.digits) - type.scale
    fits = source.is_exact and source.scale <= type.scale and source.digits - source.scale <= room
    return widen(value, type) if type == DOUBLE or fits else call("cast", try_cast(type), type, value)
