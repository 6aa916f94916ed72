"""The narrowest type that reads every value of a text column, tried with the reader's own rules."""

import re
from dataclasses import dataclass, replace

from chunks.reading.cells import Field, select_values, stands_for_null
from chunks.reading.styles import survey
from chunks.store.duck import Connection, one_row
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType

_MONEY = SqlType("decimal", 18, 2)
_TRIAL_VALUES = 300
_STRAYS, _VALUES_PER_STRAY = 3, 10
"""A few odd cells among numbers or dates are faults for ingest to name, and don't make the column text."""
_DATE_WORDS = r"(?i)date|day|time|birth|dob|(^|_)dt($|_)|_(at|on)$"


@dataclass(frozen=True)
class Guess:
    type: SqlType
    values_sql: str
    """The column's values in that type, as `value`."""
    doubt: str = ""


def guess_type(db: Connection, cells: str, name: str, *, is_time: bool) -> Guess:
    """`cells` is a table of the column's distinct texts, as `c0`, without NULL."""
    count, flags, padded, compact_days, clocks = one_row(
        db,
        rf"""SELECT count(*), bool_and(lower(c0) IN ('true', 'false')),
                    bool_or(regexp_full_match(c0, '0\d+|\d{{19,}}')),
                    bool_and(regexp_full_match(c0, '(19|20)\d\d[01]\d[0-3]\d')), bool_or(contains(c0, ':'))
             FROM {cells}""",
    )
    time = TIMESTAMP if clocks else DATE
    if is_time:
        return _read_as(db, cells, time, strays=count) or Guess(time, f"SELECT NULL::{time.sql} AS value")
    candidates = [INTEGER, _MONEY, DOUBLE, time]
    if not count or padded:  # 007 is a code, and would lose its zeros
        candidates = []
    elif flags:
        candidates = [BOOLEAN]
    elif compact_days and (count > 20 or re.search(_DATE_WORDS, name)):
        candidates = [DATE, INTEGER]
    for strays in sorted({0, min(_STRAYS, count // _VALUES_PER_STRAY)}):
        for kind in candidates:
            if guess := _read_as(db, cells, kind, strays):
                return guess
    return Guess(TEXT, f"SELECT c0 AS value FROM {cells}")


def _read_as(db: Connection, cells: str, kind: SqlType, strays: int) -> Guess | None:
    """Tries to read the cells as `kind`: a few first, since most wrong types fail there, and cheaply."""
    field, doubt, read = Field(0, "value", kind), "", ""
    for limit in (f" LIMIT {_TRIAL_VALUES}", ""):
        scan = f"SELECT c0, 0 AS line, false AS blank FROM {cells}{limit}"
        if field.needs_style:
            (found,) = survey(db, scan, [field], ";")
            undecided = found.ambiguous and found.style is None
            doubt = "can be read in two ways: declare its `format`" if undecided else ""
            field = replace(field, style=found.style or (("day" if kind.is_time else ".") if doubt else None))
        read = select_values(scan, [field])
        odd = f"_line_odd[1] IS NOT NULL AND NOT {stands_for_null(field, '_line_odd[1]')}"
        good, bad = one_row(db, f"SELECT count({field.stored}), count(*) FILTER ({odd}) FROM ({read})")
        if bad > strays or not good:
            return None
        if bad:
            doubt = f"has a few cells that are not of type {kind}: correct them, or declare it as text"
    return Guess(kind, f"SELECT {field.stored} AS value FROM ({read})", doubt)
