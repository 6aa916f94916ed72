"""How one column's cells become values, as steps of SQL.

A cheap step reads the common spelling. Only the cells that it leaves go through the thorough steps, so a
clean file pays little for all the spellings that it doesn't use.
"""

from dataclasses import dataclass

from chunks.reading import numbers, times
from policy.formats import decimal_mark, time_pattern
from policy.model import Column
from policy.types import BOOLEAN, DOUBLE, TEXT, SqlType

_EDGE = r"[\s\pZ\x{feff}\x{200b}]+"
_FLAGS = {True: "'true', 't', 'yes', 'y', '1', '1.0'", False: "'false', 'f', 'no', 'n', '0', '0.0'"}


@dataclass(frozen=True)
class Field:
    """A column of the file that is to be read."""

    index: int
    name: str
    kind: SqlType
    declared: Column | None = None
    is_id: bool = False
    native: SqlType | None = None
    style: str | None = None
    """The decimal mark, or whether the "day" or the "month" comes first, as the column's cells show it."""

    @property
    def format(self) -> str | None:
        return self.declared.format if self.declared else None

    @property
    def needs_style(self) -> bool:
        return (self.kind.is_number or self.kind.is_time) and self.native in (None, TEXT) and not self.format

    @property
    def cell(self) -> str:
        return f"CAST(c{self.index} AS VARCHAR)"

    @property
    def stored(self) -> str:
        """Its name while loading. No column of a user starts this way."""
        return f"_line_value{self.index}"

    def step(self, name: str) -> str:
        return f"{name}{self.index}"


@dataclass(frozen=True)
class Steps:
    """The SQL steps that read a cell; each may use earlier ones. A `rest` without a value is a bad cell."""

    quick: str
    rest: str | None = None
    parts: str = "NULL"
    parsed: str = "NULL"
    value: str = "NULL"


def tidy(cell: str) -> str:
    return f"nullif(regexp_replace({cell}, '^{_EDGE}|{_EDGE}$', '', 'g'), '')"


def stands_for_null(field: Field, cell: str) -> str:
    """SQL that tells whether an unread cell is a marker for NULL, such as NA."""
    marker = rf"{cell} IN ('NA', 'NULL', 'null', '\N')"
    if field.kind == DOUBLE:
        return f"({marker} OR regexp_full_match({cell}, '(?i)[-+]?(nan|inf|infinity)'))"
    return marker


def steps(field: Field) -> Steps:
    kind, cell = field.kind, field.cell
    if kind == TEXT and not field.is_id:
        return Steps(_text(field))
    rest = f"CASE WHEN {field.step('quick')} IS NULL THEN {tidy(cell)} END"
    if field.native == kind != TEXT or (field.native and field.native.is_time and kind.is_time):
        return _typed(field, rest)
    left, parts, parsed = field.step("rest"), field.step("parts"), field.step("parsed")
    if kind == TEXT:
        return _id(field, rest)
    if kind == BOOLEAN:
        return Steps(_flag(cell), rest, value=_flag(left))
    if kind.is_time:
        pattern = time_pattern(field.format) if field.format else None
        moment = times.moment(parts, field.style, iso_only=pattern is not None)
        if pattern:
            moment = f"coalesce({times.quick(left, kind, pattern)}, {moment})"
        value = f"CASE WHEN {times.in_range(parsed)} THEN {parsed}::{kind.sql} END"
        return Steps(times.quick(cell, kind, pattern), rest, times.split(left), moment, value)
    mark = decimal_mark(field.format) if field.format else field.style
    mark = mark if field.native in (None, TEXT) else "."
    value = numbers.exact(parsed, kind)
    if field.is_id and not field.declared:  # ids are text: 017 is not the 17 of an earlier file
        value = rf"CASE WHEN regexp_full_match({left}, '-?(0|[1-9]\d*)(\.0+)?') THEN {value} END"
    if field.is_id:
        value = f"CASE WHEN NOT {_rounded_id(field)} THEN {value} END"
    return Steps(
        numbers.quick(cell, kind, mark), rest, numbers.signed(left), numbers.plain(parts, mark), value
    )


def _flag(cell: str) -> str:
    cases = " ".join(f"WHEN lower({cell}) IN ({words}) THEN {flag}" for flag, words in _FLAGS.items())
    return f"CASE {cases} END"


def _normalized(cell: str) -> str:
    """Texts that look the same are the same: accents composed, no-break spaces plain."""
    return f"replace(nfc_normalize({cell}), chr(160), ' ')"


def _is_tidy(cell: str) -> str:
    """Cheap SQL that is true of most cells that need no trimming or normalising, and of no others."""
    return f"{cell} >= '!' AND strlen({cell}) = length({cell}) AND ascii(right({cell}, 1)) > 32"


def _text(field: Field) -> str:
    cell = field.cell
    if field.native and not (field.declared and field.declared.values):  # Parquet's text is as it was meant
        return f"CASE WHEN {cell} >= '!' OR {cell} = '' OR {tidy(cell)} IS NOT NULL THEN {cell} END"
    return f"CASE WHEN {_is_tidy(cell)} THEN {cell} ELSE {_normalized(tidy(cell))} END"


def _typed(field: Field, rest: str) -> Steps:
    cell = f"c{field.index}"
    if field.kind == DOUBLE:
        return Steps(f"CASE WHEN isfinite({cell}) THEN {cell} END", rest)
    if field.kind.is_time:
        valid = times.in_range(cell, field.native or field.kind)
        return Steps(f"CASE WHEN {valid} THEN {cell}::{field.kind.sql} END", rest)
    return Steps(cell)


def _rounded_id(field: Field) -> str:
    """1.23457E+11 is what a spreadsheet leaves of an id. It merges people, and splits them across files."""
    if field.native == DOUBLE:
        return f"NOT (abs(c{field.index}) < 2 ** 53)"
    return rf"regexp_full_match({field.step('rest')}, '\d(\.\d+)?[eE]\+\d+')"


def _id(field: Field, rest: str) -> Steps:
    """One spelling for each id: a person under two would get twice the bound."""
    cell = field.cell
    is_canonical = f"{_is_tidy(cell)} AND NOT contains({cell}, '.') AND NOT contains({cell}, '+')"
    quick = f"CASE WHEN {is_canonical} THEN {cell} END"
    value = rf"regexp_replace({_normalized(field.step('rest'))}, '^(-?\d+)\.0+$', '\1')"
    return Steps(
        "NULL::VARCHAR" if field.native == DOUBLE else quick,
        rest,
        value=f"CASE WHEN NOT {_rounded_id(field)} THEN {value} END",
    )


def select_values(scan_sql: str, fields: list[Field]) -> str:
    """Yields each `stored`, `_line`, `_line_blank`, and `_line_odd`: per field, a cell left unread."""
    plans = [(field, steps(field)) for field in fields]
    checked = [(field, plan) for field, plan in plans if plan.rest]
    quick_values = ", ".join(f"{plan.quick} AS {field.step('quick')}" for field, plan in plans)
    sql = f"SELECT *, {quick_values} FROM ({scan_sql})"
    for step in ("rest", "parts", "parsed", "value") if checked else ():
        guard = "{1}" if step == "rest" else "CASE WHEN {0} IS NOT NULL THEN {1} END"
        added = (
            f"{guard.format(field.step('rest'), getattr(plan, step))} AS {field.step(step)}"
            for field, plan in checked
        )
        sql = f"SELECT *, {', '.join(added)} FROM ({sql})"
    values, odd = [], []
    for field, plan in plans:
        quick, rest, value = (field.step(name) for name in ("quick", "rest", "value"))
        merged = f"coalesce({quick}, {value}::{field.kind.sql})" if plan.rest else quick
        zero = " + 0.0::DOUBLE" if field.kind == DOUBLE else ""  # -0.0 + 0.0 is 0.0
        values.append(f"({merged}{zero})::{field.kind.sql} AS {field.stored}")
        odd.append(f"CASE WHEN {value} IS NULL THEN {rest} END" if plan.rest else "NULL::VARCHAR")
    unread = " OR ".join(
        f"(rest{field.index} IS NOT NULL AND value{field.index} IS NULL)" for field, _ in checked
    )
    return (
        f"SELECT {', '.join(values)}, line AS _line, blank AS _line_blank, "
        f"CASE WHEN {unread or 'false'} THEN [{', '.join(odd)}] END AS _line_odd FROM ({sql})"
    )
