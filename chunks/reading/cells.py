"""How a column's cells become values, as SQL.

A cheap step reads the common spelling. Only the cells that it leaves go through the thorough steps, so a
clean file pays little for all the spellings that it doesn't use. Columns with the same thorough steps
share one copy of them, since DuckDB sets aside memory for every part of an expression.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from chunks.reading import numbers, times, units
from policy.formats import decimal_mark
from policy.labels import by_label_key
from policy.model import Column
from policy.types import BOOLEAN, DOUBLE, TEXT, SqlType, quote_name, quote_value

_EDGE = r"[\s\pZ\x{feff}\x{200b}]+"
_FLAGS = {True: "'true', 't', 'yes', 'y', '1', '1.0'", False: "'false', 'f', 'no', 'n', '0', '0.0'"}
_NO_ID = r"(?i:null|\(null\)|n/a)|\\N|<NA>|NaN|nan|None|#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)"
_NO_VALUE = r"(?i:null|\(null\)|#?n/a|n\.?a\.?|[-+]?nan)|\\N|<NA>|NaT|None|--?-?|\x{2013}|\x{2014}"
_ZERO_DATE = r"(0[-/.:0]*|1900-01-00)([ T][0:.+]+Z?)?"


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
    unit: str = ""
    """The currency or unit beside its numbers."""
    earlier_unit: str | None = None
    """That of earlier files, which is empty if their numbers had none."""
    null_values: tuple[str, ...] = ()
    zone: str = "UTC"
    is_instant: bool = False
    """Its native times are in UTC, not on local clocks."""
    is_folded: bool = False

    @property
    def format(self) -> str | None:
        return self.declared.format if self.declared else None

    @property
    def is_spelled(self) -> bool:
        """Whether it holds numbers or times as text."""
        return (self.kind.is_number or self.kind.is_time) and self.native in (None, TEXT)

    @property
    def needs_style(self) -> bool:
        return self.is_spelled and not self.format

    @property
    def needs_survey(self) -> bool:
        return self.needs_style or (self.is_spelled and self.kind.is_number and not self.unit)

    @property
    def cell(self) -> str:
        return f"CAST(c{self.index} AS VARCHAR)"

    @property
    def stored(self) -> str:
        return quote_name(self.name)


def tidy(cell: str) -> str:
    return f"nullif(regexp_replace({cell}, '^{_EDGE}|{_EDGE}$', '', 'g'), '')"


def stands_for_null(field: Field, cell: str) -> str:
    """SQL that tells whether an unread cell is a mark for NULL, such as N/A."""
    marks = [_NO_ID] * field.is_id + [_NO_VALUE] * (field.kind != TEXT)
    marks += [_ZERO_DATE] * field.kind.is_time + ["[-+]?(?i:inf|infinity)"] * (field.kind == DOUBLE)
    return f"regexp_full_match({cell}, {quote_value('|'.join(marks))})"


def _steps(field: Field) -> tuple[str, list[str]]:
    """The cheap step, and the thorough ones. Each of those reads `x`, which is first the tidy cell."""
    kind, cell = field.kind, field.cell
    if kind == TEXT:
        return _id(field) if field.is_id else (_text(field), [])
    if field.native == kind or (field.native and field.native.is_time and kind.is_time):
        return _typed(field)
    if kind == BOOLEAN:
        return _flag(cell), [_flag("x")]
    if kind.is_time:
        quick = times.quick(cell, kind, field.format, field.zone)
        return quick, times.thorough(kind, field.format, field.style, field.zone)
    mark = (decimal_mark(field.format) if field.format else field.style) if field.is_spelled else "."
    checks = [f"NOT {_rounded_id(field)}"] if field.is_id else []
    if field.is_id and not field.declared:  # ids are text: 017 is not the 17 of an earlier file
        checks.append(r"regexp_full_match(x, '-?(0|[1-9]\d*)(\.0+)?')")
    unit = field.unit if field.is_spelled else ""
    bare = [*(units.without(unit) if unit else []), numbers.signed("x"), numbers.plain("x", mark)]
    return "NULL" if unit and not units.is_currency(unit) else numbers.quick(cell, kind, mark), [
        *(f"CASE WHEN {check} THEN x END" for check in checks),
        numbers.in_ascii("x"),
        *(units.as_fraction(mark) if unit == units.FRACTION else bare),
        numbers.exact("x", kind),
    ]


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
    text = f"CASE WHEN {_is_tidy(cell)} THEN {cell} ELSE {_normalized(tidy(cell))} END"
    listed = [value for value in (field.declared and field.declared.values) or () if isinstance(value, str)]
    if not (sure := by_label_key(listed)):
        return text
    keys, values = (f"[{', '.join(map(quote_value, each))}]" for each in (sure, sure.values()))
    meant = f"{values}[list_position({keys}, lower(rtrim({numbers.in_ascii(text)}, '.')))]"
    is_listed = f"{cell} IN ({', '.join(map(quote_value, listed))})"
    return f"CASE WHEN {is_listed} THEN {cell} ELSE coalesce({meant}, {text}) END"


def _typed(field: Field) -> tuple[str, list[str]]:
    cell = f"c{field.index}"
    if field.kind == DOUBLE:
        return f"CASE WHEN isfinite({cell}) THEN {cell} END", ["NULL"]
    if field.kind.is_time:
        cell = times.on_clocks(cell, field.zone) if field.is_instant else cell
        valid = times.in_range(cell, field.native or field.kind)
        return f"CASE WHEN {valid} THEN {cell}::{field.kind.sql} END", ["NULL"]
    return cell, []


def _rounded_id(field: Field) -> str:
    """1.23457E+11 is what a spreadsheet leaves of an id. It merges people, and splits them across files."""
    if field.native == DOUBLE:
        return "NOT (abs(TRY_CAST(x AS DOUBLE)) < 2 ** 53)"
    return r"regexp_full_match(x, '\d([.,]\d+)?[eE]\+\d+')"


def _id(field: Field) -> tuple[str, list[str]]:
    """One spelling for each id: a person under two would get twice the bound."""
    cell, case = field.cell, "lower" if field.is_folded else ""
    is_canonical = (
        f"{_is_tidy(cell)} AND NOT contains({cell}, '.') AND NOT contains({cell}, '+') "
        f"AND NOT {stands_for_null(field, cell)}"
    )
    value = rf"regexp_replace({_normalized(f'{case}(x)')}, '^(-?\d+)\.0+$', '\1')"
    return "NULL" if field.native == DOUBLE else f"CASE WHEN {is_canonical} THEN {case}({cell}) END", [
        f"CASE WHEN NOT {_rounded_id(field)} AND NOT {stands_for_null(field, 'x')} THEN {value} END"
    ]


def _unless_marked(field: Field, value: str, *, is_read: bool) -> str:
    """NULL for the policy's `null_values`. Once read, numbers and times match in any spelling."""
    if not field.null_values:
        return value
    tests = [f"{_normalized(f'trim({field.cell})')} IN ({', '.join(map(quote_value, field.null_values))})"]
    if is_read and not field.is_id and (field.kind.is_time or field.kind.is_number):
        shape, kind = (r"\d{4}-\d\d-\d\d.*", "TIMESTAMP") if field.kind.is_time else (r"-?[\d.]+", "DOUBLE")
        alike = [mark for mark in field.null_values if re.fullmatch(shape, mark)]
        tests += [f"{value} = TRY_CAST({quote_value(mark)} AS {kind})" for mark in alike]
    return f"CASE WHEN {' OR '.join(tests)} THEN NULL ELSE {value} END"


def _each(cells: str, steps: Sequence[str]) -> str:
    for step in steps:
        cells = f"list_transform({cells}, lambda x: CASE WHEN x IS NOT NULL THEN {step} END)"
    return cells


def select_values(scan_sql: str, fields: Sequence[Field], keep: Sequence[str] = ()) -> str:
    """Yields `keep`, each `stored`, `_line`, `_line_blank`, and `_line_odd`: each field's unread cell."""
    quick_values, values, odd = [], [], []
    groups: dict[tuple[str, ...], tuple[int, list[str]]] = {}
    for at, field in enumerate(fields):
        quick, steps = _steps(field)
        quick_values.append(f"({quick})::{field.kind.sql} AS _line_quick{at}")
        value, unread = f"_line_quick{at}", "NULL::VARCHAR"
        if steps:
            group, cells = groups.setdefault((*steps, f"x::{field.kind.sql}"), (len(groups), []))
            cells.append(
                f"CASE WHEN {value} IS NULL THEN {_unless_marked(field, field.cell, is_read=False)} END"
            )
            read = f"_line_read{group}[{len(cells)}]"
            value = f"coalesce({value}, {read})"
            unread = f"CASE WHEN {read} IS NULL THEN _line_left{group}[{len(cells)}] END"
        zero = " + 0.0::DOUBLE" if field.kind == DOUBLE else ""  # -0.0 + 0.0 is 0.0
        values.append(f"{_unless_marked(field, value + zero, is_read=True)} AS {field.stored}")
        odd.append(unread)
    left, reads, any_odd = ["*"], ["*"], ["false"]
    for plan, (group, cells) in groups.items():
        listed = ", ".join(cells)
        left.append(
            f"CASE WHEN coalesce({listed}) IS NOT NULL THEN {_each(f'[{listed}]', [tidy('x')])} END "
            f"AS _line_left{group}"
        )
        reads.append(
            f"CASE WHEN _line_left{group} IS NOT NULL THEN {_each(f'_line_left{group}', plan)} END "
            f"AS _line_read{group}"
        )
        any_odd.append(f"list_count(_line_left{group}) > list_count(_line_read{group})")
    last = ["line AS _line", "blank AS _line_blank"]
    last.append(f"CASE WHEN {' OR '.join(any_odd)} THEN [{', '.join(odd)}] END AS _line_odd")
    sql = scan_sql
    for columns in (["*", *quick_values], left, reads, [*keep, *values, *last]):
        sql = f"SELECT {', '.join(columns)} FROM ({sql})"
    return sql
